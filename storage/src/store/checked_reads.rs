//! Reading byte ranges of a block. Every byte passes its checksum before anything decodes it.

use std::ops::Range;

use bytes::Bytes;
use parquet::errors::ParquetError;

use super::TableFiles;
use super::pieces::Pieces;
use crate::format::paths::TableFile;
use crate::format::segment::BlockMeta;
use crate::{Error, Result};

/// Reads closer than this become one: a request costs about as much as these bytes.
const LOCAL_GAP_BYTES: u64 = 16 * 1024;
const REMOTE_GAP_BYTES: u64 = 1024 * 1024;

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
        if let Some((_, pieces)) = self.fetched.iter().find(|(id, _)| *id == block.id)
            && ranges.iter().all(|range| pieces.has(range))
        {
            return Ok(pieces.clone());
        }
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
                let bytes = match &block.inline {
                    Some(all) => {
                        Bytes::copy_from_slice(&all[range.start as usize..range.end as usize])
                    }
                    None => self.read(file, Some(range.clone()))?,
                };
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

    pub(super) fn undecodable(&self, block: &BlockMeta) -> impl Fn(ParquetError) -> Error {
        move |error| self.damaged(TableFile::Block(block.id), error)
    }
}
