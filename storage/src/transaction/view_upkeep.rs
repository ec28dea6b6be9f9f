//! When materialized views catch up with their tables, and on which thread.
//!
//! A view is right however far it lags. Catching up only bounds what a read has to fold in, so it
//! never fails a writer or makes one wait. A database with inline upkeep does it after the commit,
//! and any other on a thread that starts once there is a view.

use std::collections::HashSet;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::catalog::{materialized_views, may_have_views};
use super::draft::Draft;
use super::vacuum::{self, with_retries};
use super::{Transaction, ViewEffort, backup, upkeep};
use crate::format::paths::TableId;
use crate::format::position::Position;
use crate::maintain::horizon::Scope;
use crate::maintain::vacuum::VacuumRequest;
use crate::store::{Owed, Store, ViewWork};
use crate::util::lock;
use crate::{Cancel, Error, ErrorKind, Result, TableName};

/// A view that lags catches up once it was stored this many commits ago, or this long ago, or once
/// this many rows have been written.
const LAG_COMMITS: u64 = 32;
const LAG_TIME: Duration = Duration::from_secs(60);
const LAG_ROWS: u64 = 8192;
/// So does one into which a read has folded this many rows, each of which may take a page to read.
const DEAR_ROWS: u64 = 1024;
/// The thread rests twice as long as it has worked, within these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// Where a catch-up notes that the query failed, so that the next one waits its usual turn.
const FAILED_AT: &str = "view/failed-at";

impl Transaction {
    /// Follows a read of the view of this id. That may be the first to see the writes of a program
    /// without SQL, which cannot keep views up.
    pub fn after_reading_view(&self, view: u64, effort: ViewEffort) {
        let has_scanned = effort.is_recomputed || effort.groups_rescanned > 0;
        if has_scanned || effort.rows_folded >= DEAR_ROWS || effort.rows_joined >= LAG_ROWS {
            lock(&self.store().views.work).urgent.insert(TableId(view));
        } else if effort.rows_folded == 0 {
            return;
        }
        ask(self.store(), 0);
    }
}

/// Follows writes that have changed this many rows.
pub(super) fn ask(store: &Arc<Store>, changed_rows: u64) {
    let has_views = || (store.known_head()).is_some_and(|head| may_have_views(&head.catalog));
    if store.views.keeper.get().is_none() || !has_views() {
        return;
    }
    let is_inline = store.backlog.work().is_inline;
    let mut work = lock(&store.views.work);
    work.changed_rows += changed_rows;
    if store.clock.now_us() < work.paused_until_us {
        return;
    }
    let was_asked = std::mem::replace(&mut work.is_asked, true);
    if work.thread.is_none() && !is_inline && !work.is_stopped {
        let (thread, store) = (std::thread::Builder::new(), store.clone());
        work.thread = (thread
            .name("upfuse-views".into())
            .spawn(move || run(&store)))
        .ok();
    }
    match work.thread {
        None if !work.is_running => drop(work_off(store, work)),
        Some(_) if !was_asked => store.views.changed.notify_all(),
        _ => {}
    }
}

fn run(store: &Arc<Store>) {
    let wait = |work, time, is_idle: fn(&ViewWork) -> bool| {
        let goes_on = |work: &mut ViewWork| !work.is_stopped && is_idle(work);
        let waited = store.views.changed.wait_timeout_while(work, time, goes_on);
        waited.unwrap_or_else(PoisonError::into_inner).0
    };
    let mut work = lock(&store.views.work);
    while !work.is_stopped {
        let started = Instant::now();
        if !work.is_running {
            work = work_off(store, work);
        }
        let rest = (2 * started.elapsed()).clamp(SHORTEST_REST, LONGEST_REST);
        work = wait(work, rest, |_| true);
        // The last writes of a burst are followed too, long before their history expires.
        work = wait(work, LAG_TIME, |work| !work.is_asked);
    }
}

/// Returns once the views have done the catching up that was asked for.
pub(super) fn finish(store: &Arc<Store>) {
    let work = (store.views.changed).wait_while(lock(&store.views.work), |work| work.is_running);
    let work = work.unwrap_or_else(PoisonError::into_inner);
    if work.is_asked {
        drop(work_off(store, work));
    }
}

/// Ends the thread. Later catching up is inline.
pub(super) fn stop(store: &Arc<Store>) {
    let mut work = lock(&store.views.work);
    work.is_stopped = true;
    let Some(thread) = work.thread.take() else {
        return;
    };
    drop(work);
    store.views.changed.notify_all();
    if thread.join().is_ok() && !std::thread::panicking() {
        finish(store);
    }
}

fn work_off<'a>(
    store: &'a Arc<Store>,
    mut work: MutexGuard<'a, ViewWork>,
) -> MutexGuard<'a, ViewWork> {
    /// So that a panic leaves nobody waiting.
    struct Running<'a>(&'a Store);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            lock(&self.0.views.work).is_running = false;
            self.0.views.changed.notify_all();
        }
    }
    (work.is_asked, work.is_running) = (false, true);
    let (urgent, takes_all) = (
        std::mem::take(&mut work.urgent),
        work.changed_rows >= LAG_ROWS,
    );
    if takes_all {
        work.changed_rows = 0;
    }
    drop(work);
    let running = Running(store);
    catch_up_if_due(store, &urgent, takes_all);
    drop(running);
    lock(&store.views.work)
}

