//! Runs one statement and sends its result, unless something stops it first.

use bytes::Bytes;
use futures::StreamExt;
use mysql_common::io::BufMutExt;
use tokio::time::Instant;
use upfuse_sql::{Outcome, RowStream};
use upfuse_storage::{Error, ErrorKind};
use upfuse_syntax::mysql::Parameter;

use super::connection::Connection;
use super::logging::logged_text;
use super::rows::{Protocol, Rows};
use super::transport::Failure;
use super::watchdog::Watchdog;
use crate::processes::Stop;

/// Rows are encoded this far ahead of what the client has taken.
const SEND_BYTES: usize = 128 << 10;

impl Connection {
    /// Shows `text` in the process list, and starts its clock.
    pub(super) fn start_watchdog(&mut self, text: &Bytes) -> Watchdog {
        let id = self.shared.query_ids.next();
        let ticket = self.shared.admission.ticket(id);
        self.session.set_admission(ticket.clone());
        self.process.begin(text.clone(), ticket);
        let timeout = self.status.statement_timeout;
        Watchdog {
            process: (*self.process).clone(),
            canceller: self.session.canceller(),
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            stop: None,
            id,
            started: Instant::now(),
            log_slow: self.shared.limits.log_slow,
            sql: logged_text(text),
            profile: self.session.start_profile(),
            rows_returned: None,
            rows_written: None,
        }
    }

    pub(super) async fn run_statement(
        &mut self,
        text: Bytes,
        parameters: Vec<Parameter>,
        protocol: Protocol,
    ) -> Result<(), Failure> {
        let mut watchdog = self.start_watchdog(&text);
        let result = (self.run_watched(text, parameters, protocol, &mut watchdog)).await;
        self.log(&mut watchdog, result.as_ref().err());
        result
    }

    async fn run_watched(
        &mut self,
        text: Bytes,
        parameters: Vec<Parameter>,
        protocol: Protocol,
        watchdog: &mut Watchdog,
    ) -> Result<(), Failure> {
        let work = self.session.execute(text, parameters);
        let work = self.shared.statements.timed(work);
        let outcome = watchdog
            .during_upload(
                &mut self.transport,
                &mut self.file_requests,
                self.peer.max_packet_bytes,
                work,
            )
            .await;
        self.status = self.session.status();
        self.has_uncommitted |= matches!(outcome, Ok(Outcome::Written(_)));
        self.has_uncommitted &= self.status.in_transaction;
        match outcome? {
            Outcome::Rows(rows) => self.send_rows(rows, protocol, watchdog).await,
            outcome => {
                if let Outcome::Written(report) = outcome {
                    let rows = report.rows_added + report.rows_replaced + report.rows_deleted;
                    watchdog.rows_written = Some(rows);
                }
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
        watchdog: &mut Watchdog,
    ) -> Result<(), Failure> {
        let schema = batches.schema();
        if schema.fields().is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "the query has no columns").into());
        }
        let mut has_begun = false;
        loop {
            let batch = tokio::select! {
                biased;
                stop = watchdog.stopped() => return Err(watchdog.cancel(stop)),
                batch = batches.next() => batch,
                () = self.transport.closed() => return Err(watchdog.cancel(Stop::Connection)),
            };
            let batch = batch.transpose()?;
            let rows = batch.as_ref().map(Rows::new).transpose()?;
            *watchdog.rows_returned.get_or_insert(0) += batch.map_or(0, |it| it.num_rows() as u64);
            // After the first batch, so that most failures are plain errors with no columns.
            if !std::mem::replace(&mut has_begun, true) {
                self.process.set_state("sending");
                let count = schema.fields().len() as u64;
                self.transport.send(|packet| packet.put_lenenc_int(count));
                self.send_columns(schema.fields());
            }
            let Some(mut rows) = rows else {
                self.send_end();
                return Ok(());
            };
            while rows.send(&mut self.transport, protocol, SEND_BYTES) {
                tokio::select! {
                    biased;
                    stop = watchdog.stopped() => return Err(watchdog.cancel(stop)),
                    sent = self.transport.flush() => sent.map_err(|disconnect| {
                        watchdog.cancel(Stop::Connection);
                        Failure::Disconnect(disconnect)
                    })?,
                }
                // A fast reader never makes a write wait, and others share this thread.
                tokio::task::yield_now().await;
            }
        }
    }
}
