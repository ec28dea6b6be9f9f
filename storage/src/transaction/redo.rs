//! Finishing a large statement that others' writes have overtaken, without running it again.
//!
//! It works for a statement that treats each stored row, or each key, on its own. What it made of
//! the rows that others have since removed is taken out of its new blocks, and it is run on the rows
//! that they have added. A second round, during which the others wait, covers the time of the first.

use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use roaring::RoaringTreemap;

use super::draft::{Draft, Written};
use super::{TableState, Transaction, reads};
use crate::format::paths::TableId;
use crate::format::schema::Column;
use crate::format::snapshot::Snapshot;
use crate::maintain::Rewrite;
use crate::replace::{Change, WriteRequest, tombstones};
use crate::scan::{BlockRows, Difference, count_rows};
use crate::store::{Footprint, TableFiles};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName, WriteReport};

/// More rounds than this mean that the others do not wait.
const MAX_ROUNDS: usize = 8;

/// Some rows for a statement to run on once more.
pub struct Redo<'a> {
    /// The table, whose scans give only those rows.
    pub rows: TableState,
    /// Likewise the rows of the other half of this round: those that took their place, or whose
    /// place they took.
    pub counterpart: TableState,
    transaction: &'a Transaction,
    /// Set if the rows are gone, so that what the statement makes of them is withdrawn.
    undoing: Option<&'a Mutex<Work>>,
}

/// All that the statement has done to the table, as one exchange of blocks.
#[derive(Clone)]
struct Work {
    rewrite: Rewrite,
    /// The snapshot that it started from, and the one that it made.
    before: Arc<Snapshot>,
    after: Arc<Snapshot>,
    /// The addresses of the gone rows that it had removed.
    consumed: RoaringTreemap,
    written: Written,
}

impl Redo<'_> {
    /// Takes the place of [`Transaction::write`]. The columns at `generated` get their values by
    /// chance, whatever the stored row.
    pub fn write(
        &self,
        request: &WriteRequest,
        generated: &[usize],
        changes: &mut dyn Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let Some(work) = self.undoing else {
            return self.transaction.write(self.rows.name(), request, changes);
        };
        let work = &mut *lock(work);
        let schema = work.after.schema.clone();
        let compared = schema.columns.iter().enumerate();
        let (positions, columns): (Vec<_>, Vec<Column>) = compared
            .filter(|(position, _)| !generated.contains(position))
            .map(|(position, column)| (position, column.clone()))
            .unzip();
        let (mut removed, mut added) = (RoaringTreemap::new(), 0);
        let mut values_of = |change: Result<Change>| -> Result<Option<Vec<ArrayRef>>> {
            let Change { rows, remove, .. } = change?;
            request.cancel.check()?;
            removed.extend(remove.iter().flatten().flatten());
            added += rows.as_ref().map_or(0, |rows| rows.num_rows() as u64);
            let conformed = rows.map(|rows| {
                let columns = positions.iter().zip(&columns);
                columns
                    .map(|(&position, column)| column.conform(rows.column(position)))
                    .collect()
            });
            conformed.transpose()
        };
        let values = changes.filter_map(|change| values_of(change).transpose());
        if !(work.rewrite).withdraw(&self.rows.files(), &work.after, &columns, values)? {
            return Err(Error::conflict(self.rows.name()));
        }
        let replaced = request
            .updated_rows
            .load(std::sync::atomic::Ordering::Relaxed);
        let undone = WriteReport {
            rows_added: added.saturating_sub(replaced),
            rows_replaced: replaced,
            rows_deleted: removed.len().saturating_sub(replaced),
            ..WriteReport::default()
        };
        combine(&mut work.written.report, &undone, u64::saturating_sub);
        work.consumed |= removed;
        Ok(undone)
    }
}

