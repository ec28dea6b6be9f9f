//! Packets over a socket, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use upfuse_storage::Cancel;

use crate::mysql::bytes::{Malformed, little_endian};
use crate::mysql::invalid;
use crate::source::{Endpoint, Fault, Result};

const HEADER_BYTES: usize = 4;
/// A packet of this length goes on in the next one.
const FULL_PART_BYTES: usize = 0xFF_FFFF;
/// A row or event can hold two values of the largest `max_allowed_packet`.
pub(in crate::mysql) const MAX_PACKET_BYTES: usize = (2 << 30) + (1 << 20);
const BUFFER_BYTES: usize = 256 << 10;
/// How often a wait looks whether it was cancelled.
const TICK: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub(in crate::mysql) struct Link {
    socket: TcpStream,
    stream: Box<dyn Stream>,
    peer: String,
    cancel: Cancel,
    /// How long the server may stay silent while we wait for it.
    pub patience: Duration,
    silent_for: Duration,
    read_timeout: Duration,
    sequence: u8,
    buffer: Vec<u8>,
    /// The unread part of `buffer`.
    start: usize,
    end: usize,
    /// The earlier parts of a long packet, and the last long packet handed out.
    parts: Vec<u8>,
    joined: Vec<u8>,
}

impl Link {
    pub(super) fn connect(endpoint: &Endpoint, cancel: &Cancel) -> Result<Self> {
        cancel.check()?;
        let peer = format!("{}:{}", endpoint.host, endpoint.port);
        let open = || {
            let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
            for address in (&*endpoint.host, endpoint.port).to_socket_addrs()? {
                outcome =
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
            }
            let socket: TcpStream = outcome?;
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(PATIENCE))?;
            socket.set_read_timeout(Some(TICK))?;
            io::Result::Ok((socket.try_clone()?, socket))
        };
        let (stream, socket) = open()
            .map_err(|error| Fault::Unreachable(format!("cannot connect to {peer}: {error}")))?;
        Ok(Self {
            socket,
            stream: Box::new(stream),
            peer,
            cancel: cancel.clone(),
            patience: PATIENCE,
            silent_for: Duration::ZERO,
            read_timeout: TICK,
            sequence: 0,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            end: 0,
            parts: Vec::new(),
            joined: Vec::new(),
        })
    }

    pub(super) fn start_tls(&mut self, endpoint: &Endpoint) -> Result<()> {
        let peer = self.peer.clone();
        let refusal = |cause: &dyn std::fmt::Display| {
            invalid(format!(
                "TLS with {peer} failed: {cause}. Check sslmode and sslrootcert in the source's URL"
            ))
        };
        // Bytes from before the handshake must not pass as protected ones.
        if self.start != self.end {
            return Err(Malformed.into());
        }
        let name = ServerName::try_from(endpoint.host.clone()).map_err(|error| refusal(&error))?;
        let mut tls = ClientConnection::new(Arc::new(endpoint.tls_config()?), name)
            .map_err(|error| refusal(&error))?;
        let mut socket = self.socket.try_clone().map_err(|error| self.lost(error))?;
        while tls.is_handshaking() {
            match tls.complete_io(&mut socket) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(refusal(&error));
                }
                Err(error) => self.bear(error, TICK)?,
            }
            self.cancel.check()?;
        }
        self.stream = Box::new(StreamOwned::new(tls, socket));
        Ok(())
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
        let sent = self.stream.write_all(&framed);
        (sent.and_then(|()| self.stream.flush())).map_err(|error| self.lost(error))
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
        (self.socket.set_nonblocking(true)).map_err(|error| self.lost(error))?;
        let outcome = self.has_packet_within(Duration::ZERO);
        (self.socket.set_nonblocking(false)).map_err(|error| self.lost(error))?;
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
    fn fill(&mut self, timeout: Duration) -> Result<()> {
        self.cancel.check()?;
        self.joined = Vec::new();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end * 2, 0);
        }
        if timeout != self.read_timeout {
            (self.socket.set_read_timeout(Some(timeout))).map_err(|error| self.lost(error))?;
            self.read_timeout = timeout;
        }
        let began = Instant::now();
        match self.stream.read(&mut self.buffer[self.end..]) {
            Ok(0) => Err(self.lost("the server closed it")),
            Ok(count) => {
                self.end += count;
                self.silent_for = Duration::ZERO;
                Ok(())
            }
            Err(error) => self.bear(error, began.elapsed().min(TICK)),
        }
    }

    /// Lets a timeout pass, until the server has been silent for too long.
    fn bear(&mut self, error: io::Error, waited: Duration) -> Result<()> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        if !matches!(error.kind(), WouldBlock | TimedOut | Interrupted) {
            return Err(self.lost(error));
        }
        self.silent_for += waited;
        if self.silent_for > self.patience {
            let seconds = self.patience.as_secs();
            return Err(self.lost(format!("the server was silent for {seconds} seconds")));
        }
        Ok(())
    }

    pub fn close(&mut self) {
        const QUIT: u8 = 1;
        // A server counts the connections that end without a word, and logs them.
        if self.socket.set_nonblocking(true).is_ok() {
            self.command(QUIT, &[]).ok();
        }
        self.socket.shutdown(Shutdown::Both).ok();
    }

    fn lost(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::Unreachable(format!("lost the connection to {}: {cause}", self.peer))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}
