//! Decoding the chosen rows of one block.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use roaring::RoaringBitmap;

use super::decoded::without_unused_text;
use super::row_set::ZONE;
use crate::Result;
use crate::format::mask::clear_rows;
use crate::format::schema::Column;
use crate::format::segment::BlockMeta;
use crate::store::{ColumnBatches, TableFiles};

pub(super) const BATCH_ROWS: usize = 2 * ZONE;
/// Each row that is picked alone costs about what decoding some hundred does.
const FEW_ROWS_PER_ZONE: u64 = 4;

/// A set bit for each row of a block that is not among its `gone` rows; `None` if that is all.
pub(crate) fn rows_except(block: &BlockMeta, gone: &RoaringBitmap) -> Option<BooleanBuffer> {
    if gone.is_empty() {
        return None;
    }
    let mut words = vec![u64::MAX; block.rows.div_ceil(64) as usize];
    clear_rows(gone, &mut words);
    words.iter_mut().for_each(|word| *word = word.to_le());
    Some(BooleanBuffer::new(words.into(), 0, block.rows as usize))
}

/// The chosen rows of a block, a batch at a time.
pub(crate) struct ChosenRows {
    batches: ColumnBatches,
    /// Over the rows that are decoded; `None` to keep them all.
    keep: Option<BooleanBuffer>,
    decoded: usize,
}

/// Reads the zones that hold any of the `chosen` rows, or all rows.
pub(crate) fn read_rows(
    files: &TableFiles,
    block: &BlockMeta,
    columns: &[Column],
    chosen: Option<&BooleanBuffer>,
) -> Result<ChosenRows> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    let mut keep = BooleanBufferBuilder::new(chosen.map_or(0, BooleanBuffer::len));
    for rows in (0..block.zones()).map(|zone| block.zone_rows(zone)) {
        if let Some(chosen) = chosen {
            let in_zone = chosen.slice(rows.start as usize, rows.len());
            if in_zone.count_set_bits() == 0 {
                continue;
            }
            keep.append_buffer(&in_zone);
        }
        match ranges.last_mut() {
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => ranges.push(rows),
        }
    }
    Ok(ChosenRows {
        batches: files.read_columns(block, columns, &ranges, BATCH_ROWS)?,
        keep: chosen.map(|_| keep.finish()),
        decoded: 0,
    })
}

/// The same for rows that are `listed`. If they are few, only they are decoded, and each page only as
/// far as its last one. `chosen` gives their bits.
pub(super) fn read_listed_rows(
    files: &TableFiles,
    block: &BlockMeta,
    columns: &[Column],
    listed: &RoaringBitmap,
    chosen: impl FnOnce() -> BooleanBuffer,
) -> Result<ChosenRows> {
    if listed.len() > u64::from(block.zones()) * FEW_ROWS_PER_ZONE {
        return read_rows(files, block, columns, Some(&chosen()));
    }
    let ranges: Vec<_> = listed.iter().map(|row| row..row + 1).collect();
    Ok(ChosenRows {
        batches: files.read_columns(block, columns, &ranges, BATCH_ROWS)?,
        keep: None,
        decoded: 0,
    })
}

impl Iterator for ChosenRows {
    /// The number of rows, and the columns.
    type Item = Result<(usize, Vec<ArrayRef>)>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batches.next()?.and_then(|(rows, columns)| {
            let keep = self
                .keep
                .as_ref()
                .map(|keep| keep.slice(self.decoded, rows));
            self.decoded += rows;
            let Some(keep) = keep else {
                return Ok((rows, columns));
            };
            let filter = FilterBuilder::new(&BooleanArray::new(keep, None));
            let filter = if columns.len() > 1 {
                filter.optimize()
            } else {
                filter
            }
            .build();
            let kept = |column| Ok(without_unused_text(filter.filter(column)?, rows));
            let kept = columns.iter().map(AsRef::as_ref).map(kept);
            Ok((filter.count(), kept.collect::<Result<_>>()?))
        }))
    }
}
