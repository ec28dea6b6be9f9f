//! Asking the source for its position, on a timer and for readers, and waiting for the mirror to
//! get there.
//!
//! Probes are numbered as they are sent. A reader needs one with a higher number than any sent
//! before it began, so a later probe always serves in place of an earlier one.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use upfuse_storage::Cancel;
use upfuse_storage::mirrors::NotFresh;
use upfuse_storage::util::{lock, now_us};

use super::source::{Fault, Probe, Prober, Result, Source};

const INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// How often a wait looks at its `Cancel`.
const GLANCE: Duration = Duration::from_millis(50);
const MAX_PENDING: usize = 64;
const NO_TIME: i64 = i64::MIN;

/// A probe that the source has answered.
pub(super) struct Answer {
    pub number: u64,
    pub probe: Probe,
    sent: Instant,
}

/// What the log's reader needs to know at a boundary.
pub(super) struct Passed {
    /// The newest probe that lies before the boundary, given once.
    pub answer: Option<Arc<Answer>>,
    pub has_waiters: bool,
    /// The source's clock is not past this.
    pub clock_at_most_us: i64,
}

#[derive(Default)]
pub(super) struct ProbeCounts {
    pub requests: u64,
    pub shared: u64,
    pub retained_log_bytes: Option<u64>,
}

pub(super) struct Probes {
    board: Mutex<Board>,
    wake_prober: Condvar,
    wake_waiters: Condvar,
    safe_us: AtomicI64,
    clock_offset_us: AtomicI64,
}

/// Never held while the source is asked.
#[derive(Default)]
struct Board {
    sent: u64,
    /// The highest number that anyone waits for.
    wanted: u64,
    waiters: usize,
    latest: Option<Arc<Answer>>,
    /// Why the last probe failed, if it did.
    failure: Option<(u64, Fault)>,
    /// Answers that the log has not reached, numbered from `first_pending` on.
    pending: VecDeque<Arc<Answer>>,
    first_pending: u64,
    reached: Option<Arc<Answer>>,
    /// Whether nothing was applied since `reached`, so that an equal answer is reached at once.
    is_at_rest: bool,
    stopped: Option<String>,
    requests: u64,
    shared: u64,
}

impl Answer {
    /// The source read its clock after `sent`. A thousandth allows for clocks that drift apart.
    fn clock_at_most_us(&self) -> i64 {
        let elapsed_us = self.sent.elapsed().as_micros() as i64;
        let time_us = self.probe.time_us;
        time_us.saturating_add(elapsed_us + elapsed_us / 1000 + 1)
    }
}

