//! A blocking connection to a source, with or without TLS. Each client cuts its bytes into
//! messages.

mod certificate;
mod tls;

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use upfuse_storage::{Cancel, Error, ErrorKind};

use crate::source::{Endpoint, Fault, Result};

/// No read blocks for longer, so that a cancellation is noticed soon.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// For each of the host's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Transport {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// Names the server in errors.
    peer: String,
    cancel: Cancel,
    /// How long a write, or a step of the handshake, may stall.
    timeout: Duration,
    /// The socket's own setting, kept to spare a system call for each read.
    read_timeout: Duration,
}

impl Transport {
    /// Connects without TLS: both protocols negotiate that in plain text.
    pub fn connect(
        endpoint: &Endpoint,
        peer: String,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<Self> {
        cancel.check()?;
        Ok(Self {
            socket: open_socket(endpoint, timeout).map_err(|error| cannot_connect(&peer, error))?,
            tls: None,
            peer,
            cancel: cancel.clone(),
            timeout,
            read_timeout: TICK,
        })
    }

    /// Sends a request before TLS, and reads its one-byte answer. It reads no further, since bytes
    /// from before the handshake must not pass as protected ones.
    pub fn negotiate(&mut self, request: &[u8]) -> Result<u8> {
        let mut answer = [0];
        let sent = self.socket.write_all(request);
        sent.map_err(|error| self.cannot_connect(error))?;
        let read = self.retry_timeouts(|socket| socket.read_exact(&mut answer))?;
        read.map_err(|error| self.cannot_connect(error))?;
        Ok(answer[0])
    }

    /// Runs the TLS handshake. All later reads and writes are encrypted.
    pub fn start_tls(&mut self, endpoint: &Endpoint) -> Result<()> {
        let name =
            ServerName::try_from(endpoint.host.clone()).map_err(|error| self.tls_failed(error))?;
        let config = Arc::new(tls::client_config(endpoint)?);
        let mut tls =
            ClientConnection::new(config, name).map_err(|error| self.tls_failed(error))?;
        while tls.is_handshaking() {
            match self.retry_timeouts(|socket| tls.complete_io(socket))? {
                Ok(_) => self.cancel.check()?,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(self
                        .refusal(&error)
                        .unwrap_or_else(|| self.tls_failed(error)));
                }
                Err(error) => return Err(self.cannot_connect(error)),
            }
        }
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    /// Repeats a step of the handshake until it ends, or the server has been silent for too long.
    fn retry_timeouts<T>(
        &mut self,
        mut step: impl FnMut(&mut TcpStream) -> io::Result<T>,
    ) -> Result<io::Result<T>> {
        let mut silent_for = Duration::ZERO;
        while silent_for < self.timeout {
            let began = Instant::now();
            match step(&mut self.socket) {
                Err(error) if is_timeout(&error) => self.cancel.check()?,
                outcome => return Ok(outcome),
            }
            // A longer wait means that this process was suspended, which is not the server's fault.
            silent_for += began.elapsed().min(TICK);
        }
        Ok(Err(io::Error::other("it does not answer")))
    }

    /// Works after a cancellation too, so that a client can say that it leaves.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let sent = match &mut self.tls {
            None => self.socket.write_all(bytes),
            Some(tls) => {
                let mut stream = rustls::Stream::new(&mut **tls, &mut self.socket);
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
        };
        sent.map_err(|error| self.refusal(&error).unwrap_or_else(|| self.lost(error)))
    }

    /// Reads once, waiting for `wait` or a [`TICK`], whichever is shorter. Returns 0 if nothing
    /// came; the end of the stream is an error.
    pub fn read(&mut self, buffer: &mut [u8], wait: Duration) -> Result<usize> {
        self.cancel.check()?;
        // A socket refuses a timeout of zero.
        let wait = wait.clamp(Duration::from_micros(1), TICK);
        if wait != self.read_timeout {
            let changed = self.socket.set_read_timeout(Some(wait));
            changed.map_err(|error| self.lost(error))?;
            self.read_timeout = wait;
        }
        let read = match &mut self.tls {
            None => self.socket.read(buffer),
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
        };
        match read {
            Ok(0) => Err(self.lost("the server closed it")),
            Ok(count) => Ok(count),
            Err(error) if is_timeout(&error) => Ok(0),
            // Under TLS 1.3 the server judges our certificate only after the handshake.
            Err(error) => Err(self.refusal(&error).unwrap_or_else(|| self.lost(error))),
        }
    }

