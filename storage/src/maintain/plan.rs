//! Deciding which blocks to rewrite. These are plain functions of metadata.

use std::collections::BTreeMap;

use crate::format::ZONE_ROWS;
use crate::format::bounds::{ClusterBounds, MAX_BOUND_BYTES};
use crate::format::paths::Id;
use crate::format::schema::{DEFAULT_BLOCK_ROWS, Schema, Term};
use crate::format::segment::{BLOCK_MEMORY_BYTES, Block, SEGMENT_BLOCKS};
use crate::format::snapshot::{Snapshot, Totals};
use crate::keys::Value;
use crate::prune::Overlap;

/// The most full blocks' worth of rows that one step rewrites; also how many it merges at least.
pub(crate) const STEP_BLOCKS: usize = 8;
/// Tiny blocks cost a file each, so a step also takes no more of them than this.
const MAX_STEP_FILES: usize = 256;
/// A table of up to this many blocks, and one default block of rows, is left alone.
const FEW_BLOCKS: u64 = 16;
/// Inline blocks are merged into a file once there are this many, or they take this many bytes.
const INLINE_BLOCKS: usize = 32;
const INLINE_BYTES: u64 = 128 << 10;
/// Masks are folded in while more than this share of the stored rows is dead.
const MAX_DEAD_SHARE: f64 = 0.2;
/// Blocks are sorted together once more than this many cover one cluster value.
const MAX_DEPTH: usize = 20;

/// Why upkeep rewrites some blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    Merge,
    Fold,
    Recluster,
    Reindex,
}

pub(crate) fn needs_no_upkeep(totals: Totals) -> bool {
    totals.blocks <= FEW_BLOCKS && totals.stored_rows() <= DEFAULT_BLOCK_ROWS.into()
}

/// Whether the totals alone show work among the blocks in segments.
pub(crate) fn needs_all_blocks(totals: Totals, snapshot: &Snapshot) -> bool {
    let sealed_blocks = totals.blocks.saturating_sub(snapshot.loose.len() as u64);
    let mostly_small =
        totals.live_rows / sealed_blocks.max(1) < u64::from(snapshot.schema.block_rows() / 4);
    dead_share(totals) > MAX_DEAD_SHARE || (sealed_blocks > FEW_BLOCKS && mostly_small)
}

fn dead_share(totals: Totals) -> f64 {
    totals.masked_rows as f64 / totals.stored_rows().max(1) as f64
}

/// The next step of upkeep among `blocks`, which may be only some of the table's.
pub(crate) fn next_step(
    blocks: &[Block],
    totals: Totals,
    schema: &Schema,
    unindexed: &[Id],
) -> Option<(Reason, Vec<Block>)> {
    let steps: [(Reason, &dyn Fn() -> Vec<usize>); 5] = [
        (Reason::Merge, &|| {
            tiny_blocks(blocks, schema, Block::is_inline)
        }),
        (Reason::Merge, &|| {
            small_blocks(blocks, schema, Block::is_inline)
        }),
        (Reason::Fold, &|| dead_blocks(blocks, totals, schema)),
        (Reason::Recluster, &|| overlapping_blocks(blocks, schema)),
        (Reason::Reindex, &|| {
            unindexed_blocks(blocks, unindexed, schema)
        }),
    ];
    steps.into_iter().find_map(|(reason, choose)| {
        let mut chosen = choose();
        // Equal cluster values, and rows of an unclustered table, keep their order.
        chosen.sort_unstable();
        let chosen: Vec<_> = chosen
            .into_iter()
            .map(|block| blocks[block].clone())
            .collect();
        (!chosen.is_empty()).then_some((reason, chosen))
    })
}

/// A block's range, if it is sorted by the present cluster key.
pub(crate) fn cluster_range<'a>(block: &'a Block, schema: &Schema) -> Option<&'a ClusterBounds> {
    block
        .meta
        .cluster
        .as_ref()
        .filter(|range| range.key == schema.cluster_key_id)
}

