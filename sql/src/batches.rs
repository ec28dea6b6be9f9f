//! Arrow schemas and batches as queries see them: with time zones, and with JSON marked.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use upfuse_storage::ColumnType;
use upfuse_storage::transaction::TableState;

use crate::error::Result;
use crate::settings::Zone;

/// Timestamps are instants. A zone only labels them, for reading and showing their wall time.
pub(crate) fn in_zone(data_type: &DataType, zone: &Zone) -> DataType {
    match data_type {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, zone.clone()),
        other => other.clone(),
    }
}

/// The same instants, labelled with `zone`. Other arrays stay as they are.
pub(crate) fn with_zone(array: &ArrayRef, zone: &Zone) -> ArrayRef {
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, own) if own != zone => {
            let instants = array.as_primitive::<TimestampMicrosecondType>();
            Arc::new(instants.clone().with_timezone_opt(zone.clone()))
        }
        _ => array.clone(),
    }
}

/// Columns as a query sees them: in lower case, and in the session's zone.
pub(crate) fn query_schema(schema: &Schema, zone: &Zone) -> SchemaRef {
    let field = |field: &Arc<Field>| {
        let mut marks = json_mark(upfuse_formats::input::is_json_field(field));
        marks.extend(ignores_case(field).then(case_mark));
        Field::new(
            field.name().to_lowercase(),
            in_zone(field.data_type(), zone),
            field.is_nullable(),
        )
        .with_metadata(marks)
    };
    Arc::new(Schema::new(
        schema.fields().iter().map(field).collect::<Vec<_>>(),
    ))
}

/// The same values under the names and zones of `schema`.
pub(crate) fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| match field.data_type() {
            DataType::Timestamp(_, zone) => with_zone(column, zone),
            _ => column.clone(),
        });
    batch_of(schema.clone(), columns.collect(), batch.num_rows())
}

/// Marks text as JSON, with Arrow's canonical extension type.
pub(crate) fn as_json(field: Field) -> Field {
    field.with_metadata(json_mark(true))
}

fn json_mark(is_json: bool) -> HashMap<String, String> {
    let mark = is_json.then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
    mark.into_iter().collect()
}

const IGNORES_CASE: &str = "upfuse:ignores_case";

fn case_mark() -> (String, String) {
    (IGNORES_CASE.to_owned(), String::new())
}

/// Marks the text of a listing, which MySQL's clients compare with constants in any letter case.
pub(crate) fn ignoring_case(rows: RecordBatch) -> Result<RecordBatch> {
    let marked = |field: &Arc<Field>| match field.data_type().is_string() {
        true => Field::clone(field).with_metadata(HashMap::from([case_mark()])),
        false => Field::clone(field),
    };
    let fields: Vec<_> = rows.schema_ref().fields().iter().map(marked).collect();
    relabel(&rows, &Arc::new(Schema::new(fields)))
}

pub(crate) fn ignores_case(field: &Field) -> bool {
    field.metadata().contains_key(IGNORES_CASE)
}

/// `schema`, with a mark on each column whose type is JSON.
pub(crate) fn with_json_marks<'a>(
    schema: &Schema,
    types: impl IntoIterator<Item = &'a ColumnType>,
) -> Schema {
    let fields =
        schema.fields().iter().zip(types).map(|(field, own)| {
            Field::clone(field).with_metadata(json_mark(*own == ColumnType::Json))
        });
    Schema::new(fields.collect::<Vec<_>>())
}

/// The columns of a table, with JSON marked.
pub(crate) fn table_schema(state: &TableState) -> Schema {
    let columns = state.definition().columns;
    with_json_marks(&state.schema(), columns.iter().map(|own| &own.column_type))
}

pub(crate) fn no_columns(rows: usize) -> Result<RecordBatch> {
    batch_of(Arc::new(Schema::empty()), Vec::new(), rows)
}

pub(crate) fn batch_of(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}
