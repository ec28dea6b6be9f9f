//! Updates that are given only the columns that they change.

use std::time::Instant;

use super::draft::Written;
use super::{TableState, Transaction};
use crate::replace::overlay::{self, Overlays};
use crate::replace::{Change, WriteRequest};
use crate::{Error, Result, TableName, WriteReport};

impl TableState {
    /// Whether [`Transaction::update_columns`] takes the columns at these ascending positions: a few
    /// of a wide table, on which no row's place depends.
    pub fn can_update_columns(&self, positions: &[usize]) -> bool {
        overlay::allows(&self.snapshot, positions)
    }

    /// A change for [`Transaction::update_columns`] as one for [`Transaction::write`].
    pub fn with_other_columns(&self, positions: &[usize], change: Change) -> Result<Change> {
        overlay::with_other_columns(&self.files(), &self.snapshot, positions, change)
    }
}

impl Transaction {
    /// Like [`Self::write`], where each change removes rows by address and has, for each of them,
    /// the new values of the columns at `positions`.
    ///
    /// The commit may fail with a conflict if others so much as move one of the rows.
    pub fn update_columns(
        &self,
        name: &TableName,
        request: &WriteRequest,
        positions: &[usize],
        changes: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        self.require_writable(name)?;
        let (started, state) = (Instant::now(), self.table(name)?);
        if !state.can_update_columns(positions) {
            let message = format!("table {name} cannot update these columns without the others");
            return Err(Error::invalid(message));
        }
        let (mut overlays, mut changes) = (
            Overlays::new(state.job(request)?, positions),
            changes.fuse(),
        );
        let mut next = overlays.gather(&mut changes)?;
        if self.is_long() || !overlays.pay_for(&state.snapshot, &next)? {
            let all = next.into_iter().map(Ok).chain(changes);
            let mut rows = all.map(|change| state.with_other_columns(positions, change?));
            return self.write(name, request, &mut rows);
        }
        while !next.is_empty() {
            overlays.add(&state.snapshot, &next)?;
            next.clear();
            next = overlays.gather(&mut changes)?;
        }
        request.cancel.check()?;
        let (table, statement) = (name.clone(), request.statement.clone());
        let (wants_upkeep, elapsed) = (request.settings.auto_upkeep, started.elapsed());
        self.run_on_table(name, None, move |files, snapshot| {
            let mut report = overlays.next_snapshot(files, snapshot)?;
            report.times.before_commit = elapsed;
            snapshot.writes.push((statement.clone(), report.clone()));
            let written = Written {
                table: table.clone(),
                report,
                is_search: true,
                wants_upkeep,
                unindexed_blocks: Vec::new(),
                key_outcomes: Default::default(),
            };
            Ok((true, Some(written)))
        })?;
        self.last_report()
    }
}
