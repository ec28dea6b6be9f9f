//! Which column type holds each of PostgreSQL's types, and how its values are read.
//!
//! The log carries values as text. A copy asks for the binary form where that is quicker.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use upfuse_storage::ColumnType;
use upfuse_storage::util::{MICROS_PER_DAY, MICROS_PER_SECOND};

use crate::source::ColumnBuilder;

/// The ids of some built-in types.
pub(super) const TEXT: u32 = 25;
pub(super) const VARCHAR: u32 = 1043;
pub(super) const UUID: u32 = 2950;

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
pub(super) const EPOCH_US: i64 = EPOCH_DAYS * MICROS_PER_DAY;
/// The years 1 to 9999, in days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Codec {
    Boolean,
    Int16,
    Int32,
    Int64,
    Oid,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Money {
        scale: u8,
    },
    Date,
    Time,
    Timestamp,
    Bytes,
    Json,
    /// As the server prints it.
    Text,
}

impl Codec {
    /// For a type that is no domain.
    pub fn of(type_id: u32, modifier: i32, money_scale: u8) -> Self {
        match type_id {
            16 => Self::Boolean,
            17 => Self::Bytes,
            20 => Self::Int64,
            21 => Self::Int16,
            23 => Self::Int32,
            26 => Self::Oid,
            114 | 3802 => Self::Json,
            700 => Self::Float32,
            701 => Self::Float64,
            790 => Self::Money { scale: money_scale },
            1082 => Self::Date,
            1083 => Self::Time,
            1114 | 1184 => Self::Timestamp,
            1700 if modifier >= 4 => {
                // The scale has 11 bits and a sign, and may exceed the precision.
                let (precision, scale) = ((modifier - 4) >> 16, (modifier - 4) << 21 >> 21);
                match (precision - scale.min(0)).max(scale) {
                    precision @ 1..=38 => Self::Decimal {
                        precision: precision as u8,
                        scale: scale.max(0) as u8,
                    },
                    _ => Self::Text,
                }
            }
            _ => Self::Text,
        }
    }

    pub fn column_type(self) -> ColumnType {
        let decimal = |precision, scale| ColumnType::Decimal { precision, scale };
        match self {
            Self::Boolean => ColumnType::Boolean,
            Self::Int16 => ColumnType::Int16,
            Self::Int32 => ColumnType::Int32,
            Self::Int64 => ColumnType::Int64,
            Self::Oid => ColumnType::UInt32,
            Self::Float32 => ColumnType::Float32,
            Self::Float64 => ColumnType::Float64,
            Self::Decimal { precision, scale } => decimal(precision, scale),
            Self::Money { scale } => decimal(19, scale),
            Self::Date => ColumnType::Date,
            Self::Time => ColumnType::Time,
            Self::Timestamp => ColumnType::Timestamp,
            Self::Bytes => ColumnType::Binary,
            Self::Json => ColumnType::Json,
            Self::Text => ColumnType::String,
        }
    }

    /// Whether a copy asks for the binary form.
    pub fn copies_binary(self) -> bool {
        !matches!(self, Self::Decimal { .. } | Self::Json | Self::Text)
    }

    /// Whether `value` is text that is not UTF-8.
    #[inline]
    pub fn is_bad_text(self, value: &[u8]) -> bool {
        matches!(self, Self::Json | Self::Text) && std::str::from_utf8(value).is_err()
    }

    /// Appends a value of a copy. `None` if the column's type has no such value.
    #[inline]
    pub fn append_copied(self, value: &[u8], column: &mut ColumnBuilder) -> Option<()> {
        let short = || value.try_into().ok().map(i16::from_be_bytes);
        let int = || value.try_into().ok().map(i32::from_be_bytes);
        let long = || value.try_into().ok().map(i64::from_be_bytes);
        match self {
            Self::Boolean => column.append_integer((value == [1]).into()),
            Self::Int16 => column.append_integer(short()?.into()),
            Self::Int32 => column.append_integer(int()?.into()),
            Self::Int64 => column.append_integer(long()?),
            Self::Oid => column.append_integer((int()? as u32).into()),
            Self::Float32 => append_float(f32::from_bits(int()? as u32).into(), column),
            Self::Float64 => append_float(f64::from_bits(long()? as u64), column),
            Self::Money { .. } => column.append_decimal(long()?.into()),
            Self::Date => {
                let days = i64::from(int()?) + EPOCH_DAYS;
                column.append_integer(DAYS.contains(&days).then_some(days)?);
            }
            Self::Time => {
                column.append_integer(long().filter(|time| (0..MICROS_PER_DAY).contains(time))?);
            }
            Self::Timestamp => {
                let time = long()?.checked_add(EPOCH_US)?;
                let fits = DAYS.contains(&time.div_euclid(MICROS_PER_DAY));
                column.append_integer(fits.then_some(time)?);
            }
            Self::Bytes | Self::Json | Self::Text => column.append_bytes(value),
            Self::Decimal { .. } => self.append_text(value, column)?,
        }
        Some(())
    }

