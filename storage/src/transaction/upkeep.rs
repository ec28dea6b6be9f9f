//! Carrying out what `maintain` plans: upkeep after writes, COMPACT and RECLUSTER.

use std::sync::Arc;

use super::Transaction;
use crate::cancel::Cancel;
use crate::format::schema::Schema;
use crate::format::segment::Block;
use crate::maintain::plan::{self, Reason, STEP_BLOCKS};
use crate::maintain::{Rewrite, UpkeepReport};
use crate::store::{Edit, Owed, Store};
use crate::{Error, ErrorKind, Result, TableName};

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
        let state = self.table(name)?;
        let rewritten = state
            .all_blocks()
            .and_then(|blocks| self.rewrite(name, choose(blocks, &state.snapshot.schema), cancel));
        rewritten.map_err(|error| match error.kind() {
            ErrorKind::Expired => Error::conflict(name),
            _ => error,
        })
    }

    fn rewrite(
        &self,
        name: &TableName,
        blocks: Vec<Block>,
        cancel: &Cancel,
    ) -> Result<UpkeepReport> {
        if blocks.is_empty() {
            return Ok(UpkeepReport::default());
        }
        let state = self.table(name)?;
        let rewrite = Rewrite::new(&state.files(), &state.snapshot, blocks, cancel)?;
        let (report, version, table) = (
            rewrite.report(),
            state.snapshot.schema.version,
            name.clone(),
        );
        self.change_table(name, move |files, snapshot| {
            let edit = rewrite
                .edit(files, snapshot)?
                .filter(|_| snapshot.schema.version == version);
            files.apply(snapshot, edit.ok_or_else(|| Error::conflict(&table))?)?;
            Ok(true)
        })?;
        Ok(report)
    }
}

/// The steps that one of the `owed` writes pays for, in one commit. Says whether more may be due.
pub(super) fn upkeep_table(store: &Arc<Store>, name: &TableName, owed: &Owed) -> Result<bool> {
    let unindexed: Vec<_> = owed.unindexed_blocks.iter().copied().collect();
    let transaction = Transaction::at_known_head(store)?;
    let mut done = Vec::new();
    let block_rows = u64::from(transaction.table(name)?.snapshot.schema.block_rows());
    let changed_rows = owed.changed_rows;
    // Upkeep may cost a few times what the write did, and so keeps pace with any size of write.
    let steps = 2 + changed_rows / owed.writes.max(1) / (STEP_BLOCKS as u64 / 2 * block_rows);
    for _ in 0..steps {
        let state = transaction.table(name)?;
        let (snapshot, totals) = (&state.snapshot, state.snapshot.totals());
        if plan::needs_no_upkeep(totals) {
            break;
        }
        // Listing every block is left to writes that did as much work themselves.
        let lists_all_blocks = changed_rows >= block_rows / 4
            || done
                .iter()
                .any(|(_, step): &(_, UpkeepReport)| step.rows_written >= block_rows / 4)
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
        done.push((
            reason,
            transaction.rewrite(name, chosen, &Cancel::default())?,
        ));
    }
    let merges_segments = !plan::small_segments(&transaction.table(name)?.snapshot).is_empty();
    if merges_segments {
        transaction.change_table(name, |files, snapshot| {
            let merged_segments = plan::small_segments(snapshot);
            files
                .apply(
                    snapshot,
                    Edit {
                        merged_segments,
                        ..Edit::default()
                    },
                )
                .map(|()| true)
        })?;
    }
    transaction.publish()?;
    let counters = store.metrics.upkeep();
    counters.segment_merges.inc_by(merges_segments.into());
    let is_used_up = done.len() as u64 == steps;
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
