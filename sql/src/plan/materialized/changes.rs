//! What a view's flow reads from storage: the changes of its tables, and their rows by key.

use std::cell::Cell;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use upfuse_storage::Cancel;
use upfuse_storage::scan::{Action, ScanColumn};
use upfuse_storage::transaction::{TableState, ViewEffort};

use crate::batches::{relabel, with_zone};
use crate::error::Result;
use crate::incremental::{Scan, Tables, Wanted, Weighted, too_large};

/// Folding a row in costs about what the query spends on this many.
const QUERY_ROWS_PER_CHANGE: u64 = 16;
/// So many rows are folded in however small the tables are.
const FEW_ROWS: u64 = 16_384;
/// The memory limit allows for one changed row in this many bytes.
const LIMIT_BYTES_PER_ROW: u64 = 4096;

/// The tables of a view, between the states that its groups reflect and those that are wanted.
pub(super) struct Between<'a> {
    before: &'a [TableState],
    now: &'a [TableState],
    cancel: &'a Cancel,
    limit: usize,
    pub effort: Cell<ViewEffort>,
}

impl<'a> Between<'a> {
    pub(super) fn new(
        [before, now]: [&'a [TableState]; 2],
        memory_limit: u64,
        cancel: &'a Cancel,
    ) -> Self {
        let rows: u64 = now.iter().map(TableState::row_count).sum();
        let worthwhile = (rows / QUERY_ROWS_PER_CHANGE).max(FEW_ROWS);
        Self {
            before,
            now,
            cancel,
            limit: worthwhile.min(memory_limit / LIMIT_BYTES_PER_ROW) as usize,
            effort: Cell::default(),
        }
    }
}

impl Tables for Between<'_> {
    fn change(&self, scan: &Scan, schema: &SchemaRef) -> Result<Weighted> {
        let (before, now) = (&self.before[scan.table], &self.now[scan.table]);
        // A read of the past takes the change that has followed back out.
        let is_undone = before.info().commit > now.info().commit
            && before.definition_id() == now.definition_id();
        let (changes, arrival) = match is_undone {
            true => (
                before.changes_since(now, Some(&scan.columns))?,
                Action::Delete,
            ),
            false => (
                now.changes_since(before, Some(&scan.columns))?,
                Action::Insert,
            ),
        };
        match changes.max_rows() {
            0 => return Ok(Weighted::none(schema)),
            rows if rows > self.limit as u64 => return Err(too_large()),
            _ => {}
        }
        let parts = changes.net(self.cancel)?.batches().map(|batch| {
            let batch = batch?;
            let weight = if batch.action == arrival { 1 } else { -1 };
            Ok(Weighted::of(relabel(&batch.rows, schema)?, weight))
        });
        let change = Weighted::sum(schema, &parts.collect::<Result<Vec<_>>>()?)?;
        self.effort.update(|effort| ViewEffort {
            rows_folded: effort.rows_folded + change.len() as u64,
            ..effort
        });
        Ok(change)
    }

    fn rows(&self, scan: &Scan, schema: &SchemaRef, wanted: Wanted) -> Result<Weighted> {
        let table = &self.now[scan.table];
        let columns = scan.columns.iter().map(|at| ScanColumn::Column(*at));
        let found = table.read_few(columns.collect(), keys(table, scan, wanted)?, self.limit)?;
        let found = found.ok_or_else(too_large)?.into_iter();
        let parts = found.map(|rows| Ok(Weighted::of(relabel(&rows, schema)?, 1)));
        let rows = Weighted::sum(schema, &parts.collect::<Result<Vec<_>>>()?)?;
        self.effort.update(|effort| ViewEffort {
            rows_joined: effort.rows_joined + rows.len() as u64,
            ..effort
        });
        Ok(rows)
    }

    fn limit(&self) -> usize {
        self.limit
    }
}

/// The keys in the names and types of the table. One that does not fit becomes NULL, which no row
/// equals.
fn keys(table: &TableState, scan: &Scan, wanted: Wanted) -> Result<Option<RecordBatch>> {
    let definition = table.definition();
    let mut keys: Vec<(&String, ArrayRef)> = Vec::new();
    for (at, values) in wanted {
        let column = &definition.columns[scan.columns[at]];
        let own = column.column_type.to_arrow();
        if column.column_type.can_be_key() && keys.iter().all(|it| *it.0 != column.name) {
            keys.push((&column.name, cast(&with_zone(&values, &None), &own)?));
        }
    }
    // Only the primary key by itself has an index.
    let primary = &definition.primary_key;
    if !primary.is_empty()
        && primary
            .iter()
            .all(|name| keys.iter().any(|it| it.0 == name))
    {
        keys.retain(|(name, _)| primary.contains(name));
    }
    Ok(((!keys.is_empty()).then(|| RecordBatch::try_from_iter(keys))).transpose()?)
}
