//! A table's columns as a Delta schema.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::format::schema::{Schema, fold_case};
use crate::{ColumnType, Error, Result};

/// Spark allows these in a name only with column mapping.
const SPECIAL: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// Fails, naming the column, if Delta cannot describe one.
pub(super) fn describe(schema: &Schema, maps_columns: bool) -> Result<Value> {
    let fields = schema.columns.iter().map(|column| {
        let mut describer = Describer {
            maps_columns,
            next_id: column.id.0,
        };
        let described = describer.field(&column.name, &column.stored_name, &column.column_type, 0);
        let mut field = described.map_err(|cause| {
            Error::invalid(format!(
                "column {} cannot be in a table with publish = 'delta': {cause}",
                column.name
            ))
        })?;
        field["nullable"] = column.nullable.into();
        if let Some(comment) = &column.comment {
            field["metadata"]["comment"] = comment.as_str().into();
        }
        Ok(field)
    });
    Ok(json!({"type": "struct", "fields": fields.collect::<Result<Vec<_>>>()?}))
}

/// Whether readers cannot find every column of every block by its name alone.
pub(super) fn needs_mapping(schema: &Schema) -> bool {
    let has_special_field = |inner: &ColumnType| match inner {
        ColumnType::Tuple(fields) => fields.iter().any(|(name, _)| name.contains(SPECIAL)),
        _ => false,
    };
    !schema.retired_names.is_empty()
        || schema.columns.iter().any(|column| {
            column.name != column.stored_name
                || column.name.contains(SPECIAL)
                || holds(&column.column_type, &has_special_field)
        })
}

/// Blocks mark a timestamp as UTC only if it is a column of its own.
pub(super) fn has_local_times(schema: &Schema) -> bool {
    let is_timestamp = |inner: &ColumnType| *inner == ColumnType::Timestamp;
    let mut types = schema.columns.iter().map(|column| &column.column_type);
    types.any(|outer| !is_timestamp(outer) && holds(outer, &is_timestamp))
}

/// Whether a type, or any within it, passes `test`.
fn holds(outer: &ColumnType, test: &dyn Fn(&ColumnType) -> bool) -> bool {
    test(outer)
        || match outer {
            ColumnType::Array(item) => holds(item, test),
            ColumnType::Map(key, value) => holds(key, test) || holds(value, test),
            ColumnType::Tuple(fields) => fields.iter().any(|(_, field)| holds(field, test)),
            _ => false,
        }
}

/// Describes one column. The fields within it take the ids after its own, which are kept free.
struct Describer {
    maps_columns: bool,
    next_id: u32,
}

impl Describer {
    fn field(
        &mut self,
        name: &str,
        stored_name: &str,
        column_type: &ColumnType,
        depth: usize,
    ) -> Result<Value, String> {
        let metadata = if self.maps_columns {
            json!({
                "delta.columnMapping.id": self.next_id,
                "delta.columnMapping.physicalName": stored_name,
            })
        } else {
            json!({})
        };
        self.next_id = self.next_id.saturating_add(1);
        let data_type = self.data_type(column_type, depth)?;
        Ok(json!({"name": name, "type": data_type, "nullable": true, "metadata": metadata}))
    }

    fn data_type(&mut self, column_type: &ColumnType, depth: usize) -> Result<Value, String> {
        Ok(match column_type {
            ColumnType::Boolean => "boolean".into(),
            ColumnType::Int8 => "byte".into(),
            ColumnType::Int16 | ColumnType::UInt8 => "short".into(),
            ColumnType::Int32 | ColumnType::UInt16 => "integer".into(),
            ColumnType::Int64 | ColumnType::UInt32 => "long".into(),
            ColumnType::UInt64 => "decimal(20,0)".into(),
            ColumnType::Float32 => "float".into(),
            ColumnType::Float64 => "double".into(),
            ColumnType::Decimal { precision, scale } => {
                format!("decimal({precision},{scale})").into()
            }
            ColumnType::String | ColumnType::Json => "string".into(),
            ColumnType::Binary => "binary".into(),
            ColumnType::Date => "date".into(),
            ColumnType::Timestamp if depth == 0 => "timestamp".into(),
            ColumnType::Timestamp => "timestamp_ntz".into(),
            ColumnType::Time => return Err("Delta has no TIME; make it a STRING".into()),
            ColumnType::Array(item) => json!({
                "type": "array",
                "elementType": self.data_type(item, depth + 1)?,
                "containsNull": true,
            }),
            ColumnType::Map(key, value) => json!({
                "type": "map",
                "keyType": self.data_type(key, depth + 1)?,
                "valueType": self.data_type(value, depth + 1)?,
                "valueContainsNull": true,
            }),
            ColumnType::Tuple(fields) => {
                let mut names = HashSet::new();
                let fields = fields.iter().map(|(name, field)| {
                    if !names.insert(fold_case(name)) {
                        return Err(format!(
                            "Delta ignores letter case, so two of its fields are named {name}"
                        ));
                    }
                    self.field(name, name, field, depth + 1)
                });
                json!({"type": "struct", "fields": fields.collect::<Result<Vec<_>, _>>()?})
            }
        })
    }
}
