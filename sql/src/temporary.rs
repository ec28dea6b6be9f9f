//! The temporary tables of one session.
//!
//! Each is the only table of a scratch database. So it is written and read as any table is, and yet
//! can be created and dropped while the writes to others wait for COMMIT.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use upfuse_storage::transaction::{Savepoint, Transaction};
use upfuse_storage::util::lock;
use upfuse_storage::{Scratch, TableName};
use upfuse_syntax::{CatalogChange, Maintenance, MySqlSubject, Name, Statement, Subject};

use crate::error::Result;

/// Clones share them.
#[derive(Clone, Default)]
pub(crate) struct TemporaryTables(Arc<Mutex<HashMap<TableName, TemporaryTable>>>);

#[derive(Clone)]
pub(crate) struct TemporaryTable {
    pub scratch: Arc<Scratch>,
    /// What the session's open transaction has written.
    pub pending: Option<Transaction>,
    /// Whether that transaction created it. As in MySQL, ROLLBACK then leaves it, without rows.
    pub is_new: bool,
}

/// The tables that an open transaction had changed at some moment, and its writes to each.
#[derive(Default)]
pub(crate) struct TemporarySavepoint(Vec<(Weak<Scratch>, Option<Savepoint>)>);

impl TemporaryTable {
    /// Where the session sees the table.
    pub(crate) fn transaction(&self) -> Result<Transaction> {
        Ok((self.pending.clone()).map_or_else(|| self.scratch.begin(), Ok)?)
    }
}

impl TemporaryTables {
    pub(crate) fn count(&self) -> usize {
        lock(&self.0).len()
    }

    pub(crate) fn get(&self, name: &TableName) -> Option<TemporaryTable> {
        let tables = lock(&self.0);
        (!tables.is_empty()).then(|| tables.get(&key(name)).cloned())?
    }

    pub(crate) fn has(&self, name: &TableName) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn put(&self, name: &TableName, table: TemporaryTable) {
        lock(&self.0).insert(key(name), table);
    }

    pub(crate) fn remove(&self, name: &TableName) {
        lock(&self.0).remove(&key(name));
    }

    /// Commits what is pending. One table's failure does not hold back the others.
    pub(crate) fn commit(&self) -> Result<()> {
        let mut committed = Ok(());
        for table in lock(&self.0).values_mut() {
            table.is_new = false;
            if let Some(pending) = table.pending.take() {
                committed = committed.and(table.scratch.commit(pending));
            }
        }
        Ok(committed?)
    }

    pub(crate) fn savepoint(&self) -> TemporarySavepoint {
        let tables = lock(&self.0);
        let changed = tables
            .values()
            .filter(|it| it.is_new || it.pending.is_some());
        let state = |table: &TemporaryTable| {
            let savepoint = table.pending.as_ref().map(Transaction::savepoint);
            (Arc::downgrade(&table.scratch), savepoint)
        };
        TemporarySavepoint(changed.map(state).collect())
    }

    /// Undoes the writes since `savepoint`. The default is the start of the transaction.
    pub(crate) fn restore(&self, savepoint: &TemporarySavepoint) {
        lock(&self.0).retain(|name, table| {
            let mut earlier = savepoint.0.iter();
            let earlier = earlier.find(|(it, _)| it.as_ptr() == Arc::as_ptr(&table.scratch));
            match (&table.pending, earlier) {
                (Some(pending), Some((_, Some(state)))) => pending.restore(state.clone()),
                _ => table.pending = None,
            }
            if earlier.is_some() || !std::mem::take(&mut table.is_new) {
                return true;
            }
            let emptied = table.scratch.begin().and_then(|transaction| {
                transaction.truncate_table(name)?;
                table.scratch.commit(transaction)
            });
            // A table that cannot be emptied goes, rather than keep rows that were rolled back.
            emptied.is_ok()
        });
    }

    /// The temporary table that `statement` creates, changes or describes, in a session whose
    /// current database is `database`. As in MySQL, RENAME TABLE means stored tables only.
    pub(crate) fn target_of(&self, statement: &Statement, database: &str) -> Option<TableName> {
        let name: &Name = match statement {
            Statement::CreateTable(create) if create.is_temporary => {
                return Some(create.name.within(database));
            }
            Statement::Explain { statement, .. } | Statement::AsOf { statement, .. } => {
                return self.target_of(statement, database);
            }
            Statement::Write(write) => &write.table,
            Statement::Mutation(mutation) => &mutation.table,
            Statement::Alter { table, .. }
            | Statement::Catalog(CatalogChange::Truncate(table))
            | Statement::Maintain(
                Maintenance::Compact(table)
                | Maintenance::Check(table)
                | Maintenance::Analyze(table),
            )
            | Statement::Show {
                subject:
                    Subject::Columns { table, .. }
                    | Subject::Create(table)
                    | Subject::MySql(MySqlSubject::Indexes(table)),
                ..
            } => table,
            _ => return None,
        };
        (self.count() > 0)
            .then(|| name.within(database))
            .filter(|name| self.has(name))
    }

    /// Whether `statement` may change what other sessions see.
    pub(crate) fn changes_stored(&self, statement: &Statement, database: &str) -> bool {
        match statement {
            Statement::Catalog(CatalogChange::DropTemporaryTables { .. }) => false,
            Statement::Catalog(CatalogChange::DropTables { names, .. }) => {
                !names.iter().all(|name| self.has(&name.within(database)))
            }
            _ => statement.writes() && self.target_of(statement, database).is_none(),
        }
    }
}

fn key(name: &TableName) -> TableName {
    TableName::new(name.database.to_lowercase(), name.table.to_lowercase())
}
