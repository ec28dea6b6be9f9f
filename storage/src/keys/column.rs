//! One key column in comparable form.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray, UInt64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{self as types, DataType, TimeUnit};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Value;
use super::words::{float_word, signed_word, view_prefix};
use crate::{ColumnType, Error, Result, gather};

/// Decimals of up to this many digits fit a word.
const WORD_DIGITS: u8 = 18;

/// Values whose order, as words or as bytes, is the order of the column they came from.
#[derive(Clone, Debug)]
pub(crate) enum KeyColumn {
    Words(ScalarBuffer<u64>),
    Bytes(BinaryViewArray),
}

impl KeyColumn {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        fn signed<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> KeyColumn {
            let values = array.as_primitive::<T>().values().iter();
            KeyColumn::words(values.map(|&value| signed_word(value.into())))
        }
        fn float<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &ArrayRef) -> KeyColumn {
            let values = array.as_primitive::<T>().values().iter();
            KeyColumn::words(values.map(|&value| float_word(value.into())))
        }
        Ok(match array.data_type() {
            DataType::Boolean => {
                let values = array.as_boolean().values().iter();
                Self::words(values.map(|value| signed_word(value.into())))
            }
            DataType::Int8 => signed::<types::Int8Type>(array),
            DataType::Int16 => signed::<types::Int16Type>(array),
            DataType::Int32 => signed::<types::Int32Type>(array),
            DataType::Int64 => signed::<types::Int64Type>(array),
            DataType::UInt8 => signed::<types::UInt8Type>(array),
            DataType::UInt16 => signed::<types::UInt16Type>(array),
            DataType::UInt32 => signed::<types::UInt32Type>(array),
            DataType::UInt64 => {
                Self::Words(array.as_primitive::<types::UInt64Type>().values().clone())
            }
            DataType::Date32 => signed::<types::Date32Type>(array),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                signed::<types::TimestampMicrosecondType>(array)
            }
            DataType::Time64(TimeUnit::Microsecond) => {
                signed::<types::Time64MicrosecondType>(array)
            }
            DataType::Float32 => float::<types::Float32Type>(array),
            DataType::Float64 => float::<types::Float64Type>(array),
            DataType::Decimal128(precision, _) => {
                let values = array.as_primitive::<types::Decimal128Type>().values();
                Self::decimals(*precision, values.iter().copied())
            }
            DataType::Utf8View => Self::Bytes(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().clone()),
            other => return Err(Error::internal(format!("{other} cannot be a key"))),
        })
    }

    /// The key column of stored bounds, or `None` if they are not of `column_type`.
    pub fn from_values(column_type: &ColumnType, values: &[&Value]) -> Option<Self> {
        let integers = || values.iter().map(|value| value.integer());
        Some(match column_type {
            ColumnType::String | ColumnType::Binary => {
                let bytes: Option<Vec<_>> = values.iter().map(|value| value.bytes()).collect();
                Self::Bytes(BinaryViewArray::from_iter_values(bytes?))
            }
            ColumnType::Float32 | ColumnType::Float64 => {
                let words = values.iter().map(|value| match value {
                    Value::Float(word) => Some(*word),
                    _ => None,
                });
                Self::Words(words.collect::<Option<Vec<_>>>()?.into())
            }
            ColumnType::Decimal { precision, .. } => Self::decimals(
                *precision,
                integers().collect::<Option<Vec<_>>>()?.into_iter(),
            ),
            _ => {
                let word = |value: Option<i128>| match column_type {
                    ColumnType::UInt64 => u64::try_from(value?).ok(),
                    _ => i64::try_from(value?).ok().map(signed_word),
                };
                Self::Words(integers().map(word).collect::<Option<Vec<_>>>()?.into())
            }
        })
    }

    pub fn words(words: impl Iterator<Item = u64>) -> Self {
        Self::Words(words.collect::<Vec<_>>().into())
    }

    fn decimals(precision: u8, values: impl Iterator<Item = i128>) -> Self {
        if precision <= WORD_DIGITS {
            return Self::words(values.map(|value| signed_word(value as i64)));
        }
        let ordered = values.map(|value| (value ^ i128::MIN).to_be_bytes());
        Self::Bytes(BinaryViewArray::from_iter_values(ordered))
    }

    /// The key column as an array for a spill file; [`Self::new`] gives it back.
    pub fn to_array(&self) -> ArrayRef {
        match self {
            Self::Words(words) => Arc::new(UInt64Array::new(words.clone(), None)),
            Self::Bytes(bytes) => Arc::new(bytes.clone()),
        }
    }

    /// Gives every NULL the same value, so that NULLs tie.
    pub(super) fn blank_nulls(self, nulls: &NullBuffer) -> Self {
        match self {
            Self::Words(words) => {
                let values = words.iter().zip(nulls);
                Self::words(values.map(|(&word, valid)| if valid { word } else { 0 }))
            }
            Self::Bytes(bytes) => {
                let views = bytes.views().iter().zip(nulls);
                let views = views.map(|(&view, valid)| if valid { view } else { 0 });
                Self::Bytes(with_views(&bytes, views.collect()))
            }
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Key columns of one column type are always of one kind.
    #[inline]
    pub fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        match (self, other) {
            (Self::Words(left), Self::Words(right)) => left[row].cmp(&right[other_row]),
            (Self::Bytes(left), Self::Bytes(right)) => view_prefix(left.views()[row])
                .cmp(&view_prefix(right.views()[other_row]))
                .then_with(|| left.value(row).cmp(right.value(other_row))),
            (Self::Words(_), Self::Bytes(_)) => Ordering::Less,
            (Self::Bytes(_), Self::Words(_)) => Ordering::Greater,
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::Words(words) => Self::words(rows.iter().map(|&row| words[row as usize])),
            Self::Bytes(bytes) => {
                let places: Vec<_> = rows.iter().map(|&row| (0, row)).collect();
                let copied = gather::bytes(std::slice::from_ref(bytes), &places, None);
                let views = rows.iter().map(|&row| bytes.views()[row as usize]);
                Self::Bytes(copied.unwrap_or_else(|| with_views(bytes, views.collect())))
            }
        }
    }

    /// Mixes the values from `start` on into one running hash each.
    pub(super) fn mix_into(&self, start: usize, hashes: &mut [u64]) {
        match self {
            Self::Words(words) => {
                for (hash, word) in hashes.iter_mut().zip(&words[start..]) {
                    *hash = scramble(hash.wrapping_add(0x9e37_79b9_7f4a_7c15) ^ word);
                }
            }
            Self::Bytes(bytes) => {
                for (row, hash) in (start..).zip(hashes) {
                    *hash = xxh3_64_with_seed(bytes.value(row), *hash);
                }
            }
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Words(words) => words.len() * 8,
            Self::Bytes(bytes) => bytes.get_buffer_memory_size(),
        }
    }
}

/// `views` must each be empty or come from `bytes`.
fn with_views(bytes: &BinaryViewArray, views: Vec<u128>) -> BinaryViewArray {
    // SAFETY: an all-zero view is the empty value, and the others are valid for these buffers
    // because they were copied from an array over them. Checking would read every value.
    unsafe { BinaryViewArray::new_unchecked(views.into(), bytes.data_buffers().clone(), None) }
}

/// The SplitMix64 finaliser.
#[inline]
fn scramble(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
