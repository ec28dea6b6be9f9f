//! Decoding chosen columns and pages of a block.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Field, FieldRef, Schema as ArrowSchema, TimestampMicrosecondType,
};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::Encoding;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};

use super::TableFiles;
use super::cache::Key;
use super::pieces::Pieces;
use crate::format::paths::TableFile;
use crate::format::schema::{Column, ColumnId, Constant, Schema};
use crate::format::segment::BlockMeta;
use crate::{Error, Result};

pub(super) struct Footer {
    pub metadata: ArrowReaderMetadata,
    /// The position of each column among the file's top-level fields.
    pub roots: HashMap<ColumnId, usize>,
    /// By position.
    pub usage: Vec<ColumnUsage>,
    /// The same as `metadata`, with dictionaries for the text that has one.
    with_dictionaries: OnceLock<ArrowReaderMetadata>,
    /// A small file comes whole with its footer, and is not read again.
    whole_file: Option<Pieces>,
}

impl Footer {
    fn with_dictionaries(&self) -> ParquetResult<&ArrowReaderMetadata> {
        if let Some(known) = self.with_dictionaries.get() {
            return Ok(known);
        }
        let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let fields = self.metadata.schema().fields().iter().zip(&self.usage);
        let fields = fields.map(|(field, usage)| match usage.has_dictionary {
            true => Arc::new(Field::clone(field).with_data_type(coded.clone())),
            false => field.clone(),
        });
        let schema = Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()));
        let options = ArrowReaderOptions::new().with_schema(schema);
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        Ok(self.with_dictionaries.get_or_init(|| metadata))
    }
}

#[derive(Default)]
pub(super) struct ColumnUsage {
    /// Without compression.
    pub page_bytes: u64,
    /// Whether it is text whose pages all refer to one dictionary.
    pub has_dictionary: bool,
    /// By scans, since the cache last kept the column.
    pub rows_decoded: AtomicU64,
}

/// Decodes the pages that were read, as one array per column asked for.
pub(crate) struct ColumnBatches {
    reader: Option<ParquetRecordBatchReader>,
    /// With its position in the reader's batches; `None` for a column younger than the block.
    columns: Vec<(Column, Option<usize>)>,
    rows_left: usize,
    batch_rows: usize,
    path: String,
    /// The columns of an overlay, and where each goes among the others.
    overlaid: Option<(Box<ColumnBatches>, Vec<usize>)>,
}

impl Iterator for ColumnBatches {
    /// The number of rows, and the columns.
    type Item = Result<(usize, Vec<ArrayRef>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.rows_left.min(self.batch_rows);
        self.rows_left -= rows;
        (rows > 0).then(|| self.decode(rows).map(|columns| (rows, columns)))
    }
}

impl ColumnBatches {
    fn decode(&mut self, rows: usize) -> Result<Vec<ArrayRef>> {
        let damaged = |cause: &dyn std::fmt::Display| Error::damaged(&self.path, cause);
        let batch = self.reader.as_mut().and_then(Iterator::next).transpose();
        let batch = batch.map_err(|error| damaged(&error))?;
        let batch = batch.filter(|batch| batch.num_rows() == rows);
        let column = |(column, position): &(Column, Option<usize>)| match (position, &batch) {
            (None, _) => Constant::repeat(column.backfill.as_ref(), column, rows),
            (Some(position), Some(batch)) => {
                current_form(batch.column(*position), column).map_err(|error| damaged(&error))
            }
            (Some(_), None) => Err(damaged(&"it has too few rows")),
        };
        let mut columns = self
            .columns
            .iter()
            .map(column)
            .collect::<Result<Vec<_>>>()?;
        if let Some((overlaid, positions)) = &mut self.overlaid {
            for (&position, values) in positions.iter().zip(overlaid.decode(rows)?) {
                columns.insert(position, values);
            }
        }
        Ok(columns)
    }
}

/// Stored values in the column's present type, which may be wider.
fn current_form(stored: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    if let Some(moments) = stored.as_primitive_opt::<TimestampMicrosecondType>() {
        return Ok(Arc::new(
            moments.clone().with_timezone_opt(None::<Arc<str>>),
        ));
    }
    let wanted = column.column_type.to_arrow();
    if *stored.data_type() == wanted || stored.as_any_dictionary_opt().is_some() {
        return Ok(stored.clone());
    }
    Ok(arrow::compute::cast(stored, &wanted)?)
}

