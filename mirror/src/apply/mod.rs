//! Turns a source's changes into writes on one transaction.
//!
//! `rows` has the steps for row changes: `coalesce` works out each row's last state,
//! `lookup` reads the stored rows that this depends on, and each table is written once. `schema`
//! applies all other changes. A table for which either cannot be exact is *invalidated* and copied
//! again, never guessed at.

mod cells;
mod coalesce;
mod collation;
mod link;
mod log;
mod lookup;
mod region;
mod rows;
mod schema;
mod stored;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, TableName};

pub(super) use self::lookup::{scan_of, visit_batches};
pub(super) use self::stored::{create_table, description, keep_layout, stored_tables};
pub(super) use self::values::{Dictionary, Values, Zeros, encode_row};
use super::source::{Schemas, SourceTable};

/// The tables that changes apply to. It outlives each transaction.
#[derive(Clone, Debug, Default)]
pub(super) struct Followed {
    /// Where the tables are stored.
    pub schemas: Schemas,
    /// By their names on the source. Changes to any other table are left out.
    pub tables: BTreeMap<String, FollowedTable>,
    /// Tables of the source that are not followed until they have been copied.
    pub uncopied: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(super) struct FollowedTable {
    pub table: Arc<SourceTable>,
    /// Where it is stored.
    pub name: TableName,
    /// Whether some of its rows were copied at a later position than the changes now applied.
    pub is_replaying: bool,
}

/// A table that is no longer followed, and must be copied again. What was stored of it is left.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Invalidated {
    pub table: String,
    pub reason: String,
}

/// What an [`Applier`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    /// Inserts, updates and deletes in the log.
    pub changes_read: u64,
    /// Rows upserted or deleted after coalescing, those of foreign-key actions included.
    pub rows_written: u64,
    pub writes: u64,
}

/// Applies changes to one transaction, which acts as owner, and never commits it. After an error
/// both are of no further use.
pub(super) struct Applier {
    transaction: Transaction,
    cancel: Cancel,
    /// May be changed between calls.
    pub followed: Followed,
    pub counts: Counts,
    invalidated: Vec<Invalidated>,
}

impl Applier {
    pub fn new(transaction: Transaction, followed: Followed, cancel: Cancel) -> Self {
        Self {
            transaction,
            cancel,
            followed,
            counts: Counts::default(),
            invalidated: Vec::new(),
        }
    }

    fn invalidate(&mut self, table: &str, reason: &str) {
        self.invalidated
            .extend(self.followed.invalidate(table, reason));
    }

    /// The tables invalidated since the last call.
    pub fn take_invalidated(&mut self) -> Vec<Invalidated> {
        std::mem::take(&mut self.invalidated)
    }
}

impl Followed {
    pub fn new(schemas: &Schemas, tables: Vec<Arc<SourceTable>>) -> Self {
        let mut followed = Self {
            schemas: schemas.clone(),
            ..Self::default()
        };
        tables
            .into_iter()
            .for_each(|table| followed.add(table, false));
        followed
    }

    pub fn add(&mut self, table: Arc<SourceTable>, is_replaying: bool) {
        let followed = FollowedTable {
            name: self.schemas.target_of(&table.name),
            table,
            is_replaying,
        };
        self.tables.insert(followed.table.name.clone(), followed);
    }

    /// Stops following a table, and with it those that its foreign-key actions reach.
    pub fn invalidate(&mut self, table: &str, reason: &str) -> Vec<Invalidated> {
        self.tables.remove(table);
        self.uncopied.insert(table.to_owned());
        let mut invalidated = vec![Invalidated {
            table: table.to_owned(),
            reason: reason.to_owned(),
        }];
        invalidated.extend(self.invalidate_orphans());
        invalidated
    }

    /// Without a parent's changes, its actions on its children are unknown.
    fn invalidate_orphans(&mut self) -> Vec<Invalidated> {
        let mut invalidated = Vec::new();
        while let Some((child, parent)) = self.tables.iter().find_map(|(name, followed)| {
            let mut parents = followed.table.foreign_keys.iter().map(|key| &key.parent);
            let parent = parents.find(|parent| self.uncopied.contains(*parent))?;
            Some((name.clone(), parent.clone()))
        }) {
            self.tables.remove(&child);
            self.uncopied.insert(child.clone());
            invalidated.push(Invalidated {
                table: child,
                reason: format!("it has a foreign key to {parent}, which is copied again"),
            });
        }
        invalidated
    }
}
