//! Segments, and what they record of each block.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::ZONE_ROWS;
use super::bounds::{Bounds, ClusterBounds};
use super::checksums::Checksums;
use super::envelope::{Stored, require};
use super::key_index::KeyIndex;
use super::mask::MaskRef;
use super::paths::{Id, TableFile};
use super::schema::{MAX_BLOCK_ROWS, Schema};

/// The most blocks that a segment is given.
pub(crate) const SEGMENT_BLOCKS: usize = 256;

/// A block of wide rows ends at about this many bytes in memory, before it has its rows.
pub(crate) const BLOCK_MEMORY_BYTES: u64 = 64 << 20;

/// All that is known of a block without opening it. It never changes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BlockMeta {
    pub id: Id,
    pub rows: u32,
    /// Roughly what the rows take in memory.
    pub memory_bytes: u64,
    pub checksums: Checksums,
    /// Where the Parquet offset index starts; the footer follows it.
    pub tail_start: u64,
    pub bounds: Bounds,
    pub cluster: Option<ClusterBounds>,
    pub index: Option<KeyIndex>,
    /// The Parquet bytes of a block that is too small to get a file.
    #[serde(default)]
    pub inline: Option<ByteBuf>,
}

impl BlockMeta {
    pub fn zones(&self) -> u32 {
        self.rows.div_ceil(ZONE_ROWS)
    }

    pub fn zone_rows(&self, zone: u32) -> Range<u32> {
        zone * ZONE_ROWS..((zone + 1) * ZONE_ROWS).min(self.rows)
    }

    pub fn file_bytes(&self) -> u64 {
        self.checksums.file_bytes
    }
}

/// A block with its mask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    pub meta: Arc<BlockMeta>,
    pub mask: Option<MaskRef>,
}

impl Block {
    pub fn is_inline(&self) -> bool {
        self.meta.inline.is_some()
    }

    /// The files that hold its rows and its mask.
    pub fn files(&self) -> impl Iterator<Item = TableFile> + use<> {
        let rows = (!self.is_inline()).then_some(TableFile::Block(self.meta.id));
        let mask = self.mask.and_then(|mask| mask.table_file());
        rows.into_iter().chain(mask)
    }

    pub fn masked_rows(&self) -> u32 {
        self.mask.map_or(0, |mask| mask.rows)
    }

    pub fn live_rows(&self) -> u32 {
        self.meta.rows.saturating_sub(self.masked_rows())
    }

    /// The share of a full block that its live rows make up, by number or by size.
    pub fn fullness(&self, schema: &Schema) -> f64 {
        let live = f64::from(self.live_rows());
        let live_bytes = self.meta.memory_bytes as f64 * live / f64::from(self.meta.rows);
        (live / f64::from(schema.block_rows())).max(live_bytes / BLOCK_MEMORY_BYTES as f64)
    }

    pub fn is_small(&self, schema: &Schema) -> bool {
        self.fullness(schema) < 0.25
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let meta = &self.meta;
        require(
            meta.rows <= MAX_BLOCK_ROWS && self.masked_rows() < meta.rows,
            "a block has an impossible number of rows",
        )?;
        require(
            meta.checksums.is_consistent() && meta.tail_start < meta.file_bytes(),
            "a block's checksums do not fit its size",
        )?;
        let is_whole = |bytes: &ByteBuf| bytes.len() as u64 == meta.file_bytes();
        require(
            meta.inline.as_ref().is_none_or(is_whole),
            "an inline block has the wrong size",
        )?;
        let fits = |index: &KeyIndex| index.is_consistent(meta.rows, meta.file_bytes());
        require(
            meta.index.as_ref().is_none_or(fits),
            "a key index does not fit its block",
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: Id,
    pub blocks: Vec<Block>,
}

impl Stored for Segment {
    const KIND: u8 = b'S';

    fn validate(&self) -> Result<(), &'static str> {
        self.blocks.iter().try_for_each(Block::validate)
    }
}
