//! How a column's values are written: by a schema of Kafka Connect, or by an option.

use serde_json::Value;
use upfuse_storage::ColumnType;

use crate::input::change_options::Encoded;

const MAX_PRECISION: u8 = 38;
/// For a column whose values each have a scale of their own.
const OPEN_SCALE: u8 = 9;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Encoding {
    /// As in any JSON, and of this type if one is declared.
    Plain(Option<ColumnType>),
    /// Nothing says how, but the table's column has this type.
    Untold(ColumnType),
    /// Nothing says how, and the values will decide the type of a table's column.
    Unknown,
    /// A count of days, or text.
    Date,
    /// A count of units of so many nanoseconds.
    Time(i64),
    Timestamp(i64),
    /// Text with an offset.
    ZonedTime,
    /// The bytes of a whole number, in base64.
    Decimal {
        precision: u8,
        scale: i32,
    },
    /// An object of such bytes and their scale.
    VariableDecimal,
    Base64,
    Hex,
    /// A string that holds JSON.
    Json,
    Array(Box<Encoding>),
}

/// The columns in the schema of an envelope or of a flattened record.
pub(super) fn columns(schema: &Value) -> Vec<(String, Encoding)> {
    let fields = |schema: &Value| schema["fields"].as_array().cloned().unwrap_or_default();
    let outer = fields(schema);
    let is_image = |field: &&Value| field["field"] == "after" && field["type"] == "struct";
    let row = outer.iter().find(is_image).map(fields);
    let is_flattened = row.is_none();
    let column = |field: &Value| {
        let name = field["field"].as_str()?;
        (!(is_flattened && name.starts_with("__"))).then(|| (name.to_owned(), Encoding::of(field)))
    };
    row.unwrap_or(outer).iter().filter_map(column).collect()
}

impl Encoding {
    fn of(field: &Value) -> Self {
        let parameter = |name: &str| match &field["parameters"][name] {
            Value::String(text) => text.parse::<i64>().ok(),
            other => other.as_i64(),
        };
        let name = field["name"].as_str().unwrap_or_default();
        let prefixes = [
            "io.debezium.time.",
            "io.debezium.data.",
            "org.apache.kafka.connect.data.",
        ];
        let logical = prefixes.iter().find_map(|it| name.strip_prefix(it));
        let plain = |column_type| Self::Plain(Some(column_type));
        match (logical.unwrap_or_default(), field["type"].as_str()) {
            ("Date" | "IsoDate", _) => Self::Date,
            ("Time", _) => Self::Time(1_000_000),
            ("MicroTime", _) => Self::Time(1_000),
            ("NanoTime", _) => Self::Time(1),
            ("Timestamp", _) => Self::Timestamp(1_000_000),
            ("MicroTimestamp", _) => Self::Timestamp(1_000),
            ("NanoTimestamp", _) => Self::Timestamp(1),
            ("ZonedTimestamp" | "IsoTimestamp", _) => plain(ColumnType::Timestamp),
            ("ZonedTime" | "IsoTime", _) => Self::ZonedTime,
            ("Decimal", _) => match parameter("scale").and_then(|it| it.try_into().ok()) {
                Some(scale) => Self::Decimal {
                    precision: parameter("connect.decimal.precision")
                        .map_or(MAX_PRECISION, |it| it.clamp(1, MAX_PRECISION.into()) as u8),
                    scale,
                },
                None => Self::Untold(ColumnType::Decimal {
                    precision: MAX_PRECISION,
                    scale: OPEN_SCALE,
                }),
            },
            ("VariableScaleDecimal", _) => Self::VariableDecimal,
            ("Json", _) => Self::Json,
            (_, Some("int8")) => plain(ColumnType::Int8),
            (_, Some("int16")) => plain(ColumnType::Int16),
            (_, Some("int32")) => plain(ColumnType::Int32),
            (_, Some("int64")) => plain(ColumnType::Int64),
            (_, Some("float" | "float32")) => plain(ColumnType::Float32),
            (_, Some("double" | "float64")) => plain(ColumnType::Float64),
            (_, Some("boolean")) => plain(ColumnType::Boolean),
            (_, Some("string")) => plain(ColumnType::String),
            (_, Some("bytes")) => Self::Base64,
            (_, Some("array")) => Self::Array(Box::new(Self::of(&field["items"]))),
            (_, Some("map" | "struct")) => plain(ColumnType::Json),
            _ => Self::Plain(None),
        }
    }

    /// An option comes before the schema, and the schema before the type of the table's column.
    pub fn choose(
        option: Option<Encoded>,
        declared: Option<&Self>,
        target: Option<&ColumnType>,
    ) -> Self {
        let declared_item = match declared {
            Some(Self::Array(item)) => Some(&**item),
            _ => None,
        };
        let target_item = match target {
            Some(ColumnType::Array(item)) => Some(&**item),
            _ => None,
        };
        if declared_item.is_some() || declared.is_none() && target_item.is_some() {
            return Self::Array(Box::new(Self::choose(option, declared_item, target_item)));
        }
        match (option, declared, target) {
            (Some(Encoded::Plain), ..) => Self::Plain(None),
            (Some(Encoded::Days), ..) => Self::Date,
            (Some(Encoded::Units(unit)), _, Some(ColumnType::Time)) => Self::Time(unit),
            (Some(Encoded::Units(unit)), ..) => Self::Timestamp(unit),
            (Some(Encoded::Decimal(scale)), ..) => Self::Decimal {
                precision: MAX_PRECISION,
                scale: scale.into(),
            },
            (Some(Encoded::Base64), ..) => Self::Base64,
            (Some(Encoded::Hex), ..) => Self::Hex,
            // A schema calls bytes a string if the connector writes them as text, in either way.
            (None, Some(Self::Plain(_)), Some(ColumnType::Binary)) => {
                Self::Untold(ColumnType::Binary)
            }
            (None, Some(declared), _) => declared.clone(),
            (None, None, Some(target)) => Self::Untold(target.clone()),
            (None, None, None) => Self::Plain(None),
        }
    }

    /// The type that a new column gets; `None` if its values must tell.
    pub fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Plain(column_type) => column_type.clone()?,
            Self::Untold(column_type) => column_type.clone(),
            Self::Unknown => return None,
            Self::Date => ColumnType::Date,
            Self::Time(_) | Self::ZonedTime => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::Timestamp,
            &Self::Decimal { precision, scale } => {
                // A negative scale stands for zeros before the point.
                let digits = i64::from(precision) - i64::from(scale.min(0));
                let scale = scale.clamp(0, MAX_PRECISION.into()) as u8;
                ColumnType::Decimal {
                    precision: digits.clamp(scale.into(), MAX_PRECISION.into()) as u8,
                    scale,
                }
            }
            Self::VariableDecimal => ColumnType::Decimal {
                precision: MAX_PRECISION,
                scale: OPEN_SCALE,
            },
            Self::Base64 | Self::Hex => ColumnType::Binary,
            Self::Json => ColumnType::Json,
            Self::Array(item) => match item.column_type()? {
                ColumnType::Json => ColumnType::Json,
                item => ColumnType::Array(Box::new(item)),
            },
        })
    }
}
