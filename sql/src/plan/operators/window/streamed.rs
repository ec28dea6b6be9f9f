//! A function that DataFusion can evaluate as the rows of a partition arrive.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, WindowEvalContext,
};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::spill::get_record_batch_memory_size;

use crate::memory::trimmed;

/// Each map has one entry, for the one partition.
#[derive(Default)]
pub(super) struct Streamed {
    rows: PartitionBatches,
    states: PartitionWindowAggStates,
}

impl Streamed {
    /// Takes the next rows, and gives the next values, which may lag behind until the last.
    pub(super) fn values(
        &mut self,
        expr: &dyn WindowExpr,
        rows: &RecordBatch,
        is_last: bool,
    ) -> Result<ArrayRef> {
        let held = self.rows.entry(Vec::new());
        let held = held.or_insert_with(|| PartitionBatchState::new(rows.schema()));
        held.record_batch = concat_batches(rows.schema_ref(), [&held.record_batch, rows])?;
        held.n_rows_received += rows.num_rows();
        held.is_end = is_last;
        expr.evaluate_stateful(&self.rows, &mut self.states, &WindowEvalContext::default())?;
        let (Some((_, held)), Some((_, function))) =
            (self.rows.first_mut(), self.states.first_mut())
        else {
            return internal_err!("{} has lost its state", expr.name());
        };
        let state = &mut function.state;
        let done = (state.window_frame_range.start).min(state.last_calculated_index);
        if done > 0 && !is_last {
            // Otherwise the row that is left would keep the text of all before it alive.
            let left = held.record_batch.num_rows() - done;
            held.record_batch = trimmed(&held.record_batch.slice(done, left))?;
            state.prune_state(done);
        }
        let none = state.out_col.slice(0, 0);
        Ok(std::mem::replace(&mut state.out_col, none))
    }

    pub(super) fn held_bytes(&self) -> usize {
        let held = self.rows.values().map(|held| &held.record_batch);
        // The next rows are joined to a copy of them.
        2 * held.map(get_record_batch_memory_size).sum::<usize>()
    }
}
