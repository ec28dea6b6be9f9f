//! The external time: one read time for all connections, which only moves forward.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::ScalarValue;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, Error, ErrorKind};

use super::caller::{Caller, Reader};
use super::past::{Clocks, Past};
use super::point::Point;
use super::time;
use crate::database_state::DatabaseState;
use crate::error::{Failure, Result, failure, invalid};
use crate::settings::EXTERNAL_READ;

pub(crate) const EXTERNAL_TIME: &str = "tidb_external_ts";
/// Kept in the commits, so that it never goes back, across restarts and processes.
const PROPERTY: &str = "reads/external_time_us";

pub(super) fn is_enabled(caller: &Caller) -> bool {
    let global = || caller.database.reads_external.load(Relaxed);
    caller.settings.reads.reads_external.unwrap_or_else(global)
}

/// `None` until the time has been set.
pub(super) fn past(caller: &Caller, head: &Transaction) -> Result<Option<Past>> {
    let Some(time_us) = stored_us(head)? else {
        return Ok(None);
    };
    let clocks = Clocks::of(caller.database, head, None)?;
    Ok(Some(Past::at("external", clocks, time_us)))
}

fn stored_us(transaction: &Transaction) -> Result<Option<i64>> {
    let stored = transaction.property(PROPERTY).map(|text| text.parse());
    let damaged = |_| {
        failure(
            ErrorKind::Damaged,
            "the stored external time cannot be read",
        )
    };
    stored.transpose().map_err(damaged)
}

/// Stores a later external time, in a commit of its own.
pub(crate) fn advance_external_time(
    database: &DatabaseState,
    cancel: &Cancel,
    clocks: &Clocks,
    time_us: i64,
) -> Result<()> {
    let storage = &database.storage;
    clocks.require_passed(time_us)?;
    let is_conflict = |failure: &Failure| failure.0.kind() == ErrorKind::Conflict;
    storage.retry(cancel, is_conflict, || {
        let transaction = storage.begin()?;
        if let Some(present_us) = stored_us(&transaction)?.filter(|present| *present > time_us) {
            return Err(invalid(format!(
                "it can only rise, and {} is before its present value, {}",
                time::shown(time_us),
                time::shown(present_us)
            )));
        }
        transaction.set_property(PROPERTY, Some(&time_us.to_string()))?;
        transaction.commit().map(drop).map_err(Error::into)
    })
}

/// The value of `@@name`, if it is one of those that no setting holds.
pub(super) fn variable(
    reader: &Reader,
    point: Option<&Point>,
    name: &str,
) -> Result<Option<ScalarValue>> {
    let (database, name) = (reader.caller.database, name.to_lowercase());
    let (is_global, name) = match name.split_once('.') {
        Some((scope, name)) => (scope == "global", name),
        None => (false, name.as_str()),
    };
    let value = match name {
        "tidb_current_ts" => time::to_tso(current_us(reader, point)?),
        EXTERNAL_TIME => stored_us(&database.storage.begin()?)?.map_or(0, time::to_tso),
        EXTERNAL_READ if is_global => database.reads_external.load(Relaxed).into(),
        EXTERNAL_READ => is_enabled(&reader.caller).into(),
        _ => return Ok(None),
    };
    Ok(Some(value.into()))
}

/// The time of the transaction, or else of the statement.
///
/// A TSO counts whole milliseconds. Taking the next one, and waiting for it, makes sure that it
/// comes after every earlier write and before every later one.
fn current_us(reader: &Reader, point: Option<&Point>) -> Result<i64> {
    let Some(point) = point else {
        return Ok(reader.started_us);
    };
    if let Some(past) = point.past().filter(|_| point.began_us().is_some()) {
        return Ok(past.time_us);
    }
    if let Some(current_us) = point.current_us.get() {
        return Ok(*current_us);
    }
    let clocks = Clocks::of(reader.caller.database, reader.transaction, None)?;
    let next_us = (clocks.now_us / 1000 + 1) * 1000;
    std::thread::sleep(Duration::from_micros((next_us - clocks.now_us) as u64));
    Ok(*point.current_us.get_or_init(|| next_us))
}
