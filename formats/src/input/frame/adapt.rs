//! A frame's types were mostly guessed from its values, and so say less than a file's do.
//!
//! Its floats may be integers that were converted to make room for NaN, and its structs may be any
//! dictionaries that happen to have the same keys.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, StringViewBuilder,
    make_array,
};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use serde_json::value::RawValue;
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnType, Error, Result};

use super::collect::trimmed;
use crate::input::values::{Cell, Cells, Kind, Notation, convert};
use crate::input::{excerpt, internal, invalid};

/// Says where a row of an array is.
type Locate<'a> = &'a dyn Fn(usize) -> String;

/// Readies `array` for the conversion to `to` that files get.
pub(super) fn to_column(
    array: ArrayRef,
    column: &str,
    to: &ColumnType,
    locate: Locate,
) -> Result<ArrayRef> {
    let array = match array.data_type() {
        DataType::Dictionary(_, values) => cast(&array, values).map_err(internal)?,
        _ => array,
    };
    let array = match array.data_type().is_floating() && !to.to_arrow().is_floating() {
        true => without_nan(&array)?,
        false => array,
    };
    refuse_former_integers(&array, column, to, locate)?;
    let from = array.data_type();
    let is_nested = to.to_arrow().is_nested();
    match to {
        ColumnType::Json if from.is_nested() => json_texts(&array, column),
        ColumnType::Json if from.is_string() => checked_json(&array, column, locate),
        _ if is_nested && from.is_string() => parsed(&array, column, to, locate),
        _ if is_nested && from.is_nested() && !has_shape(from, to) => {
            parsed(&json_texts(&array, column)?, column, to, locate)
        }
        _ => Ok(array),
    }
}

/// For a column that cannot hold NaN, it stands for a missing value.
fn without_nan(floats: &ArrayRef) -> Result<ArrayRef> {
    let wide = cast(floats, &DataType::Float64)?;
    let is_nan = BooleanArray::from_unary(wide.as_primitive::<Float64Type>(), f64::is_nan);
    Ok(nullif(floats, &is_nan)?)
}

fn refuse_former_integers(
    array: &ArrayRef,
    column: &str,
    to: &ColumnType,
    locate: Locate,
) -> Result<()> {
    if former_integer(array, to)?.is_none() {
        return Ok(());
    }
    for row in 0..array.len() {
        if let Some((value, why)) = former_integer(&trimmed(&array.slice(row, 1))?, to)? {
            return Err(bad_value(format!(
                "{}: the float {value:.1} does not fit column {column}, which is {to}, as {why}; \
                 give the values as integers or text from the start",
                locate(row)
            )));
        }
    }
    Ok(())
}

/// A float in `array` that would become another integer or text than it once was, and why.
fn former_integer(array: &ArrayRef, to: &ColumnType) -> Result<Option<(f64, &'static str)>> {
    let from = array.data_type();
    if from.is_nested() {
        for (number, child) in array.to_data().child_data().iter().enumerate() {
            let part = match (from, to) {
                (DataType::Struct(given), ColumnType::Tuple(fields)) => {
                    let is_same = |name: &str| name.eq_ignore_ascii_case(given[number].name());
                    let by_name = fields.iter().find(|(name, _)| is_same(name));
                    by_name.or(fields.get(number)).map(|(_, part)| part)
                }
                (DataType::Struct(_), ColumnType::Map(_, value)) => Some(&**value),
                (DataType::Map(..), ColumnType::Map(_, value)) => {
                    return former_integer(array.as_map().values(), value);
                }
                (_, ColumnType::Array(item)) => Some(&**item),
                _ => None,
            };
            let found = part.map(|to| former_integer(&make_array(child.clone()), to));
            if let Some(found) = found.transpose()?.flatten() {
                return Ok(Some(found));
            }
        }
    }
    let exact_below = match from {
        DataType::Float64 => (1u64 << f64::MANTISSA_DIGITS) as f64,
        DataType::Float32 | DataType::Float16 => f64::from(1u32 << f32::MANTISSA_DIGITS),
        _ => return Ok(None),
    };
    let (least, why) = match to.to_arrow() {
        _ if *to == ColumnType::String => (0.0, "it could be written with or without .0"),
        exact if exact.is_integer() || exact.is_decimal() => {
            (exact_below, "a float of that size may have been rounded")
        }
        _ => return Ok(None),
    };
    let floats = cast(array, &DataType::Float64)?;
    let mut floats = floats.as_primitive::<Float64Type>().iter().flatten();
    let doubtful = floats.find(|value| value.abs() >= least && value.fract() == 0.0);
    Ok(doubtful.map(|value| (value, why)))
}

