//! Which history has expired.
//!
//! [`Horizon::find`] picks, for each retention, the newest commit that is old enough.
//! [`Horizon::expire`] records that in the catalog, and the caller commits it: from then on no
//! commit can bring back an expired snapshot, or bring in an old uncommitted file. Only then may
//! files be deleted. A table's history stays from its hindmost stream on, whatever the retention.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::format::catalog::{Catalog, Namespace, TableRecord};
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableId};
use crate::format::retention::{EXPIRY_INTERVAL_US, Retention};
use crate::store::{Store, Workspace};
use crate::util::MICROS_PER_DAY;
use crate::{Error, Result};

/// How often automatic expiry lists every file, to find those that failed writers left.
const SEARCH_INTERVAL_US: i64 = 7 * MICROS_PER_DAY;

/// What a pass over the history may give up.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// These tables, or all.
    pub only: Option<BTreeSet<TableId>>,
    /// In place of the stored retentions.
    pub retain: Option<Duration>,
    /// For automatic expiry: the most commits to look at.
    pub step: Option<u64>,
    /// Whether files that no commit names go however young they are.
    pub takes_young_files: bool,
}

impl Scope {
    pub fn has(&self, table: TableId) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&table))
    }
}

/// The oldest state to keep under one retention.
#[derive(Clone)]
struct Cut {
    commit: Arc<Commit>,
    /// It is not if an earlier VACUUM has left no older commit.
    is_old_enough: bool,
    /// Whether a step ended here, short of the expired history's end.
    has_more: bool,
}

/// The points before which history goes.
#[derive(Clone)]
pub(crate) struct Horizon {
    pub scope: Scope,
    /// Each table's stored retention, if it has one.
    stored: BTreeMap<TableId, Option<Retention>>,
    cuts: BTreeMap<Retention, Cut>,
    /// For the tables that have a stream, the version of their rows at the cut.
    rows_at_cut: BTreeMap<TableId, Id>,
    /// Tables to leave alone.
    pub held: BTreeSet<TableId>,
    /// The floor when it was found.
    pub old_floor: u64,
    /// The highest floor that leaves all states within a retention readable.
    highest_floor: u64,
    now_us: i64,
    next_due_us: i64,
    /// Whether every file is listed, to find those that no commit names.
    pub is_search: bool,
}

/// The stored retention of each table: its own, or else its database's.
pub(crate) fn stored_retentions(catalog: &Catalog) -> BTreeMap<TableId, Option<Retention>> {
    let mut inherited = BTreeMap::new();
    let dropped = catalog.dropped_databases.iter().map(|(it, _)| it);
    for database in catalog.databases.values().chain(dropped) {
        if let Some(retention) = catalog.database_retention(&database.name) {
            inherited.extend(tables_in(catalog, database).map(|table| (table, retention)));
        }
    }
    let tables = catalog.tables.iter().map(|(table, record)| {
        let of_database = match &record.dropped {
            Some((name, _)) => catalog.database_retention(&name.database),
            None => inherited.get(table).copied(),
        };
        (*table, record.retention.or(of_database))
    });
    tables.collect()
}

fn tables_in(catalog: &Catalog, database: &Namespace) -> impl Iterator<Item = TableId> {
    catalog
        .names(database)
        .filter_map(|(_, named)| named.table())
}

impl Cut {
    /// The newest of the commits from `low` to `high` that was made by `cutoff_us`, or else `low`.
    fn find(store: &Store, mut low: u64, mut high: u64, cutoff_us: i64) -> Result<Self> {
        // While a backlog is worked off, the answer is `high`.
        let mut middle = high;
        while low < high {
            if store.carrier(middle)?.time_us <= cutoff_us {
                low = middle;
            } else {
                high = middle - 1;
            }
            middle = high - (high - low) / 2;
        }
        let commit = match low {
            0 => Arc::new(Commit::genesis()),
            _ => store.commit(low)?,
        };
        Ok(Self {
            is_old_enough: commit.time_us <= cutoff_us,
            has_more: false,
            commit,
        })
    }
}

