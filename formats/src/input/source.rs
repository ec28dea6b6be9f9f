//! The bytes of one input, readable at any offset, whatever they came from.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use upfuse_storage::error::Detail;
use upfuse_storage::{Error, ErrorKind, Result};

use super::invalid;
use super::listing::{ListedFile, Origin};

/// Compressed data may decompress to this size, or to `MAX_COMPRESSION_RATIO` times its own if that
/// is more.
const ALWAYS_ALLOWED_BYTES: u64 = 256 << 20;
const MAX_COMPRESSION_RATIO: u64 = 500;
/// How much a pass over a whole file reads at a time.
pub(super) const PASS_BYTES: u64 = 1 << 20;

/// One input file. A pipe, and whatever had to be decompressed or transcoded, is a private copy.
#[derive(Debug)]
pub(super) struct Source {
    pub name: String,
    len: u64,
    /// Contents of up to this size stay in memory.
    keep_bytes: u64,
    location: Location,
}

#[derive(Debug)]
enum Location {
    Open(Handle),
    /// Opened for each use, so that a glob may match more files than a process can keep open.
    Path(PathBuf, Option<SystemTime>),
}

/// An open [`Source`]. Clones share no position, so threads can read at once.
#[derive(Clone, Debug)]
pub(super) enum Handle {
    Memory(Bytes),
    File(Arc<File>, u64),
}

impl Source {
    /// Opens a file, and decompresses gzip and zstd.
    pub fn open(listed: &ListedFile, keep_bytes: u64) -> Result<Self> {
        let name = &listed.name;
        let source = match &listed.origin {
            Origin::StandardInput => Self::copy_of(name, &mut io::stdin().lock(), keep_bytes)?,
            Origin::Pipe(path) => {
                let mut pipe = File::open(path).map_err(|error| read_error(name, &error))?;
                Self::copy_of(name, &mut pipe, keep_bytes)?
            }
            Origin::File(path) => Self::open_path(listed, path, keep_bytes)?,
        };
        source.decompressed()
    }

    fn open_path(listed: &ListedFile, path: &Path, keep_bytes: u64) -> Result<Self> {
        let mut source = Self {
            name: listed.name.clone(),
            len: listed.bytes,
            keep_bytes,
            location: Location::Path(path.to_owned(), listed.modified),
        };
        // A larger file is better read in pieces, by the threads that decode them.
        if source.len <= keep_bytes.min(PASS_BYTES) {
            let bytes = source.read(0..source.len)?;
            // A writer may have come between the check and the read.
            source.handle()?;
            source.location = Location::Open(Handle::Memory(bytes));
        }
        Ok(source)
    }

    /// Drains a stream into memory or, past `keep_bytes`, into a temporary file with no name.
    fn copy_of(name: &str, stream: &mut dyn Read, keep_bytes: u64) -> Result<Self> {
        let mut read_more = |buffer: &mut Vec<u8>, most: u64| {
            buffer.clear();
            let read = stream.take(most).read_to_end(buffer);
            read.map_err(|error| read_error(name, &error))
        };
        let cannot_copy = |error: io::Error| {
            let folder = std::env::temp_dir();
            let message = format!(
                "cannot keep a temporary copy of {name} in {}: {error}; set TMPDIR to a folder \
                 with room",
                folder.display()
            );
            Error::new(ErrorKind::Io, message)
        };
        let mut buffer = Vec::new();
        let handle = if read_more(&mut buffer, keep_bytes + 1)? as u64 <= keep_bytes {
            Handle::Memory(buffer.into())
        } else {
            let mut file = tempfile::tempfile().map_err(cannot_copy)?;
            let mut len = 0;
            while !buffer.is_empty() {
                file.write_all(&buffer).map_err(cannot_copy)?;
                len += buffer.len() as u64;
                read_more(&mut buffer, PASS_BYTES)?;
            }
            Handle::File(Arc::new(file), len)
        };
        Ok(Self {
            name: name.to_owned(),
            len: handle.size(),
            keep_bytes,
            location: Location::Open(handle),
        })
    }

    /// A source of the same name that holds what `stream` yields.
    pub fn replaced_by(&self, stream: &mut dyn Read) -> Result<Self> {
        Self::copy_of(&self.name, stream, self.keep_bytes)
    }

