//! CRC32Cs over equal ranges of a block, so that any part of it can be read and checked alone.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const MIN_RANGE_BYTES: u64 = 16 * 1024;
/// Keeps the metadata of a large block small.
const MAX_RANGES: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checksums {
    pub file_bytes: u64,
    range_bytes: u64,
    /// One little-endian CRC32C per range.
    #[serde(with = "serde_bytes")]
    sums: Vec<u8>,
}

impl Checksums {
    pub fn of(file: &[u8]) -> Self {
        let file_bytes = file.len() as u64;
        let range_bytes = file_bytes.div_ceil(MAX_RANGES).next_power_of_two();
        let range_bytes = range_bytes.max(MIN_RANGE_BYTES);
        Self {
            file_bytes,
            range_bytes,
            sums: file.chunks(range_bytes as usize).flat_map(sum).collect(),
        }
    }

    pub fn range_bytes(&self) -> u64 {
        self.range_bytes
    }

    /// The smallest checkable range that holds what `range` holds of the file.
    pub fn widen(&self, range: &Range<u64>) -> Range<u64> {
        let end = range.end.min(self.file_bytes);
        let start = range.start.min(end);
        start - start % self.range_bytes
            ..end.next_multiple_of(self.range_bytes).min(self.file_bytes)
    }

    /// Checks the bytes read for a widened range.
    pub fn verify(&self, range: &Range<u64>, bytes: &[u8]) -> Result<(), String> {
        if bytes.len() as u64 != range.end - range.start {
            return Err(format!("it is shorter than its {} bytes", self.file_bytes));
        }
        let first = range.start / self.range_bytes;
        for (index, piece) in (first..).zip(bytes.chunks(self.range_bytes as usize)) {
            let at = index as usize * 4;
            if self.sums.get(at..at + 4) != Some(&sum(piece)) {
                let offset = index * self.range_bytes;
                return Err(format!(
                    "the checksum of the bytes from {offset} does not match"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn is_consistent(&self) -> bool {
        (1..1 << 40).contains(&self.range_bytes)
            && self.file_bytes < 1 << 40
            && self.file_bytes.div_ceil(self.range_bytes) * 4 == self.sums.len() as u64
    }
}

fn sum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).to_le_bytes()
}
