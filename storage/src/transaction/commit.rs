//! Committing, and catching up with writers that got there first.

use std::sync::Arc;
use std::time::Instant;

use super::Transaction;
use super::draft::Draft;
use super::draft::Written;
use crate::format::commit::Commit;
use crate::store::{Footprint, Store, files_used_by};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, WriteReport, delta};

impl Transaction {
    /// Publishes all changes as one durable commit, then sees to upkeep.
    ///
    /// Gives the report of each write, in order; after the first 32, the small writes to a table
    /// share one. After a conflict, begin again. Either way the transaction is then empty.
    pub fn commit(&self) -> Result<Vec<WriteReport>> {
        let candidate = self.take_candidate();
        let mut written = Footprint::default();
        match &candidate {
            Some(candidate) => written = candidate.footprint(),
            None => (self.draft().changed_tables().into_iter())
                .for_each(|table| written.add(table, None)),
        }
        let committed = self.in_turn(written, || match candidate {
            Some(candidate) => self.commit_in_group(candidate),
            None => self.commit_and_notify(|| ()),
        });
        committed.inspect_err(|_| self.reset())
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
        let published =
            (self.publish_with_retries()).inspect_err(|error| self.count_if_conflict(error));
        self.contender.conclude(&published);
        self.reset();
        published
    }

    pub(super) fn reset(&self) {
        let base = (self.store().known_head()).unwrap_or_else(|| self.draft().base);
        self.restart_at(Draft::new(self.workspace.clone(), base));
        self.reads.clear();
        self.offers.clear();
    }

    /// Forgets all steps.
    pub(super) fn restart_at(&self, base: Draft) {
        let mut state = lock(&self.state);
        state.draft = base;
        state.steps.clear();
        state.runs = Default::default();
    }

    fn publish_with_retries(&self) -> Result<Draft> {
        let store = self.store();
        let mut commit_lock = None;
        let mut attempt = 0;
        let (tables, mut has_waited) = (self.draft().changed_tables(), false);
        loop {
            let began_us = store.clock.now_us();
            if self.draft().is_changed() {
                commit_lock.get_or_insert_with(|| lock(&store.commit_lock));
                let head = match attempt == 0 && !has_waited {
                    true => store.likely_latest()?,
                    false => store.latest()?,
                };
                if !has_waited && store.has_turn_ahead(&tables, self.contender.stored_turn()) {
                    // The writer whose turn it is may need the lock.
                    (commit_lock, has_waited) = (None, true);
                    self.wait_for_stored_turns(&tables)?;
                    continue;
                }
                self.catch_up_with(head)?;
            }
            let replay_us = store.clock.now_us().saturating_sub(began_us);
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
            self.lose_race(&tables, replay_us);
            has_waited = false;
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
        self.catch_up_with(self.store().latest()?)
    }

    /// The same for the newest commit that this process has seen. A conflict is counted.
    pub(super) fn move_to_known_commit(&self) -> Result<()> {
        let moved = self
            .store()
            .known_head()
            .map(|head| self.catch_up_with(head));
        moved
            .transpose()
            .map(drop)
            .inspect_err(|error| self.count_if_conflict(error))
    }

    fn count_if_conflict(&self, error: &Error) {
        if error.kind() == ErrorKind::Conflict {
            self.store().metrics.commit().conflicts.inc();
        }
    }

    fn catch_up_with(&self, mut head: Arc<Commit>) -> Result<bool> {
        let mut attempt = 0;
        loop {
            let state = self.savepoint();
            if head.number <= state.draft.base.number {
                return Ok(false);
            }
            if !state.steps.is_empty() {
                self.store().metrics.commit().races_lost.inc();
            }
            let before = Draft::new(self.workspace.clone(), state.draft.base.clone());
            let mut draft = Draft::new(self.workspace.clone(), head);
            let changed = self.reads.check(&before, &draft, None)?;
            let base_number = draft.base.number;
            match state.steps.iter().try_for_each(|step| step(&mut draft)) {
                Ok(()) => {
                    lock(&self.state).draft = draft;
                    self.reads.advance(&changed);
                    return Ok(true);
                }
                Err(error)
                    if error.kind() == ErrorKind::Expired
                        && self.store().latest()?.number > base_number => {}
                Err(error) => return Err(as_conflict(error)),
            }
            self.wait(attempt)?;
            (head, attempt) = (self.store().latest()?, attempt + 1);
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
