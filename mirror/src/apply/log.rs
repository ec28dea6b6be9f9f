//! The log's rows as finished columns, and the order of the changes that they make up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use upfuse_storage::{Error, ErrorKind, Result};

use crate::source::{RowKind, RowOrigin, SourceTable, TableChanges};

/// A finished [`TableChanges`].
pub(super) struct TableLog {
    pub table: Arc<SourceTable>,
    pub rows: RecordBatch,
    pub origins: Vec<RowOrigin>,
    unchanged: Vec<(u32, u32)>,
    pub lacks_old_values: Vec<bool>,
}

/// One insert, update or delete, by its log and its last row there.
#[derive(Clone, Copy)]
pub(super) struct RowChange {
    pub log: u32,
    pub row: u32,
}

impl TableLog {
    pub fn new(mut changes: TableChanges) -> Result<Self> {
        let (table, origins) = (changes.table, changes.origins);
        let rows = changes
            .rows
            .finish()
            .map_err(|error| Error::new(error.kind(), format!("table {}, {error}", table.name)))?;
        let lacks_new_row = |row: usize| {
            origins[row].kind == RowKind::Before
                && origins.get(row + 1).map(|next| next.kind) != Some(RowKind::After)
        };
        if rows.num_rows() != origins.len() || (0..origins.len()).any(lacks_new_row) {
            let message = format!("internal error: a change to {} is cut short", table.name);
            return Err(Error::new(ErrorKind::Internal, message));
        }
        Ok(Self {
            table,
            rows,
            origins,
            unchanged: changes.unchanged,
            lacks_old_values: changes.lacks_old_values,
        })
    }

    /// The columns that the log left out of a row.
    pub fn unchanged(&self, row: u32) -> impl Iterator<Item = usize> + Clone {
        let start = self.unchanged.partition_point(|cell| cell.0 < row);
        let cells = self.unchanged[start..].iter();
        cells.map_while(move |cell| (cell.0 == row).then_some(cell.1 as usize))
    }

    /// Whether the source may have carried out a foreign-key action for one of these changes.
    pub fn may_cascade(&self) -> bool {
        let mut origins = self.origins.iter();
        origins.any(|origin| origin.cascades && origin.kind != RowKind::Insert)
    }
}

/// The changes of `logs` in the order in which the source made them.
pub(super) fn in_order(logs: &[TableLog]) -> Vec<RowChange> {
    let mut changes = Vec::new();
    for (log, TableLog { origins, .. }) in (0..).zip(logs) {
        let last_rows = (0..).zip(origins);
        let last_rows = last_rows.filter(|(_, origin)| origin.kind != RowKind::Before);
        changes.extend(last_rows.map(|(row, _)| RowChange { log, row }));
    }
    if logs.len() > 1 {
        // The stable sort merges runs that are already in order.
        changes
            .sort_by_key(|change| logs[change.log as usize].origins[change.row as usize].sequence);
    }
    changes
}
