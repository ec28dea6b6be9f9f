//! Removing the part of a log whose history VACUUM gives up, or all of it.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;

use super::DeltaLog;
use super::checkpoint::MIN_INTERVAL;
use super::names::{self, LogFile};
use crate::Result;
use crate::format::commit::{Catalog, TableRecord};
use crate::format::paths::TableId;
use crate::format::snapshot::{Phase, Snapshot};
use crate::store::Workspace;

/// How many files are deleted side by side.
const DELETES_AT_ONCE: usize = 64;

/// The files of one log that may go.
pub(crate) struct Trim {
    log: DeltaLog,
    /// With their sizes.
    garbage: Vec<(LogFile, u64)>,
    /// The oldest version that stays, which needs a checkpoint first.
    new_start: Option<Arc<Snapshot>>,
    newest_checkpoint: Option<u64>,
}

impl Trim {
    /// What the history in `catalog` no longer needs.
    pub fn plan(workspace: &Arc<Workspace>, table: TableId, catalog: &Catalog) -> Result<Self> {
        let (store, record) = (&workspace.store, catalog.tables.get(&table));
        let log = DeltaLog::new(workspace, table, record.map_or(0, |record| record.oldest));
        let mut listed = log.list()?;
        let checkpoints = listed.iter().filter_map(|(file, _)| match file {
            LogFile::Checkpoint(version) => Some(*version),
            _ => None,
        });
        let (newest_checkpoint, mut new_start) = (checkpoints.max(), None);
        let keep_from = match record {
            // A log is younger than its table's first commit, so this tells purged from new.
            None if store.latest()?.catalog.tables.contains_key(&table) => 0,
            None => u64::MAX,
            Some(record) => match record.publication {
                Some(now) if now.phase == Phase::On => {
                    let oldest = store.carried(&*store.carrier(record.oldest)?, table)?;
                    let oldest = oldest.ok_or_else(|| store.expired())?;
                    let then = oldest.publication.map_or(0, |then| then.version);
                    new_start = (then > now.first_version).then_some(oldest);
                    then.max(now.first_version)
                }
                _ => 0,
            },
        };
        listed.retain(|(file, _)| match file {
            LogFile::Entry(version) | LogFile::Checkpoint(version) => *version < keep_from,
            LogFile::LastCheckpoint => keep_from == u64::MAX,
            LogFile::Staged(id) => id.time_us() < catalog.orphans_before_us,
        });
        let loses_versions = listed.iter().any(|(file, _)| file.version().is_some());
        Ok(Self {
            log,
            garbage: listed,
            new_start: new_start.filter(|_| loses_versions),
            newest_checkpoint,
        })
    }

    /// The same without a listing, for a table whose oldest snapshot was in the commit `earlier`.
    /// `None` if it has no log, or loses none of it.
    pub fn between(
        workspace: &Arc<Workspace>,
        table: TableId,
        earlier: u64,
        record: &TableRecord,
    ) -> Result<Option<Self>> {
        let Some(now) = record.publication.filter(|now| now.phase == Phase::On) else {
            return Ok(None);
        };
        let store = &workspace.store;
        let version = |commit| -> Result<u64> {
            let carrier = store.carrier(commit)?;
            let carried = carrier.publications().find(|it| it.0 == table);
            let then = carried.ok_or_else(|| store.expired())?.1;
            Ok(then.map_or(0, |then| then.version).max(now.first_version))
        };
        let versions = version(earlier)?..version(record.oldest)?;
        if versions.is_empty() {
            return Ok(None);
        }
        let log = DeltaLog::new(workspace, table, record.oldest);
        let pointer = store.read_unchecked(&log.path(LogFile::LastCheckpoint))?;
        let pointer = pointer.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let newest_checkpoint = pointer.and_then(|pointer| pointer["version"].as_u64());
        let checkpoints = versions.clone().filter(|&version| {
            version == versions.start
                || version.is_multiple_of(MIN_INTERVAL)
                || Some(version) == newest_checkpoint
        });
        let entries = versions.clone().map(LogFile::Entry);
        let files = entries.chain(checkpoints.map(LogFile::Checkpoint));
        Ok(Some(Self {
            garbage: files.map(|file| (file, 0)).collect(),
            new_start: Some(store.snapshot_in(table, record.oldest)?),
            newest_checkpoint,
            log,
        }))
    }

    pub fn table(&self) -> TableId {
        self.log.files.table
    }

    /// Each file's path within the database, and its size.
    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        let garbage = self.garbage.iter();
        garbage.map(|(file, bytes)| (self.log.path(*file), *bytes))
    }

    /// Says whether the files went. If not, the log is longer than it need be, and still right.
    pub fn run(&self) -> bool {
        let files = self.garbage.iter().map(|(file, _)| *file).collect();
        let is_done = self.restart().and_then(|()| self.log.delete(files)).is_ok();
        if !is_done {
            self.log.store().metrics.delta().failures.inc();
        }
        is_done
    }

    fn restart(&self) -> Result<()> {
        let Some(start) = &self.new_start else {
            return Ok(());
        };
        if self.newest_checkpoint > start.publication.map(|start| start.version) {
            self.log.write_checkpoint(start)?;
        } else {
            self.log.checkpoint(start)?;
        }
        let folder = names::folder(start.table);
        self.log.store().sync_names(&folder)
    }
}

impl DeltaLog {
    pub(super) fn list(&self) -> Result<Vec<(LogFile, u64)>> {
        let listed = self.store().list(&names::folder(self.files.table))?;
        let ours = listed
            .iter()
            .filter_map(|file| Some((LogFile::parse(&file.name)?, file.bytes)));
        Ok(ours.collect())
    }

    /// Removes a log that ended at `version`, and spares one that has begun since.
    pub(super) fn remove_through(&self, version: u64) -> Result<()> {
        let mut files: Vec<_> = self.list()?.into_iter().map(|(file, _)| file).collect();
        files.retain(|file| match file.version() {
            Some(other) => other <= version,
            None => *file == LogFile::LastCheckpoint,
        });
        self.delete(files)
    }

    /// Newest first, so that what a crash leaves of a whole log is a state that the table once had.
    fn delete(&self, mut files: Vec<LogFile>) -> Result<()> {
        let store = self.store();
        files.sort_unstable_by_key(|file| Reverse(file.version().unwrap_or(u64::MAX)));
        for group in files.chunks(DELETES_AT_ONCE) {
            store
                .pool
                .map(group, |file| store.delete(&self.path(*file)))?;
        }
        store.delete_empty_folder(&names::folder(self.files.table));
        Ok(())
    }
}
