//! Stage 7: drop, rewrite or mask each block in which rows matched.

use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

use super::chunk::Chunks;
use super::input::Rules;
use super::intake::Input;
use super::job::Job;
use super::probe::{Hits, Matches};
use crate::format::ZONE_ROWS;
use crate::format::mask::MaskRef;
use crate::format::moves::{Moves, Rewritten};
use crate::format::segment::Block;
use crate::report::timed;
use crate::scan::LookupKeys;
use crate::store::Edit;
use crate::write::Target;
use crate::{Result, Strategy, WriteReport};

/// Rewriting this many blocks of a zone or less costs about what masking them does.
const FEW_SMALL_BLOCKS: usize = 4;
/// A write that removes no more rows than this does not write a file if it can help it.
const FEW_ROWS: u64 = 8;

/// The stored rows that a write removes, as an edit of one snapshot.
pub(super) struct Removal {
    pub edit: Edit,
    /// The same for the tombstones that the input overrules.
    pub tombstones: Edit,
    /// The short ids of the rewritten blocks, before and after.
    pub rewritten: Vec<u64>,
    pub moves: Moves,
    /// The counters of stages 2 to 7.
    pub report: WriteReport,
    pub removed_rows: u64,
    pub replacing_rows: u64,
    /// Input keys that lost to a stored version: chunk and key position.
    pub losers: RoaringTreemap,
    /// How many of those would have added a row.
    pub losing_rows: u64,
}

