//! The stored rows to read for the change between two snapshots. Only metadata and masks are read.
//!
//! The difference of the two snapshots is always right, but it has every moved row twice. A move
//! takes away and brings equal rows, so striking it from the difference leaves the same net change.
//! Each recorded move is struck where that leaves less to read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::Action;
use crate::Result;
use crate::format::ZONE_ROWS;
use crate::format::moves::Rewritten;
use crate::format::paths::Id;
use crate::format::schema::Schema;
use crate::format::segment::BlockMeta;
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::scan::{BlockRows, Difference};
use crate::store::TableFiles;

/// Costs count decoded rows. Opening a block costs about this many.
const BLOCK_COST: u64 = 512;
/// A row that is compared costs this much on top.
const ROW_COST: u64 = 4;

/// Rows of one block that left the table, or arrived in it.
#[derive(Clone)]
pub(super) struct Piece {
    pub block: Arc<BlockMeta>,
    pub action: Action,
    pub rows: RoaringBitmap,
}

impl Piece {
    pub fn of(rows: BlockRows, action: Action) -> Self {
        Self {
            block: rows.placed.block.meta,
            action,
            rows: rows.rows,
        }
    }

    fn cost(&self) -> u64 {
        let zones = (0..self.block.zones()).map(|zone| self.block.zone_rows(zone));
        let read = zones.filter(|zone| self.rows.range_cardinality(zone.clone()) > 0);
        BLOCK_COST + read.map(|zone| zone.len() as u64).sum::<u64>() + ROW_COST * self.rows.len()
    }

    fn reversed(self) -> Self {
        let action = match self.action {
            Action::Delete => Action::Insert,
            Action::Insert => Action::Delete,
        };
        Self { action, ..self }
    }
}

/// A sum of pieces, in which a row that both left and arrived is gone. FLASHBACK can bring one row
/// twice, so a block may have several pieces of one action.
#[derive(Default)]
struct Ledger(BTreeMap<Id, Vec<Piece>>);

impl Ledger {
    fn add(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        for mut piece in pieces {
            let (id, action) = (piece.block.id, piece.action);
            let known = self.0.entry(id).or_default();
            for opposite in known.iter_mut().filter(|it| it.action != action) {
                let both = &opposite.rows & &piece.rows;
                opposite.rows -= &both;
                piece.rows -= both;
            }
            let has_room =
                |it: &&mut Piece| it.action == action && it.rows.is_disjoint(&piece.rows);
            match known.iter_mut().find(has_room) {
                Some(alike) => alike.rows |= piece.rows,
                None => known.push(piece),
            }
            known.retain(|it| !it.rows.is_empty());
            if known.is_empty() {
                self.0.remove(&id);
            }
        }
    }

    fn cost(&self) -> u64 {
        self.0.values().flatten().map(Piece::cost).sum()
    }

    fn strike_if_cheaper(&mut self, moved: Vec<Piece>) {
        let ids = moved.iter().map(|piece| piece.block.id);
        let mut touched = Self(ids.filter_map(|id| self.0.remove_entry(&id)).collect());
        let mut struck = Self(touched.0.clone());
        struck.add(moved.into_iter().map(Piece::reversed));
        if struck.cost() < touched.cost() {
            touched = struck;
        }
        self.0.extend(touched.0);
    }

    fn into_pieces(self) -> Vec<Piece> {
        self.0.into_values().flatten().collect()
    }
}

/// `start` is the snapshot of `start_commit`, and `end` a later one of its table. A move counts only
/// under a schema that `keeps_values` of the columns that will be read.
pub(super) fn pieces_between(
    files: &TableFiles,
    (start, start_commit): (&Arc<Snapshot>, u64),
    end: &Arc<Snapshot>,
    keeps_values: impl Fn(&Schema) -> bool,
) -> Result<Vec<Piece>> {
    let load = |at: SnapshotRef| files.store().snapshot(files.table, at).map(|it| it.0);
    let mut direct = Ledger::default();
    direct.add(difference(files, start, end)?);
    // Looking at a commit costs about as much as decoding a zone.
    let most_moves = (direct.cost() / u64::from(ZONE_ROWS)).max(8) as usize;
    let (mut moves, mut link) = (Vec::new(), end.moves.earlier);
    while let Some(at) = link.filter(|at| at.commit > start_commit) {
        if moves.len() == most_moves {
            return Ok(direct.into_pieces());
        }
        link = load(at)?.moves.earlier;
        moves.push(at);
    }
    if moves.is_empty() && end.moves.rows == 0 {
        return Ok(direct.into_pieces());
    }

    let (mut ledger, mut reached) = (Ledger::default(), start.clone());
    for after in moves.into_iter().rev().map(load).chain([Ok(end.clone())]) {
        let after = after?;
        ledger.add(difference(files, &reached, &after)?);
        let previous = after.previous.filter(|at| at.commit >= start_commit);
        if let Some(previous) = previous.filter(|_| after.moves.rows > 0) {
            let before = load(previous)?;
            if keeps_values(&before.schema) && keeps_values(&after.schema) {
                for moved in moves_between(files, &before, &after)? {
                    ledger.strike_if_cheaper(moved);
                }
            }
        }
        reached = after;
    }
    Ok(match ledger.cost() < direct.cost() {
        true => ledger.into_pieces(),
        false => direct.into_pieces(),
    })
}

fn difference(files: &TableFiles, then: &Snapshot, now: &Snapshot) -> Result<Vec<Piece>> {
    let Difference { gone, new } = Difference::between(files, then, now)?;
    let gone = gone.into_iter().map(|it| Piece::of(it, Action::Delete));
    let new = new.into_iter().map(|it| Piece::of(it, Action::Insert));
    Ok(gone.chain(new).collect())
}

/// The moves of the one commit between two snapshots.
fn moves_between(
    files: &TableFiles,
    before: &Snapshot,
    after: &Snapshot,
) -> Result<Vec<Vec<Piece>>> {
    let changed = difference(files, before, after)?;
    if before.rows_version == after.rows_version {
        return Ok(vec![changed]);
    }
    let by_id = changed.iter().map(|it| ((it.block.id, it.action), it));
    let by_id: HashMap<_, _> = by_id.collect();
    let rewrites = after.moves.rewrites.iter();
    Ok(rewrites.filter_map(|it| moved_by(it, &by_id)).collect())
}

/// `None` if one of its blocks came and went within the commit, and so has no file.
fn moved_by(rewritten: &Rewritten, changed: &HashMap<(Id, Action), &Piece>) -> Option<Vec<Piece>> {
    let whole = |id: Id, action| {
        let block = changed.get(&(id, action))?.block.clone();
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..block.rows);
        Some(Piece {
            block,
            action,
            rows,
        })
    };
    let mut from = whole(rewritten.from, Action::Delete)?;
    from.rows -= rewritten.except()?;
    let to = rewritten.to.iter().map(|id| whole(*id, Action::Insert));
    let mut pieces = to.collect::<Option<Vec<_>>>()?;
    if let ([overlay], true) = (&mut pieces[..], rewritten.is_overlay) {
        // A row that was masked already is in neither block.
        from.rows &= &changed.get(&(rewritten.from, Action::Delete))?.rows;
        overlay.rows &= &from.rows;
    }
    let arrived: u64 = pieces.iter().map(|piece| piece.rows.len()).sum();
    let is_balanced = arrived == from.rows.len();
    pieces.push(from);
    is_balanced.then_some(pieces)
}
