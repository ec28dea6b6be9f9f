//! Reading a block's key pages and fingerprints, through the cache.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, SerializedPageReader};

use super::TableFiles;
use super::cache::Key;
use super::pieces::Pieces;
use crate::format::ZONE_ROWS;
use crate::format::key_index::FingerprintShape;
use crate::format::pages::sorted_text::SortedText;
use crate::format::paths::TableFile;
use crate::format::schema::{Column, KeySchema, Schema};
use crate::format::segment::BlockMeta;
use crate::keys::{DenseWords, KeyColumn, Keys};
use crate::{ColumnType, Error, Result};

impl TableFiles {
    /// What the cache has for each of `zones`, which must ascend. `load` makes the missing ones, and
    /// gives their sizes too; `None` if it cannot.
    fn by_zone<T: Send + Sync + 'static>(
        &self,
        zones: &[u32],
        key: impl Fn(u32) -> Key,
        load: impl FnOnce(&[u32]) -> Result<Option<Vec<(T, usize)>>>,
    ) -> Result<Option<Vec<Arc<T>>>> {
        let store = self.store();
        let cached: Vec<_> = zones.iter().map(|&zone| store.cached(&key(zone))).collect();
        let missing = zones
            .iter()
            .zip(&cached)
            .filter(|(_, found)| found.is_none());
        let missing: Vec<_> = missing.map(|(&zone, _)| zone).collect();
        let loaded = match missing.is_empty() {
            true => Some(Vec::new()),
            false => load(&missing)?,
        };
        let mut loaded = loaded.into_iter().flatten();
        let filled = zones.iter().zip(cached).map(|(&zone, found)| {
            found.or_else(|| {
                let (value, bytes) = loaded.next()?;
                let value = Arc::new(value);
                store.remember(key(zone), &value, bytes);
                Some(value)
            })
        });
        Ok(filled.collect())
    }

    fn read_keys(
        &self,
        block: &BlockMeta,
        columns: &[Column],
        zones: &[u32],
    ) -> Result<impl Iterator<Item = Result<Keys>> + use<>> {
        let rows: Vec<_> = zones.iter().map(|&zone| block.zone_rows(zone)).collect();
        let batches = self.read_columns(block, columns, &rows, ZONE_ROWS as usize)?;
        Ok(batches.map(|batch| Keys::new(&batch?.1)))
    }

    /// The values of `key` in each of `zones`, which must ascend.
    pub fn zone_keys(
        &self,
        block: &BlockMeta,
        schema: &Schema,
        key: &Arc<KeySchema>,
        zones: &[u32],
    ) -> Result<Vec<Arc<Keys>>> {
        let cache_key = |zone| Key::ZoneKeys {
            block: block.id,
            zone,
            columns: key.clone(),
        };
        let found = self.by_zone(zones, cache_key, |missing| {
            let columns = key.iter().map(|(id, _)| schema.column(*id).cloned());
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let with_size =
                |keys: Result<Keys>| keys.map(|keys| Some(sized(keys, Keys::memory_bytes)));
            self.read_keys(block, &columns, missing)?
                .map(with_size)
                .collect()
        })?;
        found.ok_or_else(|| Error::internal("a zone has no rows"))
    }

    /// The same for zones in which `column` strictly ascends, and [suits](DenseWords::suits).
    pub fn dense_zones(
        &self,
        block: &BlockMeta,
        column: &Column,
        zones: &[u32],
    ) -> Result<Vec<Arc<DenseWords>>> {
        let dense = |keys: Keys| match keys.columns() {
            [KeyColumn::Words(words)] => {
                Some(sized(DenseWords::new(words)?, DenseWords::memory_bytes))
            }
            _ => None,
        };
        let cache_key = |zone| Key::DenseZone(block.id, column.id, zone);
        let found = self.by_zone(zones, cache_key, |missing| {
            let keys = self.read_keys(block, from_ref(column), missing)?;
            keys.map(|keys| keys.map(dense)).collect()
        })?;
        let file = TableFile::Block(block.id);
        found.ok_or_else(|| self.damaged(file, "its keys do not fit their index"))
    }

    /// The same for sorted text without NULLs that has a page for each zone; otherwise `None`.
    pub fn text_zones(
        &self,
        block: &BlockMeta,
        column: &Column,
        zones: &[u32],
    ) -> Result<Option<Vec<Arc<SortedText>>>> {
        let block = block.holder_of(column.id);
        let is_text = matches!(column.column_type, ColumnType::String | ColumnType::Binary);
        if !is_text || block.bounds.of(column.id).is_none_or(|it| it.nulls > 0) {
            return Ok(None);
        }
        let cache_key = |zone| Key::ZoneText(block.id, column.id, zone);
        self.by_zone(zones, cache_key, |missing| {
            self.sorted_text(block, column, missing)
        })
    }

    fn sorted_text(
        &self,
        block: &BlockMeta,
        column: &Column,
        zones: &[u32],
    ) -> Result<Option<Vec<(SortedText, usize)>>> {
        let footer = self.footer(block)?;
        let (metadata, leaves) = (footer.metadata.metadata(), footer.metadata.parquet_schema());
        let root = footer.roots.get(&column.id).copied();
        let is_own = |&leaf: &usize| Some(leaves.get_column_root_idx(leaf)) == root;
        let found = (0..leaves.num_columns()).find(is_own).and_then(|leaf| {
            let pages = metadata.page_index()?.offset_index(0, leaf)?;
            Some((metadata.row_group(0).column(leaf), pages.page_locations()))
        });
        let zone_starts = (0..block.rows).step_by(ZONE_ROWS as usize).map(i64::from);
        let Some((chunk, pages)) = found.filter(|(chunk, pages)| {
            chunk.encodings().any(|it| it == Encoding::DELTA_BYTE_ARRAY)
                && chunk.dictionary_page_offset().is_none()
                && pages.iter().map(|it| it.first_row_index).eq(zone_starts)
        }) else {
            return Ok(None);
        };
        let bytes_of = |&zone: &u32| {
            let page = &pages[zone as usize];
            page.offset as u64..page.offset.saturating_add(page.compressed_page_size.into()) as u64
        };
        let pieces = Arc::new(self.read_checked(block, zones.iter().map(bytes_of))?);
        let decode = || -> ParquetResult<Option<Vec<_>>> {
            let locations = Some(pages.clone());
            let mut reader = SerializedPageReader::new(pieces, chunk, block.rows as _, locations)?;
            let (mut next, mut arrays) = (0, Vec::new());
            for &zone in zones {
                (next..zone).try_for_each(|_| reader.skip_next_page())?;
                next = zone + 1;
                let Some(Page::DataPage { buf, .. }) = reader.get_next_page()? else {
                    return Ok(None);
                };
                let has_levels = chunk.column_descr().max_def_level() > 0;
                let values = SortedText::decode(&buf, block.zone_rows(zone).len(), has_levels);
                arrays.push(values.map(|values| sized(values, SortedText::memory_bytes)));
            }
            Ok(arrays.into_iter().collect())
        };
        decode().map_err(self.undecodable(block))
    }

    /// Calls `found` with each position in `hashes` and each row that may have that hash.
    pub fn search_fingerprints(
        &self,
        block: &BlockMeta,
        start: u64,
        hashes: &[u64],
        mut found: impl FnMut(usize, u32),
    ) -> Result<()> {
        let (block, shape) = (block.bottom(), FingerprintShape::new(block.rows));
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
                store.remember(key, &index, pieces.memory_bytes());
                index
            }
        };
        shape.search(&index, hashes, found);
        Ok(())
    }
}

fn sized<T>(value: T, bytes_of: fn(&T) -> usize) -> (T, usize) {
    let bytes = bytes_of(&value);
    (value, bytes)
}
