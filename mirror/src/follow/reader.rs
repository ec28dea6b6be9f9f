//! Reads the log on a thread of its own, and cuts it into batches of whole transactions.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::{Duration, Instant};

use upfuse_storage::{Error, ErrorKind};

use super::{BatchEnd, Goal, Piece, Step};
use crate::context::Context;
use crate::polls::Answer;
use crate::source::{Changes, Event, Log, Position, Result};
use crate::visible::Span;

/// Two pieces are in memory at a time, and applying one takes a few times its size.
const PIECES_PER_MEMORY_LIMIT: u64 = 16;
const MAX_PIECE_BYTES: u64 = 128 << 20;
/// How long a read of the log may keep a poll, or an open batch, from being looked at.
const IDLE_WAIT: Duration = Duration::from_millis(10);
const BUSY_WAIT: Duration = Duration::from_millis(1);
const KEEPALIVE: Duration = Duration::from_secs(1);
/// A mirror that has passed no poll for this long is catching up, and gathers for as long.
const BEHIND: Duration = Duration::from_secs(1);
/// A read as of a time within a batch is refused if the batch began long before. So recent
/// changes are cut by the source's time too, however fast they arrive.
const MAX_RECENT_SPAN_US: i64 = 3_000_000;
const RECENT_US: i64 = 300_000_000;

pub(super) struct Reader {
    context: Arc<Context>,
    log: Box<dyn Log>,
    goal: Goal,
    pieces: Sender<Result<Piece>>,
    /// Each asks for one piece, and may give a position that has become durable.
    requests: Receiver<Option<Position>>,
    is_requested: bool,
    is_closed: bool,
    durable: Option<Position>,
    piece_bytes: usize,
    changes: Changes,
    steps: Vec<Step>,
    bytes_in_steps: usize,
    batch: Batch,
    /// The last boundary, and how many rows had been read by then.
    order: u64,
    rows_at_boundary: u64,
    is_inside_transaction: bool,
    /// What the source had acknowledged by this time has been read.
    complete_us: i64,
    /// Whether the log alone shows that, as it does when it holds all DDL.
    log_has_ddl: bool,
    passed_poll_at: Option<Instant>,
}

#[derive(Default)]
struct Batch {
    /// When its first change was read, and when the source committed its changes.
    content: Option<(Instant, Span)>,
    has_commit_times: bool,
    rows: u64,
    answer: Option<Arc<Answer>>,
    /// Whether some of it was handed over already.
    is_split: bool,
}

impl Reader {
    pub fn new(
        context: Arc<Context>,
        log: Box<dyn Log>,
        goal: Goal,
        pieces: Sender<Result<Piece>>,
        requests: Receiver<Option<Position>>,
    ) -> Self {
        let share = context.storage.memory_limit() / PIECES_PER_MEMORY_LIMIT;
        Self {
            order: log.position().order,
            complete_us: context.live.polls.safe_us().unwrap_or(0),
            log_has_ddl: context.live.polls.log_has_ddl(),
            context,
            log,
            goal,
            pieces,
            requests,
            is_requested: false,
            is_closed: false,
            durable: None,
            piece_bytes: share.min(MAX_PIECE_BYTES) as usize,
            changes: Changes::default(),
            steps: Vec::new(),
            bytes_in_steps: 0,
            batch: Batch::default(),
            rows_at_boundary: 0,
            is_inside_transaction: false,
            passed_poll_at: None,
        }
    }

    pub fn run(mut self) {
        if let Err(fault) = self.read() {
            let _ = self.pieces.send(Err(fault));
        }
    }

    fn read(&mut self) -> Result<()> {
        let mut wait = IDLE_WAIT;
        while !self.is_closed {
            let event = self.log.next(&mut self.changes, wait)?;
            let mut committed_us = None;
            match event {
                Event::Rows => self.is_inside_transaction = true,
                Event::Schema(change) => {
                    self.add_step(Step::Schema(change));
                    self.is_inside_transaction = true;
                }
                Event::Boundary {
                    order,
                    committed_us: time_us,
                } => (self.order, committed_us) = (order, Some(time_us)),
                Event::Idle => {}
                Event::End => return self.end(),
            }
            self.take_requests()?;
            if committed_us.is_some() || !self.is_inside_transaction {
                wait = self.between_transactions(committed_us)?;
            } else if self.is_full() {
                self.batch.is_split = true;
                self.send_piece(None)?;
            }
        }
        Ok(())
    }

    /// `ended` is given if a transaction has just ended, with its time if the log tells that.
    /// Returns how long the next read may wait.
    fn between_transactions(&mut self, ended: Option<Option<i64>>) -> Result<Duration> {
        let passed = self.context.live.polls.pass(match self.goal {
            Goal::Forever => Some(self.order),
            Goal::Until(..) => None,
        });
        if let Some(committed_us) = ended {
            let rows = self.changes.pushed() - self.rows_at_boundary;
            self.rows_at_boundary += rows;
            self.batch.rows += rows;
            if std::mem::take(&mut self.is_inside_transaction) || rows > 0 {
                self.add_content(committed_us, passed.clock_at_most_us);
            }
            // Whatever comes later in the log was acknowledged after this one took its time.
            if let Some(time_us) = committed_us.filter(|_| self.log_has_ddl) {
                self.complete_us = self.complete_us.max(time_us.saturating_sub(1));
            }
        }
        if let Some(answer) = passed.answer {
            self.reconcile(&answer, passed.clock_at_most_us)?;
            self.complete_us = self.complete_us.max(answer.poll.time_us);
            (self.batch.answer, self.passed_poll_at) = (Some(answer), Some(Instant::now()));
        }
        if self.log.is_mid_change() {
            self.is_inside_transaction = true;
            return Ok(BUSY_WAIT);
        }
        if self.is_due(passed.has_waiters, passed.clock_at_most_us) {
            self.close(self.log.position(), false)?;
        }
        let is_busy = passed.has_waiters || self.batch.answer.is_some();
        Ok(match is_busy || self.batch.content.is_some() {
            true => BUSY_WAIT,
            false => IDLE_WAIT,
        })
    }