    fn decompressed(self) -> Result<Self> {
        let stream: Box<dyn Read> = match self.read(0..4)?.as_ref() {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(self.stream(0)?)),
            // The second form is a skippable frame, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                let decoder = zstd::Decoder::new(self.stream(0)?);
                Box::new(decoder.map_err(|error| read_error(&self.name, &error))?)
            }
            _ => return Ok(self),
        };
        let decompressed = self.replaced_by(&mut stream.take(self.decompression_limit() + 1))?;
        self.check_decompressed_size(decompressed.len)?;
        Ok(decompressed)
    }

    /// The most that these bytes may decompress to.
    pub fn decompression_limit(&self) -> u64 {
        ALWAYS_ALLOWED_BYTES.max(self.len.saturating_mul(MAX_COMPRESSION_RATIO))
    }

    pub fn check_decompressed_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.decompression_limit() {
            return Ok(());
        }
        Err(invalid(format!(
            "{} unpacks to more than {} MB and more than {MAX_COMPRESSION_RATIO} times its size, \
             which is the limit; if that is right, unpack it first",
            self.name,
            ALWAYS_ALLOWED_BYTES >> 20
        )))
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    pub fn handle(&self) -> Result<Handle> {
        let (path, modified) = match &self.location {
            Location::Open(handle) => return Ok(handle.clone()),
            Location::Path(path, modified) => (path, modified),
        };
        let file = File::open(path).map_err(|error| read_error(&self.name, &error))?;
        let metadata = file
            .metadata()
            .map_err(|error| read_error(&self.name, &error))?;
        if metadata.len() != self.len || metadata.modified().ok() != *modified {
            let message = format!("{} changed while it was being read; try again", self.name);
            return Err(Error::new(ErrorKind::Io, message).with_detail(Detail::InputChanged));
        }
        Ok(Handle::File(Arc::new(file), self.len))
    }

    /// Reads as much of `range` as the source has.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start.min(self.len)..range.end.min(self.len);
        self.handle()?
            .read(range)
            .map_err(|error| read_error(&self.name, &error))
    }

    pub fn stream(&self, offset: u64) -> Result<Stream> {
        Ok(self.handle()?.stream(offset))
    }

    /// "file, line n" for a byte offset. Lines are counted only here, when a message needs one.
    pub fn line_at(&self, offset: u64) -> String {
        let (mut line, mut after_return) = (1u64, false);
        for start in (0..offset).step_by(PASS_BYTES as usize) {
            let Ok(bytes) = self.read(start..offset.min(start + PASS_BYTES)) else {
                return format!("{}, byte {offset}", self.name);
            };
            for at in memchr::memchr2_iter(b'\n', b'\r', &bytes) {
                let follows_return = if at == 0 {
                    after_return
                } else {
                    bytes[at - 1] == b'\r'
                };
                line += u64::from(bytes[at] == b'\r' || !follows_return);
            }
            after_return = bytes.last() == Some(&b'\r');
        }
        format!("{}, line {line}", self.name)
    }

    pub fn error_at(&self, offset: u64, what: impl std::fmt::Display) -> Error {
        invalid(format!("{}: {what}", self.line_at(offset)))
    }
}

impl Handle {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, len) => *len,
        }
    }

    /// Reads exactly `range`. Offsets may come from a damaged file, so they are checked first.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Self::Memory(bytes) = self {
            return Ok(bytes.slice(range.start as usize..range.end as usize));
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        self.stream(range.start).read_exact(&mut buffer)?;
        Ok(buffer.into())
    }

    pub fn stream(&self, offset: u64) -> Stream {
        Stream {
            handle: self.clone(),
            offset,
        }
    }
}

/// A position in a [`Handle`].
pub(super) struct Stream {
    handle: Handle,
    offset: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.handle {
            Handle::Memory(bytes) => bytes
                .get(self.offset as usize..)
                .unwrap_or_default()
                .read(buffer)?,
            #[cfg(unix)]
            Handle::File(file, _) => {
                std::os::unix::fs::FileExt::read_at(&**file, buffer, self.offset)?
            }
            #[cfg(windows)]
            Handle::File(file, _) => {
                std::os::windows::fs::FileExt::seek_read(&**file, buffer, self.offset)?
            }
        };
        self.offset += count as u64;
        Ok(count)
    }
}

impl io::Seek for Stream {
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

pub(super) fn read_error(name: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("there is no file {name}"))
                .with_detail(Detail::InputFile)
        }
        // Errors that the system did not raise come from a decoder.
        _ if error.raw_os_error().is_none() => {
            invalid(format!("{name} is damaged or cut short: {error}"))
        }
        _ => Error::new(ErrorKind::Io, format!("cannot read {name}: {error}")),
    }
}