    /// Appends a value that the server printed. `None` if the column's type has no such value.
    #[inline]
    pub fn append_text(self, text: &[u8], column: &mut ColumnBuilder) -> Option<()> {
        let string = || std::str::from_utf8(text).ok();
        match self {
            Self::Boolean => column.append_integer((text == b"t").into()),
            Self::Int16 | Self::Int32 | Self::Int64 | Self::Oid => {
                column.append_integer(match text {
                    [b'-', digits @ ..] => 0i64.checked_sub_unsigned(number(digits)?)?,
                    digits => number(digits)?.try_into().ok()?,
                });
            }
            Self::Float32 => append_float(string()?.parse::<f32>().ok()?.into(), column),
            Self::Float64 => append_float(string()?.parse().ok()?, column),
            Self::Decimal { precision, scale } => {
                column.append_decimal(decimal(text, precision, scale)?);
            }
            // The C locale prints the stored count with two digits after the point.
            Self::Money { .. } => column.append_decimal(decimal(text, 19, 2)?),
            Self::Date => column.append_integer(date(text)?),
            Self::Time => column.append_integer(time(text)?),
            Self::Timestamp => {
                let text = text.strip_suffix(b"+00").unwrap_or(text);
                let day = date(text.get(..10)?)?;
                column.append_integer(day * MICROS_PER_DAY + time(text.get(11..)?)?);
            }
            Self::Bytes => append_hex(text.strip_prefix(b"\\x")?, column)?,
            Self::Json | Self::Text => column.append_bytes(text),
        }
        Some(())
    }

    /// The values of the source's type that the column's type lacks.
    pub fn missing_values(self) -> &'static str {
        match self {
            Self::Decimal { .. } => "NaN",
            Self::Date | Self::Timestamp => "infinity or a year outside 1 to 9999",
            Self::Time => "24:00:00",
            _ => "a value",
        }
    }
}

/// Text has one NaN, and the binary form many.
#[inline]
fn append_float(value: f64, column: &mut ColumnBuilder) {
    column.append_float(if value.is_nan() { f64::NAN } else { value });
}

#[inline]
fn number(digits: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let mut value = 0;
    for digit in digits {
        value = value * 10 + u64::from(digit.is_ascii_digit().then(|| digit - b'0')?);
    }
    Some(value)
}

fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut digits, mut after_point) = (0u128, 0);
    for (index, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits.checked_mul(10)?.checked_add((byte - b'0').into())?,
            b'.' => after_point = unsigned.len() - index - 1,
            b'$' | b',' => {}
            _ => return None,
        }
    }
    let zeros = usize::from(scale).checked_sub(after_point)?;
    let digits = digits.checked_mul(10u128.checked_pow(zeros as u32)?)?;
    let sign = if unsigned.len() < text.len() { -1 } else { 1 };
    (digits < 10u128.checked_pow(precision.into())?).then(|| sign * digits as i128)
}

fn date(text: &[u8]) -> Option<i64> {
    let [year @ .., b'-', m0, m1, b'-', d0, d1] = <[u8; 10]>::try_from(text).ok()? else {
        return None;
    };
    let (year, month, day) = (number(&year)?, number(&[m0, m1])?, number(&[d0, d1])?);
    let date = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?;
    Some(date.to_epoch_days().into())
}

fn time(text: &[u8]) -> Option<i64> {
    let &[h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = text else {
        return None;
    };
    let seconds = number(&[h0, h1])? * 3600 + number(&[m0, m1])? * 60 + number(&[s0, s1])?;
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => {
            number(digits)? * 10u64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    Some(seconds as i64 * MICROS_PER_SECOND + fraction as i64).filter(|&time| time < MICROS_PER_DAY)
}

fn append_hex(digits: &[u8], column: &mut ColumnBuilder) -> Option<()> {
    let length = digits.len() / 2;
    let (mut small, mut large) = ([0; 128], Vec::new());
    let bytes = match small.get_mut(..length) {
        Some(bytes) => bytes,
        None => {
            large.resize(length, 0);
            &mut large[..]
        }
    };
    hex::decode_to_slice(digits, bytes).ok()?;
    column.append_bytes(bytes);
    Some(())
}
