//! A table's present and past snapshots.

use std::sync::Arc;

use super::draft::Draft;
use super::writes::{log_write, whole_table_report};
use super::{TableState, Transaction};
use crate::delta::{self, Conformer};
use crate::format::catalog::Predecessor;
use crate::format::counter::Counter;
use crate::format::paths::{Id, TableId};
use crate::format::schema::Schema;
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::store::TableFiles;
use crate::{Error, ErrorKind, Result, TableName};

/// A point in a table's history.
#[derive(Clone, Debug)]
pub enum At {
    /// The snapshot with this id.
    Snapshot(String),
    /// The snapshot that was current at this time, in microseconds since 1970.
    Time(i64),
}

impl Transaction {
    /// The table as this transaction sees it.
    pub fn table(&self, name: &TableName) -> Result<TableState> {
        let draft = self.draft();
        if self.is_past {
            self.require_retained(&draft, draft.table_id(name)?, name)?;
        }
        draft.state(name)
    }

    /// The table as it was.
    pub fn table_at(&self, name: &TableName, at: &At) -> Result<TableState> {
        let wanted = |state: &TableState| match at {
            At::Snapshot(id) => Id::parse(id) == Some(state.snapshot.id),
            At::Time(time_us) => state.time_us <= *time_us,
        };
        let mut history = whole_history(&self.draft(), name)?;
        let found = history.find(|state| state.as_ref().map_or(true, wanted));
        found.unwrap_or_else(|| {
            let point = match at {
                At::Snapshot(id) => format!("with the id {id}"),
                At::Time(time_us) => match chrono::DateTime::from_timestamp_micros(*time_us) {
                    Some(time) => format!("as early as {time}"),
                    None => "as early as that".into(),
                },
            };
            let message = format!(
                "table {name} has no snapshot {point}: it never had, or VACUUM has removed it"
            );
            Err(Error::new(ErrorKind::NotFound, message))
        })
    }

    /// The table's committed snapshots that VACUUM has left, newest first.
    pub fn history(&self, name: &TableName) -> Result<Vec<TableState>> {
        whole_history(&self.draft(), name)?.collect()
    }

    /// Makes the table's history start with this commit, if the transaction has changed the table.
    pub fn forget_history(&self, name: &TableName) -> Result<()> {
        let name = name.clone();
        self.run(move |draft| {
            let (table, number) = (draft.table_id(&name)?, draft.number());
            if draft.has_changed(table) {
                let record = draft.record_mut(table)?;
                (record.oldest, record.restores) = (number, Vec::new());
            }
            Ok(())
        })
    }

    /// Makes the history of `name` go on into that of `earlier`, as far as `last_commit` had it.
    /// `earlier` is about to be dropped, and its snapshots last as those of any dropped table do.
    pub fn continue_history(
        &self,
        name: &TableName,
        earlier: &TableName,
        last_commit: u64,
    ) -> Result<()> {
        let (name, earlier) = (name.clone(), earlier.clone());
        self.run(move |draft| {
            let predecessor = Predecessor {
                table: draft.table_id(&earlier)?,
                last_commit,
                succeeded_at: draft.number(),
            };
            let table = draft.table_id(&name)?;
            draft.record_mut(table)?.predecessor = Some(predecessor);
            Ok(())
        })
    }

