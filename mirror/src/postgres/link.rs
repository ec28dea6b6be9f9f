//! A socket to the server, with or without TLS, cut into messages.

use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use upfuse_storage::Cancel;

use super::{invalid, malformed};
use crate::source::{Endpoint, Fault, Result, TlsMode};

/// The longest that a call stays deaf to being cancelled.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// How long a server may say nothing before its health is in doubt.
pub(super) const SILENCE: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 128 << 10;
/// The server allocates no message larger than 1 GiB.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + 4;
const HEADER_BYTES: usize = 5;

pub(super) struct Link {
    stream: Stream,
    /// Names the server in errors.
    place: String,
    read_timeout: Duration,
    /// Holds the current message from `start` to `next`, and what follows it up to `end`.
    buffer: Vec<u8>,
    start: usize,
    next: usize,
    end: usize,
    pub heard_at: Instant,
}

enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Link {
    pub fn open(endpoint: &Endpoint, cancel: &Cancel) -> Result<Self> {
        let place = endpoint.to_string();
        let failed = |error| Fault::Unreachable(format!("cannot connect to {place}: {error}"));
        let mut socket = connect(endpoint).map_err(failed)?;
        let mut answer = *b"N";
        if endpoint.tls != TlsMode::Disable {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).map_err(failed)?;
            patiently(cancel, || socket.read_exact(&mut answer))?.map_err(failed)?;
        }
        let stream = match &answer {
            b"S" => {
                let mut tls = start_tls(endpoint)?;
                while tls.is_handshaking() {
                    match patiently(cancel, || tls.complete_io(&mut socket))? {
                        Err(error) if error.kind() == IoKind::InvalidData => {
                            return Err(invalid(format!("TLS with {place} failed: {error}")));
                        }
                        result => result.map_err(failed)?,
                    };
                }
                Stream::Tls(Box::new(StreamOwned::new(tls, socket)))
            }
            b"N" if endpoint.tls <= TlsMode::Prefer => Stream::Plain(socket),
            b"N" => {
                return Err(invalid(format!(
                    "{place} does not offer TLS: set ssl = on there, or use ?sslmode=prefer"
                )));
            }
            b"E" => return Err(failed(io::Error::other("it takes no connections now"))),
            _ => return Err(invalid(format!("{place} is no PostgreSQL server"))),
        };
        Ok(Self {
            stream,
            place,
            read_timeout: TICK,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            next: 0,
            end: 0,
            heard_at: Instant::now(),
        })
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let sent = match &mut self.stream {
            Stream::Plain(socket) => socket.write_all(bytes),
            Stream::Tls(tls) => tls.write_all(bytes).and_then(|()| tls.flush()),
        };
        sent.map_err(|error| self.broken(error))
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
        let wait = wait.clamp(Duration::from_micros(1), TICK);
        if wait != self.read_timeout {
            let socket = match &self.stream {
                Stream::Plain(socket) => socket,
                Stream::Tls(tls) => &tls.sock,
            };
            let changed = socket.set_read_timeout(Some(wait));
            changed.map_err(|error| self.broken(error))?;
            self.read_timeout = wait;
        }
        let room = &mut self.buffer[self.end..];
        let read = match &mut self.stream {
            Stream::Plain(socket) => socket.read(room),
            Stream::Tls(tls) => tls.read(room),
        };
        match read {
            Ok(0) => Err(self.broken("the server closed it")),
            Ok(length) => {
                self.end += length;
                self.heard_at = Instant::now();
                Ok(true)
            }
            Err(error) if is_timeout(&error) => Ok(false),
            Err(error) => Err(self.broken(error)),
        }
    }

    pub fn broken(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::Unreachable(format!("lost the connection to {}: {cause}", self.place))
    }
}

fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("the host has no address"));
    for address in (&*endpoint.host, endpoint.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = connected?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TICK))?;
    socket.set_write_timeout(Some(SILENCE))?;
    Ok(socket)
}

fn start_tls(endpoint: &Endpoint) -> Result<ClientConnection> {
    let host = &endpoint.host;
    let name = ServerName::try_from(host.clone())
        .map_err(|_| invalid(format!("{host} is no host name that TLS allows")))?;
    ClientConnection::new(Arc::new(endpoint.tls_config()?), name)
        .map_err(|error| invalid(format!("cannot set up TLS: {error}")))
}

/// Repeats a step that timed out, until the server has been silent for too long.
fn patiently<T>(cancel: &Cancel, mut step: impl FnMut() -> io::Result<T>) -> Result<io::Result<T>> {
    let start = Instant::now();
    loop {
        match step() {
            Err(error) if is_timeout(&error) && start.elapsed() < SILENCE => cancel.check()?,
            Err(error) if is_timeout(&error) => {
                return Ok(Err(io::Error::other("it does not answer")));
            }
            result => return Ok(result),
        }
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        IoKind::WouldBlock | IoKind::TimedOut | IoKind::Interrupted
    )
}
