//! Carrying out what `maintain` plans: upkeep after writes, COMPACT and RECLUSTER.

use std::sync::Arc;

use super::{TableState, Transaction};
use crate::cancel::Cancel;
use crate::format::schema::Schema;
use crate::format::segment::Block;
use crate::format::snapshot::{Nested, Snapshot};
use crate::maintain::plan::{self, Reason, STEP_BLOCKS};
use crate::maintain::{Rewrite, UpkeepReport};
use crate::store::{Edit, Owed, Store, TableFiles};
use crate::{Error, ErrorKind, Result, TableName};

/// The blocks of a table's rows, or else those of a snapshot that is nested in it.
type Part = Option<Nested>;

fn parts() -> impl Iterator<Item = Part> {
    [None].into_iter().chain(Nested::ALL.map(Some))
}

impl Transaction {
    /// Rewrites the blocks that are masked or not of full size as full ones.
    pub fn compact(&self, name: &TableName, cancel: &Cancel) -> Result<UpkeepReport> {
        self.reorganize(name, cancel, plan::to_compact)
    }

    /// Rewrites blocks until all but the last are full and none overlap.
    pub fn recluster(&self, name: &TableName, cancel: &Cancel) -> Result<UpkeepReport> {
        if self.table(name)?.snapshot.schema.cluster_key().is_empty() {
            return Err(Error::invalid(format!(
                "table {name} has no cluster key or primary key to sort by: give it one with ALTER TABLE … CLUSTER BY"
            )));
        }
        self.reorganize(name, cancel, plan::to_recluster)
    }

    fn reorganize(
        &self,
        name: &TableName,
        cancel: &Cancel,
        choose: fn(Vec<Block>, &Schema) -> Vec<Block>,
    ) -> Result<UpkeepReport> {
        let mut total = UpkeepReport::default();
        for part in parts() {
            let Some(state) = self.part(name, part)? else {
                continue;
            };
            let rewritten = state.all_blocks().and_then(|blocks| {
                self.rewrite(&state, part, choose(blocks, &state.snapshot.schema), cancel)
            });
            let report = rewritten.map_err(|error| match error.kind() {
                ErrorKind::Expired => Error::conflict(name),
                _ => error,
            })?;
            total.blocks_read += report.blocks_read;
            total.blocks_written += report.blocks_written;
            total.rows_written += report.rows_written;
        }
        Ok(total)
    }

    /// `state` is that `part` of its table.
    pub(super) fn rewrite(
        &self,
        state: &TableState,
        part: Part,
        blocks: Vec<Block>,
        cancel: &Cancel,
    ) -> Result<UpkeepReport> {
        if blocks.is_empty() {
            return Ok(UpkeepReport::default());
        }
        let mut rewrite = Rewrite::new(&state.files(), &state.snapshot, blocks, cancel)?;
        let (report, version) = (rewrite.report(), state.snapshot.schema.version);
        self.edit_part(state.name(), part, move |files, snapshot| {
            match snapshot.schema.version == version {
                true => rewrite.edit(files, snapshot),
                false => Ok(None),
            }
        })?;
        Ok(report)
    }

    /// `None` if the table has no such part.
    fn part(&self, name: &TableName, part: Part) -> Result<Option<TableState>> {
        let state = self.table(name)?;
        let Some(nested) = part else {
            return Ok(Some(state));
        };
        let snapshot = state.snapshot.nested(nested).cloned();
        Ok(snapshot.map(|snapshot| TableState { snapshot, ..state }))
    }

