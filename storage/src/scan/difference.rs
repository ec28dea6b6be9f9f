//! Which rows two snapshots of a table do not share. Only metadata and masks are read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::read_rows;
use crate::format::paths::Id;
use crate::format::schema::Column;
use crate::format::segment::BlockMeta;
use crate::format::snapshot::{SegmentRef, Snapshot};
use crate::store::{Place, Placed, TableFiles};
use crate::{Error, Result};

/// Some rows of one block.
#[derive(Clone, Debug)]
pub(crate) struct BlockRows {
    pub placed: Placed,
    pub rows: RoaringBitmap,
}

impl BlockRows {
    pub fn none_of(placed: Placed) -> Self {
        let rows = RoaringBitmap::new();
        Self { placed, rows }
    }

    pub fn live(files: &TableFiles, placed: Placed) -> Result<Self> {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..placed.block.meta.rows);
        rows -= &*files.mask(&placed.block)?;
        Ok(Self { placed, rows })
    }

    /// The live rows at `addresses` of `snapshot`.
    pub fn at(
        files: &TableFiles,
        snapshot: &Snapshot,
        addresses: &RoaringTreemap,
    ) -> Result<Vec<Self>> {
        let of_block = |(address, rows): (u32, &RoaringBitmap)| {
            let place = Place::from_address(address);
            let block = files
                .block_at(snapshot, place)?
                .filter(|block| rows.max() < Some(block.meta.rows))
                .ok_or_else(|| Error::internal("a row address is not of this snapshot"))?;
            Ok(Self {
                rows: rows - &*files.mask(&block)?,
                placed: Placed { place, block },
            })
        };
        addresses.bitmaps().map(of_block).collect()
    }

    pub fn id(&self) -> Id {
        self.placed.block.meta.id
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        let block = u64::from(self.placed.place.address()) << 32;
        self.rows.iter().map(move |row| block | u64::from(row))
    }

    /// Other rows of the same block.
    pub fn with(&self, rows: RoaringBitmap) -> Self {
        let placed = self.placed.clone();
        Self { placed, rows }
    }

    /// A bit for each row of the block.
    pub fn to_bits(&self) -> BooleanBuffer {
        row_bits(&self.placed.block.meta, &self.rows)
    }

    /// `columns` of these rows, in order, a batch at a time.
    pub fn read(
        &self,
        files: &TableFiles,
        columns: &[Column],
    ) -> impl Iterator<Item = Result<Vec<ArrayRef>>> + use<> {
        let read = (!self.rows.is_empty()).then(|| {
            read_rows(
                files,
                &self.placed.block.meta,
                columns,
                Some(&self.to_bits()),
            )
        });
        let (batches, failure) = match read.transpose() {
            Ok(batches) => (batches, None),
            Err(error) => (None, Some(Err(error))),
        };
        let batches = batches.into_iter().flatten();
        batches.map(|batch| Ok(batch?.1)).chain(failure)
    }
}

/// A bit for each row of `block`, which is set for `rows`.
pub(super) fn row_bits(block: &BlockMeta, rows: &RoaringBitmap) -> BooleanBuffer {
    let length = block.rows as usize;
    let mut bits = BooleanBufferBuilder::new(length);
    bits.append_n(length, false);
    for row in rows {
        bits.set_bit(row as usize, true);
    }
    bits.finish()
}

pub(crate) fn count_rows(blocks: &[BlockRows]) -> u64 {
    blocks.iter().map(|block| block.rows.len()).sum()
}

/// A row that was moved to another block is both gone and new.
#[derive(Default)]
pub(crate) struct Difference {
    /// As placed in the earlier snapshot.
    pub gone: Vec<BlockRows>,
    /// As placed in the later one.
    pub new: Vec<BlockRows>,
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.new.is_empty()
    }

    /// Looks only into the segments that the two do not share.
    pub fn between(files: &TableFiles, then: &Snapshot, now: &Snapshot) -> Result<Self> {
        let before = blocks_outside(files, then, now)?;
        let after = blocks_outside(files, now, then)?;
        Ok(Self {
            gone: live_only_in(files, &before, &after)?,
            new: live_only_in(files, &after, &before)?,
        })
    }
}

fn blocks_outside(
    files: &TableFiles,
    snapshot: &Snapshot,
    other: &Snapshot,
) -> Result<Vec<Placed>> {
    let others = other.segments.iter();
    let others: HashMap<_, _> = others.map(|other| (other.id, &other.changes)).collect();
    let is_shared = |segment: &SegmentRef| {
        let is_same =
            |other: &&Arc<_>| Arc::ptr_eq(other, &segment.changes) || **other == segment.changes;
        others.get(&segment.id).is_some_and(is_same)
    };
    let mut blocks = Vec::new();
    for (segment, listed) in (0..).zip(&snapshot.segments) {
        if !is_shared(listed) {
            let listed = files.segment_blocks(listed)?.into_iter();
            blocks.extend(listed.map(|(position, block)| Placed {
                place: Place { segment, position },
                block,
            }));
        }
    }
    blocks.extend(files.loose_blocks(snapshot));
    Ok(blocks)
}

fn live_only_in(
    files: &TableFiles,
    blocks: &[Placed],
    others: &[Placed],
) -> Result<Vec<BlockRows>> {
    let others = others
        .iter()
        .map(|other| (other.block.meta.id, &other.block));
    let others: HashMap<_, _> = others.collect();
    let mut found = Vec::new();
    for placed in blocks {
        found.push(match others.get(&placed.block.meta.id) {
            Some(other) if other.mask == placed.block.mask || other.mask.is_none() => continue,
            Some(other) => BlockRows {
                rows: &*files.mask(other)? - &*files.mask(&placed.block)?,
                placed: placed.clone(),
            },
            None => BlockRows::live(files, placed.clone())?,
        });
    }
    found.retain(|block| !block.rows.is_empty());
    Ok(found)
}

/// Rows of an earlier snapshot, by whether they are still live where they were.
pub(crate) struct Followed {
    /// As placed now.
    pub kept: Vec<BlockRows>,
    /// As placed then. They were deleted, or moved to other blocks.
    pub lost: Vec<BlockRows>,
}

pub(crate) fn follow(files: &TableFiles, now: &Snapshot, rows: &[BlockRows]) -> Result<Followed> {
    /// Up to this many blocks are first tried at their old places, to spare a listing of all.
    const FEW: usize = 4;
    let by_id = |placed: Placed| (placed.block.meta.id, placed);
    let mut places: HashMap<_, _> = files.loose_blocks(now).into_iter().map(by_id).collect();
    if rows.len() <= FEW {
        for &BlockRows {
            placed: Placed { place, .. },
            ..
        } in rows
        {
            let block = files.block_at(now, place)?;
            places.extend(block.map(|block| by_id(Placed { place, block })));
        }
    }
    if rows.iter().any(|old| !places.contains_key(&old.id())) {
        places.extend(files.blocks(now)?.into_iter().map(by_id));
    }
    let (mut kept, mut lost) = (Vec::new(), Vec::new());
    for old in rows {
        let Some(placed) = places.remove(&old.id()) else {
            lost.push(old.clone());
            continue;
        };
        let mut rows = old.rows.clone();
        if placed.block.mask != old.placed.block.mask {
            rows -= &*files.mask(&placed.block)?;
            lost.push(old.with(&old.rows - &rows));
        }
        kept.push(BlockRows { placed, rows });
    }
    lost.retain(|block| !block.rows.is_empty());
    Ok(Followed { kept, lost })
}