    /// Makes an earlier snapshot, with its schema, current again. Later ones stay in the history.
    pub fn flashback(&self, name: &TableName, at: &At) -> Result<()> {
        self.require_writable(name)?;
        let past = self.table_at(name, at)?;
        let (table, commit, version) = (TableId(past.id()), past.commit, self.store().new_id());
        if table != self.draft().table_id(name)? {
            return Err(Error::invalid(format!(
                "table {name} was copied anew since then, so it cannot flash back that far: read \
                 that snapshot with AT, and write its rows"
            )));
        }
        let (restored, savepoint) = (past.snapshot.clone(), self.savepoint());
        self.run(move |draft| {
            if draft
                .record(table)
                .is_ok_and(|record| record.oldest <= commit)
            {
                let number = draft.number();
                draft.record_mut(table)?.restores.push(number);
                return Ok(());
            }
            Err(Error::new(
                ErrorKind::NotFound,
                "VACUUM has removed the snapshot to flash back to",
            ))
        })?;
        let mut conformer = Conformer::default();
        let changed = self.change_table(name, move |files, snapshot| {
            let mut schema = Schema {
                version,
                ..Schema::clone(&restored.schema)
            };
            schema.continue_from(&snapshot.schema);
            delta::keep_options(&mut schema, &snapshot.schema);
            delta::check(&schema)?;
            let report = whole_table_report(snapshot);
            log_write(snapshot, "FLASHBACK", &report);
            *snapshot = Snapshot {
                id: snapshot.id,
                previous: snapshot.previous,
                rows_version: files.store().new_id(),
                schema: Arc::new(schema),
                writes: std::mem::take(&mut snapshot.writes),
                rewritten: std::mem::take(&mut snapshot.rewritten),
                moves: std::mem::take(&mut snapshot.moves),
                publication: snapshot.publication,
                counter: match restored.counter.last > snapshot.counter.last {
                    true => Counter::starting_after(restored.counter.last, version.short()),
                    false => snapshot.counter,
                },
                ..Snapshot::clone(&restored)
            };
            conformer.run(files, &restored.schema, snapshot)?;
            Ok(true)
        });
        changed.inspect_err(|_| self.restore(savepoint))
    }
}

impl Draft {
    pub(super) fn state(&self, name: &TableName) -> Result<TableState> {
        self.state_of(self.table_id(name)?, name)
    }

    pub(super) fn state_of(&self, table: TableId, name: &TableName) -> Result<TableState> {
        let (snapshot, time_us) = self.snapshot_and_time(table)?;
        let commit = if self.has_changed(table) {
            self.number()
        } else {
            self.record(table)?.current.commit
        };
        Ok(TableState {
            files: self.files(table),
            name: self.entry(name)?.0,
            snapshot,
            commit,
            time_us,
            past: None,
            tracker: None,
            only: None,
        })
    }
}

/// The table's own states, and then its predecessors' unless VACUUM has left a gap before them.
fn whole_history(
    draft: &Draft,
    name: &TableName,
) -> Result<impl Iterator<Item = Result<TableState>> + use<>> {
    let (mut table, name) = (draft.table_id(name)?, draft.entry(name)?.0);
    let mut parts = vec![(states_of(draft, table, name.clone()), u64::MAX)];
    let mut before = u64::MAX;
    while let Some(record) = draft.base.catalog.tables.get(&table)
        && let Some(earlier) = record.predecessor
        && (record.oldest..before).contains(&earlier.succeeded_at)
    {
        (table, before) = (earlier.table, earlier.succeeded_at);
        parts.push((states_of(draft, table, name.clone()), earlier.last_commit));
    }
    Ok(parts.into_iter().flat_map(|(states, last_commit)| {
        states.filter(move |state| !state.as_ref().is_ok_and(|it| it.commit > last_commit))
    }))
}

pub(super) fn committed_states(
    draft: &Draft,
    name: &TableName,
) -> Result<impl Iterator<Item = Result<TableState>> + use<>> {
    Ok(states_of(
        draft,
        draft.table_id(name)?,
        draft.entry(name)?.0,
    ))
}

fn states_of(
    draft: &Draft,
    table: TableId,
    name: TableName,
) -> impl Iterator<Item = Result<TableState>> + use<> {
    let record = draft.base.catalog.tables.get(&table).cloned();
    let mut next: Option<SnapshotRef> = record.as_ref().map(|record| record.current);
    let oldest = record.map_or(0, |record| record.oldest);
    let workspace = draft.workspace.clone();
    std::iter::from_fn(move || {
        let at = next.take().filter(|at| at.commit >= oldest)?;
        let past = Some(Arc::new(workspace.store.pins.pin(at.commit)));
        Some(
            workspace
                .store
                .snapshot(table, at)
                .map(|(snapshot, time_us)| {
                    next = snapshot.previous;
                    TableState {
                        files: TableFiles::new(&workspace, table, at.commit),
                        name: name.clone(),
                        snapshot,
                        commit: at.commit,
                        time_us,
                        past,
                        tracker: None,
                        only: None,
                    }
                }),
        )
    })
}
