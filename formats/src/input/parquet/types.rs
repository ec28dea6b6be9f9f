//! From a Parquet schema to column types.
//!
//! The Arrow schema that some writers embed is asked only what a bare integer means. Followed
//! whole, it would bring back dictionaries and large offsets, where we want text decoded straight
//! to views of its pages.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescPtr;
use upfuse_storage::Result;

use super::damaged;
use crate::input::column::JSON_EXTENSION;
use crate::input::stored::{StoredColumn, UUID_EXTENSION};
use crate::input::{MAX_COLUMNS, MAX_NESTING, invalid, too_many_columns};

/// Returns the schema to decode the file with, and its columns.
pub(super) fn describe(name: &str, footer: &FileMetaData) -> Result<(Schema, Vec<StoredColumn>)> {
    let stored = footer.schema_descr();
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
    let embedded = parquet_to_arrow_schema(stored, footer.key_value_metadata()).ok();
    let mut leaves = stored.columns().iter();
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, field) in plain.fields().iter().enumerate() {
        let meant = embedded
            .as_ref()
            .and_then(|schema| schema.fields().get(index));
        let first = stored.num_columns() - leaves.len();
        let decoded = decoded_field(field, meant, &mut leaves);
        let range = first..stored.num_columns() - leaves.len();
        let own = &stored.columns()[range.clone()];
        let scalar = own.first().filter(|_| !field.data_type().is_nested());
        let is_uuid =
            scalar.is_some_and(|leaf| matches!(leaf.logical_type_ref(), Some(LogicalType::Uuid)));
        let is_json = scalar.is_some_and(|leaf| leaf.converted_type() == ConvertedType::JSON);
        let extension = match meant.and_then(|field| field.extension_type_name()) {
            _ if is_uuid => Some(UUID_EXTENSION),
            _ if is_json => Some(JSON_EXTENSION),
            named => named.filter(|name| ![UUID_EXTENSION, JSON_EXTENSION].contains(name)),
        };
        columns.push(StoredColumn {
            has_int96: (own.iter()).any(|leaf| leaf.physical_type() == PhysicalType::INT96),
            ..StoredColumn::new(name, &decoded, extension, range)
        });
        fields.push(decoded);
    }
    Ok((Schema::new(fields), columns))
}

/// The field as we want it decoded. `meant` is the same field in the embedded schema. Takes the
/// field's own leaves from `leaves`.
fn decoded_field(
    field: &FieldRef,
    meant: Option<&FieldRef>,
    leaves: &mut std::slice::Iter<'_, ColumnDescPtr>,
) -> FieldRef {
    let meant = meant.map(|field| field.data_type());
    let mut child = |index: usize, field: &FieldRef| {
        let meant = match meant {
            Some(
                DataType::List(item)
                | DataType::LargeList(item)
                | DataType::ListView(item)
                | DataType::LargeListView(item)
                | DataType::FixedSizeList(item, _)
                | DataType::Map(item, _),
            ) => Some(item),
            Some(DataType::Struct(fields)) => fields.get(index),
            _ => None,
        };
        decoded_field(field, meant, leaves)
    };
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(child(0, item)),
        DataType::Map(entries, sorted) => DataType::Map(child(0, entries), *sorted),
        DataType::Struct(fields) => {
            let fields = fields.iter().enumerate();
            DataType::Struct(fields.map(|(index, field)| child(index, field)).collect())
        }
        scalar => match (scalar, leaves.next().map(|leaf| leaf.physical_type())) {
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Int64, _) => match meant {
                Some(duration @ DataType::Duration(_)) => duration.clone(),
                _ => DataType::Int64,
            },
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
