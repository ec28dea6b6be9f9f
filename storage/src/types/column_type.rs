//! The types of columns, and their Arrow forms.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

const MAX_NESTING: usize = 16;

/// The type of a column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ColumnType {
    /// True or false.
    Boolean,
    /// TINYINT.
    Int8,
    /// SMALLINT.
    Int16,
    /// INT.
    Int32,
    /// BIGINT.
    Int64,
    /// TINYINT UNSIGNED.
    UInt8,
    /// SMALLINT UNSIGNED.
    UInt16,
    /// INT UNSIGNED.
    UInt32,
    /// BIGINT UNSIGNED.
    UInt64,
    /// FLOAT.
    Float32,
    /// DOUBLE.
    Float64,
    /// An exact number.
    Decimal {
        /// Digits in all, 1 to 38.
        precision: u8,
        /// Digits after the point.
        scale: u8,
    },
    /// UTF-8 text, compared by bytes.
    String,
    /// Bytes.
    Binary,
    /// A day in the years 1 to 9999.
    Date,
    /// A moment in the years 1 to 9999, in microseconds, UTC.
    Timestamp,
    /// A time of day, in microseconds.
    Time,
    /// JSON, kept as text.
    Json,
    /// A list of values.
    Array(Box<ColumnType>),
    /// Keys and their values.
    Map(Box<ColumnType>, Box<ColumnType>),
    /// Named fields.
    Tuple(Vec<(String, ColumnType)>),
}