    pub fn set_nonblocking(&self, is_on: bool) -> Result<()> {
        let changed = self.socket.set_nonblocking(is_on);
        changed.map_err(|error| self.lost(error))
    }

    pub fn shut_down(&self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }

    pub fn lost(&self, cause: impl Display) -> Fault {
        Fault::Unreachable(format!("lost the connection to {}: {cause}", self.peer))
    }

    pub fn cannot_connect(&self, cause: impl Display) -> Fault {
        cannot_connect(&self.peer, cause)
    }

    /// The fault, if one side has refused the other's certificate.
    fn refusal(&self, error: &io::Error) -> Option<Fault> {
        let advice = tls::advice(error.get_ref()?.downcast_ref()?)?;
        Some(self.tls_failed(format!("{error}. {advice}")))
    }

    /// Fatal, because another attempt would meet the same certificate.
    fn tls_failed(&self, cause: impl Display) -> Fault {
        let message = format!("TLS with {} failed: {cause}", self.peer);
        Error::new(ErrorKind::Invalid, message).into()
    }
}

fn open_socket(endpoint: &Endpoint, write_timeout: Duration) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("the host has no address"));
    for address in (&*endpoint.host, endpoint.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = connected?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TICK))?;
    socket.set_write_timeout(Some(write_timeout))?;
    Ok(socket)
}

fn cannot_connect(peer: &str, cause: impl Display) -> Fault {
    Fault::Unreachable(format!("cannot connect to {peer}: {cause}"))
}

fn is_timeout(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    matches!(error.kind(), WouldBlock | TimedOut | Interrupted)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// Both ends of a connection to a listener of the test's own.
    fn connected(timeout: Duration) -> (Transport, TcpStream, Endpoint) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "mysql://user:secret@{}/shop",
            listener.local_addr().unwrap()
        );
        let endpoint = Endpoint::parse(&url).unwrap();
        let transport = Transport::connect(&endpoint, "shop".into(), timeout, &Cancel::default());
        (transport.unwrap(), listener.accept().unwrap().0, endpoint)
    }

    fn kind<T>(outcome: Result<T>) -> Option<ErrorKind> {
        outcome.err().map(|fault| fault.into_error().kind())
    }

    #[test]
    fn a_read_tells_silence_from_bytes_and_from_the_end() {
        let (mut transport, mut server, _) = connected(LONG);
        let mut buffer = [0; 8];
        assert_eq!(transport.read(&mut buffer, Duration::ZERO).unwrap(), 0);
        server.write_all(b"Sx").unwrap();
        assert_eq!(transport.negotiate(b"").unwrap(), b'S');
        drop(server);
        assert_eq!(transport.read(&mut buffer, LONG).unwrap(), 1);
        let end =
            std::iter::repeat_with(|| transport.read(&mut buffer, LONG)).find_map(Result::err);
        assert!(matches!(end, Some(Fault::Unreachable(_))));
    }

    #[test]
    fn a_silent_handshake_times_out_or_is_cancelled() {
        let (mut transport, _server, endpoint) = connected(2 * TICK);
        assert_eq!(kind(transport.negotiate(b"?")), Some(ErrorKind::Io));
        assert_eq!(kind(transport.start_tls(&endpoint)), Some(ErrorKind::Io));

        let (mut transport, _server, endpoint) = connected(LONG);
        transport.cancel.cancel();
        assert_eq!(kind(transport.negotiate(b"?")), Some(ErrorKind::Cancelled));
        assert_eq!(
            kind(transport.start_tls(&endpoint)),
            Some(ErrorKind::Cancelled)
        );
        assert_eq!(
            kind(transport.read(&mut [0], LONG)),
            Some(ErrorKind::Cancelled)
        );
        assert_eq!(kind(transport.write(b"quit")), None);
    }

    #[test]
    fn a_server_that_does_not_speak_tls_is_a_fatal_error() {
        let (mut transport, mut server, endpoint) = connected(LONG);
        server.write_all(b"this is plain text").unwrap();
        assert_eq!(
            kind(transport.start_tls(&endpoint)),
            Some(ErrorKind::Invalid)
        );
    }
}
