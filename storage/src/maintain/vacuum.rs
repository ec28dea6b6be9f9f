//! VACUUM: which history has expired, and which files only that history needs.
//!
//! It works in three steps. [`Horizon::find`] picks the newest commit that is old enough.
//! [`Horizon::expire`] records that in the catalog, and the caller commits it: from then on no
//! commit can bring back an expired snapshot, or bring in an old uncommitted file. Only then does
//! [`Horizon::garbage`] list what may be deleted.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::format::commit::{Catalog, Commit};
use crate::format::paths::{self, TableFile, TableId};
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::store::{Store, TableFiles, Workspace};
use crate::{ErrorKind, Result, TableName};

/// How long history is kept unless VACUUM is told otherwise.
pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// What to vacuum.
#[derive(Clone, Debug)]
pub struct VacuumRequest {
    /// One table, or all.
    pub table: Option<TableName>,
    /// Every state that was current within this time stays readable.
    pub retain: Duration,
    /// Only list the files.
    pub dry_run: bool,
}

impl Default for VacuumRequest {
    fn default() -> Self {
        Self {
            table: None,
            retain: DEFAULT_RETENTION,
            dry_run: false,
        }
    }
}

/// What VACUUM removed, or would.
#[derive(Clone, Debug, Default)]
pub struct VacuumReport {
    /// Each file's path within the database, and its size.
    pub files: Vec<(String, u64)>,
    /// How many of those are commits.
    pub commits: u64,
}

/// The point before which history goes.
#[derive(Clone)]
pub(crate) struct Horizon {
    /// The oldest state to keep.
    commit: Arc<Commit>,
    only: Option<TableId>,
    /// Tables to leave alone.
    pub held: BTreeSet<TableId>,
    until_us: i64,
    orphans_before_us: i64,
    /// Whether to look at no more than a bounded part of the history.
    is_step: bool,
}

/// Files that may be deleted once `floor` is published.
pub(crate) struct Garbage {
    pub report: VacuumReport,
    /// The vacuumed tables that have a Delta log, which the report leaves out.
    pub logs: Vec<TableId>,
    floor: Option<u64>,
    folders: Vec<String>,
}