    fn reconcile(&mut self, answer: &Answer, clock_at_most_us: i64) -> Result<()> {
        for change in self.log.reconcile(&answer.poll)? {
            self.add_step(Step::Schema(change));
            self.add_content(None, clock_at_most_us);
        }
        Ok(())
    }

    fn add_step(&mut self, step: Step) {
        self.gather_rows();
        self.steps.push(step);
    }

    fn gather_rows(&mut self) {
        if !self.changes.is_empty() {
            self.bytes_in_steps += self.changes.bytes();
            self.steps.push(Step::Rows(self.changes.take()));
        }
    }

    fn add_content(&mut self, committed_us: Option<i64>, clock_at_most_us: i64) {
        let safe_us = self.context.live.polls.safe_us().unwrap_or(0);
        let first_us = committed_us.unwrap_or(self.complete_us.max(safe_us));
        let last_us = committed_us.unwrap_or(clock_at_most_us);
        self.batch.has_commit_times |= committed_us.is_some();
        let start = || (Instant::now(), Span { first_us, last_us });
        let (_, span) = self.batch.content.get_or_insert_with(start);
        span.first_us = span.first_us.min(first_us);
        span.last_us = span.last_us.max(last_us);
    }

    fn is_full(&self) -> bool {
        self.bytes_in_steps + self.changes.bytes() >= self.piece_bytes
    }

    fn is_due(&self, has_waiters: bool, clock_us: i64) -> bool {
        let Some((opened, span)) = self.batch.content else {
            return self.is_requested && self.batch.answer.is_some();
        };
        let options = &self.context.options;
        let is_wanted = (has_waiters || options.until_caught_up) && self.batch.answer.is_some();
        let keeps_up = self.passed_poll_at.is_some_and(|at| at.elapsed() < BEHIND);
        let age = match keeps_up {
            true => options.batch_age,
            false => options.batch_age.max(BEHIND),
        };
        let longest_us = MAX_RECENT_SPAN_US.max(options.batch_age.as_micros() as i64);
        let is_long = span.last_us.saturating_sub(span.first_us) >= longest_us
            && span.last_us > clock_us.saturating_sub(RECENT_US)
            && self.batch.has_commit_times;
        // While the last batch is still being applied, this one may as well grow.
        (self.is_requested && (is_wanted || opened.elapsed() >= age))
            || is_long
            || self.batch.is_split
            || self.batch.rows >= options.batch_size
            || self.is_full()
    }

    fn end(&mut self) -> Result<()> {
        let Goal::Until(position, answer) = self.goal.clone() else {
            let message = "internal error: the log ended by itself";
            return Err(Error::new(ErrorKind::Internal, message).into());
        };
        let clock_at_most_us = self.context.live.polls.clock_at_most_us();
        if self.is_inside_transaction {
            self.add_content(None, clock_at_most_us);
        }
        if let Some(answer) = answer {
            self.reconcile(&answer, clock_at_most_us)?;
        }
        self.close(position, true)
    }

    fn close(&mut self, position: Position, is_last: bool) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.send_piece(Some(BatchEnd {
            position,
            span: batch.content.map(|(_, span)| span),
            complete_us: self.complete_us,
            answer: batch.answer,
            is_last,
        }))
    }

    fn send_piece(&mut self, end: Option<BatchEnd>) -> Result<()> {
        self.gather_rows();
        self.bytes_in_steps = 0;
        while !self.is_requested && !self.is_closed {
            match self.requests.recv_timeout(KEEPALIVE) {
                Ok(durable) => self.accept(durable)?,
                Err(RecvTimeoutError::Timeout) => self.confirm()?,
                Err(RecvTimeoutError::Disconnected) => self.is_closed = true,
            }
        }
        let steps = std::mem::take(&mut self.steps);
        self.is_requested = false;
        let _ = self.pieces.send(Ok(Piece { steps, end }));
        Ok(())
    }

    fn take_requests(&mut self) -> Result<()> {
        loop {
            match self.requests.try_recv() {
                Ok(durable) => self.accept(durable)?,
                Err(TryRecvError::Empty) => return Ok(()),
                Err(TryRecvError::Disconnected) => {
                    self.is_closed = true;
                    return Ok(());
                }
            }
        }
    }

    fn accept(&mut self, durable: Option<Position>) -> Result<()> {
        self.is_requested = true;
        if durable.is_none() || durable == self.durable {
            return Ok(());
        }
        self.durable = durable;
        self.confirm()
    }

    /// Saying the same again keeps the source from giving up on a mirror that is busy.
    fn confirm(&mut self) -> Result<()> {
        match &self.durable {
            Some(position) => self.log.confirm(position),
            None => Ok(()),
        }
    }
}
