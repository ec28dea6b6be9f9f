//! When upkeep and expiry run, and on which thread.
//!
//! Each write adds to a backlog. Two threads work it off: one rewrites blocks, and one expires
//! history as the clock moves on. If they fall behind, writers do the work or wait for it. A
//! database with inline upkeep has no such threads, and each writer pays for its own write.

use std::sync::{Arc, MutexGuard};

use super::draft::Written;
use super::{upkeep, vacuum, view_upkeep};
use crate::format::retention::EXPIRY_INTERVAL_US;
use crate::format::schema::DEFAULT_BLOCK_ROWS;
use crate::maintain::plan::STEP_BLOCKS;
use crate::store::{Backlog, Owed, Store, Work};
use crate::{ErrorKind, TableName};

/// With this many writes owed, a writer does the upkeep itself if nobody else is at it.
const HELPING_WRITES: u64 = 32;
/// With this many, or with a step's worth of rows from several writes, it also waits for its turn.
const WAITING_WRITES: u64 = 256;
const WAITING_ROWS: u64 = STEP_BLOCKS as u64 * DEFAULT_BLOCK_ROWS as u64;
/// The most commits that a step of expiry removes.
const EXPIRY_COMMITS: u64 = 256;
/// The same for a writer that waits for it on an object store, where each commit costs requests.
const REMOTE_INLINE_EXPIRY_COMMITS: u64 = 32;
/// How long the thread leaves expiry alone after a failure.
const FAILURE_PAUSE_US: i64 = 60_000_000;

/// Stops the threads when the last handle of a database goes.
pub(crate) struct Background(pub Arc<Store>);

impl Drop for Background {
    fn drop(&mut self) {
        stop(&self.0);
    }
}

/// The work that follows a commit. It never fails the writer.
pub(super) fn after(store: &Arc<Store>, writes: &[Written]) {
    if !writes.iter().any(|write| write.wants_upkeep) {
        return;
    }
    let changed_rows =
        |it: &Written| it.report.rows_added + it.report.rows_replaced + it.report.rows_deleted;
    view_upkeep::ask(store, writes.iter().map(changed_rows).sum());
    start(store);
    let (backlog, mut tables) = (&store.backlog, Vec::new());
    let mut work = backlog.work();
    for write in writes.iter().filter(|write| write.wants_upkeep) {
        let is_first = !tables.contains(&&write.table);
        let owed = Owed {
            writes: is_first.into(),
            changed_rows: changed_rows(write),
            unindexed_blocks: write.unindexed_blocks.iter().copied().collect(),
            was_overtaken: false,
        };
        work.add(&write.table, owed);
        tables.extend(is_first.then_some(&write.table));
    }
    work.commits_since_expiry += 1;
    for table in tables {
        work = keep_pace(store, work, table);
    }
    if work.is_inline {
        return expire_inline(store, work);
    }
    backlog.added.notify_one();
    if vacuum::is_due(store) {
        backlog.due.notify_one();
    }
    // Each step then removes more commits than are added while it runs.
    while work.is_expiring && !work.is_searching && work.commits_since_expiry > EXPIRY_COMMITS / 2 {
        work = Backlog::wait(&backlog.done, work).0;
    }
}

/// The backpressure on a writer of `table`.
fn keep_pace<'a>(
    store: &'a Arc<Store>,
    mut work: MutexGuard<'a, Work>,
    table: &TableName,
) -> MutexGuard<'a, Work> {
    while let Some((_, owed)) = work.owed.get(table) {
        let is_far_behind =
            owed.writes >= WAITING_WRITES || owed.writes > 2 && owed.changed_rows >= WAITING_ROWS;
        // Work that writers keep overtaking gets done while this one is not writing.
        let is_behind = is_far_behind || owed.writes >= HELPING_WRITES || owed.was_overtaken;
        match work.running.contains(table) {
            false if is_behind || work.is_inline => return work_on(store, work, table),
            true if is_far_behind => work = Backlog::wait(&store.backlog.done, work).0,
            _ => break,
        }
    }
    work
}

/// Calls its function when dropped, so that a panic leaves nobody waiting.
struct Finally<'a, F: Fn(&mut Work)>(&'a Backlog, F);

impl<F: Fn(&mut Work)> Drop for Finally<'_, F> {
    fn drop(&mut self) {
        (self.1)(&mut self.0.work());
        self.0.done.notify_all();
    }
}

