//! A block's bounds as Delta statistics.
//!
//! They are always declared wide: they include masked rows, and are rounded outwards to what Delta
//! can say. A column whose bounds cannot be said has none, which means "may match".

use std::fmt::{self, Display, Write};

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike, NaiveDate, SecondsFormat};

use crate::ColumnType;
use crate::format::schema::{Column, Schema, Term};
use crate::format::segment::BlockMeta;
use crate::keys::Value;

/// As in Delta, so that a wide table's entries stay small. Key columns have statistics anywhere.
const LEADING_COLUMNS: usize = 32;

pub(super) struct Statistics<'a> {
    /// With each one's Parquet name as JSON.
    columns: Vec<(&'a Column, String)>,
}

/// A bound as Delta spells it.
#[derive(Debug, PartialEq)]
enum Bound {
    Integer(i128),
    Float(f64),
    Json(String),
}

impl<'a> Statistics<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let clustered = schema.cluster_by.iter().flat_map(Term::columns);
        let keys: Vec<_> = schema.primary_key.iter().chain(clustered).collect();
        let columns = schema.columns.iter().enumerate();
        let columns = columns
            .filter(|(position, column)| *position < LEADING_COLUMNS || keys.contains(&&column.id))
            .map(|(_, column)| (column, quoted(&column.stored_name)));
        Self {
            columns: columns.collect(),
        }
    }

    pub fn write(&self, text: &mut String, block: &BlockMeta) -> fmt::Result {
        let (mut nulls, mut ranges) = (Vec::new(), Vec::new());
        for (column, name) in &self.columns {
            if let Some(bounds) = block.bounds.of(column.id) {
                nulls.push((name, bounds.nulls));
                let range = bounds.range.as_ref();
                let range = range.and_then(|(low, high)| spell(&column.column_type, low, high));
                ranges.extend(range.map(|range| (name, range)));
            }
        }
        write!(text, "{{\"numRecords\":{}", block.rows)?;
        let lows = ranges.iter().map(|(name, (low, _))| (*name, low));
        write_object(text, "minValues", lows)?;
        let highs = ranges.iter().map(|(name, (_, high))| (*name, high));
        write_object(text, "maxValues", highs)?;
        write_object(text, "nullCount", nulls.into_iter())?;
        text.write_str(",\"tightBounds\":false}")
    }
}

fn write_object<'a>(
    text: &mut String,
    name: &str,
    members: impl Iterator<Item = (&'a String, impl Display)>,
) -> fmt::Result {
    write!(text, ",\"{name}\":{{")?;
    for (position, (name, value)) in members.enumerate() {
        let comma = if position == 0 { "" } else { "," };
        write!(text, "{comma}{name}:{value}")?;
    }
    text.write_char('}')
}

impl Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Json(text) => f.write_str(text),
        }
    }
}

fn spell(column_type: &ColumnType, low: &Value, high: &Value) -> Option<(Bound, Bound)> {
    let integers = || low.integer().zip(high.integer());
    match *column_type {
        ColumnType::Boolean | ColumnType::Binary => None,
        ColumnType::Float32 | ColumnType::Float64 => {
            let (low, high) = (low.to_float()?, high.to_float()?);
            // Some readers order -0.0 before 0.0, and our bounds do not tell them apart.
            let low = if low == 0.0 { -0.0 } else { low };
            (low.is_finite() && high.is_finite()).then_some((Bound::Float(low), Bound::Float(high)))
        }
        ColumnType::String => {
            let low = quoted(whole_characters(low.bytes()?));
            Some((Bound::Json(low), Bound::Json(text_above(high.bytes()?)?)))
        }
        ColumnType::Decimal { scale, .. } => {
            let digits = |value| {
                let precision = Decimal128Type::MAX_PRECISION;
                Bound::Json(Decimal128Type::format_decimal(
                    value,
                    precision,
                    scale as i8,
                ))
            };
            integers().map(|(low, high)| (digits(low), digits(high)))
        }
        ColumnType::Date => integers().and_then(|(low, high)| date(low).zip(date(high))),
        // Readers keep milliseconds, and not all of them allow for what that cut off.
        ColumnType::Timestamp => integers().and_then(|(low, high)| {
            moment(low.div_euclid(1000)).zip(moment(high.checked_add(999)?.div_euclid(1000)))
        }),
        _ => integers().map(|(low, high)| (Bound::Integer(low), Bound::Integer(high))),
    }
}

fn date(days: i128) -> Option<Bound> {
    let date = NaiveDate::from_epoch_days(days.try_into().ok()?)?;
    has_four_digits(date.year()).then(|| Bound::Json(format!("\"{date}\"")))
}

fn moment(millis: i128) -> Option<Bound> {
    let moment = DateTime::from_timestamp_millis(millis.try_into().ok()?)?;
    let text = moment.to_rfc3339_opts(SecondsFormat::Millis, true);
    has_four_digits(moment.year()).then(|| Bound::Json(format!("\"{text}\"")))
}

fn has_four_digits(year: i32) -> bool {
    (1..=9999).contains(&year)
}

/// Our bounds are cut at a byte, which may lie within a character.
fn whole_characters(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// Text, as JSON, that is not below `bytes`.
fn text_above(bytes: &[u8]) -> Option<String> {
    let whole = whole_characters(bytes);
    if whole.len() == bytes.len() {
        return Some(quoted(whole));
    }
    whole.char_indices().rev().find_map(|(start, last)| {
        let next = (last..=char::MAX).nth(1)?;
        Some(quoted(&format!("{}{next}", &whole[..start])))
    })
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::bounds::ColumnBounds;
    use crate::format::schema::ColumnId;

    fn spelt(column_type: ColumnType, low: i128, high: i128) -> Option<String> {
        let (low, high) = spell(&column_type, &Value::Integer(low), &Value::Integer(high))?;
        Some(format!("{low} {high}"))
    }

    #[test]
    fn moments_are_rounded_outwards_to_milliseconds() {
        assert_eq!(
            spelt(ColumnType::Timestamp, -1, 59_999_001).unwrap(),
            r#""1969-12-31T23:59:59.999Z" "1970-01-01T00:01:00.000Z""#
        );
        assert_eq!(
            spelt(ColumnType::Timestamp, 0, 253_402_300_799_999_999),
            None
        );
    }

    #[test]
    fn decimals_keep_every_digit() {
        let (precision, scale) = (38, 2);
        assert_eq!(
            spelt(
                ColumnType::Decimal { precision, scale },
                -5,
                10i128.pow(38) - 1
            )
            .unwrap(),
            format!("-0.05 {}.99", "9".repeat(36))
        );
    }

    #[test]
    fn text_that_was_cut_within_a_character_stays_between_its_bounds() {
        let letters = ['a', '\u{7f}', 'ÿ', '€', '\u{d7ff}', '\u{ffff}', char::MAX];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let letter = |_| letters[random.usize(..letters.len())];
            let text: String = (0..26).map(letter).collect();
            let value = Value::Bytes(text.clone().into());
            let bounds = ColumnBounds {
                column: ColumnId(1),
                nulls: 0,
                range: Some((value.clone(), value)),
            };
            let (low, high) = bounds.shortened().unwrap().range.unwrap();
            let (low, high) = spell(&ColumnType::String, &low, &high).unwrap();
            let [low, high] = [low, high]
                .map(|bound| serde_json::from_str::<String>(&bound.to_string()).unwrap());
            assert!(low <= text && text <= high, "{low:?} {text:?} {high:?}");
        }
    }
}
