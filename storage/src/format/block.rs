//! Encoding rows as a block: one Parquet row group, with its bounds, key index and checksums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, TimeUnit, TimestampMicrosecondType};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use super::bounds::{Bounds, ClusterBounds, ColumnBounds, MAX_BOUND_BYTES};
use super::checksums::Checksums;
use super::encodings::{self, Profile};
use super::key_index::{FingerprintShape, IndexForm, KeyIndex, encode_sparse_index};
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
    chunks: Vec<ArrowColumnChunk>,
    bounds: Option<ColumnBounds>,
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
    let sizes: Vec<_> = columns.iter().map(value_bytes).collect();
    let profiles = pool.map(columns.iter().zip(&sizes), |(array, &size)| {
        Profile::of(array, size)
    })?;

    let fields: Vec<_> = schema
        .columns
        .iter()
        .map(|column| stored_field(schema, column))
        .collect();
    let arrow_schema = Arc::new(arrow::datatypes::Schema::new(fields));
    let descriptor = ArrowSchemaConverter::new()
        .convert(&arrow_schema)
        .map_err(failed)?;
    let properties = Arc::new(encodings::properties(&descriptor, &profiles)?);
    let mut file = SerializedFileWriter::new(Vec::new(), descriptor.root_schema_ptr(), properties)
        .map_err(failed)?;
    let leaf_writers = ArrowRowGroupWriterFactory::try_new(&file, arrow_schema.clone())
        .and_then(|factory| factory.create_column_writers(0))
        .map_err(failed)?;
    let mut writers: Vec<Vec<_>> = columns.iter().map(|_| Vec::new()).collect();
    for (leaf, writer) in leaf_writers.into_iter().enumerate() {
        writers[descriptor.get_column_root_idx(leaf)].push(writer);
    }
    let encoded = pool.map(writers.into_iter().enumerate(), |(position, writers)| {
        let (column, field) = (&schema.columns[position], arrow_schema.field(position));
        encode_column(column, field, &columns[position], writers).map_err(failed)
    })?;

    let bytes_of = |column: &EncodedColumn| -> u64 {
        column
            .chunks
            .iter()
            .map(|chunk| chunk.close().bytes_written)
            .sum()
    };
    let key_positions = schema.positions(content.index_key)?;
    let key_bytes = key_positions
        .iter()
        .map(|&position| bytes_of(&encoded[position]))
        .sum();
    let expected_bytes = encoded.iter().map(bytes_of).sum::<u64>() as usize;
    file.inner_mut()
        .reserve(expected_bytes + rows * 5 + columns.len() * 2048);

    let mut bounds = Vec::new();
    let mut group = file.next_row_group().map_err(failed)?;
    for column in encoded {
        bounds.extend(column.bounds);
        for chunk in column.chunks {
            chunk.append_to_row_group(&mut group).map_err(failed)?;
        }
    }
    group.close().map_err(failed)?;

    let mut index = None;
    if !key_positions.is_empty() {
        let key: Vec<_> = key_positions
            .iter()
            .map(|&position| columns[position].clone())
            .collect();
        let form = write_index(&Keys::new(&key)?, key_bytes, &mut file)?;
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
        memory_bytes: sizes.iter().sum::<usize>() as u64,
        checksums: Checksums::of(&bytes),
        tail_start: tail_start.unwrap_or(0) as u64,
        bounds: Bounds::new(bounds),
        cluster: content.cluster,
        index,
        inline: None,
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
    column: &Column,
    field: &Field,
    array: &ArrayRef,
    writers: Vec<ArrowColumnWriter>,
) -> Result<EncodedColumn, ParquetError> {
    let stored = match field.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let moments = array.as_primitive::<TimestampMicrosecondType>().clone();
            Arc::new(moments.with_timezone_opt(zone.clone()))
        }
        stored if !stored.equals_datatype(array.data_type()) => {
            arrow::compute::cast(array, stored)?
        }
        _ => array.clone(),
    };
    let mut chunks = Vec::new();
    for (leaf, mut writer) in compute_leaves(field, &stored)?.iter().zip(writers) {
        writer.write(leaf)?;
        let mut chunk = writer.close()?;
        drop_statistics_that_hide_nan(&mut chunk)?;
        chunks.push(chunk);
    }
    let bounds = column.column_type.can_be_key().then(|| ColumnBounds {
        column: column.id,
        nulls: array.null_count() as u64,
        range: Value::range(array),
    });
    if let (Some(bounds), [chunk]) = (&bounds, chunks.as_mut_slice()) {
        add_missing_statistics(chunk, bounds)?;
    }
    Ok(EncodedColumn {
        chunks,
        bounds: bounds.and_then(ColumnBounds::shortened),
    })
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
    bounds: &ColumnBounds,
) -> Result<(), ParquetError> {
    let metadata = &mut chunk.close_mut().metadata;
    if let (None, Some((Value::Bytes(low), Value::Bytes(high)))) =
        (metadata.statistics(), &bounds.range)
        && low.len().max(high.len()) <= MAX_BOUND_BYTES
    {
        let [low, high] = [low, high].map(|value| Some(value.clone().into()));
        let statistics = Statistics::byte_array(low, high, None, Some(bounds.nulls), false);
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

fn failed(error: ParquetError) -> Error {
    Error::internal(format!("a block could not be encoded: {error}"))
}
