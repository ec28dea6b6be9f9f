//! Choosing each column's Parquet encoding from its type and a sample of its values.

use arrow::array::{Array, ArrayRef, UInt32Array};
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use parquet::schema::types::SchemaDescriptor;

use super::ZONE_ROWS;
use super::bounds::MAX_BOUND_BYTES;
use crate::keys::{KeyColumn, Keys};
use crate::{Error, Result};

pub(super) const ZSTD_LEVEL: i32 = 1;
/// Below this, setting up a compressor or dictionary costs more than it saves.
const MIN_COMPRESSED_BYTES: usize = 16 * 1024;
const SAMPLE_ROWS: usize = 512;
/// The indexes into a dictionary this small are not worth compressing.
const FEW_VALUES: usize = 256;

/// What a sample says of a column.
#[derive(Clone, Copy, Default)]
pub(super) struct Profile {
    /// An estimate of the distinct values, where a dictionary pays.
    dictionary_size: Option<usize>,
    is_tiny: bool,
    /// Sorted text, whose neighbours share prefixes.
    is_sorted: bool,
    /// Whether values rise or repeat over long stretches, so that the bounds of pages differ.
    has_runs: bool,
    /// Integers that move in a few large steps, as regular timestamps do: their deltas compress.
    has_few_steps: bool,
}

impl Profile {
    pub fn of(array: &ArrayRef, memory_bytes: usize) -> Result<Self> {
        if memory_bytes < MIN_COMPRESSED_BYTES {
            return Ok(Self {
                is_tiny: true,
                ..Self::default()
            });
        }
        if array.data_type().is_nested() || array.len() < SAMPLE_ROWS {
            return Ok(Self::default());
        }
        // One row from each stretch, at a varying offset, so that periodic data cannot fool it.
        let stride = array.len() / SAMPLE_ROWS;
        let rows = (0..SAMPLE_ROWS).map(|index| index * stride + index * index % stride);
        let rows = rows
            .filter(|&row| array.is_valid(row))
            .map(|row| row as u32);
        let sample = arrow::compute::take(array, &UInt32Array::from_iter_values(rows), None)?;
        let keys = Keys::new(&[sample])?;
        let mut hashes = keys.hashes(0..keys.len());
        hashes.sort_unstable();
        hashes.dedup();
        let repeats = keys.len() - hashes.len();
        let estimate = match repeats {
            0 => usize::MAX,
            _ if repeats * 2 > keys.len() => hashes.len(),
            _ => keys.len() * keys.len() / (2 * repeats),
        };
        let falls = (1..keys.len())
            .filter(|&row| keys.compare(row - 1, &keys, row).is_gt())
            .count();
        let is_sorted = falls == 0;
        let pays = match &keys.columns()[0] {
            // Deltas take about the bits of the range, and next to nothing for sorted values.
            KeyColumn::Words(words) if !array.data_type().is_floating() => {
                let range = words.iter().max().zip(words.iter().min());
                let range = range.map_or(0, |(greatest, least)| greatest - least);
                !is_sorted && range / 16 > estimate as u64
            }
            _ => true,
        };
        Ok(Self {
            dictionary_size: (pays && estimate <= array.len() / 8).then_some(estimate),
            is_tiny: false,
            is_sorted,
            has_runs: falls * 8 < keys.len(),
            has_few_steps: has_few_steps(
                &array.slice((array.len() - SAMPLE_ROWS) / 2, SAMPLE_ROWS),
            )?,
        })
    }
}

fn has_few_steps(neighbours: &ArrayRef) -> Result<bool> {
    let KeyColumn::Words(words) = KeyColumn::new(neighbours)? else {
        return Ok(false);
    };
    let mut steps: Vec<_> = words
        .windows(2)
        .map(|pair| pair[1].wrapping_sub(pair[0]) as i64)
        .collect();
    steps.sort_unstable();
    steps.dedup();
    let spread = steps[steps.len() - 1].abs_diff(steps[0]);
    Ok(steps.len() <= SAMPLE_ROWS / 4 && spread / 256 > steps.len() as u64)
}

/// How the pages of one Parquet column are written.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// That of the values, if there is no dictionary.
    pub encoding: Encoding,
    pub has_dictionary: bool,
    pub compresses: bool,
    pub has_page_bounds: bool,
}

impl Profile {
    pub fn without_dictionary(self) -> Self {
        Self {
            dictionary_size: None,
            ..self
        }
    }

    pub fn layout(self, stored: Type) -> Layout {
        let (encoding, compresses) = match stored {
            Type::INT32 | Type::INT64 => (Encoding::DELTA_BINARY_PACKED, self.has_few_steps),
            Type::BYTE_ARRAY if self.is_sorted => (Encoding::DELTA_BYTE_ARRAY, true),
            Type::BYTE_ARRAY => (Encoding::DELTA_LENGTH_BYTE_ARRAY, true),
            _ => (Encoding::PLAIN, true),
        };
        let has_few_values = self.dictionary_size.is_some_and(|size| size <= FEW_VALUES);
        Layout {
            encoding,
            has_dictionary: self.dictionary_size.is_some(),
            compresses: compresses && !self.is_tiny && !has_few_values,
            // Text in no order spans about the same range in every page.
            has_page_bounds: encoding != Encoding::DELTA_LENGTH_BYTE_ARRAY || self.has_runs,
        }
    }
}

impl Layout {
    pub fn compression(self) -> Compression {
        match self.compresses {
            true => Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).unwrap_or_default()),
            false => Compression::UNCOMPRESSED,
        }
    }
}

/// What holds for the whole of every block.
pub(super) fn file_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_1_0)
        .set_created_by(concat!("upfuse version ", env!("CARGO_PKG_VERSION")).into())
        .set_data_page_row_count_limit(ZONE_ROWS as usize)
        .set_write_batch_size(ZONE_ROWS as usize)
        .set_statistics_enabled(EnabledStatistics::Page)
        .set_statistics_truncate_length(Some(MAX_BOUND_BYTES))
        .set_column_index_truncate_length(Some(MAX_BOUND_BYTES))
}

/// For the library's writer, and the `leaves` of one top-level column.
pub(super) fn column_properties(leaves: &SchemaDescriptor, profile: Profile) -> WriterProperties {
    let mut properties = file_properties();
    for leaf in leaves.columns() {
        let (layout, path) = (profile.layout(leaf.physical_type()), || leaf.path().clone());
        if !layout.has_page_bounds {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
        }
        properties = properties
            .set_column_encoding(path(), layout.encoding)
            .set_column_compression(path(), layout.compression())
            .set_column_dictionary_enabled(path(), layout.has_dictionary);
    }
    properties.build()
}

pub(super) fn failed(error: ParquetError) -> Error {
    Error::internal(format!("a block could not be encoded: {error}"))
}
