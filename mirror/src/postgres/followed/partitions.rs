//! Partitions that come and go. The log gives neither their rows nor the moment.
//!
//! The rows of one that left are deleted by its bounds, and those of one that arrived are read
//! from the source. One that was truncated or rewritten does both, since it may have been unlogged.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Followed;
use super::regions::region_of;
use crate::postgres::catalog::Table;
use crate::postgres::compare::check_history;
use crate::postgres::layout::{Column, Layout, Part};
use crate::postgres::lsn::Visibility;
use crate::postgres::pgoutput::Relation;
use crate::source::{SchemaChange, SourceTable};

/// How far a log can follow such changes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::postgres) enum Repartitioning {
    #[default]
    Follow,
    /// It ends at a past position, at which no partition can be read.
    RemoveOnly,
    /// It ends at a position whose catalog is not known.
    CopyAgain,
}

impl Followed {
    /// Takes out the partitions that `table` no longer has, and notes those that are to be read.
    /// Returns whether there was any news of either.
    pub(super) fn repartition(&mut self, table: &Table) -> bool {
        let (id, new) = (table.layout.id, &table.layout);
        let Some(entry) = self.tables.get_mut(&id).filter(|_| new.is_partitioned) else {
            return false;
        };
        let old = &entry.layout;
        let stays = |id: &u32, part: &Part| {
            let is_same = |now: &Part| (now.link, now.file) == (part.link, part.file);
            new.parts.get(id).is_some_and(is_same) && old.entries.get(id) == new.entries.get(id)
        };
        let leaving = old.parts.iter().filter(|(id, part)| !stays(id, part));
        let leaving: BTreeSet<_> = leaving.map(|(&id, _)| id).collect();
        let arrives = |id: &u32| {
            let is_whole = old.parts.contains_key(id) || table.created_as_partitions.contains(id);
            !is_whole || leaving.contains(id) || entry.arriving.contains(id)
        };
        let arriving: BTreeSet<_> = new.parts.keys().copied().filter(arrives).collect();
        if leaving.is_empty() && arriving == entry.arriving {
            return false;
        }
        let (name, layout) = (entry.table.name.clone(), without(old, &leaving));
        let can_follow = match self.repartitioning {
            Repartitioning::Follow => true,
            Repartitioning::RemoveOnly => arriving.is_empty(),
            Repartitioning::CopyAgain => false,
        };
        let outcome = check_history(&layout, table).and_then(|()| match can_follow {
            true => deletion(old, &name, &leaving),
            false => Err("a partition was attached, detached or rewritten".into()),
        });
        entry.arriving = arriving;
        match outcome {
            Ok(deletion) => {
                self.routes.retain(|part, _| !leaving.contains(part));
                self.changes.extend(deletion);
                self.alter(id, &name, layout, table);
            }
            Err(reason) => self.invalidate(id, reason),
        }
        self.tables.contains_key(&id)
    }

    /// The rows of an unknown relation may be those of a partition that came and went.
    pub(super) fn note_unrouted(&mut self, relation: &Relation) {
        let is_logged = |column: &Column| relation.columns.iter().any(|c| c.name == column.name);
        let fits = |layout: &Layout| layout.is_partitioned && layout.columns.iter().all(is_logged);
        self.is_ahead |= self.tables.values().any(|entry| fits(&entry.layout));
    }

    /// A partition keeps its file if the same transaction made it.
    pub(super) fn truncate_partitions(&mut self, id: u32, all: &BTreeSet<u32>, transaction: u32) {
        let Some(entry) = self.tables.get(&id) else {
            return;
        };
        let is_hit = |part: &u32| all.contains(part) && !self.has_read(*part, transaction);
        let parts = entry.layout.parts.keys().copied().filter(is_hit).collect();
        match deletion(&entry.layout, &entry.table.name, &parts) {
            Ok(deletion) => self.changes.extend(deletion),
            Err(reason) => self.invalidate(id, reason),
        }
    }

    /// Whether the rows that were read of a partition hold a transaction's changes already.
    #[inline]
    pub(super) fn has_read(&self, part: u32, transaction: u32) -> bool {
        (self.read_as_of.get(&part)).is_some_and(|seen| seen.sees(transaction))
    }

    /// The id of some table with partitions to read, that table, and those partitions.
    pub fn arrival(&self) -> Option<(u32, Arc<SourceTable>, BTreeSet<u32>)> {
        let entry = self.tables.values().find(|it| !it.arriving.is_empty())?;
        Some((entry.layout.id, entry.table.clone(), entry.arriving.clone()))
    }

    /// Notes that the arriving partitions of `table` were read by a query that saw `seen`.
    pub fn arrive(&mut self, table: &Table, seen: &Visibility) {
        let (id, layout) = (table.layout.id, &table.layout);
        let Some(entry) = self.tables.get_mut(&id) else {
            return;
        };
        let name = entry.table.name.clone();
        for part in std::mem::take(&mut entry.arriving) {
            // The log may have described it already, and does so again only after a change.
            let mut numbers: Vec<_> = layout.columns.iter().map(|it| it.number).collect();
            layout.sort_as_logged(part, &mut numbers);
            self.route(part, id, numbers);
            self.read_as_of.insert(part, seen.clone());
        }
        self.alter(id, &name, layout.clone(), table);
    }

    /// Notes that the log has passed every transaction that a partition's rows reflect.
    pub fn forget_reads(&mut self) {
        self.read_as_of.clear();
    }
}

pub(super) fn without(layout: &Layout, parts: &BTreeSet<u32>) -> Layout {
    let mut layout = layout.clone();
    layout.parts.retain(|id, _| !parts.contains(id));
    layout.entries.retain(|id, _| !parts.contains(id));
    layout
}

/// Deletes the rows of `parts`. An error is the reason for copying the table again.
fn deletion(
    layout: &Layout,
    table: &str,
    parts: &BTreeSet<u32>,
) -> Result<Option<SchemaChange>, String> {
    if parts.is_empty() {
        return Ok(None);
    }
    if parts.len() == layout.parts.len() {
        return Err("all its partitions were detached, dropped, truncated or rewritten".into());
    }
    let region = region_of(layout, parts).ok_or(
        "a partition was detached, dropped, truncated or rewritten, and its bounds do not tell \
         the mirror which rows it had",
    )?;
    let table = table.to_owned();
    Ok(Some(SchemaChange::DeleteRows { table, region }))
}
