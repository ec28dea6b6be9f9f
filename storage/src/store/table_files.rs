//! Reading and writing the segments and masks of one table.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::cache::Key;
use super::log::DECODED_GROWTH;
use super::pieces::Pieces;
use super::{Store, Workspace};
use crate::format::bounds::Bounds;
use crate::format::commit::Commit;
use crate::format::envelope;
use crate::format::mask::{self, MaskRef};
use crate::format::paths::{Id, TableFile, TableId};
use crate::format::segment::{Block, Segment};
use crate::format::snapshot::{SegmentRef, Snapshot, Totals};
use crate::{Error, Result};

/// Where a block lies in one snapshot. Loose blocks count as one segment after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub segment: u32,
    pub position: u32,
}

impl Place {
    const POSITION_BITS: u32 = 10;

    /// The high half of the addresses of the block's rows.
    pub fn address(self) -> u32 {
        self.segment << Self::POSITION_BITS | self.position
    }

    pub fn from_address(address: u32) -> Self {
        Self {
            segment: address >> Self::POSITION_BITS,
            position: address & ((1 << Self::POSITION_BITS) - 1),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub place: Place,
    pub block: Block,
}

impl Placed {
    fn new(segment: u32, position: u32, block: Block) -> Self {
        let place = Place { segment, position };
        Self { place, block }
    }
}

/// Access to one table's folder, which counts the bytes that pass. Clones share the count.
#[derive(Clone)]
pub(crate) struct TableFiles {
    workspace: Arc<Workspace>,
    pub table: TableId,
    /// The commit of the snapshot being read, which tells a vacuumed file from a lost one.
    commit: u64,
    io_bytes: Arc<[AtomicU64; 2]>,
    /// Parts of blocks that were read ahead.
    pub(super) fetched: Vec<(Id, Pieces)>,
}

impl TableFiles {
    pub fn new(workspace: &Arc<Workspace>, table: TableId, commit: u64) -> Self {
        Self {
            workspace: workspace.clone(),
            table,
            commit,
            io_bytes: Arc::default(),
            fetched: Vec::new(),
        }
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// The same files, with a count of their own.
    pub fn with_own_counters(&self) -> Self {
        Self::new(&self.workspace, self.table, self.commit)
    }

    /// Moves to the snapshot that `other` reads, and keeps the count.
    pub fn follow(&mut self, other: &Self) {
        self.commit = other.commit;
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.workspace.store
    }

    /// The bytes read and written since the last call.
    pub fn take_io_bytes(&self) -> [u64; 2] {
        self.io_bytes.each_ref().map(|bytes| bytes.swap(0, Relaxed))
    }

    pub fn full_path(&self, file: TableFile) -> String {
        self.store().full_path(&file.path(self.table))
    }

    pub fn damaged(&self, file: TableFile, cause: impl std::fmt::Display) -> Error {
        Error::damaged(&self.full_path(file), cause)
    }

    pub fn read(&self, file: TableFile, range: Option<Range<u64>>) -> Result<Bytes> {
        let bytes = (self.store()).read_table_file(self.table, file, range, self.commit);
        let bytes = bytes.map_err(|error| self.workspace.explain_loss(self.table, file, error))?;
        self.io_bytes[0].fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes)
    }

    /// Counts bytes that a commit will carry as written.
    pub fn count_inline(&self, bytes: usize) {
        self.io_bytes[1].fetch_add(bytes as u64, Relaxed);
    }

    pub fn write(&self, file: TableFile, bytes: Vec<u8>) -> Result<()> {
        self.io_bytes[1].fetch_add(bytes.len() as u64, Relaxed);
        self.workspace.write(self.table, file, bytes.into())
    }

    fn segment(&self, id: Id) -> Result<Arc<Segment>> {
        self.store().cached_or(Key::Segment(id), || {
            let file = TableFile::Segment(id);
            let bytes = self.read(file, None)?;
            let segment: Segment = envelope::decode(&self.full_path(file), &bytes)?;
            if segment.id != id {
                return Err(self.damaged(file, "it holds another segment"));
            }
            Ok((segment, bytes.len() * DECODED_GROWTH))
        })
    }

    pub(super) fn write_segment(&self, blocks: Vec<Block>) -> Result<SegmentRef> {
        let id = self.store().new_id();
        let bounds = blocks.iter().map(|block| &block.meta.bounds);
        let reference = SegmentRef {
            id,
            bounds: Arc::new(Bounds::union(bounds, |_| true)),
            totals: Totals::of(&blocks),
            changes: Arc::default(),
        };
        let segment = Arc::new(Segment { id, blocks });
        let bytes = envelope::encode(&*segment)?;
        self.store()
            .remember(Key::Segment(id), &segment, bytes.len() * DECODED_GROWTH);
        self.write(TableFile::Segment(id), bytes)?;
        Ok(reference)
    }

    /// The blocks of a segment as they now stand, with their positions.
    pub fn segment_blocks(&self, segment: &SegmentRef) -> Result<Vec<(u32, Block)>> {
        let stored = self.segment(segment.id)?;
        let current = (0..).zip(&stored.blocks).filter_map(|(position, block)| {
            let mask = match segment.changes.get(&position) {
                Some(changed) => Some((*changed)?),
                None => block.mask,
            };
            let meta = block.meta.clone();
            Some((position, Block { meta, mask }))
        });
        Ok(current.collect())
    }

    /// The blocks whose bounds pass `wanted`, reading only the segments whose bounds do.
    pub fn blocks_where(
        &self,
        snapshot: &Snapshot,
        wanted: impl Fn(&Bounds) -> bool + Sync,
    ) -> Result<Vec<Placed>> {
        let segments = (0..)
            .zip(&snapshot.segments)
            .filter(|(_, segment)| wanted(&segment.bounds));
        let mut blocks = self.store().pool.map(segments, |(index, segment)| {
            let blocks = self.segment_blocks(segment)?.into_iter();
            Ok(blocks
                .map(|(position, block)| Placed::new(index, position, block))
                .collect())
        })?;
        blocks.push(self.loose_blocks(snapshot));
        Ok(blocks
            .into_iter()
            .flatten()
            .filter(|placed| wanted(&placed.block.meta.bounds))
            .collect())
    }

    pub fn loose_blocks(&self, snapshot: &Snapshot) -> Vec<Placed> {
        let segment = snapshot.segments.len() as u32;
        let blocks = (0..).zip(&snapshot.loose);
        blocks
            .map(|(position, block)| Placed::new(segment, position, block.clone()))
            .collect()
    }

    pub fn blocks(&self, snapshot: &Snapshot) -> Result<Vec<Placed>> {
        self.blocks_where(snapshot, |_| true)
    }

    pub fn block_at(&self, snapshot: &Snapshot, place: Place) -> Result<Option<Block>> {
        let Some(segment) = snapshot.segments.get(place.segment as usize) else {
            return Ok(snapshot.loose.get(place.position as usize).cloned());
        };
        let mut blocks = self.segment_blocks(segment)?.into_iter();
        Ok(blocks
            .find(|(position, _)| *position == place.position)
            .map(|(_, block)| block))
    }

    /// Visits the files of a snapshot and of those nested in it, looking into the segments that
    /// pass `enter`.
    pub fn visit_files(
        &self,
        snapshot: &Snapshot,
        mut enter: impl FnMut(Id) -> bool,
        mut visit: impl FnMut(TableFile),
    ) -> Result<()> {
        let loose = snapshot.with_nested().flat_map(|part| &part.loose);
        let mut blocks: Vec<_> = loose.cloned().collect();
        for segment in snapshot.with_nested().flat_map(|part| &part.segments) {
            visit(TableFile::Segment(segment.id));
            let masks = segment.changes.values().flatten();
            masks.filter_map(MaskRef::table_file).for_each(&mut visit);
            if enter(segment.id) {
                blocks.extend(
                    self.segment_blocks(segment)?
                        .into_iter()
                        .map(|(_, block)| block),
                );
            }
        }
        blocks.iter().flat_map(Block::files).for_each(&mut visit);
        if let Some(base) = snapshot.base.file {
            visit(TableFile::Base(base));
        }
        Ok(())
    }

    /// The rows of a block that are gone; empty if it has no mask.
    pub fn mask(&self, block: &Block) -> Result<Arc<RoaringBitmap>> {
        let Some(place) = block.mask else {
            return Ok(Arc::default());
        };
        let mut mask = match place.in_file() {
            Some(stored) => self.stored_mask(block, stored)?,
            None => Arc::default(),
        };
        if !place.inline_rows().is_empty() {
            Arc::make_mut(&mut mask).extend(place.inline_rows());
        }
        if mask.len() != u64::from(place.rows) || mask.max() >= Some(block.meta.rows) {
            let file = TableFile::Block(block.meta.id);
            return Err(self.damaged(file, "its inline mask does not fit it"));
        }
        Ok(mask)
    }

    fn stored_mask(&self, block: &Block, place: MaskRef) -> Result<Arc<RoaringBitmap>> {
        self.store().cached_or(Key::Mask(place), || {
            let file = TableFile::Masks(place.file);
            let bytes = self.read(file, Some(place.range()))?;
            let mask = place
                .decode(&bytes)
                .map_err(|cause| self.damaged(file, cause))?;
            if mask.len() != u64::from(place.rows) || mask.max() >= Some(block.meta.rows) {
                return Err(self.damaged(file, "a mask does not fit its block"));
            }
            Ok((mask, bytes.len()))
        })
    }

    /// Writes `masks` as one file.
    pub fn write_masks(&self, masks: &[Arc<RoaringBitmap>]) -> Result<Vec<MaskRef>> {
        if masks.is_empty() {
            return Ok(Vec::new());
        }
        let id = self.store().new_id();
        let (bytes, places) = mask::encode(id, masks.iter().map(|mask| &**mask))?;
        self.write(TableFile::Masks(id), bytes)?;
        for (mask, place) in masks.iter().zip(&places) {
            self.store()
                .remember(Key::Mask(*place), mask, place.bytes as usize);
        }
        Ok(places)
    }

    /// Frees the cache of a mask that a newer one replaces.
    pub fn forget_mask(&self, mask: MaskRef) {
        if let Some(stored) = mask.in_file() {
            self.store().forget(&Key::Mask(stored));
        }
    }
}

impl Store {
    /// Reads a file that the table's snapshot in `commit` names.
    pub(super) fn read_table_file(
        &self,
        table: TableId,
        file: TableFile,
        range: Option<Range<u64>>,
        commit: u64,
    ) -> Result<Bytes> {
        let path = file.path(table);
        if let Some(bytes) = self.read(&path, range)? {
            return Ok(bytes);
        }
        match self.latest()?.catalog.tables.get(&table) {
            Some(record) if record.oldest <= commit => Err(self.missing(&path)),
            _ => Err(self.expired()),
        }
    }
}

/// The files of `workspace` that `commit` names. A replayed or overruled statement leaves others.
pub(crate) fn files_used_by(
    workspace: &Arc<Workspace>,
    commit: &Commit,
) -> Result<HashSet<(TableId, TableFile)>> {
    let (own, mut used) = (workspace.own_files(), HashSet::new());
    for snapshot in &commit.snapshots {
        let table = snapshot.table;
        let is_own = |file| own.contains(&(table, file));
        TableFiles::new(workspace, table, commit.number).visit_files(
            snapshot,
            |segment| is_own(TableFile::Segment(segment)),
            |file| used.extend(is_own(file).then_some((table, file))),
        )?;
    }
    Ok(used)
}
