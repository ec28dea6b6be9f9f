//! Stages 5 and 6: ask each block's key index, read the key pages that it leaves, and decide by
//! version which side of each match stays.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::chunk::KeyChunk;
use super::input::Rules;
use crate::format::ZONE_ROWS;
use crate::format::paths::Id;
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::scan::{BlockRows, Found, relocate};
use crate::store::{Placed, TableFiles};
use crate::types::describe_value;
use crate::write::Target;
use crate::{Error, Result};

/// What a write found in one block. It holds for as long as the block keeps its mask.
pub(super) struct Hits {
    pub placed: Placed,
    /// The live rows to remove.
    pub rows: RoaringBitmap,
    /// Input rows that take the place of a row here, where a key is stored once at most.
    pub replacing_count: u64,
    /// The same on other tables, where they must be told apart: chunk and key position.
    pub replacing: RoaringTreemap,
    /// If the write reports key outcomes, the chunk and key position behind each of `rows`.
    pub removing: Vec<u64>,
    /// Input keys that lost to a version here: chunk and key position.
    pub losers: RoaringTreemap,
    /// How many of those would have added a row.
    pub losing_rows: u64,
    pub read_keys: bool,
    /// The survivors, once the block has been rewritten.
    pub rewritten: Option<Vec<Block>>,
    /// Whether another writer has changed the block, or moved rows here, since they were addressed.
    pub is_raced: bool,
    /// Whether the statement named rows here by address.
    is_addressed: bool,
    /// Whether the last search reached this block.
    is_current: bool,
    /// Whether every chunk has been looked for here.
    is_complete: bool,
}

impl Hits {
    fn new(placed: Placed) -> Self {
        Self {
            placed,
            rows: RoaringBitmap::new(),
            replacing_count: 0,
            replacing: RoaringTreemap::new(),
            removing: Vec::new(),
            losers: RoaringTreemap::new(),
            losing_rows: 0,
            read_keys: false,
            rewritten: None,
            is_raced: false,
            is_addressed: false,
            is_current: true,
            is_complete: false,
        }
    }
}

/// The hits of a write by block, remembered from one snapshot to the next.
#[derive(Default)]
pub(super) struct Matches {
    blocks: BTreeMap<Id, Hits>,
    /// The snapshot in which the addressed blocks have their places.
    addressed_in: Option<Id>,
    /// The same for the table's tombstones, if the last snapshot had any.
    pub among_tombstones: Option<Box<Matches>>,
}

impl Matches {
    /// Starts with the rows that a statement removes by address.
    pub fn at_addresses(
        files: &TableFiles,
        snapshot: &Snapshot,
        addresses: RoaringTreemap,
    ) -> Result<Self> {
        let mut matches = Self::default();
        if !addresses.is_empty() {
            matches.address(BlockRows::at(files, snapshot, &addresses)?, snapshot);
        }
        Ok(matches)
    }

    /// Makes `blocks` the rows to remove by address. Work on a block that has not changed is kept.
    fn address(&mut self, blocks: Vec<BlockRows>, snapshot: &Snapshot) {
        let is_addressed = |_: &Id, hits: &mut Hits| hits.is_addressed;
        let mut earlier: BTreeMap<_, _> = self.blocks.extract_if(.., is_addressed).collect();
        for BlockRows { placed, rows } in blocks {
            let id = placed.block.meta.id;
            let is_same =
                |hits: &Hits| hits.placed.block.mask == placed.block.mask && hits.rows == rows;
            let hits = match earlier.remove(&id).filter(is_same) {
                Some(hits) => Hits { placed, ..hits },
                None => Hits {
                    rows,
                    is_addressed: true,
                    is_raced: self.addressed_in.is_some(),
                    read_keys: true,
                    ..Hits::new(placed)
                },
            };
            self.blocks.insert(id, hits);
        }
        self.addressed_in = Some(snapshot.id);
    }

    pub fn hits(&self) -> impl Iterator<Item = &Hits> {
        self.blocks.values()
    }

    pub fn memory_bytes(&self) -> usize {
        let of_block = |hits: &Hits| size_of::<Hits>() + hits.rows.serialized_size();
        let tombstones = self.among_tombstones.as_deref();
        self.blocks.values().map(of_block).sum::<usize>() + tombstones.map_or(0, Self::memory_bytes)
    }

