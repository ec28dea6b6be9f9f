//! Decoding the chosen rows of one block.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::DataType::{Int32, Utf8View};
use arrow::datatypes::{Field, Schema, SchemaRef};
use roaring::RoaringBitmap;

use super::Stretch;
use super::decoded::{Coded, Decoded, joined, without_unused_text};
use super::row_set::{Picked, Span, ZONE};
use crate::format::mask::clear_rows;
use crate::format::schema::Column;
use crate::format::segment::BlockMeta;
use crate::store::{ColumnBatches, TableFiles};
use crate::{Error, Result};

const BATCH_ROWS: usize = 2 * ZONE;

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

/// The rows that a scan takes from one block. The I/O is done; iterating decodes.
pub struct BlockBatches {
    stretch: Stretch,
    columns: Vec<usize>,
    /// Those of them that come as dictionaries.
    coded: Vec<usize>,
    schema: SchemaRef,
    /// The stored ones among `columns` that the stretch has not loaded, if there are any.
    unloaded: Option<ChosenRows>,
    next_zone: usize,
    has_read: bool,
}

impl BlockBatches {
    pub(super) fn new(
        stretch: Stretch,
        columns: &[usize],
        may_be_coded: &[usize],
        unloaded: &[Column],
        has_read: bool,
    ) -> Result<Self> {
        let (source, block) = (&stretch.source, stretch.block());
        let unloaded = (!unloaded.is_empty()).then(|| {
            let is_all = stretch.rows() == block.rows as usize;
            let chosen = (!is_all).then(|| stretch.rows.to_bits());
            read_rows(&source.files, block, unloaded, chosen.as_ref())
        });
        let mut coded = may_be_coded.to_vec();
        coded.retain(|&at| dictionary(&stretch, at).is_some());
        let fields = columns.iter().map(|at| {
            let field = &source.schema.fields()[*at];
            match coded.contains(at) {
                true => Arc::new(Field::new_dictionary(field.name(), Int32, Utf8View, true)),
                false => field.clone(),
            }
        });
        Ok(Self {
            columns: columns.to_vec(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            coded,
            unloaded: unloaded.transpose()?,
            stretch,
            next_zone: 0,
            has_read,
        })
    }

    /// Whether any page was read, or all came from the cache.
    pub fn has_read(&self) -> bool {
        self.has_read
    }

    fn assemble(&mut self, span: &Span) -> Result<RecordBatch> {
        let too_few = || Error::internal("a column was not read");
        let mut decoded: Vec<Vec<ArrayRef>> = Vec::new();
        if let Some(unloaded) = &mut self.unloaded {
            for _ in 0..span.used_zones.div_ceil(2) {
                let (_, columns) = unloaded.next().ok_or_else(too_few)??;
                decoded.resize(columns.len(), Vec::new());
                (decoded.iter_mut().zip(columns)).for_each(|(pieces, piece)| pieces.push(piece));
            }
        }
        let (stretch, mut decoded) = (&self.stretch, decoded.into_iter());
        let mut picked: Option<Picked> = None;
        let columns = self.columns.iter().map(|&at| {
            if stretch.loaded[at].is_none() && stretch.source.stored(at).is_some() {
                return joined(decoded.next().ok_or_else(too_few)?);
            }
            let rows = picked.get_or_insert_with(|| stretch.rows.pick(span));
            match dictionary(stretch, at).filter(|_| self.coded.contains(&at)) {
                Some((coded, values)) => Ok(coded.take_keys(rows, values)),
                None => stretch.take(at, rows),
            }
        });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(span.rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
        Ok(batch?)
    }
}

/// That of a loaded column, if it is small beside a batch.
fn dictionary(stretch: &Stretch, column: usize) -> Option<(&Coded, &ArrayRef)> {
    match stretch.loaded[column].as_deref()? {
        Decoded::Coded(coded) => Some((coded, coded.dictionary(BATCH_ROWS / 4)?)),
        Decoded::Plain(_) => None,
    }
}

impl Iterator for BlockBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let span = self.stretch.rows.span_from(self.next_zone)?;
        self.next_zone = span.zones.end;
        Some(self.assemble(&span))
    }
}
