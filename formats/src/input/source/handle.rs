//! Bytes that threads can read at any offset, and the private copies that give such bytes.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind, Result};

use super::PASS_BYTES;
use crate::input::read_error;

/// An open [`Source`](super::Source). Clones share no position, so threads can read at once.
#[derive(Clone, Debug)]
pub(in crate::input) enum Handle {
    Memory(Bytes),
    /// These bytes of the file.
    File(Arc<File>, Range<u64>),
    /// Some pieces of something of this size, each with its offset, in order.
    Pieces(Arc<[(u64, Handle)]>, u64),
}

impl Handle {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
            Self::Pieces(_, size) => *size,
        }
    }

    /// Reads exactly `range`. Offsets may come from a damaged file, so they are checked first.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let length = range.end - range.start;
        match self {
            Self::Memory(bytes) => {
                return Ok(bytes.slice(range.start as usize..range.end as usize));
            }
            Self::Pieces(pieces, _) => {
                if let Some((piece, start)) = piece_at(pieces, range.start)
                    && start + length <= piece.size()
                {
                    return piece.read(start..start + length);
                }
            }
            Self::File(..) => {}
        }
        let mut buffer = vec![0; length as usize];
        self.stream(range.start).read_exact(&mut buffer)?;
        Ok(buffer.into())
    }

    pub fn stream(&self, offset: u64) -> Stream {
        Stream {
            handle: self.clone(),
            offset,
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let left = self.size().saturating_sub(offset).min(buffer.len() as u64);
        let buffer = &mut buffer[..left as usize];
        match self {
            _ if left == 0 => Ok(0),
            Self::Memory(bytes) => (&bytes[offset as usize..]).read(buffer),
            #[cfg(unix)]
            Self::File(file, range) => {
                std::os::unix::fs::FileExt::read_at(&**file, buffer, range.start + offset)
            }
            #[cfg(windows)]
            Self::File(file, range) => {
                std::os::windows::fs::FileExt::seek_read(&**file, buffer, range.start + offset)
            }
            Self::Pieces(pieces, _) => match piece_at(pieces, offset) {
                Some((piece, offset)) => piece.read_at(buffer, offset),
                None => Ok(0),
            },
        }
    }
}

/// The last piece that starts at or before `offset`, and the offset within it.
fn piece_at(pieces: &[(u64, Handle)], offset: u64) -> Option<(&Handle, u64)> {
    let before = pieces.partition_point(|(start, _)| *start <= offset);
    let (start, piece) = pieces[..before].last()?;
    Some((piece, offset - start))
}

/// A position in a [`Handle`].
pub(in crate::input) struct Stream {
    handle: Handle,
    offset: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.handle.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let offset = match to {
            io::SeekFrom::Start(offset) => Some(offset),
            io::SeekFrom::End(delta) => self.handle.size().checked_add_signed(delta),
            io::SeekFrom::Current(delta) => self.offset.checked_add_signed(delta),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}

/// Keeps copies: small ones in memory, and all others in one temporary file with no name, so that
/// an input may have more files than a process can keep open.
#[derive(Debug)]
pub(super) struct Copies {
    /// A copy of up to this size stays in memory.
    pub keep_bytes: u64,
    /// With its length.
    spill: Mutex<Option<(Arc<File>, u64)>>,
}

impl Copies {
    pub fn new(keep_bytes: u64) -> Self {
        Self {
            keep_bytes,
            spill: Mutex::default(),
        }
    }

    /// Drains a stream.
    pub fn of_stream(&self, name: &str, stream: &mut dyn Read) -> Result<Handle> {
        let mut most = self.keep_bytes + 1;
        let next = || {
            let mut buffer = Vec::new();
            let read = (most > 0).then(|| stream.take(most).read_to_end(&mut buffer))?;
            // A terminal reports its end only once.
            most = if buffer.len() as u64 == most {
                PASS_BYTES
            } else {
                0
            };
            Some(
                read.map(|_| buffer.into())
                    .map_err(|error| read_error(name, &error)),
            )
        };
        self.of_pieces(name, &mut std::iter::from_fn(next))
    }

    /// Joins pieces.
    pub fn of_pieces(
        &self,
        name: &str,
        pieces: &mut dyn Iterator<Item = Result<Bytes>>,
    ) -> Result<Handle> {
        let (mut kept, mut bytes) = (Vec::new(), 0);
        while bytes <= self.keep_bytes {
            let Some(piece) = pieces.next().transpose()? else {
                return Ok(Handle::Memory(match kept.len() {
                    1 => kept.remove(0),
                    _ => kept.concat().into(),
                }));
            };
            bytes += piece.len() as u64;
            kept.push(piece);
        }
        let cannot_copy = |error: io::Error| {
            let message = format!(
                "cannot keep a temporary copy of {name} in {}: {error}; set TMPDIR to a folder \
                 with room",
                std::env::temp_dir().display()
            );
            Error::new(ErrorKind::Io, message)
        };
        let mut spill = lock(&self.spill);
        let (file, end) = match &mut *spill {
            Some(spill) => spill,
            none => none.insert((Arc::new(tempfile::tempfile().map_err(cannot_copy)?), 0)),
        };
        let start = *end;
        for piece in kept.into_iter().map(Ok).chain(pieces) {
            let piece = piece?;
            let placed = file.seek(io::SeekFrom::Start(*end));
            placed
                .and_then(|_| file.write_all(&piece))
                .map_err(cannot_copy)?;
            *end += piece.len() as u64;
        }
        Ok(Handle::File(file.clone(), start..*end))
    }
}
