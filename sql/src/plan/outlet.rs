//! Where a running query puts its rows, and the turn that it holds while it makes them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use tokio::sync::mpsc::Sender;

use crate::runtime::{AdmissionControl, Permit};

/// How long a query keeps its turn while its reader takes no rows.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Outlet {
    /// Before the sender, so that the turn is free by the time the reader sees the last row.
    turn: Option<Box<dyn Permit>>,
    turns: Option<Arc<dyn AdmissionControl>>,
    is_alone: bool,
    sender: Sender<RecordBatch>,
    has_sent: bool,
}

impl Outlet {
    pub(super) fn new(
        sender: Sender<RecordBatch>,
        turns: Option<Arc<dyn AdmissionControl>>,
    ) -> Self {
        Self {
            turn: None,
            turns,
            is_alone: false,
            sender,
            has_sent: false,
        }
    }

    pub(super) async fn take_turn(&mut self) {
        if let Some(turns) = &self.turns {
            self.turn = None;
            self.turn = Some(turns.acquire(self.is_alone).await);
        }
    }

    pub(super) async fn take_turn_alone(&mut self) {
        self.is_alone = true;
        self.take_turn().await;
    }

    pub(super) fn was_shared(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.was_shared())
    }

    /// Whether the query ran out of memory before any row had left.
    pub(super) fn may_start_again(&self, result: &Result<(), DataFusionError>) -> bool {
        let cause = result.as_ref().err().map(DataFusionError::find_root);
        !self.has_sent && matches!(cause, Some(DataFusionError::ResourcesExhausted(_)))
    }

    /// `false` if the reader has gone. A reader that stalls costs the query its turn, so that
    /// nobody waits for a client, or for another query of the same statement.
    pub(super) async fn send(&mut self, batch: RecordBatch) -> bool {
        self.has_sent = true;
        if self.turn.is_some() && self.sender.capacity() == 0 {
            let room = tokio::time::timeout(PATIENCE, self.sender.reserve());
            if room.await.is_err() {
                self.turn = None;
            }
        }
        let is_read = self.sender.send(batch).await.is_ok();
        if is_read && self.turn.is_none() {
            self.take_turn().await;
        }
        is_read
    }
}
