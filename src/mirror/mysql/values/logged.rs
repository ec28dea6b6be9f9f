//! Values as row events hold them.

use super::temporal::{Moment, Span, logged_timestamp};
use super::{Cell, Charset, Flaw, decimal, integer, json, network};
use crate::mirror::mysql::bytes::{big_endian, little_endian};
use crate::mirror::mysql::schema::{Kind, Size};

impl Cell<'_> {
    /// `bytes` is the value without its length.
    #[inline]
    pub fn logged(self, kind: &Kind, bytes: &[u8]) -> Result<(), Flaw> {
        match *kind {
            Kind::Integer { is_unsigned, .. } => self.integer(integer(bytes, is_unsigned)),
            Kind::Year => self.integer(match integer(bytes, true) {
                0 => 0,
                since => since.wrapping_add(1900),
            }),
            Kind::Bit(_) => self.integer(big_endian(bytes) as i64),
            Kind::Float { .. } => self.float(bytes),
            Kind::Decimal { precision, scale } if kind.is_long_decimal() => {
                self.built(|text| decimal::write(bytes, precision, scale, text))
            }
            Kind::Decimal { precision, scale } => {
                (self.out).append_decimal(decimal::digits(bytes, precision, scale)?);
                Ok(())
            }
            Kind::Date => self.dated(Moment::logged_date(little_endian(bytes)).days()),
            Kind::DateTime(_) => self.dated(Moment::logged(bytes)?.micros()),
            Kind::Timestamp(_) => self.dated(logged_timestamp(bytes)?),
            Kind::Printed(ref kind) => {
                let moment = match **kind {
                    Kind::Date => Moment::logged_date(little_endian(bytes)),
                    Kind::DateTime(_) => Moment::logged(bytes)?,
                    _ => logged_timestamp(bytes)?
                        .and_then(Moment::at)
                        .unwrap_or_default(),
                };
                self.printed(moment, kind)
            }
            Kind::Time(digits) => self.built(|text| Span::logged(bytes)?.write(digits, text)),
            Kind::Text { charset, size } => self.text(bytes, charset, size),
            Kind::Binary(size) => self.binary(bytes, size),
            Kind::Labels {
                is_set, ref labels, ..
            } => self.labels(little_endian(bytes), labels, is_set),
            Kind::Json => self.logged_json(bytes),
            Kind::Geometry => self.bytes(bytes),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => {
                self.built(|text| network::write(kind, bytes, text))
            }
            Kind::Unsupported(_) => Err(Flaw::Malformed),
        }
    }

    fn logged_json(self, bytes: &[u8]) -> Result<(), Flaw> {
        self.scratch.clear();
        json::write(bytes, self.scratch)?;
        let (out, scratch) = (self.out, &mut Vec::new());
        Cell { out, scratch }.text(self.scratch, Charset::UTF8MB4, Size::Varying(0))
    }
}
