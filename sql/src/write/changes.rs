//! What applying Debezium's or DMS's changes adds to a REPLACE: deletes, order and truncation.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::kernels::cmp::{eq, gt, lt};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::UInt64Type;
use upfuse_formats::input::{Input, OP_COLUMN, POSITION_COLUMN, Truncation, UNCHANGED_COLUMN};
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::{Comparison, Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition, TableName};

use super::change_order;
use super::columns::find_column;
use super::matcher::{ColumnMatcher, Targets};
use super::store::writable;
use crate::context::Context;
use crate::error::{Result, invalid};

/// The table's property that holds the position of the source's last TRUNCATE. Changes before it
/// may still arrive.
const TRUNCATED_AT: &str = "changes.truncated_at";

/// The column that holds positions, if those are the table's versions.
fn position_column(definition: &TableDefinition) -> Option<usize> {
    let version = find_column(definition, definition.version_column.as_ref()?);
    version.filter(|_| version == find_column(definition, POSITION_COLUMN))
}

/// Whether a column of the input only says what to do with its row.
pub(crate) fn is_change_marker(input: &Input, name: &str) -> bool {
    input.changes().is_some() && (name == OP_COLUMN || name == POSITION_COLUMN)
}

/// The table column that each column of `input` fills, by name.
pub(crate) fn targets_by_name(matcher: &ColumnMatcher, input: &Input) -> Result<Targets> {
    let schema = input.schema();
    let target = |name: &String| match is_change_marker(input, name) {
        true => Ok(find_column(matcher.definition, name)),
        false => Ok(matcher.targets(std::slice::from_ref(name))?[0]),
    };
    schema.fields().iter().map(|it| target(it.name())).collect()
}

/// Does to the table what must come before the changes. Gives the name of a column that it adds.
/// `commits` is false if the write is only prepared.
pub(crate) fn ready_for_changes(
    context: &Context,
    name: &TableName,
    input: &Input,
    commits: bool,
) -> Result<Option<String>> {
    let Some(changes) = input.changes() else {
        return Ok(None);
    };
    let definition = writable(context, name)?;
    let positions = position_column(&definition);
    if let Some(positions) = positions {
        if definition.columns[positions].column_type != ColumnType::String {
            let message = format!("the column {POSITION_COLUMN} of table {name} must be STRING");
            return Err(invalid(message));
        }
        if input.schema().column_with_name(POSITION_COLUMN).is_none() {
            return Err(invalid(format!(
                "table {name} orders its rows by their positions in the source's log, and these \
                 changes have none"
            )));
        }
    }
    let keeps_positions = positions.is_some();
    change_order::check(context, name, &definition, keeps_positions, input, commits)?;
    if let Some(truncation) = &changes.truncation {
        truncate(context, name, positions.zip(truncation.position.as_deref()))?;
    }
    let notes_ages = find_column(&definition, UNCHANGED_COLUMN).is_some();
    if !changes.has_unchanged || positions.is_none() || notes_ages {
        return Ok(None);
    }
    let alteration = Alteration::AddColumn {
        column: ColumnDefinition::new(UNCHANGED_COLUMN, ColumnType::Json),
        position: None,
    };
    context.transaction.alter_table(name, &alteration)?;
    Ok(Some(UNCHANGED_COLUMN.to_owned()))
}

