//! Reading parts of a block. Every byte passes its checksum before Parquet sees it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Field, FieldRef, Schema as ArrowSchema, TimestampMicrosecondType,
};
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMask, PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::TableFiles;
use super::cache::Key;
use crate::format::ZONE_ROWS;
use crate::format::bounds::ColumnBounds;
use crate::format::key_index::{FingerprintShape, KeyColumns};
use crate::format::paths::TableFile;
use crate::format::schema::{Column, ColumnId, Constant, Schema};
use crate::format::segment::BlockMeta;
use crate::keys::{Keys, Value};
use crate::{Error, Result};

/// Reads closer than this become one: a request costs about as much as these bytes.
const LOCAL_GAP_BYTES: u64 = 16 * 1024;
const REMOTE_GAP_BYTES: u64 = 1024 * 1024;

/// Checked parts of one block's file.
#[derive(Clone)]
pub(crate) struct Pieces {
    file_bytes: u64,
    /// By ascending offset.
    pieces: Vec<(u64, Bytes)>,
}

impl Pieces {
    fn from(&self, start: u64) -> ParquetResult<Bytes> {
        let after = self.pieces.partition_point(|(offset, _)| *offset <= start);
        match self.pieces[..after].last() {
            Some((offset, bytes)) if start - offset <= bytes.len() as u64 => {
                Ok(bytes.slice((start - offset) as usize..))
            }
            _ => Err(ParquetError::EOF(format!("byte {start} was not read"))),
        }
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Pieces {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let bytes = self.from(start)?;
        if length > bytes.len() {
            return Err(ParquetError::EOF(format!(
                "the bytes from {start} were not all read"
            )));
        }
        Ok(bytes.slice(..length))
    }
}

struct Footer {
    metadata: ArrowReaderMetadata,
    /// The position of each column among the file's top-level fields.
    roots: HashMap<ColumnId, usize>,
    /// A small file comes whole with its footer, and is not read again.
    whole_file: Option<Pieces>,
}

/// Decodes the pages that were read, as one array per column asked for.
pub(crate) struct ColumnBatches {
    reader: Option<ParquetRecordBatchReader>,
    /// With its position in the reader's batches; `None` for a column younger than the block.
    columns: Vec<(Column, Option<usize>)>,
    rows_left: usize,
    batch_rows: usize,
    path: String,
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
        self.columns.iter().map(column).collect()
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
    if *stored.data_type() == wanted {
        return Ok(stored.clone());
    }
    Ok(arrow::compute::cast(stored, &wanted)?)
}

impl TableFiles {
    /// Reads `ranges` of a block, widened to its checksums, and checks them.
    pub fn read_checked(
        &self,
        block: &BlockMeta,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Pieces> {
        let mut ranges: Vec<_> = ranges
            .into_iter()
            .map(|range| block.checksums.widen(&range))
            .collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let gap = if self.store().backend.is_remote() {
            REMOTE_GAP_BYTES
        } else {
            LOCAL_GAP_BYTES
        };
        ranges.dedup_by(|next, merged| {
            let is_near = next.start <= merged.end + gap;
            if is_near {
                merged.end = merged.end.max(next.end);
            }
            is_near
        });
        let file = TableFile::Block(block.id);
        let pieces = ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .map(|range| {
                let bytes = self.read(file, Some(range.clone()))?;
                block
                    .checksums
                    .verify(&range, &bytes)
                    .map_err(|cause| self.damaged(file, cause))?;
                Ok((range.start, bytes))
            });
        Ok(Pieces {
            file_bytes: block.file_bytes(),
            pieces: pieces.collect::<Result<_>>()?,
        })
    }

    fn undecodable(&self, block: &BlockMeta) -> impl Fn(ParquetError) -> Error {
        move |error| self.damaged(TableFile::Block(block.id), error)
    }

    fn footer(&self, block: &BlockMeta) -> Result<Arc<Footer>> {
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

    /// Reads the pages of `columns` that hold `rows`, which must ascend.
    pub fn read_columns(
        &self,
        block: &BlockMeta,
        columns: &[Column],
        rows: &[Range<u32>],
        batch_rows: usize,
    ) -> Result<ColumnBatches> {
        let mut batches = ColumnBatches {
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
        let selection = (batches.rows_left < block.rows as usize).then(|| {
            let rows = rows
                .iter()
                .map(|rows| rows.start as usize..rows.end as usize);
            RowSelection::from_consecutive_ranges(rows, block.rows as usize)
        });
        let pieces = match &footer.whole_file {
            Some(pieces) => pieces.clone(),
            None => {
                self.read_checked(block, page_ranges(&footer, &projection, selection.as_ref()))?
            }
        };
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(pieces, footer.metadata.clone())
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

    /// The values of `key` in each of `zones`, which must ascend.
    pub fn zone_keys(
        &self,
        block: &BlockMeta,
        schema: &Schema,
        key: &Arc<KeyColumns>,
        zones: &[u32],
    ) -> Result<Vec<Arc<Keys>>> {
        let cache_key = |zone| Key::ZoneKeys {
            block: block.id,
            zone,
            columns: key.clone(),
        };
        let store = self.store();
        let cached: Vec<Option<Arc<Keys>>> = zones
            .iter()
            .map(|&zone| store.cached(&cache_key(zone)))
            .collect();
        let missing = zones.iter().zip(&cached).filter(|(_, keys)| keys.is_none());
        let missing: Vec<_> = missing.map(|(&zone, _)| block.zone_rows(zone)).collect();
        if missing.is_empty() {
            return Ok(cached.into_iter().flatten().collect());
        }
        let columns = key.iter().map(|(id, _)| schema.column(*id).cloned());
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut batches = self.read_columns(block, &columns, &missing, ZONE_ROWS as usize)?;
        let filled = zones.iter().zip(cached).map(|(&zone, keys)| {
            if let Some(keys) = keys {
                return Ok(keys);
            }
            let (_, columns) = batches
                .next()
                .ok_or_else(|| Error::internal("a zone has no rows"))??;
            let keys = Arc::new(Keys::new(&columns)?);
            store.remember(cache_key(zone), &keys, keys.memory_bytes());
            Ok(keys)
        });
        filled.collect()
    }

    /// Calls `found` with each position in `hashes` and each row that may have that hash.
    pub fn search_fingerprints(
        &self,
        block: &BlockMeta,
        start: u64,
        hashes: &[u64],
        mut found: impl FnMut(usize, u32),
    ) -> Result<()> {
        let shape = FingerprintShape::new(block.rows);
        let in_file = |range: Range<usize>| start + range.start as u64..start + range.end as u64;
        let bytes_of = |pieces: &Pieces, range: Range<usize>| {
            let bytes = pieces.get_bytes(start + range.start as u64, range.len());
            if range.is_empty() {
                Ok(Bytes::new())
            } else {
                bytes.map_err(self.undecodable(block))
            }
        };
        let (store, key) = (self.store(), Key::Fingerprints(block.id));
        let index = match store.cached::<Bytes>(&key) {
            Some(index) => index,
            // A few keys read their own buckets, which is far less than the whole index.
            None if !store.backend.is_remote()
                && hashes.len() as u64 * 4 * block.checksums.range_bytes() < shape.bytes() =>
            {
                let wanted = hashes
                    .iter()
                    .map(|&hash| in_file(shape.directory_range(hash)));
                let directory = self.read_checked(block, wanted)?;
                for (position, &hash) in hashes.iter().enumerate() {
                    let bucket =
                        shape.bucket_range(&bytes_of(&directory, shape.directory_range(hash))?);
                    let pieces = self.read_checked(block, Some(in_file(bucket.clone())))?;
                    shape.candidates_in(&bytes_of(&pieces, bucket)?, hash, |row| {
                        found(position, row)
                    });
                }
                return Ok(());
            }
            None => {
                let whole = 0..shape.bytes() as usize;
                let pieces = self.read_checked(block, Some(in_file(whole.clone())))?;
                let index = Arc::new(bytes_of(&pieces, whole)?);
                store.remember(
                    key,
                    &index,
                    pieces.pieces.iter().map(|(_, bytes)| bytes.len()).sum(),
                );
                index
            }
        };
        for (position, &hash) in hashes.iter().enumerate() {
            shape.candidates(&index, hash, |row| found(position, row));
        }
        Ok(())
    }

    /// A column's bounds in each zone, from the Parquet page index; `None` where it cannot say.
    pub fn zone_bounds(
        &self,
        block: &BlockMeta,
        column: ColumnId,
    ) -> Result<Arc<Vec<Option<ColumnBounds>>>> {
        self.store()
            .cached_or(Key::ZoneBounds(block.id, column), || {
                let footer = self.footer(block)?;
                let descriptor = footer.metadata.parquet_schema();
                let root = footer.roots.get(&column).copied();
                let leaf = (0..descriptor.num_columns())
                    .find(|&leaf| Some(descriptor.get_column_root_idx(leaf)) == root);
                let chunks = footer.metadata.metadata().row_group(0).columns();
                let start = leaf.and_then(|leaf| chunks[leaf].column_index_offset());
                let zones = match (root, leaf, start) {
                    (Some(root), Some(leaf), Some(start)) => {
                        let tail =
                            self.read_checked(block, Some(start as u64..block.file_bytes()))?;
                        let field = footer.metadata.schema().field(root);
                        decode_zone_bounds(block, &tail, column, field, leaf)
                            .map_err(self.undecodable(block))?
                    }
                    _ => vec![None; block.zones() as usize],
                };
                Ok((zones, block.zones() as usize * 128))
            })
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
    let options = ArrowReaderOptions::new().with_schema(Arc::new(with_views));
    Ok(Footer {
        metadata: ArrowReaderMetadata::try_new(Arc::new(metadata), options)?,
        roots,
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

fn decode_zone_bounds(
    block: &BlockMeta,
    tail: &Pieces,
    column: ColumnId,
    field: &Field,
    leaf: usize,
) -> ParquetResult<Vec<Option<ColumnBounds>>> {
    let metadata = ParquetMetaDataReader::new()
        .with_page_index_policy(PageIndexPolicy::Optional)
        .with_page_index_mask(ColumnChunkMask::columns([leaf]))
        .parse_and_finish(tail)?;
    let mut zones = vec![None; block.zones() as usize];
    let Some(index) = metadata
        .page_index()
        .filter(|_| !field.data_type().is_nested())
    else {
        return Ok(zones);
    };
    let converter = StatisticsConverter::from_column_index(
        leaf,
        field,
        metadata.file_metadata().schema_descr(),
    )?;
    let lows = converter.data_page_mins(index.as_ref(), [&0])?;
    let highs = converter.data_page_maxes(index.as_ref(), [&0])?;
    let nulls = converter.data_page_null_counts(index.as_ref(), [&0])?;
    let nans = converter.data_page_nan_counts(index.as_ref(), [&0])?;
    let pages = index
        .offset_index(0, leaf)
        .map_or(&[][..], |pages| pages.page_locations());
    if [lows.len(), highs.len(), nulls.len(), nans.len()] != [pages.len(); 4] {
        return Ok(zones);
    }
    for (page, location) in pages.iter().enumerate() {
        let end = pages
            .get(page + 1)
            .map_or(block.rows.into(), |next| next.first_row_index);
        let zone = (location.first_row_index / i64::from(ZONE_ROWS)) as u32;
        // Very long values split a zone into several pages; such zones are simply read.
        let is_zone = zone < block.zones()
            && block.zone_rows(zone) == (location.first_row_index as u32..end as u32);
        let may_hide_nan =
            field.data_type().is_floating() && (nans.is_null(page) || nans.value(page) > 0);
        if !is_zone || may_hide_nan || nulls.is_null(page) {
            continue;
        }
        let (nulls, range) = (
            nulls.value(page),
            Value::at(&lows, page).zip(Value::at(&highs, page)),
        );
        if range.is_some() || nulls == block.zone_rows(zone).len() as u64 {
            zones[zone as usize] = Some(ColumnBounds {
                column,
                nulls,
                range,
            });
        }
    }
    Ok(zones)
}
