//! Where values linger that a table no longer has, even when its history is gone.

use std::collections::HashSet;
use std::sync::Arc;

use super::garbage::in_waves;
use crate::Result;
use crate::cancel::Cancel;
use crate::format::catalog::Catalog;
use crate::format::commit::Commit;
use crate::format::paths::{self, Id};
use crate::format::schema::{Column, ColumnId};
use crate::format::snapshot::Snapshot;
use crate::store::{Edit, Placed, Store, TableFiles};
use crate::util::lock;
use crate::write::Target;

/// The blocks with masked rows, overlaid values or dropped columns, which their bounds and key indexes show too.
/// Those in `cleared` are passed over, and all others that are clean join them.
pub(crate) fn unclean_blocks(
    files: &TableFiles,
    snapshot: &Snapshot,
    cleared: &mut HashSet<Id>,
) -> Result<Vec<Placed>> {
    let (schema, mut blocks) = (&snapshot.schema, files.blocks(snapshot)?);
    blocks.retain(|placed| !cleared.contains(&placed.block.meta.id));
    let present: HashSet<_> = schema.columns.iter().map(|column| column.id).collect();
    let is_unclean = files.store().pool.map(&blocks, |placed| {
        Ok(!placed.block.is_clean()
            || !schema.retired_names.is_empty()
                && !files
                    .stored_columns(&placed.block.meta)?
                    .is_subset(&present))
    })?;
    let mut unclean = Vec::new();
    for (placed, is_unclean) in blocks.into_iter().zip(is_unclean) {
        match is_unclean {
            true => unclean.push(placed),
            false => drop(cleared.insert(placed.block.meta.id)),
        }
    }
    Ok(unclean)
}

/// Rewrites the unclean blocks of a nested snapshot in place, and says whether there were any.
pub(crate) fn clean_blocks(
    files: &TableFiles,
    snapshot: &mut Snapshot,
    cancel: &Cancel,
) -> Result<bool> {
    let unclean = unclean_blocks(files, snapshot, &mut HashSet::new())?;
    if unclean.is_empty() {
        return Ok(false);
    }
    let target = Target::new(
        files.clone(),
        &snapshot.schema,
        snapshot.index_key(),
        cancel,
    )?;
    let blocks: Vec<_> = unclean.iter().map(|placed| placed.block.clone()).collect();
    let edit = Edit {
        changed: unclean.iter().map(|placed| (placed.place, None)).collect(),
        added: target.rewrite(&blocks)?,
        ..Edit::default()
    };
    files.apply(snapshot, edit).map(|()| true)
}

/// Drops what a snapshot's metadata keeps of rows that are gone, and says whether there was any.
pub(crate) fn clean_metadata(files: &TableFiles, snapshot: &mut Snapshot) -> Result<bool> {
    // A segment keeps the bounds of the blocks that have left it.
    let segments = (0..).zip(&snapshot.segments);
    let stale = segments.filter(|(_, segment)| segment.changes.values().any(Option::is_none));
    let edit = Edit {
        merged_segments: stale.map(|(index, _)| index).collect(),
        ..Edit::default()
    };
    let mut is_changed = !edit.is_empty();
    if is_changed {
        files.apply(snapshot, edit)?;
    }
    let unused = unused_backfills(files, snapshot)?;
    if !unused.is_empty() {
        let columns = &mut Arc::make_mut(&mut snapshot.schema).columns;
        let columns = columns.iter_mut().filter(|it| unused.contains(&it.id));
        columns.for_each(|column| column.backfill = None);
        is_changed = true;
    }
    // Only the blocks of the history that goes would read these.
    let has_old_backfill = |it: &Column| it.origin.as_ref().is_some_and(|it| it.backfill.is_some());
    if snapshot.schema.columns.iter().any(has_old_backfill) {
        let columns = Arc::make_mut(&mut snapshot.schema).columns.iter_mut();
        let origins = columns.filter_map(|column| column.origin.as_mut());
        origins.for_each(|origin| Arc::make_mut(origin).backfill = None);
        is_changed = true;
    }
    // A base is an earlier snapshot, with its bounds and inline rows.
    Ok(std::mem::take(&mut snapshot.base).file.is_some() || is_changed)
}

/// The columns that were added with a default which no block reads any more.
fn unused_backfills(files: &TableFiles, snapshot: &Snapshot) -> Result<HashSet<ColumnId>> {
    let added = snapshot.schema.columns.iter();
    let added = added.filter(|column| column.backfill.is_some());
    let mut unused: HashSet<_> = added.map(|column| column.id).collect();
    if unused.is_empty() {
        return Ok(unused);
    }
    // The oldest block comes first, and usually settles it.
    for placed in files.blocks(snapshot)? {
        unused = &unused & &files.stored_columns(&placed.block.meta)?;
        if unused.is_empty() {
            break;
        }
    }
    Ok(unused)
}

/// Removes expired snapshots from the commits that stay for the sake of other tables, and from
/// those below the floor the views that are gone.
pub(crate) fn clean_commits(store: &Store, cancel: &Cancel) -> Result<()> {
    let listed = store.list(paths::COMMITS)?;
    let numbers = listed.iter().filter_map(|file| paths::number(&file.name));
    let mut numbers: Vec<_> = numbers.collect();
    // Two erasures may each write a commit from the same original, so what was written is read again.
    while !numbers.is_empty() {
        let (floor, head) = (store.floor()?, store.latest()?);
        store.sync_commits()?;
        let views: HashSet<_> = head.catalog.views().collect();
        let rewritten = std::sync::Mutex::new(Vec::new());
        numbers.retain(|&number| number <= head.number);
        numbers.sort_unstable();
        in_waves(store, &numbers, cancel, |&number| {
            let clean = |commit: &mut Commit| {
                let is_kept =
                    |table| (head.catalog.tables.get(&table)).is_some_and(|it| it.oldest <= number);
                let has_expired_snapshot = !commit.tables().all(is_kept);
                commit.snapshots.retain(|snapshot| is_kept(snapshot.table));
                commit.packed.retain(|packed| is_kept(packed.table));
                let has_old_view = number < floor
                    && !commit
                        .catalog
                        .recent_views()
                        .all(|view| views.contains(view));
                if has_old_view {
                    commit.catalog = Catalog::default();
                }
                has_expired_snapshot || has_old_view
            };
            if store.amend_commit(number, clean)? {
                lock(&rewritten).push(number);
            }
            Ok(())
        })?;
        numbers = std::mem::take(&mut *lock(&rewritten));
    }
    Ok(())
}