/// Whether values convert part by part. Fields with other names must not match by position.
fn has_shape(from: &DataType, to: &ColumnType) -> bool {
    match (from, to) {
        (
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item),
            ColumnType::Array(to),
        ) => has_shape(item.data_type(), to),
        (DataType::Map(..), ColumnType::Map(..)) => true,
        (DataType::Struct(given), ColumnType::Tuple(fields)) if given.len() == fields.len() => {
            let is_unnamed = (1..).zip(fields).all(|(at, it)| it.0 == at.to_string());
            fields.iter().zip(given).all(|((name, to), by_position)| {
                let by_name = given.find(name).map(|(_, field)| field);
                let field = by_name.or(is_unnamed.then_some(by_position));
                field.is_some_and(|field| has_shape(field.data_type(), to))
            })
        }
        (from, to) => from.is_null() || !from.is_nested() && !to.to_arrow().is_nested(),
    }
}

/// JSON has no NaN or infinity. Arrow would write them as null, and files have them as strings.
#[derive(Debug)]
struct AnyFloats;

struct FloatEncoder<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>);

impl EncoderFactory for AnyFloats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float64 => Box::new(FloatEncoder(array.as_primitive::<Float64Type>())),
            DataType::Float32 => Box::new(FloatEncoder(array.as_primitive::<Float32Type>())),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl<T: ArrowPrimitiveType<Native: Into<f64>>> Encoder for FloatEncoder<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.0.value(row);
        let quote = if Into::<f64>::into(value).is_finite() {
            ""
        } else {
            "\""
        };
        out.extend(format!("{quote}{value:?}{quote}").bytes());
    }
}

/// The write checks this too, but cannot say where a value is.
fn checked_json(texts: &ArrayRef, column: &str, locate: Locate) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8View)?;
    for (row, text) in texts.as_string_view().iter().enumerate() {
        if let Some(text) = text
            && let Err(cause) = serde_json::from_str::<&RawValue>(text)
        {
            let (place, text) = (locate(row), excerpt(text));
            let message = format!("{place}: {text} in column {column} is not JSON: {cause}");
            return Err(bad_value(message));
        }
    }
    Ok(texts)
}

fn json_texts(array: &ArrayRef, column: &str) -> Result<ArrayRef> {
    let field = Arc::new(Field::new(column, array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let options = options.with_encoder_factory(Arc::new(AnyFloats));
    let mut encoder = make_encoder(&field, array, &options)
        .map_err(|cause| bad_value(format!("column {column} cannot be read as JSON: {cause}")))?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(array.len()), Vec::new());
    for row in 0..array.len() {
        text.clear();
        if array.is_valid(row) {
            encoder.encode(row, &mut text);
        }
        texts.append_option(array.is_valid(row).then(|| String::from_utf8_lossy(&text)));
    }
    Ok(Arc::new(texts.finish()))
}

/// JSON as values of a nested type, as if a text file held it.
fn parsed(texts: &ArrayRef, column: &str, to: &ColumnType, locate: Locate) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8View).map_err(internal)?;
    let (texts, mut text) = (texts.as_string_view(), String::new());
    let cell = |value: Option<&str>| {
        value.map_or(Cell::NULL, |json| {
            Cell::append(&mut text, json, Kind::Nested)
        })
    };
    let columns = vec![texts.iter().map(cell).collect()];
    if u32::try_from(text.len()).is_err() {
        let message = format!("{}: column {column} has over 4 GB in one batch", locate(0));
        return Err(bad_value(message));
    }
    let cells = Cells {
        text,
        columns,
        ..Cells::default()
    };
    convert(cells.column(0), to, &Notation::default()).map_err(|bad| {
        let message = format!(
            "{}: the value {} does not fit column {column}, which is {to}: ",
            locate(bad.row),
            excerpt(texts.value(bad.row))
        );
        bad_value(message).with_cause(*bad.reason.0)
    })
}

fn bad_value(message: String) -> Error {
    invalid(message).with_detail(Detail::BadValue)
}