impl Removal {
    /// Adds what the write found among the tombstones. Its counters describe the rows alone.
    pub fn add_tombstones(&mut self, found: Self) {
        self.tombstones = found.edit;
        self.losers |= found.losers;
        self.losing_rows += found.losing_rows;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Drop,
    Rewrite,
    Mask,
}

/// A block's rows, and how many will be left.
#[derive(Clone, Copy)]
struct Loss {
    rows: u32,
    survivors: u32,
    /// Whether rewriting it would take a file, and masking it would not.
    masks_for_free: bool,
}

/// `auto` rewrites no more survivors than `budget`, so that its cost follows the input's size.
fn choose(strategy: Strategy, losses: &[Loss], mut budget: u64) -> Vec<Action> {
    let mut actions: Vec<_> = losses
        .iter()
        .map(|loss| match strategy {
            _ if loss.survivors == 0 => Action::Drop,
            Strategy::Rewrite => Action::Rewrite,
            _ => Action::Mask,
        })
        .collect();
    if strategy != Strategy::Auto {
        return actions;
    }
    let mut masked: Vec<_> = (0..losses.len())
        .filter(|&block| actions[block] == Action::Mask)
        .collect();
    let small = masked
        .iter()
        .filter(|&&block| losses[block].rows <= ZONE_ROWS)
        .count();
    masked.sort_by_key(|&block| losses[block].survivors);
    for block in masked {
        let Loss {
            rows,
            survivors,
            masks_for_free,
        } = losses[block];
        let is_cheap = rows <= ZONE_ROWS && small <= FEW_SMALL_BLOCKS && !masks_for_free;
        if is_cheap || (survivors < rows.div_ceil(2) && u64::from(survivors) <= budget) {
            actions[block] = Action::Rewrite;
            budget = budget.saturating_sub(survivors.into());
        }
    }
    actions
}

/// `funnel` has the counts of the stages before.
pub(super) fn remove_matches(
    job: &Job,
    input: &mut Input,
    matches: &mut Matches,
    funnel: WriteReport,
) -> Result<Removal> {
    let (touched, input_rows) = (matches.in_order(), input.report.original_row_number);
    timed(&mut input.report.times.apply, || {
        apply(&job.rules, &job.target, touched, input_rows, funnel)
    })
}

fn apply(
    rules: &Rules,
    target: &Target,
    touched: Vec<&mut Hits>,
    input_rows: u64,
    report: WriteReport,
) -> Result<Removal> {
    let (mut removal, matched) = count(touched, report);
    let loss = |hits: &&mut Hits| Loss {
        rows: hits.placed.block.meta.rows,
        survivors: hits
            .placed
            .block
            .live_rows()
            .saturating_sub(hits.rows.len() as u32),
        masks_for_free: target.keeps_inline
            && removal.removed_rows <= FEW_ROWS
            && !target.fits_inline(&hits.placed.block.meta),
    };
    let losses: Vec<_> = matched.iter().map(loss).collect();
    let budget = input_rows
        .max(removal.removed_rows)
        .max(rules.schema.block_rows().into());
    let actions = choose(rules.settings.strategy, &losses, budget);

    let (report, edit) = (&mut removal.report, &mut removal.edit);
    let (mut to_rewrite, mut to_mask) = (Vec::new(), Vec::new());
    for ((hits, loss), action) in matched.into_iter().zip(losses).zip(actions) {
        // Rewriting a large block anew after each lost race could go on for ever.
        let is_too_slow = hits.is_raced && loss.rows > ZONE_ROWS;
        let action = match (action, rules.settings.strategy) {
            (Action::Rewrite, Strategy::Auto) if is_too_slow => Action::Mask,
            _ => action,
        };
        match action {
            Action::Drop => {
                report.whole_block_deletion += 1;
                edit.changed.push((hits.placed.place, None));
            }
            Action::Rewrite => {
                report.block_number_totally_loaded += 1;
                report.row_number_totally_loaded += u64::from(hits.placed.block.live_rows());
                report.row_number_write += u64::from(loss.survivors);
                edit.changed.push((hits.placed.place, None));
                to_rewrite.push(hits);
            }
            Action::Mask => {
                report.block_number_masked += 1;
                report.row_number_masked += hits.rows.len();
                to_mask.push(hits);
            }
        }
    }
    if rules.dry_run {
        report.block_number_write = report.block_number_totally_loaded;
        return Ok(removal);
    }
    let gone =
        |hits: &Hits| -> Result<_> { Ok(&*target.files.mask(&hits.placed.block)? | &hits.rows) };
    let at_once = target.blocks_at_once(to_rewrite.iter().map(|hits| &hits.placed.block));
    for group in to_rewrite.chunks_mut(at_once) {
        let survivors = target.pool().map(group, |hits| {
            if hits.rewritten.is_none() {
                hits.rewritten = Some(target.rewrite_except(&hits.placed.block, &gone(hits)?)?);
            }
            Ok(hits.rewritten.clone().unwrap_or_default())
        })?;
        edit.added.extend(survivors.into_iter().flatten());
    }
    report.block_number_write = edit.added.len() as u64;
    let few_rows = target.files.store().thresholds.few_moved_rows;
    for hits in &to_rewrite {
        let (block, changed) = (&hits.placed.block, hits.rows.len());
        let kept = u64::from(block.live_rows()).saturating_sub(changed);
        if Moves::is_worth_recording(kept, changed, few_rows) {
            let to = hits.rewritten.iter().flatten().map(|it| it.meta.id);
            let rewritten = Rewritten::new(block.meta.id, &gone(hits)?, to.collect(), false);
            removal.moves.record(kept, rewritten);
        }
    }
    let before = to_rewrite.iter().map(|hits| &hits.placed.block);
    let rewritten = before.chain(&edit.added).map(|block| block.meta.id.short());
    removal.rewritten.extend(rewritten);
    if let Some(masks) = inline_masks(target, &to_mask) {
        let places = to_mask.iter().map(|hits| hits.placed.place);
        edit.changed.extend(places.zip(masks.into_iter().map(Some)));
        return Ok(removal);
    }
    let masks = target
        .pool()
        .map(&to_mask, |hits| Ok(compressed(gone(hits)?)))?;
    for (hits, mask) in to_mask.iter().zip(target.files.write_masks(&masks)?) {
        edit.changed.push((hits.placed.place, Some(mask)));
        hits.placed
            .block
            .mask
            .inspect(|old| target.files.forget_mask(*old));
    }
    Ok(removal)
}

/// The new masks, if none needs a file. Once one does, all share it.
fn inline_masks(target: &Target, masked: &[&mut Hits]) -> Option<Vec<MaskRef>> {
    let rows: u64 = masked.iter().map(|hits| hits.rows.len()).sum();
    if !target.keeps_inline || rows > target.files.store().thresholds.inline_masked_rows {
        return None;
    }
    let extended = |hits: &&mut Hits| MaskRef::extended(hits.placed.block.mask, &hits.rows);
    masked.iter().map(extended).collect()
}

/// Counts the blocks that survived pruning, and keeps those with rows to remove.
fn count(mut touched: Vec<&mut Hits>, mut report: WriteReport) -> (Removal, Vec<&mut Hits>) {
    let (mut replacing, mut losers) = (RoaringTreemap::new(), RoaringTreemap::new());
    for hits in &touched {
        report.block_number_after_pruning += 1;
        report.row_number_after_pruning += u64::from(hits.placed.block.live_rows());
        match (hits.rows.is_empty(), hits.read_keys) {
            (true, true) => report.block_of_zero_row_deleted += 1,
            (true, false) => report.block_number_bloom_pruned += 1,
            (false, _) => {}
        }
        replacing |= &hits.replacing;
        losers |= &hits.losers;
    }
    let sum = |count: fn(&Hits) -> u64| touched.iter().map(|hits| count(hits)).sum::<u64>();
    let removal = Removal {
        edit: Edit::default(),
        tombstones: Edit::default(),
        rewritten: Vec::new(),
        moves: Moves::default(),
        report,
        removed_rows: sum(|hits| hits.rows.len()),
        replacing_rows: replacing.len() + sum(|hits| hits.replacing_count),
        losing_rows: sum(|hits| hits.losing_rows),
        losers,
    };
    touched.retain(|hits| !hits.rows.is_empty());
    (removal, touched)
}

fn compressed(mut mask: RoaringBitmap) -> Arc<RoaringBitmap> {
    mask.optimize();
    Arc::new(mask)
}

/// The appended blocks, with the rows that lost to a stored version masked.
///
/// Masking, and not leaving out, lets the blocks stand whichever snapshot the write lands on.
pub(super) fn without_losers(
    Job { rules, target, .. }: &Job,
    chunks: &Chunks,
    appended: &[Block],
    losers: &RoaringTreemap,
) -> Result<Vec<Block>> {
    if appended.is_empty() {
        return Ok(Vec::new());
    }
    let mut blocks: Vec<_> = appended
        .iter()
        .map(|block| (block.clone(), RoaringBitmap::new()))
        .collect();
    for (number, keys) in losers.bitmaps() {
        let all = &chunks.get(rules, number as usize)?.lookup;
        let keys = all.keys.take(&keys.iter().collect::<Vec<_>>());
        let lookup = LookupKeys::new(keys, all.columns.clone(), target.schema.clone());
        target.pool().map(&mut blocks, |(block, lost)| {
            lost.extend(
                lookup
                    .find(&target.files, block)?
                    .matches
                    .iter()
                    .map(|(row, _)| row),
            );
            Ok(())
        })?;
    }
    blocks.retain(|(block, lost)| lost.len() < u64::from(block.meta.rows));
    let mut masked: Vec<_> = blocks
        .iter_mut()
        .filter(|(_, lost)| !lost.is_empty())
        .collect();
    let masks: Vec<_> = masked
        .iter_mut()
        .map(|(_, lost)| compressed(std::mem::take(lost)))
        .collect();
    for ((block, _), mask) in masked.into_iter().zip(target.files.write_masks(&masks)?) {
        block.mask = Some(mask);
    }
    Ok(blocks.into_iter().map(|(block, _)| block).collect())
}

#[cfg(test)]
mod tests {
    use super::Action::{Drop, Mask, Rewrite};
    use super::*;

    fn auto(losses: &[(u32, u32)], budget: u64) -> Vec<Action> {
        let losses: Vec<_> = losses
            .iter()
            .map(|&(rows, survivors)| Loss {
                rows,
                survivors,
                masks_for_free: false,
            })
            .collect();
        choose(Strategy::Auto, &losses, budget)
    }

    #[test]
    fn auto_rewrites_small_blocks_only_while_they_are_few() {
        assert_eq!(
            auto(&[(100, 90), (100, 0), (100_000, 99_000)], 0),
            [Rewrite, Drop, Mask]
        );
        assert_eq!(auto(&[(100, 90); 5], 1000), [Mask; 5]);
    }

    #[test]
    fn auto_rewrites_the_emptiest_blocks_within_its_budget() {
        let losses = [(100_000, 40_000), (100_000, 10_000), (100_000, 60_000)];
        assert_eq!(auto(&losses, 1_000_000), [Rewrite, Rewrite, Mask]);
        assert_eq!(auto(&losses, 20_000), [Mask, Rewrite, Mask]);
    }
}
