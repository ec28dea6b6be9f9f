//! A Delta Lake log beside a table's own blocks and masks, so that other engines read it in place.
//!
//! Each snapshot of a published table carries its Delta version, so our commit alone decides the
//! order. The log's entry for a version follows from that snapshot and the one before it: whoever
//! finds it missing may write it, and racing writers write the same. An entry gets its name only
//! when its commit, its bytes and the entry before it are durable.
//!
//! [`next_publication`] numbers a snapshot, [`Conformer`] rewrites the blocks that Delta readers
//! would get wrong, [`LogUpdates`] are the entries of one commit, and [`DeltaLog`] catches up and
//! trims.

mod actions;
mod checkpoint;
mod conform;
mod health;
mod location;
mod log;
mod names;
mod schema;
mod statistics;
mod trim;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use conform::Conformer;
pub(crate) use health::check_log;
pub(crate) use location::check_location;
pub(crate) use trim::Trim;

use self::log::{DeltaLog, Entry};
use crate::format::commit::Commit;
use crate::format::paths::TableId;
use crate::format::schema::{PUBLISH, Schema};
use crate::format::snapshot::{Phase, Publication, Snapshot};
use crate::store::Workspace;
use crate::util::lock;
use crate::{Error, Result};

/// The options that say whether and where a table is published.
const OPTIONS: [&str; 2] = [PUBLISH, location::ANY_PATH];

/// Gives `schema` the publish options of `other`, since readers rely on them through any
/// redefinition.
pub(crate) fn keep_options(schema: &mut Schema, other: &Schema) {
    for name in OPTIONS {
        match other.options.get(name) {
            Some(value) => schema.options.insert(name.into(), value.clone()),
            None => schema.options.remove(name),
        };
    }
}

pub(crate) fn changes_options(before: &Schema, after: &Schema) -> bool {
    let differs = |name: &&str| before.options.get(*name) != after.options.get(*name);
    OPTIONS.iter().any(differs)
}

/// Refuses a definition that asks for a log and cannot have one.
pub(crate) fn check(schema: &Schema) -> Result<()> {
    match schema.options.get(PUBLISH).map(String::as_str) {
        None | Some("") => Ok(()),
        Some("delta") => schema::describe(schema, false).map(drop),
        Some(other) => Err(Error::invalid(format!(
            "publish must be 'delta' or 'none', not '{other}'"
        ))),
    }
}

/// The publication of a snapshot with `schema`, given that of the table's last committed one.
pub(crate) fn next_publication(
    committed: Option<Publication>,
    schema: &Schema,
) -> Option<Publication> {
    if !schema.is_published() {
        // An ALTER leaves the option empty. Only the loss of the table's name removes it.
        return ended(committed, !schema.options.contains_key(PUBLISH));
    }
    let running = committed.filter(|last| last.phase == Phase::On);
    // The gap keeps a reader of the earlier log from replaying the new one on top of it.
    let first_version = committed.map_or(0, |last| last.version.saturating_add(2));
    Some(Publication {
        phase: Phase::On,
        version: running.map_or(first_version, |last| last.version.saturating_add(1)),
        first_version: running.map_or(first_version, |last| last.first_version),
        maps_columns: running.is_some_and(|last| last.maps_columns)
            || schema::needs_mapping(schema),
        has_local_times: running.is_some_and(|last| last.has_local_times)
            || schema::has_local_times(schema),
        is_closed: false,
    })
}

/// The same for a snapshot that is to have no log.
///
/// A reader that has the table open takes a missing log for one with no news. So where a table
/// loses its name, its log `closes` with an entry that stops such readers.
pub(crate) fn ended(committed: Option<Publication>, closes: bool) -> Option<Publication> {
    committed.map(|last| match last.phase {
        Phase::On => Publication {
            phase: Phase::Ending,
            is_closed: closes,
            ..last
        },
        Phase::Ending | Phase::Off => Publication {
            phase: Phase::Off,
            ..last
        },
    })
}

/// What a commit leaves to do once other writers may go on.
pub(crate) struct FollowUp {
    checkpoints: Vec<(DeltaLog, Arc<Snapshot>)>,
    /// Tables whose logs may lag.
    may_lag: BTreeSet<TableId>,
}

/// The log entries that go with one commit.
pub(crate) struct LogUpdates<'a> {
    base: &'a Commit,
    time_us: i64,
    logs: Vec<(DeltaLog, Arc<Snapshot>)>,
}

/// For each log, its durable entry that lacks only a name; `None` where the log must catch up.
#[derive(Default)]
pub(crate) struct StagedEntries<'a>(Vec<Option<Entry<'a>>>);

