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
use upfuse_syntax::mysql::packets::{Frames, PacketError};

use super::errors::ErrorPacket;
use crate::Shared;

/// A parsed statement is many times the size of its text, so larger packets need a permit.
const LARGE_PACKET_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 16 << 10;
/// Buffers that have grown beyond this are freed after use.
const KEPT_BUFFER_BYTES: usize = 512 << 10;
const MAX_MESSAGE_BYTES: usize = 4096;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Why a connection ends.
pub(super) enum Disconnect {
    /// The client has left or stalled, or needs no answer.
    Silent,
    Error(ErrorPacket),
}

impl From<io::Error> for Disconnect {
    fn from(_: io::Error) -> Self {
        Self::Silent
    }
}

impl From<tokio::time::error::Elapsed> for Disconnect {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Silent
    }
}

impl From<ErrorPacket> for Disconnect {
    fn from(error: ErrorPacket) -> Self {
        Self::Error(error)
    }
}

impl From<PacketError> for Disconnect {
    fn from(fault: PacketError) -> Self {
        Self::Error(fault.into())
    }
}

/// Why a command failed.
pub(super) enum Failure {
    /// The client gets the error, and the connection goes on.
    Error(ErrorPacket),
    Disconnect(Disconnect),
}

impl<T: Into<ErrorPacket>> From<T> for Failure {
    fn from(error: T) -> Self {
        Self::Error(error.into())
    }
}

pub(super) struct Transport {
    socket: Box<dyn Socket>,
    frames: Frames,
    input: BytesMut,
    output: BytesMut,
    /// The packet being written.
    packet: Vec<u8>,
    stall_timeout: Duration,
    large_packets: Arc<Semaphore>,
    /// Held from the start of a large packet until its command is done.
    large_packet_permit: Option<OwnedSemaphorePermit>,
}

impl Transport {
    pub(super) fn new(
        socket: TcpStream,
        stall_timeout: Duration,
        large_packets: Arc<Semaphore>,
    ) -> Self {
        Self {
            socket: Box::new(socket),
            frames: Frames::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            packet: Vec::new(),
            stall_timeout,
            large_packets,
            large_packet_permit: None,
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
        (self.frames.sequence, self.large_packet_permit) = (0, None);
        if self.packet.capacity() > KEPT_BUFFER_BYTES {
            self.packet = Vec::new();
        }
        match self.input.is_empty() {
            true => self.read_more().await,
            false => Ok(()),
        }
    }

    pub(super) async fn receive(&mut self, max_bytes: usize) -> Result<Bytes, Disconnect> {
        let mut deadline = Instant::now() + self.stall_timeout;
        loop {
            if let Some(packet) = self.frames.feed(&mut self.input, max_bytes)? {
                return Ok(packet.into());
            }
            let is_large = (LARGE_PACKET_BYTES..=max_bytes).contains(&self.frames.announced());
            if is_large && self.large_packet_permit.is_none() {
                self.large_packet_permit = self.large_packets.clone().acquire_owned().await.ok();
                deadline = Instant::now() + self.stall_timeout;
            }
            timeout_at(deadline, self.read_more()).await??;
        }
    }

    /// The next packet of a file. Those are not parsed, so they hold no permit for long.
    pub(super) async fn receive_part(&mut self, max_bytes: usize) -> Result<Bytes, Disconnect> {
        let packet = self.receive(max_bytes).await;
        self.large_packet_permit = None;
        packet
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
        self.packet.clear();
        write(&mut self.packet);
        self.frames.sequence = packet_to_chunks(
            self.frames.sequence,
            &mut &self.packet[..],
            &mut self.output,
        );
    }

    pub(super) fn send_error(&mut self, ErrorPacket { code, error }: ErrorPacket, shared: &Shared) {
        let message = shared.text_for_client(error);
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
    pub(super) async fn flush(&mut self) -> Result<(), Disconnect> {
        let was_large = self.output.len() > KEPT_BUFFER_BYTES;
        while self.output.has_remaining() {
            if timeout(self.stall_timeout, self.socket.write_buf(&mut self.output)).await?? == 0 {
                return Err(Disconnect::Silent);
            }
        }
        if was_large {
            self.output = BytesMut::new();
        }
        Ok(timeout(self.stall_timeout, self.socket.flush()).await??)
    }

    /// Sends the error, if there is one and the client still reads.
    pub(super) async fn close(mut self, disconnect: Disconnect, shared: &Shared) {
        const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
        self.large_packet_permit = None;
        let close = async {
            if let Disconnect::Error(error) = disconnect {
                self.send_error(error, shared);
                self.flush().await?;
            }
            Ok::<_, Disconnect>(self.socket.shutdown().await?)
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }
}
