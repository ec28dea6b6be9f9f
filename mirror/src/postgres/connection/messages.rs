//! Cuts a connection's bytes into PostgreSQL's messages.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use upfuse_storage::Cancel;

use crate::postgres::malformed;
use crate::source::{Endpoint, Fault, Result, TlsMode, invalid};
use crate::transport::Transport;

/// How long a server may say nothing before we check that it is alive.
pub(in crate::postgres) const SILENCE: Duration = Duration::from_secs(15);
const BUFFER_BYTES: usize = 128 << 10;
/// The server allocates no message larger than 1 GiB.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + 4;
const HEADER_BYTES: usize = 5;

pub(in crate::postgres) struct MessageStream {
    transport: Transport,
    /// Holds the current message from `start` to `next`, and what follows it up to `end`.
    buffer: Vec<u8>,
    start: usize,
    next: usize,
    end: usize,
    pub received_at: Instant,
}

impl MessageStream {
    pub fn open(endpoint: &Endpoint, cancel: &Cancel) -> Result<Self> {
        let mut transport = Transport::connect(endpoint, endpoint.to_string(), SILENCE, cancel)?;
        if endpoint.tls != TlsMode::Disable {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            match transport.negotiate(&request)? {
                b'S' => transport.start_tls(endpoint)?,
                b'N' if endpoint.tls == TlsMode::Prefer => {}
                b'N' => {
                    let advice = endpoint.no_tls_advice();
                    return Err(invalid(format!("{endpoint} does not offer TLS: {advice}")));
                }
                b'E' => return Err(transport.cannot_connect("it takes no connections now")),
                _ => return Err(invalid(format!("{endpoint} is no PostgreSQL server"))),
            }
        }
        Ok(Self {
            transport,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            next: 0,
            end: 0,
            received_at: Instant::now(),
        })
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.transport.write(bytes)
    }

    /// Moves on to the next message, if all of it has been received, and gives its tag.
    #[inline]
    pub fn advance(&mut self) -> Option<u8> {
        let length = self.next_length()?;
        (length <= self.end - self.next && length >= HEADER_BYTES).then(|| {
            self.start = self.next;
            self.next += length;
            self.buffer[self.start]
        })
    }

    /// Makes `advance` give the current message once more.
    pub fn step_back(&mut self) {
        self.next = self.start;
    }

    /// The current message, until the next `receive`.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.buffer[self.start + HEADER_BYTES..self.next]
    }

    #[inline]
    fn next_length(&self) -> Option<usize> {
        let [_, length @ ..] = self.buffer[self.next..self.end].first_chunk::<HEADER_BYTES>()?;
        Some(u32::from_be_bytes(*length) as usize + 1)
    }

    /// Waits for more bytes, once `advance` has run out. False if none came.
    pub fn receive(&mut self, wait: Duration) -> Result<bool> {
        let needed = self.next_length().unwrap_or(HEADER_BYTES);
        if !(HEADER_BYTES..=MAX_MESSAGE_BYTES).contains(&needed) {
            return Err(malformed("message length"));
        }
        if self.next > 0 {
            self.buffer.copy_within(self.next..self.end, 0);
            (self.start, self.next, self.end) = (0, 0, self.end - self.next);
        }
        let size = needed.max(BUFFER_BYTES);
        if self.buffer.len() < size || self.buffer.len() > size * 64 {
            self.buffer.resize(size, 0);
            self.buffer.shrink_to_fit();
        }
        let count = self.transport.read(&mut self.buffer[self.end..], wait)?;
        if count > 0 {
            self.end += count;
            self.received_at = Instant::now();
        }
        Ok(count > 0)
    }

    pub fn lost(&self, cause: impl std::fmt::Display) -> Fault {
        self.transport.lost(cause)
    }
}
