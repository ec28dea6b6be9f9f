//! Conversions between numbers, text, bytes and nested values. Arrow's cut fractions, round twice
//! on the way to a float, and take the bytes of a number for a BINARY.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal256Array, Float32Array, Float64Array, ListArray, MapArray,
    StringViewArray, StructArray,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{can_cast_types, cast, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs};
use upfuse_formats::output::{TextColumn, value_text};

use super::numbers::{self, MAX_DIGITS, Rounding, digits_of, type_name, widens};
use super::scalar::Scalar;
use crate::error::{Result, invalid, overflowed};

const CAST: &str = "cast_to_";
const CONVERT: &str = "convert_to_";
const OR_NULL: &str = "_or_null";

/// Whether a function is a cast that the statement asks for.
pub(crate) fn is_cast(name: &str) -> bool {
    name.starts_with(CAST)
}

/// Whether a function is a conversion that fails on text that spells no value of its type.
pub(crate) fn may_refuse_text(name: &str) -> bool {
    (is_cast(name) || name.starts_with(CONVERT)) && !name.contains(OR_NULL)
}

#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub rounding: Rounding,
    /// Whether a value that does not fit becomes NULL.
    pub is_try: bool,
    pub is_mysql: bool,
}

impl Conversion {
    pub(crate) fn of(self, value: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
        if !is_possible(from, to) {
            return Err(invalid(format!(
                "a value of type {} cannot be converted to {}",
                type_name(from),
                type_name(to)
            )));
        }
        let flag = |is_set: bool, word: &'static str| if is_set { word } else { "" };
        let name = format!(
            "{}{}{}{}{}",
            if self.rounding == Rounding::Exact {
                CONVERT
            } else {
                CAST
            },
            type_name(to),
            flag(self.rounding == Rounding::Cut, "_cutting"),
            flag(self.is_try, OR_NULL),
            flag(
                self.is_mysql && (from.is_string() || !to.is_numeric()),
                "_as_mysql"
            ),
        );
        let (returns, to) = (to.clone(), to.clone());
        let body = move |call: &ScalarFunctionArgs| {
            let values = call.args[0].to_array(call.number_rows)?;
            Ok(ColumnarValue::Array(self.apply(&values, &to)?))
        };
        let function = Scalar::new(&name, 1..=1, move |_| returns.clone(), body);
        Ok(function.strict().shared().call(vec![value]))
    }

    pub(crate) fn apply(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        if widens(values.data_type(), to) {
            return Ok(cast(values, to)?);
        }
        if to.is_nested() && values.data_type().is_nested() {
            return self.nested(values, to);
        }
        let converted = self.or_null(values, to)?;
        if self.is_try || converted.logical_null_count() == values.logical_null_count() {
            return Ok(converted);
        }
        let is_lost = |&row: &usize| converted.is_null(row) && values.is_valid(row);
        let row = (0..values.len()).find(is_lost).unwrap_or_default();
        let (value, name) = (value_text(values, row).unwrap_or_default(), type_name(to));
        Err(invalid(
            match (values.data_type().is_numeric(), self.rounding) {
                (false, _) if matches!(to, DataType::Decimal256(..)) => {
                    format!("'{value:.80}' is compared with a number, but is not one")
                }
                (false, _) => format!("'{value:.80}' cannot be converted to {name}"),
                (true, Rounding::Exact) => {
                    format!("{value} cannot be converted to {name} exactly; write round or CAST")
                }
                (true, _) => return Err(overflowed(format!("{value} overflows {name}"))),
            },
        ))
    }

