//! The rows of one partition: in memory while the pool allows, and otherwise in a file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::spill::get_record_batch_memory_size;

use crate::error::check_cancel;
use crate::memory::{BatchFile, Extent, trimmed};

pub(super) struct Spool {
    /// Once there is a file, all batches are in it.
    spilled: Vec<Extent>,
    held: Vec<RecordBatch>,
    /// For each batch, the rows up to its end.
    ends: Vec<usize>,
    file: Option<BatchFile>,
    memory: MemoryReservation,
    metrics: SpillMetrics,
}

impl Spool {
    pub(super) fn new(memory: MemoryReservation, metrics: SpillMetrics) -> Self {
        Self {
            spilled: Vec::new(),
            held: Vec::new(),
            ends: Vec::new(),
            file: None,
            memory,
            metrics,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(super) fn batch_count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = trimmed(batch)?;
        let bytes = get_record_batch_memory_size(&batch);
        self.ends.push(self.rows() + batch.num_rows());
        self.held.push(batch);
        if self.file.is_none() && self.memory.try_grow(bytes).is_ok() {
            return Ok(());
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => BatchFile::new(self.metrics.clone())?,
        };
        let file = self.file.insert(file);
        for batch in self.held.drain(..) {
            check_cancel()?;
            self.spilled.push(file.write(&batch)?);
        }
        self.memory.free();
        Ok(())
    }

    pub(super) fn batch(&self, number: usize) -> Result<RecordBatch> {
        check_cancel()?;
        match (&self.file, self.spilled.get(number), self.held.get(number)) {
            (Some(file), Some(extent), _) => file.read(*extent),
            (None, _, Some(batch)) => Ok(batch.clone()),
            _ => internal_err!("a partition has no batch {number}"),
        }
    }
}

/// Reads rows by their positions, and keeps what it has computed from the last batch.
pub(super) struct Cursor<T> {
    spool: Arc<Spool>,
    current: Option<(Range<usize>, T)>,
}

impl<T> Cursor<T> {
    pub(super) fn new(spool: Arc<Spool>) -> Self {
        let current = None;
        Self { spool, current }
    }

    /// The rows of the batch that holds `row`, and what `compute` makes of that batch.
    pub(super) fn at(
        &mut self,
        row: usize,
        compute: impl FnOnce(&RecordBatch) -> Result<T>,
    ) -> Result<&(Range<usize>, T)> {
        self.current.take_if(|(rows, _)| !rows.contains(&row));
        match &mut self.current {
            Some(current) => Ok(current),
            none => {
                let number = self.spool.ends.partition_point(|end| *end <= row);
                let batch = self.spool.batch(number)?;
                let end = self.spool.ends[number];
                Ok(none.insert((end - batch.num_rows()..end, compute(&batch)?)))
            }
        }
    }
}
