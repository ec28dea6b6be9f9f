//! Stage 4: keep the segments, then the blocks, whose key bounds overlap some partition's.
//!
//! Only the bounds of the key columns count. A row may move between cluster values, so the
//! cluster bounds say nothing of where its old version lies.

use super::chunk::KeyChunk;
use crate::Result;
use crate::format::snapshot::Snapshot;
use crate::prune::Partitions;
use crate::store::{Placed, TableFiles};

pub(super) fn overlapping_blocks(
    files: &TableFiles,
    snapshot: &Snapshot,
    chunk: &KeyChunk,
    partitions: &Partitions<'_>,
) -> Result<Vec<Placed>> {
    files.blocks_where(snapshot, |bounds| {
        partitions.overlap(bounds, &chunk.lookup.columns)
    })
}
