//! Turns Debezium's values into the text that any JSON file would have for them.

use arrow::datatypes::i256;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, TimeDelta};
use serde_json::value::RawValue;
use upfuse_storage::ColumnType;

use super::encoding::Encoding;
use super::event::{member, object, scalar};
use crate::input::values::{Cell, Kind, json_cell};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;
/// Far beyond any DECIMAL, and small enough to write out.
const MAX_SCALE: i32 = 1_000;

const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The name-based UUID of that text, which stands in an array of UUIDs.
const DEFAULT_PLACEHOLDER_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

pub(super) enum Decoded<'a> {
    Same(&'a RawValue),
    Text(String),
    Number(String),
    /// Text that should be JSON.
    Json(String),
    Array(Vec<Decoded<'a>>),
}

/// Why a value is refused.
pub(super) enum Refusal {
    Invalid(&'static str),
    /// What it may be, and the encodings that would say so.
    Unclear(&'static str, Vec<String>),
}

type Decoding<'a> = Result<Decoded<'a>, Refusal>;

pub(super) fn decode<'a>(value: &'a RawValue, encoding: &Encoding) -> Decoding<'a> {
    let Some(text) = scalar(value) else {
        return Ok(Decoded::Same(value));
    };
    let is_string = value.get().starts_with('"');
    let count = || text.parse::<i64>().ok().filter(|_| !is_string);
    match encoding {
        Encoding::Untold(column_type) => decode(value, &certain(value, &text, column_type)?),
        Encoding::Array(item) if value.get().starts_with('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(value.get())
                .map_err(|_| Refusal::Invalid("it is not an array"))?;
            let items = items.into_iter().map(|value| decode(value, item));
            Ok(Decoded::Array(items.collect::<Result<_, _>>()?))
        }
        Encoding::Date if is_string => Ok(Decoded::Text(text.trim_end_matches('Z').into())),
        Encoding::Date => Ok(Decoded::Text(
            instant(count(), NANOS_PER_DAY)?.date().to_string(),
        )),
        &Encoding::Timestamp(unit) if !is_string => {
            Ok(Decoded::Text(instant(count(), unit)?.to_string()))
        }
        &Encoding::Time(unit) if !is_string => {
            let is_of_day = |count: &i64| (0..NANOS_PER_DAY / unit).contains(count);
            let time = instant(count().filter(is_of_day), unit)
                .map_err(|_| Refusal::Invalid("it is not a time of day"))?;
            Ok(Decoded::Text(time.time().to_string()))
        }
        Encoding::ZonedTime => Ok(in_utc(&text).map_or(Decoded::Same(value), Decoded::Text)),
        &Encoding::Decimal { scale, .. } if is_string => decimal(&text, scale),
        // Stored as text, such numbers would sort and compare wrongly.
        Encoding::Unknown if is_string && text.ends_with('=') && base64(&text).is_ok() => {
            let words = ["decimal:SCALE", "base64", "plain"].map(String::from);
            let what = "it may be a decimal or bytes in base64, or text";
            Err(Refusal::Unclear(what, words.into()))
        }
        Encoding::VariableDecimal | Encoding::Plain(None) | Encoding::Unknown => {
            match variable_decimal(value) {
                Some((digits, scale)) => decimal(&digits, scale),
                None => Ok(Decoded::Same(value)),
            }
        }
        Encoding::Base64 => Ok(Decoded::Text(hex::encode(base64(&text)?))),
        Encoding::Json if is_string => Ok(Decoded::Json(text.into_owned())),
        _ => Ok(Decoded::Same(value)),
    }
}

/// The one way in which Debezium can have written this value for a column of this type.
fn certain(value: &RawValue, text: &str, column_type: &ColumnType) -> Result<Encoding, Refusal> {
    let is_string = value.get().starts_with('"');
    let is_base64 = || is_string && !text.is_empty() && base64(text).is_ok();
    let unclear = |what, words: &[&str]| {
        let words = words.iter().map(|&word| word.to_owned());
        Err(Refusal::Unclear(what, words.collect()))
    };
    let units = ["millis", "micros", "nanos"];
    match column_type {
        ColumnType::Date => Ok(Encoding::Date),
        ColumnType::Time if is_string => Ok(Encoding::ZonedTime),
        ColumnType::Time if text == "0" => Ok(Encoding::Time(1)),
        ColumnType::Timestamp if is_string => Ok(Encoding::Plain(None)),
        // No other unit gives a year from 1 to 9999.
        ColumnType::Timestamp if text == "0" || instant(text.parse().ok(), 1_000).is_err() => {
            match text.parse::<i64>() {
                // PostgreSQL's infinite timestamps are close to the ends of 64 bits, in any unit.
                Ok(count) if count.unsigned_abs() < 9_223_372_036_000_000_000 => {
                    Ok(Encoding::Timestamp(1))
                }
                _ => Ok(Encoding::Timestamp(1_000)),
            }
        }
        ColumnType::Time | ColumnType::Timestamp => {
            unclear("it may count milli-, micro- or nanoseconds", &units)
        }
        ColumnType::Binary => match (is_base64(), hex::decode(text).is_ok()) {
            (true, true) => unclear("it may be base64 or hexadecimal", &["base64", "hex"]),
            (false, true) => Ok(Encoding::Hex),
            (_, false) => Ok(Encoding::Base64),
        },
        ColumnType::Json => Ok(Encoding::Json),
        number if number.to_arrow().is_numeric() && text != "Infinity" && is_base64() => {
            let scale = match number {
                ColumnType::Decimal { scale, .. } => *scale,
                _ => 0,
            };
            let decimal = format!("decimal:{scale}");
            match text.parse::<f64>() {
                Ok(_) => unclear("it may be a number or base64", &["plain", &decimal]),
                Err(_) => unclear(
                    "it is base64, which does not tell the scale of the source's column",
                    &[&decimal],
                ),
            }
        }
        _ => Ok(Encoding::Plain(None)),
    }
}

/// So many units of `unit` nanoseconds after the start of 1970.
fn instant(count: Option<i64>, unit: i64) -> Result<NaiveDateTime, Refusal> {
    let count = count.ok_or(Refusal::Invalid("it is not a whole number"))?;
    let nanos = i128::from(count) * i128::from(unit);
    let seconds = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND)).ok();
    let rest = nanos.rem_euclid(NANOS_PER_SECOND) as u32;
    let instant = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, rest));
    let instant = instant.filter(|instant| (1..=9999).contains(&instant.year()));
    let instant = instant.ok_or(Refusal::Invalid("it is not in the years 1 to 9999"))?;
    Ok(instant.naive_utc())
}

