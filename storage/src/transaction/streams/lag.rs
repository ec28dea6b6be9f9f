//! How far behind a stream is, and what that keeps from expiring.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::format::commit::Commit;
use crate::format::paths::TableId;
use crate::store::Store;
use crate::transaction::draft::Draft;
use crate::transaction::{TableState, Transaction};
use crate::{ErrorKind, Result, TableName};

/// How far behind a stream is. All is zero if no write has followed its position.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamLag {
    /// The age of the first write that it has not given yet.
    pub time: Duration,
    /// The commits of all tables from that write on. Their files stay.
    pub commits: u64,
    /// The size of the blocks that have left the table since its position. They stay too.
    pub held_bytes: u64,
    /// Why it cannot be read, if so.
    pub fault: Option<String>,
}

impl Transaction {
    /// How far behind a stream is. It reads a few commits, and no rows.
    pub fn stream_lag(&self, name: &TableName) -> Result<StreamLag> {
        let draft = self.draft();
        let (record, mut lag) = (draft.stream(name)?, StreamLag::default());
        let mut unless_gone = |state: Result<Option<TableState>>| match state {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Expired) => {
                lag.fault = Some(error.to_string());
                Ok(None)
            }
            state => state,
        };
        let end = unless_gone(draft.stream_end(name, record))?;
        let start = unless_gone(draft.stream_start(name, record))?;
        let since_us = match (&start, &end) {
            (None, end) => {
                (end.as_ref().filter(|it| it.row_count() > 0)).map(|_| record.created_us)
            }
            (Some(start), end) => {
                let is_live = end.as_ref().is_some_and(|end| end.id() == start.id());
                draft.measure(start, is_live, &mut lag)?
            }
        };
        let waited_us = since_us.map_or(0, |since_us| (draft.now_us() - since_us).max(1));
        lag.time = Duration::from_micros(waited_us as u64);
        Ok(lag)
    }
}

impl Draft {
    /// Counts what a stream at `start` holds, and gives the time since which it is behind. Its table
    /// `is_live` unless it has been dropped or replaced.
    fn measure(
        &self,
        start: &TableState,
        is_live: bool,
        lag: &mut StreamLag,
    ) -> Result<Option<i64>> {
        let (then, table) = (&start.snapshot, self.record(start.snapshot.table)?);
        let (last, last_us) = self.workspace.store.snapshot(then.table, table.current)?;
        let added = (last.moves.added_bytes).saturating_sub(then.moves.added_bytes);
        let live = if is_live { last.totals().file_bytes } else { 0 };
        lag.held_bytes = (then.totals().file_bytes.saturating_add(added)).saturating_sub(live);
        if last.rows_version == then.rows_version {
            return Ok((!is_live).then(|| table.dropped.as_ref().map_or(last_us, |it| it.1)));
        }
        let (first, first_us) = self.first_write(start, (table.current.commit, last_us))?;
        lag.commits = self.base.number + 1 - first;
        Ok(Some(first_us))
    }

    /// The number and time of the first commit after `start` that changed its rows. `last` has.
    fn first_write(&self, start: &TableState, mut last: (u64, i64)) -> Result<(u64, i64)> {
        let (store, table) = (&self.workspace.store, start.snapshot.table);
        let changed_by = |number: u64| -> Result<Option<(u64, i64)>> {
            let record = store.commit(number)?.catalog.tables.get(&table).cloned();
            let Some(at) = record
                .map(|it| it.current)
                .filter(|at| at.commit > start.commit)
            else {
                return Ok(None);
            };
            let (snapshot, time_us) = store.snapshot(table, at)?;
            let is_changed = snapshot.rows_version != start.snapshot.rows_version;
            Ok(is_changed.then_some((at.commit, time_us)))
        };
        // The floor does not pass a write that a stream needs.
        let mut unchanged = start.commit.max(store.floor()?.saturating_sub(1));
        while unchanged + 1 < last.0 {
            let middle = unchanged + (last.0 - unchanged) / 2;
            match changed_by(middle) {
                Ok(Some(earlier)) => last = earlier,
                Ok(None) => unchanged = middle,
                Err(error) if error.kind() == ErrorKind::Expired => unchanged = middle,
                Err(error) => return Err(error),
            }
        }
        Ok(last)
    }
}

/// For each table that `is_wanted`, a stream that still needs rows which it had lost by `commit`.
pub(in crate::transaction) fn holders(
    store: &Store,
    commit: &Commit,
    is_wanted: impl Fn(TableId) -> bool,
) -> Result<BTreeMap<TableId, String>> {
    let (head, mut holders) = (store.latest()?, BTreeMap::new());
    for stream in head.catalog.streams.values() {
        let Some(position) = stream.position.filter(|it| is_wanted(it.table)) else {
            continue;
        };
        let Some(then) = commit.catalog.tables.get(&position.table) else {
            continue;
        };
        let is_behind = then.dropped.is_some()
            || position.at.commit < then.current.commit
                && match store.snapshot(position.table, then.current) {
                    Ok((snapshot, _)) => snapshot.rows_version != position.rows_version,
                    Err(error) if error.kind() == ErrorKind::Expired => false,
                    Err(error) => return Err(error),
                }
            || !commit
                .catalog
                .table_names()
                .any(|it| it.1 == position.table);
        if is_behind {
            holders.insert(position.table, head.catalog.describe_stream(stream));
        }
    }
    Ok(holders)
}
