//! Sends a running query's batches to its reader, and holds its admission permit meanwhile.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use tokio::sync::mpsc::Sender;

use crate::runtime::{AdmissionControl, Permit};

/// How long a query keeps its permit while its reader takes no rows.
const STALL_TIMEOUT: Duration = Duration::from_millis(20);

pub(super) struct BatchSender {
    /// Dropped before the channel, so that it is free by the time the reader sees the last row.
    permit: Option<Box<dyn Permit>>,
    admission: Option<Arc<dyn AdmissionControl>>,
    is_exclusive: bool,
    channel: Sender<RecordBatch>,
    has_sent: bool,
}

impl BatchSender {
    pub(super) fn new(
        channel: Sender<RecordBatch>,
        admission: Option<Arc<dyn AdmissionControl>>,
    ) -> Self {
        Self {
            permit: None,
            admission,
            is_exclusive: false,
            channel,
            has_sent: false,
        }
    }

    pub(super) async fn acquire_permit(&mut self) {
        if let Some(admission) = &self.admission {
            self.permit = None;
            self.permit = Some(admission.acquire(self.is_exclusive).await);
        }
    }

    pub(super) async fn acquire_exclusive_permit(&mut self) {
        self.is_exclusive = true;
        self.acquire_permit().await;
    }

    pub(super) fn was_shared(&self) -> bool {
        self.permit
            .as_ref()
            .is_some_and(|permit| permit.was_shared())
    }

    /// Whether the query ran out of memory before any row had left.
    pub(super) fn may_retry(&self, result: &Result<(), DataFusionError>) -> bool {
        let cause = result.as_ref().err().map(DataFusionError::find_root);
        !self.has_sent && matches!(cause, Some(DataFusionError::ResourcesExhausted(_)))
    }

    /// `false` if the reader has gone. A reader that stalls costs the query its permit, so that
    /// no query waits for a client, or for another query of the same statement.
    pub(super) async fn send(&mut self, batch: RecordBatch) -> bool {
        self.has_sent = true;
        if self.permit.is_some() && self.channel.capacity() == 0 {
            let room = tokio::time::timeout(STALL_TIMEOUT, self.channel.reserve());
            if room.await.is_err() {
                self.permit = None;
            }
        }
        let is_read = self.channel.send(batch).await.is_ok();
        if is_read && self.permit.is_none() {
            self.acquire_permit().await;
        }
        is_read
    }
}
