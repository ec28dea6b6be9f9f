//! The files that only expired history needs.
//!
//! Automatic expiry finds them in the snapshots that it gives up, so its cost follows what it
//! deletes. A search also lists every folder, and so finds what failed writers and VACUUMs left.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::horizon::Horizon;
use super::vacuum::VacuumReport;
use crate::cancel::Cancel;
use crate::format::catalog::Catalog;
use crate::format::paths::{self, TableFile, TableId};
use crate::format::snapshot::SnapshotRef;
use crate::store::{Store, TableFiles, Workspace};
use crate::{Error, ErrorKind, Result};

/// Files that may be deleted once `floor` is published.
#[derive(Default)]
pub(crate) struct Garbage {
    /// A file that was not listed has the size 0.
    pub report: VacuumReport,
    /// The listed tables that have a Delta log, which the report leaves out.
    pub logs: Vec<TableId>,
    floor: Option<u64>,
    folders: Vec<String>,
}

/// What expiry did to a catalog.
pub(crate) struct Expiry<'a> {
    pub horizon: &'a Horizon,
    pub workspace: &'a Arc<Workspace>,
    pub before: &'a Catalog,
    pub after: &'a Catalog,
    pub cancel: &'a Cancel,
}

impl Expiry<'_> {
    /// The tables that lose history, or go.
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.before.tables.iter().filter_map(|(table, record)| {
            let kept = self.after.tables.get(table).map(|record| record.oldest);
            (kept != Some(record.oldest)).then_some(*table)
        })
    }

    /// What only the history that `before` had and `after` lacks needs, and in a search old orphans.
    pub fn garbage(&self) -> Result<Garbage> {
        let (store, horizon) = (&self.workspace.store, self.horizon);
        let mut garbage = Garbage::default();
        let mut tables: BTreeSet<_> = self.tables().collect();
        let mut purged = tables.clone();
        purged.retain(|table| !self.after.tables.contains_key(table));
        if horizon.is_search {
            let folders = store.list(paths::TABLES)?;
            let listed = folders.iter().filter_map(|it| TableId::parse(&it.name));
            tables = listed.collect();
            purged.extend(self.purged_earlier(&tables)?);
            tables.retain(|table| horizon.covers(*table) || purged.contains(table));
        } else if store.is_remote() && !tables.is_empty() {
            // The snapshots form a chain, which would be read one request after another.
            let numbers = horizon.old_floor.max(1)..horizon.floor(self.after);
            in_waves(store, &numbers.collect::<Vec<_>>(), self.cancel, |number| {
                store.carrier(*number).map(drop)
            })
            .or_else(unless_expired)?;
        }
        for table in tables {
            self.cancel.check()?;
            self.add_table(table, purged.contains(&table), &mut garbage)?;
        }
        self.add_commits(&mut garbage)?;
        garbage.report.files.sort_unstable();
        Ok(garbage)
    }

    /// Those of `listed` whose files a VACUUM left when it was cut off. Only a commit tells them from
    /// the tables that are being created.
    fn purged_earlier(&self, listed: &BTreeSet<TableId>) -> Result<Vec<TableId>> {
        let (store, horizon) = (&self.workspace.store, self.horizon);
        let (mut unknown, mut purged) = (listed.clone(), Vec::new());
        unknown.retain(|table| !self.before.tables.contains_key(table));
        if unknown.is_empty() || horizon.scope.step.is_some() {
            return Ok(purged);
        }
        let newest_cut = horizon.claims().map(|(before, _)| before).max();
        for number in (horizon.old_floor.max(1)..=newest_cut.unwrap_or(0)).rev() {
            self.cancel.check()?;
            let commit = store.commit(number)?;
            purged.extend(unknown.extract_if(.., |it| commit.catalog.tables.contains_key(it)));
            if unknown.is_empty() {
                break;
            }
        }
        // Below a floor that another VACUUM has raised, it could have been a stray commit.
        match !purged.is_empty() && store.floor()? > horizon.old_floor {
            true => Err(store.expired()),
            false => Ok(purged),
        }
    }

    fn add_table(&self, table: TableId, is_purged: bool, garbage: &mut Garbage) -> Result<()> {
        let (needed, expired) = self.sort_files(table)?;
        if !is_purged && !self.horizon.is_search {
            let files = expired.difference(&needed);
            (garbage.report.files).extend(files.map(|file| (file.path(table), 0)));
            return Ok(());
        }
        let orphans_before_us = self.horizon.orphans_before_us(Some(table));
        for listed in self.workspace.store.list(&table.folder())? {
            (garbage.logs).extend((listed.name == paths::DELTA_LOG).then_some(table));
            if let Some(file) = TableFile::parse(&listed.name)
                && !needed.contains(&file)
                && (is_purged || expired.contains(&file) || file.id().time_us() < orphans_before_us)
            {
                garbage.report.files.push((file.path(table), listed.bytes));
            }
        }
        garbage.folders.extend(is_purged.then(|| table.folder()));
        Ok(())
    }

    /// The files of a table that retained snapshots need, and those that expired ones did.
    fn sort_files(&self, table: TableId) -> Result<(HashSet<TableFile>, HashSet<TableFile>)> {
        let (store, mut needed, mut expired) =
            (&self.workspace.store, HashSet::new(), HashSet::new());
        let Some(record) = self.after.tables.get(&table) else {
            return Ok((needed, expired));
        };
        let files = TableFiles::new(self.workspace, table, record.oldest);
        // Between restores a table only loses old files, so these snapshots name all that it needs.
        for start in [record.oldest].iter().chain(&record.restores) {
            let snapshot = store.snapshot_in(table, *start)?;
            files.visit_files(&snapshot, |_| true, |file| needed.extend([file]))?;
        }
        let (horizon, before) = (
            self.horizon,
            self.before.tables.get(&table).unwrap_or(record),
        );
        // The files that only a stream keeps are old enough to pass for orphans.
        if horizon.scope.step.is_none() || horizon.is_search && horizon.is_held_back(table, record)
        {
            self.visit_history(table, Some(record.current), record.oldest, &mut needed, Err)?;
        }
        // A snapshot that a backup has copied for a stream comes before no other.
        let starts = [&before.oldest].into_iter().chain(&before.restores);
        for start in starts.filter(|it| **it < record.oldest && !before.restores.is_empty()) {
            let files = TableFiles::new(self.workspace, table, *start);
            let visited = store.snapshot_in(table, *start).and_then(|snapshot| {
                files.visit_files(&snapshot, |_| true, |file| expired.extend([file]))
            });
            visited.or_else(unless_expired)?;
        }
        // History that was given up before may still have its files, too young for orphans.
        let earlier = horizon.scope.step.map_or(0, |_| before.oldest);
        let newest = store.snapshot_in(table, record.oldest)?.previous;
        self.visit_history(table, newest, earlier, &mut expired, unless_expired)?;
        Ok((needed, expired))
    }

    /// Adds the files of the snapshots from `newest` back to the one in commit `oldest`. What cannot
    /// be read is left out if `on_error` lets that pass.
    fn visit_history(
        &self,
        table: TableId,
        newest: Option<SnapshotRef>,
        oldest: u64,
        found: &mut HashSet<TableFile>,
        on_error: fn(Error) -> Result<()>,
    ) -> Result<()> {
        let files = TableFiles::new(self.workspace, table, oldest);
        let (mut chain, mut next) = (Vec::new(), newest);
        while let Some(at) = next.take().filter(|at| at.commit >= oldest) {
            self.cancel.check()?;
            match files.store().snapshot(table, at) {
                Ok((snapshot, _)) => next = snapshot.previous,
                Err(error) => on_error(error)?,
            }
            chain.push(at);
        }
        // A segment only loses blocks over time, so it is entered once, at its oldest.
        let mut entered = HashSet::new();
        for at in chain.into_iter().rev() {
            self.cancel.check()?;
            let visited = files.store().snapshot(table, at).and_then(|(snapshot, _)| {
                let mut add = |file| found.extend([file]);
                let enter = |segment| entered.insert(segment);
                files
                    .visit_files(&snapshot, enter, &mut add)
                    .or_else(|error| {
                        entered.clear();
                        files.visit_files(&snapshot, |_| false, add).and(Err(error))
                    })
            });
            visited.or_else(on_error)?;
        }
        Ok(())
    }

    fn add_commits(&self, garbage: &mut Garbage) -> Result<()> {
        let (store, horizon) = (&self.workspace.store, self.horizon);
        let floor = horizon.floor(self.after);
        let spared: HashSet<_> = self.after.tables.values().map(|it| it.oldest).collect();
        let below = floor.max(horizon.old_floor);
        let is_expired = |number: &u64| *number < below && !spared.contains(number);
        let (files, mut commits) = (&mut garbage.report.files, Vec::new());
        if horizon.is_search {
            for listed in store.list(paths::COMMITS)? {
                let file = (format!("{}/{}", paths::COMMITS, listed.name), listed.bytes);
                let staged = paths::staged_commit_id(&listed.name);
                if paths::number(&listed.name).as_ref().is_some_and(is_expired) {
                    commits.push(file);
                } else if staged.is_some_and(|id| id.time_us() < horizon.orphans_before_us(None)) {
                    files.push(file);
                }
            }
        } else {
            let carriers = self.before.tables.values().map(|record| record.oldest);
            let numbers: BTreeSet<_> = carriers.chain(horizon.old_floor.max(1)..floor).collect();
            let numbers = numbers.into_iter().filter(is_expired);
            commits.extend(numbers.map(|number| (paths::commit(number), 0)));
        }
        garbage.floor = (floor > horizon.old_floor).then_some(floor);
        if garbage.floor.is_some() || !commits.is_empty() {
            files.extend(store.unused_layers(&*store.carrier(below)?)?);
        }
        garbage.report.commits = commits.len() as u64;
        files.append(&mut commits);
        Ok(())
    }
}

