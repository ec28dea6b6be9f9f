//! Makes a transaction's mark from its first events, so that checking one reads little of the log.

use super::event::{self, Event, TransactionStart};
use crate::mysql::gtids::Gtid;
use crate::mysql::position::Mark;

/// Enough to reach the first rows.
const EVENTS: u32 = 6;
/// An event's header, with its time and offset, and the start of its statement or rows.
const BYTES_PER_EVENT: usize = 256;

pub(super) struct Head {
    start: u64,
    digest: crc32fast::Hasher,
    events: u32,
    stamp: Option<i64>,
}

impl Head {
    /// `first` began at the order `start`.
    pub fn new(first: &Event, start: u64, told: &TransactionStart) -> Self {
        let mut head = Self {
            start,
            digest: crc32fast::Hasher::new(),
            events: 0,
            stamp: told.first_committed_us,
        };
        head.add(first);
        head
    }

    #[inline]
    pub fn add(&mut self, event: &Event) {
        let code = event.code();
        if self.is_full() || matches!(code, event::HEARTBEAT | event::LONG_HEARTBEAT) {
            return;
        }
        self.events += 1;
        let bytes = event.bytes();
        self.digest
            .update(&bytes[..bytes.len().min(BYTES_PER_EVENT)]);
        // MariaDB's replicas keep the times of statements, and not those of commits.
        if !matches!(code, event::MARIADB_GTID | event::ANNOTATION) {
            self.stamp.get_or_insert(event.time().into());
        }
    }

    pub fn is_full(&self) -> bool {
        self.events >= EVENTS
    }

    pub fn into_mark(self, gtid: Option<Gtid>, follows: Option<Gtid>) -> Mark {
        Mark {
            start: Some(self.start),
            digest: self.digest.finalize(),
            stamp: self.stamp.unwrap_or(0),
            gtid,
            follows,
        }
    }
}
