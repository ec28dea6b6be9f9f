//! A stop that outlasts the run, because what shows it may be gone by the next one.

use serde::{Deserialize, Serialize};
use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, Result};

use super::context::Context;
use super::source::{Endpoint, Message};
use super::state::{database_name, decode, encode, stop_key};

#[derive(Serialize, Deserialize)]
struct Stop {
    reason: String,
    /// Given if the mirror had never used the address at which this was found. Trying a clone of
    /// the source must not cost the mirror of the real one a new copy.
    only_at: Option<(String, u16)>,
}

/// Stores the stop, and gives the error to end with.
pub(super) fn store(context: &Context, error: Error) -> Error {
    let (endpoint, reason) = (&context.endpoint, context.error_text(error.clone()));
    let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
    let stored = context.storage.retry(&context.cancel, is_conflict, || {
        let transaction = context.storage.begin()?;
        let Some(mut record) = MirrorRecord::of(&transaction, &context.database)? else {
            return Ok(());
        };
        let is_own = Endpoint::address_in(&record.source) == Some(endpoint.address());
        if is_own {
            record.stopped = Some(reason.clone());
            record.store(&transaction)?;
        }
        let stop = Stop {
            reason: reason.clone(),
            only_at: (!is_own).then(|| endpoint.address()),
        };
        transaction.set_property(&stop_key(&context.database), Some(&encode(&stop)?))?;
        transaction.commit().map(drop)
    });
    match stored {
        Ok(()) => error,
        Err(failure) => error.with_text(format!("\nThis stop could not be stored: {failure}")),
    }
}

/// Fails if the mirror of `endpoint` has stopped for good.
pub(super) fn check(transaction: &Transaction, endpoint: &Endpoint) -> Result<()> {
    let database = database_name(endpoint);
    let Some(stored) = transaction.property(&stop_key(database)) else {
        return Ok(());
    };
    let Stop { reason, only_at } = decode(&stored)?;
    if only_at.is_some_and(|address| address != endpoint.address()) {
        return Ok(());
    }
    let message = Message::from(format!("the mirror of {database} stays stopped until "))
        .with_option("resync", "*")
        .then(format!(" starts it over. It stopped because {reason}"));
    Err(message.into_error(ErrorKind::Invalid))
}

pub(super) fn remove(transaction: &Transaction, database: &str) -> Result<()> {
    transaction.set_property(&stop_key(database), None)
}
