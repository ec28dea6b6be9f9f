//! Before the stages: resolving a write's rules, and checking its input.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use super::{WriteMode, WriteRequest};
use crate::error::{Detail, Mention};
use crate::format::schema::{Column, ColumnId, KeySchema, Schema};
use crate::format::snapshot::Snapshot;
use crate::store::Generated;
use crate::types::{conform, describe_value};
use crate::{Error, ErrorKind, Result, TableName, WriteSettings};

/// A Parquet page, which holds whole values, ends at 2 GiB.
const MAX_VALUE_BYTES: u32 = 256 << 20;

/// What a write means for one table.
#[derive(Clone)]
pub(super) struct Rules {
    pub table: TableName,
    pub schema: Arc<Schema>,
    /// The conflict key in index order; empty for a plain append.
    pub key: Vec<ColumnId>,
    pub key_positions: Vec<usize>,
    pub key_schema: Arc<KeySchema>,
    /// Whether a match is removed; if not, it is an error.
    pub replaces: bool,
    pub version: Option<ColumnId>,
    /// Whether the stored rows are the table's tombstones.
    pub is_for_tombstones: bool,
    pub settings: WriteSettings,
    /// Whether the write only counts, for EXPLAIN.
    pub dry_run: bool,
    /// Whether to note what each key meets, for a group commit.
    pub report_key_outcomes: bool,
    pub generated: Generated,
    pub depends_on_rows: bool,
    updated_rows: Arc<AtomicU64>,
}

impl Rules {
    pub fn new(table: &TableName, snapshot: &Snapshot, request: &WriteRequest) -> Result<Self> {
        let schema = &snapshot.schema;
        let (key, replaces) = match &request.mode {
            // The caller knows nothing of tombstones.
            WriteMode::Load if schema.version_column.is_none() => (Vec::new(), false),
            WriteMode::Insert | WriteMode::Load => (schema.primary_key.clone(), false),
            WriteMode::Replace { keys } => (conflict_key(table, schema, keys)?, true),
        };
        Ok(Self {
            table: table.clone(),
            schema: schema.clone(),
            key_positions: schema.positions(&key)?,
            key_schema: Arc::new(schema.key_schema(&key)?),
            key,
            replaces,
            version: schema.version_column,
            is_for_tombstones: false,
            settings: request.settings.clone(),
            dry_run: false,
            report_key_outcomes: false,
            generated: request.generated.clone(),
            depends_on_rows: request.depends_on_rows,
            updated_rows: request.updated_rows.clone(),
        })
    }

    /// What the write means for the table's tombstones, which have `schema`.
    pub fn for_tombstones(&self, schema: &Arc<Schema>) -> Result<Self> {
        let key = schema.primary_key.clone();
        Ok(Self {
            schema: schema.clone(),
            key_positions: schema.positions(&key)?,
            key_schema: Arc::new(schema.key_schema(&key)?),
            key,
            version: schema.version_column,
            is_for_tombstones: true,
            report_key_outcomes: false,
            ..self.clone()
        })
    }

    pub fn updated_rows(&self) -> u64 {
        self.updated_rows.load(Ordering::Relaxed)
    }

    /// The position of the column that says which input rows only delete.
    pub fn delete_column(&self) -> usize {
        self.schema.columns.len()
    }

    /// `(ts, id) = ('2024-01-31 00:00:00', 7)`, from the key's columns.
    pub fn describe_key(&self, columns: &[ArrayRef], row: usize) -> String {
        let values: Vec<_> = columns
            .iter()
            .map(|column| describe_value(column, row))
            .collect();
        format!(
            "({}) = ({})",
            self.schema.names(&self.key).join(", "),
            values.join(", ")
        )
    }

    /// The error for a key that is repeated, or stored already.
    pub fn duplicate(&self, message: String, columns: &[ArrayRef], row: usize) -> Error {
        let bare = |column| {
            let value = describe_value(column, row);
            let inside = value
                .strip_prefix('\'')
                .and_then(|it| it.strip_suffix('\''));
            inside.map(str::to_owned).unwrap_or(value)
        };
        let values: Vec<_> = columns.iter().map(bare).collect();
        Error::new(ErrorKind::DuplicateKey, message).naming(&[&self.table.table, &values.join("-")])
    }

    pub fn conflict(&self) -> Error {
        Error::conflict(&self.table)
    }
}

