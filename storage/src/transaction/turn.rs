//! When a writer that has lost asks for a turn, and when the others wait for it.

use std::sync::{Arc, Mutex};

use super::Transaction;
use crate::cancel::Cancel;
use crate::format::paths::{Id, TableId};
use crate::store::{Footprint, QueuedTurn, StoredTurn};
use crate::util::lock;
use crate::{ErrorKind, Result};

/// Other processes are asked to wait once a writer has lost this often, or this much work.
const MAX_LOSSES: u32 = 6;
const MAX_LOST_US: i64 = 100_000;

/// Makes sure that a statement which runs again after conflicts finishes.
///
/// Give it to the transaction of each run. A run that meets a conflict takes a turn on the rows that
/// it touched, and their other writers wait until the next run has committed, or this is dropped.
pub struct Turn(Contender);

impl Turn {
    /// `cancel` ends any wait.
    pub fn new(cancel: &Cancel) -> Self {
        Self(Contender {
            cancel: cancel.clone(),
            runs_again: true,
            standing: Arc::default(),
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// One writer's part in the contest for commits.
#[derive(Clone, Default)]
pub(super) struct Contender {
    cancel: Cancel,
    runs_again: bool,
    standing: Arc<Mutex<Standing>>,
}

#[derive(Default)]
struct Standing {
    losses: u32,
    lost_us: i64,
    /// When the present run began.
    began_us: i64,
    /// Always taken before `stored`, so that no two writers wait for each other.
    queued: Option<QueuedTurn>,
    stored: Option<StoredTurn>,
}

impl Contender {
    pub fn stored_turn(&self) -> Option<Id> {
        lock(&self.standing).stored.as_ref().map(|turn| turn.id)
    }

    /// Lets the others go on, unless a conflict is about to make the statement run again.
    pub fn conclude<T>(&self, result: &Result<T>) {
        if !(self.runs_again && is_conflict(result)) {
            self.finish();
        }
    }

    fn finish(&self) {
        let standing = std::mem::take(&mut *lock(&self.standing));
        drop((standing.stored, standing.queued));
    }
}

fn is_conflict<T>(result: &Result<T>) -> bool {
    (result.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Conflict)
}

impl Transaction {
    /// Makes this transaction one run of the statement that has `turn`.
    pub fn with_turn(self, turn: &Turn) -> Self {
        lock(&turn.0.standing).began_us = self.store().clock.now_us();
        Self {
            contender: turn.0.clone(),
            ..self
        }
    }

    /// Lets `cancel` end the commit's wait for another writer's turn.
    pub fn with_cancel(mut self, cancel: &Cancel) -> Self {
        self.contender.cancel = cancel.clone();
        self
    }

    /// Runs `commit`, which changes `written`, after the writers whose turn it is.
    pub(super) fn in_turn<T>(
        &self,
        mut written: Footprint,
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (store, contender) = (self.store(), &self.contender);
        let (ran_until_us, read) = (store.clock.now_us(), self.reads.footprint());
        let result = self.get_ready(&written).and_then(|()| commit());
        contender.conclude(&result);
        if is_conflict(&result) {
            written.extend(&read);
            self.lose_run(written, ran_until_us)?;
        }
        result
    }

    fn get_ready(&self, written: &Footprint) -> Result<()> {
        let (store, contender) = (self.store(), &self.contender);
        // Other writers are about, and would wait for all that is left to the commit.
        let is_overtaken =
            (store.known_head()).is_some_and(|head| head.number > self.base_commit());
        if is_overtaken && self.workspace.sync_if_large()? {
            self.move_to_known_commit()?;
        }
        if lock(&contender.standing).queued.is_none() {
            store.turns.wait_for_queued(written, &contender.cancel)?;
        }
        self.wait_for_stored_turns(&written.tables())
    }

    /// Notes that the work until `until_us` was in vain, and takes a turn for the next run.
    pub(super) fn lose_run(&self, rows: Footprint, until_us: i64) -> Result<()> {
        if !self.contender.runs_again {
            return Ok(());
        }
        let mut standing = lock(&self.contender.standing);
        standing.losses += 1;
        // A statement on a few keys is slow only when the machine is busy.
        if rows.has_whole_table() {
            standing.lost_us += until_us.saturating_sub(standing.began_us);
        }
        let is_starving = standing.is_starving();
        drop(standing);
        self.take_turn(rows, is_starving)
    }

    /// Makes the other writers of `rows` wait: those of this process, or of all.
    pub(super) fn take_turn(&self, mut rows: Footprint, asks_all: bool) -> Result<()> {
        let (store, cancel) = (self.store(), &self.contender.cancel);
        let mut standing = lock(&self.contender.standing);
        let held = standing.queued.as_ref().map(|turn| &turn.rows);
        if !held.is_some_and(|held| held.covers(&rows)) {
            held.inspect(|held| rows.extend(held));
            (standing.stored, standing.queued) = (None, None);
            standing.queued = Some(QueuedTurn::take(store, rows.clone(), cancel)?);
        }
        let tables = rows.tables();
        if asks_all && standing.stored.is_none() {
            standing.stored = Some(StoredTurn::ask(store, &tables));
        }
        drop(standing);
        self.wait_for_stored_turns(&tables)
    }

    /// Notes that another process took the commit's number, while this one spent `replay_us` on
    /// catching up.
    pub(super) fn lose_race(&self, tables: &[TableId], replay_us: i64) {
        let mut standing = lock(&self.contender.standing);
        standing.losses += 1;
        standing.lost_us += replay_us;
        // The first replay covers the whole time of the statement, and later ones are shorter.
        if standing.losses > 1 && standing.is_starving() && standing.stored.is_none() {
            standing.stored = Some(StoredTurn::ask(self.store(), tables));
        }
    }

    pub(super) fn wait_for_stored_turns(&self, tables: &[TableId]) -> Result<()> {
        let contender = &self.contender;
        (self.store()).wait_for_turns(tables, contender.stored_turn(), &contender.cancel)
    }
}

impl Standing {
    fn is_starving(&self) -> bool {
        self.losses >= MAX_LOSSES || self.lost_us >= MAX_LOST_US
    }
}
