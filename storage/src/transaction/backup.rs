//! Backup: one state of a database, copied to another folder or bucket.
//!
//! The copy is a database with commits of its own. Each run copies the files that it lacks, makes
//! one commit that holds every table, and then vacuums. Until that commit the copy shows the
//! earlier state. The snapshots at which streams stand go into commits just before it.

mod adopt;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::adopt::{adopt, copied};
use super::draft::Draft;
use super::vacuum::{self, with_retries};
use super::{TableState, Transaction};
use crate::cancel::Cancel;
use crate::format::catalog::Catalog;
use crate::format::commit::Commit;
use crate::format::paths;
use crate::format::position::Position;
use crate::format::snapshot::Snapshot;
use crate::maintain::vacuum::VacuumRequest;
use crate::store::{Store, Transfer};
use crate::{Error, ErrorKind, Result};

const PROPERTY: &str = "backup";

/// What a backup did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BackupReport {
    /// The time of the commit whose state was copied, in microseconds since 1970.
    pub time_us: i64,
    /// The tables in that state.
    pub tables: u64,
    /// The files that the copy lacked.
    pub files_copied: u64,
    /// Their size.
    pub bytes_copied: u64,
}

/// What a copy records of itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mark {
    /// The id of the database that it is a copy of; 0 if that had none yet.
    source: u64,
    /// The time of the copied commit, and its short id; `None` until the first run has ended.
    state: Option<(i64, u64)>,
    /// Of its names, snapshots and streams, which any write changes and expiry does not.
    digest: u64,
}

impl Mark {
    fn of(catalog: &Catalog) -> Option<Self> {
        serde_json::from_str(catalog.properties.get(PROPERTY)?).ok()
    }

    /// `None` also if the copy has been written since.
    fn of_untouched(catalog: &Catalog) -> Option<Self> {
        Self::of(catalog).filter(|mark| mark.digest == digest(catalog))
    }

    fn put(source: u64, state: Option<(i64, u64)>, catalog: &mut Catalog) -> Result<()> {
        let digest = digest(catalog);
        let mark = Self {
            source,
            state,
            digest,
        };
        let text = serde_json::to_string(&mark).map_err(Error::internal)?;
        catalog.properties.insert(PROPERTY.into(), text);
        Ok(())
    }
}

pub(super) fn is_untouched_copy(catalog: &Catalog) -> bool {
    Mark::of_untouched(catalog).is_some()
}

fn digest(catalog: &Catalog) -> u64 {
    let databases = catalog.databases.values();
    let names: Vec<_> = databases
        .map(|it| (&it.name, Vec::from_iter(catalog.names(it))))
        .collect();
    let snapshots: Vec<_> = (catalog.tables.values())
        .filter(|it| it.dropped.is_none())
        .map(|it| it.current.id)
        .collect();
    let mut bytes = rmp_serde::to_vec(&(names, snapshots)).unwrap_or_default();
    bytes.extend((catalog.streams.values()).flat_map(|it| it.token.to_le_bytes()));
    xxh3_64(&bytes)
}

pub(crate) fn backup(from: &Arc<Store>, to: &Arc<Store>, cancel: &Cancel) -> Result<BackupReport> {
    let mut transfer = Transfer::new(to, cancel);
    // A VACUUM elsewhere may take the state away. The files of the next are then mostly there.
    let (time_us, tables) = with_retries(from, cancel, || attempt(from, to, &mut transfer))?;
    let request = VacuumRequest {
        force: true,
        cancel: cancel.clone(),
        ..VacuumRequest::retaining(Duration::ZERO)
    };
    if let Some(table) = vacuum::pass(to, &request)?.failed_logs.first() {
        let (name, location) = (to.latest()?.catalog.describe(*table), &to.location);
        let message = format!(
            "the copy at {location} is whole, but the Delta log of table {name} cannot be written there"
        );
        return Err(Error::new(ErrorKind::Io, message));
    }
    Ok(BackupReport {
        time_us,
        tables,
        files_copied: transfer.files_copied,
        bytes_copied: transfer.bytes_copied,
    })
}

/// Gives the time of the state that the copy now has, and its number of tables.
fn attempt(from: &Arc<Store>, to: &Arc<Store>, transfer: &mut Transfer<'_>) -> Result<(i64, u64)> {
    let source = Transaction::begin(from)?.draft();
    let (id, state) = (source.catalog.id, state_of(from, &source.base)?);
    let target = Transaction::begin(to)?;
    if target.draft().base.number == 0 {
        require_empty(to)?;
        // So that the next run knows whose files lie here, if this one is cut off.
        commit(&target, move |draft| {
            Mark::put(id, None, draft.catalog_mut())
        })?;
    }
    let copy = target.draft();
    let mark = require_copy_of(&source.base, state, &copy)?;
    if transfer.sound.is_empty() {
        for (&table, _) in copy.catalog.tables.iter() {
            // What cannot be listed here is checked, and copied again if need be.
            let _ = copy.snapshot(table).and_then(|snapshot| {
                let note = |file| transfer.sound.extend([(table, file)]);
                copy.files(table).visit_files(&snapshot, |_| true, note)
            });
        }
    }

    let tables: Vec<_> = source.catalog.table_names().map(|it| it.1).collect();
    let snapshots = from.pool.map(&tables, |table| source.snapshot(*table))?;
    let held = held_by_streams(&source, &snapshots)?;
    let mut copied = None;
    // The last round finds that nothing is missing, whatever was done to the copy meanwhile.
    while copied.replace(transfer.files_copied) != Some(transfer.files_copied) {
        let mut expired = Ok(());
        let current = snapshots.iter().map(|it| (source.files(it.table), it));
        for (files, snapshot) in current.chain(held.iter().map(|it| (it.files(), &it.snapshot))) {
            match transfer.copy(&files, snapshot) {
                Err(error) if error.kind() == ErrorKind::Expired => expired = Err(error),
                copied => copied?,
            }
        }
        expired?;
    }
    if mark.state != Some(state) {
        let (catalog, carried) = (source.catalog.clone(), carry(&target, &held)?);
        commit(&target, move |draft| {
            adopt(draft, &catalog, &snapshots, &carried)?;
            Mark::put(id, Some(state), draft.catalog_mut())
        })?;
    }
    Ok((state.0, tables.len() as u64))
}

