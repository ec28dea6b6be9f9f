//! The batches of a stretch, from columns in memory and from pages.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::DataType::{Int32, Utf8View};
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::Stretch;
use super::decoded::{Coded, Decoded, joined};
use super::row_set::{Picked, Span};
use super::rows::{BATCH_ROWS, ChosenRows, read_rows};
use crate::{Error, Result};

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

impl Stretch {
    /// Does the I/O for `columns` of the rows that are left. Those of them that are text and
    /// `may_be_coded` may come as dictionaries.
    pub fn read(mut self, columns: &[usize], may_be_coded: &[usize]) -> Result<BlockBatches> {
        let (unloaded, has_read) = self.unloaded(columns)?;
        let stretch = self;
        let (source, block) = (&stretch.source, stretch.block());
        let unloaded = (!unloaded.is_empty()).then(|| {
            let is_all = stretch.rows() == block.rows as usize;
            let chosen = (!is_all).then(|| stretch.rows.to_bits());
            read_rows(&source.files, block, &unloaded, chosen.as_ref())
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
        Ok(BlockBatches {
            columns: columns.to_vec(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            coded,
            unloaded: unloaded.transpose()?,
            stretch,
            next_zone: 0,
            has_read,
        })
    }
}

impl BlockBatches {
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