    /// Gives NULL for each value that does not fit.
    fn or_null(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = values.data_type();
        Ok(match to {
            _ if to.is_string() || to.is_binary() => cast(&self.printed(values)?, to)?,
            _ if from.is_temporal() || to.is_temporal() => cast(values, to)?,
            _ if from.is_string() || from.is_binary() => self.parsed(values, to)?,
            DataType::Boolean => {
                let doubles = cast(values, &DataType::Float64)?;
                let flags = cast(&doubles, to)?;
                self.checked(&doubles, flags)?
            }
            _ if *from == DataType::Boolean => self.or_null(&cast(values, &DataType::Int8)?, to)?,
            _ if to.is_floating() => self.nearest_float(values, to)?,
            _ if from.is_floating() && to.is_integer() => {
                let doubles = cast(values, &DataType::Float64)?;
                let doubles = doubles.as_primitive::<Float64Type>();
                let whole: Float64Array = match self.rounding {
                    Rounding::Nearest => doubles.unary(f64::round_ties_even),
                    Rounding::Cut => doubles.unary(f64::trunc),
                    Rounding::Exact => {
                        doubles.unary_opt(|value| (value.fract() == 0.0).then_some(value))
                    }
                };
                cast(&whole, to)?
            }
            // A float counts as the digits that its double prints.
            _ if from.is_floating() => self.parsed(&cast(values, &DataType::Float64)?, to)?,
            _ if from.is_decimal() && to.is_integer() && self.rounding == Rounding::Nearest => {
                cast(&cast(values, &DataType::Decimal128(MAX_DIGITS, 0))?, to)?
            }
            _ if from.is_decimal() => self.checked(values, cast(values, to)?)?,
            _ => cast(values, to)?,
        })
    }

    /// If no digit may be lost, makes NULL of each value that does not convert back.
    fn checked(self, values: &ArrayRef, converted: ArrayRef) -> Result<ArrayRef> {
        if self.rounding != Rounding::Exact {
            return Ok(converted);
        }
        let back = cast(&converted, values.data_type())?;
        Ok(nullif(&converted, &distinct(values, &back)?)?)
    }

    fn nearest_float(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        const EXACT_DIGITS: u128 = 1 << f64::MANTISSA_DIGITS;
        const EXACT_POWERS: i8 = 22;
        match (values.data_type(), to) {
            (DataType::Float64, DataType::Float32) => {
                let narrow =
                    |wide: f64| Some(wide as f32).filter(|n| n.is_finite() == wide.is_finite());
                let narrowed: Float32Array = values.as_primitive::<Float64Type>().unary_opt(narrow);
                Ok(Arc::new(narrowed))
            }
            (&DataType::Decimal128(_, scale @ 0..=EXACT_POWERS), DataType::Float64) => {
                let power = 10_f64.powi(scale.into());
                let nearest = |units: i128| match units.unsigned_abs() <= EXACT_DIGITS {
                    true => units as i64 as f64 / power,
                    false => format!("{units}e-{scale}").parse().unwrap_or(f64::NAN),
                };
                let doubles: Float64Array = values.as_primitive::<Decimal128Type>().unary(nearest);
                Ok(Arc::new(doubles))
            }
            (from, _) if from.is_decimal() => self.parsed(values, to),
            _ => Ok(cast(values, to)?),
        }
    }

    fn parsed(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let texts = cast(values, &DataType::Utf8View)?;
        let each = texts.as_string_view().iter();
        Ok(match to {
            DataType::Float64 => Arc::new(Float64Array::from_iter(
                each.map(|text| numbers::float_in(text?)),
            )),
            DataType::Float32 => Arc::new(Float32Array::from_iter(
                each.map(|text| numbers::float_in(text?)),
            )),
            _ if to.is_numeric() => {
                // MySQL stops at the point, with a warning.
                let is_cut = self.is_mysql && !self.is_try && to.is_integer();
                let rounding = if is_cut {
                    Rounding::Exact
                } else {
                    self.rounding
                };
                let scale = digits_of(to).1;
                let read = |text: &str| match is_cut && text.contains(['e', 'E']) {
                    true => None,
                    false => numbers::scaled(text, scale, rounding),
                };
                let wide = Decimal256Array::from_iter(each.map(|text| read(text?)));
                let wide = wide.null_if_overflow_precision(2 * MAX_DIGITS);
                let wide = wide.with_precision_and_scale(2 * MAX_DIGITS, scale as i8)?;
                match to.is_integer() {
                    true => cast(&cast(&wide, &DataType::Decimal128(MAX_DIGITS, 0))?, to)?,
                    false => cast(&wide, to)?,
                }
            }
            _ => cast(&texts, to)?,
        })
    }

