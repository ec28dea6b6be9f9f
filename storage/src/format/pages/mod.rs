//! Writing the pages of a column of integers or text, a zone to a page.
//!
//! The library's writer handles each value by itself, and would take most of an upsert's time. It
//! still writes page headers and the footer, and the columns of all other types.

mod bits;
pub(crate) mod sorted_text;
mod statistics;
#[cfg(test)]
mod tests;
mod values;

use std::cell::RefCell;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use self::statistics::PageBounds;
use self::values::{Dictionary, Values};
use super::ZONE_ROWS;
use super::bounds::MAX_BOUND_BYTES;
use super::encodings::{Layout, Profile, ZSTD_LEVEL, failed};
use crate::keys::Value;
use crate::pool::Pool;
use crate::{Error, Result};

/// Of a dictionary, and of a zone's values. The library splits a larger zone into several pages.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// A column chunk, ready to be appended to a row group.
pub(super) struct Chunk {
    pub bytes: Bytes,
    pub closed: ColumnCloseResult,
    /// The least and greatest value.
    pub range: Option<(Value, Value)>,
}

struct Zone {
    rows: Range<usize>,
    /// Its positions among the values that are not NULL.
    values: Range<usize>,
    value_bytes: usize,
}

/// `None` if the column is one for the library.
pub(super) fn encode(
    array: &ArrayRef,
    column: &ColumnDescPtr,
    profile: Profile,
    pool: &Pool,
) -> Result<Option<Chunk>> {
    let Some(values) = Values::new(array, column.physical_type())? else {
        return Ok(None);
    };
    if column.max_def_level() == 0 && array.null_count() > 0 {
        return Err(Error::internal("a NOT NULL column has a NULL"));
    }
    let mut layout = profile.layout(column.physical_type());
    let Some(zones) = zones(array, &values, layout) else {
        return Ok(None);
    };
    let dictionary = (layout.has_dictionary).then(|| dictionary_page(&values, array.len() / 4));
    let (dictionary, entries) = dictionary.flatten().unzip();
    if dictionary.is_none() {
        layout = profile.without_dictionary().layout(column.physical_type());
    }
    let encoding = match dictionary {
        Some(_) => Encoding::RLE_DICTIONARY,
        None => layout.encoding,
    };
    // Where pages get no bounds, those of the dictionary are all that is needed.
    let entries_alone = dictionary.as_ref().filter(|_| !layout.has_page_bounds);
    let known_range = entries_alone.and_then(|dictionary| values.extremes(&dictionary.firsts));
    let data_page = |zone: &Zone| {
        let rows = array.slice(zone.rows.start, zone.rows.len());
        let mut bytes = Vec::with_capacity(zone.value_bytes + 64);
        if column.max_def_level() > 0 {
            put_levels(&rows, &mut bytes);
        }
        match &dictionary {
            Some(Dictionary { firsts, codes }) => {
                let width = bits::width_of(firsts.len().saturating_sub(1) as u64).max(1);
                bytes.push(width as u8);
                bits::put_hybrid(&codes[zone.values.clone()], width, &mut bytes);
            }
            None => values.put(zone.values.clone(), encoding, &mut bytes),
        }
        let page = compressed(bytes, layout, |buf| Page::DataPage {
            buf,
            num_values: rows.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let bounds = PageBounds {
            nulls: rows.null_count() as u64,
            range: known_range.clone().or_else(|| Value::range(&rows)),
        };
        Ok((page, bounds))
    };
    // Compressing one column can take longer than all else in the block.
    let pool = match layout.compresses {
        true => pool,
        false => &Pool::Inline,
    };
    let (mut pages, bounds): (Vec<_>, Vec<_>) = pool.map(&zones, data_page)?.into_iter().unzip();
    if let Some((dictionary, entries)) = dictionary.zip(entries) {
        let page = compressed(entries, layout, |buf| Page::DictionaryPage {
            buf,
            num_values: dictionary.firsts.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        });
        pages.insert(0, page?);
    }
    let chunk = assemble(column, layout, pages, &bounds);
    chunk.map(Some).map_err(failed)
}

/// `None` if a zone needs several pages, or bounds that are cut short.
fn zones(array: &ArrayRef, values: &Values, layout: Layout) -> Option<Vec<Zone>> {
    let mut start = 0;
    let zone = |first: usize| {
        let rows = first..array.len().min(first + ZONE_ROWS as usize);
        let nulls = array.nulls().map(|nulls| nulls.slice(first, rows.len()));
        let count = rows.len() - nulls.map_or(0, |nulls| nulls.null_count());
        start += count;
        let (longest, value_bytes) = values.lengths(start - count..start);
        let fits = !layout.has_page_bounds || longest <= MAX_BOUND_BYTES;
        (fits && value_bytes <= MAX_PAGE_BYTES).then_some(Zone {
            rows,
            values: start - count..start,
            value_bytes,
        })
    };
    let firsts = (0..array.len()).step_by(ZONE_ROWS as usize);
    firsts.map(zone).collect()
}

/// `None` if the sample was wrong, and the values are too many.
fn dictionary_page(values: &Values, limit: usize) -> Option<(Dictionary, Vec<u8>)> {
    let (dictionary, mut page) = (values.dictionary(limit)?, Vec::new());
    values.put_plain(&dictionary.firsts, &mut page);
    (page.len() <= MAX_PAGE_BYTES).then_some((dictionary, page))
}

/// The definition levels, after their length.
fn put_levels(rows: &ArrayRef, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    match rows.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => bits::put_hybrid(&nulls.iter().map(u32::from).collect::<Vec<_>>(), 1, out),
        None => bits::put_run(1, rows.len(), 1, out),
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn compressed(
    mut bytes: Vec<u8>,
    layout: Layout,
    page: impl FnOnce(Bytes) -> Page,
) -> Result<CompressedPage> {
    thread_local! {
        /// Making one takes longer than compressing a small page.
        static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> =
            const { RefCell::new(None) };
    }
    let plain_bytes = bytes.len();
    if layout.compresses {
        let compressed = COMPRESSOR.with_borrow_mut(|kept| match kept {
            Some(compressor) => compressor.compress(&bytes),
            None => (kept.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?)).compress(&bytes),
        });
        bytes = compressed.map_err(Error::internal)?;
    }
    // The buffer was made for the worst case, and pages wait for the rest of their column.
    let bytes = Bytes::copy_from_slice(&bytes);
    Ok(CompressedPage::new(page(bytes), plain_bytes))
}

/// `bounds` has an item for each data page.
fn assemble(
    column: &ColumnDescPtr,
    layout: Layout,
    pages: Vec<CompressedPage>,
    bounds: &[PageBounds],
) -> ParquetResult<Chunk> {
    /// More than any page header takes.
    const HEADER_BYTES: usize = 40;
    let room = pages.iter().map(|page| page.data().len() + HEADER_BYTES);
    let mut sink = TrackedWrite::new(Vec::with_capacity(room.sum()));
    let mut writer = SerializedPageWriter::new(&mut sink);
    let (mut offsets, mut kinds) = (OffsetIndexBuilder::new(), Vec::<PageEncodingStats>::new());
    let (mut rows, mut plain_bytes, mut first_data_page) = (0, 0, None);
    for page in pages {
        let (page_type, encoding) = (page.page_type(), page.encoding());
        match kinds.last_mut().filter(|kind| kind.page_type == page_type) {
            Some(kind) => kind.count += 1,
            None => kinds.push(PageEncodingStats {
                page_type,
                encoding,
                count: 1,
            }),
        }
        let written = writer.write_page(page)?;
        plain_bytes += written.uncompressed_size as i64;
        if page_type == PageType::DATA_PAGE {
            first_data_page.get_or_insert(written.offset as i64);
            offsets.append_row_count(written.num_values.into());
            offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            rows += i64::from(written.num_values);
        }
    }
    let (bytes, whole) = (Bytes::from(sink.into_inner()?), PageBounds::union(bounds));
    let encodings = kinds.iter().map(|kind| kind.encoding);
    let mut metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression(layout.compression())
        .set_encodings(encodings.chain([Encoding::RLE]).collect())
        .set_page_encoding_stats(kinds)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(plain_bytes)
        .set_num_values(rows)
        .set_data_page_offset(first_data_page.unwrap_or(0))
        .set_dictionary_page_offset(layout.has_dictionary.then_some(0));
    if let Some(statistics) = whole.to_statistics(column.physical_type()) {
        metadata = metadata.set_statistics(statistics);
    }
    let column_index = || statistics::column_index(bounds, column.physical_type());
    Ok(Chunk {
        closed: ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: layout.has_page_bounds.then(column_index).transpose()?,
            offset_index: Some(offsets.build()),
        },
        bytes,
        range: whole.range,
    })
}
