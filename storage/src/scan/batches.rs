//! Decoding the chosen rows of one block.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions,
    StringViewBuilder, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;

use crate::format::paths::TableFile;
use crate::format::schema::{Column, Schema};
use crate::format::segment::BlockMeta;
use crate::store::{ColumnBatches, Placed, TableFiles};
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// A column of a scan's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanColumn {
    /// A position in the table's schema.
    Column(usize),
    /// The name of the row's block.
    BlockName,
    /// A number by which a write on the same snapshot can remove the row.
    RowAddress,
}

/// A set bit for each row of a block that is not among its `gone` rows; `None` if that is all.
pub(crate) fn rows_except(block: &BlockMeta, gone: &RoaringBitmap) -> Option<BooleanBuffer> {
    if gone.is_empty() {
        return None;
    }
    let mut bytes = vec![u8::MAX; block.rows.div_ceil(8) as usize];
    gone.iter()
        .for_each(|row| bytes[row as usize / 8] &= !(1 << (row % 8)));
    Some(BooleanBuffer::new(bytes.into(), 0, block.rows as usize))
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
            let kept = columns.iter().map(|column| filter.filter(column));
            Ok((filter.count(), kept.collect::<Result<_, _>>()?))
        }))
    }
}

/// The rows that a scan takes from one block. The I/O is done; iterating decodes.
pub struct BlockBatches {
    rows: ChosenRows,
    schema: SchemaRef,
    columns: Vec<ScanColumn>,
    block_name: String,
    addresses: std::vec::IntoIter<u64>,
}

impl BlockBatches {
    pub(super) fn read(
        files: &TableFiles,
        table: &Schema,
        placed: &Placed,
        chosen: Option<&BooleanBuffer>,
        columns: &[ScanColumn],
        schema: SchemaRef,
    ) -> Result<Self> {
        let block = &placed.block.meta;
        let stored = columns.iter().filter_map(|column| match column {
            ScanColumn::Column(position) => Some(table.columns[*position].clone()),
            _ => None,
        });
        let rows = read_rows(files, block, &stored.collect::<Vec<_>>(), chosen)?;
        let decoded = rows
            .keep
            .as_ref()
            .map_or(block.rows as usize, BooleanBuffer::len);
        files
            .store()
            .metrics
            .scan()
            .rows_decoded
            .inc_by(decoded as u64);
        let address = |row: usize| u64::from(placed.place.address()) << 32 | row as u64;
        let addresses = match chosen {
            _ if !columns.contains(&ScanColumn::RowAddress) => Vec::new(),
            Some(chosen) => chosen.set_indices().map(address).collect(),
            None => (0..block.rows as usize).map(address).collect(),
        };
        Ok(Self {
            rows,
            schema,
            columns: columns.to_vec(),
            block_name: TableFile::Block(block.id).path(files.table),
            addresses: addresses.into_iter(),
        })
    }

    fn assemble(&mut self, rows: usize, stored: Vec<ArrayRef>) -> Result<RecordBatch> {
        let mut stored = stored.into_iter();
        let addresses = UInt64Array::from_iter_values(self.addresses.by_ref().take(rows));
        let columns = self.columns.iter().map(|column| match column {
            ScanColumn::Column(_) => stored
                .next()
                .ok_or_else(|| Error::internal("a column was not read")),
            ScanColumn::RowAddress => Ok(Arc::new(addresses.clone()) as ArrayRef),
            ScanColumn::BlockName => {
                let mut names = StringViewBuilder::with_capacity(rows);
                names.try_append_value_n(&self.block_name, rows)?;
                Ok(Arc::new(names.finish()) as ArrayRef)
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let columns = columns.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &options,
        )?)
    }
}

impl Iterator for BlockBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let decoded = self.rows.next()?;
        Some(decoded.and_then(|(rows, stored)| self.assemble(rows, stored)))
    }
}
