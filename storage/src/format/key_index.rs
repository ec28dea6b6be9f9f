//! The index that finds a key's row in a block, in one of two forms.
//!
//! A *sparse index* serves blocks sorted by compact fixed-width keys: the first and last key of
//! each zone.
//! *Fingerprints* serve all others: for each row, some bits of its key's hash beside its number.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ZONE_ROWS;
use super::schema::KeySchema;
use crate::keys::{KeyColumn, Keys};

/// Changes whenever [`Keys::hashes`] or the words of a [`KeyColumn`] do.
const HASH_VERSION: u8 = 1;
const ROWS_PER_BUCKET: u32 = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyIndex {
    columns: KeySchema,
    hash_version: u8,
    form: IndexForm,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum IndexForm {
    /// Little-endian words: for each key column, each zone's first and last value.
    #[serde(rename = "Fences")]
    Sparse(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Where the fingerprints start in the block's file.
    Fingerprints(u64),
}

impl KeyIndex {
    pub fn new(columns: KeySchema, form: IndexForm) -> Self {
        Self {
            columns,
            hash_version: HASH_VERSION,
            form,
        }
    }

    /// The index, if it was built for this very key.
    pub fn fitting(&self, key: &KeySchema) -> Option<&IndexForm> {
        (self.hash_version == HASH_VERSION && self.columns == *key).then_some(&self.form)
    }

    pub fn columns(&self) -> &KeySchema {
        &self.columns
    }

    pub fn bytes(&self, rows: u32) -> u64 {
        match &self.form {
            IndexForm::Sparse(words) => words.len() as u64,
            IndexForm::Fingerprints(_) => FingerprintShape::new(rows).bytes(),
        }
    }

    pub(super) fn is_consistent(&self, rows: u32, file_bytes: u64) -> bool {
        match &self.form {
            _ if self.columns.is_empty() => false,
            IndexForm::Sparse(words) => {
                words.len() == self.columns.len() * rows.div_ceil(ZONE_ROWS) as usize * 16
            }
            IndexForm::Fingerprints(start) => start.saturating_add(self.bytes(rows)) <= file_bytes,
        }
    }
}

/// The sparse index of `keys`, if they are words that strictly ascend.
pub(crate) fn encode_sparse_index(keys: &Keys) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for key_column in keys.columns() {
        let KeyColumn::Words(words) = key_column else {
            return None;
        };
        for zone in words.chunks(ZONE_ROWS as usize) {
            bytes.extend(zone.first()?.to_le_bytes());
            bytes.extend(zone.last()?.to_le_bytes());
        }
    }
    keys.is_strictly_ascending().then_some(bytes)
}

/// Keys in which rows `2 * zone` and `2 * zone + 1` are that zone's first and last.
pub(crate) fn decode_sparse_index(bytes: &[u8], rows: u32) -> Keys {
    let key_columns = bytes
        .chunks(rows.div_ceil(ZONE_ROWS) as usize * 16)
        .map(|key_column| {
            let (words, _) = key_column.as_chunks();
            KeyColumn::words(words.iter().map(|&word| u64::from_le_bytes(word)))
        });
    Keys::from_columns(key_columns.collect())
}

/// The layout of fingerprints, which follows from the number of rows.
///
/// Little-endian u32s: where each bucket starts, and where the last ends; then one entry per row,
/// with the row in its low bits. A hash's high half picks the bucket and its low half fills the
/// entry.
#[derive(Clone, Copy)]
pub(crate) struct FingerprintShape {
    rows: u32,
    buckets: u32,
    row_mask: u32,
}

impl FingerprintShape {
    pub fn new(rows: u32) -> Self {
        Self {
            rows,
            buckets: rows.div_ceil(ROWS_PER_BUCKET).max(1),
            row_mask: u32::MAX.unbounded_shr(rows.saturating_sub(1).leading_zeros()),
        }
    }

    pub fn bytes(self) -> u64 {
        (u64::from(self.buckets) + 1 + u64::from(self.rows)) * 4
    }

    #[inline]
    fn bucket(self, hash: u64) -> usize {
        (((hash >> 32) * u64::from(self.buckets)) >> 32) as usize
    }

    /// The fingerprints of rows with these hashes.
    pub fn encode(self, hashes: &[u64]) -> Vec<u8> {
        let mut starts = vec![0u32; self.buckets as usize + 1];
        for &hash in hashes {
            starts[self.bucket(hash) + 1] += 1;
        }
        for bucket in 1..starts.len() {
            starts[bucket] += starts[bucket - 1];
        }
        let mut words: Vec<[u8; 4]> = starts.iter().map(|start| start.to_le_bytes()).collect();
        let first_entry = words.len();
        words.resize(first_entry + hashes.len(), [0; 4]);
        for (row, &hash) in (0..).zip(hashes) {
            let next = &mut starts[self.bucket(hash)];
            words[first_entry + *next as usize] =
                (hash as u32 & !self.row_mask | row).to_le_bytes();
            *next += 1;
        }
        words.into_flattened()
    }

    /// The bytes that say where the bucket of `hash` lies.
    #[inline]
    pub fn directory_range(self, hash: u64) -> Range<usize> {
        let start = self.bucket(hash) * 4;
        start..start + 8
    }

    /// The bytes of a bucket, from those of [`Self::directory_range`].
    #[inline]
    pub fn bucket_range(self, directory: &[u8]) -> Range<usize> {
        let at = |word| (self.buckets as usize + 1 + u32::from_le_bytes(word) as usize) * 4;
        match directory.as_chunks().0 {
            &[start, end] => at(start)..at(end),
            _ => 0..0,
        }
    }

    /// Calls `found` with each row of a bucket that may have this hash.
    #[inline]
    pub fn candidates_in(self, bucket: &[u8], hash: u64, mut found: impl FnMut(u32)) {
        for &entry in bucket.as_chunks().0 {
            let row = u32::from_le_bytes(entry) ^ (hash as u32 & !self.row_mask);
            if row < self.rows {
                found(row);
            }
        }
    }

    /// Calls `found` with each position in `hashes`, and each row of a whole index that may have
    /// that hash.
    pub fn search(self, index: &[u8], hashes: &[u64], mut found: impl FnMut(usize, u32)) {
        /// Few buckets are longer.
        const WINDOW: usize = 24;
        const BATCH: usize = 64;
        // Loops that hardly branch wait for many cache misses at once.
        for (first, hashes) in (0..).step_by(BATCH).zip(hashes.chunks(BATCH)) {
            let mut buckets = [const { 0..0 }; BATCH];
            for (bucket, &hash) in buckets.iter_mut().zip(hashes) {
                *bucket = self.bucket_range(index.get(self.directory_range(hash)).unwrap_or(&[]));
            }
            let mut promising = 0u64;
            for (position, (bucket, &hash)) in buckets.iter().zip(hashes).enumerate() {
                let entries = index.get(bucket.start..).unwrap_or(&[]).as_chunks::<4>().0;
                let differs = |&entry| (u32::from_le_bytes(entry) ^ hash as u32) & !self.row_mask;
                let is_near = entries.first_chunk::<WINDOW>().is_none_or(|window| {
                    (window.iter()).fold(false, |is_near, entry| is_near | (differs(entry) == 0))
                });
                promising |= u64::from(is_near | (bucket.len() > 4 * WINDOW)) << position;
            }
            while promising != 0 {
                let position = promising.trailing_zeros() as usize;
                promising &= promising - 1;
                let bucket = index.get(buckets[position].clone()).unwrap_or(&[]);
                self.candidates_in(bucket, hashes[position], |row| found(first + position, row));
            }
        }
    }
}
