//! Starting a mirror on threads of its own, and ending it.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use upfuse_storage::mirrors::{LiveMirror, MirrorRecord, MirrorStatus};
use upfuse_storage::{Cancel, Database, ErrorKind, Result};

use super::context::{Context, MirrorOptions, backoff, sleep};
use super::driver::{Driver, note_outage};
use super::source::{Endpoint, Fault};
use super::start::{Claim, claim, restore_times};
use super::state::MirrorState;

const ASK_RETAINED_LOG_EVERY: Duration = Duration::from_secs(5);

/// The mirror of one source. Dropping it stops it.
pub struct Mirror {
    context: Arc<Context>,
    thread: Option<JoinHandle<Result<()>>>,
    /// Raised when this is dropped, which may be long after the mirror has stopped.
    dropped: Cancel,
}

impl Mirror {
    /// Does nothing yet. `cancel` stops the mirror, and is raised when the mirror ends.
    pub fn new(
        database: &Database,
        url: &str,
        options: MirrorOptions,
        cancel: Cancel,
    ) -> Result<Self> {
        let (storage, endpoint) = (database.clone(), Endpoint::parse(url)?);
        Ok(Self {
            context: Arc::new(Context::new(storage, endpoint, options, cancel)),
            thread: None,
            dropped: Cancel::default(),
        })
    }

    /// The databases that would mirror `url`. The first names the mirror.
    pub fn databases_of(url: &str) -> Result<Vec<String>> {
        let endpoint = Endpoint::parse(url)?;
        Ok(endpoint.schemas.targets().map(String::from).collect())
    }

    /// The name of the first mirrored database.
    pub fn name(&self) -> &str {
        &self.context.database
    }

    /// Its progress at this moment.
    pub fn status(&self) -> MirrorStatus {
        self.context.live.status()
    }

    /// Checks the source and takes over the database, then goes on in the background. A source that
    /// was mirrored before need not be reachable yet.
    pub fn start(&mut self) -> Result<()> {
        let context = self.context.clone();
        let record = MirrorRecord::of(&context.storage.begin()?, &context.database)?;
        if let Some(record) = &record {
            restore_times(&context, record);
        }
        let claimed = match claim(&context) {
            Err(fault @ Fault::Unreachable(_))
                if record.is_some() && !context.options.until_caught_up =>
            {
                Err(fault)
            }
            claimed => Ok(claimed.map_err(Fault::into_error)?),
        };
        context
            .storage
            .live_mirrors()
            .register(context.live.clone());
        let dropped = self.dropped.clone();
        self.thread = Some(super::spawn("upfuse-mirror", move || {
            let run = std::panic::AssertUnwindSafe(|| run(&context, claimed));
            let outcome = std::panic::catch_unwind(run).unwrap_or_else(|_| Err(super::panicked()));
            context.cancel.cancel();
            let error = outcome.as_ref().err();
            let error = error.filter(|error| error.kind() != ErrorKind::Cancelled);
            let error = error.map(|error| context.error_text(error.clone()));
            if let Some(error) = error.as_ref().filter(|_| context.options.notes_failure) {
                context.note(&format!("stopped: {error}"));
            }
            let stays_in_view = error.is_some() && context.options.notes_failure;
            context.live.stop(error);
            if stays_in_view {
                watch_retained_log(&context, &dropped);
            }
            outcome
        })?);
        Ok(())
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the end. The error is of the kind `Cancelled` if the mirror was told to stop.
    pub fn wait(&mut self) -> Result<()> {
        self.thread
            .take()
            .map_or(Ok(()), |thread| super::join(thread)?)
    }

    /// Removes what the mirror made on the source, and leaves its tables as ordinary ones.
    pub fn detach(&self, source_is_gone: bool) -> Result<()> {
        super::detach::detach(&self.context, source_is_gone)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.context.cancel.cancel();
        self.dropped.cancel();
        let _ = self.wait();
        self.context.storage.live_mirrors().unregister(self.name());
    }
}

/// A stopped mirror still keeps the source from freeing its log, which the metrics must show.
fn watch_retained_log(context: &Context, dropped: &Cancel) {
    let ask = || -> Result<Option<u64>, Fault> {
        let Some(state) = MirrorState::of(&context.storage.begin()?, &context.database)? else {
            return Ok(None);
        };
        let source = super::open_source(&context.endpoint, &state.selection, dropped)?;
        source.recall(state.mirror_id, state.attachment.as_deref());
        source.retained_log_bytes()
    };
    loop {
        match ask() {
            Ok(Some(bytes)) => context.live.set_retained_log_bytes(bytes),
            Ok(None) => return,
            Err(_) => {}
        }
        if sleep(ASK_RETAINED_LOG_EVERY, dropped).is_err() {
            return;
        }
    }
}

fn run(context: &Arc<Context>, mut claimed: Result<Claim, Fault>) -> Result<()> {
    let mut failures = 0;
    let claimed = loop {
        match claimed {
            Ok(claimed) => break claimed,
            Err(Fault::Unreachable(why)) => {
                failures += 1;
                note_outage(context, &why, failures);
            }
            Err(fault) => return context.cancel.check().and(Err(fault.into_error())),
        }
        context.sleep(backoff(failures))?;
        claimed = claim(context);
    };
    let source = claimed.source.clone();
    let (for_poller, polled) = (context.clone(), source.clone());
    let poller = super::spawn("upfuse-poller", move || {
        for_poller.live.polls.run(&*polled, &for_poller.cancel);
    })?;
    let (for_checker, checked) = (context.clone(), source.clone());
    let checks = context.options.check_rate > 0 && !context.options.until_caught_up;
    let check = move || super::check::run(&for_checker, &*checked);
    let checker = checks
        .then(|| super::spawn("upfuse-check", check))
        .transpose()?;
    let outcome = Driver::new(context.clone(), claimed).run();
    context.live.polls.wake();
    super::join(poller)?;
    checker.map(super::join).transpose()?;
    // After a takeover or a detach, what is on the source is no longer this run's.
    if let Some(leftovers) = source.leftovers().filter(|_| context.begin().is_ok()) {
        context.note_message(leftovers);
    }
    outcome
}
