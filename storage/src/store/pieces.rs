//! The parts of a block's file that are in memory, as Parquet's reader takes them.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

/// Checked parts of one block's file.
#[derive(Clone)]
pub(crate) struct Pieces {
    pub(super) file_bytes: u64,
    /// By ascending offset.
    pub(super) pieces: Vec<(u64, Bytes)>,
}

impl Pieces {
    pub(super) fn memory_bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub(super) fn has(&self, range: &Range<u64>) -> bool {
        let rest = self.starting_at(range.start);
        rest.is_ok_and(|rest| range.start + rest.len() as u64 >= range.end)
    }

    fn starting_at(&self, start: u64) -> ParquetResult<Bytes> {
        let after = self.pieces.partition_point(|(offset, _)| *offset <= start);
        match self.pieces[..after].last() {
            Some((offset, bytes)) if start - offset <= bytes.len() as u64 => {
                Ok(bytes.slice((start - offset) as usize..))
            }
            _ => Err(ParquetError::EOF(format!("byte {start} was not read"))),
        }
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Pieces {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(self.starting_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let bytes = self.starting_at(start)?;
        if length > bytes.len() {
            return Err(ParquetError::EOF(format!(
                "the bytes from {start} were not all read"
            )));
        }
        Ok(bytes.slice(..length))
    }
}