    /// Forgets all that another search can find again.
    pub fn forget_found(&mut self) {
        self.blocks.retain(|_, hits| hits.is_addressed);
        self.among_tombstones = None;
    }

    /// The blocks that survived pruning, in the order of the snapshot.
    pub fn in_order(&mut self) -> Vec<&mut Hits> {
        let mut touched: Vec<_> = self.blocks.values_mut().collect();
        touched.sort_unstable_by_key(|hits| hits.placed.place);
        touched
    }

    /// The hits of a block that others have searched for every chunk, for the caller to fill in.
    pub fn searched(&mut self, placed: &Placed) -> &mut Hits {
        let empty = || Hits {
            is_complete: true,
            ..Hits::new(placed.clone())
        };
        self.blocks
            .entry(placed.block.meta.id)
            .or_insert_with(empty)
    }

    pub fn has_addresses(&self) -> bool {
        self.addressed_in.is_some()
    }

    pub fn unindexed_blocks(&self) -> Vec<Id> {
        let unindexed = |hits: &&Hits| !hits.is_addressed && hits.placed.block.meta.index.is_none();
        self.blocks
            .values()
            .filter(unindexed)
            .map(|hits| hits.placed.block.meta.id)
            .collect()
    }

    /// Starts a search of `snapshot`.
    pub fn begin(
        &mut self,
        files: &TableFiles,
        snapshot: &Snapshot,
        rules: &Rules,
    ) -> Result<Search<'_>> {
        if self.addressed_in.is_some_and(|id| id != snapshot.id) {
            // Others may have moved the rows; a change to one of them is a conflict.
            let addressed = self.blocks.values().filter(|hits| hits.is_addressed);
            let addressed = addressed.map(|hits| BlockRows {
                placed: hits.placed.clone(),
                rows: hits.rows.clone(),
            });
            let moved = relocate(files, snapshot, &addressed.collect::<Vec<_>>())?;
            self.address(moved.ok_or_else(|| rules.conflict())?, snapshot);
        }
        self.blocks
            .retain(|_, hits| hits.is_complete || hits.is_addressed);
        self.blocks
            .values_mut()
            .for_each(|hits| hits.is_current = hits.is_addressed);
        Ok(Search { matches: self })
    }
}

pub(super) struct Search<'a> {
    matches: &'a mut Matches,
}

impl Search<'_> {
    pub fn probe(
        &mut self,
        rules: &Rules,
        target: &Target,
        number: usize,
        chunk: &KeyChunk,
        candidates: Vec<Placed>,
    ) -> Result<()> {
        let mut due = HashSet::new();
        for placed in candidates {
            let id = placed.block.meta.id;
            match self.matches.blocks.get_mut(&id) {
                Some(hits) if hits.placed.block.mask == placed.block.mask => {
                    (hits.placed.place, hits.is_current) = (placed.place, true);
                    if hits.is_complete {
                        continue;
                    }
                }
                _ => drop(self.matches.blocks.insert(id, Hits::new(placed))),
            }
            due.insert(id);
        }
        let due = self
            .matches
            .blocks
            .iter_mut()
            .filter(|(id, _)| due.contains(id));
        target.pool().map(due, |(_, hits)| {
            target.cancel.check()?;
            let found = chunk.lookup.find(&target.files, &hits.placed.block)?;
            hits.read_keys |= found.read_keys;
            match rules.replaces || rules.is_for_tombstones {
                true => record(rules, target, number as u64, chunk, found, hits),
                false => refuse_stored_key(rules, target, &found, hits),
            }
        })?;
        Ok(())
    }

    pub fn finish(self) {
        self.matches.blocks.retain(|_, hits| hits.is_current);
        let searched = self.matches.blocks.values_mut();
        searched.for_each(|hits| hits.is_complete = true);
    }
}

