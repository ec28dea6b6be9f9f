//! Prints values as JSON. Nested values have this form in every format.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use serde_json::value::RawValue;

use super::TextColumn;
use crate::input::is_json_field;

/// Prints the values of one array as JSON.
pub struct JsonColumn<'a> {
    array: &'a dyn Array,
    shape: Shape<'a>,
}

type Spans<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

enum Shape<'a> {
    /// Numbers and booleans.
    Bare(TextColumn<'a>),
    String(TextColumn<'a>),
    Json(TextColumn<'a>),
    List(Spans<'a>, Box<JsonColumn<'a>>),
    Map(Spans<'a>, TextColumn<'a>, Box<JsonColumn<'a>>),
    Object(Vec<(String, JsonColumn<'a>)>),
}

impl<'a> JsonColumn<'a> {
    /// Whether values of this type print as JSON arrays or objects.
    pub fn is_container(data_type: &DataType) -> bool {
        use DataType::{FixedSizeList, LargeList, List, Map, Struct};
        matches!(
            data_type,
            List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Struct(_)
        )
    }

    /// With `is_json`, the array's text is JSON already, and is not quoted.
    pub fn new(array: &'a dyn Array, is_json: bool) -> Self {
        let child = |array: &'a dyn Array| Box::new(Self::new(array, false));
        let spans = |offsets: &'a [i32]| {
            Box::new(move |row: usize| offsets[row] as usize..offsets[row + 1] as usize)
        };
        let shape = match array.data_type() {
            DataType::List(item) => Shape::List(
                spans(array.as_list::<i32>().value_offsets()),
                Box::new(Self::new(
                    array.as_list::<i32>().values(),
                    is_json_field(item),
                )),
            ),
            DataType::LargeList(_) => {
                let (offsets, items) = (
                    array.as_list::<i64>().value_offsets(),
                    array.as_list::<i64>().values(),
                );
                Shape::List(
                    Box::new(|row| offsets[row] as usize..offsets[row + 1] as usize),
                    child(items),
                )
            }
            &DataType::FixedSizeList(_, size) => {
                let size = size as usize;
                Shape::List(
                    Box::new(move |row| row * size..(row + 1) * size),
                    child(array.as_fixed_size_list().values()),
                )
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(
                    spans(map.value_offsets()),
                    TextColumn::new(map.keys()),
                    child(map.values()),
                )
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                Shape::Object(
                    members
                        .map(|(field, array)| {
                            (
                                key_text(field.name()),
                                Self::new(array, is_json_field(field)),
                            )
                        })
                        .collect(),
                )
            }
            _ if is_json => Shape::Json(TextColumn::new(array)),
            other if other.is_numeric() || *other == DataType::Boolean => {
                Shape::Bare(TextColumn::new(array))
            }
            _ => Shape::String(TextColumn::new(array)),
        };
        Self { array, shape }
    }

    /// Appends one value; NULL is `null`.
    pub fn write(&self, row: usize, text: &mut String) {
        let start = text.len();
        match &self.shape {
            Shape::Bare(column) | Shape::String(column) | Shape::Json(column)
                if !column.write(row, text) =>
            {
                text.push_str("null")
            }
            // JSON has no NaN or infinity, so they become strings.
            Shape::Bare(_) if text.ends_with(['N', 'f']) => quote_from(start, text),
            Shape::Bare(_) => {}
            Shape::Json(_) if serde_json::from_str::<&RawValue>(&text[start..]).is_ok() => {
                // In valid JSON a line break can only be layout.
                let value = text.split_off(start);
                text.extend(value.split(['\n', '\r']));
            }
            Shape::String(_) | Shape::Json(_) => quote_from(start, text),
            _ if self.array.is_null(row) => text.push_str("null"),
            Shape::List(spans, items) => write_all(['[', ']'], spans(row), text, |item, text| {
                items.write(item, text)
            }),
            Shape::Map(spans, keys, values) => {
                write_all(['{', '}'], spans(row), text, |entry, text| {
                    let start = text.len();
                    keys.write(entry, text);
                    quote_from(start, text);
                    text.push(':');
                    values.write(entry, text);
                })
            }
            Shape::Object(members) => write_object(members, row, text),
        }
    }
}

pub(in crate::output) fn write_object(
    members: &[(String, JsonColumn<'_>)],
    row: usize,
    text: &mut String,
) {
    write_all(['{', '}'], members.iter(), text, |(key, column), text| {
        text.push_str(key);
        column.write(row, text);
    });
}

fn write_all<T>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = T>,
    text: &mut String,
    write: impl Fn(T, &mut String),
) {
    text.push(open);
    for (position, item) in items.enumerate() {
        if position > 0 {
            text.push(',');
        }
        write(item, text);
    }
    text.push(close);
}

pub(in crate::output) fn key_text(name: &str) -> String {
    let mut text = name.to_owned();
    quote_from(0, &mut text);
    text + ":"
}

/// Makes a JSON string of the end of `text`. All control characters are escaped, so it is safe on a
/// terminal.
fn quote_from(start: usize, text: &mut String) {
    if !text[start..]
        .contains(|character: char| matches!(character, '"' | '\\') || character.is_control())
    {
        text.insert(start, '"');
        text.push('"');
        return;
    }
    let value = text.split_off(start);
    text.push('"');
    for character in value.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => text.extend(character.escape_default()),
            _ if character.is_control() => drop(write!(text, "\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text.push('"');
}
