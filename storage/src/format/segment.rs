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
use super::schema::{ColumnId, MAX_BLOCK_ROWS, Schema};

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
    /// Set if the block's own file holds only some columns.
    #[serde(default)]
    pub overlay: Option<Overlay>,
}

/// Columns that were updated, and the block with the same rows that still holds the others.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overlay {
    pub columns: Vec<ColumnId>,
    /// It has no overlay itself. Its file also holds the fingerprints.
    pub below: Arc<BlockMeta>,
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

    pub fn overlays(&self, column: ColumnId) -> bool {
        (self.overlay.as_ref()).is_some_and(|overlay| overlay.columns.contains(&column))
    }

    /// The block whose own file has the fingerprints, and the columns that no overlay has.
    pub fn bottom(&self) -> &Self {
        self.overlay.as_ref().map_or(self, |overlay| &overlay.below)
    }

    /// The block in whose own file to look for `column`.
    pub fn holder_of(&self, column: ColumnId) -> &Self {
        if self.overlays(column) {
            self
        } else {
            self.bottom()
        }
    }

    /// This block and the one below it, if any.
    pub fn layers(self: &Arc<Self>) -> impl Iterator<Item = Arc<Self>> + use<> {
        let below = self.overlay.as_ref().map(|overlay| overlay.below.clone());
        [self.clone()].into_iter().chain(below)
    }

    /// The size of all its layers.
    pub fn stored_bytes(&self) -> u64 {
        let below = self.overlay.as_ref().map(|it| it.below.file_bytes());
        self.file_bytes() + below.unwrap_or(0)
    }

    /// What takes the place of `old`, where this file has its rows' new values of `columns`. Those
    /// must include the columns of `old`'s overlay that the table still has. Their old values took
    /// `replaced_bytes` in memory.
    pub fn laid_over(self, old: &Arc<Self>, columns: Vec<ColumnId>, replaced_bytes: u64) -> Self {
        let is_intact =
            |index: &&KeyIndex| index.columns().iter().all(|(id, _)| !columns.contains(id));
        let below = old.overlay.as_ref().map_or(old, |it| &it.below).clone();
        Self {
            memory_bytes: old.memory_bytes.saturating_sub(replaced_bytes) + self.memory_bytes,
            bounds: old.bounds.replacing(&columns, self.bounds),
            cluster: old.cluster.clone(),
            index: old.index.as_ref().filter(is_intact).cloned(),
            overlay: Some(Overlay { columns, below }),
            ..self
        }
    }

    fn validate(&self) -> Result<(), &'static str> {
        require(
            self.checksums.is_consistent() && self.tail_start < self.file_bytes(),
            "a block's checksums do not fit its size",
        )?;
        let is_whole = |bytes: &ByteBuf| bytes.len() as u64 == self.file_bytes();
        require(
            self.inline.as_ref().is_none_or(is_whole),
            "an inline block has the wrong size",
        )?;
        if let Some(Overlay { below, .. }) = &self.overlay {
            let fits = below.rows == self.rows && below.overlay.is_none();
            require(fits, "an overlay does not fit its block")?;
            below.validate()?;
        }
        let fits = |index: &KeyIndex| index.is_consistent(self.rows, self.bottom().file_bytes());
        require(
            self.index.as_ref().is_none_or(fits),
            "a key index does not fit its block",
        )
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
        let layers = self.meta.layers().filter(|layer| layer.inline.is_none());
        let rows = layers.map(|layer| TableFile::Block(layer.id));
        let mask = self.mask.and_then(|mask| mask.table_file());
        rows.chain(mask)
    }

    /// Whether it stores nothing but its live rows.
    pub fn is_clean(&self) -> bool {
        self.mask.is_none() && self.meta.overlay.is_none()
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
        meta.validate()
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
