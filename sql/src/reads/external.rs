//! The external time: one read time for all connections, which only rises. And the TSOs that name it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::common::ScalarValue;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind};
use upfuse_syntax::Cell;

use super::past::{Clocks, Past};
use super::settings::{EXTERNAL_READ, switch};
use super::{Caller, time};
use crate::Database;
use crate::context::Context;
use crate::error::{Failure, Result, failure, invalid};
use crate::plan::cell_text;
use crate::settings::Settings;

const EXTERNAL_TIME: &str = "tidb_external_ts";
/// Kept in the commits, so that it never falls, across restarts and processes.
const PROPERTY: &str = "reads/external_time_us";

/// What SET GLOBAL has changed in this process.
#[derive(Default)]
pub(crate) struct Globals {
    reads_external: AtomicBool,
}

pub(super) fn is_enabled(database: &Database, settings: &Settings) -> bool {
    let global = || database.read_globals.reads_external.load(Relaxed);
    settings.reads.reads_external.unwrap_or_else(global)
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

/// Carries out SET GLOBAL, and says whether the variable is one of these. `None` is DEFAULT.
pub(crate) fn set_global(context: &Context, name: &str, value: Option<&Cell>) -> Result<bool> {
    let text = |value| cell_text(context, value);
    match (name, value) {
        (EXTERNAL_READ, value) => {
            let is_on = value.map_or(Ok(false), |value| switch(&text(value)?))?;
            let globals = &context.database.read_globals;
            globals.reads_external.store(is_on, Relaxed);
        }
        (EXTERNAL_TIME, Some(value)) => {
            raise(context, value).map_err(|failure| failure.at(EXTERNAL_TIME))?
        }
        (EXTERNAL_TIME, None) => return Err(invalid(format!("{name} cannot go back to 0"))),
        _ => return Ok(false),
    }
    Ok(true)
}

fn raise(context: &Context, value: &Cell) -> Result<()> {
    let storage = &context.database.storage;
    let clocks = Clocks::of(context.database, &context.transaction, None)?;
    let time_us = match value {
        Cell::Expression(time) => {
            let on_read_clock = Context {
                transaction: context.transaction.clone(),
                started_us: clocks.now_us,
                ..*context
            };
            time::instant(&on_read_clock, time)?
        }
        value => time::of_text(context, &cell_text(context, value)?)?,
    };
    clocks.require_passed(time_us)?;
    let is_conflict = |failure: &Failure| failure.0.kind() == ErrorKind::Conflict;
    storage.retry(context.cancel(), is_conflict, || {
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
pub(crate) fn variable(context: &Context, name: &str) -> Result<Option<ScalarValue>> {
    let name = name.to_lowercase();
    let (is_global, name) = match name.split_once('.') {
        Some((scope, name)) => (scope == "global", name),
        None => (false, name.as_str()),
    };
    let value = match name {
        "tidb_current_ts" => time::to_tso(current_us(context)?),
        EXTERNAL_TIME => stored_us(&context.database.storage.begin()?)?.map_or(0, time::to_tso),
        EXTERNAL_READ if is_global => {
            let globals = &context.database.read_globals;
            globals.reads_external.load(Relaxed).into()
        }
        EXTERNAL_READ => is_enabled(context.database, context.settings).into(),
        _ => return Ok(None),
    };
    Ok(Some(value.into()))
}

/// The time of the transaction, or else of the statement.
///
/// A TSO counts whole milliseconds. Taking the next one, and waiting for it, makes sure that it
/// comes after every earlier write and before every later one.
fn current_us(context: &Context) -> Result<i64> {
    let Some(running) = &context.reads.running else {
        return Ok(context.started_us);
    };
    let point = &running.point;
    if let Some(past) = point.past().filter(|_| point.began_us().is_some()) {
        return Ok(past.time_us);
    }
    if let Some(current_us) = point.current_us.get() {
        return Ok(*current_us);
    }
    let clocks = Clocks::of(context.database, &context.transaction, None)?;
    let next_us = (clocks.now_us / 1000 + 1) * 1000;
    std::thread::sleep(Duration::from_micros((next_us - clocks.now_us) as u64));
    Ok(*point.current_us.get_or_init(|| next_us))
}
