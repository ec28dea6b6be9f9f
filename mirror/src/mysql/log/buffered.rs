//! Holds the events of a transaction that a savepoint or XA may yet take back.

use std::io::{self, BufReader, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;
use upfuse_storage::{Error, ErrorKind};

use super::event::Event;
use crate::source::{Fault, Result};

/// What a transaction buffers beyond this goes to a temporary file.
const MEMORY_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Buffered {
    file: SpooledTempFile,
    bytes: u64,
    /// Whether it may change a mirrored table.
    pub is_relevant: bool,
}

/// Buffered events that are being passed on.
pub(super) struct Released {
    reader: BufReader<SpooledTempFile>,
    bytes_left: u64,
}

impl Default for Buffered {
    fn default() -> Self {
        Self {
            file: SpooledTempFile::new(MEMORY_BUFFER_BYTES),
            bytes: 0,
            is_relevant: false,
        }
    }
}

impl Buffered {
    pub fn len(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, event: &Event) -> Result<()> {
        self.bytes += event.bytes().len() as u64;
        self.file.write_all(event.bytes()).map_err(cannot_buffer)
    }

    pub fn truncate(&mut self, bytes: u64) -> Result<()> {
        self.bytes = bytes;
        let sought = self.file.seek(SeekFrom::Start(bytes));
        sought.map(drop).map_err(cannot_buffer)
    }

    pub fn release(mut self) -> Result<Released> {
        self.file.rewind().map_err(cannot_buffer)?;
        Ok(Released {
            reader: BufReader::new(self.file),
            bytes_left: self.bytes,
        })
    }
}

impl Released {
    /// Puts the next event in `event`, if one is left.
    pub fn next(&mut self, event: &mut Event) -> Result<bool> {
        if self.bytes_left == 0 {
            return Ok(false);
        }
        event.read_from(&mut self.reader).map_err(cannot_buffer)?;
        self.bytes_left = self.bytes_left.saturating_sub(event.bytes().len() as u64);
        Ok(true)
    }
}

fn cannot_buffer(error: io::Error) -> Fault {
    let message = format!("cannot hold a transaction in a temporary file: {error}. Set TMPDIR");
    Error::new(ErrorKind::Io, message).into()
}
