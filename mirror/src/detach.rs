//! Ending a mirror for good.

use std::time::Duration;

use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, Result};

use super::context::{Context, backoff};
use super::open_source;
use super::source::{Fault, Message, Source};
use super::state::MirrorState;

/// A running mirror holds on to the source until it sees that it was fenced out.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// Removes what the mirror made on the source, and leaves its tables as ordinary ones.
pub(super) fn detach(context: &Context, source_is_gone: bool) -> Result<()> {
    let (database, transaction) = (&context.database, context.storage.begin()?);
    let Some(state) = MirrorState::load(&transaction, &context.endpoint)? else {
        let location = context.storage.location();
        let message = format!("{location} holds no mirror of {}", context.endpoint);
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let record = MirrorRecord::of(&transaction, database)?.unwrap_or_default();
    let source = match source_is_gone {
        true => None,
        false => Some(reach(context, &state, &record)?),
    };
    commit(context, |transaction| context.fence.acquire(transaction))?;
    if let Some(source) = source {
        for removed in remove(context, &*source, state.mirror_id)? {
            context.note(&format!("Removed from the source: {removed}"));
        }
    }
    commit(context, |transaction| {
        context.fence.renew(transaction)?;
        for hidden in [&context.staging, &context.retired] {
            super::visible::retain_tables(context, transaction, hidden, |_| false)?;
            transaction.drop_database(hidden)?;
            // It stays marked as hidden, so that erasing a table finds its earlier copies.
            transaction.set_owner(hidden, None)?;
        }
        for owned in state.selection.schemas.targets() {
            transaction.set_owner(owned, None)?;
        }
        MirrorRecord::remove(transaction, database)?;
        MirrorState::remove(transaction, database)
    })?;
    context.note(&format!(
        "Detached {database}. Its tables stay, and can be written like any others."
    ));
    Ok(())
}

/// Detaching from the wrong server would leave a slot on the right one that nobody knows of.
fn reach(
    context: &Context,
    state: &MirrorState,
    record: &MirrorRecord,
) -> Result<std::sync::Arc<dyn Source>> {
    let check = || {
        let source = open_source(&context.endpoint, &state.selection, &context.cancel)?;
        source.recall(state.mirror_id, state.attachment.as_deref());
        match &state.attachment {
            Some(stored) if record.source != context.endpoint.to_string() => {
                source.attach(state.mirror_id, Some(stored))?;
            }
            _ => drop(source.inspect()?),
        }
        Ok(source)
    };
    check().map_err(|fault: Fault| {
        let (error, source) = (fault.into_error(), &record.source);
        let advice = Message::from(format!("\nIf {source} is gone for good, add "))
            .then(Message::option_name("source_is_gone"));
        let advice = advice.into_error(error.kind());
        error.with_cause(advice)
    })
}

fn remove(context: &Context, source: &dyn Source, mirror_id: u64) -> Result<Vec<String>> {
    let (started, mut failures) = (std::time::Instant::now(), 0);
    loop {
        match source.detach(mirror_id) {
            Err(Fault::Unreachable(_)) if started.elapsed() < RELEASE_TIMEOUT => failures += 1,
            outcome => return outcome.map_err(Fault::into_error),
        }
        context.sleep(backoff(failures))?;
    }
}

fn commit(context: &Context, change: impl Fn(&Transaction) -> Result<()>) -> Result<()> {
    let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
    context.storage.retry(&context.cancel, is_conflict, || {
        let transaction = context.storage.begin()?;
        transaction.act_as_owner();
        change(&transaction)?;
        transaction.commit().map(drop)
    })
}
