//! Polls: requests for the source's position, sent on a timer and for readers, who then wait for
//! the mirror to get there.
//!
//! Polls are numbered as they are sent. A reader needs one with a higher number than any sent
//! before it began, so a later poll always serves in place of an earlier one.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use upfuse_storage::Cancel;
use upfuse_storage::mirrors::NotFresh;
use upfuse_storage::util::{lock, now_us};

use super::source::{Fault, PollResult, Poller, Result, Source};

const INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// How often a wait looks at its `Cancel`.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const MAX_PENDING: usize = 64;
const NO_TIME: i64 = i64::MIN;

/// A poll that the source has answered.
pub(super) struct Answer {
    pub number: u64,
    pub poll: PollResult,
    sent: Instant,
}

/// What the log's reader needs to know at a boundary.
pub(super) struct Passed {
    /// The newest poll that lies before the boundary, given once.
    pub answer: Option<Arc<Answer>>,
    pub has_waiters: bool,
    /// The source's clock is not past this.
    pub clock_at_most_us: i64,
}

#[derive(Default)]
pub(super) struct PollCounts {
    pub requests: u64,
    pub shared: u64,
    pub retained_log_bytes: Option<u64>,
}

pub(super) struct Polls {
    state: Mutex<State>,
    wake_poller: Condvar,
    wake_waiters: Condvar,
    safe_us: AtomicI64,
    clock_offset_us: AtomicI64,
}

/// Never held while the source is asked.
#[derive(Default)]
struct State {
    sent: u64,
    /// The highest number that anyone waits for.
    wanted: u64,
    waiters: usize,
    latest: Option<Arc<Answer>>,
    /// Why the last poll failed, if it did.
    failure: Option<(u64, Fault)>,
    /// Answers that the log has not reached, numbered from `first_pending` on.
    pending: VecDeque<Arc<Answer>>,
    first_pending: u64,
    reached: Option<Arc<Answer>>,
    /// Whether nothing was applied since `reached`, so that an equal answer is reached at once.
    is_idle: bool,
    stopped: Option<String>,
    requests: u64,
    shared: u64,
}

impl Answer {
    /// The source read its clock after `sent`. A thousandth allows for clocks that drift apart.
    fn clock_at_most_us(&self) -> i64 {
        let elapsed_us = self.sent.elapsed().as_micros() as i64;
        let time_us = self.poll.time_us;
        time_us.saturating_add(elapsed_us + elapsed_us / 1000 + 1)
    }
}

impl State {
    fn answered(&self) -> u64 {
        self.latest.as_ref().map_or(0, |answer| answer.number)
    }

    fn has_reached(&self, number: u64) -> bool {
        let reached = self.reached.as_ref();
        reached.is_some_and(|answer| answer.number >= number)
    }

    fn clock_at_most_us(&self) -> i64 {
        let latest = self.latest.as_ref();
        latest.map_or(NO_TIME, |answer| answer.clock_at_most_us())
    }
}

impl Polls {
    pub fn new() -> Self {
        Self {
            state: Mutex::default(),
            wake_poller: Condvar::new(),
            wake_waiters: Condvar::new(),
            safe_us: AtomicI64::new(NO_TIME),
            clock_offset_us: AtomicI64::new(0),
        }
    }

    pub fn safe_us(&self) -> Option<i64> {
        Some(self.safe_us.load(Ordering::Acquire)).filter(|&time_us| time_us != NO_TIME)
    }

    pub fn clock_offset_us(&self) -> i64 {
        self.clock_offset_us.load(Ordering::Relaxed)
    }

    /// Takes up the times that an earlier run stored.
    pub fn restore(&self, safe_us: Option<i64>, clock_offset_us: i64) {
        let safe_us = safe_us.unwrap_or(NO_TIME);
        self.safe_us.store(safe_us, Ordering::Release);
        self.clock_offset_us
            .store(clock_offset_us, Ordering::Relaxed);
    }

