//! When a request is repeated, and when its caller stops waiting.
//!
//! OpenDAL repeats single requests, such as a page of a listing, on a schedule that outlasts a busy
//! store. The caller watches those tries. It gives up sooner on a store that does not answer at
//! all, or when it is cancelled.

use std::error::Error as _;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opendal::ErrorKind as Answer;
use opendal::layers::{RetryEvent, RetryLayer};

use super::http::{self, LAST_STATUS};
use crate::util::lock;
use crate::{Cancel, Error, Result};

/// Doubling from the first wait to the longest, these add up to 30 s. Jitter adds up to as much again.
const RETRIES: usize = 13;
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// A wrong address should not take half a minute to report.
const UNANSWERED_RETRIES: u32 = 5;
/// How often a caller looks up from waiting.
const POLL: Duration = Duration::from_millis(20);

/// When a cancelled caller stops waiting.
#[derive(Clone, Copy)]
pub(crate) enum Stop<'a> {
    /// At once.
    Any(&'a Cancel),
    /// Between tries only, so that a cancelled statement can still tidy up in a sound store.
    BetweenTries(&'a Cancel),
    /// Between tries, if the store has refused them all. Otherwise the outcome has to be learned.
    IfRefused(&'a Cancel),
}

pub(super) struct Cause {
    pub kind: Answer,
    pub text: String,
}

pub(super) struct Failure {
    /// `None` if the caller was cancelled.
    pub cause: Option<Cause>,
    /// Whether the store turned down every try, so that none has had an effect or ever will.
    pub is_refusal: bool,
}

/// What is known of the failed tries of one call.
#[derive(Default)]
struct Tries {
    /// Those of the current request that got no answer.
    unanswered: u32,
    may_have_effect: bool,
    last: Option<Cause>,
    /// No request is sent before this.
    next_try: Option<Instant>,
}

impl Tries {
    fn is_between(&self) -> bool {
        self.next_try.is_some_and(|next| Instant::now() < next)
    }

    fn record(&mut self, error: &opendal::Error) {
        // A 503 without the store's own code may come from a proxy that has passed the request on.
        let status = LAST_STATUS.try_with(|status| status.take()).ok().flatten();
        let is_refusal = error.kind() == Answer::RateLimited || matches!(status, Some(300..500));
        self.may_have_effect |= !is_refusal;
        self.last = Some(Cause::of(error));
    }
}

tokio::task_local! {
    static TRIES: Arc<Mutex<Tries>>;
}

/// Waits are `speed` times shorter than they should be, which only tests ask for.
pub(super) fn layer(speed: u32) -> RetryLayer<fn(RetryEvent<'_>)> {
    RetryLayer::new()
        .with_max_times(RETRIES)
        .with_min_delay(FIRST_WAIT / speed)
        .with_max_delay(LONGEST_WAIT / speed)
        .with_jitter()
        .with_notify(before_wait as fn(RetryEvent<'_>))
}

fn before_wait(event: RetryEvent<'_>) {
    let _ = TRIES.try_with(|tries| {
        let mut tries = lock(tries);
        let has_no_answer =
            event.err.source().is_some() || event.err.message().ends_with("timeout reached");
        let earlier = if event.attempt > 1 {
            tries.unanswered
        } else {
            0
        };
        tries.unanswered = earlier + u32::from(has_no_answer);
        tries.next_try = Some(Instant::now() + event.retry_after);
        tries.record(event.err);
    });
}

/// Runs `request` on a runtime of our own, so the caller may be inside another or none.
pub(super) fn run<T: Send + 'static>(
    request: impl Future<Output = opendal::Result<T>> + Send + 'static,
    stop: Stop<'_>,
) -> Result<Result<T, Failure>> {
    let tries = Arc::<Mutex<Tries>>::default();
    let (sender, receiver) = mpsc::sync_channel(1);
    let watched = async move {
        let outcome = request.await;
        let outcome = outcome.map_err(|error| TRIES.with(|tries| lock(tries).record(&error)));
        sender.send(outcome.ok()).is_ok()
    };
    let watched = LAST_STATUS.scope(None.into(), watched);
    let task = http::runtime()?.spawn(TRIES.scope(tries.clone(), watched));
    let is_cancelled = loop {
        match receiver.recv_timeout(POLL) {
            Ok(Some(value)) => return Ok(Ok(value)),
            Ok(None) => break false,
            Err(RecvTimeoutError::Timeout) => {}
            Err(_) => return Err(Error::internal("a request to the object store was dropped")),
        }
        let seen = lock(&tries);
        let is_cancelled = match stop {
            Stop::Any(cancel) => cancel.is_cancelled(),
            Stop::BetweenTries(cancel) => cancel.is_cancelled() && seen.is_between(),
            Stop::IfRefused(cancel) => {
                cancel.is_cancelled() && seen.is_between() && !seen.may_have_effect
            }
        };
        if !is_cancelled && seen.unanswered <= UNANSWERED_RETRIES {
            continue;
        }
        drop(seen);
        task.abort();
        match receiver.recv() {
            Ok(Some(value)) => return Ok(Ok(value)),
            Ok(None) => break false,
            Err(_) => {
                // The task has ended now, but may have begun another try first.
                let mut seen = lock(&tries);
                seen.may_have_effect |= !seen.is_between();
                break is_cancelled;
            }
        }
    };
    let mut tries = lock(&tries);
    Ok(Err(Failure {
        cause: tries.last.take().filter(|_| !is_cancelled),
        is_refusal: !tries.may_have_effect,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_store_is_given_thirty_seconds_even_without_jitter() {
        let waits = (0..RETRIES).map(|retry| LONGEST_WAIT.min(FIRST_WAIT * (1 << retry)));
        assert!(waits.sum::<Duration>() >= Duration::from_secs(30));
    }
}
