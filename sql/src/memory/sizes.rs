//! Makes a batch hold no more memory than its rows need.
//!
//! A slice keeps its whole array alive, and a few string views may keep megabytes of pages alive.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use upfuse_storage::util::{compacted, value_bytes};

use crate::batches::batch_of;
use crate::error::Result;

/// Less than this is not worth a copy.
const SLACK_BYTES: usize = 4096;

/// What the rows would take by themselves.
pub(crate) fn used_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(value_bytes).sum()
}

/// The same rows, copied where they keep more than twice their size alive.
pub(crate) fn trimmed(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(trimmed_array);
    let columns = columns.collect::<Result<_>>()?;
    batch_of(batch.schema(), columns, batch.num_rows())
}

pub(crate) fn trimmed_array(array: &ArrayRef) -> Result<ArrayRef> {
    if array.get_buffer_memory_size() <= 2 * value_bytes(array) + SLACK_BYTES {
        return Ok(array.clone());
    }
    Ok(compacted(&copied(array)?)?)
}

/// Views in the copy still point into the buffers of the original.
pub(super) fn copied(array: &ArrayRef) -> Result<ArrayRef> {
    let all = UInt32Array::from_iter_values(0..array.len() as u32);
    Ok(take(array, &all, None)?)
}

/// Slices of up to `max_bytes`, or of one row.
pub(crate) fn pieces(batch: RecordBatch, max_bytes: usize) -> Vec<RecordBatch> {
    let (bytes, rows) = (used_bytes(&batch), batch.num_rows());
    if bytes <= max_bytes || rows < 2 {
        return vec![batch];
    }
    let step = rows.div_ceil(bytes.div_ceil(max_bytes));
    // Rows differ in size, so a slice may have to be cut again.
    let cut = |start| pieces(batch.slice(start, step.min(rows - start)), max_bytes);
    (0..rows).step_by(step).flat_map(cut).collect()
}
