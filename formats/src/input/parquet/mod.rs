//! Parquet files from any writer.
//!
//! A part is a run of row groups. It is decoded page by page, so a huge row group takes no more
//! memory than a small one, and each column has a reader of its own, so that all cores can work
//! on a file with one row group.

mod column;
mod footer;
mod types;

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;
use upfuse_storage::{ColumnType, Error, Result};

use self::column::ColumnReader;
use super::column::Column;
use super::guard::catch_panics;
use super::source::{Handle, Source, Stream};
use super::stored::{self, StoredColumn};
use super::{InputOptions, internal, invalid};

pub(super) const MAX_BATCH_ROWS: usize = 128 * 1024;
/// Wide rows make shorter batches, of about this size.
const BATCH_BYTES: u64 = 12 << 20;
/// Row groups smaller than this are read together.
const MIN_PART_ROWS: u64 = 64 * 1024;
/// With fewer values in a batch, handing columns to other threads costs more than it saves.
const MIN_PARALLEL_VALUES: usize = 32 * 1024;

pub(super) struct ParquetFile {
    source: Source,
    metadata: ArrowReaderMetadata,
    columns: Vec<StoredColumn>,
    parts: Vec<RowGroupRun>,
    drop_nanoseconds: bool,
}

#[derive(Clone)]
struct RowGroupRun {
    groups: Range<usize>,
    /// Their positions in the file.
    rows: Range<u64>,
}

impl ParquetFile {
    pub fn open(mut source: Source, options: &InputOptions) -> Result<Self> {
        let name = source.name.clone();
        catch_panics(&name, || {
            let footer = footer::read(&source.handle()?).map_err(|error| {
                damaged(&name, error).with_text(
                    "; if another program reads it, its writer may have bent the format, and a \
                     copy written by that program can be read",
                )
            })?;
            source.forget_footer();
            let about = footer.file_metadata();
            let (decoded, columns) = types::describe(&name, about)?;
            let mut entries = about.key_value_metadata().into_iter().flatten();
            let pandas = entries.find(|entry| entry.key == stored::PANDAS_KEY);
            let pandas = pandas.and_then(|entry| entry.value.as_deref());
            let columns = stored::settle(&name, columns, pandas, about.num_rows(), options)?;
            let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), decoding_as(decoded))
                .map_err(|error| damaged(&name, error))?;
            let parts =
                runs_of(&metadata).ok_or_else(|| damaged(&name, "its row counts do not add up"))?;
            Ok(Self {
                source,
                metadata,
                columns,
                parts,
                drop_nanoseconds: options.drop_nanoseconds,
            })
        })
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Each column's name and type. A column that can only hold NULL has no type.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<&ColumnType>)> {
        self.columns
            .iter()
            .map(|column| (column.name.as_str(), column.column_type.as_ref()))
    }

    pub fn part_rows(&self) -> Vec<u64> {
        self.parts
            .iter()
            .map(|run| run.rows.end - run.rows.start)
            .collect()
    }

    pub fn locate(&self, part: usize, row: u64) -> String {
        self.locate_row(self.parts[part].rows.start + row)
    }

    fn locate_row(&self, row: u64) -> String {
        format!("{}, row {}", self.name(), row + 1)
    }

    pub fn read(self: &Arc<Self>, part: usize, columns: &[&Column]) -> Result<PartReader> {
        let run = self.parts[part].clone();
        let stored = columns
            .iter()
            .map(|column| self.columns.iter().find(|stored| stored.key == column.key))
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| internal(format!("{} lacks a column of its input", self.name())))?;
        let batch_rows = self.batch_rows(&run, &stored);
        let pages = Pages {
            file: self,
            handle: self
                .source
                .handle_for(self.chunks(&run, &stored).map(bytes_of))?,
            groups: run.groups.clone(),
            batch_rows,
        };
        let readers = catch_panics(self.name(), || {
            stored
                .iter()
                .zip(columns)
                .map(|(stored, column)| ColumnReader::new(&pages, stored, column))
                .collect()
        })?;
        let bytes = |column: &&StoredColumn| -> i128 {
            let chunks = self.chunks(&run, std::slice::from_ref(column));
            chunks
                .map(|chunk| i128::from(chunk.compressed_size()))
                .sum()
        };
        let sizes: Vec<_> = stored.iter().map(bytes).collect();
        Ok(PartReader {
            sizes,
            file: Arc::clone(self),
            readers,
            rows: run.rows,
            batch_rows,
        })
    }

    fn chunks(
        &self,
        run: &RowGroupRun,
        columns: &[&StoredColumn],
    ) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let leaves = || columns.iter().flat_map(|column| column.leaves.clone());
        let groups = self.metadata.metadata().row_groups()[run.groups.clone()].iter();
        groups.flat_map(move |group| leaves().filter_map(|leaf| group.columns().get(leaf)))
    }

    fn batch_rows(&self, run: &RowGroupRun, columns: &[&StoredColumn]) -> usize {
        /// What a value takes in memory besides the bytes that the file stores for it, at most.
        const SLOT_BYTES: u64 = 8;
        let rows = (run.rows.end - run.rows.start).max(1);
        let bytes = self
            .chunks(run, columns)
            .map(|chunk| {
                (chunk.uncompressed_size().max(0) as u64)
                    .saturating_add((chunk.num_values().max(0) as u64).saturating_mul(SLOT_BYTES))
            })
            .fold(0, u64::saturating_add);
        let fitting = (BATCH_BYTES / (bytes / rows).max(1)).clamp(1, MAX_BATCH_ROWS as u64);
        // Batches of equal size, so that none is a small remainder.
        rows.div_ceil(rows.div_ceil(fitting)) as usize
    }
}

