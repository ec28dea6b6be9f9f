//! Adding entries and checkpoints to one table's log, in an order that any crash leaves readable.

use std::sync::Arc;

use super::actions::{Actions, Difference, closing_entry};
use super::checkpoint;
use super::names::LogFile;
use crate::format::commit::TableRecord;
use crate::format::paths::TableId;
use crate::format::snapshot::{Phase, Publication, Snapshot};
use crate::store::{Staged, Store, TableFiles, Workspace};
use crate::{Error, ErrorKind, Result};

/// A log that lacks more entries than this goes on from a checkpoint, and leaves them out.
const MAX_LAG: usize = 64;

#[derive(Clone)]
pub(super) struct DeltaLog {
    pub(super) files: TableFiles,
}

/// An entry that lacks only its name.
pub(super) struct Entry<'a> {
    version: u64,
    staged: Staged<'a>,
}

impl DeltaLog {
    /// `commit` carries the snapshot that will be read.
    pub fn new(workspace: &Arc<Workspace>, table: TableId, commit: u64) -> Self {
        Self {
            files: TableFiles::new(workspace, table, commit),
        }
    }

    pub(super) fn store(&self) -> &Store {
        self.files.store()
    }

    pub(super) fn path(&self, file: LogFile) -> String {
        file.path(self.files.table)
    }

    pub(super) fn has(&self, version: u64) -> Result<bool> {
        self.store().exists(&self.path(LogFile::Entry(version)))
    }

    /// The entry of a snapshot that is being committed; `None` unless the log ends just below it.
    pub(super) fn stage_next(
        &self,
        snapshot: &Snapshot,
        time_us: i64,
    ) -> Result<Option<Entry<'_>>> {
        let publication = publication_of(snapshot)?;
        let is_next = publication.phase == Phase::On
            && publication.version > publication.first_version
            && self.has(publication.version - 1)?;
        if !is_next {
            return Ok(None);
        }
        let before = self.before(snapshot)?.map(|(before, _)| before);
        self.stage_entry(before.as_deref(), snapshot, time_us)
            .map(Some)
    }

    pub(super) fn add(&self, entry: Entry<'_>) -> Result<()> {
        let path = self.path(LogFile::Entry(entry.version));
        let is_new = entry.staged.name(&path)?;
        self.store().metrics.delta().versions.inc_by(is_new.into());
        Ok(())
    }

    /// Makes the log say what the table's current snapshot does, or removes it if that wants none.
    pub(super) fn catch_up(&self, record: &TableRecord) -> Result<()> {
        let store = self.store();
        let Some(publication) = record.publication else {
            return Ok(());
        };
        if publication.phase != Phase::On {
            return self.end(publication);
        }
        if self.has(publication.version)? {
            return Ok(());
        }
        // A loss of power must not take back a commit that the log shows.
        store.sync_commits()?;
        let mut missing = vec![store.snapshot(self.files.table, record.current)?];
        let (mut before, is_joined) = loop {
            let oldest = &missing[missing.len() - 1].0;
            let version = publication_of(oldest)?.version;
            let before = match self.before(oldest) {
                Err(error) if error.kind() == ErrorKind::Expired => None,
                before => before?,
            };
            match before {
                None => break (None, version == 0),
                Some((before, _)) if self.has(version - 1)? => break (Some(before), true),
                Some(_) if missing.len() == MAX_LAG => {
                    missing.truncate(2);
                    break (missing.pop().map(|(before, _)| before), false);
                }
                Some(before) => missing.push(before),
            }
        };
        for (position, (snapshot, time_us)) in missing.into_iter().rev().enumerate() {
            // An entry tells later writers that all is well up to it, so its start comes first.
            let restarts = position == 0 && !is_joined;
            if restarts {
                self.checkpoint(&snapshot)?;
            }
            self.add(self.stage_entry(before.as_deref(), &snapshot, time_us)?)?;
            if !restarts && checkpoint::is_due(&snapshot) {
                self.checkpoint(&snapshot)?;
            }
            before = Some(snapshot);
        }
        Ok(())
    }

    /// Removes the log, but for its closing entry. That one takes the version which a later log skips.
    fn end(&self, publication: Publication) -> Result<()> {
        let version = publication.version.saturating_add(1);
        let closing = publication.is_closed.then_some(LogFile::Entry(version));
        if self.list()?.into_iter().map(|(file, _)| file).eq(closing) {
            return Ok(());
        }
        // A loss of power must not bring back a table whose log is gone.
        self.store().sync_commits()?;
        if publication.is_closed {
            let staged = self.stage(closing_entry()?)?;
            self.add(Entry { version, staged })?;
        }
        self.remove_through(publication.version)
    }

    /// The snapshot of the version before, and its time; `None` where the log begins.
    fn before(&self, snapshot: &Snapshot) -> Result<Option<(Arc<Snapshot>, i64)>> {
        let publication = publication_of(snapshot)?;
        let previous = snapshot
            .previous
            .filter(|_| publication.version > publication.first_version);
        previous
            .map(|previous| self.store().snapshot(snapshot.table, previous))
            .transpose()
    }

    fn stage_entry(
        &self,
        before: Option<&Snapshot>,
        after: &Snapshot,
        time_us: i64,
    ) -> Result<Entry<'_>> {
        let publication = publication_of(after)?;
        let difference = Difference::between(&self.files, before, after)?;
        let text = Actions::new(after, publication).entry(before, &difference, time_us)?;
        Ok(Entry {
            version: publication.version,
            staged: self.stage(text)?,
        })
    }

    /// Also makes the names that the log has so far durable.
    fn stage(&self, bytes: Vec<u8>) -> Result<Staged<'_>> {
        let path = self.path(LogFile::Staged(self.store().new_id()));
        self.store().stage_file(path, bytes.into())
    }

    /// Writes the whole state at `snapshot`, and points readers at it.
    pub(super) fn checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        let (version, actions) = self.write_checkpoint(snapshot)?;
        let pointer = format!("{{\"version\":{version},\"size\":{actions}}}\n");
        self.stage(pointer.into_bytes())?
            .replace(&self.path(LogFile::LastCheckpoint))
    }

    /// Gives the version, and the number of actions.
    pub(super) fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<(u64, usize)> {
        let publication = publication_of(snapshot)?;
        let blocks = Difference::between(&self.files, None, snapshot)?.added;
        let (bytes, actions) = checkpoint::encode(&Actions::new(snapshot, publication), &blocks)?;
        let path = self.path(LogFile::Checkpoint(publication.version));
        let is_new = self.stage(bytes)?.name(&path)?;
        let counters = self.store().metrics.delta();
        counters.checkpoints.inc_by(is_new.into());
        Ok((publication.version, actions))
    }
}

fn publication_of(snapshot: &Snapshot) -> Result<Publication> {
    let missing = || Error::internal("a snapshot of a published table has no Delta version");
    snapshot.publication.ok_or_else(missing)
}
