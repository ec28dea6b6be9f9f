//! Stage 2: input keys outside the table's key bounds cannot match.

use super::chunk::KeyChunk;
use crate::format::snapshot::Snapshot;
use crate::prune::KeyBounds;

/// The positions, ascending, of the keys that are left.
pub(super) fn rows_within_table(chunk: &KeyChunk, snapshot: &Snapshot) -> Vec<u32> {
    let key = &chunk.lookup.columns;
    let columns: Vec<_> = key.iter().map(|(column, _)| *column).collect();
    match KeyBounds::new(&snapshot.bounds(&columns), key) {
        Some(bounds) if snapshot.totals().blocks > 0 => bounds.rows_within(&chunk.lookup.keys),
        _ => Vec::new(),
    }
}
