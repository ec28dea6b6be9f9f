//! The next commit, while it is being built.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::Detail;
use crate::format::catalog::{Catalog, Named, Namespace, TableRecord};
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableId};
use crate::format::retention::{EXPIRY_INTERVAL_US, Retention};
use crate::format::schema::fold_case;
use crate::format::snapshot::{Publication, Snapshot, SnapshotRef};
use crate::replace::KeyOutcomes;
use crate::store::{TableFiles, Workspace};
use crate::{Error, ErrorKind, Result, TableName, WriteReport, delta};

#[derive(Clone)]
pub(super) struct Draft {
    pub workspace: Arc<Workspace>,
    pub base: Arc<Commit>,
    /// Its table records describe `base`, until [`Self::to_commit`] adds `changed`.
    pub catalog: Arc<Catalog>,
    changed: BTreeMap<TableId, Arc<Snapshot>>,
    /// Snapshots that the commit carries, though they are not their tables' current ones.
    pub held: Vec<Arc<Snapshot>>,
    /// The writes so far, in order.
    pub writes: Vec<Written>,
}

/// What one write did to a draft.
#[derive(Clone)]
pub(super) struct Written {
    pub table: TableName,
    pub report: WriteReport,
    pub is_search: bool,
    pub wants_upkeep: bool,
    pub unindexed_blocks: Vec<Id>,
    pub key_outcomes: Arc<KeyOutcomes>,
}

/// What a step does to one snapshot of a table.
pub(super) struct Effect {
    /// The id of that snapshot.
    pub before: Id,
    /// `None` if the table stays as it is.
    after: Option<Arc<Snapshot>>,
    written: Option<Written>,
}

impl Draft {
    pub fn new(workspace: Arc<Workspace>, base: Arc<Commit>) -> Self {
        Self {
            workspace,
            catalog: Arc::new(base.catalog.clone()),
            base,
            changed: BTreeMap::new(),
            held: Vec::new(),
            writes: Vec::new(),
        }
    }

    pub fn number(&self) -> u64 {
        self.base.number + 1
    }

    /// Commit times never go backwards, and no two are equal.
    pub fn now_us(&self) -> i64 {
        self.workspace
            .store
            .clock
            .now_us()
            .max(self.base.time_us.saturating_add(1))
    }

    pub fn is_changed(&self) -> bool {
        !self.changed.is_empty() || !self.held.is_empty() || self.is_catalog_changed()
    }

    pub fn is_catalog_changed(&self) -> bool {
        *self.catalog != self.base.catalog
    }

    pub fn changed_tables(&self) -> Vec<TableId> {
        self.changed.keys().copied().collect()
    }

    pub fn has_changed(&self, table: TableId) -> bool {
        self.changed.contains_key(&table)
    }

    pub fn catalog_mut(&mut self) -> &mut Catalog {
        Arc::make_mut(&mut self.catalog)
    }

    pub fn database(&self, name: &str) -> Result<&Namespace> {
        self.catalog
            .databases
            .get(&fold_case(name))
            .filter(|_| !self.is_hidden(name))
            .ok_or_else(|| no_database(name))
    }

    /// Makes a name stand for a table or view, or for nothing.
    pub fn set_entry(&mut self, name: &TableName, named: Option<Named>) -> Result<()> {
        self.require_may_name(name, named.as_ref())?;
        let database = self.database(&name.database)?.clone();
        self.catalog_mut().set_name(&database, &name.table, named);
        Ok(())
    }

    /// The name as it was spelt at creation, and what it names.
    pub fn entry(&self, name: &TableName) -> Result<(TableName, &Named)> {
        let database = self.database(&name.database)?;
        match self.catalog.name(database, &name.table) {
            Some((spelt, named)) => Ok((TableName::new(&database.name, spelt), named)),
            None => {
                let missing = |message| Error::new(ErrorKind::NotFound, message);
                let error = match self.catalog.stream(database, &name.table) {
                    Some(_) => missing(format!("{name} is a stream, not a table")),
                    None => missing(format!("there is no table {name}"))
                        .naming(&[&name.database, &name.table]),
                };
                Err(error.with_detail(Detail::Table))
            }
        }
    }

    pub fn table_id(&self, name: &TableName) -> Result<TableId> {
        match self.entry(name)?.1 {
            Named::Table(table) => Ok(*table),
            Named::Materialized(view) if self.workspace.opens_view_tables.load(Relaxed) => {
                Ok(view.table)
            }
            _ => Err(Error::invalid(format!("{name} is a view, not a table"))),
        }
    }

