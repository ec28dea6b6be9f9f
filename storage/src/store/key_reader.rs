//! Reading a block's key pages and fingerprints, through the cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::reader::ChunkReader;

use super::TableFiles;
use super::cache::Key;
use super::checked_reads::Pieces;
use crate::format::ZONE_ROWS;
use crate::format::key_index::FingerprintShape;
use crate::format::schema::{KeySchema, Schema};
use crate::format::segment::BlockMeta;
use crate::keys::Keys;
use crate::{Error, Result};

impl TableFiles {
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
                store.remember(key, &index, pieces.memory_bytes());
                index
            }
        };
        for (position, &hash) in hashes.iter().enumerate() {
            shape.candidates(&index, hash, |row| found(position, row));
        }
        Ok(())
    }
}
