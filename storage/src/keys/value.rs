//! One value, as bounds store it.

use std::fmt;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray};
use arrow::datatypes::{self as types, DataType, TimeUnit};
use chrono::DateTime;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::words::{float_word, view_prefix, word_float};
use crate::ColumnType;
use crate::util::MICROS_PER_DAY;

/// A value of any key type, ordered as its column is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    /// A boolean, integer, unscaled decimal, date or time.
    Integer(i128),
    /// A float as an ordered word.
    Float(u64),
    Bytes(Vec<u8>),
}

/// Applies `$integers` to the array if it holds integers of any meaning.
macro_rules! with_integers {
    ($array:expr, $integers:ident($($argument:expr),*), $($pattern:pat => $other:expr),+ $(,)?) => {
        match $array.data_type() {
            DataType::Int8 => $integers::<types::Int8Type>($($argument),*),
            DataType::Int16 => $integers::<types::Int16Type>($($argument),*),
            DataType::Int32 => $integers::<types::Int32Type>($($argument),*),
            DataType::Int64 => $integers::<types::Int64Type>($($argument),*),
            DataType::UInt8 => $integers::<types::UInt8Type>($($argument),*),
            DataType::UInt16 => $integers::<types::UInt16Type>($($argument),*),
            DataType::UInt32 => $integers::<types::UInt32Type>($($argument),*),
            DataType::UInt64 => $integers::<types::UInt64Type>($($argument),*),
            DataType::Decimal128(..) => $integers::<types::Decimal128Type>($($argument),*),
            DataType::Date32 => $integers::<types::Date32Type>($($argument),*),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                $integers::<types::TimestampMicrosecondType>($($argument),*)
            }
            DataType::Time64(TimeUnit::Microsecond) => {
                $integers::<types::Time64MicrosecondType>($($argument),*)
            }
            $($pattern => $other),+
        }
    };
}

impl Value {
    pub const NAN: Self = Self::Float(u64::MAX);

    /// The value at `row`; `None` for NULL and for types that cannot be keys.
    pub fn at(array: &ArrayRef, row: usize) -> Option<Self> {
        fn integer<T: ArrowPrimitiveType<Native: Into<i128>>>(
            array: &ArrayRef,
            row: usize,
        ) -> Value {
            Value::Integer(array.as_primitive::<T>().value(row).into())
        }
        if array.is_null(row) {
            return None;
        }
        Some(with_integers!(array, integer(array, row),
            DataType::Boolean => Self::Integer(array.as_boolean().value(row).into()),
            DataType::Float32 => Self::float(array.as_primitive::<types::Float32Type>().value(row).into()),
            DataType::Float64 => Self::float(array.as_primitive::<types::Float64Type>().value(row)),
            DataType::Utf8View => Self::Bytes(array.as_string_view().value(row).into()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            _ => return None,
        ))
    }

    /// The least and greatest value of an array; `None` if all are NULL.
    pub fn range(array: &ArrayRef) -> Option<(Self, Self)> {
        fn extremes<T: Ord + Copy>(mut values: impl Iterator<Item = T>) -> Option<(T, T)> {
            let first = values.next()?;
            Some(values.fold((first, first), |(low, high), value| {
                (low.min(value), high.max(value))
            }))
        }
        fn integers<T: ArrowPrimitiveType<Native: Into<i128> + Ord>>(
            array: &ArrayRef,
        ) -> Option<(Value, Value)> {
            let array = array.as_primitive::<T>();
            let (low, high) = match array.null_count() {
                0 => extremes(array.values().iter().copied()),
                _ => extremes(array.iter().flatten()),
            }?;
            Some((Value::Integer(low.into()), Value::Integer(high.into())))
        }
        fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(
            array: &ArrayRef,
        ) -> Option<(Value, Value)> {
            let values = array.as_primitive::<T>().iter().flatten();
            let (low, high) = extremes(values.map(|value| float_word(value.into())))?;
            Some((Value::Float(low), Value::Float(high)))
        }
        with_integers!(array, integers(array),
            DataType::Boolean => extremes(array.as_boolean().iter().flatten())
                .map(|(low, high)| (Self::Integer(low.into()), Self::Integer(high.into()))),
            DataType::Float32 => floats::<types::Float32Type>(array),
            DataType::Float64 => floats::<types::Float64Type>(array),
            DataType::Utf8View => byte_extremes(&array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => byte_extremes(array.as_binary_view()),
            _ => None,
        )
    }

    fn float(value: f64) -> Self {
        Self::Float(float_word(value))
    }

    pub fn integer(&self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(*value),
            _ => None,
        }
    }

    pub fn to_float(&self) -> Option<f64> {
        match self {
            Self::Float(word) => Some(word_float(*word)),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// For people to read, as a value of `column_type`.
    pub fn describe(&self, column_type: &ColumnType) -> String {
        let integer = match self {
            Self::Integer(integer) => *integer,
            Self::Float(word) => return format!("{:?}", word_float(*word)),
            Self::Bytes(bytes) if *column_type == ColumnType::Binary => {
                return format!("x'{}'", hex::encode(bytes));
            }
            Self::Bytes(bytes) => return format!("'{}'", String::from_utf8_lossy(bytes)),
        };
        let moment = |unit_us: i128| {
            let micros = i64::try_from(integer.checked_mul(unit_us)?).ok()?;
            Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
        };
        let described = match *column_type {
            ColumnType::Boolean => Some((integer != 0).to_string()),
            ColumnType::Date => {
                moment(MICROS_PER_DAY.into()).map(|moment| moment.date().to_string())
            }
            ColumnType::Timestamp => moment(1).map(|moment| moment.to_string()),
            ColumnType::Time => moment(1).map(|moment| moment.time().to_string()),
            ColumnType::Decimal { scale, .. } if scale > 0 => {
                let scale = usize::from(scale);
                let digits = format!("{:0width$}", integer.unsigned_abs(), width = scale + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                let sign = if integer < 0 { "-" } else { "" };
                Some(format!("{sign}{whole}.{fraction}"))
            }
            _ => None,
        };
        described.unwrap_or_else(|| integer.to_string())
    }
}

/// Compares the four bytes in each view first, and reads only the values that tie with an extreme.
fn byte_extremes(array: &BinaryViewArray) -> Option<(Value, Value)> {
    let views = array.views();
    let mut rows = (0..array.len()).filter(|&row| array.is_valid(row));
    let first = rows.next()?;
    // With the last row early, sorted values do not each raise the greatest.
    let rows = rows.next_back().into_iter().chain(rows);
    let (mut low, mut high) = (first, first);
    let (mut low_prefix, mut high_prefix) = (view_prefix(views[first]), view_prefix(views[first]));
    for row in rows {
        let (view, prefix) = (views[row], view_prefix(views[row]));
        if prefix <= low_prefix && view != views[low] && array.value(row) < array.value(low) {
            (low, low_prefix) = (row, prefix);
        }
        if prefix >= high_prefix && view != views[high] && array.value(row) > array.value(high) {
            (high, high_prefix) = (row, prefix);
        }
    }
    let value = |row| Value::Bytes(array.value(row).into());
    Some((value(low), value(high)))
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(value) => match i64::try_from(*value) {
                Ok(narrow) => serializer.serialize_i64(narrow),
                Err(_) => serializer.serialize_str(&value.to_string()),
            },
            Self::Float(word) => serializer.serialize_f64(word_float(*word)),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl Visitor<'_> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer, a float or bytes")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_str<E: de::Error>(self, digits: &str) -> Result<Value, E> {
        digits.parse().map(Value::Integer).map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Ok(Value::float(value))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.into()))
    }
}
