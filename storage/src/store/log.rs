//! The sequence of commits: finding the newest, and publishing the next.
//!
//! This file alone decides the order in which things become durable.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::cache::Key;
use super::{Pin, Store};
use crate::error::Detail;
use crate::error::Mention;
use crate::format::commit::{Commit, Hint};
use crate::format::envelope;
use crate::format::packed::Packed;
use crate::format::paths::{self, Id, TableId};
use crate::format::snapshot::{Snapshot, SnapshotRef};
use crate::metrics::Request;
use crate::util::{MICROS_PER_SECOND, lock};
use crate::{Error, ErrorKind, Result};

/// Decoded metadata takes about this many times its stored size.
pub(super) const DECODED_GROWTH: usize = 6;
/// How often a create with an unclear answer is tried, and how often a reader lets VACUUM
/// overtake it.
const TRIES: u32 = 8;
/// On an object store, the hint is written by one commit in this many, and by the first in each
/// period.
const COMMITS_PER_HINT: u64 = 256;
const HINT_PERIOD_US: i64 = 3600 * MICROS_PER_SECOND;

/// For this long after a search, the commits since are few enough to list without the hint.
const FEW_COMMITS_US: i64 = 10 * MICROS_PER_SECOND;
/// For this long after a search that met no other writer, a commit takes it that there is none.
const ALONE_US: i64 = MICROS_PER_SECOND;

/// The last search for the newest commit. Each request that it spares is a round trip.
#[derive(Clone, Copy)]
pub(super) struct Search {
    began_us: i64,
    met_others: bool,
}

/// The outcome of an attempt to publish a commit.
pub(crate) enum Published {
    Durably,
    /// Another writer took the number.
    Lost,
    /// The commit may exist, so its files must stay.
    Unknown(Error),
}

/// Where a search for the newest commit ended.
struct Found {
    /// The commit, or the number of one that should exist and does not.
    head: Result<Arc<Commit>, u64>,
    /// A commit that does not follow from the one before it.
    unrelated: Option<u64>,
}

