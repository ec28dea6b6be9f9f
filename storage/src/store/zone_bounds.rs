//! The bounds of each zone of a block, from Parquet's page index.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMask, PageIndexPolicy, ParquetMetaDataReader};

use super::TableFiles;
use super::cache::Key;
use super::pieces::Pieces;
use crate::Result;
use crate::format::ZONE_ROWS;
use crate::format::bounds::ColumnBounds;
use crate::format::schema::ColumnId;
use crate::format::segment::BlockMeta;
use crate::keys::Value;

impl TableFiles {
    /// A column's bounds in each zone, from the Parquet page index; `None` where it cannot say.
    pub fn zone_bounds(
        &self,
        block: &BlockMeta,
        column: ColumnId,
    ) -> Result<Arc<Vec<Option<ColumnBounds>>>> {
        let block = block.holder_of(column);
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
