//! What a declaration such as `VARCHAR(20)` says beyond the column's type.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Int32Type, Time64MicrosecondType, TimestampMicrosecondType, UInt32Type, UInt64Type,
};
use serde::{Deserialize, Serialize};

use super::{ColumnType, describe_value};
use crate::error::Detail;
use crate::{Error, Result};

/// Narrows the values of a column. A write of any other value fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Limit {
    /// `VARCHAR(n)`: text of at most this many characters.
    Chars(u32),
    /// `CHAR(n)`: the same. SQL drops the trailing spaces that a MySQL client writes.
    FixedChars(u32),
    /// `VARBINARY(n)` or `TINYTEXT`: at most this many bytes.
    Bytes(u32),
    /// `BINARY(n)`: the same. SQL pads what a MySQL client writes with zeros.
    FixedBytes(u32),
    /// `TIMESTAMP(n)` or `TIME(n)`: at most this many digits of a second.
    SecondDigits(u8),
    /// `MEDIUMINT`: an integer of 24 bits.
    Medium,
    /// `BIT(n)`: an unsigned integer of this many bits, or a boolean for one.
    Bits(u8),
}

impl Limit {
    /// The bytes of `TINYTEXT`.
    pub const TINY_BYTES: u32 = (1 << 8) - 1;
    /// The bytes of `MEDIUMTEXT` and `MEDIUMBLOB`.
    pub const MEDIUM_BYTES: u32 = (1 << 24) - 1;

    /// The SQL name of `column_type` with this limit; `None` if the two do not go together.
    pub fn type_name(self, column_type: &ColumnType) -> Option<String> {
        use ColumnType::{Binary, Int32, String, Time, Timestamp, UInt32};
        Some(match (self, column_type) {
            (Self::Chars(length), String) => format!("VARCHAR({length})"),
            (Self::FixedChars(length), String) => format!("CHAR({length})"),
            (Self::Bytes(Self::TINY_BYTES), String) => "TINYTEXT".into(),
            (Self::Bytes(Self::MEDIUM_BYTES), String) => "MEDIUMTEXT".into(),
            (Self::Bytes(Self::MEDIUM_BYTES), Binary) => "MEDIUMBLOB".into(),
            (Self::Bytes(length), Binary) => format!("VARBINARY({length})"),
            (Self::FixedBytes(length), Binary) => format!("BINARY({length})"),
            (Self::SecondDigits(digits @ ..=6), Timestamp | Time) => {
                format!("{column_type}({digits})")
            }
            (Self::Medium, Int32) => "MEDIUMINT".into(),
            (Self::Medium, UInt32) => "MEDIUMINT UNSIGNED".into(),
            (Self::Bits(bits @ 1), ColumnType::Boolean)
            | (Self::Bits(bits @ 2..=64), ColumnType::UInt64) => format!("BIT({bits})"),
            _ => return None,
        })
    }

    /// Whether a column can go from the limit `old` to this one with its rows as they are.
    pub(crate) fn admits(self, old: Option<Self>) -> bool {
        match (old, self) {
            (Some(Self::Chars(old) | Self::FixedChars(old)), Self::Chars(new))
            | (Some(Self::FixedChars(old)), Self::FixedChars(new))
            | (Some(Self::Bytes(old) | Self::FixedBytes(old)), Self::Bytes(new)) => old <= new,
            (Some(Self::SecondDigits(old)), Self::SecondDigits(new)) => old <= new,
            _ => old == Some(self),
        }
    }

    /// Refuses the first value beyond the limit. `values` have the Arrow type of `column_type`.
    pub fn check(self, values: &ArrayRef, column: &str, column_type: &ColumnType) -> Result<()> {
        let Some(row) = self.first_beyond(values) else {
            return Ok(());
        };
        let (fault, detail) = match self {
            Self::SecondDigits(_) => ("it has too many digits of a second", Detail::BadValue),
            Self::Medium | Self::Bits(_) => ("it is out of range", Detail::BadValue),
            _ => ("it is too long", Detail::ValueTooLong),
        };
        let message = format!(
            "the value {} does not fit column {column}, which is {}: {fault}",
            describe_value(values, row),
            self.type_name(column_type).unwrap_or_default()
        );
        Err(Error::invalid(message)
            .with_detail(detail)
            .with_input_row(Some(row as u64)))
    }

    /// The first of `values` that is beyond the limit. They have the Arrow type of their column.
    pub fn first_beyond(self, values: &ArrayRef) -> Option<usize> {
        match (self, values.data_type()) {
            (Self::Chars(most) | Self::FixedChars(most), DataType::Utf8View) => {
                let texts = values.as_string_view();
                longer(values, texts.views(), most)
                    .find(|&row| texts.value(row).chars().count() > most as usize)
            }
            (Self::Bytes(most), DataType::Utf8View) => {
                longer(values, values.as_string_view().views(), most).next()
            }
            (Self::Bytes(most) | Self::FixedBytes(most), DataType::BinaryView) => {
                longer(values, values.as_binary_view().views(), most).next()
            }
            (Self::SecondDigits(digits @ ..6), data_type) => {
                let unit = 10_i64.pow(6 - u32::from(digits));
                let is_finer = |micros| micros % unit != 0;
                match data_type {
                    DataType::Time64(_) => first::<Time64MicrosecondType>(values, is_finer),
                    _ => first::<TimestampMicrosecondType>(values, is_finer),
                }
            }
            (Self::Bits(bits @ ..64), _) => first::<UInt64Type>(values, |n| n >> bits != 0),
            (Self::Medium, DataType::UInt32) => first::<UInt32Type>(values, |n| n >= 1 << 24),
            (Self::Medium, _) => first::<Int32Type>(values, |n| !(-1 << 23..1 << 23).contains(&n)),
            _ => None,
        }
    }
}

/// The rows with more than `bytes` bytes. A view starts with its value's length.
fn longer(values: &ArrayRef, views: &[u128], bytes: u32) -> impl Iterator<Item = usize> {
    (0..views.len()).filter(move |&row| views[row] as u32 > bytes && values.is_valid(row))
}

fn first<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    is_beyond: impl Fn(T::Native) -> bool,
) -> Option<usize> {
    let numbers = values.as_primitive_opt::<T>()?.values();
    (0..numbers.len()).find(|&row| is_beyond(numbers[row]) && values.is_valid(row))
}