enum Sync<'a> {
    File(&'a str),
    Folder(&'a str),
}

impl Store {
    /// The newest commit, held against this process's VACUUM.
    pub fn pin_latest(&self) -> Result<(Arc<Commit>, Pin)> {
        // Pinning first leaves no moment in which VACUUM could overlook this reader.
        let _earlier = self.pin_known_head();
        let head = self.latest()?;
        let pin = self.pins.pin(head.number);
        Ok((head, pin))
    }

    pub fn pin_known_head(&self) -> (Option<Arc<Commit>>, Pin) {
        let head = lock(&self.head);
        (
            head.clone(),
            self.pins.pin(head.as_ref().map_or(0, |head| head.number)),
        )
    }

    /// The newest commit that this process has seen, without asking the store.
    pub fn known_head(&self) -> Option<Arc<Commit>> {
        lock(&self.head).clone()
    }

    /// The last search, if it was on an object store and began less than `period_us` ago.
    fn search_within(&self, period_us: i64) -> Option<Search> {
        let search = lock(&self.last_search).filter(|_| self.backend.is_remote())?;
        let age_us = self.clock.now_us().saturating_sub(search.began_us);
        (0..period_us).contains(&age_us).then_some(search)
    }

    /// What is most likely the newest commit. Whoever builds on another one loses the race.
    pub fn likely_latest(&self) -> Result<Arc<Commit>> {
        let is_alone = self
            .search_within(ALONE_US)
            .is_some_and(|it| !it.met_others);
        match self.known_head().filter(|_| is_alone) {
            Some(known) => Ok(known),
            None => self.latest(),
        }
    }

    pub fn latest(&self) -> Result<Arc<Commit>> {
        let (known, began_us) = (self.known_head(), self.clock.now_us());
        let head = self.find_latest(known.clone())?;
        let met_others = known.is_some_and(|known| known.number < head.number);
        *lock(&self.last_search) = Some(Search {
            began_us,
            met_others,
        });
        Ok(head)
    }

    fn find_latest(&self, known: Option<Arc<Commit>>) -> Result<Arc<Commit>> {
        let hint = match self.search_within(FEW_COMMITS_US) {
            Some(_) => None,
            None => self.read_hint()?,
        };
        let mut start = match (hint, &known) {
            (Some(hint), _) => {
                self.durable_commit.fetch_max(hint, Relaxed);
                hint
            }
            (None, Some(known)) => known.number,
            // The search lists all that follows its start.
            (None, None) if self.backend.is_remote() => 0,
            (None, None) => self.greatest_number(paths::COMMITS)?,
        };
        for _ in 0..TRIES {
            let known = known.as_ref().filter(|known| known.number >= start);
            let found = match self.backend.is_remote() {
                true => self.find_by_listing(start, known)?,
                false => self.find_by_reading(start, known)?,
            };
            // Below the floor a gap does not mean the end, and a commit may be a stray one.
            let floor = self.floor()?;
            if let Some(number) = found.unrelated.filter(|&number| number > floor) {
                let path = self.full_path(&paths::commit(number));
                let cause = "it does not follow from the commit before it";
                return Err(Error::damaged(&path, cause));
            }
            match found.head {
                Ok(head) if head.number >= floor => match self.attach_layers(&head) {
                    Err(error) if error.kind() == ErrorKind::Expired => {}
                    attached => return attached.map(|()| self.advance_head(head)),
                },
                Err(number) if number >= floor => return Err(self.missing_commit(number)),
                _ => start = floor,
            }
        }
        Err(self.expired())
    }

    /// Reads forward from `known`, or else from `start`, until a number is missing.
    fn find_by_reading(&self, start: u64, known: Option<&Arc<Commit>>) -> Result<Found> {
        let mut found = Found {
            head: known.cloned().ok_or(start),
            unrelated: None,
        };
        if known.is_none() {
            found.head = self.read_or_genesis(start)?.ok_or(start);
        }
        while let Ok(current) = &found.head
            && let Some(next) = self.read_commit(current.number + 1)?
        {
            if next.descends_from(current) != Some(true) {
                found.unrelated = Some(next.number);
            }
            found.head = Ok(next);
        }
        Ok(found)
    }

    /// Lists the commits after `known`, or else after `start`, and reads the last.
    fn find_by_listing(&self, start: u64, known: Option<&Arc<Commit>>) -> Result<Found> {
        let start = known.map_or(start, |known| known.number);
        self.metrics.count_request(Request::List);
        let listed = (self.backend).list_after(paths::COMMITS, &paths::commit(start))?;
        let numbers = listed.iter().filter_map(|file| paths::number(&file.name));
        let newest = numbers.fold(start, u64::max);
        let head = match known.filter(|known| known.number == newest) {
            Some(known) => Some(known.clone()),
            None => self.read_or_genesis(newest)?,
        };
        let mut descends = Some(true);
        if let Some(head) = head.as_ref().filter(|_| newest > start) {
            // A known commit proves descent without a request. If it fails to, it may be a stray.
            descends = known.and_then(|known| head.descends_from(known));
            if descends != Some(true) {
                let before = self.read_or_genesis(newest - 1)?;
                descends = before.and_then(|before| head.descends_from(&before));
            }
        }
        Ok(Found {
            head: head.ok_or(newest),
            unrelated: (descends == Some(false)).then_some(newest),
        })
    }

    fn read_or_genesis(&self, number: u64) -> Result<Option<Arc<Commit>>> {
        match number {
            0 => Ok(Some(Arc::new(Commit::genesis()))),
            _ => self.read_commit(number),
        }
    }

    fn advance_head(&self, commit: Arc<Commit>) -> Arc<Commit> {
        let mut head = lock(&self.head);
        if let Some(newer) = head.as_ref().filter(|head| head.number >= commit.number) {
            return newer.clone();
        }
        let before = head.replace(commit.clone());
        drop(head);
        if let Some(before) = before {
            self.sweep_cache_if_due(before.number, commit.number);
        }
        commit
    }

    /// The hint is overwritten in place and never synced, so a torn one is ignored.
    fn read_hint(&self) -> Result<Option<u64>> {
        let Some(bytes) = self.read(paths::HINT, None)? else {
            return Ok(None);
        };
        match envelope::decode::<Hint>(&self.full_path(paths::HINT), &bytes) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            decoded => decoded.map(|hint| Some(hint.number())),
        }
    }

    /// The number below which VACUUM may have deleted commits.
    pub fn floor(&self) -> Result<u64> {
        self.greatest_number(paths::FLOORS)
    }

    fn greatest_number(&self, folder: &str) -> Result<u64> {
        let listed = self.list(folder)?;
        if folder == paths::FLOORS {
            self.turns.observe(&listed);
        }
        Ok(listed
            .iter()
            .filter_map(|file| paths::number(&file.name))
            .max()
            .unwrap_or(0))
    }

    fn read_commit(&self, number: u64) -> Result<Option<Arc<Commit>>> {
        let path = paths::commit(number);
        let Some(bytes) = self.read(&path, None)? else {
            return Ok(None);
        };
        let path = self.full_path(&path);
        let commit = Arc::new(envelope::decode::<Commit>(&path, &bytes)?);
        if commit.number != number {
            return Err(Error::damaged(
                &path,
                format!("it holds commit {}", commit.number),
            ));
        }
        self.remember_commit(&commit, bytes.len());
        Ok(Some(commit))
    }

    fn remember_commit(&self, commit: &Arc<Commit>, file_bytes: usize) {
        // Much of a large snapshot is inline blocks and checksums, which decoding does not grow.
        let snapshots: usize = commit.packed.iter().map(Packed::encoded_bytes).sum();
        let bytes = file_bytes * DECODED_GROWTH + snapshots * DECODED_GROWTH / 2;
        self.remember(Key::Commit(commit.number), commit, bytes);
    }

    /// A commit that history refers to. Below the floor its catalog may have expired.
    pub fn commit(&self, number: u64) -> Result<Arc<Commit>> {
        let commit = self.carrier(number)?;
        self.attach_layers(&commit)?;
        Ok(commit)
    }

    /// A commit, for the snapshots that it carries. Its catalog may lack tables.
    pub fn carrier(&self, number: u64) -> Result<Arc<Commit>> {
        if let Some(commit) = self.cached(&Key::Commit(number)) {
            return Ok(commit);
        }
        if let Some(commit) = self.read_commit(number)? {
            return Ok(commit);
        }
        let is_past = number < self.floor()?;
        let head = self.latest()?;
        if is_past
            && head
                .catalog
                .tables
                .values()
                .all(|table| table.oldest != number)
        {
            return Err(self.expired());
        }
        Err(self.missing_commit(number))
    }

    /// A snapshot, and the time of its commit.
    pub fn snapshot(&self, table: TableId, at: SnapshotRef) -> Result<(Arc<Snapshot>, i64)> {
        let commit = self.carrier(at.commit)?;
        // A stray commit's snapshot may name a base that is gone, so the id is compared first.
        let is_stray = |packed: &Packed| packed.table == table && packed.id != at.id;
        let carried = match commit.packed.iter().any(is_stray) {
            true => None,
            false => self.carried(&commit, table)?,
        };
        match carried {
            Some(snapshot) if snapshot.id == at.id => Ok((snapshot, commit.time_us)),
            _ if at.commit < self.floor()? => Err(self.expired()),
            // Erasure takes expired snapshots out of the commits that stay.
            _ if (self.latest()?.catalog.tables.get(&table))
                .is_none_or(|it| at.commit < it.oldest) =>
            {
                Err(self.expired())
            }
            _ => {
                let path = self.full_path(&paths::commit(at.commit));
                Err(Error::damaged(
                    &path,
                    format!("it lacks snapshot {}", at.id),
                ))
            }
        }
    }

    /// The snapshot of `table` in a commit that its record names.
    pub fn snapshot_in(&self, table: TableId, number: u64) -> Result<Arc<Snapshot>> {
        let snapshot = self.carried(&*self.carrier(number)?, table)?;
        snapshot.ok_or_else(|| self.expired())
    }

    /// Durably writes a commit again if `change` says that it changed it, and says whether it did.
    /// The commit keeps its id, and must lose nothing that retained history needs.
    pub fn amend_commit(&self, number: u64, change: impl Fn(&mut Commit) -> bool) -> Result<bool> {
        let path = paths::commit(number);
        let Some(bytes) = self.read(&path, None)? else {
            return Ok(false);
        };
        let mut commit: Commit = envelope::decode(&self.full_path(&path), &bytes)?;
        if !change(&mut commit) {
            return Ok(false);
        }
        let (id, bytes) = (self.new_id(), envelope::encode(&commit)?);
        let staged = self.stage_file(paths::staged_commit(id), bytes.into());
        if let Err(error) = staged.and_then(|staged| staged.replace(&path)) {
            let was_orphan = id.time_us() < self.latest()?.catalog.orphans_before_us;
            return Err(if was_orphan { self.expired() } else { error });
        }
        self.forget(&Key::Commit(number));
        self.sync_commits().map(|()| true)
    }

    fn missing_commit(&self, number: u64) -> Error {
        self.missing(&paths::commit(number))
    }

    pub(super) fn missing(&self, path: &str) -> Error {
        let message = format!("the file {} is missing", self.full_path(path));
        Error::new(ErrorKind::Damaged, message)
            .with_mention(Mention::RestoreAdvice, ": restore it from a backup")
    }

    pub fn expired(&self) -> Error {
        Error::new(
            ErrorKind::Expired,
            format!(
                "VACUUM has removed the snapshot that this statement was reading in {}: run the \
                 statement again, or let VACUUM retain more hours",
                self.location
            ),
        )
    }

    /// Makes `files` durable, and then `commit`, unless its number is taken.
    ///
    /// An error means that the commit was not created.
    pub(super) fn publish(&self, mut commit: Commit, files: &[String]) -> Result<Published> {
        let Some((layer, bytes)) = self.pack_catalog(&mut commit)? else {
            return self.publish_packed(commit, files);
        };
        let (number, files) = (
            commit.number,
            [files, std::slice::from_ref(&layer)].concat(),
        );
        let written = self.write(&layer, bytes.into());
        let published = match written.and_then(|()| self.publish_packed(commit, &files)) {
            // VACUUM takes the layer of a writer whose number is long gone.
            Err(_) if self.floor().is_ok_and(|floor| floor >= number) => Ok(Published::Lost),
            published => published,
        };
        if let Ok(Published::Lost) | Err(_) = published {
            // What cannot be deleted now is left to VACUUM.
            let _ = self.delete(&layer);
        }
        published
    }

    fn publish_packed(&self, commit: Commit, files: &[String]) -> Result<Published> {
        let (path, staged) = (
            paths::commit(commit.number),
            paths::staged_commit(commit.id),
        );
        let bytes = Bytes::from(envelope::encode(&commit)?);
        let created = self
            .stage(&staged, bytes.clone(), files, commit.number - 1)
            .and_then(|()| self.create_once(commit.id, &path, &staged, &bytes));
        if !self.backend.is_remote() {
            let _ = self.delete(&staged);
        }
        match created? {
            Ok(true) => {}
            Ok(false) => return Ok(Published::Lost),
            Err(error) if self.never_existed(commit.number) => return Err(error),
            Err(error) => return Ok(Published::Unknown(error)),
        }
        match self
            .sync_commits()
            .and_then(|()| self.is_in_history(&commit))
        {
            Ok(true) => {}
            // The stray file is harmless below the floor, and the next VACUUM removes it.
            Ok(false) => return Ok(Published::Lost),
            Err(error) => return Ok(Published::Unknown(error)),
        }
        let (number, commit) = (commit.number, Arc::new(commit));
        self.remember_commit(&commit, bytes.len());
        let is_hint_due = self.is_hint_due(&commit);
        self.durable_commit.fetch_max(number, Relaxed);
        self.advance_head(commit);
        // Readers look past the hint, so the commit stands without it.
        if is_hint_due {
            let _ = self.write_number(paths::HINT, number);
        }
        Ok(Published::Durably)
    }

    /// An object store may keep every version of the hint, and lists what follows it in one request.
    fn is_hint_due(&self, commit: &Commit) -> bool {
        let period = |commit: &Commit| commit.time_us / HINT_PERIOD_US;
        !self.backend.is_remote()
            || commit.number.is_multiple_of(COMMITS_PER_HINT)
            || (self.known_head()).is_none_or(|before| period(&before) != period(commit))
    }

    /// Syncs, side by side, all that must be durable before the commit gets its name.
    fn stage(&self, staged: &str, bytes: Bytes, files: &[String], base: u64) -> Result<()> {
        if self.backend.is_remote() {
            return self.backend.check_writable();
        }
        self.write(staged, bytes)?;
        let mut folders: BTreeSet<_> = files.iter().map(|file| parent(file)).collect();
        // Else a loss of power could keep this commit and drop the one that it builds on.
        if base > self.durable_commit.load(Relaxed) {
            folders.insert(paths::COMMITS);
        }
        let files = files.iter().map(String::as_str).chain([staged]);
        self.sync(files, folders, paths::COMMITS)
    }

    /// Syncs `files` and `folders`, and the entries that lead to those folders and to `reached`.
    pub(super) fn sync<'a>(
        &self,
        files: impl Iterator<Item = &'a str>,
        mut folders: BTreeSet<&'a str>,
        reached: &'a str,
    ) -> Result<()> {
        let mut unsynced = Vec::new();
        {
            let durable = lock(&self.durable_folders);
            for mut folder in folders.iter().copied().chain([reached]) {
                while !folder.is_empty() && !durable.contains(folder) {
                    unsynced.push(folder);
                    folder = parent(folder);
                }
            }
        }
        folders.extend(unsynced.iter().map(|folder| parent(folder)));
        let syncs = files
            .map(Sync::File)
            .chain(folders.into_iter().map(Sync::Folder));
        self.sync_pool.map(syncs, |sync| {
            self.metrics.count_request(Request::Sync);
            match sync {
                Sync::File(path) => self.backend.sync_file(path),
                Sync::Folder(path) => self.backend.sync_folder(path),
            }
        })?;
        lock(&self.durable_folders).extend(unsynced.into_iter().map(String::from));
        Ok(())
    }

    /// Makes files durable that a commit of another process will name.
    pub(super) fn sync_files(&self, files: &[String]) -> Result<()> {
        if self.backend.is_remote() {
            return Ok(());
        }
        let folders = files.iter().map(|file| parent(file)).collect();
        self.sync(files.iter().map(String::as_str), folders, "")
    }

    /// Makes the commits seen so far durable, whoever wrote them.
    pub fn sync_commits(&self) -> Result<()> {
        if self.backend.is_remote() {
            return Ok(());
        }
        self.metrics.count_request(Request::Sync);
        self.backend.sync_folder(paths::COMMITS)
    }

    /// A create can take effect and lose its answer, and a retry then collides with its own
    /// success. So anything but a clear yes is decided by reading the file back.
    ///
    /// The outer error means that the file was not created, and the inner one that this is unknown.
    fn create_once(&self, id: Id, path: &str, staged: &str, bytes: &Bytes) -> Result<Result<bool>> {
        // Erasure may have amended it meanwhile.
        let is_ours = |stored: &Bytes| {
            stored == bytes || envelope::decode::<Commit>(path, stored).is_ok_and(|it| it.id == id)
        };
        let mut unclear: Option<Error> = None;
        for attempt in 0..TRIES {
            self.metrics.count_request(Request::Write);
            match self.backend.create(path, staged, bytes.clone()) {
                Ok(true) => return Ok(Ok(true)),
                Ok(false) if unclear.is_none() && !self.backend.is_remote() => {
                    return Ok(Ok(false));
                }
                Ok(false) => {}
                Err(error) if attempt == 0 && error.detail() == Some(Detail::Refused) => {
                    return Err(error);
                }
                Err(error) => unclear = Some(error),
            }
            match self.read(path, None) {
                Ok(Some(stored)) if is_ours(&stored) => return Ok(Ok(true)),
                // Once VACUUM has freed the number, other bytes under it prove nothing, and
                // `is_in_history` decides.
                Ok(Some(_)) => return Ok(self.floor().map(|floor| *path < *paths::commit(floor))),
                Ok(None) => {}
                Err(error) => unclear = Some(error),
            }
            self.clock.sleep(self.backoff(attempt).unwrap_or_default());
        }
        Ok(Err(unclear.unwrap_or_else(|| self.missing(path))))
    }

    /// Only a disk can prove this: a request to an object store may still be on its way.
    fn never_existed(&self, number: u64) -> bool {
        !self.backend.is_remote()
            && matches!(self.read(&paths::commit(number), None), Ok(None))
            && self.floor().is_ok_and(|floor| floor <= number)
    }

    /// A writer that stalled past a VACUUM can create a deleted number, which no reader will see.
    fn is_in_history(&self, commit: &Commit) -> Result<bool> {
        for _ in 0..TRIES {
            let floor = self.floor()?;
            if commit.number > floor {
                return Ok(true);
            }
            let Some(oldest) = self.read_commit(floor)? else {
                continue;
            };
            if self.floor()? > floor {
                continue;
            }
            if oldest.number == commit.number {
                return Ok(oldest.id == commit.id);
            }
            return oldest.descends_from(commit).ok_or_else(|| self.expired());
        }
        Err(self.expired())
    }

    fn write_number(&self, path: &str, number: u64) -> Result<()> {
        self.write(path, envelope::encode(&Hint::new(number))?.into())
    }

    /// Durably announces that commits below `number` may go.
    pub fn raise_floor(&self, number: u64) -> Result<()> {
        let path = paths::floor(number);
        self.write_number(&path, number)?;
        if !self.backend.is_remote() {
            let file = [path.as_str()].into_iter();
            let synced = self.sync(file, [paths::FLOORS].into(), paths::FLOORS);
            // Another VACUUM has replaced this floor with a higher one.
            if synced.is_err() && self.floor()? > number {
                return Err(self.expired());
            }
            synced?;
        }
        let listed = self.list(paths::FLOORS)?;
        let older = listed.iter().filter_map(|file| paths::number(&file.name));
        older
            .filter(|&older| older < number)
            .try_for_each(|older| self.delete(&paths::floor(older)))
    }
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}