    pub fn counts(&self) -> PollCounts {
        let state = lock(&self.state);
        let latest = state.latest.as_ref();
        PollCounts {
            requests: state.requests,
            shared: state.shared,
            retained_log_bytes: latest.and_then(|answer| answer.poll.retained_log_bytes),
        }
    }

    /// Sends polls until `cancel` is raised.
    pub fn run(&self, source: &dyn Source, cancel: &Cancel) {
        let (mut poller, mut due) = (None, Instant::now());
        while self.wait_until_due(due, cancel) {
            due = Instant::now() + INTERVAL;
            if let Err(fault) = self.poll_once(source, &mut poller) {
                let mut state = lock(&self.state);
                state.failure = Some((state.sent, fault));
                state.is_idle = false;
                drop(state);
                self.wake_waiters.notify_all();
                std::thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
    }

    fn wait_until_due(&self, due: Instant, cancel: &Cancel) -> bool {
        let mut state = lock(&self.state);
        while !cancel.is_cancelled() {
            let left = due.saturating_duration_since(Instant::now());
            if left.is_zero() || state.wanted > state.sent {
                state.sent += 1;
                return true;
            }
            state = wait(&self.wake_poller, state, left);
        }
        false
    }

    fn poll_once(&self, source: &dyn Source, kept: &mut Option<Box<dyn Poller>>) -> Result<()> {
        let mut poller = kept.take().map_or_else(|| source.poller(), Ok)?;
        lock(&self.state).requests += 1;
        let (sent, sent_us) = (Instant::now(), now_us());
        let poll = poller.poll()?;
        *kept = Some(poller);
        let midway_us = sent_us + sent.elapsed().as_micros() as i64 / 2;
        let offset_us = poll.time_us.saturating_sub(midway_us);
        // An answer that was held up for long says little about the clock.
        if sent.elapsed() < INTERVAL || lock(&self.state).latest.is_none() {
            self.clock_offset_us.store(offset_us, Ordering::Relaxed);
        }
        self.record(poll, sent);
        Ok(())
    }

    fn record(&self, poll: PollResult, sent: Instant) {
        let mut state = lock(&self.state);
        let number = state.sent;
        let is_unchanged = state.reached.as_ref().is_some_and(|reached| {
            poll.order == reached.poll.order && poll.catalog == reached.poll.catalog
        });
        let answer = Arc::new(Answer { number, poll, sent });
        (state.latest, state.failure) = (Some(answer.clone()), None);
        if state.is_idle && is_unchanged {
            self.advance(answer.poll.time_us);
            state.reached = Some(answer);
        } else if number >= state.first_pending {
            state.pending.truncate(MAX_PENDING - 1);
            state.pending.push_back(answer);
        }
        self.wake_waiters.notify_all();
    }

    /// The number of the next poll, whenever that is sent.
    pub fn next_number(&self) -> u64 {
        lock(&self.state).sent + 1
    }

    /// Has a poll sent soon, and gives its number.
    pub fn request(&self) -> u64 {
        self.request_locked(&mut lock(&self.state))
    }

    fn request_locked(&self, state: &mut State) -> u64 {
        state.wanted = state.sent + 1;
        self.wake_poller.notify_one();
        state.wanted
    }

    /// Forgets the answers so far, which may be older than the tables about to be followed, and
    /// waits for a new one. Gives its number.
    pub fn restart(&self, cancel: &Cancel) -> Result<u64> {
        let mut state = lock(&self.state);
        let number = self.request_locked(&mut state);
        state.pending.clear();
        (state.first_pending, state.is_idle) = (number, false);
        while state.answered() < number {
            cancel.check()?;
            match &state.failure {
                Some((failed, fault)) if *failed >= number => return Err(fault.clone()),
                _ => state = wait(&self.wake_waiters, state, CANCEL_CHECK_INTERVAL),
            }
        }
        Ok(number)
    }

    /// Fails if the source refuses polls for good.
    pub fn check(&self) -> Result<()> {
        match &lock(&self.state).failure {
            Some((_, fault @ (Fault::Fatal(_) | Fault::Stop(_)))) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    /// Whether the source logs its schema changes, so that no poll is needed to learn of them.
    pub fn log_has_ddl(&self) -> bool {
        let latest = lock(&self.state).latest.clone();
        latest.is_some_and(|answer| answer.poll.catalog.is_empty())
    }

    /// Notes that the log was read up to `order`; `None` passes no poll.
    pub fn pass(&self, order: Option<u64>) -> Passed {
        let mut state = lock(&self.state);
        let is_passed = |answer: &Arc<Answer>| Some(answer.poll.order) <= order;
        let newest = state.pending.iter().rposition(is_passed);
        Passed {
            answer: newest.and_then(|newest| state.pending.drain(..=newest).next_back()),
            has_waiters: state.waiters > 0,
            clock_at_most_us: state.clock_at_most_us(),
        }
    }

    pub fn clock_at_most_us(&self) -> i64 {
        lock(&self.state).clock_at_most_us()
    }

    /// From now on only the log can show that a poll is reached.
    pub fn mark_busy(&self) {
        lock(&self.state).is_idle = false;
    }

    /// Notes that the newest commit is complete up to this time.
    pub fn advance(&self, safe_us: i64) {
        self.safe_us.fetch_max(safe_us, Ordering::AcqRel);
    }

    /// Notes that the newest commit holds all that `answer` saw.
    pub fn reach(&self, answer: Arc<Answer>) {
        self.advance(answer.poll.time_us);
        let mut state = lock(&self.state);
        if !state.has_reached(answer.number) {
            (state.reached, state.is_idle) = (Some(answer), true);
        }
        self.wake_waiters.notify_all();
    }

    /// The newest poll that is reached, if it has at least this number.
    pub fn reached(&self, number: u64) -> Option<Arc<Answer>> {
        let reached = lock(&self.state).reached.clone();
        reached.filter(|answer| answer.number >= number)
    }

    pub fn stop(&self, reason: &str) {
        lock(&self.state).stopped = Some(reason.to_owned());
        self.wake_waiters.notify_all();
    }

    /// Has `run` look at its `Cancel` now.
    pub fn wake(&self) {
        self.wake_poller.notify_one();
    }

    pub fn catch_up(&self, timeout: Duration, cancel: &Cancel) -> Result<(), NotFresh> {
        let started = Instant::now();
        let mut state = lock(&self.state);
        state.shared += u64::from(state.wanted > state.sent);
        let number = self.request_locked(&mut state);
        state.waiters += 1;
        let outcome = loop {
            let left = timeout.saturating_sub(started.elapsed());
            if state.has_reached(number) {
                break Ok(());
            } else if let Some(reason) = &state.stopped {
                break Err(NotFresh::Stopped(reason.clone()));
            } else if cancel.is_cancelled() {
                break Err(NotFresh::Cancelled);
            } else if left.is_zero() && state.answered() >= number {
                break Err(NotFresh::Behind);
            } else if left.is_zero() {
                let failure = state.failure.as_ref();
                break Err(NotFresh::NoAnswer(
                    failure.map(|(_, fault)| fault.to_string()),
                ));
            }
            if state.failure.is_some() && state.answered() < number {
                self.request_locked(&mut state);
            }
            state = wait(&self.wake_waiters, state, left);
        };
        state.waiters -= 1;
        outcome
    }
}

fn wait<'a>(
    signal: &Condvar,
    state: MutexGuard<'a, State>,
    at_most: Duration,
) -> MutexGuard<'a, State> {
    let waited = signal.wait_timeout(state, at_most.min(CANCEL_CHECK_INTERVAL));
    waited.unwrap_or_else(PoisonError::into_inner).0
}
