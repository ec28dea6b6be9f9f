//! Committing, and catching up with writers that got there first.

use std::sync::Arc;
use std::time::Instant;

use super::Transaction;
use super::draft::Draft;
use super::draft::Written;
use crate::format::paths::{Id, TableId};
use crate::store::{Store, files_used_by};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, WriteReport, delta};

impl Transaction {
    /// Publishes all changes as one durable commit, then sees to upkeep.
    ///
    /// Gives the report of each write, in order. After a conflict, begin again. Either way the
    /// transaction is then empty.
    pub fn commit(&self) -> Result<Vec<WriteReport>> {
        match self.take_candidate() {
            Some(candidate) => self.commit_in_group(candidate),
            None => self.commit_and_notify(|| ()),
        }
    }

    /// As [`Self::commit`], and calls `on_durable` before upkeep, for those who wait for the rows.
    pub fn commit_and_notify(&self, on_durable: impl FnOnce()) -> Result<Vec<WriteReport>> {
        let committed = self.commit_without_upkeep()?;
        on_durable();
        Ok(committed.finish(self.store()))
    }

    pub(super) fn commit_without_upkeep(&self) -> Result<Committed> {
        let started = Instant::now();
        let mut draft = self.publish()?;
        if let Some(last) = draft.writes.last_mut() {
            last.report.times.commit = started.elapsed();
        }
        Ok(Committed {
            number: draft.is_changed().then(|| draft.number()),
            writes: draft.writes,
        })
    }

    /// Commits without upkeep, and gives the draft that was published.
    pub(super) fn publish(&self) -> Result<Draft> {
        let published = self.publish_with_retries();
        if published
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Conflict)
        {
            self.store().metrics.commit().conflicts.inc();
        }
        self.reset();
        published
    }

    pub(super) fn reset(&self) {
        let mut state = lock(&self.state);
        state.draft = Draft::new(
            self.workspace.clone(),
            self.store()
                .known_head()
                .unwrap_or(state.draft.base.clone()),
        );
        state.steps.clear();
        state.reads.clear();
    }

    fn publish_with_retries(&self) -> Result<Draft> {
        let store = self.store();
        let mut commit_lock = None;
        let mut attempt = 0;
        loop {
            if self.draft().is_changed() {
                commit_lock.get_or_insert_with(|| lock(&store.commit_lock));
                self.catch_up()?;
            }
            let draft = self.draft();
            if !draft.is_changed() {
                // A write that found nothing to do depends on commits that may not be durable yet.
                if !draft.writes.is_empty() && draft.base.number > 0 {
                    store.sync_commits()?;
                }
                return Ok(draft);
            }
            if let Some(delta_follow_up) = self.try_commit(&draft)? {
                drop(commit_lock);
                delta_follow_up.run(&self.workspace);
                store.metrics.commit().published.inc();
                return Ok(draft);
            }
            self.wait(attempt)?;
            attempt += 1;
        }
    }

    /// Makes `draft` the next commit, durably; `None` if another writer took its number.
    fn try_commit(&self, draft: &Draft) -> Result<Option<delta::FollowUp>> {
        let (workspace, commit) = (&self.workspace, draft.to_commit());
        let logs = delta::LogUpdates::new(workspace, &draft.base, &commit);
        let publish = || {
            let files = files_used_by(workspace, &commit)?;
            workspace.publish(commit, files)
        };
        // Delta entries are written and synced while the commit is, so they add no round of syncs.
        let (has_won, entries) = match logs.is_empty() {
            true => (publish(), delta::StagedEntries::default()),
            false => self.store().beside(publish, || logs.stage()),
        };
        Ok(has_won?.then(|| logs.add(entries)))
    }

    /// Lets the transaction see all commits so far, beside its own writes. After an error it could
    /// not have committed.
    pub fn refresh(&self) -> Result<()> {
        self.catch_up().map(drop)
    }

    /// Moves the transaction onto the newest commit, and says whether that is a newer one.
    pub(super) fn catch_up(&self) -> Result<bool> {
        let mut attempt = 0;
        loop {
            let head = self.store().latest()?;
            let state = self.savepoint();
            if head.number <= state.draft.base.number {
                return Ok(false);
            }
            if !state.steps.is_empty() {
                self.store().metrics.commit().races_lost.inc();
            }
            let before = Draft::new(self.workspace.clone(), state.draft.base.clone());
            let mut draft = Draft::new(self.workspace.clone(), head);
            for (name, table) in &state.reads {
                let is_same = before.table_id(name).ok() == draft.table_id(name).ok()
                    && match (before.record(*table).ok(), draft.record(*table).ok()) {
                        (Some(then), Some(now)) if then.current != now.current => {
                            let then = versions(&before, *table)?;
                            then.is_some() && then == versions(&draft, *table)?
                        }
                        (then, now) => then.is_some() == now.is_some(),
                    };
                if !is_same {
                    return Err(Error::conflict(name));
                }
            }
            let base_number = draft.base.number;
            match state.steps.iter().try_for_each(|step| step(&mut draft)) {
                Ok(()) => {
                    lock(&self.state).draft = draft;
                    return Ok(true);
                }
                Err(error)
                    if error.kind() == ErrorKind::Expired
                        && self.store().latest()?.number > base_number => {}
                Err(error) => return Err(as_conflict(error)),
            }
            self.wait(attempt)?;
            attempt += 1;
        }
    }
}

/// Writes that are durable.
pub(super) struct Committed {
    /// `None` if they changed nothing.
    number: Option<u64>,
    pub writes: Vec<Written>,
}

impl Committed {
    /// Sees to upkeep, and adds the writes to the metrics.
    pub fn finish(self, store: &Arc<Store>) -> Vec<WriteReport> {
        let (Self { number, mut writes }, started) = (self, Instant::now());
        super::background::after(store, &writes);
        if let Some(last) = writes.last_mut() {
            last.report.times.upkeep = started.elapsed();
        }
        for write in writes.iter().filter(|write| write.is_search) {
            store.metrics.record_replace(&write.report);
        }
        let reports = writes.iter().map(|write| (&write.table, &write.report));
        store.metrics.record_writes(number, reports);
        writes.into_iter().map(|write| write.report).collect()
    }
}

/// The versions of a table's rows and schema; `None` if its snapshot has been vacuumed.
fn versions(draft: &Draft, table: TableId) -> Result<Option<(Id, Id)>> {
    match draft.snapshot(table) {
        Err(error) if error.kind() == ErrorKind::Expired => Ok(None),
        snapshot => snapshot.map(|snapshot| Some((snapshot.rows_version, snapshot.schema.version))),
    }
}

/// A statement that was valid and no longer is must be planned again, and may then take another
/// branch (`IF NOT EXISTS`) or fail for a reason of its own.
fn as_conflict(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::AlreadyExists => Error::new(
            ErrorKind::Conflict,
            "another writer changed the database meanwhile, and now ",
        )
        .with_cause(error),
        _ => error,
    }
}
