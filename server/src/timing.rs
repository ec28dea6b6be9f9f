//! How long statements take, and how they fail.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::StreamExt;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use upfuse_sql::{Outcome, RowStream};
use upfuse_storage::metrics::{Durations, SECONDS_BUCKETS};
use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind, Result};

const ERRORS: [(ErrorKind, &str); 11] = [
    (ErrorKind::Invalid, "invalid"),
    (ErrorKind::NotFound, "not_found"),
    (ErrorKind::AlreadyExists, "already_exists"),
    (ErrorKind::DuplicateKey, "duplicate_key"),
    (ErrorKind::Conflict, "conflict"),
    (ErrorKind::Expired, "expired"),
    (ErrorKind::Damaged, "damaged"),
    (ErrorKind::Unsupported, "unsupported"),
    (ErrorKind::Io, "io"),
    (ErrorKind::Cancelled, "cancelled"),
    (ErrorKind::Internal, "internal"),
];

pub(super) struct StatementMetrics {
    queries: Arc<QueryTimes>,
    writes: Histogram,
    others: Histogram,
    errors: IntCounterVec,
}

struct QueryTimes {
    all: Histogram,
    /// Those that the dashboard has yet to take.
    latest: Mutex<Durations>,
}

/// Ends a query's time when its rows are dropped, read to the end or not.
struct QueryTimer(Arc<QueryTimes>, Instant);

impl StatementMetrics {
    pub(super) fn register(registry: &Registry) -> Result<Self> {
        let register = || {
            let help = "Time from a statement's arrival to its end, or to the last row of a query";
            let seconds = HistogramOpts::new("fuse_statement_duration_seconds", help);
            let seconds = HistogramVec::new(seconds.buckets(SECONDS_BUCKETS.into()), &["kind"])?;
            let errors = Opts::new("fuse_statement_errors_total", "Statements that failed");
            let errors = IntCounterVec::new(errors, &["error"])?;
            for (_, name) in ERRORS {
                errors.with_label_values(&[name]);
            }
            registry.register(Box::new(seconds.clone()))?;
            registry.register(Box::new(errors.clone()))?;
            Ok(Self {
                queries: Arc::new(QueryTimes {
                    all: seconds.with_label_values(&["query"]),
                    latest: Mutex::default(),
                }),
                writes: seconds.with_label_values(&["write"]),
                others: seconds.with_label_values(&["other"]),
                errors,
            })
        };
        register()
            .map_err(|error: prometheus::Error| Error::new(ErrorKind::Internal, error.to_string()))
    }

    /// The times of the queries since the last call.
    pub(super) fn take_query_times(&self) -> Durations {
        std::mem::take(&mut lock(&self.queries.latest))
    }

    pub(super) async fn timed(
        &self,
        statement: impl Future<Output = Result<Outcome>>,
    ) -> Result<Outcome> {
        let started = Instant::now();
        let result = statement.await;
        let seconds = started.elapsed().as_secs_f64();
        match result {
            Ok(Outcome::Rows(rows)) => {
                let timer = QueryTimer(self.queries.clone(), started);
                let (schema, errors) = (rows.schema(), self.errors.clone());
                let rows = rows.inspect(move |batch| {
                    let _held = &timer;
                    if let Err(error) = batch {
                        count(&errors, error);
                    }
                });
                return Ok(Outcome::Rows(RowStream::new(schema, rows)));
            }
            Ok(Outcome::Written(_)) => self.writes.observe(seconds),
            Ok(_) => self.others.observe(seconds),
            Err(ref error) => count(&self.errors, error),
        }
        result
    }
}

impl Drop for QueryTimer {
    fn drop(&mut self) {
        let elapsed = self.1.elapsed();
        self.0.all.observe(elapsed.as_secs_f64());
        lock(&self.0.latest).observe(elapsed);
    }
}

fn count(errors: &IntCounterVec, error: &Error) {
    let known = ERRORS.iter().find(|(kind, _)| *kind == error.kind());
    let name = known.map_or("other", |(_, name)| name);
    errors.with_label_values(&[name]).inc();
}
