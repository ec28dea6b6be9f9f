//! Waits for the server, and lets each side know that the other lives.

use std::time::{Duration, Instant};

use super::WalLog;
use crate::source::Result;

/// After this long without a message, the server is asked for one.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(3);

impl WalLog {
    /// A server that is shutting down keeps asking until all it has sent is confirmed, and would
    /// not stop meanwhile.
    pub(super) fn answer(&mut self) -> Result<()> {
        let (count, last) = self.urgent_requests;
        let count = if last.elapsed() < KEEPALIVE_AFTER {
            count + 1
        } else {
            0
        };
        self.urgent_requests = (count, Instant::now());
        if count > 3 {
            return Err(self
                .stream
                .connection
                .messages
                .lost("the server is shutting down"));
        }
        self.send_status(false)
    }

    pub(super) fn send_status(&mut self, wants_answer: bool) -> Result<()> {
        self.stream.send_status(self.confirmed, wants_answer)
    }

    /// While the stream is not read, its sender must still know that the mirror lives.
    pub(super) fn keep_stream_alive(&mut self) -> Result<()> {
        if self.stream.connection.messages.received_at.elapsed() > KEEPALIVE_AFTER {
            self.send_status(false)?;
            self.stream.connection.messages.received_at = Instant::now();
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, wait: Duration) -> Result<()> {
        if let Some(backlog) = &mut self.backlog {
            backlog.connection.receive(wait)?;
            return self.keep_stream_alive();
        }
        if !self.awaits_answer
            && self.stream.connection.messages.received_at.elapsed() > KEEPALIVE_AFTER
        {
            self.send_status(true)?;
            self.stream.connection.messages.received_at = Instant::now();
            self.awaits_answer = true;
        }
        if self.stream.connection.receive(wait)? {
            self.awaits_answer = false;
        }
        Ok(())
    }
}