/// A time such as `10:15:30+02:00`.
fn in_utc(text: &str) -> Option<String> {
    let (time, offset) = text.split_at(text.find(['Z', '+', '-'])?);
    let mut parts = offset[1..].split(':').filter(|part| !part.is_empty());
    let mut seconds = 0;
    for factor in [3_600, 60, 1] {
        seconds += factor * i64::from(parts.next().map_or(Some(0), |it| it.parse::<u8>().ok())?);
    }
    let ahead = if offset.starts_with('-') { -1 } else { 1 };
    let time = time.parse::<NaiveTime>().ok()?;
    Some((time - TimeDelta::seconds(ahead * seconds)).to_string())
}

fn base64(text: &str) -> Result<Vec<u8>, Refusal> {
    let bytes = STANDARD.decode(text);
    bytes.map_err(|_| Refusal::Invalid("it is not base64"))
}

fn variable_decimal(value: &RawValue) -> Option<(String, i32)> {
    let members = object(value).filter(|members| members.0.len() == 2)?;
    let digits = member(&members, "value").filter(|value| value.get().starts_with('"'))?;
    let scale = member(&members, "scale")?.get().parse().ok()?;
    Some((scalar(digits)?.into_owned(), scale))
}

/// The bytes are a number in two's complement, the highest first.
fn decimal(text: &str, scale: i32) -> Decoding<'static> {
    let bytes = base64(text)?;
    if !(1..=32).contains(&bytes.len()) || !(-MAX_SCALE..=MAX_SCALE).contains(&scale) {
        return Err(Refusal::Invalid("it is not a number of up to 76 digits"));
    }
    let mut wide = [if bytes[0] < 0x80 { 0 } else { 0xff }; 32];
    wide[32 - bytes.len()..].copy_from_slice(&bytes);
    let number = i256::from_be_bytes(wide).to_string();
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let places = scale.unsigned_abs() as usize;
    Ok(Decoded::Number(match scale {
        ..=0 if digits == "0" => number.clone(),
        ..=0 => format!("{number}{}", "0".repeat(places)),
        _ => {
            let digits = format!("{digits:0>width$}", width = places + 1);
            let (whole, fraction) = digits.split_at(digits.len() - places);
            format!("{sign}{whole}.{fraction}")
        }
    }))
}