impl Horizon {
    pub fn find(store: &Store, head: &Commit, scope: &Scope) -> Result<Self> {
        let (catalog, floor) = (&head.catalog, store.floor()?);
        let now_us = store.clock.now_us().max(head.time_us);
        let newest = store.pins.oldest().unwrap_or(u64::MAX).min(head.number);
        let cut = |start: u64, retain: Duration| -> Result<Cut> {
            let retain_us = i64::try_from(retain.as_micros()).unwrap_or(i64::MAX);
            let end = start.saturating_add(scope.step.unwrap_or(u64::MAX));
            let high = newest.min(end).max(start);
            let mut cut = Cut::find(store, start, high, now_us.saturating_sub(retain_us))?;
            cut.has_more = cut.commit.number == end;
            Ok(cut)
        };
        let stored = stored_retentions(catalog);
        let (covered, others): (Vec<_>, Vec<_>) = stored.iter().partition(|it| scope.has(*it.0));
        let dropped = catalog.dropped_databases.iter();
        let dropped = dropped.map(|(database, _)| catalog.database_retention(&database.name));
        let retentions = covered.into_iter().map(|(_, stored)| *stored);
        let mut retentions: BTreeSet<_> = (retentions.chain(dropped))
            .map(|stored| stored.unwrap_or(Retention::DEFAULT))
            .collect();
        retentions.extend(retentions.is_empty().then_some(Retention::DEFAULT));

        // A table may be made under any of these before the next step.
        let shortest = catalog
            .database_retentions()
            .fold(Retention::DEFAULT, Ord::min);
        let (mut cuts, mut next_us) = (BTreeMap::new(), now_us + shortest.micros());
        for retention in retentions {
            let reached = scope.step.and(catalog.expiry.reached.get(&retention));
            let start = floor.max(reached.copied().unwrap_or(0));
            let cut = cut(start, scope.retain.unwrap_or(retention.duration()))?;
            if scope.step.is_some() && !cut.has_more {
                let replaced_us = match cut.commit.number < head.number {
                    true => store.carrier(cut.commit.number + 1)?.time_us,
                    false => now_us,
                };
                next_us = next_us.min(replaced_us.saturating_add(retention.micros()));
            }
            cuts.insert(retention, cut);
        }
        let numbers = cuts.values().map(|cut| cut.commit.number);
        let mut highest_floor = numbers.min().unwrap_or(floor);
        // AS OF reads any table at a commit, so the commits stay even for one that never changes.
        if let Some(longest) = others.into_iter().filter_map(|(_, stored)| *stored).max() {
            highest_floor = highest_floor.min(cut(floor, longest.duration())?.commit.number);
        }
        // Below a floor that another VACUUM raised meanwhile, a cut could be a stray commit.
        if store.floor()? > highest_floor {
            return Err(store.expired());
        }
        let searched_us = catalog.expiry.searched_us;
        let is_search_due = searched_us > 0 && searched_us < now_us - SEARCH_INTERVAL_US;
        let has_more = cuts.values().any(|cut| cut.has_more);
        let mut horizon = Self {
            is_search: scope.step.is_none() || is_search_due && !has_more,
            scope: scope.clone(),
            stored,
            cuts,
            rows_at_cut: BTreeMap::new(),
            held: BTreeSet::new(),
            old_floor: floor,
            highest_floor,
            now_us,
            next_due_us: next_us.max(now_us) + EXPIRY_INTERVAL_US,
        };
        for position in catalog.streams.values().filter_map(|it| it.position) {
            let (table, record) = (position.table, catalog.tables.get(&position.table));
            if let Some(at) = horizon.record_at_cut(table).map(|it| it.current)
                && record.is_some_and(|it| it.oldest <= at.commit)
                && position.at.commit < at.commit
            {
                let rows = store.snapshot(table, at)?.0.rows_version;
                horizon.rows_at_cut.insert(table, rows);
            }
        }
        Ok(horizon)
    }

    fn record_at_cut(&self, table: TableId) -> Option<&TableRecord> {
        self.cut_of(table)?.commit.catalog.tables.get(&table)
    }

    /// For each table that a stream stands in, the commit from which on its streams need its history.
    /// One that has the rows of the cut needs nothing before that, as after upkeep.
    fn needed_by_streams(&self, catalog: &Catalog) -> BTreeMap<TableId, u64> {
        let mut needed = BTreeMap::new();
        for position in catalog.streams.values().filter_map(|it| it.position) {
            let commit = needed.entry(position.table).or_insert(u64::MAX);
            if self.rows_at_cut.get(&position.table) != Some(&position.rows_version) {
                *commit = position.at.commit.min(*commit);
            }
        }
        needed
    }

    /// Whether a stream keeps snapshots of the table that have expired. `after` is its record.
    pub fn is_held_back(&self, table: TableId, after: &TableRecord) -> bool {
        (self.record_at_cut(table)).is_some_and(|old| after.oldest < old.current.commit)
    }

    /// The commits before which states are given up: the earliest for the whole scope, where `None`
    /// is all tables, and a later one for each table of a shorter retention.
    pub fn claims(&self) -> impl Iterator<Item = (u64, Option<TableId>)> {
        let numbers = self.cuts.values().map(|cut| cut.commit.number);
        let earliest = numbers.min().unwrap_or(0);
        let later = self.stored.keys().filter_map(move |table| {
            let number = self.cut_of(*table)?.commit.number;
            (number > earliest).then_some((number, Some(*table)))
        });
        let whole: Vec<_> = match &self.scope.only {
            Some(only) => only.iter().map(|table| (earliest, Some(*table))).collect(),
            None => vec![(earliest, None)],
        };
        whole.into_iter().chain(later)
    }

    pub fn covers(&self, table: TableId) -> bool {
        self.scope.has(table) && !self.held.contains(&table)
    }

    fn cut(&self, stored: Option<Retention>) -> Option<&Cut> {
        self.cuts.get(&stored.unwrap_or(Retention::DEFAULT))
    }

