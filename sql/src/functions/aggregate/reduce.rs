//! What makes one value of the [collected](super::collect) rows of each group.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, ListArray, StringViewBuilder,
    UInt32Array, make_comparator, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use datafusion::common::ScalarValue;

use super::sliding::frame;
use super::summary::Summarized;
use crate::error::{Result, invalid};
use crate::functions::json;

/// A group without rows gives NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    List,
    /// Of any number of texts, and the separator that goes before them.
    Join,
    /// Of JSON.
    JsonArray,
    /// Of text and JSON.
    JsonObject,
    /// From 1, or from the end if negative.
    Nth(i64),
    /// Of a value and a key by which the rows are sorted. The first wins a tie.
    Mode,
    /// Of a value and its key: the first value with at least this share of rows up to it.
    Discrete(Fraction),
    /// Of a DOUBLE or a DECIMAL: interpolates between the two nearest values.
    Continuous(Fraction),
    Summarized(Summarized),
}

/// A number from 0 to 1. It is exact, because 0.07 of 100 rows is more than 7 in floating point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fraction {
    /// In units of [`Self::WHOLE`].
    pub parts: u64,
    /// Whether it is counted from the greatest value.
    pub descends: bool,
}

impl Fraction {
    pub(crate) const DIGITS: i8 = 18;
    pub(crate) const WHOLE: u64 = 10_u64.pow(Self::DIGITS as u32);

    /// This share of `count`: a whole number, and the parts that are left.
    fn of(self, count: usize) -> (usize, u64) {
        let (parts, whole) = (
            u128::from(self.parts) * count as u128,
            u128::from(Self::WHOLE),
        );
        ((parts / whole) as usize, (parts % whole) as u64)
    }
}

/// What tells apart two calls of one function.
impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nth(n) => write!(f, "{n}"),
            Self::Discrete(fraction) | Self::Continuous(fraction) => {
                let direction = if fraction.descends { " DESC" } else { "" };
                write!(f, "{}e-{}{direction}", fraction.parts, Fraction::DIGITS)
            }
            _ => f.write_str("all"),
        }
    }
}

type Groups = OffsetBuffer<i32>;

/// The rows of each group, if it has any.
fn spans(groups: &Groups) -> impl Iterator<Item = Option<Range<usize>>> {
    let span = |ends: &[i32]| (ends[0] < ends[1]).then_some(ends[0] as usize..ends[1] as usize);
    groups.windows(2).map(span)
}

impl Reduction {
    pub(super) fn apply(
        self,
        columns: &[ArrayRef],
        groups: &Groups,
        result: &DataType,
    ) -> Result<ArrayRef> {
        let (values, keys) = (&columns[0], &columns[columns.len() - 1]);
        match self {
            Self::List => {
                let DataType::List(item) = result else {
                    return Err(invalid("array_agg must give an array"));
                };
                let nulls = spans(groups).map(|rows| rows.is_some()).collect();
                let lists =
                    ListArray::try_new(item.clone(), groups.clone(), values.clone(), Some(nulls));
                Ok(Arc::new(lists?))
            }
            Self::Join | Self::JsonArray | Self::JsonObject => self.print(columns, groups),
            Self::Nth(n) => pick(values, groups, |mut rows| match usize::try_from(n) {
                Ok(n) => rows.nth(n.checked_sub(1)?),
                Err(_) => rows.nth_back(n.unsigned_abs() as usize - 1),
            }),
            Self::Mode => {
                let compare = make_comparator(keys, keys, SortOptions::default())?;
                pick(values, groups, |rows| {
                    let rows: Vec<usize> = rows.collect();
                    let runs = rows.chunk_by(|a, b| compare(*a, *b).is_eq());
                    Some(runs.rev().max_by_key(|run| run.len())?[0])
                })
            }
            Self::Discrete(fraction) => {
                let compare =
                    make_comparator(keys, keys, SortOptions::new(fraction.descends, false))?;
                let mut order = Vec::new();
                pick(values, groups, |rows| {
                    let (whole, left) = fraction.of(rows.len());
                    let at = (whole + usize::from(left > 0)).saturating_sub(1);
                    order.clear();
                    order.extend(rows);
                    Some(*order.select_nth_unstable_by(at, |a, b| compare(*a, *b)).1)
                })
            }
            Self::Continuous(fraction) if result.is_floating() => {
                Ok(between_floats(values, groups, fraction))
            }
            Self::Continuous(fraction) => between_decimals(values, groups, fraction, result),
            Self::Summarized(_) if groups.len() == 1 => Ok(new_empty_array(result)),
            Self::Summarized(function) => {
                let summarize = |rows: Option<Range<usize>>| {
                    let rows = rows.unwrap_or_default();
                    let part = |column: &ArrayRef| column.slice(rows.start, rows.len());
                    let mut summary = frame(function, result, false);
                    summary.update_batch(&columns.iter().map(part).collect::<Vec<_>>())?;
                    summary.evaluate()
                };
                let results = spans(groups).map(summarize);
                Ok(ScalarValue::iter_to_array(
                    results.collect::<Result<Vec<_>, _>>()?,
                )?)
            }
        }
    }

