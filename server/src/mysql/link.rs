//! Packets over one socket, with bounds on their size and on how long a client may stall.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use mysql_common::proto::codec::packet_to_chunks;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::decode::{Fault, Frames};
use super::errors::Refusal;

/// A parsed statement is many times the size of its text, so larger packets take turns.
const LARGE_PACKET_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 16 << 10;
/// Buffers that have grown beyond this are given back after use.
const KEPT_BUFFER_BYTES: usize = 512 << 10;
const MAX_MESSAGE_BYTES: usize = 4096;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Why a connection ends.
pub(super) enum Hangup {
    /// The client has left or stalled, or is owed no answer.
    Silent,
    Refused(Refusal),
}

impl From<io::Error> for Hangup {
    fn from(_: io::Error) -> Self {
        Self::Silent
    }
}

impl From<tokio::time::error::Elapsed> for Hangup {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Silent
    }
}

impl From<Refusal> for Hangup {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Hangup {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault.into())
    }
}

pub(super) struct Link {
    socket: Box<dyn Socket>,
    frames: Frames,
    input: BytesMut,
    output: BytesMut,
    /// The packet being written.
    draft: Vec<u8>,
    patience: Duration,
    turns: Arc<Semaphore>,
    /// Held from the start of a large packet until its command is done.
    turn: Option<OwnedSemaphorePermit>,
}

impl Link {
    pub(super) fn new(socket: TcpStream, patience: Duration, turns: Arc<Semaphore>) -> Self {
        Self {
            socket: Box::new(socket),
            frames: Frames::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            draft: Vec::new(),
            patience,
            turns,
            turn: None,
        }
    }

    pub(super) async fn start_tls(&mut self, acceptor: &TlsAcceptor) -> io::Result<()> {
        // What came behind the request is the start of TLS, and must never be taken for a packet.
        let early = io::Cursor::new(self.input.split());
        let plain = std::mem::replace(&mut self.socket, Box::new(tokio::io::empty()));
        let (reader, writer) = tokio::io::split(plain);
        let joined = tokio::io::join(AsyncReadExt::chain(early, reader), writer);
        self.socket = Box::new(acceptor.accept(joined).await?);
        Ok(())
    }

    /// Waits for the first bytes of the next command. It is safe to cancel.
    pub(super) async fn await_command(&mut self) -> io::Result<()> {
        (self.frames.sequence, self.turn) = (0, None);
        if self.draft.capacity() > KEPT_BUFFER_BYTES {
            self.draft = Vec::new();
        }
        match self.input.is_empty() {
            true => self.read_more().await,
            false => Ok(()),
        }
    }

    pub(super) async fn receive(&mut self, max_bytes: usize) -> Result<Bytes, Hangup> {
        let mut deadline = Instant::now() + self.patience;
        loop {
            if let Some(packet) = self.frames.feed(&mut self.input, max_bytes)? {
                return Ok(packet.into());
            }
            let is_large = (LARGE_PACKET_BYTES..=max_bytes).contains(&self.frames.announced());
            if is_large && self.turn.is_none() {
                self.turn = self.turns.clone().acquire_owned().await.ok();
                deadline = Instant::now() + self.patience;
            }
            timeout_at(deadline, self.read_more()).await??;
        }
    }

    async fn read_more(&mut self) -> io::Result<()> {
        self.input.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Returns once the client has left. What it sends meanwhile is kept for later, up to a point.
    pub(super) async fn closed(&mut self) {
        while self.input.len() < LARGE_PACKET_BYTES {
            if self.read_more().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Queues the packet that `write` makes.
    pub(super) fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.draft.clear();
        write(&mut self.draft);
        self.frames.sequence =
            packet_to_chunks(self.frames.sequence, &mut &self.draft[..], &mut self.output);
    }

    pub(super) fn send_error(&mut self, Refusal { code, message }: &Refusal) {
        self.send(|packet| {
            packet.put_u8(0xff);
            packet.put_u16_le(code.0);
            packet.put_u8(b'#');
            packet.put_slice(code.1);
            packet.put_slice(&message.as_bytes()[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        });
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.output.len()
    }

    /// Waits until the client has taken all that is queued. It is safe to cancel.
    pub(super) async fn flush(&mut self) -> Result<(), Hangup> {
        let was_large = self.output.len() > KEPT_BUFFER_BYTES;
        while self.output.has_remaining() {
            if timeout(self.patience, self.socket.write_buf(&mut self.output)).await?? == 0 {
                return Err(Hangup::Silent);
            }
        }
        if was_large {
            self.output = BytesMut::new();
        }
        Ok(timeout(self.patience, self.socket.flush()).await??)
    }

    /// Says why, if the client still listens.
    pub(super) async fn hang_up(mut self, hangup: Hangup) {
        const PATIENCE: Duration = Duration::from_secs(2);
        self.turn = None;
        let farewell = async {
            if let Hangup::Refused(refusal) = hangup {
                self.send_error(&refusal);
                self.flush().await?;
            }
            Ok::<_, Hangup>(self.socket.shutdown().await?)
        };
        let _ = timeout(PATIENCE, farewell).await;
    }
}
