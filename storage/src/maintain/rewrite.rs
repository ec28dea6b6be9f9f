//! Putting new blocks in the place of stored rows, while other writers change those rows.
//!
//! The new blocks are written once. A row that others delete meanwhile is masked in them, and one
//! that others move is removed where it now lies, so a lost race costs only what the winner did.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::UpkeepReport;
use crate::Result;
use crate::cancel::Cancel;
use crate::format::ZONE_ROWS;
use crate::format::paths::TableFile;
use crate::format::schema::Column;
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::scan::{
    BlockRows, Difference, Followed, count_rows, follow, take_equal_rows, unless_vacuumed,
};
use crate::store::{Edit, Place, Placed, TableFiles};
use crate::write::Target;

/// Following this many rows costs little, however small the rewrite.
const FEW_ROWS: u64 = 4 * ZONE_ROWS as u64;

/// For a block that is in no snapshot yet, or must be looked for.
fn nowhere(block: Block) -> Placed {
    let place = Place {
        segment: u32::MAX,
        position: u32::MAX,
    };
    Placed { place, block }
}

fn files_of(blocks: &[BlockRows]) -> HashSet<TableFile> {
    (blocks.iter().flat_map(|it| it.placed.block.files())).collect()
}

/// Stored rows, and blocks that are ready to take their place.
#[derive(Clone)]
pub(crate) struct Rewrite {
    /// The snapshot in which `removed` is placed.
    base: Arc<Snapshot>,
    removed: Vec<BlockRows>,
    /// With the rows that have been taken out of each.
    added: Vec<BlockRows>,
    /// The files that `added` shares with the stored blocks, as an overlay does.
    shared: HashSet<TableFile>,
    /// How many more rows may leave their places. Once half have, it is better to start again.
    tolerance: u64,
}

impl Rewrite {
    /// Writes the live rows of `sources` as full, sorted blocks.
    pub fn new(
        files: &TableFiles,
        snapshot: &Snapshot,
        sources: Vec<Block>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let key = snapshot.index_key();
        let target = Target::new(files.clone(), &snapshot.schema, key, cancel)?;
        let written = target.rewrite(&sources)?.into_iter().map(nowhere);
        let sources = sources.into_iter().map(nowhere);
        let removed = sources.map(|placed| BlockRows::live(files, placed));
        Ok(Self::of(snapshot, removed.collect::<Result<_>>()?, written))
    }

    /// What turned `then` into `now`.
    pub fn between(files: &TableFiles, then: &Snapshot, now: &Snapshot) -> Result<Self> {
        let Difference { gone, new } = Difference::between(files, then, now)?;
        Ok(Self::of(then, gone, new.into_iter().map(|new| new.placed)))
    }

    fn of(base: &Snapshot, removed: Vec<BlockRows>, added: impl Iterator<Item = Placed>) -> Self {
        let added: Vec<_> = added.map(BlockRows::none_of).collect();
        Self {
            base: Arc::new(base.clone()),
            tolerance: FEW_ROWS.max(count_rows(&removed) / 2),
            shared: &files_of(&added) & &files_of(&removed),
            removed,
            added,
        }
    }

    pub fn report(&self) -> UpkeepReport {
        let written = self.added.iter().map(|added| &added.placed.block);
        UpkeepReport {
            blocks_read: self.removed.len() as u64,
            blocks_written: self.added.len() as u64,
            rows_written: written.map(|block| u64::from(block.meta.rows)).sum(),
        }
    }

    /// Stops removing the rows that are not live in `now`, and gives them.
    pub fn forgo_lost(&mut self, files: &TableFiles, now: &Snapshot) -> Result<Vec<BlockRows>> {
        let Followed { kept, lost } = follow(files, now, &self.removed)?;
        (self.base, self.removed) = (Arc::new(now.clone()), kept);
        Ok(lost)
    }

    /// Takes rows with these values of `columns` out of the new blocks, which have the schema of
    /// `table`. Says whether they were all there.
    pub fn withdraw(
        &mut self,
        files: &TableFiles,
        table: &Snapshot,
        columns: &[Column],
        rows: impl Iterator<Item = Result<Vec<ArrayRef>>>,
    ) -> Result<bool> {
        take_equal_rows(files, table, columns, rows, &mut self.added)
    }

