//! Values as row events hold them.

use super::temporal::{DateTimeParts, TimeParts, logged_timestamp};
use super::{Cell, Charset, DecodeIssue, decimal, integer, json, network};
use crate::mysql::bytes::{big_endian, little_endian};
use crate::mysql::schema::{Kind, Size};

impl Cell<'_> {
    /// `bytes` is the value without its length.
    #[inline]
    pub fn logged(self, kind: &Kind, bytes: &[u8]) -> Result<(), DecodeIssue> {
        match *kind {
            Kind::Integer { is_unsigned, .. } => self.integer(integer(bytes, is_unsigned)),
            Kind::Year => self.integer(match integer(bytes, true) {
                0 => 0,
                since => since.wrapping_add(1900),
            }),
            Kind::Bit(_) => self.integer(big_endian(bytes) as i64),
            Kind::Float { .. } => self.float(bytes),
            Kind::Decimal {
                precision, scale, ..
            } if kind.is_long_decimal() => {
                self.build(|text| decimal::write(bytes, precision, scale, text))
            }
            Kind::Decimal {
                precision, scale, ..
            } => {
                (self.out).append_decimal(decimal::digits(bytes, precision, scale)?);
                Ok(())
            }
            Kind::Date => {
                self.date_or_null(DateTimeParts::logged_date(little_endian(bytes)).days())
            }
            Kind::DateTime(_) => self.date_or_null(DateTimeParts::logged(bytes)?.micros()),
            Kind::Timestamp(_) => self.date_or_null(logged_timestamp(bytes)?),
            Kind::Printed(ref kind) => {
                let datetime = match **kind {
                    Kind::Date => DateTimeParts::logged_date(little_endian(bytes)),
                    Kind::DateTime(_) => DateTimeParts::logged(bytes)?,
                    _ => logged_timestamp(bytes)?
                        .and_then(DateTimeParts::at)
                        .unwrap_or_default(),
                };
                self.printed(datetime, kind)
            }
            Kind::Time(digits) => self.build(|text| TimeParts::logged(bytes)?.write(digits, text)),
            Kind::Text { charset, size } => self.text(bytes, charset, size),
            Kind::Binary(size) => self.binary(bytes, size),
            Kind::Labels {
                is_set, ref labels, ..
            } => self.labels(little_endian(bytes), labels, is_set),
            Kind::Json => self.logged_json(bytes),
            Kind::Geometry => self.bytes(bytes),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => {
                self.build(|text| network::write(kind, bytes, text))
            }
            Kind::Unsupported(_) => Err(DecodeIssue::Malformed),
        }
    }

    fn logged_json(self, bytes: &[u8]) -> Result<(), DecodeIssue> {
        self.scratch.clear();
        json::write(bytes, self.scratch)?;
        let (out, scratch) = (self.out, &mut Vec::new());
        Cell { out, scratch }.text(self.scratch, Charset::UTF8MB4, Size::Varying(0))
    }
}

#[cfg(test)]
mod tests {
    use upfuse_storage::testing::seeds;

    use super::*;
    use crate::source::ColumnBuilder;

    #[test]
    fn any_bytes_give_one_cell_or_are_called_malformed() {
        let text = |name| Kind::Text {
            charset: Charset::named(name).unwrap(),
            size: Size::Fixed(9),
        };
        let decimal = |precision, scale| Kind::Decimal {
            precision,
            scale,
            is_unsigned: false,
        };
        let kinds = [
            Kind::Json,
            Kind::Year,
            Kind::Bit(9),
            Kind::DateTime(6),
            Kind::Timestamp(3),
            Kind::Time(2),
            Kind::Inet6,
            Kind::Printed(Box::new(Kind::Timestamp(6))),
            decimal(38, 9),
            decimal(65, 30),
            text("utf8mb4"),
            text("utf32"),
            text("sjis"),
        ];
        for seed in seeds(5..6) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            for kind in &kinds {
                let mut column = ColumnBuilder::new(&kind.column_type().unwrap()).unwrap();
                let mut cells = 0;
                for _ in 0..5000 {
                    // Small bytes make plausible counts and offsets.
                    let (length, most) = (random.usize(..32), [3, 16, 255][random.usize(..3)]);
                    let bytes: Vec<_> = (0..length).map(|_| random.u8(..=most)).collect();
                    for is_logged in [true, false] {
                        let scratch = &mut Vec::new();
                        let cell = Cell {
                            out: &mut column,
                            scratch,
                        };
                        let outcome = if is_logged {
                            cell.logged(kind, &bytes)
                        } else {
                            cell.copied(kind, &bytes)
                        };
                        cells += usize::from(outcome != Err(DecodeIssue::Malformed));
                    }
                }
                assert_eq!(column.finish().unwrap().len(), cells, "{kind:?}");
            }
        }
    }
}