    /// `None` for a table that is left alone, or is newer than the horizon.
    fn cut_of(&self, table: TableId) -> Option<&Cut> {
        let stored = self.stored.get(&table).filter(|_| self.covers(table))?;
        self.cut(*stored)
    }

    /// A file of `table` that is older than this, and that no commit names, is an orphan.
    pub fn orphans_before_us(&self, table: Option<TableId>) -> i64 {
        if self.scope.takes_young_files {
            // An id holds whole milliseconds, and those of later files must pass.
            return self.now_us - self.now_us.rem_euclid(1000);
        }
        // A step does not read the retained history. It can still tell an orphan, once every
        // commit that could have named the file lies before the horizon.
        let earliest = self.cuts.values().min_by_key(|cut| cut.commit.number);
        let cut = table.and_then(|table| self.cut_of(table)).or(earliest);
        let known_until_us = match (self.scope.step, cut) {
            (Some(_), Some(cut)) => cut.commit.time_us,
            _ => self.now_us,
        };
        known_until_us.saturating_sub(Workspace::GRACE_US)
    }

    /// The number below which only the carriers of `after`'s oldest snapshots are needed.
    fn lowest_needed(&self, after: &Catalog) -> u64 {
        let kept = after.tables.iter().filter(|(table, record)| {
            !self.covers(**table) && record.oldest < record.current.commit
                || self.is_held_back(**table, record)
        });
        kept.fold(self.highest_floor, |low, (_, record)| {
            low.min(record.oldest)
        })
    }

    /// How far the floor may rise in this pass.
    pub fn floor(&self, after: &Catalog) -> u64 {
        let reach = self.scope.step.unwrap_or(u64::MAX);
        (self.lowest_needed(after)).min(self.old_floor.saturating_add(reach))
    }

    /// Gives up the snapshots, and the dropped tables, from before the horizon.
    pub fn expire(&self, catalog: &mut Catalog) -> Result<()> {
        let is_changed = |(table, now): (&_, _)| self.stored.get(table).is_some_and(|it| it != now);
        if stored_retentions(catalog).iter().any(is_changed) {
            let cause = "another writer changed a retention meanwhile";
            return Err(Error::conflict_because(cause));
        }
        if self.scope.only.is_none() {
            self.purge_databases(catalog);
        }
        let needed = self.needed_by_streams(catalog);
        for &table in self.stored.keys() {
            let (Some(cut), Some(record)) = (self.cut_of(table), catalog.tables.get(&table)) else {
                continue;
            };
            let Some(old) = cut.commit.catalog.tables.get(&table) else {
                continue;
            };
            let needed = needed.get(&table).copied();
            let oldest = old.current.commit.min(needed.unwrap_or(u64::MAX));
            let is_gone = record.dropped.is_some() && record.dropped == old.dropped;
            if cut.is_old_enough && is_gone && needed.is_none() {
                catalog.remove_table(table);
            } else if record.oldest < oldest {
                let mut kept = record.clone();
                kept.oldest = oldest;
                kept.restores.retain(|&commit| commit > kept.oldest);
                catalog.tables.insert(table, kept);
            }
        }
        self.record_progress(catalog);
        Ok(())
    }

    fn purge_databases(&self, catalog: &mut Catalog) {
        for dropped in catalog.dropped_databases.clone() {
            let database = &dropped.0;
            let own = self.cut(catalog.database_retention(&database.name));
            let cuts = tables_in(catalog, database).map(|table| self.cut_of(table));
            let has_expired = |cut: &Cut| {
                cut.is_old_enough && cut.commit.catalog.dropped_databases.contains(&dropped)
            };
            let is_gone = cuts.chain([own]).all(|cut| cut.is_some_and(has_expired));
            let positions = catalog.live_streams().filter_map(|(_, it)| it.position);
            let followed: BTreeSet<_> = positions.map(|it| it.table).collect();
            if is_gone && !tables_in(catalog, database).any(|table| followed.contains(&table)) {
                catalog.purge_database(database);
                catalog.forget_unused_retention(&database.name);
            }
        }
    }

    fn record_progress(&self, catalog: &mut Catalog) {
        if self.is_search {
            let tables = self.stored.keys().map(|table| Some(*table)).chain([None]);
            let times = tables.map(|table| self.orphans_before_us(table));
            catalog.orphans_before_us = times.fold(catalog.orphans_before_us, i64::max);
        }
        if self.is_search && self.scope.only.is_none() || catalog.expiry.searched_us == 0 {
            catalog.expiry.searched_us = self.now_us;
        }
        if self.scope.step.is_none() {
            return;
        }
        let floor = self.floor(catalog);
        let reached = self.cuts.iter().map(|(it, cut)| (*it, cut.commit.number));
        catalog.expiry.reached = reached.filter(|(_, number)| *number > floor).collect();
        if floor == self.lowest_needed(catalog) && !self.cuts.values().any(|cut| cut.has_more) {
            catalog.expiry_due_us = self.next_due_us;
        }
    }
}
