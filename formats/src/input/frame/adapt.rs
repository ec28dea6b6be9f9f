//! A frame's types were mostly guessed from its values, and so say less than a file's do.
//!
//! Its floats may be integers that were converted to make room for NaN, and its structs may be any
//! dictionaries that happen to have the same keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::json::writer::{EncoderOptions, make_encoder};
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnType, Error, Result};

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
    let from = array.data_type();
    if from.is_floating() {
        refuse_former_integers(&array, column, to, locate)?;
    }
    let is_nested = to.to_arrow().is_nested();
    match to {
        ColumnType::Json if from.is_nested() => json_texts(&array, column),
        _ if is_nested && from.is_string() => parsed(&array, column, to, locate),
        _ if is_nested && from.is_nested() && !has_shape(from, to) => {
            parsed(&json_texts(&array, column)?, column, to, locate)
        }
        _ => Ok(array),
    }
}

/// Either case would turn a key into another one.
fn refuse_former_integers(
    array: &ArrayRef,
    column: &str,
    to: &ColumnType,
    locate: Locate,
) -> Result<()> {
    let exact_below = match array.data_type() {
        DataType::Float64 => (1u64 << f64::MANTISSA_DIGITS) as f64,
        _ => f64::from(1u32 << f32::MANTISSA_DIGITS),
    };
    let is_whole = to.to_arrow().is_integer() || matches!(to, ColumnType::Decimal { scale: 0, .. });
    let (least, why) = match to {
        ColumnType::String => (0.0, "it could be written with or without .0"),
        _ if is_whole => (exact_below, "a float of that size may have been rounded"),
        _ => return Ok(()),
    };
    let floats = cast(array, &DataType::Float64).map_err(internal)?;
    let floats = floats.as_primitive::<Float64Type>();
    let is_doubtful = |value: f64| value.abs() >= least && value.fract() == 0.0;
    let Some(row) = floats.iter().position(|it| it.is_some_and(is_doubtful)) else {
        return Ok(());
    };
    Err(bad_value(format!(
        "{}: the float {:.1} does not fit column {column}, which is {to}, as {why}; give the \
         values as integers or text from the start",
        locate(row),
        floats.value(row)
    )))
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

fn json_texts(array: &ArrayRef, column: &str) -> Result<ArrayRef> {
    let field = Arc::new(Field::new(column, array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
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