    fn print(self, columns: &[ArrayRef], groups: &Groups) -> Result<ArrayRef> {
        let columns: Vec<_> = columns.iter().map(AsArray::as_string_view).collect();
        let (first, last) = (columns[0], columns[columns.len() - 1]);
        let (mut texts, mut text) = (StringViewBuilder::new(), String::new());
        for rows in spans(groups) {
            let Some(rows) = rows else {
                texts.append_null();
                continue;
            };
            let at = |row| (json::value_at(first, row), json::value_at(last, row));
            text.clear();
            match self {
                Self::JsonArray => json::write_array(rows.map(|row| at(row).0), &mut text),
                Self::JsonObject => json::write_object(rows.map(at), &mut text)?,
                _ => {
                    for (position, row) in rows.enumerate() {
                        text.extend(json::value_at(last, row).filter(|_| position > 0));
                        let parts = &columns[..columns.len() - 1];
                        text.extend(parts.iter().map(|texts| texts.value(row)));
                    }
                }
            }
            texts.try_append_value(&text)?;
        }
        Ok(Arc::new(texts.finish()))
    }
}

/// The value in one row of each group.
fn pick(
    values: &ArrayRef,
    groups: &Groups,
    mut choose: impl FnMut(Range<usize>) -> Option<usize>,
) -> Result<ArrayRef> {
    let rows = spans(groups).map(|rows| Some(choose(rows?)? as u32));
    Ok(take(values, &rows.collect::<UInt32Array>(), None)?)
}

/// The values on both sides of `fraction`, and the parts of the way from the first to the second.
fn neighbours<T: Copy>(
    values: &mut [T],
    fraction: Fraction,
    compare: impl Fn(&T, &T) -> Ordering,
) -> (T, T, u64) {
    let compare = |a: &T, b: &T| match fraction.descends {
        true => compare(b, a),
        false => compare(a, b),
    };
    let (at, parts) = fraction.of(values.len() - 1);
    let (_, &mut first, later) = values.select_nth_unstable_by(at, compare);
    let second = later.iter().copied().min_by(compare);
    (first, second.unwrap_or(first), parts)
}

fn between_floats(values: &ArrayRef, groups: &Groups, fraction: Fraction) -> ArrayRef {
    let mut values = values.as_primitive::<Float64Type>().values().to_vec();
    let results = spans(groups).map(|rows| {
        let (first, second, parts) = neighbours(&mut values[rows?], fraction, f64::total_cmp);
        let share = parts as f64 / Fraction::WHOLE as f64;
        Some(match second - first {
            _ if parts == 0 || first == second => first,
            distance if distance.is_finite() => first + distance * share,
            _ => first * (1.0 - share) + second * share,
        })
    });
    Arc::new(results.collect::<Float64Array>())
}

/// The values have the result's scale already, and the result is rounded to it.
fn between_decimals(
    values: &ArrayRef,
    groups: &Groups,
    fraction: Fraction,
    result: &DataType,
) -> Result<ArrayRef> {
    let mut values = values.as_primitive::<Decimal128Type>().values().to_vec();
    let wide = i256::from_i128;
    let whole = i128::from(Fraction::WHOLE);
    let results = spans(groups).map(|rows| {
        let (first, second, parts) = neighbours(&mut values[rows?], fraction, i128::cmp);
        let parts = i128::from(parts);
        let scaled = wide(first) * wide(whole - parts) + wide(second) * wide(parts);
        Some(((scaled + scaled.signum() * wide(whole / 2)) / wide(whole)).as_i128())
    });
    let results: Decimal128Array = results.collect();
    Ok(Arc::new(results.with_data_type(result.clone())))
}