impl Board {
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

impl Probes {
    pub fn new() -> Self {
        Self {
            board: Mutex::default(),
            wake_prober: Condvar::new(),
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

    pub fn counts(&self) -> ProbeCounts {
        let board = lock(&self.board);
        let latest = board.latest.as_ref();
        ProbeCounts {
            requests: board.requests,
            shared: board.shared,
            retained_log_bytes: latest.and_then(|answer| answer.probe.retained_log_bytes),
        }
    }

    /// Sends probes until `cancel` is raised.
    pub fn run(&self, source: &dyn Source, cancel: &Cancel) {
        let (mut prober, mut due) = (None, Instant::now());
        while self.wait_for_turn(due, cancel) {
            due = Instant::now() + INTERVAL;
            if let Err(fault) = self.ask(source, &mut prober) {
                let mut board = lock(&self.board);
                board.failure = Some((board.sent, fault));
                board.is_at_rest = false;
                drop(board);
                self.wake_waiters.notify_all();
                std::thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
    }

    fn wait_for_turn(&self, due: Instant, cancel: &Cancel) -> bool {
        let mut board = lock(&self.board);
        while !cancel.is_cancelled() {
            let left = due.saturating_duration_since(Instant::now());
            if left.is_zero() || board.wanted > board.sent {
                board.sent += 1;
                return true;
            }
            board = wait(&self.wake_prober, board, left);
        }
        false
    }

    fn ask(&self, source: &dyn Source, kept: &mut Option<Box<dyn Prober>>) -> Result<()> {
        let mut prober = kept.take().map_or_else(|| source.prober(), Ok)?;
        lock(&self.board).requests += 1;
        let (sent, sent_us) = (Instant::now(), now_us());
        let probe = prober.probe()?;
        *kept = Some(prober);
        let midway_us = sent_us + sent.elapsed().as_micros() as i64 / 2;
        let offset_us = probe.time_us.saturating_sub(midway_us);
        // An answer that was held up for long says little about the clock.
        if sent.elapsed() < INTERVAL || lock(&self.board).latest.is_none() {
            self.clock_offset_us.store(offset_us, Ordering::Relaxed);
        }
        self.post(probe, sent);
        Ok(())
    }

    fn post(&self, probe: Probe, sent: Instant) {
        let mut board = lock(&self.board);
        let number = board.sent;
        let tells_nothing_new = board.reached.as_ref().is_some_and(|reached| {
            probe.order == reached.probe.order && probe.catalog == reached.probe.catalog
        });
        let answer = Arc::new(Answer {
            number,
            probe,
            sent,
        });
        (board.latest, board.failure) = (Some(answer.clone()), None);
        if board.is_at_rest && tells_nothing_new {
            self.advance(answer.probe.time_us);
            board.reached = Some(answer);
        } else if number >= board.first_pending {
            board.pending.truncate(MAX_PENDING - 1);
            board.pending.push_back(answer);
        }
        self.wake_waiters.notify_all();
    }

    /// Has a probe sent soon, and gives its number.
    pub fn request(&self) -> u64 {
        self.request_on(&mut lock(&self.board))
    }

    fn request_on(&self, board: &mut Board) -> u64 {
        board.wanted = board.sent + 1;
        self.wake_prober.notify_one();
        board.wanted
    }

    /// Forgets the answers so far, which may be older than the tables about to be followed, and
    /// waits for a new one. Gives its number.
    pub fn start_over(&self, cancel: &Cancel) -> Result<u64> {
        let mut board = lock(&self.board);
        let number = self.request_on(&mut board);
        board.pending.clear();
        (board.first_pending, board.is_at_rest) = (number, false);
        while board.answered() < number {
            cancel.check()?;
            match &board.failure {
                Some((failed, fault)) if *failed >= number => return Err(fault.clone()),
                _ => board = wait(&self.wake_waiters, board, GLANCE),
            }
        }
        Ok(number)
    }

    /// Fails if the source refuses probes for good.
    pub fn check(&self) -> Result<()> {
        match &lock(&self.board).failure {
            Some((_, fault @ Fault::Fatal(_))) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    /// Whether the source logs its schema changes, so that no probe is needed to learn of them.
    pub fn log_tells_all(&self) -> bool {
        let latest = lock(&self.board).latest.clone();
        latest.is_some_and(|answer| answer.probe.catalog.is_empty())
    }

    /// Notes that the log was read up to `order`; `None` passes no probe.
    pub fn pass(&self, order: Option<u64>) -> Passed {
        let mut board = lock(&self.board);
        let is_passed = |answer: &Arc<Answer>| Some(answer.probe.order) <= order;
        let newest = board.pending.iter().rposition(is_passed);
        Passed {
            answer: newest.and_then(|newest| board.pending.drain(..=newest).next_back()),
            has_waiters: board.waiters > 0,
            clock_at_most_us: board.clock_at_most_us(),
        }
    }

    pub fn clock_at_most_us(&self) -> i64 {
        lock(&self.board).clock_at_most_us()
    }

    /// From now on only the log can show that a probe is reached.
    pub fn disturb(&self) {
        lock(&self.board).is_at_rest = false;
    }

    /// Notes that the newest commit is complete up to this time.
    pub fn advance(&self, safe_us: i64) {
        self.safe_us.fetch_max(safe_us, Ordering::AcqRel);
    }

    /// Notes that the newest commit holds all that `answer` saw.
    pub fn reach(&self, answer: Arc<Answer>) {
        self.advance(answer.probe.time_us);
        let mut board = lock(&self.board);
        if !board.has_reached(answer.number) {
            (board.reached, board.is_at_rest) = (Some(answer), true);
        }
        self.wake_waiters.notify_all();
    }

    /// The newest probe that is reached, if it has at least this number.
    pub fn reached(&self, number: u64) -> Option<Arc<Answer>> {
        let reached = lock(&self.board).reached.clone();
        reached.filter(|answer| answer.number >= number)
    }

    pub fn stop(&self, reason: &str) {
        lock(&self.board).stopped = Some(reason.to_owned());
        self.wake_waiters.notify_all();
    }

    /// Has `run` look at its `Cancel` now.
    pub fn wake(&self) {
        self.wake_prober.notify_one();
    }

    pub fn catch_up(&self, timeout: Duration, cancel: &Cancel) -> Result<(), NotFresh> {
        let started = Instant::now();
        let mut board = lock(&self.board);
        board.shared += u64::from(board.wanted > board.sent);
        let number = self.request_on(&mut board);
        board.waiters += 1;
        let outcome = loop {
            let left = timeout.saturating_sub(started.elapsed());
            if board.has_reached(number) {
                break Ok(());
            } else if let Some(reason) = &board.stopped {
                break Err(NotFresh::Stopped(reason.clone()));
            } else if cancel.is_cancelled() {
                break Err(NotFresh::Cancelled);
            } else if left.is_zero() && board.answered() >= number {
                break Err(NotFresh::Behind);
            } else if left.is_zero() {
                let failure = board.failure.as_ref();
                break Err(NotFresh::NoAnswer(
                    failure.map(|(_, fault)| fault.to_string()),
                ));
            }
            if board.failure.is_some() && board.answered() < number {
                self.request_on(&mut board);
            }
            board = wait(&self.wake_waiters, board, left);
        };
        board.waiters -= 1;
        outcome
    }
}

fn wait<'a>(
    signal: &Condvar,
    board: MutexGuard<'a, Board>,
    at_most: Duration,
) -> MutexGuard<'a, Board> {
    let waited = signal.wait_timeout(board, at_most.min(GLANCE));
    waited.unwrap_or_else(PoisonError::into_inner).0
}
