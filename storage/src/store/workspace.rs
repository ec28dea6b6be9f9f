//! The files that a transaction has written and not yet committed.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::log::Published;
use super::{Pin, SpillFile, Store};
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableFile, TableId};
use crate::util::{MICROS_PER_DAY, lock};
use crate::{Error, ErrorKind, Result};

/// Fewer blocks are synced side by side with their commit, in the same time.
const MANY_BLOCKS: usize = 4;

/// Keeps a transaction's starting point from VACUUM. When dropped, it deletes the files that no
/// commit took.
pub(crate) struct Workspace {
    pub store: Arc<Store>,
    /// Whether the transaction may write databases that have an owner.
    pub acts_as_owner: AtomicBool,
    /// Whether it may take a materialized view for the table behind it.
    pub opens_view_tables: AtomicBool,
    /// With whether each is durable yet.
    files: Mutex<BTreeMap<(TableId, TableFile), bool>>,
    /// The memory that finished writes keep, to be redone after a lost race.
    kept_bytes: AtomicU64,
    /// Where they keep the rest. One file serves all, since there may be thousands.
    spill: Mutex<Option<Arc<SpillFile>>>,
    /// When the oldest file was made that another process left for this commit.
    oldest_foreign_us: Mutex<Option<i64>>,
    _pin: Pin,
}

impl Workspace {
    /// VACUUM spares files that no commit names for this long, and no commit brings older ones.
    pub const GRACE_US: i64 = MICROS_PER_DAY;

    pub fn new(store: Arc<Store>, pin: Pin) -> Arc<Self> {
        Arc::new(Self {
            store,
            acts_as_owner: AtomicBool::new(false),
            opens_view_tables: AtomicBool::new(false),
            files: Mutex::default(),
            kept_bytes: AtomicU64::new(0),
            spill: Mutex::default(),
            oldest_foreign_us: Mutex::default(),
            _pin: pin,
        })
    }

    /// Whether a finished write may keep this much in memory. The first always may.
    pub fn may_keep(&self, bytes: u64) -> bool {
        let earlier = self.kept_bytes.fetch_add(bytes, Relaxed);
        earlier == 0 || earlier + bytes <= self.store.memory_limit / 16
    }

    pub fn spill_file(&self) -> Result<Arc<SpillFile>> {
        let file = &mut *lock(&self.spill);
        Ok(match file {
            Some(file) => file.clone(),
            None => file.insert(Arc::new(SpillFile::new(&self.store)?)).clone(),
        })
    }

    pub(super) fn write(&self, table: TableId, file: TableFile, bytes: Bytes) -> Result<()> {
        // Noted first, so that a file cut short by a full disk is removed too.
        lock(&self.files).insert((table, file), false);
        self.store.write(&file.path(table), bytes)
    }

    /// Syncs the blocks written so far, if they are many, so that the commit need not while others
    /// wait for it. Says whether they were.
    pub fn sync_if_large(&self) -> Result<bool> {
        let mut blocks = lock(&self.files).clone();
        blocks.retain(|(_, file), is_synced| matches!(file, TableFile::Block(_)) && !*is_synced);
        let oldest_us = blocks.keys().map(|(_, file)| file.id().time_us()).min();
        let Some(oldest_us) = oldest_us.filter(|_| blocks.len() >= MANY_BLOCKS) else {
            return Ok(false);
        };
        let paths = blocks.keys().map(|(table, file)| file.path(*table));
        let synced = self.store.sync_files(&paths.collect::<Vec<_>>());
        synced.map_err(|error| self.explain(error, oldest_us, 0, blocks.keys().copied()))?;
        lock(&self.files).extend(blocks.into_keys().map(|key| (key, true)));
        Ok(true)
    }

    /// The cause of a failure to sync `files`, if it is that VACUUM took them. They were written from
    /// `oldest_us` on, for the commit `number`.
    fn explain(
        &self,
        error: Error,
        oldest_us: i64,
        number: u64,
        mut files: impl Iterator<Item = (TableId, TableFile)>,
    ) -> Error {
        if oldest_us < self.store.clock.now_us() - Self::GRACE_US {
            return prepared_too_long_ago();
        }
        let Ok(head) = self.store.latest() else {
            return error;
        };
        if oldest_us < head.catalog.orphans_before_us {
            return prepared_too_long_ago();
        }
        let is_gone = |(table, _)| !head.catalog.tables.contains_key(&table);
        match head.number >= number && files.any(is_gone) {
            true => Error::conflict_because("another writer dropped a table meanwhile"),
            false => error,
        }
    }

