//! Finds the runs of rows that have equal keys, across batches.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortColumn, concat};
use datafusion::common::utils::evaluate_partition_ranges;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::WindowExpr;

use super::spool::Spool;

/// Sees each batch in turn.
pub(super) struct Changes {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// The keys of the last row so far.
    last: Option<Vec<ArrayRef>>,
}

impl Changes {
    pub(super) fn new(keys: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self { keys, last: None }
    }

    /// The rows whose keys differ from those of the row before. The very first is not among them.
    pub(super) fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let rows = batch.num_rows();
        if rows == 0 || self.keys.is_empty() {
            return Ok(Vec::new());
        }
        let keys = (self.keys.iter()).map(|key| key.evaluate(batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let row = |row| keys.iter().map(|key| key.slice(row, 1)).collect();
        let before: Vec<_> = self.last.replace(row(rows - 1)).unwrap_or_else(|| row(0));
        let column = |(before, key): (&ArrayRef, &ArrayRef)| {
            let (values, options) = (concat(&[before, key])?, None);
            Ok(SortColumn { values, options })
        };
        let columns = before.iter().zip(&keys).map(column);
        let runs = evaluate_partition_ranges(rows + 1, &columns.collect::<Result<Vec<_>>>()?)?;
        Ok(runs.iter().skip(1).map(|run| run.start - 1).collect())
    }
}

/// The rows of a partition that the window's ORDER BY does not tell apart.
pub(super) struct Peers {
    spool: Arc<Spool>,
    changes: Changes,
    /// How many batches and rows it has read.
    batches: usize,
    rows: usize,
    /// Where the runs after `current` start, as far as it has read.
    starts: VecDeque<usize>,
    current: Range<usize>,
}

impl Peers {
    pub(super) fn new(expr: &dyn WindowExpr, spool: Arc<Spool>) -> Self {
        let keys: Vec<_> = expr.order_by().iter().map(|key| key.expr.clone()).collect();
        Self {
            current: 0..if keys.is_empty() { spool.rows() } else { 0 },
            changes: Changes::new(keys),
            spool,
            batches: 0,
            rows: 0,
            starts: VecDeque::new(),
        }
    }

    /// The peers of `row`, itself included. Rows must be asked for in order.
    pub(super) fn of(&mut self, row: usize) -> Result<Range<usize>> {
        while self.current.end <= row {
            while self.starts.is_empty() && self.batches < self.spool.batch_count() {
                let batch = self.spool.batch(self.batches)?;
                let starts = self.changes.starts(&batch)?;
                (self.starts).extend(starts.iter().map(|start| self.rows + start));
                self.batches += 1;
                self.rows += batch.num_rows();
            }
            self.current = self.current.end..self.starts.pop_front().unwrap_or(self.rows);
        }
        Ok(self.current.clone())
    }
}