impl Decoded<'_> {
    /// Adds the value to the text of a chunk.
    pub fn cell(&self, text: &mut String) -> Result<Cell, String> {
        Ok(match self {
            Self::Same(value) => json_cell(value, text)?,
            Self::Text(value) => Cell::append(text, value, Kind::Text),
            Self::Number(value) => Cell::append(text, value, Kind::Number),
            Self::Json(value) => Cell::append(text, value, Kind::Quoted),
            Self::Array(_) => {
                let json = RawValue::from_string(self.json());
                json_cell(&json.map_err(|_| "an item is not valid JSON")?, text)?
            }
        })
    }

    fn json(&self) -> String {
        match self {
            Self::Same(value) => value.get().to_owned(),
            Self::Text(value) => serde_json::Value::from(value.as_str()).to_string(),
            Self::Number(value) | Self::Json(value) => value.clone(),
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::json).collect();
                format!("[{}]", items.join(","))
            }
        }
    }
}

/// What stands for a large value that an update left as it was, in the form of each type.
#[derive(Debug)]
pub(super) struct Placeholder {
    bytes: Vec<u8>,
    /// As text, as bytes in each mode, as a UUID, and as an `hstore` in a string.
    texts: Vec<String>,
}

impl Placeholder {
    pub fn new(text: Option<&str>) -> Self {
        let uuid = text.is_none().then(|| DEFAULT_PLACEHOLDER_UUID.to_owned());
        let text = text.unwrap_or(DEFAULT_PLACEHOLDER);
        let in_base64 = STANDARD.encode(text);
        let mut texts = vec![
            text.to_owned(),
            in_base64.replace('+', "-").replace('/', "_"),
            in_base64,
            hex::encode(text),
            serde_json::json!({ text: text }).to_string(),
        ];
        texts.extend(uuid);
        Self {
            bytes: text.into(),
            texts,
        }
    }

    pub fn matches(&self, value: &RawValue, encoding: &Encoding) -> bool {
        let is_text = |value: &RawValue| {
            value.get().starts_with('"')
                && value.get().len() < 16 * self.bytes.len() + 64
                && scalar(value).is_some_and(|text| self.texts.iter().any(|it| *it == text))
        };
        match value.get().as_bytes()[0] {
            b'{' => object(value).is_some_and(|map| match &map.0[..] {
                [(key, value)] => key.as_bytes() == self.bytes && is_text(value),
                _ => false,
            }),
            b'[' => match serde_json::from_str::<Vec<&RawValue>>(value.get()).as_deref() {
                Ok([only]) if is_text(only) => true,
                Ok(items) if items.len() == self.bytes.len() => {
                    let is_byte = |(item, &byte): (&&RawValue, &u8)| {
                        number_of(item, encoding) == Some((byte as i8).into())
                    };
                    items.iter().zip(&self.bytes).all(is_byte)
                }
                _ => false,
            },
            _ => is_text(value),
        }
    }
}

/// An array of numbers, dates or times has an item for each byte of the placeholder.
fn number_of(item: &RawValue, array: &Encoding) -> Option<f64> {
    let decoded = || match array {
        Encoding::Array(encoding) => decode(item, encoding).ok()?.json().parse().ok(),
        _ => None,
    };
    item.get().parse().ok().or_else(decoded)
}