    pub fn record(&self, table: TableId) -> Result<&TableRecord> {
        self.catalog
            .tables
            .get(&table)
            .ok_or_else(|| Error::internal("the catalog lacks a table"))
    }

    pub fn record_mut(&mut self, table: TableId) -> Result<&mut TableRecord> {
        self.catalog_mut()
            .tables
            .get_mut(&table)
            .ok_or_else(|| Error::internal("the catalog lacks a table"))
    }

    pub fn files(&self, table: TableId) -> TableFiles {
        let commit = self
            .record(table)
            .map_or(self.number(), |record| record.current.commit);
        TableFiles::new(&self.workspace, table, commit)
    }

    pub fn snapshot(&self, table: TableId) -> Result<Arc<Snapshot>> {
        Ok(self.snapshot_and_time(table)?.0)
    }

    pub fn snapshot_and_time(&self, table: TableId) -> Result<(Arc<Snapshot>, i64)> {
        if let Some(changed) = self.changed.get(&table) {
            return Ok((changed.clone(), self.now_us()));
        }
        let (store, current) = (&self.workspace.store, self.record(table)?.current);
        match store.carried(&self.base, table)? {
            Some(carried) if carried.id == current.id => Ok((carried, self.base.time_us)),
            _ => store.snapshot(table, current),
        }
    }

    /// A copy of a table's present snapshot, to be changed and given to [`Self::effect`].
    pub fn successor(&self, present: &Snapshot) -> Result<Snapshot> {
        let (table, mut next) = (present.table, present.clone());
        if !self.has_changed(table) {
            let current = self.record(table)?.current;
            next.previous = Some(current);
            let few_rows = self.workspace.store.thresholds.few_moved_rows;
            next.moves = present.moves.next(current, few_rows);
            next.writes.clear();
            next.prepared_writes.clear();
            next.rewritten.clear();
        }
        Ok(next)
    }

    /// Gives a successor that has changed its own id, and its place in the Delta log.
    pub fn effect(
        &self,
        mut next: Snapshot,
        is_changed: bool,
        written: Option<Written>,
    ) -> Result<Effect> {
        let (before, mut after) = (next.id, None);
        if is_changed {
            next.id = self.workspace.store.new_id();
            next.publication = self.publication(&next)?;
            after = Some(Arc::new(next));
        }
        Ok(Effect {
            before,
            after,
            written,
        })
    }

    pub fn apply(&mut self, effect: &Effect) {
        if let Some(after) = &effect.after {
            self.put(after.clone());
        }
        self.writes.extend(effect.written.clone());
    }

    /// The place of `next` in its table's Delta log, where a whole commit is one version.
    pub fn publication(&self, next: &Snapshot) -> Result<Option<Publication>> {
        let committed = self.committed_publication(next)?;
        Ok(delta::next_publication(committed, &next.schema))
    }

    /// That of the last committed snapshot before `next`.
    pub fn committed_publication(&self, next: &Snapshot) -> Result<Option<Publication>> {
        Ok(match next.previous {
            Some(at) if next.publication.is_some() && self.has_changed(next.table) => {
                self.workspace.store.snapshot(next.table, at)?.0.publication
            }
            Some(_) => next.publication,
            None => None,
        })
    }

    pub fn put(&mut self, snapshot: Arc<Snapshot>) {
        self.changed.insert(snapshot.table, snapshot);
    }

    pub fn to_commit(&self) -> Commit {
        let mut catalog = Catalog::clone(&self.catalog);
        let time_us = self.now_us();
        let id = self.workspace.store.new_id();
        if catalog.id == 0 {
            catalog.id = id.short();
        }
        if self.base.number == 0 && catalog.expiry_due_us == 0 {
            catalog.expiry_due_us = time_us + Retention::DEFAULT.micros() + EXPIRY_INTERVAL_US;
        }
        for (table, snapshot) in &self.changed {
            let (commit, id) = (self.number(), snapshot.id);
            catalog.set_current(*table, SnapshotRef { commit, id }, snapshot.publication);
            let retention = snapshot.schema.retention().unwrap_or_default();
            if let Some(record) = catalog.tables.get_mut(table)
                && std::mem::replace(&mut record.retention, retention) != retention
            {
                catalog.expire_soon(time_us);
            }
        }
        Commit {
            number: self.number(),
            id,
            time_us,
            ancestors: self.base.lineage(),
            catalog,
            snapshots: self.changed.values().chain(&self.held).cloned().collect(),
            packed: Vec::new(),
        }
    }
}

fn no_database(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no database {name}"))
        .naming(&[name])
        .with_detail(Detail::Database)
}
