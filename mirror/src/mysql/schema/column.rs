//! A column's type on the source, and which changes of it keep every value.

use serde::{Deserialize, Serialize};
use upfuse_storage::ColumnType;

use crate::mysql::charset::Charset;
use crate::source::{ColumnTraits, fold_ascii};

const MAX_EXACT_DIGITS: u8 = 38;
/// The bytes that TINYTEXT, TEXT, MEDIUMTEXT and LONGTEXT hold, and the BLOBs likewise.
const LARGE_SIZES: [u64; 4] = [0xFF, 0xFFFF, 0xFF_FFFF, 0xFFFF_FFFF];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) struct Column {
    pub name: String,
    pub kind: Kind,
    pub nullable: bool,
    pub default: DefaultValue,
    pub is_generated: bool,
    pub is_auto_increment: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_virtual: bool,
    /// What a generated value depends on besides its row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<String>,
    /// Kept only for a column with the name of MySQL's generated key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_invisible: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) enum Kind {
    Integer {
        bytes: u8,
        is_unsigned: bool,
    },
    Float {
        is_double: bool,
        /// The digits after the point to which the server rounds, as in `FLOAT(7, 2)`.
        scale: Option<u8>,
        /// All its digits, if it has a scale. The server clips larger values.
        #[serde(default)]
        digits: Option<u8>,
        #[serde(default)]
        is_unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
        #[serde(default)]
        is_unsigned: bool,
    },
    Bit(u8),
    Year,
    Date,
    /// These three have the digits of a second's fraction.
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    Text {
        charset: Charset,
        size: Size,
    },
    Binary(Size),
    /// A label is `None` if we do not know it for sure.
    Labels {
        is_set: bool,
        charset: Charset,
        labels: Vec<Option<String>>,
    },
    Json,
    Geometry,
    Uuid,
    Inet4,
    Inet6,
    /// A date of this kind that the user wants as text. No definition holds it, only a `Field`.
    Printed(Box<Kind>),
    /// What the column has that cannot be mirrored.
    Unsupported(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) enum Size {
    /// CHAR and BINARY, which are padded to so many characters.
    Fixed(u64),
    /// Up to so many characters.
    Varying(u64),
    /// Up to so many bytes.
    Large(u64),
}

/// A column's DEFAULT, as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) enum DefaultValue {
    Absent,
    Null,
    Text(String),
    Number(String),
    Bytes(Vec<u8>),
    /// An expression, or a value that we may have read wrongly.
    Unknown,
}

impl Column {
    /// The server takes the first label that equals the default, which may be spelt differently.
    pub fn forget_ambiguous_default(&mut self) {
        if matches!(self.default, DefaultValue::Text(_)) && self.kind.may_repeat_labels() {
            self.default = DefaultValue::Unknown;
        }
    }

    /// `is_printed` if it is a date that is mirrored as text.
    pub fn traits(&self, is_printed: bool) -> ColumnTraits {
        // InnoDB matches and copies a foreign key's bytes: an ENUM's number, a CHAR's padding.
        let mut stored = self.kind.clone();
        match &mut stored {
            Kind::Text {
                size: Size::Varying(most),
                ..
            }
            | Kind::Binary(Size::Varying(most)) => *most = 0,
            Kind::Decimal { is_unsigned, .. } => *is_unsigned = false,
            _ => {}
        }
        ColumnTraits {
            layout: serde_json::json!(stored).to_string(),
            is_computed: self.is_generated,
            has_false_nulls: self.kind.has_zero_dates() && !is_printed,
            merges_values: match &self.kind {
                Kind::Text { charset, .. } => charset.has_aliases(),
                Kind::Labels { labels, .. } => {
                    self.kind.has_equal_labels()
                        || labels.iter().filter(|it| it.is_none()).count() > 1
                }
                _ => false,
            },
        }
    }
}

impl Size {
    /// The smallest TEXT or BLOB that holds so many bytes.
    pub fn large(bytes: u64) -> Self {
        let fitting = LARGE_SIZES.into_iter().find(|&size| size >= bytes);
        Self::Large(fitting.unwrap_or(LARGE_SIZES[3]))
    }

    /// `growth` is the most bytes that one byte can become, and `char_bytes` one character.
    fn fits(self, other: Self, growth: u64, char_bytes: u64) -> bool {
        match (self, other) {
            (Self::Fixed(old), Self::Fixed(new))
            | (Self::Fixed(old) | Self::Varying(old), Self::Varying(new)) => old <= new,
            (Self::Fixed(old) | Self::Varying(old), Self::Large(new)) => {
                old.saturating_mul(char_bytes) <= new
            }
            (Self::Large(old), Self::Large(new)) => old * growth <= new || new == LARGE_SIZES[3],
            _ => false,
        }
    }
}