impl Horizon {
    pub fn find(
        store: &Store,
        head: &Arc<Commit>,
        only: Option<TableId>,
        retain: Duration,
        step: Option<u64>,
    ) -> Result<Self> {
        let (is_step, commits) = (step.is_some(), step.unwrap_or(0));
        let now_us = store.clock.now_us().max(head.time_us);
        let cutoff_us =
            now_us.saturating_sub(i64::try_from(retain.as_micros()).unwrap_or(i64::MAX));
        let floor = store.floor()?;
        let mut newest = store
            .pins
            .oldest()
            .map_or(head.number, |pinned| pinned.min(head.number));
        if is_step {
            newest = newest.min(floor + commits);
        }
        let (mut low, mut high) = (floor, newest.max(floor));
        while low < high {
            let middle = high - (high - low) / 2;
            if store.commit(middle)?.time_us <= cutoff_us {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        let commit = if low == 0 {
            Arc::new(Commit::genesis())
        } else {
            store.commit(low)?
        };
        // Below a floor that another VACUUM raised meanwhile, that could be a stray commit.
        if store.floor()? > low {
            return Err(store.expired());
        }
        // A step does not read the retained history. It can still tell an orphan, once every
        // commit that could have named the file lies before the horizon.
        let known_until_us = if is_step { commit.time_us } else { now_us };
        Ok(Self {
            until_us: if low == floor + commits && is_step {
                commit.time_us
            } else {
                cutoff_us
            },
            orphans_before_us: known_until_us.saturating_sub(Workspace::GRACE_US),
            commit,
            only,
            held: BTreeSet::new(),
            is_step,
        })
    }

    /// The number of the oldest commit whose state stays readable.
    pub fn commit(&self) -> u64 {
        self.commit.number
    }

    fn covers(&self, table: TableId) -> bool {
        self.only.is_none_or(|only| only == table) && !self.held.contains(&table)
    }

    /// Gives up the snapshots, and the dropped tables, from before the horizon.
    pub fn expire(&self, catalog: &mut Catalog) {
        let then = &self.commit.catalog;
        catalog.orphans_before_us = catalog.orphans_before_us.max(self.orphans_before_us);
        if self.only.is_none() {
            catalog.vacuumed_until_us = catalog.vacuumed_until_us.max(self.until_us);
            for dropped in &then.dropped_databases {
                if catalog.dropped_databases.contains(dropped) {
                    catalog.purge_database(&dropped.0);
                }
            }
        }
        for (&table, old) in then.tables.iter() {
            let Some(record) = catalog.tables.get(&table) else {
                continue;
            };
            if self.only.is_none() && record.dropped.is_some() && record.dropped == old.dropped {
                catalog.remove_table(table);
            } else if self.covers(table) {
                let mut kept = record.clone();
                kept.oldest = kept.oldest.max(old.current.commit);
                kept.restores.retain(|&commit| commit > kept.oldest);
                if kept != *record {
                    catalog.tables.insert(table, kept);
                }
            }
        }
    }

    /// What only the history that `before` had and `after` lacks needs, and old orphans.
    pub fn garbage(
        &self,
        workspace: &Arc<Workspace>,
        before: &Catalog,
        after: &Catalog,
    ) -> Result<Garbage> {
        let store = &workspace.store;
        let mut garbage = Garbage {
            report: VacuumReport::default(),
            logs: Vec::new(),
            floor: None,
            folders: Vec::new(),
        };
        let folders = store.list(paths::TABLES)?;
        let tables: BTreeSet<_> = folders
            .iter()
            .filter_map(|folder| TableId::parse(&folder.name))
            .collect();
        for table in tables.into_iter().filter(|table| self.covers(*table)) {
            let is_purged =
                before.tables.contains_key(&table) && !after.tables.contains_key(&table);
            let (needed, expired) = self.sort_files(workspace, table, before, after)?;
            for listed in store.list(&table.folder())? {
                garbage
                    .logs
                    .extend((listed.name == paths::DELTA_LOG).then_some(table));
                let Some(file) =
                    TableFile::parse(&listed.name).filter(|file| !needed.contains(file))
                else {
                    continue;
                };
                if is_purged
                    || expired.contains(&file)
                    || file.id().time_us() < self.orphans_before_us
                {
                    garbage.report.files.push((file.path(table), listed.bytes));
                }
            }
            garbage.folders.extend(is_purged.then(|| table.folder()));
        }
        self.add_commits(store, after, &mut garbage)?;
        garbage.report.files.sort_unstable();
        Ok(garbage)
    }

    /// The files of a table that retained snapshots need, and those that expired ones did.
    fn sort_files(
        &self,
        workspace: &Arc<Workspace>,
        table: TableId,
        before: &Catalog,
        after: &Catalog,
    ) -> Result<(HashSet<TableFile>, HashSet<TableFile>)> {
        let (store, mut needed, mut expired) = (&workspace.store, HashSet::new(), HashSet::new());
        let Some(record) = after.tables.get(&table) else {
            return Ok((needed, expired));
        };
        let carried = |number: u64| -> Result<Arc<Snapshot>> {
            let snapshot = store.carried(&*store.carrier(number)?, table)?;
            snapshot.ok_or_else(|| store.expired())
        };
        let files = TableFiles::new(workspace, table, record.oldest);
        let oldest = carried(record.oldest)?;
        // Between restores a table only loses old files, so these snapshots name all that it needs.
        for start in [record.oldest].iter().chain(&record.restores) {
            files.visit_files(&*carried(*start)?, |_| true, |file| needed.extend([file]))?;
        }
        if !self.is_step {
            visit_history(&files, Some(record.current), record.oldest, &mut needed)?;
        }
        let earlier = before
            .tables
            .get(&table)
            .map_or(record.oldest, |record| record.oldest);
        match visit_history(
            &TableFiles::new(workspace, table, earlier),
            oldest.previous,
            earlier,
            &mut expired,
        ) {
            // Another VACUUM got there first.
            Err(error) if error.kind() == ErrorKind::Expired => {}
            visited => visited?,
        }
        Ok((needed, expired))
    }

    fn add_commits(&self, store: &Store, after: &Catalog, garbage: &mut Garbage) -> Result<()> {
        let unvacuumed = after.tables.iter().filter(|(table, record)| {
            !self.covers(**table) && record.oldest < record.current.commit
        });
        let floor = unvacuumed.fold(self.commit.number, |floor, (_, record)| {
            floor.min(record.oldest)
        });
        let spared: HashSet<_> = after.tables.values().map(|record| record.oldest).collect();
        for listed in store.list(paths::COMMITS)? {
            let is_expired = paths::number(&listed.name)
                .is_some_and(|number| number < floor && !spared.contains(&number));
            let is_orphan = paths::staged_commit_id(&listed.name)
                .is_some_and(|id| id.time_us() < self.orphans_before_us);
            if is_expired || is_orphan {
                garbage
                    .report
                    .files
                    .push((format!("{}/{}", paths::COMMITS, listed.name), listed.bytes));
                garbage.report.commits += u64::from(is_expired);
            }
        }
        let old_floor = store.floor()?;
        garbage.floor = (floor > old_floor).then_some(floor);
        if garbage.floor.is_some() || garbage.report.commits > 0 {
            let oldest = store.carrier(floor.max(old_floor))?;
            garbage.report.files.extend(store.unused_layers(&oldest)?);
        }
        Ok(())
    }
}

/// Adds the files of the snapshots from `newest` back to the one in commit `oldest`.
fn visit_history(
    files: &TableFiles,
    newest: Option<SnapshotRef>,
    oldest: u64,
    found: &mut HashSet<TableFile>,
) -> Result<()> {
    let mut chain = Vec::new();
    let mut next = newest;
    while let Some(at) = next.filter(|at| at.commit >= oldest) {
        next = files.store().snapshot(files.table, at)?.0.previous;
        chain.push(at);
    }
    // A segment only loses blocks over time, so it is entered once, at its oldest.
    let mut entered = HashSet::new();
    for at in chain.into_iter().rev() {
        let (snapshot, _) = files.store().snapshot(files.table, at)?;
        files.visit_files(
            &snapshot,
            |segment| entered.insert(segment),
            |file| found.extend([file]),
        )?;
    }
    Ok(())
}

impl Garbage {
    pub fn is_empty(&self) -> bool {
        self.report.files.is_empty()
    }

    pub fn delete(&self, store: &Store) -> Result<()> {
        // Even a floor that another VACUUM wrote must be durable before commits below it go.
        match self.floor {
            Some(floor) => store.raise_floor(floor)?,
            None if self.report.commits > 0 => store.raise_floor(store.floor()?)?,
            None => {}
        }
        store
            .pool
            .map(&self.report.files, |(path, _)| store.delete(path))?;
        self.folders
            .iter()
            .for_each(|folder| store.delete_empty_folder(folder));
        Ok(())
    }
}
