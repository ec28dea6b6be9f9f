//! A write that one process has prepared for another to commit.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::envelope::{Stored, require};
use super::mask::MaskRef;
use super::paths::{Id, TableId};
use super::segment::Block;
use super::snapshot::SnapshotRef;
use crate::{TableName, WriteReport};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PreparedRecord {
    pub id: Id,
    pub name: TableName,
    pub table: TableId,
    /// The snapshot in which the matches were found.
    pub base: SnapshotRef,
    pub schema_version: Id,
    pub conflict_key: Vec<String>,
    pub appended: Vec<Block>,
    /// The files that hold the input's keys, a chunk each.
    pub key_files: Vec<Id>,
    /// One for each block that survived pruning.
    pub matches: Vec<BlockMatches>,
    /// Input rows that won their key and only delete it.
    pub deleting_rows: u64,
    /// The counts that no snapshot changes, and the time spent.
    pub report: WriteReport,
    #[serde(default)]
    pub tombstones: Vec<Block>,
    /// Whether it holds only while the rows that it replaces are as they were in `base`.
    #[serde(default)]
    pub depends_on_rows: bool,
}

impl PreparedRecord {
    /// All the blocks that it has written.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.appended.iter().chain(&self.tombstones)
    }
}

/// What a write found in one block. The sets are Roaring bitmaps in their portable form.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BlockMatches {
    pub block: Id,
    /// The matches hold for as long as the block keeps this mask.
    pub mask: Option<MaskRef>,
    pub rows: ByteBuf,
    pub replacing_count: u64,
    pub replacing: ByteBuf,
    pub losers: ByteBuf,
    pub losing_rows: u64,
    pub read_keys: bool,
}

impl Stored for PreparedRecord {
    const KIND: u8 = b'P';

    fn validate(&self) -> Result<(), &'static str> {
        for block in self.blocks() {
            require(block.mask.is_none(), "a new block has a mask")?;
            block.validate()?;
        }
        Ok(())
    }
}

/// One chunk of a prepared write's keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeyFile {
    pub id: Id,
    pub split: SplitKind,
    /// One batch as an Arrow IPC stream.
    pub batch: ByteBuf,
}

/// How a chunk of keys splits into partitions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SplitKind {
    Whole,
    ByFirstColumn,
    ByLastColumns,
}

impl Stored for KeyFile {
    const KIND: u8 = b'K';

    fn validate(&self) -> Result<(), &'static str> {
        Ok(())
    }
}