impl Kind {
    pub fn column_type(&self) -> Result<ColumnType, &str> {
        Ok(match *self {
            Self::Integer { bytes, is_unsigned } => match (bytes, is_unsigned) {
                (1, false) => ColumnType::Int8,
                (1, true) => ColumnType::UInt8,
                (2, false) => ColumnType::Int16,
                (2, true) => ColumnType::UInt16,
                (3 | 4, false) => ColumnType::Int32,
                (3 | 4, true) => ColumnType::UInt32,
                (_, false) => ColumnType::Int64,
                (_, true) => ColumnType::UInt64,
            },
            Self::Float { is_double, .. } if is_double => ColumnType::Float64,
            Self::Float { .. } => ColumnType::Float32,
            Self::Decimal {
                precision, scale, ..
            } if !self.is_long_decimal() => ColumnType::Decimal { precision, scale },
            Self::Bit(_) => ColumnType::UInt64,
            Self::Year => ColumnType::UInt16,
            Self::Date => ColumnType::Date,
            Self::DateTime(_) | Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Decimal { .. } | Self::Time(_) | Self::Text { .. } | Self::Labels { .. } => {
                ColumnType::String
            }
            Self::Uuid | Self::Inet4 | Self::Inet6 | Self::Printed(_) => ColumnType::String,
            Self::Binary(_) | Self::Geometry => ColumnType::Binary,
            Self::Json => ColumnType::Json,
            Self::Unsupported(ref what) => return Err(what),
        })
    }

    /// Such a number is mirrored as text.
    #[inline]
    pub fn is_long_decimal(&self) -> bool {
        matches!(self, Self::Decimal { precision, .. } if *precision > MAX_EXACT_DIGITS)
    }

    pub fn has_zero_dates(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_) | Self::Timestamp(_))
    }

    /// Whether two values surely print alike. The value that stands for an error prints as an empty
    /// label does.
    pub fn has_equal_labels(&self) -> bool {
        let Self::Labels { labels, .. } = self else {
            return false;
        };
        let mut seen = std::collections::HashSet::from([""]);
        !labels.iter().flatten().all(|label| seen.insert(label))
    }

    /// Whether some collation may call two of its labels equal.
    pub fn may_repeat_labels(&self) -> bool {
        let Self::Labels { labels, .. } = self else {
            return false;
        };
        let mut seen = std::collections::HashSet::new();
        let is_new = |label: &Option<String>| {
            let mut folded = Vec::new();
            (label.as_ref()).is_some_and(|label| fold_ascii(label.as_bytes(), &mut folded))
                && seen.insert(folded)
        };
        labels.len() > 1 && !labels.iter().all(is_new)
    }

    /// Whether every mirrored value is still right after the column changed to `new`, in a type
    /// that the mirror can take on without rewriting.
    pub fn keeps_values_as(&self, new: &Self) -> bool {
        match (self, new) {
            (
                &Self::Integer { bytes, is_unsigned },
                &Self::Integer {
                    bytes: new_bytes,
                    is_unsigned: is_new_unsigned,
                },
            ) => match (is_unsigned, is_new_unsigned) {
                (false, true) => false,
                // The mirror holds three bytes in four.
                (true, false) => bytes.next_power_of_two() < new_bytes,
                _ => bytes <= new_bytes,
            },
            (
                Self::Float {
                    is_double,
                    is_unsigned,
                    ..
                },
                Self::Float {
                    is_double: is_new_double,
                    scale: None,
                    is_unsigned: is_new_unsigned,
                    ..
                },
            ) => is_double <= is_new_double && is_unsigned >= is_new_unsigned,
            (
                Self::Decimal {
                    precision,
                    scale,
                    is_unsigned,
                },
                Self::Decimal {
                    precision: new_precision,
                    scale: new_scale,
                    is_unsigned: is_new_unsigned,
                },
            ) => {
                let stays_in_kind = self.is_long_decimal() == new.is_long_decimal();
                precision <= new_precision
                    && scale == new_scale
                    && stays_in_kind
                    && is_unsigned >= is_new_unsigned
            }
            (Self::Bit(old), Self::Bit(new))
            | (Self::DateTime(old), Self::DateTime(new))
            | (Self::Timestamp(old), Self::Timestamp(new)) => old <= new,
            (
                &Self::Text { charset, size },
                &Self::Text {
                    charset: new_charset,
                    size: new_size,
                },
            ) => {
                let is_same_size = charset == new_charset || charset.max_char_bytes() > 1;
                let growth = if is_same_size { 1 } else { 3 };
                charset.converts_exactly_to(new_charset)
                    && size.fits(new_size, growth, new_charset.max_char_bytes())
            }
            (Self::Binary(old), Self::Binary(new @ Size::Fixed(_))) => old == new,
            (Self::Binary(old), Self::Binary(new)) => old.fits(*new, 1, 1),
            (
                Self::Labels { is_set, labels, .. },
                Self::Labels {
                    is_set: is_new_set,
                    labels: new_labels,
                    ..
                },
            ) => {
                // A set prints its labels in their order, so that must stay too.
                let mut rest = new_labels.iter();
                let stays = |label: &Option<String>| match is_set {
                    true => label.is_some() && rest.any(|other| other == label),
                    false => label.is_some() && new_labels.contains(label),
                };
                self == new || (is_set == is_new_set && labels.iter().all(stays))
            }
            _ => self == new,
        }
    }
}