/// Does the upkeep that one write pays for. The other writes stay owed if there is more to do.
fn work_on<'a>(
    store: &'a Arc<Store>,
    mut work: MutexGuard<'a, Work>,
    table: &TableName,
) -> MutexGuard<'a, Work> {
    let Some((_, mut owed)) = work.owed.remove(table) else {
        return work;
    };
    work.running.insert(table.clone());
    let is_inline = work.is_inline;
    drop(work);
    let running = Finally(&store.backlog, |work| _ = work.running.remove(table));
    let outcome = upkeep::upkeep_table(store, table, &owed);
    if outcome.is_err() {
        store.metrics.upkeep().abandoned.inc();
    }
    let is_overtaken = (outcome.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Conflict);
    if is_overtaken && !owed.was_overtaken && !is_inline {
        owed.was_overtaken = true;
        store.backlog.work().add(table, owed);
    } else if matches!(outcome, Ok(true)) && owed.writes > 1 {
        owed.changed_rows -= owed.changed_rows / owed.writes;
        (owed.writes, owed.was_overtaken) = (owed.writes - 1, false);
        store.backlog.work().add(table, owed);
    }
    drop(running);
    store.backlog.work()
}

/// Takes a step of expiry, and says whether it succeeded.
fn expire(store: &Arc<Store>, mut work: MutexGuard<'_, Work>, commits: u64) -> bool {
    (work.is_expiring, work.commits_since_expiry) = (true, 0);
    drop(work);
    let _running = Finally(&store.backlog, |work| {
        (work.is_expiring, work.is_searching) = (false, false);
    });
    let (outcome, counters) = (vacuum::step(store, commits), store.metrics.upkeep());
    match outcome {
        Ok(()) => counters.vacuums.inc(),
        Err(_) => counters.abandoned.inc(),
    }
    outcome.is_ok()
}

fn expire_inline(store: &Arc<Store>, work: MutexGuard<'_, Work>) {
    if !work.is_expiring && vacuum::is_due(store) {
        let commits = match store.is_remote() {
            true => REMOTE_INLINE_EXPIRY_COMMITS,
            false => EXPIRY_COMMITS,
        };
        expire(store, work, commits);
    }
}

/// Starts the threads, unless they run or upkeep is inline.
pub(crate) fn start(store: &Arc<Store>) {
    let mut work = store.backlog.work();
    if work.is_inline || !work.threads.is_empty() {
        return;
    }
    let upkeep: fn(&Arc<Store>) = run_upkeep;
    for (name, run) in [("upfuse-upkeep", upkeep), ("upfuse-expiry", run_expiry)] {
        let (thread, store) = (std::thread::Builder::new().name(name.into()), store.clone());
        match thread.spawn(move || run(&store)) {
            Ok(thread) => work.threads.push(thread),
            Err(_) => work.is_inline = true,
        }
    }
}

fn run_upkeep(store: &Arc<Store>) {
    let (mut work, mut is_quiet) = (store.backlog.work(), false);
    while !work.is_inline {
        (work, is_quiet) = match work.next(|owed| is_quiet || !owed.was_overtaken) {
            Some(table) => (work_on(store, work, &table), false),
            None => Backlog::wait(&store.backlog.added, work),
        };
    }
}

fn run_expiry(store: &Arc<Store>) {
    let mut paused_until_us = 0;
    let mut refreshed_us = store.known_head().map_or(0, |_| store.clock.now_us());
    loop {
        // Without writes of its own, a process would not learn that a retention has changed.
        if store.clock.now_us() - refreshed_us > EXPIRY_INTERVAL_US {
            refreshed_us = store.clock.now_us();
            let _ = store.latest();
        }
        let work = store.backlog.work();
        if work.is_inline {
            return;
        }
        if work.is_expiring || store.clock.now_us() < paused_until_us || !vacuum::is_due(store) {
            drop(Backlog::wait(&store.backlog.due, work));
        } else if !expire(store, work, EXPIRY_COMMITS) {
            paused_until_us = store.clock.now_us() + FAILURE_PAUSE_US;
        }
    }
}

/// Returns once no upkeep is owed or running, and does what nobody has begun.
pub(crate) fn finish(store: &Arc<Store>) {
    view_upkeep::finish(store);
    let mut work = store.backlog.work();
    loop {
        work = match work.next(|_| true) {
            Some(table) => work_on(store, work, &table),
            None if work.running.is_empty() && !work.is_expiring => break,
            None => Backlog::wait(&store.backlog.done, work).0,
        };
    }
    // A program that ends right after its write must expire history too.
    if work.commits_since_expiry > 0 {
        expire_inline(store, work);
    }
}

/// Ends the threads, and finishes the upkeep that is owed. Later upkeep is inline.
pub(crate) fn stop(store: &Arc<Store>) {
    view_upkeep::stop(store);
    let mut work = store.backlog.work();
    work.is_inline = true;
    let threads = std::mem::take(&mut work.threads);
    drop(work);
    if threads.is_empty() {
        return;
    }
    store.backlog.added.notify_all();
    store.backlog.due.notify_all();
    threads.into_iter().for_each(|thread| drop(thread.join()));
    if !std::thread::panicking() {
        finish(store);
    }
}
