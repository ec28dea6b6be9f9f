//! Rewriting the blocks that Delta readers would get wrong.
//!
//! They show a column that a block lacks as NULL, whatever its default, and several refuse a block
//! that holds another type. So no published snapshot has such a block.

use std::collections::HashMap;

use crate::Result;
use crate::cancel::Cancel;
use crate::format::mask::MaskRef;
use crate::format::paths::Id;
use crate::format::schema::{Column, Schema};
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::store::{Edit, TableFiles};
use crate::write::Target;

/// Serves one statement. When that loses a race, only blocks that changed are written again.
#[derive(Default)]
pub(crate) struct Conformer {
    rewritten: HashMap<(Id, Option<MaskRef>), Vec<Block>>,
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
        let outdated = files.store().pool.map(files.blocks(snapshot)?, |placed| {
            let is_current = files.is_up_to_date(&placed.block.meta, &schema, &columns)?;
            Ok((!is_current).then_some(placed))
        })?;
        let outdated: Vec<_> = outdated.into_iter().flatten().collect();
        if outdated.is_empty() {
            return Ok(());
        }
        let key = snapshot.index_key();
        let target = Target::new(files.clone(), &schema, key, &Cancel::default())?;
        let mut edit = Edit::default();
        for placed in outdated {
            let source = (placed.block.meta.id, placed.block.mask);
            let written = match self.rewritten.get(&source) {
                Some(written) => written.clone(),
                None => target.rewrite(&[placed.block])?,
            };
            edit.changed.push((placed.place, None));
            edit.added.extend(written.iter().cloned());
            self.rewritten.insert(source, written);
        }
        files.apply(snapshot, edit)
    }
}
