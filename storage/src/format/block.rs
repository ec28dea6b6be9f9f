//! Encoding rows as a block: one Parquet row group, with its bounds, key index and checksums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Field;
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnDescPtr;

use super::bounds::{Bounds, ClusterBounds, ColumnBounds, MAX_BOUND_BYTES};
use super::checksums::Checksums;
use super::encodings::{self, Profile, failed};
use super::key_index::{FingerprintShape, IndexForm, KeyIndex, encode_sparse_index};
use super::pages;
use super::paths::Id;
use super::schema::{Column, ColumnId, Schema};
use super::segment::BlockMeta;
use crate::keys::{Keys, Value};
use crate::pool::Pool;
use crate::util::value_bytes;
use crate::{Error, Result};

/// Keys that encode to less than this are about as quick to read as fingerprints would be.
const COMPACT_KEY_BYTES_PER_VALUE: usize = 4;
/// Below this, handing columns to other threads costs more than encoding them.
pub(crate) const MIN_PARALLEL_VALUES: usize = 16_384;

/// The rows of one block, in their final order.
pub(crate) struct BlockContent<'a> {
    pub id: Id,
    pub schema: &'a Schema,
    pub columns: Vec<ArrayRef>,
    /// The columns to index; none for no index.
    pub index_key: &'a [ColumnId],
    pub cluster: Option<ClusterBounds>,
}

struct EncodedColumn {
    chunks: Chunks,
    range: Option<(Value, Value)>,
    memory_bytes: usize,
}

enum Chunks {
    Own(Bytes, Box<ColumnCloseResult>),
    Library(Vec<ArrowColumnChunk>),
}

impl EncodedColumn {
    fn file_bytes(&self) -> u64 {
        match &self.chunks {
            Chunks::Own(bytes, _) => bytes.len() as u64,
            Chunks::Library(chunks) => chunks.iter().map(|it| it.close().bytes_written).sum(),
        }
    }
}

pub(crate) fn encode(content: BlockContent<'_>, pool: &Pool) -> Result<(Vec<u8>, BlockMeta)> {
    let BlockContent {
        schema, columns, ..
    } = &content;
    let rows = columns.first().map_or(0, |column| column.len());
    let pool = if rows * columns.len() < MIN_PARALLEL_VALUES {
        &Pool::Inline
    } else {
        pool
    };
    let fields: Vec<_> = schema
        .columns
        .iter()
        .map(|column| stored_field(schema, column))
        .collect();
    let arrow_schema = Arc::new(arrow::datatypes::Schema::new(fields));
    let descriptor = ArrowSchemaConverter::new()
        .convert(&arrow_schema)
        .map_err(failed)?;
    let mut first_leaves = vec![0; columns.len()];
    for leaf in (0..descriptor.num_columns()).rev() {
        first_leaves[descriptor.get_column_root_idx(leaf)] = leaf;
    }
    let key_positions = schema.positions(content.index_key)?;
    let key: Vec<_> = key_positions
        .iter()
        .map(|&it| columns[it].clone())
        .collect();
    let keys = Keys::new(&key)?;
    let encoded = pool.map(columns.iter().enumerate(), |(position, array)| {
        let (field, leaf) = (arrow_schema.field(position), first_leaves[position]);
        encode_column(field, &descriptor.column(leaf), array, pool)
    })?;

    let key_bytes = key_positions.iter().map(|&it| encoded[it].file_bytes());
    let key_bytes = key_bytes.sum();
    let memory_bytes = encoded.iter().map(|it| it.memory_bytes as u64).sum();
    let column_bytes = encoded.iter().map(EncodedColumn::file_bytes).sum::<u64>() as usize;
    let room = Vec::with_capacity(column_bytes + rows * 5 + columns.len() * 2048);
    let properties = Arc::new(encodings::file_properties().build());
    let mut file = SerializedFileWriter::new(room, descriptor.root_schema_ptr(), properties)
        .map_err(failed)?;
    let mut bounds = Vec::new();
    let mut group = file.next_row_group().map_err(failed)?;
    for ((column, array), encoded) in schema.columns.iter().zip(columns).zip(encoded) {
        let whole = column.column_type.can_be_key().then(|| ColumnBounds {
            column: column.id,
            nulls: array.null_count() as u64,
            range: encoded.range,
        });
        bounds.extend(whole.and_then(ColumnBounds::shortened));
        match encoded.chunks {
            Chunks::Own(bytes, closed) => group.append_column(&bytes, *closed),
            Chunks::Library(chunks) => {
                (chunks.into_iter()).try_for_each(|chunk| chunk.append_to_row_group(&mut group))
            }
        }
        .map_err(failed)?;
    }
    group.close().map_err(failed)?;

    let mut index = None;
    if !key_positions.is_empty() {
        let form = write_index(&keys, key_bytes, &mut file)?;
        index = Some(KeyIndex::new(schema.key_schema(content.index_key)?, form));
    }
    let footer = file.finish().map_err(failed)?;
    let mut bytes = std::mem::take(file.inner_mut());
    name_the_common_order(&mut bytes, descriptor.num_columns())?;
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let tail_start = chunks.filter_map(|chunk| chunk.offset_index_offset()).min();
    let meta = BlockMeta {
        id: content.id,
        rows: rows as u32,
        memory_bytes,
        checksums: Checksums::of(&bytes),
        tail_start: tail_start.unwrap_or(0) as u64,
        bounds: Bounds::new(bounds),
        cluster: content.cluster,
        index,
        inline: None,
        overlay: None,
    };
    Ok((bytes, meta))
}

