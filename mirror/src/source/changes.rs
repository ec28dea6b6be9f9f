//! Row changes in log order, gathered per table and decoded straight into columns.

use std::sync::Arc;

use upfuse_storage::Result;

use super::{RowsBuilder, SourceTable};

/// The row changes since the mirror last took them. No schema change lies between them.
#[derive(Default)]
pub(crate) struct Changes {
    tables: Vec<TableChanges>,
    next_sequence: u64,
    /// The table that was added to last, and the size of all others.
    current: usize,
    other_bytes: usize,
}

/// One table's changes. Row `n` of `rows` is described by `origins[n]`.
pub(crate) struct TableChanges {
    pub table: Arc<SourceTable>,
    /// All columns may hold NULL here.
    pub rows: RowsBuilder,
    pub origins: Vec<RowOrigin>,
    /// The cells, as (row, column) in ascending order, that the log left out of a `RowKind::After`
    /// because they did not change. They hold NULL in `rows`.
    pub unchanged: Vec<(u32, u32)>,
    /// Per column, whether it is NULL in some `Delete` or `Before` only because the log lacks it.
    /// Never true for the key, or in a table without one.
    pub lacks_old_values: Vec<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RowOrigin {
    pub kind: RowKind,
    /// Whether the source carried out foreign-key actions for this change.
    pub cascades: bool,
    /// The order among the changes to all tables.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowKind {
    Insert,
    Delete,
    /// An update's old row. Its `After` is the next row.
    Before,
    /// An update's new row. It may lack a `Before` if the table has a key that did not change.
    After,
}

impl Changes {
    /// Adds one row, whose cells `fill` appends: exactly one to each column.
    pub fn push<E: From<upfuse_storage::Error>>(
        &mut self,
        table: &Arc<SourceTable>,
        kind: RowKind,
        cascades: bool,
        fill: impl FnOnce(&mut TableChanges) -> Result<(), E>,
    ) -> Result<(), E> {
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        let changes = self.of(table)?;
        fill(changes)?;
        changes.origins.push(RowOrigin {
            kind,
            cascades,
            sequence,
        });
        Ok(())
    }

    fn of(&mut self, table: &Arc<SourceTable>) -> Result<&mut TableChanges> {
        let is_it = |changes: &TableChanges| Arc::ptr_eq(&changes.table, table);
        let position = match self.tables.iter().rposition(is_it) {
            Some(position) => position,
            None => {
                self.tables.push(TableChanges {
                    table: table.clone(),
                    rows: RowsBuilder::new(&table.columns)?,
                    origins: Vec::new(),
                    unchanged: Vec::new(),
                    lacks_old_values: vec![false; table.columns.len()],
                });
                self.tables.len() - 1
            }
        };
        if position != self.current {
            self.other_bytes = self.bytes().saturating_sub(self.tables[position].bytes());
            self.current = position;
        }
        Ok(&mut self.tables[position])
    }

    /// Forgets the rows of a table that is no longer followed, and one that was only begun.
    pub fn discard(&mut self, table: &Arc<SourceTable>) {
        self.tables.retain(|it| !Arc::ptr_eq(&it.table, table));
        self.current = 0;
        self.other_bytes = self.tables.iter().skip(1).map(TableChanges::bytes).sum();
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// About how much memory the changes take.
    pub fn bytes(&self) -> usize {
        self.other_bytes + self.tables.get(self.current).map_or(0, TableChanges::bytes)
    }

    /// How many rows were ever added.
    pub fn pushed(&self) -> u64 {
        self.next_sequence
    }

    pub fn take(&mut self) -> Vec<TableChanges> {
        (self.current, self.other_bytes) = (0, 0);
        std::mem::take(&mut self.tables)
    }
}

impl TableChanges {
    fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.origins[..]) + size_of_val(&self.unchanged[..])
    }

    /// Appends a cell that an update left as it was.
    pub fn append_unchanged(&mut self, column: usize) {
        self.rows.columns[column].append_null();
        self.unchanged
            .push((self.origins.len() as u32, column as u32));
    }

    /// Appends a cell of an old row that the log does not hold.
    pub fn append_unknown(&mut self, column: usize) {
        self.rows.columns[column].append_null();
        self.lacks_old_values[column] = true;
    }
}
