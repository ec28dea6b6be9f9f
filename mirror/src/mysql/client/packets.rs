//! Cuts a connection's bytes into MySQL's packets.

use std::time::{Duration, Instant};

use upfuse_storage::Cancel;

use crate::mysql::bytes::{Malformed, little_endian};
use crate::source::{Endpoint, Result};
use crate::transport::{TICK, Transport};

const HEADER_BYTES: usize = 4;
/// A packet of this length goes on in the next one.
const FULL_PART_BYTES: usize = 0xFF_FFFF;
/// A row or event can hold two values of the largest `max_allowed_packet`.
pub(in crate::mysql) const MAX_PACKET_BYTES: usize = (2 << 30) + (1 << 20);
const BUFFER_BYTES: usize = 256 << 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::mysql) struct PacketStream {
    transport: Transport,
    /// How long the server may stay silent while we wait for it.
    pub timeout: Duration,
    silent_for: Duration,
    sequence: u8,
    buffer: Vec<u8>,
    /// The unread part of `buffer`.
    start: usize,
    end: usize,
    /// The earlier parts of a long packet, and the last long packet handed out.
    parts: Vec<u8>,
    joined: Vec<u8>,
}

impl PacketStream {
    pub(super) fn connect(endpoint: &Endpoint, cancel: &Cancel) -> Result<Self> {
        let peer = format!("{}:{}", endpoint.host, endpoint.port);
        Ok(Self {
            transport: Transport::connect(endpoint, peer, DEFAULT_TIMEOUT, cancel)?,
            timeout: DEFAULT_TIMEOUT,
            silent_for: Duration::ZERO,
            sequence: 0,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            end: 0,
            parts: Vec::new(),
            joined: Vec::new(),
        })
    }

    pub(super) fn start_tls(&mut self, endpoint: &Endpoint) -> Result<()> {
        // Bytes from before the handshake must not pass as protected ones.
        if self.start != self.end {
            return Err(Malformed.into());
        }
        self.transport.start_tls(endpoint)
    }

    /// Sends the first packet of a command.
    pub fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.silent_for = Duration::ZERO;
        self.write(&[&[code], body].concat())
    }

    pub(super) fn write(&mut self, mut payload: &[u8]) -> Result<()> {
        let mut framed = Vec::with_capacity(payload.len() + HEADER_BYTES);
        loop {
            let (part, rest) = payload.split_at(payload.len().min(FULL_PART_BYTES));
            framed.extend_from_slice(&part.len().to_le_bytes()[..3]);
            framed.push(self.sequence);
            framed.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
            payload = rest;
            if part.len() < FULL_PART_BYTES {
                break;
            }
        }
        self.transport.write(&framed)
    }

    /// Waits for the next packet, and lends it out.
    #[inline]
    pub fn read(&mut self) -> Result<&[u8]> {
        let length = loop {
            match self.whole_packet()? {
                Some(length) => break length,
                None => self.fill(TICK)?,
            }
        };
        let payload = self.start + HEADER_BYTES;
        self.sequence = self.buffer[payload - 1].wrapping_add(1);
        self.start = payload + length;
        if self.parts.is_empty() {
            return Ok(&self.buffer[payload..self.start]);
        }
        self.joined = std::mem::take(&mut self.parts);
        (self.joined).extend_from_slice(&self.buffer[payload..self.start]);
        Ok(&self.joined)
    }

    /// Whether a packet arrives within `wait`, so that `read` will not block.
    pub fn has_packet_within(&mut self, wait: Duration) -> Result<bool> {
        if self.whole_packet()?.is_some() {
            return Ok(true);
        }
        let began = Instant::now();
        loop {
            self.fill(wait.clamp(Duration::from_micros(100), TICK))?;
            let is_whole = self.whole_packet()?.is_some();
            if is_whole || began.elapsed() >= wait {
                return Ok(is_whole);
            }
        }
    }

    /// The same without a wait, which a socket's timeout cannot make shorter than a clock tick.
    pub fn has_packet_now(&mut self) -> Result<bool> {
        self.transport.set_nonblocking(true)?;
        let outcome = self.has_packet_within(Duration::ZERO);
        self.transport.set_nonblocking(false)?;
        outcome
    }

    /// The length of the next packet's last part, once all of it is in the buffer.
    #[inline]
    fn whole_packet(&mut self) -> Result<Option<usize>> {
        loop {
            let unread = &self.buffer[self.start..self.end];
            let Some((header, rest)) = unread.split_first_chunk::<HEADER_BYTES>() else {
                return Ok(None);
            };
            let length = little_endian(header) as usize & FULL_PART_BYTES;
            match rest.get(..length) {
                None => return Ok(None),
                Some(_) if length < FULL_PART_BYTES => return Ok(Some(length)),
                Some(_) if self.parts.len() > MAX_PACKET_BYTES => return Err(Malformed.into()),
                Some(part) => self.parts.extend_from_slice(part),
            }
            self.start += HEADER_BYTES + length;
        }
    }

    /// Reads from the socket once.
    fn fill(&mut self, wait: Duration) -> Result<()> {
        self.joined = Vec::new();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end * 2, 0);
        }
        let began = Instant::now();
        match self.transport.read(&mut self.buffer[self.end..], wait)? {
            0 => self.handle_timeout(began.elapsed().min(TICK)),
            count => {
                self.end += count;
                self.silent_for = Duration::ZERO;
                Ok(())
            }
        }
    }

    /// Fails once the server has been silent for too long.
    fn handle_timeout(&mut self, waited: Duration) -> Result<()> {
        self.silent_for += waited;
        if self.silent_for > self.timeout {
            let cause = format!(
                "the server was silent for {} seconds",
                self.timeout.as_secs()
            );
            return Err(self.transport.lost(cause));
        }
        Ok(())
    }

    pub fn close(&mut self) {
        const QUIT: u8 = 1;
        // A server counts the connections that end without QUIT, and logs them.
        if self.transport.set_nonblocking(true).is_ok() {
            self.command(QUIT, &[]).ok();
        }
        self.transport.shut_down();
    }
}

impl Drop for PacketStream {
    fn drop(&mut self) {
        self.close();
    }
}