/// Where a chunk lies. The library's own answer panics on a damaged footer.
fn bytes_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = (chunk.dictionary_page_offset()).unwrap_or(chunk.data_page_offset());
    start.max(0) as u64..start.saturating_add(chunk.compressed_size()).max(0) as u64
}

fn decoding_as(schema: Schema) -> ArrowReaderOptions {
    ArrowReaderOptions::new().with_schema(Arc::new(schema))
}

fn runs_of(metadata: &ArrowReaderMetadata) -> Option<Vec<RowGroupRun>> {
    let mut runs: Vec<RowGroupRun> = Vec::new();
    let mut end = 0u64;
    for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
        let start = end;
        end = start.checked_add(group.num_rows().try_into().ok()?)?;
        match runs.last_mut() {
            Some(run) if start - run.rows.start < MIN_PART_ROWS => {
                (run.groups.end, run.rows.end) = (index + 1, end)
            }
            _ => runs.push(RowGroupRun {
                groups: index..index + 1,
                rows: start..end,
            }),
        }
    }
    (i64::try_from(end).ok()? == metadata.metadata().file_metadata().num_rows()).then_some(runs)
}

/// The pages of one part, from which column readers are made.
struct Pages<'a> {
    file: &'a ParquetFile,
    handle: Handle,
    groups: Range<usize>,
    batch_rows: usize,
}

impl Pages<'_> {
    fn reader(
        &self,
        metadata: &ArrowReaderMetadata,
        leaves: Range<usize>,
    ) -> Result<ParquetRecordBatchReader> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.handle.clone(), metadata.clone())
            .with_row_groups(self.groups.clone().collect())
            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), leaves))
            .with_batch_size(self.batch_rows)
            .build()
            .map_err(|error| damaged(self.file.name(), error))
    }
}

/// Yields the arrays of one part a batch at a time, each time with their length.
pub(super) struct PartReader {
    file: Arc<ParquetFile>,
    readers: Vec<ColumnReader>,
    /// What the file stores for each.
    sizes: Vec<i128>,
    /// Those still to come.
    rows: Range<u64>,
    batch_rows: usize,
}

impl Iterator for PartReader {
    type Item = Result<(Vec<ArrayRef>, usize)>;

    fn next(&mut self) -> Option<Self::Item> {
        let first = self.rows.start;
        let rows = (self.rows.end - first).min(self.batch_rows as u64) as usize;
        if rows == 0 {
            return None;
        }
        let file = &*self.file;
        let decode = |reader: &mut ColumnReader| {
            catch_panics(file.name(), || reader.next_array(file, first, rows))
        };
        let arrays: Result<Vec<ArrayRef>> =
            if self.readers.len() > 1 && rows * self.readers.len() >= MIN_PARALLEL_VALUES {
                // The largest column starts first, so that no thread is left alone with it.
                let mut readers: Vec<_> = self.readers.iter_mut().enumerate().collect();
                readers.sort_by_key(|(position, _)| std::cmp::Reverse(self.sizes[*position]));
                let readers = readers.into_par_iter().with_max_len(1);
                let mut arrays: Vec<_> = readers.map(|(at, reader)| (at, decode(reader))).collect();
                arrays.sort_by_key(|(position, _)| *position);
                arrays.into_iter().map(|(_, array)| array).collect()
            } else {
                self.readers.iter_mut().map(decode).collect()
            };
        self.rows.start = if arrays.is_ok() {
            first + rows as u64
        } else {
            self.rows.end
        };
        Some(arrays.map(|arrays| (arrays, rows)))
    }
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let cause = cause.rsplit("Parquet error: ").next().unwrap_or_default();
    invalid(format!(
        "{name} is damaged or is not a Parquet file: {cause}"
    ))
}

impl Length for Handle {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Handle {
    type T = BufReader<Stream>;

    /// Only page headers are read this way, and they are short.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(512, self.stream(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(start..start.saturating_add(length as u64))?)
    }
}