fn conflict_key(table: &TableName, schema: &Schema, names: &[String]) -> Result<Vec<ColumnId>> {
    let key = schema.in_index_order(&schema.key(names, "conflict key")?);
    match (key.is_empty(), schema.primary_key.is_empty()) {
        (true, true) => Err(Error::invalid(format!(
            "table {table} has no primary key, so REPLACE needs ON (columns) to name its conflict key"
        ))),
        (false, true) => Ok(key),
        (is_left_out, false) if is_left_out || key == schema.primary_key => {
            Ok(schema.primary_key.clone())
        }
        _ => Err(Error::invalid(format!(
            "the conflict key ({}) is not the primary key ({}) of table {table}: name that key, or leave ON out",
            names.join(", "),
            schema.names(&schema.primary_key).join(", ")
        ))),
    }
}

pub(super) fn delete_flags(
    rules: &Rules,
    flags: Option<BooleanArray>,
    rows: usize,
) -> Result<BooleanBuffer> {
    let Some(flags) = flags else {
        return Ok(BooleanBuffer::new_unset(rows));
    };
    if flags.len() != rows || !rules.replaces {
        return Err(Error::invalid(
            "only a REPLACE can delete by key, with one flag for each row",
        ));
    }
    Ok(flags.nulls().map_or(flags.values().clone(), |nulls| {
        flags.values() & nulls.inner()
    }))
}

/// The columns of the conflict key, in the table's types.
pub(super) fn key_arrays(rules: &Rules, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let typed = |&position: &usize| {
        let column = &rules.schema.columns[position];
        let values = batch.columns().get(position);
        let values = values.ok_or_else(|| Error::invalid("the input lacks a key column"))?;
        conform(values, &column.name, &column.column_type)
    };
    rules.key_positions.iter().map(typed).collect()
}

/// The batch as the table's columns, and then the delete column.
pub(super) fn checked(
    rules: &Rules,
    batch: &RecordBatch,
    delete_when: Option<BooleanArray>,
    first_row: u64,
) -> Result<Vec<ArrayRef>> {
    let deletes = delete_flags(rules, delete_when, batch.num_rows())?;
    let Rules { table, schema, .. } = rules;
    if batch.num_columns() != schema.columns.len() {
        return Err(Error::invalid(format!(
            "table {table} has {} columns, and the input has {}",
            schema.columns.len(),
            batch.num_columns()
        )));
    }
    let check = |(column, array)| checked_column(rules, column, array, Some(&deletes), first_row);
    let columns = schema.columns.iter().zip(batch.columns()).map(check);
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    columns.push(Arc::new(BooleanArray::new(deletes, None)));
    Ok(columns)
}

/// `array` in the column's type. It starts at `first_row` of the input.
pub(super) fn checked_column(
    rules: &Rules,
    column: &Column,
    array: &ArrayRef,
    deletes: Option<&BooleanBuffer>,
    first_row: u64,
) -> Result<ArrayRef> {
    let table = &rules.table;
    let array = column.conform(array).map_err(|error| {
        let row = error.input_row().map(|row| first_row + row);
        error.with_input_row(row)
    })?;
    let refused = |row: usize, why: &str| {
        let (name, row) = (&column.name, first_row + row as u64);
        Error::invalid(format!("column {name} of table {table} {why}"))
            .naming(&[name])
            .with_mention(Mention::InputRows, format!(" in input row {}", row + 1))
            .with_input_row(Some(row))
    };
    if !column.nullable && array.null_count() > 0 {
        // A delete needs only what decides which row it removes.
        let decides = rules.key.contains(&column.id) || rules.version == Some(column.id);
        let is_refused = |&row: &usize| {
            array.is_null(row) && (decides || !deletes.is_some_and(|it| it.value(row)))
        };
        if let Some(row) = (0..array.len()).find(is_refused) {
            return Err(refused(row, "is NOT NULL, but has NULL").with_detail(Detail::NullValue));
        }
    }
    let (views, buffers) = match array.data_type() {
        DataType::Utf8View => {
            let text = array.as_string_view();
            (&text.views()[..], &text.data_buffers()[..])
        }
        DataType::BinaryView => {
            let bytes = array.as_binary_view();
            (&bytes.views()[..], &bytes.data_buffers()[..])
        }
        _ => return Ok(array),
    };
    if buffers
        .iter()
        .all(|it| it.len() <= MAX_VALUE_BYTES as usize)
    {
        return Ok(array);
    }
    match views.iter().position(|&view| view as u32 > MAX_VALUE_BYTES) {
        Some(row) => Err(refused(row, "has a value over the limit of 256 MiB")),
        None => Ok(array),
    }
}
