//! Rows held as the batches that they came in, and gathered in any order.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use crate::Result;
use crate::gather::gather;
use crate::pool::Pool;
use crate::util::compacted;
use crate::util::value_bytes;

/// What an array costs beyond its values.
const ARRAY_BYTES: usize = 256;
/// A batch is found from a row through a table with one entry per this many rows.
const STRIDE_BITS: u32 = 10;

#[derive(Default)]
pub(crate) struct Rows {
    batches: Vec<Vec<ArrayRef>>,
    /// The row after each batch's last.
    ends: Vec<usize>,
    /// The batch that holds each stride's first row.
    strides: Vec<u32>,
    bytes: usize,
    /// How many input rows came before these.
    pub first_position: u64,
}

impl Rows {
    pub fn push(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        if rows == 0 {
            return Ok(());
        }
        for column in &mut columns {
            let bytes = value_bytes(column) + ARRAY_BYTES;
            // A few views can keep whole pages alive, unseen by the memory limit.
            if shared_bytes(column) > 4 * bytes {
                *column = compacted(column)?;
            }
            self.bytes += bytes;
        }
        let end = self.len() + rows;
        self.strides
            .resize(end.div_ceil(1 << STRIDE_BITS), self.batches.len() as u32);
        self.ends.push(end);
        self.batches.push(columns);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn batches(&self) -> impl Iterator<Item = &[ArrayRef]> {
        self.batches.iter().map(Vec::as_slice)
    }

    pub fn width(&self) -> usize {
        self.batches.first().map_or(0, Vec::len)
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    pub fn bytes_per_row(&self) -> usize {
        let overhead = self.batches.len() * self.width() * ARRAY_BYTES;
        ((self.bytes - overhead) / self.len().max(1)).max(1)
    }

    pub fn in_input_order(&self) -> Vec<u32> {
        (0..self.len() as u32).collect()
    }

    /// One column, whole. There must be a row.
    pub fn column(&self, position: usize) -> Result<ArrayRef> {
        self.consecutive(position, 0, self.len())
    }

    pub fn columns(&self, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        positions
            .iter()
            .map(|&position| self.column(position))
            .collect()
    }

    /// The first `width` columns at `rows`, of which there must be one.
    pub fn gather(&self, rows: &[u32], width: usize, pool: &Pool) -> Result<Vec<ArrayRef>> {
        if rows.is_sorted_by(|before, after| before + 1 == *after) {
            let start = rows[0] as usize;
            return pool.map(0..width, |column| {
                self.consecutive(column, start, start + rows.len())
            });
        }
        let place = |&row: &u32| {
            let (batch, offset) = self.locate(row as usize);
            (batch as u32, offset as u32)
        };
        let places: Vec<_> = rows.iter().map(place).collect();
        pool.map(0..width, |column| {
            let arrays = self.batches.iter().map(|batch| batch[column].as_ref());
            gather(&arrays.collect::<Vec<_>>(), &places)
        })
    }

    fn consecutive(&self, column: usize, mut start: usize, end: usize) -> Result<ArrayRef> {
        let mut pieces = Vec::new();
        while start < end {
            let (batch, offset) = self.locate(start);
            let length = self.ends[batch].min(end) - start;
            pieces.push(self.batches[batch][column].slice(offset, length));
            start += length;
        }
        Ok(concat(
            &pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?)
    }

    /// The batch of a row, and the row's position in it.
    #[inline]
    fn locate(&self, row: usize) -> (usize, usize) {
        let mut batch = self.strides[row >> STRIDE_BITS] as usize;
        if self.ends[batch] <= row {
            batch = crate::keys::gallop(batch..self.ends.len(), |batch| self.ends[batch] <= row);
        }
        (
            batch,
            row - batch.checked_sub(1).map_or(0, |before| self.ends[before]),
        )
    }
}

fn shared_bytes(array: &ArrayRef) -> usize {
    let buffers = match array.data_type() {
        DataType::Utf8View => array.as_string_view().data_buffers(),
        DataType::BinaryView => array.as_binary_view().data_buffers(),
        _ => return 0,
    };
    buffers.iter().map(|buffer| buffer.len()).sum()
}

/// Columns as a batch for a spill file, where names do not matter.
pub(crate) fn unnamed_batch(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(
        columns.into_iter().map(|column| ("", column)),
    )?)
}