    /// Syncs the files written so far, and leaves them for a commit of another process.
    pub fn sync_and_release(&self) -> Result<()> {
        let mut files = lock(&self.files);
        let paths = files.keys().map(|(table, file)| file.path(*table));
        self.store.sync_files(&paths.collect::<Vec<_>>())?;
        files.clear();
        Ok(())
    }

    /// Notes files that another process has left. Like our own, they must not get too old.
    pub fn note_foreign_files(&self, files: impl Iterator<Item = Id>) -> Result<()> {
        let mut oldest_us = lock(&self.oldest_foreign_us);
        *oldest_us = files.map(Id::time_us).chain(*oldest_us).min();
        match *oldest_us {
            Some(time_us) if time_us < self.store.clock.now_us() - Self::GRACE_US => {
                Err(prepared_too_long_ago())
            }
            _ => Ok(()),
        }
    }

    /// Publishes `commit` with the files that it uses; `false` if another writer took its number.
    pub fn publish(
        &self,
        mut commit: Commit,
        mut used: HashSet<(TableId, TableFile)>,
    ) -> Result<bool> {
        self.pack_snapshots(&mut commit, &mut used)?;
        let made_us = used.iter().map(|(_, file)| file.id().time_us());
        let oldest_us = made_us.chain(*lock(&self.oldest_foreign_us)).min();
        let is_older_than = |time_us| oldest_us.is_some_and(|oldest_us| oldest_us < time_us);
        if is_older_than(commit.catalog.orphans_before_us)
            || is_older_than(commit.time_us - Self::GRACE_US)
        {
            return Err(prepared_too_long_ago());
        }
        let unsynced: Vec<_> = {
            let files = lock(&self.files);
            let unsynced = files
                .iter()
                .filter(|&(key, &synced)| !synced && used.contains(key));
            unsynced
                .map(|((table, file), _)| file.path(*table))
                .collect()
        };
        let (number, staged_us) = (commit.number, oldest_us.unwrap_or(commit.id.time_us()));
        // A writer that stalls just here may find, when it syncs, that VACUUM took its files.
        let explain = |error| self.explain(error, staged_us, number, used.iter().copied());
        let published = self.store.publish(commit, &unsynced).map_err(explain)?;
        let mut files = lock(&self.files);
        if let Published::Lost = published {
            files.extend(used.into_iter().map(|key| (key, true)));
            return Ok(false);
        }
        files.retain(|key, _| !used.contains(key));
        match published {
            Published::Unknown(error) => Err(Error::new(
                ErrorKind::Io,
                format!(
                    "the commit may or may not have taken effect, and is whole if it did; check \
                     before you repeat it. The cause: {error}"
                ),
            )),
            _ => Ok(true),
        }
    }

    /// A file of our own that is missing is no damage if VACUUM was free to take it.
    pub(super) fn explain_loss(&self, table: TableId, file: TableFile, error: Error) -> Error {
        let head = self.store.known_head();
        let was_orphan = head.is_some_and(|it| file.id().time_us() < it.catalog.orphans_before_us);
        let is_own = lock(&self.files).contains_key(&(table, file));
        match error.kind() {
            ErrorKind::Damaged if was_orphan && is_own => prepared_too_long_ago(),
            _ => error,
        }
    }

    /// The files written so far that no commit has taken.
    pub(super) fn own_files(&self) -> HashSet<(TableId, TableFile)> {
        lock(&self.files).keys().copied().collect()
    }
}

fn prepared_too_long_ago() -> Error {
    Error::new(
        ErrorKind::Expired,
        "this write was prepared more than a day before its commit, or before a VACUUM with FORCE, \
         so its files may be gone: run it again, and check this machine's clock",
    )
}

impl Drop for Workspace {
    fn drop(&mut self) {
        for (table, file) in lock(&self.files).keys() {
            // What cannot be deleted now is left to VACUUM.
            let _ = self.store.delete(&file.path(*table));
        }
    }
}