    /// It is a conflict if the part has gone, or if `edit` gives none.
    fn edit_part(
        &self,
        name: &TableName,
        part: Part,
        mut edit: impl FnMut(&TableFiles, &Snapshot) -> Result<Option<Edit>> + Send + 'static,
    ) -> Result<()> {
        let table = name.clone();
        self.change_table(name, move |files, snapshot| {
            let snapshot = match part {
                Some(nested) => snapshot.nested_mut(nested).as_mut().map(Arc::make_mut),
                None => Some(snapshot),
            };
            let snapshot = snapshot.ok_or_else(|| Error::conflict(&table))?;
            let edit = edit(files, snapshot)?.ok_or_else(|| Error::conflict(&table))?;
            snapshot.moves.rows += edit.added_rows();
            files.apply(snapshot, edit).map(|()| true)
        })
    }
}

/// The steps that one of the `owed` writes pays for, in one commit. Says whether more may be due.
pub(super) fn upkeep_table(store: &Arc<Store>, name: &TableName, owed: &Owed) -> Result<bool> {
    let transaction = Transaction::at_known_head(store)?;
    transaction.open_view_tables();
    let block_rows = u64::from(transaction.table(name)?.snapshot.schema.block_rows());
    // Upkeep may cost a few times what the write did, and so keeps pace with any size of write.
    let steps = 2 + owed.changed_rows / owed.writes.max(1) / (STEP_BLOCKS as u64 / 2 * block_rows);
    let (mut done, mut is_used_up, mut segment_merges) = (Vec::new(), false, 0);
    for part in parts() {
        let taken = take_steps(&transaction, name, part, owed, steps)?;
        is_used_up |= taken.len() as u64 == steps;
        done.extend(taken);
        let state = transaction.part(name, part)?;
        if state.is_some_and(|state| !plan::small_segments(&state.snapshot).is_empty()) {
            segment_merges += 1;
            transaction.edit_part(name, part, |_, snapshot| {
                Ok(Some(Edit {
                    merged_segments: plan::small_segments(snapshot),
                    ..Edit::default()
                }))
            })?;
        }
    }
    transaction.publish()?;
    let counters = store.metrics.upkeep();
    counters.segment_merges.inc_by(segment_merges);
    for (reason, step) in done {
        match reason {
            Reason::Merge => counters.merges.inc(),
            Reason::Fold => counters.folds.inc(),
            Reason::Recluster => counters.reclusters.inc(),
            Reason::Reindex => counters.reindexes.inc(),
        }
        counters.blocks_read.inc_by(step.blocks_read);
        counters.blocks_written.inc_by(step.blocks_written);
        counters.rows_written.inc_by(step.rows_written);
    }
    Ok(is_used_up)
}

/// Rewrites blocks of one part while any are due, at most `steps` times.
fn take_steps(
    transaction: &Transaction,
    name: &TableName,
    part: Part,
    owed: &Owed,
    steps: u64,
) -> Result<Vec<(Reason, UpkeepReport)>> {
    let unindexed = owed.unindexed_blocks.iter().filter(|_| part.is_none());
    let unindexed: Vec<_> = unindexed.copied().collect();
    let mut done: Vec<(Reason, UpkeepReport)> = Vec::new();
    while (done.len() as u64) < steps
        && let Some(state) = transaction.part(name, part)?
    {
        let (snapshot, totals) = (&state.snapshot, state.snapshot.totals());
        if plan::needs_no_upkeep(totals) {
            break;
        }
        // Listing every block is left to writes that did as much work themselves.
        let many_rows = u64::from(snapshot.schema.block_rows()) / 4;
        let lists_all_blocks = owed.changed_rows >= many_rows
            || done.iter().any(|(_, step)| step.rows_written >= many_rows)
            || !unindexed.is_empty()
            || plan::needs_all_blocks(totals, snapshot);
        let blocks = if lists_all_blocks {
            state.all_blocks()?
        } else {
            snapshot.loose.clone()
        };
        let Some((reason, chosen)) = plan::next_step(&blocks, totals, &snapshot.schema, &unindexed)
        else {
            break;
        };
        let step = transaction.rewrite(&state, part, chosen, &Cancel::default())?;
        done.push((reason, step));
    }
    Ok(done)
}
