//! What has changed in a table since an earlier state.

use std::sync::Arc;

use super::draft::Draft;
use super::{TableState, Transaction};
use crate::format::position::Position;
use crate::format::snapshot::Snapshot;
use crate::scan::{Changes, Endpoint};
use crate::store::TableFiles;
use crate::{Error, ErrorKind, Result, TableName};

impl Transaction {
    /// The table's present position; `None` if this transaction has changed the table.
    pub fn position(&self, name: &TableName) -> Result<Option<Position>> {
        let state = self.table(name)?;
        Ok((state.commit <= self.base_commit()).then(|| state.position()))
    }

    /// A state with the rows of `position`, under `name`; `None` if VACUUM has left none.
    pub fn table_at_position(
        &self,
        name: &TableName,
        position: &Position,
    ) -> Result<Option<TableState>> {
        self.draft().state_at(name, position)
    }
}

impl TableState {
    /// The change from `earlier` to this state, in this state's columns. It reads only metadata.
    ///
    /// With `columns`, which are positions, a row counts as changed only if it did in those. With
    /// none, all columns are read, and rows that share a key are marked as updates. If `earlier` is
    /// another table, columns are matched by name.
    pub fn changes_since(&self, earlier: &Self, columns: Option<&[usize]>) -> Result<Changes> {
        if earlier.id() == self.id() && earlier.commit > self.commit {
            return Err(Error::invalid(format!(
                "the changes of table {} cannot end before they start",
                self.name
            )));
        }
        Changes::between(Some(earlier.endpoint()), self.endpoint(), columns)
    }

    /// Names the rows of this state, which must be a committed one if the name is to last.
    pub fn position(&self) -> Position {
        Position::of(&self.snapshot, self.commit)
    }

    pub(super) fn endpoint(&self) -> Endpoint<'_> {
        Endpoint {
            files: self.files(),
            snapshot: &self.snapshot,
            commit: self.commit,
            pin: self.past.clone(),
        }
    }
}

impl Draft {
    /// The table that has this name, without the draft's changes; `None` if the draft creates it.
    pub(super) fn committed_state(&self, name: &TableName) -> Result<Option<TableState>> {
        let (state, table) = (self.state(name)?, self.table_id(name)?);
        if !self.has_changed(table) {
            return Ok(Some(state));
        }
        let Some(record) = self.base.catalog.tables.get(&table) else {
            return Ok(None);
        };
        let (snapshot, time_us) = self.workspace.store.snapshot(table, record.current)?;
        Ok(Some(TableState {
            snapshot,
            commit: record.current.commit,
            time_us,
            ..state
        }))
    }

    pub(super) fn state_at(
        &self,
        name: &TableName,
        position: &Position,
    ) -> Result<Option<TableState>> {
        let (store, table) = (&self.workspace.store, position.table);
        let Some(record) = self.base.catalog.tables.get(&table) else {
            return Ok(None);
        };
        let retained = record.oldest..=record.current.commit;
        let carried = |commit: u64| -> Result<Option<(Arc<Snapshot>, i64)>> {
            let carrier = store.carrier(commit)?;
            Ok(store
                .carried(&carrier, table)?
                .map(|it| (it, carrier.time_us)))
        };
        // The newest comes first, since it has the least history after it.
        for commit in [record.current.commit, position.at.commit, record.oldest] {
            // A pin holds all tables, and the current state of this one may be very old.
            let is_current = commit == record.current.commit;
            let past = Arc::new(
                store
                    .pins
                    .pin(if is_current { self.base.number } else { commit }),
            );
            match retained.contains(&commit).then(|| carried(commit)) {
                Some(Ok(Some((snapshot, time_us))))
                    if snapshot.rows_version == position.rows_version =>
                {
                    return Ok(Some(TableState {
                        files: TableFiles::new(&self.workspace, table, commit),
                        name: name.clone(),
                        snapshot,
                        commit,
                        time_us,
                        past: Some(past),
                        tracker: None,
                        only: None,
                    }));
                }
                Some(Err(error)) if error.kind() != ErrorKind::Expired => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}