/// The states, other than the `current` ones, that the source's streams stand at.
fn held_by_streams(source: &Draft, current: &[Arc<Snapshot>]) -> Result<Vec<TableState>> {
    let mut held: Vec<TableState> = Vec::new();
    for (_, stream) in source.catalog.live_streams() {
        let Some(position) = stream.position else {
            continue;
        };
        let mut known = current.iter().chain(held.iter().map(|it| &it.snapshot));
        if known.any(|it| position.has_same_rows(&Position::of(it, 0))) {
            continue;
        }
        match source.state_at(&stream.table, &position)? {
            Some(state) => held.push(state),
            // The stream has been advanced, and its history vacuumed, since this state.
            None if source.workspace.store.latest()?.number > source.base.number => {
                return Err(source.workspace.store.expired());
            }
            None => {}
        }
    }
    held.sort_by_key(|state| state.commit);
    Ok(held)
}

/// Commits `held` to the copy, where nothing refers to them yet, and gives their positions there.
fn carry(target: &Transaction, held: &[TableState]) -> Result<Vec<Position>> {
    let (mut left, mut carried) = (Vec::from_iter(held), Vec::new());
    while !left.is_empty() {
        // A commit carries one snapshot of a table.
        let (copy, mut round) = (target.draft(), BTreeMap::new());
        left.retain(|state| {
            let (table, snapshot) = (state.snapshot.table, &state.snapshot);
            let is_later = round.contains_key(&table);
            round
                .entry(table)
                .or_insert_with(|| copied(&copy, snapshot, None));
            is_later
        });
        carried.extend(round.values().map(|it| Position::of(it, copy.number())));
        commit(target, move |draft| {
            draft.held = round.values().cloned().collect();
            Ok(())
        })?;
    }
    Ok(carried)
}

/// The time and the short id of a state. An untouched copy has those of its original.
fn state_of(store: &Store, head: &Commit) -> Result<(i64, u64)> {
    let cause = match Mark::of_untouched(&head.catalog).map(|mark| mark.state) {
        Some(Some(state)) => return Ok(state),
        None if head.number > 0 => return Ok((head.time_us, head.id.short())),
        None => "",
        Some(None) => ", only the start of a backup that did not end",
    };
    let message = format!("there is no database at {}{cause}", store.location);
    Err(Error::new(ErrorKind::NotFound, message))
}

/// Commits `change` onto the very commit that the transaction has seen.
fn commit(
    transaction: &Transaction,
    change: impl Fn(&mut Draft) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let seen = transaction.draft().base.number;
    transaction.run(move |draft| match draft.base.number == seen {
        true => change(draft),
        false => Err(Error::conflict_because(
            "another writer changed the copy meanwhile",
        )),
    })?;
    transaction.publish().map(drop)
}

fn refusal(store: &Store, cause: &str) -> Error {
    Error::invalid(format!(
        "cannot back up to {}: {cause}. Give a folder or prefix that is empty",
        store.location
    ))
}

fn require_empty(store: &Store) -> Result<()> {
    // What a first run leaves if it is cut off before its first commit, and what a new disk has.
    const HARMLESS: [&str; 3] = [paths::COMMITS, "conditional-put-check", "lost+found"];
    let (root, commits) = (store.list("")?, store.list(paths::COMMITS)?);
    let root = root.iter().filter(|it| !HARMLESS.contains(&&*it.name));
    let commits = commits
        .iter()
        .filter(|it| paths::staged_commit_id(&it.name).is_none());
    match root.chain(commits).map(|it| &it.name).min() {
        Some(name) => Err(refusal(store, &format!("it holds {name}"))),
        None => Ok(()),
    }
}

fn require_copy_of(source: &Commit, state: (i64, u64), copy: &Draft) -> Result<Mark> {
    let (theirs, ours) = (&source.catalog, &copy.catalog);
    let is_same_database = |mark: &Mark| match mark.source {
        0 if mark.state.is_none() => true,
        0 => ours
            .tables
            .iter()
            .any(|it| theirs.tables.contains_key(it.0)),
        id => id == theirs.id,
    };
    let cause = match Mark::of(ours) {
        None => "it holds a database that is not a backup",
        Some(mark) if !is_same_database(&mark) => "it holds the backup of another database",
        Some(mark) if mark.digest != digest(ours) => "it has been written since the last backup",
        Some(mark) if mark.state > Some(state) => "it holds a later state of this database",
        Some(mark) => return Ok(mark),
    };
    Err(refusal(&copy.workspace.store, cause))
}
