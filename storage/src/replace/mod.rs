//! The one write path. REPLACE, INSERT, DELETE, UPDATE and MERGE all pass through these stages.
//!
//! [`Prepared::new`] sorts the input and appends it as blocks, beside a first search for matches.
//! [`Prepared::apply_to`] gives the next snapshot. After a lost race it runs again on the
//! winner's snapshot, and repeats only the work on blocks that changed.

mod apply;
mod chunk;
mod fates;
mod handover;
mod input;
mod intake;
mod partition;
mod probe;
mod range_pruning;
mod request;
mod sort;
mod table_pruning;

use std::sync::Arc;

pub(crate) use fates::{Fate, Fates, key_hashes};
pub(crate) use input::Purpose;
pub use request::{Change, WriteMode, WriteRequest};

use self::apply::Applied;
use self::chunk::Chunks;
use self::input::Rules;
use self::intake::Intake;
use self::probe::Matches;
use crate::format::paths::Id;
use crate::format::segment::Block;
use crate::format::snapshot::{Snapshot, Totals};
use crate::keys::Value;
use crate::report::timed;
use crate::store::TableFiles;
use crate::write::Target;
use crate::{ErrorKind, Result, TableName, WriteReport};

/// A write whose input is stored as blocks, and which no commit names yet.
pub(crate) struct Prepared {
    rules: Arc<Rules>,
    target: Target,
    /// The input's keys.
    chunks: Chunks,
    appended: Vec<Block>,
    /// Input rows that won their key and only delete it.
    deleting_rows: u64,
    matches: Matches,
    /// The counts that no snapshot changes, and the time so far.
    report: WriteReport,
    /// The result for one snapshot, worked out while appending.
    early: Option<(Id, Applied)>,
    /// Whether its keys are kept on disk; `None` until it is first applied.
    is_set_aside: Option<bool>,
}

impl Prepared {
    pub fn new(
        name: &TableName,
        files: TableFiles,
        snapshot: &Snapshot,
        request: &WriteRequest,
        changes: &mut dyn Iterator<Item = Result<Change>>,
        purpose: Purpose,
    ) -> Result<Self> {
        let rules = Arc::new(Rules::new(name, snapshot, request, purpose)?);
        let mut write = Self::empty(rules.clone(), files, snapshot, request)?;
        let target = write.target.clone();
        Intake::new(&rules, &target, snapshot, &mut write).read(changes)?;
        Ok(write)
    }

    fn empty(
        rules: Arc<Rules>,
        files: TableFiles,
        snapshot: &Snapshot,
        request: &WriteRequest,
    ) -> Result<Self> {
        let index_key = if rules.key.is_empty() {
            snapshot.index_key()
        } else {
            &rules.key
        };
        let target = Target::new(files, &snapshot.schema, index_key, &request.cancel)?;
        Ok(Self {
            rules,
            target,
            chunks: Chunks::default(),
            appended: Vec::new(),
            deleting_rows: 0,
            matches: Matches::default(),
            report: WriteReport::default(),
            early: None,
            is_set_aside: None,
        })
    }

    fn search_early(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.rules.hands_over {
            return self.find_matches(snapshot).map(drop);
        }
        match self.remove_matches(snapshot) {
            // The caller moves to a newer snapshot, and keeps the appended blocks.
            Err(error) if error.kind() == ErrorKind::Expired => {}
            applied => self.early = Some((snapshot.id, applied?)),
        }
        Ok(())
    }

    /// Stages 2 to 7: from the input's keys to the blocks dropped, rewritten and masked.
    fn remove_matches(&mut self, snapshot: &Snapshot) -> Result<Applied> {
        let report = self.find_matches(snapshot)?;
        let (touched, input_rows) = (self.matches.in_order(), self.report.original_row_number);
        timed(&mut self.report.times.apply, || {
            apply::apply(&self.rules, &self.target, touched, input_rows, report)
        })
    }

    /// Stages 2 to 6.
    fn find_matches(&mut self, snapshot: &Snapshot) -> Result<WriteReport> {
        let (rules, target) = (&*self.rules, &self.target);
        let mut report = WriteReport::default();
        let mut search = self.matches.begin(&target.files, snapshot, rules)?;
        for number in 0..self.chunks.len() {
            let chunk = self.chunks.get(rules, number)?;
            let candidates = timed(&mut self.report.times.prune, || {
                let rows = table_pruning::rows_within_table(&chunk, snapshot);
                let partitions = partition::split(&chunk, &rows, target.pool());
                report.row_number_after_table_level_pruning += rows.len() as u64;
                report.partition_number += partitions.len() as u64;
                range_pruning::overlapping_blocks(&target.files, snapshot, &chunk, &partitions)
            })?;
            timed(&mut self.report.times.probe, || {
                search.probe(rules, target, number, &chunk, candidates)
            })?;
        }
        search.finish();
        Ok(report)
    }

