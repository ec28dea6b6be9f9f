//! The upkeep that writes have asked for, and who is doing it.

use std::collections::{HashMap, HashSet};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::TableName;
use crate::format::paths::Id;
use crate::util::lock;

/// The writes to one table that upkeep has not yet followed.
#[derive(Default)]
pub(crate) struct Owed {
    pub writes: u64,
    pub changed_rows: u64,
    pub unindexed_blocks: HashSet<Id>,
    /// Whether a writer overtook the last attempt.
    pub was_overtaken: bool,
}

#[derive(Default)]
pub(crate) struct Work {
    /// With each table's place in the queue.
    pub owed: HashMap<TableName, (u64, Owed)>,
    places: u64,
    /// Two threads on one table would choose the same blocks, and one would have to give up.
    pub running: HashSet<TableName>,
    pub is_expiring: bool,
    /// Whether the running expiry is a search for orphans, which no writer waits for.
    pub is_searching: bool,
    pub commits_since_expiry: u64,
    /// Whether writers do all upkeep themselves.
    pub is_inline: bool,
    pub threads: Vec<JoinHandle<()>>,
}

impl Work {
    pub fn add(&mut self, table: &TableName, more: Owed) {
        self.places += 1;
        let new = (self.places, Owed::default());
        let (_, owed) = self.owed.entry(table.clone()).or_insert(new);
        owed.writes += more.writes;
        owed.changed_rows += more.changed_rows;
        owed.unindexed_blocks.extend(more.unindexed_blocks);
        owed.was_overtaken |= more.was_overtaken;
    }

    /// The table that has waited longest, of those that are `wanted` and that nobody works on.
    pub fn next(&self, wanted: impl Fn(&Owed) -> bool) -> Option<TableName> {
        let free = (self.owed.iter())
            .filter(|(table, (_, owed))| wanted(owed) && !self.running.contains(*table));
        let first = free.min_by_key(|(_, (place, _))| *place);
        first.map(|(table, _)| table.clone())
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    work: Mutex<Work>,
    /// Wakes the thread that does upkeep.
    pub added: Condvar,
    /// Wakes the thread that expires history.
    pub due: Condvar,
    /// Wakes those who wait for running work.
    pub done: Condvar,
}

impl Backlog {
    pub fn new(is_inline: bool) -> Self {
        let backlog = Self::default();
        backlog.work().is_inline = is_inline;
        backlog
    }

    pub fn work(&self) -> MutexGuard<'_, Work> {
        lock(&self.work)
    }

    /// Waits for `event`, or else for a second; says whether the second passed.
    pub fn wait<'a>(event: &Condvar, work: MutexGuard<'a, Work>) -> (MutexGuard<'a, Work>, bool) {
        let waited = event.wait_timeout(work, Duration::from_secs(1));
        let (work, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
        (work, timeout.timed_out())
    }
}
