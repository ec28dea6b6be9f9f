//! Values written as JSON: the columns of type JSON, ARRAY, MAP and TUPLE.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use upfuse_storage::ColumnType;

use super::cells::{Cell, Kind, Values};
use super::convert::{Misfit, each};
use super::{DecimalMark, Spelling};
use crate::input::columns::key_of;
use crate::input::{MAX_NESTING, shown};

/// The members of a JSON object in order, repeats included, with their values unparsed.
pub(in crate::input) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// Adds a JSON value to the text of a chunk. Numbers keep their digits; nested values lose only
/// layout.
pub(in crate::input) fn json_cell(value: &RawValue, text: &mut String) -> Result<Cell, String> {
    let raw = value.get();
    Ok(match raw.as_bytes()[0] {
        b'n' => Cell::NULL,
        b't' | b'f' => Cell::append(text, raw, Kind::Boolean),
        b'"' if !raw.contains('\\') => Cell::append(text, &raw[1..raw.len() - 1], Kind::Text),
        b'"' => {
            let unescaped: String = serde_json::from_str(raw)
                .map_err(|_| "it has a \\u escape that is not a whole character")?;
            Cell::append(text, &unescaped, Kind::Text)
        }
        b'[' | b'{' => {
            let start = text.len();
            write_compact(raw, text)?;
            Cell::new(start..text.len(), Kind::Nested)
        }
        _ => Cell::append(text, raw, Kind::Number),
    })
}

/// Appends valid JSON without the white space between its tokens.
fn write_compact(json: &str, text: &mut String) -> Result<(), String> {
    let (mut in_string, mut escaped, mut depth) = (false, false, 0);
    for character in json.chars() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '[' | '{' if depth == MAX_NESTING => {
                return Err(format!(
                    "it nests more than {MAX_NESTING} levels deep, which is the limit"
                ));
            }
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        text.push(character);
    }
    Ok(())
}

/// A column of type JSON. A field of a delimited file must be JSON; a JSON string stays a string.
pub(super) fn json_texts(values: Values<'_>) -> Result<ArrayRef, Misfit> {
    let json = |cell: Cell| {
        let text = values.text(cell);
        match cell.kind {
            Kind::Null => Ok(None),
            Kind::Text => Ok(Some(Cow::Owned(serde_json::Value::from(text).to_string()))),
            Kind::Number | Kind::Boolean | Kind::Nested => Ok(Some(Cow::Borrowed(text))),
            Kind::Bare | Kind::Quoted => match serde_json::from_str::<&RawValue>(text) {
                Ok(value) => write_compact(value.get(), &mut String::new())
                    .map(|()| Some(Cow::Borrowed(text))),
                Err(_) if values.value(cell).is_none() => Ok(None),
                Err(error) => Err(format!("it is not valid JSON: {error}")),
            },
        }
    };
    Ok(Arc::new(
        each(values, json).collect::<Result<StringViewArray, _>>()?,
    ))
}

/// The parts of nested values, as columns of their own.
struct Children {
    text: String,
    columns: Vec<Vec<Cell>>,
}

impl Children {
    /// Adds the parts of one value, and returns how many cells that gave each column.
    fn add(&mut self, json: Option<&str>, column_type: &ColumnType) -> Result<usize, String> {
        let items = |json| {
            serde_json::from_str::<Vec<&RawValue>>(json)
                .map_err(|_| "it is not a JSON array such as [1, 2]".to_owned())
        };
        let members = |json| {
            serde_json::from_str::<Members<'_>>(json)
                .map_err(|_| "it is not a JSON object such as {\"a\": 1}".to_owned())
        };
        let before = self.columns[0].len();
        match (column_type, json) {
            (ColumnType::Tuple(fields), json) => {
                self.columns
                    .iter_mut()
                    .for_each(|column| column.push(Cell::NULL));
                let mut set = |index: usize, value| {
                    json_cell(value, &mut self.text).map(|cell| self.columns[index][before] = cell)
                };
                match json {
                    Some(json) if json.starts_with('[') => {
                        let items = Some(items(json)?).filter(|items| items.len() == fields.len());
                        let items = items
                            .ok_or_else(|| format!("it does not have {} items", fields.len()))?;
                        items
                            .into_iter()
                            .enumerate()
                            .try_for_each(|(index, item)| set(index, item))?;
                    }
                    Some(json) => {
                        for (key, value) in members(json)?.0 {
                            let index = fields
                                .iter()
                                .position(|(name, _)| *name == key || key_of(name) == key_of(&key));
                            set(
                                index.ok_or_else(|| {
                                    format!("the type has no field {}", shown(&key))
                                })?,
                                value,
                            )?;
                        }
                    }
                    None => {}
                }
            }
            (_, None) => {}
            (ColumnType::Map(..), Some(json)) => {
                for (key, value) in members(json)?.0 {
                    self.columns[0].push(Cell::append(&mut self.text, &key, Kind::Text));
                    self.columns[1].push(json_cell(value, &mut self.text)?);
                }
            }
            (_, Some(json)) => {
                for item in items(json)? {
                    self.columns[0].push(json_cell(item, &mut self.text)?);
                }
            }
        }
        Ok(self.columns[0].len() - before)
    }
}