/// Removes the rows whose position, in this column, is before this one; or else all rows. Unlike
/// TRUNCATE, it leaves the table's record of its files.
fn truncate(context: &Context, name: &TableName, before: Option<(usize, &str)>) -> Result<()> {
    let transaction = &context.transaction;
    let state = transaction.table(name)?;
    let mut scan = ScanRequest {
        columns: vec![ScanColumn::RowAddress],
        ..ScanRequest::default()
    };
    if let Some((column, position)) = before {
        if transaction.rely_on_property(name, TRUNCATED_AT)?.as_deref() >= Some(position) {
            return Ok(());
        }
        scan.columns.push(ScanColumn::Column(column));
        scan.predicate = Some(Predicate::Compare {
            column,
            op: Comparison::Lt,
            value: Arc::new(StringViewArray::from(vec![position])),
        });
    }
    transaction.note_read(&state);
    let plan = state.plan_scan(&scan)?;
    let removal = |batch: upfuse_storage::Result<RecordBatch>| {
        let batch = batch?;
        let mut addresses = batch.column(0).clone();
        if let Some((_, position)) = before {
            let is_older = lt(batch.column(1), &StringViewArray::new_scalar(position))?;
            addresses = filter(&addresses, &is_older)?;
        }
        Ok(Change {
            remove: Some(addresses.as_primitive::<UInt64Type>().clone()),
            ..Change::default()
        })
    };
    let of_part = |part| match plan.read(part) {
        Ok(batches) => batches.map(removal).collect(),
        Err(error) => vec![Err(error)],
    };
    let request = context.write_request("DELETE", WriteMode::Insert);
    transaction.write(name, &request, &mut (0..plan.parts()).flat_map(of_part))?;
    if let Some((_, position)) = before {
        transaction.set_table_property(name, TRUNCATED_AT, Some(position))?;
    }
    Ok(())
}

/// Takes the batches of changes apart.
pub(super) struct ChangeReader {
    op: usize,
    position: Option<usize>,
    /// Whether the table's versions are the positions.
    keeps_positions: bool,
    ages: Option<usize>,
    /// The changes before it are left out.
    truncation: Option<Truncation>,
    rows_read: u64,
    left_out: Vec<Range<u64>>,
}

impl ChangeReader {
    /// `None` unless the input is changes.
    pub(super) fn new(
        context: &Context,
        name: &TableName,
        definition: &TableDefinition,
        input: &Input,
    ) -> Result<Option<Self>> {
        let Some(changes) = input.changes() else {
            return Ok(None);
        };
        let keeps_positions = position_column(definition).is_some();
        let truncation = match keeps_positions {
            true => {
                let position = context.transaction.rely_on_property(name, TRUNCATED_AT)?;
                position.map(|position| Truncation {
                    position: Some(position),
                    rows_before: 0,
                })
            }
            false => changes.truncation.clone(),
        };
        let schema = input.schema();
        Ok(Some(Self {
            op: schema.index_of(OP_COLUMN)?,
            position: schema.index_of(POSITION_COLUMN).ok(),
            keeps_positions,
            ages: find_column(definition, UNCHANGED_COLUMN).filter(|_| keeps_positions),
            truncation,
            rows_read: 0,
            left_out: Vec::new(),
        }))
    }

    /// The table's column that notes the positions of values which are older than their rows.
    pub(super) fn ages(&self) -> Option<usize> {
        self.ages
    }

    /// Whether the rows have an order that the write alone would not follow.
    pub(super) fn needs_order(&self) -> bool {
        self.position.is_some() && !self.keeps_positions
    }

    /// The rows that count, which of them delete, and their positions.
    pub(super) fn read(
        &mut self,
        mut batch: RecordBatch,
    ) -> Result<(RecordBatch, Option<BooleanArray>, Option<ArrayRef>)> {
        let rows = self.rows_read..self.rows_read + batch.num_rows() as u64;
        self.rows_read = rows.end;
        if let Some(truncation) = &self.truncation {
            let counts = match truncation.position.as_ref().zip(self.position) {
                Some((end, at)) => gt(batch.column(at), &StringViewArray::new_scalar(end))?,
                None => (rows.clone())
                    .map(|row| Some(row >= truncation.rows_before))
                    .collect(),
            };
            for (row, _) in rows.zip(counts.values()).filter(|(_, counts)| !counts) {
                match self.left_out.last_mut() {
                    Some(run) if run.end == row => run.end += 1,
                    _ => self.left_out.push(row..row + 1),
                }
            }
            batch = filter_record_batch(&batch, &counts)?;
        }
        let deletes = eq(batch.column(self.op), &StringViewArray::new_scalar("d"))?;
        let order = self.position.map(|at| batch.column(at).clone());
        Ok((batch, Some(deletes), order))
    }

    /// The place in the input of a row that [`Self::read`] gave.
    pub(super) fn input_row(&self, row: u64) -> u64 {
        let skip = |row: u64, run: &Range<u64>| match run.start <= row {
            true => row + (run.end - run.start),
            false => row,
        };
        self.left_out.iter().fold(row, skip)
    }
}
