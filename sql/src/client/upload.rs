//! The file of LOAD DATA LOCAL, as it arrives.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::mpsc;
use upfuse_storage::error::Detail;
use upfuse_storage::{Database, Error, ErrorKind, Result};

use super::connection::{FileRequest, Peer};

const QUEUED_CHUNKS: usize = 2;

enum Source {
    Client(mpsc::Receiver<Bytes>),
    /// An embedded session is its own client.
    File(File),
    Ended,
}

/// A client sends its file once. So a copy is kept on disk, for a statement that has to run again
/// or to find the line of an error.
pub(crate) struct Upload {
    source: RefCell<Source>,
    copy: File,
    copied_bytes: Cell<u64>,
}

impl Upload {
    pub(crate) fn open(storage: &Database, peer: Option<&Peer>, path: &str) -> Result<Self> {
        let copy = storage.unnamed_file()?;
        let source = match peer {
            Some(peer) => Source::Client(request(peer, path)?),
            None => Source::File(File::open(path).map_err(|error| {
                let kind = match error.kind() {
                    io::ErrorKind::NotFound => ErrorKind::NotFound,
                    _ => ErrorKind::Io,
                };
                Error::new(kind, format!("cannot open {path}: {error}"))
                    .with_detail(Detail::InputFile)
            })?),
        };
        Ok(Self {
            source: RefCell::new(source),
            copy,
            copied_bytes: Cell::new(0),
        })
    }

    /// The whole file, from its start.
    pub(crate) fn chunks(self: Rc<Self>) -> impl Iterator<Item = Result<Bytes>> {
        let mut offset = 0;
        let chunks = std::iter::repeat_with(move || {
            let chunk = self.chunk_at(offset)?;
            offset += chunk.len() as u64;
            Ok(chunk)
        });
        chunks.take_while(|chunk: &Result<Bytes>| !chunk.as_ref().is_ok_and(Bytes::is_empty))
    }

    fn chunk_at(&self, offset: u64) -> Result<Bytes> {
        let copied = self.copied_bytes.get() - offset;
        if copied > 0 {
            let mut chunk = vec![0; copied.min(FileRequest::CHUNK_BYTES as u64) as usize];
            let read = self.copy.read_exact_at(&mut chunk, offset);
            return read
                .map(|()| chunk.into())
                .map_err(cannot("read the copy of"));
        }
        let chunk = self.source.borrow_mut().next_chunk()?;
        (self.copy.write_all_at(&chunk, offset)).map_err(cannot("keep a copy of"))?;
        self.copied_bytes.set(offset + chunk.len() as u64);
        Ok(chunk)
    }
}

impl Source {
    fn next_chunk(&mut self) -> Result<Bytes> {
        let chunk = match self {
            Self::Client(chunks) => chunks.blocking_recv().ok_or_else(broken_off)?,
            Self::File(file) => {
                let mut chunk = Vec::with_capacity(FileRequest::CHUNK_BYTES);
                let read = file
                    .take(FileRequest::CHUNK_BYTES as u64)
                    .read_to_end(&mut chunk);
                read.map(|_| chunk.into()).map_err(cannot("read"))?
            }
            Self::Ended => Bytes::new(),
        };
        if chunk.is_empty() {
            *self = Self::Ended;
        }
        Ok(chunk)
    }
}

fn request(peer: &Peer, path: &str) -> Result<mpsc::Receiver<Bytes>> {
    let requests = peer.file_requests.as_ref().ok_or_else(|| {
        let message =
            "Loading local data is disabled; enable it in the client, as with mysql --local-infile";
        Error::new(ErrorKind::Invalid, message).with_detail(Detail::LocalFiles)
    })?;
    let (chunks, receiver) = mpsc::channel(QUEUED_CHUNKS);
    let path = path.to_owned();
    (requests.send(FileRequest { path, chunks })).map_err(|_| broken_off())?;
    Ok(receiver)
}

fn broken_off() -> Error {
    Error::new(ErrorKind::Cancelled, "the file did not arrive whole")
}

fn cannot(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("cannot {action} the file: {error}"))
}
