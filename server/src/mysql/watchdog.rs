//! Stops a statement on KILL, on its timeout, or when its client disconnects.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use upfuse_sql::Canceller;
use upfuse_sql::frontend::Profile;
use upfuse_storage::{Error, ErrorKind};

use super::errors::{INTERRUPTED, SHUTTING_DOWN, TIMED_OUT};
use super::transport::{Failure, Transport};
use crate::hints::WithOption;
use crate::processes::{Process, Stop};
use crate::query_id::QueryId;

/// Lives as long as one statement.
pub(super) struct Watchdog {
    pub process: Process,
    pub canceller: Canceller,
    pub deadline: Option<Instant>,
    pub stop: Option<Stop>,
    pub id: QueryId,
    pub started: Instant,
    pub log_slow: Duration,
    // The rest is for the query log.
    pub sql: String,
    pub profile: Arc<Profile>,
    pub rows_returned: Option<u64>,
    pub rows_written: Option<u64>,
}

/// Logs a slow or stopped statement, without its SQL, which may hold secrets.
impl Drop for Watchdog {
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

impl Watchdog {
    /// Awaits work of the session. Stopped work is still awaited, so that the client learns the
    /// real outcome: a write may have committed just before.
    pub(super) async fn during<T>(
        &mut self,
        transport: &mut Transport,
        work: impl Future<Output = upfuse_storage::Result<T>>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        let stop = tokio::select! {
            biased;
            result = &mut work => return result.map_err(|error| self.explain(error)),
            stop = self.stopped() => stop,
            () = transport.closed() => Stop::Connection,
        };
        self.cancel(stop);
        work.await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Failure {
        match (error.kind(), self.stop) {
            (ErrorKind::Cancelled, Some(stop)) => self.failure(stop),
            _ => error.into(),
        }
    }

    pub(super) async fn stopped(&self) -> Stop {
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

    pub(super) fn cancel(&mut self, stop: Stop) -> Failure {
        self.canceller.cancel();
        self.process.stop(stop);
        self.stop = Some(stop);
        self.failure(stop)
    }

    fn failure(&self, stop: Stop) -> Failure {
        let outcome = self.canceller.outcome();
        Failure::Error(match stop {
            Stop::Statement | Stop::Connection => {
                INTERRUPTED.with_message(format!("the statement was killed, and {outcome}"))
            }
            Stop::Timeout => TIMED_OUT
                .with_message(format!(
                    "the statement ran past its timeout, and {outcome}; see max_execution_time and "
                ))
                .with_option("statement_timeout"),
            Stop::Shutdown => SHUTTING_DOWN.with_message(format!(
                "the server is shutting down; the statement was stopped, and {outcome}"
            )),
        })
    }
}
