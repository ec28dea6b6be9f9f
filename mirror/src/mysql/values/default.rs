//! The value that a column takes when it is given none, where we can be sure of it.

use arrow::array::ArrayRef;

use super::temporal::{DateTimeParts, TimeParts};
use super::{Cell, DecodeIssue, decimal};
use crate::mysql::bytes::big_endian;
use crate::mysql::schema::{Column, DefaultValue, Kind, Size};
use crate::source::ColumnBuilder;

/// An array of that one value.
pub(in crate::mysql) fn default_of(column: &Column) -> Option<ArrayRef> {
    let mut out = ColumnBuilder::new(&column.kind.column_type().ok()?).ok()?;
    let cell = Cell {
        out: &mut out,
        scratch: &mut Vec::new(),
    };
    cell.default(column)?;
    out.finish().ok()
}

impl Cell<'_> {
    /// Appends nothing where the server would compute, round or convert the value.
    pub fn default(self, column: &Column) -> Option<()> {
        let kind = &column.kind;
        let outcome = match (&column.default, kind) {
            _ if column.is_generated || column.is_auto_increment => return None,
            (DefaultValue::Null | DefaultValue::Absent, _) if column.nullable => {
                self.out.append_null();
                Ok(())
            }
            (DefaultValue::Absent, _) => self.zero(kind)?,
            (DefaultValue::Bytes(bytes), Kind::Bit(_)) => self.integer(big_endian(bytes) as i64),
            (DefaultValue::Bytes(bytes), Kind::Binary(size)) => self.binary(bytes, *size),
            (DefaultValue::Text(text), Kind::Bit(_)) => {
                self.integer(big_endian(text.as_bytes()) as i64)
            }
            (DefaultValue::Text(text), _) => self.written(kind, text)?,
            // To an ENUM or SET a number is not a label, and to a YEAR 0 is not '0'.
            (DefaultValue::Number(_), Kind::Labels { .. }) => return None,
            (DefaultValue::Number(digits), Kind::Year) if digits == "0" => self.integer(0),
            (DefaultValue::Number(digits), Kind::Text { .. } | Kind::Binary(_)) => {
                let is_as_printed = digits.parse::<i64>().ok()?.to_string() == *digits;
                self.written(kind, is_as_printed.then_some(digits)?)?
            }
            (DefaultValue::Number(digits), _) => self.written(kind, digits)?,
            _ => return None,
        };
        matches!(outcome, Ok(()) | Err(DecodeIssue::NoDate)).then_some(())
    }

    /// What a NOT NULL column without a default holds.
    fn zero(self, kind: &Kind) -> Option<Result<(), DecodeIssue>> {
        match kind {
            Kind::Integer { .. } | Kind::Float { .. } | Kind::Decimal { .. } | Kind::Bit(_) => {
                self.written(kind, "0")
            }
            Kind::Year => Some(self.integer(0)),
            Kind::Date | Kind::DateTime(_) | Kind::Timestamp(_) => Some(self.date_or_null(None)),
            Kind::Time(_) => self.written(kind, "00:00:00"),
            Kind::Labels {
                is_set: false,
                labels,
                ..
            } => Some(self.bytes(labels.first()?.as_ref()?.as_bytes())),
            _ => self.written(kind, ""),
        }
    }

    fn written(self, kind: &Kind, text: &str) -> Option<Result<(), DecodeIssue>> {
        let fits = |size| match size {
            Size::Fixed(most) | Size::Varying(most) => text.chars().count() as u64 <= most,
            Size::Large(_) => text.is_empty(),
        };
        Some(match *kind {
            Kind::Integer { .. } | Kind::Bit(_) => self.integer(text.parse::<i128>().ok()? as i64),
            // The server moves a small number into this century or the last, however it is written.
            Kind::Year => {
                let is_plain = |year: &i64| text == "0000" || (1901..=2155).contains(year);
                self.integer(text.parse().ok().filter(is_plain)?)
            }
            Kind::Float {
                is_double, scale, ..
            } => {
                let value: f64 = text.parse().ok()?;
                let is_rounded = scale.is_some() && value.fract() != 0.0;
                let stored = if is_double {
                    value
                } else {
                    f64::from(value as f32)
                };
                let is_plain = value.is_finite() && (value != 0.0 || value.is_sign_positive());
                self.float(&(is_plain && !is_rounded).then_some(stored)?.to_le_bytes())
            }
            Kind::Decimal { scale, .. } if !kind.is_long_decimal() => {
                (self.out).append_decimal(decimal::parse(text.as_bytes(), scale)?);
                Ok(())
            }
            Kind::Date => self.date_or_null(DateTimeParts::parse(text, 0)?.days()),
            Kind::DateTime(digits) => {
                self.date_or_null(DateTimeParts::parse(text, digits)?.micros())
            }
            // Any other TIMESTAMP is in the time zone of the client that wrote it.
            Kind::Timestamp(_) if text == "0000-00-00 00:00:00" => self.date_or_null(None),
            Kind::Time(digits) => {
                let time = TimeParts::parse(text, digits)?;
                self.build(|text| time.write(digits, text))
            }
            Kind::Text { charset, size } if charset.holds(text) && fits(size) => {
                self.text(text.as_bytes(), super::Charset::UTF8MB4, size)
            }
            Kind::Binary(size) if text.is_ascii() && fits(size) => {
                self.binary(text.as_bytes(), size)
            }
            Kind::Labels {
                is_set, ref labels, ..
            } => {
                let index = |wanted| labels.iter().position(|it| it.as_deref() == Some(wanted));
                let add = |bits, label| Some(bits | 1u64.checked_shl(index(label)? as u32)?);
                let value = match is_set {
                    true => text.split_terminator(',').try_fold(0, add)?,
                    false => index(text)? as u64 + 1,
                };
                self.labels(value, labels, is_set)
            }
            _ => return None,
        })
    }
}