/// A range that holds a block's cluster values, even if an earlier cluster key sorted it.
pub(crate) fn widest_cluster_range(block: &Block, schema: &Schema) -> ClusterBounds {
    if let Some(range) = cluster_range(block, schema) {
        return range.clone();
    }
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for term in schema.cluster_key() {
        let bounds = match term {
            Term::Column(column) => block.meta.bounds.of(column),
            _ => None,
        };
        let Some(bounds) = bounds else {
            last.push(Some(Value::Bytes(vec![u8::MAX; MAX_BOUND_BYTES + 1])));
            break;
        };
        let (low, high) = bounds.range.clone().unzip();
        first.push(low.filter(|_| bounds.nulls == 0));
        last.push(high);
    }
    ClusterBounds {
        key: schema.cluster_key_id,
        first,
        last,
    }
}

fn in_cluster_order(mut chosen: Vec<usize>, blocks: &[Block], schema: &Schema) -> Vec<usize> {
    chosen.sort_by_key(|&block| cluster_range(&blocks[block], schema).map(|range| &range.first));
    chosen
}

/// What a long transaction merges between its writes. It gathers the tiny files of a published
/// table as if they were inline, since every block that it writes stays until its end.
pub(crate) fn to_merge_in_transaction(blocks: &[Block], schema: &Schema) -> Vec<usize> {
    let is_tiny = |block: &Block| {
        block.is_inline() || block.is_small(schema) && block.meta.rows < INLINE_BLOCKS as u32
    };
    let mut chosen = tiny_blocks(blocks, schema, is_tiny);
    if chosen.is_empty() {
        chosen = small_blocks(blocks, schema, is_tiny);
    }
    chosen.sort_unstable();
    chosen
}

/// The tiny blocks, with the small ones that are not far larger. So few of those gather, and a row
/// is rewritten a few times before its block fills a zone.
fn tiny_blocks(blocks: &[Block], schema: &Schema, is_tiny: impl Fn(&Block) -> bool) -> Vec<usize> {
    let (mut chosen, mut files): (Vec<_>, Vec<_>) =
        (0..blocks.len()).partition(|&block| is_tiny(&blocks[block]));
    let bytes = chosen.iter().map(|&block| blocks[block].meta.file_bytes());
    if chosen.len() < INLINE_BLOCKS && bytes.sum::<u64>() < INLINE_BYTES {
        return Vec::new();
    }
    chosen.truncate(MAX_STEP_FILES);
    let rows = |block: usize| blocks[block].live_rows();
    let mut taken_rows: u32 = chosen.iter().map(|&block| rows(block)).sum();
    files.retain(|&block| rows(block) < ZONE_ROWS && blocks[block].is_small(schema));
    files.sort_by_key(|&block| rows(block));
    let near = files.into_iter().take(STEP_BLOCKS).take_while(|&block| {
        let is_near = rows(block) / STEP_BLOCKS as u32 <= taken_rows;
        taken_rows += rows(block);
        is_near
    });
    chosen.extend(near);
    chosen
}

/// Small blocks merge with others of their size, so a row is rewritten a few times in all.
fn small_blocks(blocks: &[Block], schema: &Schema, is_tiny: impl Fn(&Block) -> bool) -> Vec<usize> {
    let mut tiers: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (position, block) in blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.is_small(schema) && !is_tiny(block))
    {
        // Below a zone a block costs what its file costs, whatever its rows.
        let tier = (block.live_rows() / ZONE_ROWS)
            .checked_ilog(STEP_BLOCKS as u32)
            .map_or(0, |tier| tier + 1);
        tiers.entry(tier).or_default().push(position);
    }
    let due = tiers
        .into_values()
        .find(|tier| tier.len() >= STEP_BLOCKS)
        .unwrap_or_default();
    let mut fullness = 0.0;
    let within_step = in_cluster_order(due, blocks, schema)
        .into_iter()
        .take(MAX_STEP_FILES)
        .take_while(|&block| {
            fullness += blocks[block].fullness(schema);
            fullness <= STEP_BLOCKS as f64
        });
    within_step.collect()
}

/// The deadest block, with the nearest of those that are about as dead.
fn dead_blocks(blocks: &[Block], totals: Totals, schema: &Schema) -> Vec<usize> {
    let share = |block: usize| dead_share(Totals::of([&blocks[block]]));
    let worth = |block: usize| {
        share(block) * (blocks[block].fullness(schema) * 4.0 / (1.0 - share(block))).min(1.0)
    };
    let deadest = (0..blocks.len()).max_by(|&left, &right| worth(left).total_cmp(&worth(right)));
    let Some(deadest) =
        deadest.filter(|&block| dead_share(totals) > MAX_DEAD_SHARE && share(block) > 0.0)
    else {
        return Vec::new();
    };
    let alike = (0..blocks.len()).filter(|&block| share(block) >= 0.75 * share(deadest));
    let alike = in_cluster_order(alike.collect(), blocks, schema);
    let position = alike
        .iter()
        .position(|&block| block == deadest)
        .unwrap_or(0);
    let start = position.min(alike.len().saturating_sub(STEP_BLOCKS));
    alike.into_iter().skip(start).take(STEP_BLOCKS).collect()
}