impl<'a> LogUpdates<'a> {
    pub fn new(workspace: &Arc<Workspace>, base: &'a Commit, commit: &Commit) -> Self {
        let snapshots = commit.snapshots.iter();
        let logs = snapshots
            .filter(|it| has_log(it.publication))
            .map(|snapshot| {
                let log = DeltaLog::new(workspace, snapshot.table, commit.number);
                (log, snapshot.clone())
            });
        Self {
            base,
            time_us: commit.time_us,
            logs: logs.collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    /// Writes and syncs the entries, where no reader sees them yet.
    pub fn stage(&self) -> StagedEntries<'_> {
        let logs = self.logs.iter();
        let entries = logs.map(|(log, snapshot)| log.stage_next(snapshot, self.time_us).ok()?);
        StagedEntries(entries.collect())
    }

    /// Gives the entries their names. The commit must be durable.
    pub fn add(&self, entries: StagedEntries<'_>) -> FollowUp {
        // The writer of `base` may have died before its entries.
        let mut follow_up = FollowUp {
            checkpoints: Vec::new(),
            may_lag: logged(self.base).collect(),
        };
        for ((log, snapshot), entry) in self.logs.iter().zip(entries.0) {
            if entry.is_none_or(|entry| log.add(entry).is_err()) {
                follow_up.may_lag.insert(snapshot.table);
                continue;
            }
            follow_up.may_lag.remove(&snapshot.table);
            if checkpoint::is_due(snapshot) {
                follow_up.checkpoints.push((log.clone(), snapshot.clone()));
            }
        }
        follow_up
    }
}

impl FollowUp {
    /// It never fails the writer.
    pub fn run(mut self, workspace: &Arc<Workspace>) {
        let store = &workspace.store;
        for (log, snapshot) in self.checkpoints {
            if log.checkpoint(&snapshot).is_err() {
                store.metrics.delta().failures.inc();
            }
        }
        self.may_lag.extend(lock(&store.lagging_logs).keys());
        if !self.may_lag.is_empty()
            && let Some(head) = store.known_head()
        {
            catch_up(workspace, &head, self.may_lag);
        }
    }
}

/// Writes the entries that a crash kept from their logs, and removes the logs that it left.
pub(crate) fn recover(workspace: &Arc<Workspace>, head: &Commit) {
    let mut tables: BTreeSet<_> = logged(head).collect();
    // Each writer repairs the logs of the commit before its own. Only a disk can also lose the
    // newest change to any other log, so there all are checked, which is cheap.
    if !workspace.store.is_remote() {
        tables.extend(phases(head).map(|(table, _)| table));
    }
    catch_up(workspace, head, tables);
}

/// Brings logs up to `head`, and gives the tables where that failed. The next commit tries again.
fn catch_up(
    workspace: &Arc<Workspace>,
    head: &Commit,
    tables: impl IntoIterator<Item = TableId>,
) -> BTreeSet<TableId> {
    let store = &workspace.store;
    let mut failed = BTreeSet::new();
    for table in tables {
        // Beforehand, so that another thread's failure at a later commit is not forgotten.
        lock(&store.lagging_logs).remove(&table);
        let outcome = head.catalog.tables.get(&table).map_or(Ok(()), |record| {
            DeltaLog::new(workspace, table, record.current.commit).catch_up(record)
        });
        if let Err(error) = outcome {
            store.metrics.delta().failures.inc();
            lock(&store.lagging_logs).insert(table, error);
            failed.insert(table);
        }
    }
    failed
}

/// Durably brings logs up to `head`, and gives the tables whose history VACUUM must leave alone
/// because their logs may still list it.
pub(crate) fn before_vacuum(
    workspace: &Arc<Workspace>,
    head: &Commit,
    is_covered: impl Fn(TableId) -> bool,
) -> BTreeSet<TableId> {
    let covered = || phases(head).filter(|(table, _)| is_covered(*table));
    let mut held = catch_up(workspace, head, covered().map(|(table, _)| table));
    for (table, phase) in covered() {
        if phase == Phase::On && workspace.store.sync_names(&names::folder(table)).is_err() {
            held.insert(table);
        }
    }
    held
}

/// The tables that have, or once had, a log.
fn phases(commit: &Commit) -> impl Iterator<Item = (TableId, Phase)> {
    let logs = commit.catalog.logs.iter();
    let logs = logs.filter(|(table, _)| commit.catalog.tables.contains_key(table));
    logs.map(|(table, phase)| (*table, *phase))
}

/// The tables whose logs a commit changes.
fn logged(commit: &Commit) -> impl Iterator<Item = TableId> {
    let tables = commit.publications();
    tables.filter_map(|(table, publication)| has_log(publication).then_some(table))
}

fn has_log(publication: Option<Publication>) -> bool {
    publication.is_some_and(|publication| publication.phase != Phase::Off)
}