impl TableFiles {
    pub(super) fn footer(&self, block: &BlockMeta) -> Result<Arc<Footer>> {
        self.store().cached_or(Key::Footer(block.id), || {
            let is_small = block.file_bytes() <= 2 * block.checksums.range_bytes();
            let start = if is_small { 0 } else { block.tail_start };
            let tail = self.read_checked(block, Some(start..block.file_bytes()))?;
            let footer = decode_footer(block, tail, is_small).map_err(self.undecodable(block))?;
            let bytes =
                footer.metadata.metadata().memory_size() as u64 + block.file_bytes() - start;
            Ok((footer, bytes as usize))
        })
    }

    /// The columns that a block holds, dropped ones included.
    pub fn stored_columns(&self, block: &BlockMeta) -> Result<HashSet<ColumnId>> {
        let (own, bottom) = (self.footer(block)?, self.footer(block.bottom())?);
        Ok(own
            .roots
            .keys()
            .chain(bottom.roots.keys())
            .copied()
            .collect())
    }

    /// Whether the block holds `columns` as a new one would, or lacks them and they read as NULL.
    pub fn is_up_to_date(
        &self,
        block: &BlockMeta,
        schema: &Schema,
        columns: &[&Column],
    ) -> Result<bool> {
        let footer = self.footer(block)?;
        let fields = footer.metadata.schema().fields();
        Ok(columns.iter().all(|column| {
            match footer
                .roots
                .get(&column.id)
                .and_then(|&root| fields.get(root))
            {
                None => column.backfill.is_none(),
                Some(stored) => stored
                    .data_type()
                    .equals_datatype(&schema.stored_type(column)),
            }
        }))
    }

    /// Reads the pages of `columns` that hold `rows`, which must ascend.
    pub fn read_columns(
        &self,
        block: &BlockMeta,
        columns: &[Column],
        rows: &[Range<u32>],
        batch_rows: usize,
    ) -> Result<ColumnBatches> {
        let is_overlaid = |column: &Column| block.overlays(column.id);
        let positions = (0..columns.len()).filter(|&position| is_overlaid(&columns[position]));
        let positions: Vec<_> = positions.collect();
        if positions.is_empty() {
            return self.read_file_columns(block.bottom(), columns, rows, batch_rows, false);
        }
        let (own, others): (Vec<_>, Vec<_>) = columns.iter().cloned().partition(is_overlaid);
        let own = self.read_file_columns(block, &own, rows, batch_rows, false)?;
        Ok(ColumnBatches {
            overlaid: Some((Box::new(own), positions)),
            ..self.read_file_columns(block.bottom(), &others, rows, batch_rows, false)?
        })
    }

    /// Reads the pages of `columns` that hold `rows` in few requests, and keeps them for later reads.
    pub fn fetch(
        &mut self,
        block: &BlockMeta,
        columns: &[&Column],
        rows: &[Range<u32>],
    ) -> Result<()> {
        let overlay = block.overlay.as_ref().map(|_| block);
        for file in overlay.into_iter().chain([block.bottom()]) {
            let footer = self.footer(file)?;
            let own = (columns.iter()).filter(|column| block.holder_of(column.id).id == file.id);
            let roots = own.filter_map(|column| footer.roots.get(&column.id).copied());
            let projection = ProjectionMask::roots(footer.metadata.parquet_schema(), roots);
            if footer.whole_file.is_none() {
                let ranges = page_ranges(&footer, &projection, selection(file, rows).as_ref());
                self.fetched
                    .push((file.id, self.read_checked(file, ranges)?));
            }
        }
        Ok(())
    }

    /// Like [`Self::read_columns`], for text that has a dictionary, which the batches keep.
    pub fn read_dictionary(
        &self,
        block: &BlockMeta,
        column: &Column,
        rows: &[Range<u32>],
        batch_rows: usize,
    ) -> Result<ColumnBatches> {
        let (block, columns) = (block.holder_of(column.id), std::slice::from_ref(column));
        self.read_file_columns(block, columns, rows, batch_rows, true)
    }

    fn read_file_columns(
        &self,
        block: &BlockMeta,
        columns: &[Column],
        rows: &[Range<u32>],
        batch_rows: usize,
        keeps_dictionaries: bool,
    ) -> Result<ColumnBatches> {
        let mut batches = ColumnBatches {
            overlaid: None,
            reader: None,
            columns: columns
                .iter()
                .map(|column| (column.clone(), None))
                .collect(),
            rows_left: rows.iter().map(ExactSizeIterator::len).sum(),
            batch_rows,
            path: self.full_path(TableFile::Block(block.id)),
        };
        if columns.is_empty() || batches.rows_left == 0 {
            return Ok(batches);
        }
        let footer = self.footer(block)?;
        let root_of = |column: &Column| footer.roots.get(&column.id).copied();
        let mut roots: Vec<_> = columns.iter().filter_map(root_of).collect();
        roots.sort_unstable();
        roots.dedup();
        for (column, position) in &mut batches.columns {
            *position = root_of(column).and_then(|root| roots.binary_search(&root).ok());
        }
        if roots.is_empty() {
            return Ok(batches);
        }
        let projection = ProjectionMask::roots(footer.metadata.parquet_schema(), roots);
        let selection = selection(block, rows);
        let pieces = match &footer.whole_file {
            Some(pieces) => pieces.clone(),
            None => {
                self.read_checked(block, page_ranges(&footer, &projection, selection.as_ref()))?
            }
        };
        let metadata = match keeps_dictionaries {
            true => (footer.with_dictionaries()).map_err(self.undecodable(block))?,
            false => &footer.metadata,
        };
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(pieces, metadata.clone())
                .with_projection(projection)
                .with_batch_size(batch_rows)
                // The other policy decodes skipped pages, which were not read.
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        batches.reader = Some(builder.build().map_err(self.undecodable(block))?);
        Ok(batches)
    }
}