fn record(
    rules: &Rules,
    target: &Target,
    chunk_number: u64,
    chunk: &KeyChunk,
    found: Found,
    hits: &mut Hits,
) -> Result<()> {
    let mut matches = found.matches;
    let numbered = |keys: Vec<u32>| {
        let mut keys: Vec<_> = keys
            .into_iter()
            .map(|key| chunk_number << 32 | u64::from(key))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        RoaringTreemap::from_sorted_iter(keys).map_err(Error::internal)
    };
    let adds_row = |key: &u32| !chunk.deletes.value(*key as usize);
    if let (Some(column), Some(offered), false) =
        (rules.version, &chunk.versions, matches.is_empty())
    {
        let mut zones: Vec<_> = matches.iter().map(|(row, _)| row / ZONE_ROWS).collect();
        zones.dedup();
        let columns = Arc::new(rules.schema.key_schema(&[column])?);
        let stored =
            target
                .files
                .zone_keys(&hits.placed.block.meta, &rules.schema, &columns, &zones)?;
        let losers = matches.extract_if(.., |(row, key)| {
            let stored =
                &stored[zones.partition_point(|zone| *zone < *row / ZONE_ROWS)].columns()[0];
            let order = offered.compare(*key as usize, stored, (*row % ZONE_ROWS) as usize);
            // A row gives way to its own version, and a tombstone does not.
            order.is_lt() || (order.is_eq() && rules.is_for_tombstones)
        });
        let (rows, losers): (Vec<_>, Vec<_>) = losers.unzip();
        if let Some(&row) = rows.first().filter(|_| !rules.replaces) {
            return Err(deleted_key(rules, target, &hits.placed.block, row)?);
        }
        hits.losing_rows += losers.iter().filter(|key| adds_row(key)).count() as u64;
        hits.losers |= numbered(losers)?;
        hits.read_keys = true;
    }
    if rules.report_key_outcomes {
        let keys = matches.iter().map(|(_, key)| u64::from(*key));
        hits.removing
            .extend(keys.map(|key| chunk_number << 32 | key));
    }
    let replacing = matches.iter().map(|(_, key)| *key).filter(adds_row);
    match rules.schema.primary_key.is_empty() {
        true => hits.replacing |= numbered(replacing.collect())?,
        false => hits.replacing_count += replacing.count() as u64,
    }
    hits.rows |= RoaringBitmap::from_sorted_iter(matches.iter().map(|(row, _)| *row))
        .map_err(Error::internal)?;
    Ok(())
}

/// An INSERT may reuse only the keys of rows that its statement removes.
fn refuse_stored_key(rules: &Rules, target: &Target, found: &Found, hits: &Hits) -> Result<()> {
    let Some(&(row, _)) = found
        .matches
        .iter()
        .find(|(row, _)| !hits.rows.contains(*row))
    else {
        return Ok(());
    };
    let key = stored_values(rules, target, &hits.placed.block, row, &rules.key_positions)?;
    let message = format!(
        "table {} already has a row with the primary key {}: use REPLACE to overwrite it",
        rules.table,
        rules.describe_key(&key, 0)
    );
    Err(rules.duplicate(message, &key, 0))
}

/// Only an upsert may pass over a row. Any other write would lose it.
fn deleted_key(rules: &Rules, target: &Target, tombstones: &Block, row: u32) -> Result<Error> {
    let version = [rules.key.len()];
    let version = stored_values(rules, target, tombstones, row, &version)?;
    Ok(Error::invalid(format!(
        "the key {} of table {} was deleted at version {}, and the new row's version is not \
         higher: give a higher one, skip such rows with REPLACE or INSERT IGNORE, or run ALTER \
         TABLE … PURGE TOMBSTONES",
        describe_stored_key(rules, target, tombstones, row)?,
        rules.table,
        describe_value(&version[0], 0)
    )))
}

pub(super) fn describe_stored_key(
    rules: &Rules,
    target: &Target,
    block: &Block,
    row: u32,
) -> Result<String> {
    let key = stored_values(rules, target, block, row, &rules.key_positions)?;
    Ok(rules.describe_key(&key, 0))
}

fn stored_values(
    rules: &Rules,
    target: &Target,
    block: &Block,
    row: u32,
    positions: &[usize],
) -> Result<Vec<ArrayRef>> {
    let columns: Vec<_> = positions
        .iter()
        .map(|&position| rules.schema.columns[position].clone())
        .collect();
    let rows = row..row + 1;
    let rows = std::slice::from_ref(&rows);
    let mut stored = target.files.read_columns(&block.meta, &columns, rows, 1)?;
    let (_, values) = stored
        .next()
        .ok_or_else(|| Error::internal("a matched row is not there"))??;
    Ok(values)
}