/// For history that was going anyway: another VACUUM got there first.
fn unless_expired(error: Error) -> Result<()> {
    match error.kind() {
        ErrorKind::Expired => Ok(()),
        _ => Err(error),
    }
}

/// Works on a few items at a time, so that statements get their turn at the store's threads.
pub(super) fn in_waves<T: Sync>(
    store: &Store,
    items: &[T],
    cancel: &Cancel,
    work: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    items
        .chunks(store.pool.threads().max(16))
        .try_for_each(|wave| {
            cancel.check()?;
            store.pool.map(wave, &work).map(drop)
        })
}

/// The order of deletion: each file goes before those that name it, so that the next VACUUM finds
/// whatever this one leaves.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Data,
    Segments,
    Bases,
    Commits,
}

impl Round {
    fn of(path: &str) -> Self {
        match path.rsplit('/').next().and_then(TableFile::parse) {
            Some(TableFile::Segment(_)) => Self::Segments,
            Some(TableFile::Base(_)) => Self::Bases,
            Some(_) => Self::Data,
            None => Self::Commits,
        }
    }
}

impl Garbage {
    pub fn delete(&self, store: &Store, cancel: &Cancel) -> Result<()> {
        for round in [Round::Data, Round::Segments, Round::Bases] {
            self.delete_round(round, store, cancel)?;
        }
        (self.folders.iter()).for_each(|folder| store.delete_empty_folder(folder));
        // Even a floor that another VACUUM wrote must be durable before commits below it go.
        match self.floor {
            Some(floor) => store.raise_floor(floor)?,
            None if self.report.commits > 0 => store.raise_floor(store.floor()?)?,
            None => {}
        }
        self.delete_round(Round::Commits, store, cancel)
    }

    fn delete_round(&self, round: Round, store: &Store, cancel: &Cancel) -> Result<()> {
        let paths = self.report.files.iter().map(|(path, _)| path.as_str());
        let paths: Vec<_> = paths.filter(|path| Round::of(path) == round).collect();
        // History is read from its newest end and only as far as its bases, so the oldest go first.
        let at_once = if round == Round::Bases { 1 } else { usize::MAX };
        (paths.chunks(at_once))
            .try_for_each(|paths| in_waves(store, paths, cancel, |path| store.delete(path)))
    }
}