/// With `takes_all`, any lag is too much.
fn catch_up_if_due(store: &Arc<Store>, urgent: &HashSet<TableId>, takes_all: bool) {
    let Ok(draft) = Transaction::at_known_head(store).map(|it| it.draft()) else {
        return;
    };
    let is_old = |table: TableId| {
        draft.record(table).is_ok_and(|record| {
            let age_us = store.clock.now_us() - record.current.id.time_us();
            draft.base.number - record.current.commit >= LAG_COMMITS
                || age_us >= LAG_TIME.as_micros() as i64
        })
    };
    let mut due = materialized_views(&draft.catalog);
    due.retain(|(name, table)| {
        urgent.contains(table) || (takes_all || is_old(*table)) && lags(&draft, name)
    });
    // A backup that has been written is no longer one.
    if !due.is_empty() && !backup::is_untouched_copy(&draft.catalog) {
        drop(draft);
        due.iter().for_each(|(name, _)| _ = catch_up(store, name));
    }
}

fn lags(draft: &Draft, view: &TableName) -> bool {
    let is_current = |(name, then): &(TableName, Position)| {
        (draft.state(name)).is_ok_and(|now| now.position().has_same_rows(then))
    };
    let reflects = draft.stored_view(view).ok().and_then(|it| it.reflects);
    !reflects.is_some_and(|it| it.tables.iter().all(is_current))
}

fn catch_up(store: &Arc<Store>, name: &TableName) -> Result<()> {
    let Some(keeper) = store.views.keeper.get() else {
        return Err(Error::new(ErrorKind::Unsupported, "a view needs SQL"));
    };
    let (outcome, counters) = (keeper(store, name), store.metrics.view());
    match outcome {
        Ok(()) => counters.catch_ups.inc(),
        Err(_) => counters.abandoned.inc(),
    }
    let transaction = Transaction::at_known_head(store)?;
    transaction.open_view_tables();
    match &outcome {
        Ok(()) => {
            let writes = transaction.table(name)?.info().writes.into_iter();
            let rows = writes.map(|(_, it)| it.rows_added + it.rows_replaced + it.rows_deleted);
            let owed = Owed {
                writes: 1,
                changed_rows: rows.sum(),
                ..Owed::default()
            };
            _ = upkeep::upkeep_table(store, name, &owed);
        }
        Err(error) if error.kind() == ErrorKind::Invalid => {
            let draft = transaction.draft();
            let stored_at = draft.record(draft.table_id(name)?)?.current.commit;
            if draft.base.number - stored_at >= LAG_COMMITS {
                let number = draft.base.number.to_string();
                transaction.set_table_property(name, FAILED_AT, Some(&number))?;
                transaction.publish()?;
            }
        }
        // The database may well be read-only.
        Err(error) if error.kind() == ErrorKind::Io => {
            lock(&store.views.work).paused_until_us =
                store.clock.now_us() + LAG_TIME.as_micros() as i64;
        }
        Err(_) => {}
    }
    outcome
}

/// Lets the views catch up while the history is there.
pub(super) fn before_vacuum(store: &Arc<Store>, request: &VacuumRequest) -> Result<()> {
    let transaction = Transaction::begin(store)?;
    if !may_have_views(&transaction.draft().catalog) {
        return Ok(());
    }
    let scope = vacuum::scope(&transaction, request)?;
    drop(transaction);
    match request.retain {
        Some(Duration::ZERO) => before_erasure(store, &scope, &request.cancel)?,
        _ if store.views.keeper.get().is_some() => catch_up_if_due(store, &HashSet::new(), true),
        _ => {}
    }
    Ok(())
}

/// Leaves no view with values that have left the tables of `scope`. Each that may have some
/// catches up, or else loses its rows.
fn before_erasure(store: &Arc<Store>, scope: &Scope, cancel: &Cancel) -> Result<()> {
    let draft = Transaction::begin(store)?.draft();
    let is_clean = |(_, then): &(TableName, Position)| {
        (draft.record(then.table)).is_ok_and(|now| {
            !scope.has(then.table) || now.dropped.is_none() && now.current == then.at
        })
    };
    let mut unclean = materialized_views(&draft.catalog);
    unclean.retain(|(name, _)| {
        let reflects = draft.stored_view(name).ok().and_then(|it| it.reflects);
        !reflects.is_some_and(|it| it.tables.iter().all(is_clean))
    });
    drop(draft);
    for (name, _) in unclean {
        let reset = || {
            let (transaction, name) = (Transaction::begin(store)?, name.clone());
            if transaction.entry(&name).is_some() {
                transaction.run(move |draft| draft.reset_view(&name))?;
            }
            transaction.publish().map(drop)
        };
        let caught_up = with_retries(store, cancel, || catch_up(store, &name));
        caught_up.or_else(|_| with_retries(store, cancel, reset))?;
    }
    Ok(())
}