/// The widest of the blocks that cover the most crowded cluster value.
fn overlapping_blocks(blocks: &[Block], schema: &Schema) -> Vec<usize> {
    let large = blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| !block.is_small(schema));
    let (positions, ranges): (Vec<_>, Vec<_>) = large
        .filter_map(|(position, block)| Some((position, cluster_range(block, schema)?)))
        .unzip();
    if ranges.len() <= MAX_DEPTH {
        return Vec::new();
    }
    let overlap = Overlap::new(&ranges);
    let mut deepest = overlap.deepest();
    if deepest.len() <= MAX_DEPTH {
        return Vec::new();
    }
    deepest.sort_by_key(|&range| std::cmp::Reverse(overlap.overlapping(range)));
    deepest
        .into_iter()
        .take(STEP_BLOCKS)
        .map(|range| positions[range])
        .collect()
}

/// One block at a time keeps its place along the cluster key, so neighbours go together.
fn unindexed_blocks(blocks: &[Block], unindexed: &[Id], schema: &Schema) -> Vec<usize> {
    let is_due = |&block: &usize| {
        blocks[block].meta.rows > 4 * ZONE_ROWS && unindexed.contains(&blocks[block].meta.id)
    };
    let ordered = in_cluster_order((0..blocks.len()).collect(), blocks, schema);
    let neighbours = ordered
        .into_iter()
        .skip_while(|block| !is_due(block))
        .take_while(is_due);
    neighbours.take(STEP_BLOCKS).collect()
}

/// Segments that hold few blocks, once there are many such.
pub(crate) fn small_segments(snapshot: &Snapshot) -> Vec<u32> {
    let segments = (0..).zip(&snapshot.segments);
    let small = segments.filter(|(_, segment)| segment.totals.blocks < SEGMENT_BLOCKS as u64 / 4);
    let small: Vec<_> = small
        .map(|(index, _)| index)
        .take(4 * STEP_BLOCKS)
        .collect();
    if small.len() >= STEP_BLOCKS {
        small
    } else {
        Vec::new()
    }
}

fn is_full(block: &Block, schema: &Schema) -> bool {
    let is_full =
        block.meta.rows == schema.block_rows() || block.meta.memory_bytes >= BLOCK_MEMORY_BYTES / 2;
    is_full && block.meta.rows <= schema.block_rows() && block.is_clean()
}

/// Whether rewriting `blocks` would give the very same ones.
fn is_one_clean_block(blocks: &[Block], schema: &Schema) -> bool {
    matches!(blocks, [only] if only.is_clean() && only.meta.rows <= schema.block_rows())
}

/// What COMPACT rewrites: every block that is masked, overlaid or not of full size.
pub(crate) fn to_compact(mut blocks: Vec<Block>, schema: &Schema) -> Vec<Block> {
    blocks.retain(|block| !is_full(block, schema));
    if is_one_clean_block(&blocks, schema) {
        Vec::new()
    } else {
        blocks
    }
}

/// What RECLUSTER rewrites: all but the full blocks that already lead the table in order.
pub(crate) fn to_recluster(mut blocks: Vec<Block>, schema: &Schema) -> Vec<Block> {
    if blocks
        .iter()
        .any(|block| cluster_range(block, schema).is_none())
    {
        return blocks;
    }
    let first = |block: &Block| cluster_range(block, schema).map(|range| range.first.clone());
    blocks.sort_by_cached_key(first);
    let is_settled = |pair: &[Block]| {
        let last = cluster_range(&pair[0], schema).map(|range| range.last.clone());
        is_full(&pair[0], schema) && last < first(&pair[1])
    };
    let rest = blocks.split_off(
        blocks
            .windows(2)
            .take_while(|pair| is_settled(pair))
            .count(),
    );
    if is_one_clean_block(&rest, schema) {
        Vec::new()
    } else {
        rest
    }
}
