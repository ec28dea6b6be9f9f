//! Kernels for arrays.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Decimal128Array, ListBuilder, StringViewBuilder};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, DecimalType};
use datafusion::logical_expr::ScalarUDF;

use super::operands::{MAX_VALUE_BYTES, kernel, nullable, refuse};
use super::scalar::strict_cast;
use super::strings::parts;
use crate::error::{Result, overflowed};

/// The exact sum of each array of integers or decimals, or NULL if it has no values.
pub(crate) fn sum(scale: i8) -> Arc<ScalarUDF> {
    const DIGITS: u8 = DECIMAL128_MAX_PRECISION;
    let to = DataType::Decimal128(DIGITS, scale);
    let name = format!("array_sum of scale {scale}");
    kernel(&name, to.clone(), move |args| {
        let lists = strict_cast(&args.arrays[0], &DataType::new_list(to.clone(), true))?;
        let lists = lists.as_list::<i32>();
        let items = lists.values().as_primitive::<Decimal128Type>();
        let total = |(row, ends): (usize, &[i32])| {
            let held = (ends[0] as usize..ends[1] as usize).filter(|at| items.is_valid(*at));
            let mut values = held.map(|at| items.value(at));
            let Some(first) = values.next().filter(|_| lists.is_valid(row)) else {
                return Ok(None);
            };
            match values.try_fold(first, i128::checked_add) {
                Some(sum) if Decimal128Type::is_valid_decimal_precision(sum, DIGITS) => {
                    Ok(Some(sum))
                }
                _ => Err(overflowed("overflow: the sum has more than 38 digits")),
            }
        };
        let totals = lists.value_offsets().windows(2).enumerate().map(total);
        let totals = totals.collect::<Result<Decimal128Array>>()?;
        Ok(Arc::new(totals.with_data_type(to.clone())))
    })
}

/// `(start, stop, step)` of the arrays to be made. It returns `stop`, if they fit in memory.
pub(crate) fn checked_stop(name: &str) -> Arc<ScalarUDF> {
    const MAX_ITEMS: i64 = MAX_VALUE_BYTES as i64;
    kernel(&format!("{name} length"), DataType::Int64, |args| {
        let (starts, stops, steps) = (args.integer(0)?, args.integer(1)?, args.integer(2)?);
        let mut total = 0_i128;
        args.to_integers(|row| {
            let span = i128::from(stops.at(row)?) - i128::from(starts.at(row)?);
            total += span.checked_div(steps.at(row)?.into()).unwrap_or(0).max(0);
            match total > i128::from(MAX_ITEMS) {
                true => refuse(format!(
                    "the arrays are too long; the limit is {MAX_ITEMS} items"
                )),
                false => stops.at(row),
            }
        })
    })
}

/// `(text, separator)`: the parts. A NULL separator gives the whole text.
pub(crate) fn split() -> Arc<ScalarUDF> {
    let to = DataType::new_list(DataType::Utf8View, true);
    kernel("string_split", to, |args| {
        let (texts, separators) = (args.text(0)?, args.text(1)?);
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for row in 0..args.rows {
            match (nullable(texts.at(row))?, nullable(separators.at(row))?) {
                (None, _) => lists.append_null(),
                (text, None) => lists.append_value([text]),
                (Some(text), Some(separator)) => {
                    lists.append_value(parts(text, separator).map(Some))
                }
            }
        }
        Ok(Arc::new(lists.finish()))
    })
}