    fn applied_to(&mut self, snapshot: &Snapshot) -> Result<Applied> {
        match self.early.take() {
            Some((id, applied)) if id == snapshot.id => Ok(applied),
            _ => self.remove_matches(snapshot),
        }
    }

    /// Stage 8: turns `snapshot` into the next one. Says whether it changed, and what was done.
    pub fn apply_to(
        &mut self,
        files: &TableFiles,
        snapshot: &mut Snapshot,
    ) -> Result<(bool, WriteReport)> {
        if snapshot.schema.version != self.target.schema.version {
            return Err(self.rules.conflict());
        }
        // Before the search, which would take a value of another process for a repeated key.
        self.advance_counter(snapshot, &[])?;
        self.target.files.follow(files);
        let mut applied = self.applied_to(snapshot)?;
        let appended = apply::without_losers(
            &self.rules,
            &self.target,
            &self.chunks,
            &self.appended,
            &applied.losers,
        )?;
        let mut report = self.report(snapshot, &applied);
        report.blocks_appended = appended.len() as u64;
        self.advance_counter(snapshot, &appended)?;
        applied.edit.added.extend(appended);
        let is_changed = !applied.edit.is_empty();
        if is_changed {
            self.target.files.apply(snapshot, applied.edit)?;
            snapshot.rows_version = self.target.files.store().new_id();
            snapshot.last_key.clone_from(&self.target.index_key);
            snapshot.rewritten.extend(applied.rewritten);
        }
        let [read, written] = self.target.files.take_traffic();
        self.report.bytes_read += read;
        self.report.bytes_written += written;
        (report.bytes_read, report.bytes_written) =
            (self.report.bytes_read, self.report.bytes_written);
        Ok((is_changed, report))
    }

    /// Takes the AUTO_INCREMENT counter past the values in `appended`.
    fn advance_counter(&self, snapshot: &mut Snapshot, appended: &[Block]) -> Result<()> {
        let Some(column) = self.rules.schema.auto_increment_column() else {
            return Ok(());
        };
        let highest = |block: &Block| match block.meta.bounds.of(column.id)?.range {
            Some((_, Value::Integer(highest))) => u64::try_from(highest).ok(),
            _ => None,
        };
        let highest = appended.iter().filter_map(highest).max().unwrap_or(0);
        let after = snapshot
            .counter
            .after(self.rules.generated.claim(), highest);
        snapshot.counter = after.ok_or_else(|| self.rules.conflict())?;
        Ok(())
    }

    /// Keeps a transaction of many writes within the memory limit: past their share, each keeps on
    /// disk what it needs to be applied again.
    pub fn set_aside(&mut self) -> Result<()> {
        let bytes = self.chunks.memory_bytes() + self.matches.memory_bytes();
        self.is_set_aside = match self.is_set_aside {
            None => Some(!self.target.files.workspace().may_keep(bytes as u64)),
            decided => decided,
        };
        if self.is_set_aside == Some(true) {
            self.matches.forget_found();
            self.chunks.spill_all(&self.target)?;
        }
        Ok(())
    }

    /// What [`Self::apply_to`] would do.
    pub fn explain(&mut self, snapshot: &Snapshot) -> Result<WriteReport> {
        let applied = self.applied_to(snapshot)?;
        let mut report = self.report(snapshot, &applied);
        report.blocks_appended = (report.rows_added + report.rows_replaced)
            .div_ceil(snapshot.schema.block_rows().into());
        [report.bytes_read, report.bytes_written] = self.target.files.take_traffic();
        Ok(report)
    }

    fn report(&self, before: &Snapshot, applied: &Applied) -> WriteReport {
        let Totals {
            blocks, live_rows, ..
        } = before.totals();
        let written = self.report.rows_added.saturating_sub(applied.losing_rows);
        let replaced = (applied.replacing_rows + self.rules.updated_rows())
            .min(written)
            .min(applied.removed_rows);
        let offered = self.report.rows_added + self.deleting_rows;
        WriteReport {
            rows_added: written - replaced,
            rows_replaced: replaced,
            rows_deleted: applied.removed_rows - replaced,
            rows_ignored: self.report.original_row_number.saturating_sub(offered)
                + applied.losers.len(),
            table_blocks: blocks,
            table_rows: live_rows,
            original_row_number: self.report.original_row_number,
            times: self.report.times.clone(),
            ..applied.report.clone()
        }
    }

    /// Whether the write looked for stored rows, as a plain append does not.
    pub fn is_search(&self) -> bool {
        !self.rules.key.is_empty() || self.matches.has_addresses()
    }

    /// Blocks whose keys had to be read whole, for want of any key index.
    pub fn unindexed_blocks(&self) -> Vec<Id> {
        self.matches.unindexed_blocks()
    }
}
