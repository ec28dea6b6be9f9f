//! Values written as JSON: the columns of type JSON, ARRAY, MAP and TUPLE.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde_json::value::RawValue;
use upfuse_storage::ColumnType;

use super::{BadValue, Reason, each};
use crate::input::excerpt;
use crate::input::names::name_key;
use crate::input::values::cells::{Cell, Kind, Values};
use crate::input::values::json::{Members, json_cell, write_compact};
use crate::input::values::{DecimalMark, Notation};

/// A column of type JSON. A field of a delimited file must be JSON; a JSON string stays a string.
pub(super) fn json_texts(values: Values<'_>) -> Result<ArrayRef, BadValue> {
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
        each(values, |cell| json(cell).map_err(Reason::from))
            .collect::<Result<StringViewArray, _>>()?,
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
                            let index = fields.iter().position(|(name, _)| {
                                *name == key || name_key(name) == name_key(&key)
                            });
                            set(
                                index.ok_or_else(|| {
                                    format!("the type has no field {}", excerpt(&key))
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
    notation: &Notation,
) -> Result<ArrayRef, BadValue> {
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
    let lengths = each(values, |cell| {
        Ok(children.add(values.value(cell), column_type)?)
    })
    .collect::<Result<Vec<_>, _>>()?;
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let parent_of = |child: usize| offsets.partition_point(|&offset| offset as usize <= child) - 1;
    let notation = Notation {
        decimal_mark: DecimalMark::Point,
        ..notation.clone()
    };
    let convert_child = |(child_type, cells): (&&ColumnType, &Vec<Cell>)| {
        let parts = Values {
            text: &children.text,
            cells,
        };
        super::convert(parts, child_type, &notation).map_err(|bad| BadValue {
            row: parent_of(bad.row),
            reason: Reason::from(format!(
                "as for {} in it, ",
                excerpt(parts.text(cells[bad.row]))
            ))
            .with_cause(bad.reason),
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
        return Err(BadValue {
            row: parent_of(child),
            reason: "a key of a map cannot be NULL".into(),
        });
    }
    let nulls = values
        .cells
        .iter()
        .map(|&cell| values.value(cell).is_some())
        .collect();
    assemble(column_type.to_arrow(), offsets, arrays, nulls).map_err(|error| BadValue {
        row: 0,
        reason: error.to_string().into(),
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
