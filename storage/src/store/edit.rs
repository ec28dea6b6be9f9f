//! Turning changed blocks into the next snapshot, at a cost that follows the change.
//!
//! New blocks and changes to old ones are kept in the snapshot, inside the commit file. Only when
//! enough have gathered are they written as segments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Place, TableFiles};
use crate::Result;
use crate::format::mask::MaskRef;
use crate::format::segment::{Block, SEGMENT_BLOCKS};
use crate::format::snapshot::{Snapshot, Totals};

const MAX_LOOSE_LARGE_BLOCKS: usize = 8;
/// Small blocks stay loose for longer, since upkeep will soon merge them.
const MAX_LOOSE_BLOCKS: usize = 48;
/// Upkeep lets more inline blocks gather, since they cost no file.
const MAX_LOOSE_INLINE_BLOCKS: usize = 64;
const MAX_CARRIED_CHANGES: usize = 2048;

#[derive(Clone, Default)]
pub(crate) struct Edit {
    /// A block's new mask, or `None` to remove it.
    pub changed: Vec<(Place, Option<MaskRef>)>,
    pub added: Vec<Block>,
    /// Segments to write anew, together.
    pub merged_segments: Vec<u32>,
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.added.is_empty() && self.merged_segments.is_empty()
    }

    pub fn added_rows(&self) -> u64 {
        Totals::of(&self.added).live_rows
    }
}

impl TableFiles {
    pub fn apply(&self, snapshot: &mut Snapshot, edit: Edit) -> Result<()> {
        let added: u64 = edit.added.iter().map(|it| it.meta.file_bytes()).sum();
        snapshot.moves.added_bytes = snapshot.moves.added_bytes.saturating_add(added);
        let mut loose_changes = BTreeMap::new();
        let mut touched = BTreeSet::new();
        for (place, mask) in edit.changed {
            match snapshot.segments.get_mut(place.segment as usize) {
                Some(segment) => {
                    Arc::make_mut(&mut segment.changes).insert(place.position, mask);
                    touched.insert(place.segment as usize);
                }
                None => drop(loose_changes.insert(place.position, mask)),
            }
        }
        let loose = (0..).zip(std::mem::take(&mut snapshot.loose));
        let loose = loose.filter_map(|(position, block)| match loose_changes.get(&position) {
            Some(mask) => mask.map(|mask| Block {
                mask: Some(mask),
                ..block
            }),
            None => Some(block),
        });
        snapshot.loose = loose.chain(edit.added).collect();

        let mut reopened: BTreeSet<_> = edit
            .merged_segments
            .iter()
            .map(|&index| index as usize)
            .collect();
        for index in touched {
            let segment = &mut snapshot.segments[index];
            let blocks = self.segment_blocks(segment)?;
            segment.totals = Totals::of(blocks.iter().map(|(_, block)| block));
            let removed = segment
                .changes
                .values()
                .filter(|mask| mask.is_none())
                .count();
            if removed > blocks.len() {
                reopened.insert(index);
            }
        }
        reopened.extend(most_changed_segments(snapshot));
        self.reseal(snapshot, &reopened)
    }

    /// Writes segments of the blocks of `reopened` segments and of the loose blocks that are due.
    fn reseal(&self, snapshot: &mut Snapshot, reopened: &BTreeSet<usize>) -> Result<()> {
        let mut blocks = Vec::new();
        for (index, segment) in std::mem::take(&mut snapshot.segments)
            .into_iter()
            .enumerate()
        {
            if reopened.contains(&index) {
                blocks.extend(
                    self.segment_blocks(&segment)?
                        .into_iter()
                        .map(|(_, block)| block),
                );
            } else {
                snapshot.segments.push(segment);
            }
        }
        blocks.append(&mut snapshot.loose);
        let schema = snapshot.schema.clone();
        let is_large = |block: &Block| !block.is_small(&schema);
        let large = blocks.iter().filter(|block| is_large(block)).count();
        let inline = blocks.iter().filter(|block| block.is_inline()).count();
        let small = blocks.len().saturating_sub(large + inline);
        let sealed = if small > MAX_LOOSE_BLOCKS || inline > MAX_LOOSE_INLINE_BLOCKS {
            std::mem::take(&mut blocks)
        } else if large > MAX_LOOSE_LARGE_BLOCKS {
            blocks.extract_if(.., |block| is_large(block)).collect()
        } else {
            Vec::new()
        };
        snapshot.loose = blocks;
        let per_segment = sealed
            .len()
            .div_ceil(sealed.len().div_ceil(SEGMENT_BLOCKS).max(1));
        let groups = sealed.chunks(per_segment.max(1));
        let written = self
            .store()
            .pool
            .map(groups, |group| self.write_segment(group.to_vec()))?;
        snapshot.segments.extend(written);
        Ok(())
    }
}

/// The segments to write anew so that the snapshot carries no more changes than its limit.
fn most_changed_segments(snapshot: &Snapshot) -> Vec<usize> {
    let changes = |index: usize| snapshot.segments[index].changes.len();
    let mut indexes: Vec<_> = (0..snapshot.segments.len()).collect();
    indexes.sort_by_key(|&index| changes(index));
    let mut carried = 0;
    indexes.retain(|&index| {
        carried += changes(index);
        carried > MAX_CARRIED_CHANGES
    });
    indexes
}
