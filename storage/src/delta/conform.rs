//! Rewriting the blocks that Delta readers would get wrong.
//!
//! They show a column that a block lacks as NULL, whatever its default, and several refuse a block
//! that holds another type. They cannot see what is inline. So no published snapshot has such a
//! block.

use std::collections::HashMap;

use crate::Result;
use crate::cancel::Cancel;
use crate::format::mask::MaskRef;
use crate::format::paths::Id;
use crate::format::schema::{Column, Schema};
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::maintain::rewrite::without_rows;
use crate::scan::{BlockRows, unless_vacuumed};
use crate::store::{Edit, Placed, TableFiles};
use crate::write::Target;

/// Serves one statement. When that loses a race, no block is written again: the rows that others
/// have deleted are masked.
#[derive(Default)]
pub(crate) struct Conformer {
    /// By the id of the outdated block.
    rewritten: HashMap<Id, Conformed>,
}

struct Conformed {
    /// That of the outdated block, for which `blocks` stand.
    mask: Option<MaskRef>,
    blocks: Vec<Block>,
}

impl Conformer {
    /// `before` is the schema that the snapshot's blocks were last committed under.
    pub fn run(
        &mut self,
        files: &TableFiles,
        before: &Schema,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        let schema = snapshot.schema.clone();
        let is_unproven = |column: &&Column| match before.column(column.id) {
            _ if !before.is_published() => true,
            Ok(old) => old.column_type != column.column_type,
            Err(_) => column.backfill.is_some(),
        };
        let columns: Vec<_> = schema.columns.iter().filter(is_unproven).collect();
        if !schema.is_published() || columns.is_empty() {
            return Ok(());
        }
        let blocks = files.store().pool.map(files.blocks(snapshot)?, |placed| {
            let is_current = !placed.block.is_inline()
                && placed.block.meta.overlay.is_none()
                && files.is_up_to_date(&placed.block.meta, &schema, &columns)?;
            Ok((is_current, placed))
        })?;
        let (current, outdated): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|(is_current, _)| *is_current);
        let current = current.into_iter().map(|(_, placed)| placed).collect();
        let mut edit = write_inline_masks(files, current)?;
        if outdated.is_empty() && edit.is_empty() {
            return Ok(());
        }
        let key = snapshot.index_key();
        let target = Target::new(files.clone(), &schema, key, &Cancel::default())?;
        for (_, placed) in outdated {
            let (id, mask) = (placed.block.meta.id, placed.block.mask);
            let carried = match self.rewritten.get(&id) {
                Some(earlier) => earlier.for_mask_of(files, snapshot, &placed)?,
                None => None,
            };
            let blocks = match carried {
                Some(blocks) => blocks,
                None => target.rewrite(std::slice::from_ref(&placed.block))?,
            };
            edit.changed.push((placed.place, None));
            edit.added.extend(blocks.iter().cloned());
            self.rewritten.insert(id, Conformed { mask, blocks });
        }
        snapshot.moves.rows += edit.added_rows();
        files.apply(snapshot, edit)
    }
}

impl Conformed {
    /// The blocks, without the rows that `now` has lost since. `None` if it has regained any.
    fn for_mask_of(
        &self,
        files: &TableFiles,
        table: &Snapshot,
        now: &Placed,
    ) -> Result<Option<Vec<Block>>> {
        if now.block.mask == self.mask {
            return Ok(Some(self.blocks.clone()));
        }
        let then = Block {
            mask: self.mask,
            ..now.block.clone()
        };
        let without_lost = unless_vacuumed(files, |files| {
            let (before, after) = (files.mask(&then)?, files.mask(&now.block)?);
            let lost = BlockRows {
                placed: now.clone(),
                rows: &*after - &*before,
            };
            match before.is_subset(&after) {
                true => without_rows(files, table, &self.blocks, &lost),
                false => Ok(None),
            }
        });
        Ok(without_lost?.flatten())
    }
}

/// Gives the masks that have inline rows a file.
fn write_inline_masks(files: &TableFiles, mut blocks: Vec<Placed>) -> Result<Edit> {
    let has_inline_rows = |mask: MaskRef| !mask.inline_rows().is_empty();
    blocks.retain(|placed| placed.block.mask.is_some_and(has_inline_rows));
    let masks = (files.store().pool).map(&blocks, |placed| files.mask(&placed.block))?;
    let written = blocks.iter().zip(files.write_masks(&masks)?);
    let changed = written.map(|(placed, mask)| (placed.place, Some(mask)));
    Ok(Edit {
        changed: changed.collect(),
        ..Edit::default()
    })
}