    /// The exchange in `snapshot`, which has the schema that the rows were read under. `None` if it
    /// is better, or necessary, to start again.
    pub fn edit(&mut self, files: &TableFiles, snapshot: &Snapshot) -> Result<Option<Edit>> {
        let moved = unless_vacuumed(files, |files| self.moved_to(files, snapshot))?;
        let Some(moved) = moved.flatten() else {
            return Ok(None);
        };
        let removed = moved.removed.iter().filter(|block| !block.rows.is_empty());
        let edit = edit(files, removed, &moved.added)?;
        // A file that has left the table must not come back: expiry counts on that.
        let dropped = &self.shared - &files_of(&moved.removed);
        if (edit.added.iter().flat_map(Block::files)).any(|file| dropped.contains(&file)) {
            return Ok(None);
        }
        *self = moved;
        Ok(Some(edit))
    }

    /// For a snapshot that has none of the rows to remove.
    pub fn additions(&self, files: &TableFiles) -> Result<Edit> {
        edit(files, [].iter(), &self.added)
    }

    fn moved_to(&self, files: &TableFiles, now: &Snapshot) -> Result<Option<Self>> {
        let mut moved = self.clone();
        let lost = moved.forgo_lost(files, now)?;
        let Some(tolerance) = self.tolerance.checked_sub(count_rows(&lost)) else {
            return Ok(None);
        };
        moved.tolerance = tolerance;
        if lost.is_empty() {
            return Ok(Some(moved));
        }
        // A lost row that is in none of the others' new blocks was deleted, and is found in ours.
        let others = Difference::between(files, &self.base, now)?.new.into_iter();
        let mut blocks: Vec<_> = others.map(|new| BlockRows::none_of(new.placed)).collect();
        let first_own = blocks.len();
        blocks.append(&mut moved.added);
        let columns = &now.schema.columns;
        let values = lost.iter().flat_map(|rows| rows.read(files, columns));
        let has_all = take_equal_rows(files, now, columns, values, &mut blocks)?;
        moved.added = blocks.split_off(first_own);
        for found in blocks.into_iter().filter(|found| !found.rows.is_empty()) {
            match moved.removed.iter_mut().find(|own| own.id() == found.id()) {
                Some(own) => own.rows |= found.rows,
                None => moved.removed.push(found),
            }
        }
        Ok(has_all.then_some(moved))
    }
}

/// `copies` with one equal row masked for each of `rows`; `None` if there is none for some.
pub(crate) fn without_rows(
    files: &TableFiles,
    table: &Snapshot,
    copies: &[Block],
    rows: &BlockRows,
) -> Result<Option<Vec<Block>>> {
    let copies = copies.iter().cloned().map(nowhere).map(BlockRows::none_of);
    let (mut copies, columns): (Vec<_>, _) = (copies.collect(), &table.schema.columns);
    match take_equal_rows(
        files,
        table,
        columns,
        rows.read(files, columns),
        &mut copies,
    )? {
        true => Ok(Some(edit(files, [].iter(), &copies)?.added)),
        false => Ok(None),
    }
}

/// Masks the `rows` of each block. All masks share one file.
fn edit<'a>(
    files: &TableFiles,
    removed: impl Iterator<Item = &'a BlockRows> + Clone,
    added: &'a [BlockRows],
) -> Result<Edit> {
    let has_survivors =
        |block: &BlockRows| block.rows.len() < block.placed.block.live_rows().into();
    let needs_mask = |block: &BlockRows| has_survivors(block) && !block.rows.is_empty();
    let masked = removed
        .clone()
        .chain(added)
        .filter(|block| needs_mask(block));
    let masks = masked.map(|block| {
        let mut mask = &*files.mask(&block.placed.block)? | &block.rows;
        mask.optimize();
        Ok(Arc::new(mask))
    });
    let masks = files.write_masks(&masks.collect::<Result<Vec<_>>>()?)?;
    let mut masks = masks.into_iter();
    let mut next_mask = |block: &BlockRows| needs_mask(block).then(|| masks.next()).flatten();
    let changed = removed.map(|block| (block.placed.place, next_mask(block)));
    let changed = changed.collect();
    let added = added.iter().filter(|block| has_survivors(block));
    let added = added.map(|block| Block {
        mask: next_mask(block).or(block.placed.block.mask),
        ..block.placed.block.clone()
    });
    Ok(Edit {
        changed,
        added: added.collect(),
        ..Edit::default()
    })
}
