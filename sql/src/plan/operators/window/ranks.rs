//! `row_number`, `rank` and `dense_rank`, for a whole batch at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::error::Result;
use datafusion::physical_plan::WindowExpr;

use super::peers::Changes;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rank {
    Row,
    WithGaps,
    Dense,
}

pub(super) struct Ranks {
    rank: Rank,
    changes: Changes,
    /// Of the open partition.
    rows: u64,
    last: u64,
}

impl Ranks {
    pub(super) fn new(rank: Rank, expr: &dyn WindowExpr) -> Self {
        let keys = expr.order_by().iter().filter(|_| rank != Rank::Row);
        Self {
            rank,
            changes: Changes::new(keys.map(|key| key.expr.clone()).collect()),
            rows: 0,
            last: 0,
        }
    }

    /// The values of the next rows. New partitions begin at `starts`, which ascend.
    pub(super) fn of(
        &mut self,
        batch: &RecordBatch,
        starts: impl Iterator<Item = usize>,
    ) -> Result<ArrayRef> {
        let mut starts = starts.peekable();
        let mut changes = self.changes.starts(batch)?.into_iter().peekable();
        let values = (0..batch.num_rows()).map(|row| {
            if starts.next_if_eq(&row).is_some() {
                (self.rows, self.last) = (0, 0);
            }
            let is_new = changes.next_if_eq(&row).is_some() || self.rows == 0;
            self.rows += 1;
            self.last = match self.rank {
                Rank::Row => self.rows,
                Rank::WithGaps if is_new => self.rows,
                Rank::Dense if is_new => self.last + 1,
                _ => self.last,
            };
            self.last
        });
        Ok(Arc::new(UInt64Array::from_iter_values(values)))
    }
}