    fn printed(self, values: &ArrayRef) -> Result<ArrayRef> {
        fn floats<T: arrow::array::ArrowPrimitiveType>(values: &ArrayRef) -> ArrayRef
        where
            T::Native: std::fmt::LowerExp + std::fmt::Display,
        {
            let each = values.as_primitive::<T>().iter();
            let texts = each.map(|value| value.map(numbers::as_mysql_prints));
            Arc::new(StringViewArray::from_iter(texts))
        }
        Ok(match values.data_type() {
            DataType::Boolean if self.is_mysql => self.printed(&cast(values, &DataType::Int8)?)?,
            DataType::Float64 if self.is_mysql => floats::<Float64Type>(values),
            DataType::Float32 if self.is_mysql => floats::<Float32Type>(values),
            found if found.is_temporal() => super::time::convert::texts(values, self.is_mysql)?,
            found if found.is_nested() => {
                let (column, mut text) = (TextColumn::new(values), String::new());
                let mut texts = arrow::array::StringViewBuilder::with_capacity(values.len());
                for row in 0..values.len() {
                    text.clear();
                    texts.append_option(column.write(row, &mut text).then_some(&text));
                }
                Arc::new(texts.finish())
            }
            _ => cast(values, &DataType::Utf8View)?,
        })
    }

    fn nested(self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let nulls = values.nulls().cloned();
        Ok(match (values.data_type(), to) {
            (DataType::List(_), DataType::List(item)) => {
                // A slice still holds the items of the rows around it.
                let lists = compacted(values)?;
                let lists = lists.as_list::<i32>();
                let items = self.apply(lists.values(), item.data_type())?;
                let offsets = lists.offsets().clone();
                Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
            }
            (DataType::Map(..), DataType::Map(entry, _)) => {
                let maps = compacted(values)?;
                let maps = maps.as_map();
                let DataType::Struct(pair) = entry.data_type() else {
                    return Ok(cast(values, to)?);
                };
                let columns = (maps.entries().columns().iter().zip(pair))
                    .map(|(column, field)| self.apply(column, field.data_type()));
                let entries =
                    StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
                let offsets = maps.offsets().clone();
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets,
                    entries,
                    nulls,
                    false,
                )?)
            }
            (DataType::Struct(_), DataType::Struct(fields)) => {
                let tuples = values.as_struct();
                let by_name = fields
                    .iter()
                    .map(|field| tuples.column_by_name(field.name()));
                let columns = by_name.collect::<Option<Vec<_>>>();
                let columns = columns.unwrap_or_else(|| tuples.columns().iter().collect());
                let columns = (columns.into_iter().zip(fields))
                    .map(|(column, field)| self.apply(column, field.data_type()));
                let columns = columns.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
            }
            _ => cast(values, to)?,
        })
    }
}

fn compacted(values: &ArrayRef) -> Result<ArrayRef> {
    let rows = arrow::array::UInt32Array::from_iter_values(0..values.len() as u32);
    Ok(arrow::compute::take(values, &rows, None)?)
}

fn is_possible(from: &DataType, to: &DataType) -> bool {
    let is_number = |found: &DataType| found.is_numeric() || *found == DataType::Boolean;
    match (from, to) {
        _ if from.is_null() || to.is_string() => true,
        (DataType::List(from), DataType::List(to)) => is_possible(from.data_type(), to.data_type()),
        (DataType::Struct(from), DataType::Struct(to)) => from.len() == to.len(),
        (DataType::Map(..), DataType::Map(..)) => true,
        _ if from.is_nested() != to.is_nested() => false,
        _ if to.is_binary() => true,
        _ if is_number(to) => !from.is_temporal(),
        _ => !is_number(from) && can_cast_types(from, to),
    }
}
