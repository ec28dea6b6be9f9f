//! Stage 8: the next snapshot, and what a write keeps until its commit.

use super::apply::{self, Removal};
use super::intake::Input;
use super::job::Job;
use super::probe::Matches;
use super::tombstones;
use crate::format::paths::Id;
use crate::format::snapshot::{Snapshot, Totals};
use crate::{Result, WriteReport};

/// A write whose input is stored as blocks that no commit names yet. It holds what it needs to be
/// rebased after a lost race.
pub(crate) struct PendingWrite {
    pub(super) job: Job,
    pub(super) input: Input,
    pub(super) matches: Matches,
    /// Whether it keeps its keys on disk; `None` until it has first made a snapshot.
    spills: Option<bool>,
}

/// What a write did to one snapshot.
pub(crate) struct Outcome {
    pub is_changed: bool,
    pub report: WriteReport,
}

impl PendingWrite {
    pub(super) fn new(job: Job, input: Input, matches: Matches) -> Self {
        Self {
            job,
            input,
            matches,
            spills: None,
        }
    }

    /// Turns `snapshot`, in which `removal` was worked out, into the next one.
    pub(super) fn next_snapshot(
        &mut self,
        snapshot: &mut Snapshot,
        mut removal: Removal,
    ) -> Result<Outcome> {
        let (job, input) = (&self.job, &self.input);
        let target = &job.target;
        let winners =
            |job, blocks| apply::without_losers(job, &input.keys, blocks, &removal.losers);
        let appended = winners(job, &input.appended)?;
        let deleted = match &job.tombstones {
            Some(job) => winners(job, &input.tombstones)?,
            None => Vec::new(),
        };
        let mut report = self.report(snapshot, &removal);
        report.blocks_appended = appended.len() as u64;
        job.advance_counter(snapshot, &appended, &deleted)?;
        removal.edit.added.extend(appended);
        removal.tombstones.added.extend(deleted);
        let is_changed = !removal.edit.is_empty() || !removal.tombstones.is_empty();
        if !removal.tombstones.is_empty() {
            tombstones::edit(&target.files, snapshot, removal.tombstones)?;
        }
        if !removal.edit.is_empty() {
            target.files.apply(snapshot, removal.edit)?;
            snapshot.rows_version = target.files.store().new_id();
            snapshot.last_key.clone_from(&target.index_key);
            snapshot.rewritten.extend(removal.rewritten);
            snapshot.moves.add(removal.moves);
        }
        let ([read, written], total) = (target.files.take_io_bytes(), &mut self.input.report);
        total.bytes_read += read;
        total.bytes_written += written;
        (report.bytes_read, report.bytes_written) = (total.bytes_read, total.bytes_written);
        Ok(Outcome { is_changed, report })
    }

    /// The report that [`Self::next_snapshot`] would give.
    pub(super) fn estimate(&self, snapshot: &Snapshot, removal: &Removal) -> WriteReport {
        let mut report = self.report(snapshot, removal);
        report.blocks_appended = (report.rows_added + report.rows_replaced)
            .div_ceil(snapshot.schema.block_rows().into());
        [report.bytes_read, report.bytes_written] = self.job.target.files.take_io_bytes();
        report
    }

    fn report(&self, before: &Snapshot, removal: &Removal) -> WriteReport {
        let Totals {
            blocks, live_rows, ..
        } = before.totals();
        let written = self
            .input
            .report
            .rows_added
            .saturating_sub(removal.losing_rows);
        let replaced = (removal.replacing_rows + self.job.rules.updated_rows())
            .min(written)
            .min(removal.removed_rows);
        let offered = self.input.report.rows_added + self.input.deleting_rows;
        WriteReport {
            rows_added: written - replaced,
            rows_replaced: replaced,
            rows_deleted: removal.removed_rows - replaced,
            rows_ignored: self
                .input
                .report
                .original_row_number
                .saturating_sub(offered)
                + removal.losers.len(),
            table_blocks: blocks,
            table_rows: live_rows,
            original_row_number: self.input.report.original_row_number,
            times: self.input.report.times.clone(),
            ..removal.report.clone()
        }
    }

    /// Keeps a transaction of many writes within the memory limit: past their share, each keeps on
    /// disk what it needs to be rebased.
    pub fn spill(&mut self) -> Result<()> {
        let bytes = self.input.keys.memory_bytes() + self.matches.memory_bytes();
        self.spills = match self.spills {
            None => Some(!self.job.target.files.workspace().may_keep(bytes as u64)),
            decided => decided,
        };
        if self.spills == Some(true) {
            self.matches.forget_found();
            self.input.keys.spill_all(&self.job.target)?;
        }
        Ok(())
    }

    /// Whether the write looked for stored rows, as a plain append does not.
    pub fn is_search(&self) -> bool {
        !self.job.rules.key.is_empty() || self.matches.has_addresses()
    }

    /// Blocks whose keys had to be read whole, for want of any key index.
    pub fn unindexed_blocks(&self) -> Vec<Id> {
        self.matches.unindexed_blocks()
    }
}