/// A column of type ARRAY, MAP or TUPLE.
pub(super) fn convert(
    values: Values<'_>,
    column_type: &ColumnType,
    spelling: &Spelling,
) -> Result<ArrayRef, Misfit> {
    let types: Vec<&ColumnType> = match column_type {
        ColumnType::Array(item) => vec![item],
        ColumnType::Map(key, value) => vec![key, value],
        ColumnType::Tuple(fields) => fields.iter().map(|(_, field)| field).collect(),
        _ => Vec::new(),
    };
    let mut children = Children {
        text: String::new(),
        columns: vec![Vec::new(); types.len().max(1)],
    };
    let lengths = each(values, |cell| children.add(values.value(cell), column_type))
        .collect::<Result<Vec<_>, _>>()?;
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let parent_of = |child: usize| offsets.partition_point(|&offset| offset as usize <= child) - 1;
    let spelling = Spelling {
        decimal_mark: DecimalMark::Point,
        ..*spelling
    };
    let convert_child = |(child_type, cells): (&&ColumnType, &Vec<Cell>)| {
        let parts = Values {
            text: &children.text,
            cells,
        };
        super::convert(parts, child_type, &spelling).map_err(|misfit| Misfit {
            row: parent_of(misfit.row),
            reason: format!(
                "as for {} in it, {}",
                shown(parts.text(cells[misfit.row])),
                misfit.reason
            ),
        })
    };
    let arrays = types
        .iter()
        .zip(&children.columns)
        .map(convert_child)
        .collect::<Result<Vec<_>, _>>()?;
    if matches!(column_type, ColumnType::Map(..))
        && let Some(child) = (0..arrays[0].len()).find(|&child| arrays[0].is_null(child))
    {
        return Err(Misfit {
            row: parent_of(child),
            reason: "a key of a map cannot be NULL".into(),
        });
    }
    let nulls = values
        .cells
        .iter()
        .map(|&cell| values.value(cell).is_some())
        .collect();
    assemble(column_type.to_arrow(), offsets, arrays, nulls).map_err(|error| Misfit {
        row: 0,
        reason: error.to_string(),
    })
}

fn assemble(
    data_type: DataType,
    offsets: OffsetBuffer<i32>,
    mut arrays: Vec<ArrayRef>,
    nulls: NullBuffer,
) -> Result<ArrayRef, ArrowError> {
    let unexpected =
        || ArrowError::InvalidArgumentError("the type cannot be read from text".into());
    Ok(match data_type {
        DataType::List(item) => Arc::new(ListArray::try_new(
            item,
            offsets,
            arrays.remove(0),
            Some(nulls),
        )?),
        DataType::Struct(fields) => Arc::new(StructArray::try_new(fields, arrays, Some(nulls))?),
        DataType::Map(entry, sorted) => {
            let DataType::Struct(fields) = entry.data_type() else {
                return Err(unexpected());
            };
            let entries = StructArray::try_new(fields.clone(), arrays, None)?;
            Arc::new(MapArray::try_new(
                entry,
                offsets,
                entries,
                Some(nulls),
                sorted,
            )?)
        }
        _ => return Err(unexpected()),
    })
}
