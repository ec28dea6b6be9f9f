//! Waiting until a mirror holds all that its source has acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Query;
use upfuse_storage::error::Detail;
use upfuse_storage::mirrors::{LiveMirror, MirrorRecord, NotFresh};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::now_us;
use upfuse_storage::{ErrorKind, TableName};

use super::caller::{Caller, Reader};
use super::time::shown;
use crate::error::{Failure, Result, failure};
use crate::resolve;

const STALE_FORMS: &str = "To read what the mirror has, use FROM t AS OF TIMESTAMP time, AS OF \
    TIMESTAMP TIDB_BOUNDED_STALENESS(earliest, latest), START TRANSACTION READ ONLY AS OF TIMESTAMP \
    time, SET @@tidb_read_staleness = -60, or tidb_external_ts; system.mirror shows its safe time";

/// Mirrors that were waited for before planning.
pub(super) struct CaughtUp {
    /// The first database of each, in lower case.
    pub databases: Vec<String>,
    /// When the wait began, on our clock.
    pub asked_us: i64,
    /// The one snapshot of them all, taken after it.
    pub head: Transaction,
}

/// Catches up the mirrors that a query names, in parallel. `None` if it names none.
pub(super) fn catch_up_for(caller: &Caller, query: &Query) -> Result<Option<CaughtUp>> {
    let (database, asked_us) = (caller.database, now_us());
    if database.storage.live_mirrors().all().is_empty() {
        return Ok(None);
    }
    let catalog = database.storage.begin_at_known_commit()?;
    let mut named = resolve::named_tables(query, &caller.settings.database, &catalog);
    named.retain(|name| !caller.settings.temporary.has(name));
    // No snapshot is held against VACUUM during the wait.
    drop(catalog);
    let live = |name: &TableName| {
        let mirror = database.storage.live_mirrors().get(&name.database)?;
        Some((mirror.database().to_lowercase(), mirror))
    };
    let by_name: BTreeMap<_, _> = named.iter().filter_map(live).collect();
    let (databases, mirrors): (Vec<_>, Vec<_>) = by_name.into_iter().unzip();
    if mirrors.is_empty() {
        return Ok(None);
    }
    catch_up_all(caller, &mirrors)?;
    Ok(Some(CaughtUp {
        databases,
        asked_us,
        head: database.storage.begin()?,
    }))
}

pub(super) fn catch_up_all(caller: &Caller, mirrors: &[Arc<dyn LiveMirror>]) -> Result<()> {
    let timeout = caller.settings.reads.timeout;
    let Some((first, others)) = mirrors.split_first() else {
        return Ok(());
    };
    std::thread::scope(|scope| {
        let wait = |mirror| scope.spawn(move || catch_up(caller, Arc::as_ref(mirror), timeout));
        let others: Vec<_> = others.iter().map(wait).collect();
        catch_up(caller, first.as_ref(), timeout)?;
        others.into_iter().try_for_each(|other| {
            other
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

pub(super) fn catch_up(caller: &Caller, mirror: &dyn LiveMirror, timeout: Duration) -> Result<()> {
    let _waiting = caller.admission.map(|control| control.waiting_for_source());
    let waited = mirror.catch_up(timeout, caller.interrupt.flag());
    waited.map_err(|why| not_fresh(caller, mirror, why))
}

pub(super) fn not_fresh(caller: &Caller, mirror: &dyn LiveMirror, why: NotFresh) -> Failure {
    if let Err(cancelled) = caller.interrupt.flag().check() {
        return cancelled.into();
    }
    let (name, timeout) = (mirror.database(), caller.settings.reads.timeout);
    let within = format!("within {timeout:?} (fresh_read_timeout)");
    let error = |outcome: &str, cause: String| {
        let message = format!("a fresh read of database {name} {outcome}: {cause}. {STALE_FORMS}");
        failure(ErrorKind::Io, message)
    };
    let cause = match why {
        NotFresh::Stopped(reason) => {
            return error("failed", format!("its mirror has stopped: {reason}"));
        }
        _ if mirror.status().phase == "copying" && mirror.safe_us().is_none() => {
            return first_copy(name);
        }
        NotFresh::NoAnswer(None) => format!("its source did not answer {within}"),
        NotFresh::NoAnswer(Some(error)) => format!("its source did not answer {within}: {error}"),
        NotFresh::Behind | NotFresh::Cancelled => {
            format!("the mirror did not catch up with its source {within}")
        }
    };
    error("timed out", cause).with_detail(Detail::Timeout)
}

/// Columns come from what is stored. Only a table that is missing there waits for the source.
pub(super) fn describe(reader: &Reader, name: &TableName) -> Result<Option<Transaction>> {
    let mirror = reader
        .caller
        .database
        .storage
        .live_mirrors()
        .get(&name.database);
    let Some(mirror) = mirror.filter(|_| reader.transaction.entry(name).is_none()) else {
        return Ok(None);
    };
    let timeout = reader.caller.settings.reads.timeout;
    catch_up(&reader.caller, mirror.as_ref(), timeout)?;
    Ok(Some(
        reader.caller.database.storage.begin_at_known_commit()?,
    ))
}

/// Fails for a table of which the mirror has no whole copy.
pub(super) fn require_copied(record: &MirrorRecord, name: &TableName) -> Result<()> {
    if record.position.is_empty() {
        return Err(first_copy(&record.database));
    }
    let Some((reason, exact_until_us)) = record.copy_of(name) else {
        return Ok(());
    };
    let mut message = format!(
        "table {name} cannot be read while the mirror is copying it ({reason}); system.mirror \
         shows the progress"
    );
    if let Some(time) = exact_until_us.map(shown) {
        message += &format!(". A stale read that may go back to {time} gets its last exact state");
    }
    Err(failure(ErrorKind::Io, message))
}

pub(super) fn first_copy(database: &str) -> Failure {
    let message = format!(
        "database {database} cannot be read until its mirror has finished the first copy; \
         system.mirror shows the progress"
    );
    failure(ErrorKind::Io, message)
}
