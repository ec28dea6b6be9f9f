//! The bytes of one input, readable at any offset, whatever they came from.

mod handle;
mod opener;
mod remote;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use upfuse_storage::error::Detail;
use upfuse_storage::{Error, ErrorKind, Result};

use self::handle::Copies;
pub(super) use self::handle::{Handle, Stream};
pub(super) use self::opener::open_all;
use self::remote::Remote;
use super::{invalid, read_error};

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
    copies: Arc<Copies>,
    location: Location,
}

#[derive(Debug)]
enum Location {
    Open(Handle),
    /// Opened for each use, so that a glob may match more files than a process can keep open.
    Path(PathBuf, Option<SystemTime>),
    /// A Parquet file that is read by ranges, with its ends until it has been opened.
    Remote(Box<Remote>, Option<Handle>),
}

impl Source {
    /// A source of the same name that holds what `stream` yields.
    pub fn replaced_by(&self, stream: &mut dyn Read) -> Result<Self> {
        let handle = self.copies.of_stream(&self.name, stream)?;
        Ok(Self {
            name: self.name.clone(),
            len: handle.size(),
            copies: self.copies.clone(),
            location: Location::Open(handle),
        })
    }

    fn decompressed(self) -> Result<Self> {
        let stream: Box<dyn Read> = match self.read(0..10)?.as_ref() {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(self.stream(0)?)),
            // The second form is a skippable frame, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let decoder = zstd::Decoder::new(self.stream(0)?);
                Box::new(decoder.map_err(|error| read_error(&self.name, &error))?)
            }
            start => {
                let Some(method) = unread_compression(start) else {
                    return Ok(self);
                };
                return Err(invalid(format!(
                    "{} is compressed with {method}; unpack it first, or use gzip or zstd",
                    self.name
                )));
            }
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
            Location::Remote(_, Some(ends)) => return Ok(ends.clone()),
            Location::Remote(remote, None) => return remote.download(&self.copies),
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
        Ok(Handle::File(Arc::new(file), 0..self.len))
    }

    /// A handle that need not be able to read more than `ranges`.
    pub fn handle_for(&self, ranges: impl Iterator<Item = Range<u64>>) -> Result<Handle> {
        match &self.location {
            Location::Remote(remote, _) => remote.fetch(ranges.collect()),
            _ => self.handle(),
        }
    }

    /// Frees what was fetched to open the file.
    pub fn forget_footer(&mut self) {
        if let Location::Remote(_, ends) = &mut self.location {
            *ends = None;
        }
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

fn unread_compression(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'B', b'Z', b'h', _, rest @ ..] if rest == b"1AY&SY" => Some("bzip2"),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some("xz"),
        [b'7', b'z', 0xbc, 0xaf, ..] => Some("7-Zip"),
        [0x04, 0x22, 0x4d, 0x18, ..] => Some("LZ4"),
        _ => None,
    }
}
