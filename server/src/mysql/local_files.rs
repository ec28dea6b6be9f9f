//! Fetches the file of LOAD DATA LOCAL from the client, while its statement runs.

use std::pin::pin;

use bytes::{BufMut, Bytes, BytesMut};
use futures::future::Either;
use tokio::sync::mpsc::UnboundedReceiver;
use upfuse_sql::frontend::FileRequest;

use super::transport::{Disconnect, Failure, Transport};
use super::watchdog::Watchdog;
use crate::processes::Stop;

const SEND_FILE: u8 = 0xfb;

impl Watchdog {
    /// Like [`Self::during`], for work that may ask for one of the client's files.
    pub(super) async fn during_upload<T>(
        &mut self,
        transport: &mut Transport,
        requests: &mut UnboundedReceiver<FileRequest>,
        max_packet_bytes: usize,
        work: impl Future<Output = upfuse_storage::Result<T>>,
    ) -> Result<T, Failure> {
        // An earlier statement may have failed before its request was seen.
        while requests.try_recv().is_ok() {}
        let mut work = pin!(work);
        let result_or_request = async {
            tokio::select! {
                biased;
                result = &mut work => result.map(Either::Left),
                Some(request) = requests.recv() => Ok(Either::Right(request)),
            }
        };
        let request = match self.during(transport, result_or_request).await? {
            Either::Left(value) => return Ok(value),
            Either::Right(request) => request,
        };
        let process = self.process.clone();
        let received = tokio::select! {
            biased;
            () = process.ended() => Err(Disconnect::Silent),
            received = self.receive(transport, request, max_packet_bytes) => received,
        };
        if received.is_err() {
            self.cancel(Stop::Connection);
        }
        let result = self.during(transport, work).await;
        received.map_err(Failure::Disconnect).and(result)
    }

    /// Reads to the file's end even if the statement fails or is stopped, since the client hears no
    /// answer sooner.
    async fn receive(
        &mut self,
        transport: &mut Transport,
        FileRequest { path, chunks }: FileRequest,
        max_packet_bytes: usize,
    ) -> Result<(), Disconnect> {
        transport.send(|packet| {
            packet.put_u8(SEND_FILE);
            packet.put_slice(path.as_bytes());
        });
        transport.flush().await?;
        let mut is_whole = false;
        let forward = async {
            let mut chunk = BytesMut::new();
            while !is_whole {
                let packet = transport.receive_part(max_packet_bytes).await?;
                is_whole = packet.is_empty();
                chunk.extend_from_slice(&packet);
                // Sending fails once the statement has failed, which then says why.
                if chunk.len() >= FileRequest::CHUNK_BYTES || is_whole && !chunk.is_empty() {
                    let _ = chunks.send(chunk.split().freeze()).await;
                }
            }
            let _ = chunks.send(Bytes::new()).await;
            Ok(())
        };
        let stop = tokio::select! {
            biased;
            stop = self.stopped() => stop,
            forwarded = forward => return forwarded,
        };
        self.cancel(stop);
        drop(chunks);
        while !is_whole {
            is_whole = transport.receive_part(max_packet_bytes).await?.is_empty();
        }
        Ok(())
    }
}