/// The writer always gives floats the order `IEEE754TotalOrder`, for which older readers refuse the
/// whole file. Statistics without NaN hold in `TypeDefinedOrder` too, so the footer names that.
fn name_the_common_order(file: &mut [u8], leaves: usize) -> Result<()> {
    // The orders end the footer, before its stop byte, its length and the magic. In Thrift each is
    // a field header that names the order, and two stop bytes.
    const TRAILER_BYTES: usize = 9;
    const TYPE_DEFINED: u8 = 0x1c;
    const TOTAL: u8 = 0x2c;
    let end = file.len() - TRAILER_BYTES;
    for order in file[..end].rchunks_exact_mut(3).take(leaves) {
        match order {
            [header @ (TYPE_DEFINED | TOTAL), 0, 0] => *header = TYPE_DEFINED,
            _ => return Err(Error::internal("a Parquet footer ends in no column orders")),
        }
    }
    Ok(())
}

fn stored_field(schema: &Schema, column: &Column) -> Field {
    let id = [(
        PARQUET_FIELD_ID_META_KEY.to_string(),
        column.id.0.to_string(),
    )];
    Field::new(
        &column.stored_name,
        schema.stored_type(column),
        column.nullable,
    )
    .with_metadata(std::collections::HashMap::from(id))
}

fn encode_column(
    field: &Field,
    first_leaf: &ColumnDescPtr,
    array: &ArrayRef,
    pool: &Pool,
) -> Result<EncodedColumn> {
    let memory_bytes = value_bytes(array);
    let profile = Profile::of(array, memory_bytes)?;
    let (chunks, range) = match pages::encode(array, first_leaf, profile, pool)? {
        Some(own) => (Chunks::Own(own.bytes, Box::new(own.closed)), own.range),
        None => {
            let mut chunks = encode_with_library(field, array, profile).map_err(failed)?;
            let range = Value::range(array);
            if let [chunk] = chunks.as_mut_slice() {
                add_missing_statistics(chunk, &range, array.null_count()).map_err(failed)?;
            }
            (Chunks::Library(chunks), range)
        }
    };
    Ok(EncodedColumn {
        chunks,
        range,
        memory_bytes,
    })
}

fn encode_with_library(
    field: &Field,
    array: &ArrayRef,
    profile: Profile,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let stored = match field.data_type() {
        stored if stored.equals_datatype(array.data_type()) => array.clone(),
        stored => arrow::compute::cast(array, stored)?,
    };
    // Column writers come only from a file's writer, so one is made that writes nothing.
    let alone = Arc::new(arrow::datatypes::Schema::new(vec![field.clone()]));
    let leaves = ArrowSchemaConverter::new().convert(&alone)?;
    let properties = Arc::new(encodings::column_properties(&leaves, profile));
    let file = SerializedFileWriter::new(std::io::sink(), leaves.root_schema_ptr(), properties)?;
    let writers = ArrowRowGroupWriterFactory::try_new(&file, alone)?.create_column_writers(0)?;
    let mut chunks = Vec::new();
    for (leaf, mut writer) in compute_leaves(field, &stored)?.iter().zip(writers) {
        writer.write(leaf)?;
        let mut chunk = writer.close()?;
        drop_statistics_that_hide_nan(&mut chunk)?;
        chunks.push(chunk);
    }
    Ok(chunks)
}

/// Parquet's bounds leave NaN out, and readers that count it as the greatest float then skip it.
fn drop_statistics_that_hide_nan(chunk: &mut ArrowColumnChunk) -> Result<(), ParquetError> {
    let closed = chunk.close_mut();
    let statistics = closed.metadata.statistics();
    if statistics.and_then(Statistics::nan_count_opt) > Some(0) {
        closed.metadata = closed
            .metadata
            .clone()
            .into_builder()
            .clear_statistics()
            .build()?;
        closed.column_index = None;
    }
    Ok(())
}

/// Gives other readers the statistics that the writer was told not to gather row by row.
fn add_missing_statistics(
    chunk: &mut ArrowColumnChunk,
    range: &Option<(Value, Value)>,
    nulls: usize,
) -> Result<(), ParquetError> {
    let metadata = &mut chunk.close_mut().metadata;
    if let (None, Some((Value::Bytes(low), Value::Bytes(high)))) = (metadata.statistics(), range)
        && low.len().max(high.len()) <= MAX_BOUND_BYTES
    {
        let [low, high] = [low, high].map(|value| Some(value.clone().into()));
        let statistics = Statistics::byte_array(low, high, None, Some(nulls as u64), false);
        *metadata = metadata
            .clone()
            .into_builder()
            .set_statistics(statistics)
            .build()?;
    }
    Ok(())
}

/// Fingerprints go between the row group and the footer, where Parquet readers never look.
fn write_index(
    keys: &Keys,
    encoded_bytes: u64,
    file: &mut SerializedFileWriter<Vec<u8>>,
) -> Result<IndexForm> {
    if encoded_bytes < (keys.len() * keys.columns().len() * COMPACT_KEY_BYTES_PER_VALUE) as u64
        && let Some(zone_ends) = encode_sparse_index(keys)
    {
        return Ok(IndexForm::Sparse(zone_ends));
    }
    let start = file.bytes_written() as u64;
    let fingerprints = FingerprintShape::new(keys.len() as u32).encode(&keys.hashes(0..keys.len()));
    file.write_all(&fingerprints).map_err(Error::internal)?;
    Ok(IndexForm::Fingerprints(start))
}
