//! From a Parquet schema to column types.
//!
//! The Arrow schema that some writers embed is ignored. It would bring back dictionaries and
//! large offsets, where we want text decoded straight to views of its pages.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use upfuse_storage::{ColumnType, Error, ErrorKind, Result};

use super::damaged;
use crate::input::names::{name_key, trim_name};
use crate::input::{MAX_COLUMNS, MAX_NESTING, invalid, too_many_columns};

/// A top-level column of a file.
pub(super) struct StoredColumn {
    pub name: String,
    pub key: String,
    pub column_type: Option<ColumnType>,
    pub leaves: Range<usize>,
    pub is_uuid: bool,
    pub has_int96: bool,
}

/// Returns the schema to decode the file with, and its columns.
pub(super) fn describe(
    name: &str,
    stored: &SchemaDescriptor,
) -> Result<(Schema, Vec<StoredColumn>)> {
    if stored.root_schema().get_fields().len() > MAX_COLUMNS {
        return Err(too_many_columns(name));
    }
    // A list or a map takes two levels of a path.
    if stored
        .columns()
        .iter()
        .any(|leaf| leaf.path().parts().len() > 2 * MAX_NESTING)
    {
        return Err(invalid(format!(
            "{name} nests more than {MAX_NESTING} levels deep, which is the limit"
        )));
    }
    let plain = parquet_to_arrow_schema(stored, None).map_err(|error| damaged(name, error))?;
    let mut leaves = stored.columns().iter();
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for field in plain.fields() {
        let first = stored.num_columns() - leaves.len();
        let decoded = decoded_field(field, &mut leaves);
        let range = first..stored.num_columns() - leaves.len();
        let own = &stored.columns()[range.clone()];
        let scalar = own.first().filter(|_| !field.data_type().is_nested());
        let is_uuid =
            scalar.is_some_and(|leaf| matches!(leaf.logical_type_ref(), Some(LogicalType::Uuid)));
        let is_json = scalar.is_some_and(|leaf| leaf.converted_type() == ConvertedType::JSON);
        let column_type = match decoded.data_type() {
            DataType::Null => None,
            _ if is_uuid => Some(ColumnType::String),
            _ if is_json => Some(ColumnType::Json),
            other => Some(ColumnType::from_arrow(other).ok_or_else(|| {
                let message = format!(
                    "{name}: the column {} has the type {other}, which no table can hold",
                    field.name()
                );
                Error::new(ErrorKind::Unsupported, message)
            })?),
        };
        let name = trim_name(field.name()).to_owned();
        let has_int96 = own
            .iter()
            .any(|leaf| leaf.physical_type() == PhysicalType::INT96);
        columns.push(StoredColumn {
            key: name_key(&name),
            name,
            column_type,
            leaves: range,
            is_uuid,
            has_int96,
        });
        fields.push(decoded);
    }
    Ok((Schema::new(fields), columns))
}

/// The field as we want it decoded. Takes the field's own leaves from `leaves`.
fn decoded_field(field: &FieldRef, leaves: &mut std::slice::Iter<'_, ColumnDescPtr>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(decoded_field(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(decoded_field(entries, leaves), *sorted),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| decoded_field(field, leaves))
                .collect(),
        ),
        scalar => match (scalar, leaves.next().map(|leaf| leaf.physical_type())) {
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            // As nanoseconds, Spark's timestamps would wrap around outside the years 1677 to 2262.
            (DataType::Timestamp(..), Some(PhysicalType::INT96)) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            _ => scalar.clone(),
        },
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}
