//! Values as MySQL's binary protocol returns them.

use super::temporal::{DateTimeParts, TimeParts};
use super::{Cell, DecodeIssue, decimal, integer, network};
use crate::mysql::bytes::{Malformed, big_endian};
use crate::mysql::client::quoted;
use crate::mysql::schema::{Column, Kind, Size};

/// How the copy asks for a column.
pub(in crate::mysql) fn select_expression(column: &Column) -> String {
    let name = quoted(&column.name);
    match column.kind {
        Kind::Uuid | Kind::Inet4 | Kind::Inet6 => format!("CAST({name} AS BINARY)"),
        _ => name,
    }
}

/// The bytes of each value of a result column with this type code. Zero if each has a length.
pub(in crate::mysql) fn copied_width(code: u8) -> usize {
    match code {
        1 => 1,
        2 | 13 => 2,
        3 | 4 | 9 => 4,
        5 | 8 => 8,
        _ => 0,
    }
}

impl Cell<'_> {
    #[inline]
    pub fn copied(self, kind: &Kind, bytes: &[u8]) -> Result<(), DecodeIssue> {
        match *kind {
            Kind::Integer { is_unsigned, .. } => self.integer(integer(bytes, is_unsigned)),
            Kind::Year => self.integer(integer(bytes, true)),
            Kind::Bit(_) => self.integer(big_endian(bytes) as i64),
            Kind::Float { .. } => self.float(bytes),
            Kind::Decimal { .. } if kind.is_long_decimal() => {
                let digits = bytes.is_ascii().then_some(bytes).ok_or(Malformed)?;
                self.bytes(decimal::without_zero_fill(digits))
            }
            Kind::Decimal { scale, .. } => {
                (self.out).append_decimal(decimal::parse(bytes, scale).ok_or(Malformed)?);
                Ok(())
            }
            Kind::Date => self.date_or_null(DateTimeParts::copied(bytes).days()),
            Kind::DateTime(_) | Kind::Timestamp(_) => {
                self.date_or_null(DateTimeParts::copied(bytes).micros())
            }
            Kind::Printed(ref kind) => self.printed(DateTimeParts::copied(bytes), kind),
            Kind::Time(digits) => self.build(|text| TimeParts::copied(bytes).write(digits, text)),
            Kind::Text { charset, size } => self.text(bytes, charset, size),
            Kind::Labels { charset, .. } => self.text(bytes, charset, Size::Varying(0)),
            Kind::Json => self.text(bytes, super::Charset::UTF8MB4, Size::Varying(0)),
            Kind::Binary(_) | Kind::Geometry => self.bytes(bytes),
            Kind::Uuid | Kind::Inet4 | Kind::Inet6 => {
                self.build(|text| network::write(kind, bytes, text))
            }
            Kind::Unsupported(_) => Err(DecodeIssue::Malformed),
        }
    }
}