fn decode_footer(block: &BlockMeta, tail: Pieces, is_whole: bool) -> ParquetResult<Footer> {
    let metadata = ParquetMetaDataReader::new()
        .with_offset_index_policy(PageIndexPolicy::Required)
        .with_column_index_policy(PageIndexPolicy::Skip)
        .parse_and_finish(&tail)?;
    if metadata.num_row_groups() != 1 || metadata.row_group(0).num_rows() != i64::from(block.rows) {
        return Err(ParquetError::General(
            "its number of rows is not the recorded one".into(),
        ));
    }
    let descriptor = metadata.file_metadata().schema_descr();
    let fields = descriptor
        .root_schema()
        .get_fields()
        .iter()
        .map(|field| field.get_basic_info());
    let roots = fields.enumerate().filter(|(_, field)| field.has_id());
    let roots = roots
        .map(|(root, field)| (ColumnId(field.id() as u32), root))
        .collect();
    let plain = parquet_to_arrow_schema(descriptor, None)?;
    let with_views = ArrowSchema::new(plain.fields().iter().map(with_views).collect::<Vec<_>>());
    let mut usage = Vec::<ColumnUsage>::new();
    usage.resize_with(plain.fields().len(), Default::default);
    for (leaf, chunk) in metadata.row_group(0).columns().iter().enumerate() {
        use Encoding::{PLAIN, RLE, RLE_DICTIONARY};
        let root = descriptor.get_column_root_idx(leaf);
        let (Some(usage), Some(field)) = (usage.get_mut(root), plain.fields().get(root)) else {
            continue;
        };
        usage.page_bytes += chunk.uncompressed_size().clamp(0, u32::MAX.into()) as u64;
        // Text that outgrows its dictionary goes on in a delta encoding.
        usage.has_dictionary = *field.data_type() == DataType::Utf8
            && chunk.dictionary_page_offset().is_some()
            && (chunk.encodings()).all(|used| matches!(used, PLAIN | RLE | RLE_DICTIONARY));
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(with_views));
    Ok(Footer {
        metadata: ArrowReaderMetadata::try_new(Arc::new(metadata), options)?,
        roots,
        usage,
        with_dictionaries: OnceLock::new(),
        whole_file: is_whole.then_some(tail),
    })
}

/// Text decodes into views, which point into the page and copy nothing.
fn with_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(with_views(item)),
        DataType::Map(entries, sorted) => DataType::Map(with_views(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        _ => return field.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// `None` for all rows.
fn selection(block: &BlockMeta, rows: &[Range<u32>]) -> Option<RowSelection> {
    let rows = rows
        .iter()
        .map(|rows| rows.start as usize..rows.end as usize);
    (rows.clone().map(|rows| rows.len()).sum::<usize>() < block.rows as usize)
        .then(|| RowSelection::from_consecutive_ranges(rows, block.rows as usize))
}

fn page_ranges(
    footer: &Footer,
    projection: &ProjectionMask,
    rows: Option<&RowSelection>,
) -> Vec<Range<u64>> {
    let metadata = footer.metadata.metadata();
    let mut ranges = Vec::new();
    for (leaf, chunk) in metadata.row_group(0).columns().iter().enumerate() {
        if !projection.leaf_included(leaf) {
            continue;
        }
        let (start, length) = chunk.byte_range();
        let pages = metadata
            .page_index()
            .and_then(|index| index.offset_index(0, leaf));
        match rows.zip(pages.map(|pages| pages.page_locations())) {
            Some((rows, pages)) if !pages.is_empty() => {
                let dictionary = start..pages[0].offset as u64;
                ranges.extend((!dictionary.is_empty()).then_some(dictionary));
                ranges.extend(rows.scan_ranges(pages));
            }
            _ => ranges.push(start..start + length),
        }
    }
    ranges
}