impl ColumnType {
    /// The Arrow type in which scans return this type.
    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt8 => DataType::UInt8,
            Self::UInt16 => DataType::UInt16,
            Self::UInt32 => DataType::UInt32,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Json => DataType::Utf8View,
            Self::Binary => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Array(item) => DataType::new_list(item.to_arrow(), true),
            Self::Map(key, value) => {
                let pair = vec![
                    Field::new("key", key.to_arrow(), false),
                    Field::new("value", value.to_arrow(), true),
                ];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            Self::Tuple(fields) => DataType::Struct(
                fields
                    .iter()
                    .map(|(name, field)| Field::new(name, field.to_arrow(), true))
                    .collect(),
            ),
        }
    }

    /// The column type that holds values of an Arrow type, if one does.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        use DataType as Arrow;
        Some(match data_type {
            Arrow::Boolean => Self::Boolean,
            Arrow::Int8 => Self::Int8,
            Arrow::Int16 => Self::Int16,
            Arrow::Int32 => Self::Int32,
            Arrow::Int64 => Self::Int64,
            Arrow::UInt8 => Self::UInt8,
            Arrow::UInt16 => Self::UInt16,
            Arrow::UInt32 => Self::UInt32,
            Arrow::UInt64 => Self::UInt64,
            Arrow::Float16 | Arrow::Float32 => Self::Float32,
            Arrow::Float64 => Self::Float64,
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale) => {
                let zeros = scale.min(&0).unsigned_abs();
                Self::Decimal {
                    precision: precision.saturating_add(zeros).min(38),
                    scale: (*scale).clamp(0, 38).unsigned_abs(),
                }
            }
            Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::String,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
                Self::Binary
            }
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Timestamp(..) => Self::Timestamp,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time,
            Arrow::Dictionary(_, values) => Self::from_arrow(values)?,
            Arrow::RunEndEncoded(_, values) => Self::from_arrow(values.data_type())?,
            Arrow::List(item)
            | Arrow::LargeList(item)
            | Arrow::ListView(item)
            | Arrow::LargeListView(item)
            | Arrow::FixedSizeList(item, _) => {
                Self::Array(Box::new(Self::from_arrow(item.data_type())?))
            }
            Arrow::Map(entries, _) => match Self::from_arrow(entries.data_type())? {
                Self::Tuple(pair) => {
                    let [(_, key), (_, value)] = <[_; 2]>::try_from(pair).ok()?;
                    Self::Map(Box::new(key), Box::new(value))
                }
                _ => return None,
            },
            Arrow::Struct(fields) => Self::Tuple(
                fields
                    .iter()
                    .map(|field| Some((field.name().clone(), Self::from_arrow(field.data_type())?)))
                    .collect::<Option<_>>()?,
            ),
            _ => return None,
        })
    }

    /// Whether the type can be part of a primary, conflict or cluster key.
    pub fn can_be_key(&self) -> bool {
        !matches!(
            self,
            Self::Json | Self::Array(_) | Self::Map(..) | Self::Tuple(_)
        )
    }

    /// The type with a decimal for each BIGINT UNSIGNED in it, which no Delta integer holds.
    pub(crate) fn without_uint64(&self) -> Self {
        let inner = |inner: &Self| Box::new(inner.without_uint64());
        match self {
            Self::UInt64 => Self::Decimal {
                precision: 20,
                scale: 0,
            },
            Self::Array(item) => Self::Array(inner(item)),
            Self::Map(key, value) => Self::Map(inner(key), inner(value)),
            Self::Tuple(fields) => Self::Tuple(
                fields
                    .iter()
                    .map(|(name, field)| (name.clone(), field.without_uint64()))
                    .collect(),
            ),
            other => other.clone(),
        }
    }

    /// How many named fields lie within the type, at any depth.
    pub(crate) fn nested_fields(&self) -> u32 {
        match self {
            Self::Array(inner) | Self::Map(_, inner) => inner.nested_fields(),
            Self::Tuple(fields) => fields
                .iter()
                .map(|(_, field)| 1 + field.nested_fields())
                .sum(),
            _ => 0,
        }
    }

    /// Whether every stored value, and so every stored bound, means the same in `wider`.
    pub(crate) fn widens_to(&self, wider: &Self) -> bool {
        if let (Some(from), Some(to)) = (self.integer_range(), wider.integer_range()) {
            return to.0 <= from.0 && from.1 <= to.1;
        }
        match (self, wider) {
            (Self::Float32, Self::Float64) => true,
            (
                Self::Decimal { precision, scale },
                Self::Decimal {
                    precision: wider_precision,
                    scale: wider_scale,
                },
            ) => scale == wider_scale && precision <= wider_precision,
            _ => self == wider,
        }
    }

    fn integer_range(&self) -> Option<(i128, i128)> {
        let signed = |bits: u32| (-(1i128 << (bits - 1)), (1i128 << (bits - 1)) - 1);
        let unsigned = |bits: u32| (0, (1i128 << bits) - 1);
        Some(match self {
            Self::Int8 => signed(8),
            Self::Int16 => signed(16),
            Self::Int32 => signed(32),
            Self::Int64 => signed(64),
            Self::UInt8 => unsigned(8),
            Self::UInt16 => unsigned(16),
            Self::UInt32 => unsigned(32),
            Self::UInt64 => unsigned(64),
            _ => return None,
        })
    }

    /// Why no column can have this type, if so.
    pub(crate) fn fault(&self) -> Option<String> {
        self.fault_at(0)
    }

    fn fault_at(&self, depth: usize) -> Option<String> {
        if depth > MAX_NESTING {
            return Some(format!("types may nest {MAX_NESTING} deep at most"));
        }
        match self {
            Self::Decimal { precision, scale } => (!(1..=38).contains(precision)
                || scale > precision)
                .then(|| "a DECIMAL has 1 to 38 digits, and no more after the point".into()),
            Self::Array(item) => item.fault_at(depth + 1),
            Self::Map(key, _) if !key.can_be_key() => {
                Some("the keys of a MAP cannot be nested or JSON".into())
            }
            Self::Map(key, value) => key.fault_at(depth + 1).or(value.fault_at(depth + 1)),
            Self::Tuple(fields) if fields.is_empty() => Some("a TUPLE needs a field".into()),
            Self::Tuple(fields) => {
                let mut names = std::collections::HashSet::new();
                fields.iter().find_map(|(name, field)| {
                    if !names.insert(name) {
                        return Some(format!("a TUPLE has two fields named {name}"));
                    }
                    field.fault_at(depth + 1)
                })
            }
            _ => None,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::Int8 => "TINYINT",
            Self::Int16 => "SMALLINT",
            Self::Int32 => "INT",
            Self::Int64 => "BIGINT",
            Self::UInt8 => "TINYINT UNSIGNED",
            Self::UInt16 => "SMALLINT UNSIGNED",
            Self::UInt32 => "INT UNSIGNED",
            Self::UInt64 => "BIGINT UNSIGNED",
            Self::Float32 => "FLOAT",
            Self::Float64 => "DOUBLE",
            Self::String => "STRING",
            Self::Binary => "BINARY",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Time => "TIME",
            Self::Json => "VARIANT",
            Self::Decimal { precision, scale } => {
                return write!(f, "DECIMAL({precision}, {scale})");
            }
            Self::Array(item) => return write!(f, "ARRAY({item})"),
            Self::Map(key, value) => return write!(f, "MAP({key}, {value})"),
            Self::Tuple(fields) => {
                let fields: Vec<_> = fields
                    .iter()
                    .map(|(name, field)| format!("{} {field}", quoted(name)))
                    .collect();
                return write!(f, "TUPLE({})", fields.join(", "));
            }
        })
    }
}

/// A name as SQL spells it: in backticks unless it is a plain word.
pub(super) fn quoted(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain {
        name.to_string()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}