impl Transaction {
    /// Brings a transaction of one large write up to date. If others have changed rows of `name`
    /// that it read, `statement` is run on the difference, and the counts of the whole are given.
    ///
    /// The statement must give the same rows each time, and read `name` only for the rows that it
    /// changes. If it writes no rows by address, it must rewrite them all. Where that does not hold,
    /// it returns an error; like any other here, that is a conflict, and the next run has a turn.
    pub fn redo_difference(
        &self,
        name: &TableName,
        mut statement: impl FnMut(&Redo<'_>) -> Result<()>,
    ) -> Result<Option<WriteReport>> {
        if self.has_deferred_write() || !self.draft().is_changed() {
            return Ok(None);
        }
        let (ran_until_us, table) = (self.store().clock.now_us(), self.draft().table_id(name)?);
        let (mut written, mut report) = (Footprint::default(), None);
        written.add(table, None);
        for _ in 0..MAX_ROUNDS {
            match self.refresh() {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                refreshed => return refreshed.map(|()| report),
            }
            match self.redo_once(name, table, &mut statement) {
                Ok(total) => report = Some(total),
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                // If the statement is at fault, its next run says so.
                Err(_) => break,
            }
            self.store().metrics.commit().differences_redone.inc();
            self.workspace.sync_if_large()?;
            self.take_turn(written.clone(), true)?;
        }
        written.extend(&self.reads.footprint());
        self.lose_run(written, ran_until_us)?;
        Err(Error::conflict(name))
    }

    fn redo_once(
        &self,
        name: &TableName,
        table: TableId,
        statement: &mut dyn FnMut(&Redo<'_>) -> Result<()>,
    ) -> Result<WriteReport> {
        let conflict = || Error::conflict(name);
        let own = self.draft();
        let then = Draft::new(self.workspace.clone(), own.base.clone());
        let now = Draft::new(self.workspace.clone(), self.store().latest()?);
        self.reads.check(&then, &now, Some(table))?;
        if own.writes.len() != 1 || own.changed_tables() != [table] || own.is_catalog_changed() {
            return Err(conflict());
        }
        let (files, work) = (then.files(table), Work::of(&own, table)?);
        let (old, new) = (then.state(name)?, now.state(name)?);
        if !work.fits(&files, &new.snapshot)? {
            return Err(conflict());
        }
        let Difference { gone, new: added } =
            Difference::between(&files, &old.snapshot, &new.snapshot)?;
        let (gone, added) = (old.only(gone), new.clone().only(added));

        let work = Mutex::new(work);
        statement(&Redo {
            rows: gone.clone(),
            counterpart: added.clone(),
            transaction: self,
            undoing: Some(&work),
        })?;
        let mut work = lock(&work).clone();
        if !work.move_to(&files, &new.snapshot)? {
            return Err(conflict());
        }
        // What the statement read just now, it read in the old commit.
        (self.reads).advance(&self.reads.check(&then, &now, Some(table))?);
        self.note_read(&new);
        self.start_over_with(now.clone(), name, work.clone())?;

        // The new rows have other addresses now. A table that is redefined no longer has them.
        let rows = match work.redefines() {
            true => added,
            false => TableState {
                only: added.only,
                ..self.table(name)?
            },
        };
        statement(&Redo {
            rows,
            counterpart: gone,
            transaction: self,
            undoing: None,
        })?;
        let work = Work::of(&self.draft(), table)?;
        // This run may have inserted a key that others had deleted, and so removed its tombstone.
        if !work.fits(&now.files(table), &new.snapshot)? {
            return Err(conflict());
        }
        let report = work.written.report.clone();
        self.start_over_with(now, name, work)?;
        Ok(report)
    }

    /// Makes `work` the only step, on `base`.
    fn start_over_with(&self, base: Draft, name: &TableName, mut work: Work) -> Result<()> {
        self.restart_at(base);
        let table = name.clone();
        self.run_on_table(name, None, move |files, snapshot| {
            match work.apply(files, snapshot)? {
                true => Ok((true, Some(work.written.clone()))),
                false => Err(Error::conflict(&table)),
            }
        })
    }
}

impl Work {
    fn of(draft: &Draft, table: TableId) -> Result<Self> {
        let base = Draft::new(draft.workspace.clone(), draft.base.clone());
        let (before, after) = (base.snapshot(table)?, draft.snapshot(table)?);
        let mut writes = draft.writes.iter();
        let none = || Error::internal("there is no write to redo");
        let mut written = writes.next().ok_or_else(none)?.clone();
        for later in writes {
            combine(&mut written.report, &later.report, u64::saturating_add);
            written.wants_upkeep |= later.wants_upkeep;
        }
        // Generated AUTO_INCREMENT values hold only together with their write's claim on them.
        if before.counter.after(None, after.counter.last) != Some(after.counter) {
            return Err(Error::conflict(&written.table));
        }
        Ok(Self {
            rewrite: Rewrite::between(&base.files(table), &before, &after)?,
            before,
            after,
            consumed: RoaringTreemap::new(),
            written,
        })
    }

    fn redefines(&self) -> bool {
        self.before.schema.version != self.after.schema.version
    }

    /// Whether nothing but rows stands between this work and `now`.
    fn fits(&self, files: &TableFiles, now: &Snapshot) -> Result<bool> {
        let has_same_tombstones = |other| match reads::tombstones(&self.before, other) {
            Some([before, other]) => {
                Difference::between(files, &before, &other).map(|it| it.is_empty())
            }
            None => Ok(true),
        };
        // A row that the statement inserts may have lost to a new tombstone.
        let inserts = self.written.report.rows_added + self.written.report.rows_ignored > 0;
        Ok(now.schema.version == self.before.schema.version
            && now.counter.epoch == self.after.counter.epoch
            && (self.redefines()
                || has_same_tombstones(&self.after)? && (!inserts || has_same_tombstones(now)?)))
    }

    /// Once the statement's rows for those that are gone have been withdrawn, withdraws the gone rows
    /// that it only copied when it rewrote their blocks.
    fn move_to(&mut self, files: &TableFiles, now: &Snapshot) -> Result<bool> {
        let mut copied = self.rewrite.forgo_lost(files, now)?;
        if self.redefines() {
            return Ok(true);
        }
        let lost_rows = count_rows(&copied);
        for (address, rows) in self.consumed.bitmaps() {
            let is_there = |block: &&mut BlockRows| block.placed.place.address() == address;
            if let Some(block) = copied.iter_mut().find(is_there) {
                block.rows -= rows;
            }
        }
        let columns = &now.schema.columns;
        let values = copied.iter().flat_map(|rows| rows.read(files, columns));
        Ok(count_rows(&copied) + self.consumed.len() == lost_rows
            && self.rewrite.withdraw(files, now, columns, values)?)
    }

    fn apply(&mut self, files: &TableFiles, snapshot: &mut Snapshot) -> Result<bool> {
        let (after, version) = (self.after.clone(), files.store().new_id());
        if snapshot.schema.version != self.before.schema.version {
            return Ok(false);
        }
        if self.redefines() {
            let kept = tombstones::altered(&self.written.table, snapshot, &after.schema, true)?;
            snapshot.clear(version);
            (snapshot.schema, snapshot.tombstones) = (after.schema.clone(), kept);
            snapshot.last_key.clone_from(&after.last_key);
            files.apply(snapshot, self.rewrite.additions(files)?)?;
        } else if let Some(edit) = self.rewrite.edit(files, snapshot)? {
            files.apply(snapshot, edit)?;
        } else {
            return Ok(false);
        }
        snapshot.rows_version = version;
        let counter = snapshot.counter.after(None, after.counter.last);
        snapshot.counter = counter.unwrap_or(snapshot.counter);
        snapshot.rewritten.extend(&after.rewritten);
        if let Some((statement, _)) = after.writes.first() {
            (snapshot.writes).push((statement.clone(), self.written.report.clone()));
        }
        Ok(true)
    }
}

/// Combines the counts of rows. Those of the stages stay the first run's.
fn combine(total: &mut WriteReport, part: &WriteReport, with: fn(u64, u64) -> u64) {
    total.rows_added = with(total.rows_added, part.rows_added);
    total.rows_replaced = with(total.rows_replaced, part.rows_replaced);
    total.rows_deleted = with(total.rows_deleted, part.rows_deleted);
}
