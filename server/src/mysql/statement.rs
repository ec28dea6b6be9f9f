//! Runs one statement and sends its result, unless something stops it first.

use std::io::Write;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use mysql_common::io::BufMutExt;
use tokio::time::Instant;
use upfuse_sql::{Canceller, Outcome, RowStream};
use upfuse_storage::{Error, ErrorKind};
use upfuse_syntax::mysql::Parameter;

use super::connection::Connection;
use super::errors::{INTERRUPTED, Refusal, SHUTTING_DOWN, TIMED_OUT};
use super::link::{Hangup, Link};
use super::rows::{Protocol, Rows};
use crate::processes::{Process, Stop};
use crate::query_id::QueryId;

/// Rows are encoded this far ahead of what the client has taken.
const SEND_BYTES: usize = 128 << 10;

/// Why a command failed.
pub(super) enum Failure {
    /// The client hears why, and the connection goes on.
    Refused(Refusal),
    Hangup(Hangup),
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

/// Watches over one statement for KILL, its timeout and the end of its connection.
pub(super) struct Watch {
    process: Process,
    canceller: Canceller,
    deadline: Option<Instant>,
    stop: Option<Stop>,
    id: QueryId,
    started: Instant,
    log_slow: Duration,
}

/// The line holds no SQL, which may hold secrets.
impl Drop for Watch {
    fn drop(&mut self) {
        let elapsed = self.started.elapsed();
        let ending = match self.stop {
            None if elapsed < self.log_slow => return,
            None => "ended",
            Some(Stop::Timeout) => "timed out",
            Some(_) => "was stopped",
        };
        let (id, connection) = (self.id, self.process.id());
        let line = format!("query {id} of connection {connection} {ending} after {elapsed:.1?}\n");
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

impl Watch {
    /// Awaits work of the session. Stopped work is still awaited, so that the client hears what
    /// really happened: a write may have committed just before.
    pub(super) async fn during<T>(
        &mut self,
        link: &mut Link,
        work: impl Future<Output = crate::Result<T>>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        let stop = tokio::select! {
            biased;
            result = &mut work => return Ok(result?),
            stop = self.stopped() => stop,
            () = link.closed() => Stop::Connection,
        };
        let refusal = self.halt(stop);
        work.await.map_err(|error| match error.kind() {
            ErrorKind::Cancelled => refusal,
            _ => error.into(),
        })
    }

    async fn stopped(&self) -> Stop {
        if let Some(stop) = self.stop {
            return stop;
        }
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Stop::Timeout,
            Some(deadline) => tokio::time::timeout_at(deadline, self.process.stopped())
                .await
                .unwrap_or(Stop::Timeout),
            None => self.process.stopped().await,
        }
    }

    fn halt(&mut self, stop: Stop) -> Failure {
        self.canceller.cancel();
        self.process.stop(stop);
        self.stop = Some(stop);
        Failure::Refused(match stop {
            Stop::Statement | Stop::Connection => {
                INTERRUPTED.because("the statement was killed, and changed nothing")
            }
            Stop::Timeout => TIMED_OUT.because(
                "the statement ran past its timeout, and changed nothing; see max_execution_time \
                 and --statement-timeout",
            ),
            Stop::Shutdown => {
                SHUTTING_DOWN.because("the server is shutting down; the statement changed nothing")
            }
        })
    }
}

impl Connection {
    /// Shows `text` in the process list, and starts its clock.
    pub(super) fn watch(&mut self, text: &Bytes) -> Watch {
        let id = self.shared.query_ids.next();
        let ticket = self.shared.admission.ticket(id);
        self.session.take_turns(ticket.clone());
        self.process.begin(text.clone(), ticket);
        let timeout = self.status.statement_timeout;
        Watch {
            process: (*self.process).clone(),
            canceller: self.session.canceller(),
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            stop: None,
            id,
            started: Instant::now(),
            log_slow: self.shared.limits.log_slow,
        }
    }

    pub(super) async fn run_statement(
        &mut self,
        text: Bytes,
        parameters: Vec<Parameter>,
        protocol: Protocol,
    ) -> Result<(), Failure> {
        let mut watch = self.watch(&text);
        let work = self.session.execute_mysql(text, parameters);
        let work = self.shared.statements.timed(work);
        let outcome = watch.during(&mut self.link, work).await;
        self.status = self.session.status();
        self.has_uncommitted |= matches!(outcome, Ok(Outcome::Written(_)));
        self.has_uncommitted &= self.status.in_transaction;
        match outcome? {
            Outcome::Rows(rows) => self.send_rows(rows, protocol, &mut watch).await,
            _ => {
                self.send_done();
                Ok(())
            }
        }
    }

    /// The query runs only a few batches ahead of what the client takes.
    async fn send_rows(
        &mut self,
        mut batches: RowStream,
        protocol: Protocol,
        watch: &mut Watch,
    ) -> Result<(), Failure> {
        let schema = batches.schema();
        if schema.fields().is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "the query has no columns").into());
        }
        let mut has_begun = false;
        loop {
            let batch = tokio::select! {
                biased;
                stop = watch.stopped() => return Err(watch.halt(stop)),
                batch = batches.next() => batch,
                () = self.link.closed() => return Err(watch.halt(Stop::Connection)),
            };
            let rows = batch.map(|batch| Rows::new(&batch?)).transpose()?;
            // After the first batch, so that most failures are plain errors with no columns.
            if !std::mem::replace(&mut has_begun, true) {
                self.process.set_state("sending");
                let count = schema.fields().len() as u64;
                self.link.send(|packet| packet.put_lenenc_int(count));
                self.send_columns(schema.fields());
            }
            let Some(mut rows) = rows else {
                self.send_end();
                return Ok(());
            };
            while rows.send(&mut self.link, protocol, SEND_BYTES) {
                tokio::select! {
                    biased;
                    stop = watch.stopped() => return Err(watch.halt(stop)),
                    sent = self.link.flush() => sent.map_err(|hangup| {
                        watch.halt(Stop::Connection);
                        Failure::Hangup(hangup)
                    })?,
                }
                // A fast reader never makes a write wait, and others share this thread.
                tokio::task::yield_now().await;
            }
        }
    }
}
