//! Masks, in the bytes of Delta Lake's deletion vectors.

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::paths::{Id, TableFile};
use crate::{Error, Result};

const FILE_VERSION: u8 = 1;
const MAGIC: [u8; 4] = 1_681_511_377u32.to_le_bytes();
/// A portable 64-bit Roaring bitmap of rows below 2^32: one bucket, whose high half is zero.
const ONE_BUCKET: [u8; 12] = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
/// The length before a vector and the CRC-32 after it.
const FRAME_BYTES: u64 = 8;

/// The most rows that a mask gathers before it is written to a file again.
const MAX_INLINE_ROWS: usize = 31;

/// A block's mask: where a file holds it, and the few rows that were masked since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MaskRef {
    pub file: Id,
    pub offset: u64,
    /// The length of magic and bitmap; 0 if all of its rows are inline.
    pub bytes: u32,
    /// How many rows it hides.
    pub rows: u32,
    /// Its CRC-32 once more, which tells it from a sound mask in a file that took this one's name.
    checksum: u32,
    #[serde(default)]
    inline: InlineRows,
}

/// Rows in the order in which they were masked. An array, so that masks can be copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<u32>", into = "Vec<u32>")]
struct InlineRows {
    len: u8,
    rows: [u32; MAX_INLINE_ROWS],
}

impl InlineRows {
    fn with(mut self, rows: impl IntoIterator<Item = u32>) -> Option<Self> {
        for row in rows {
            *self.rows.get_mut(usize::from(self.len))? = row;
            self.len += 1;
        }
        Some(self)
    }

    fn as_slice(&self) -> &[u32] {
        &self.rows[..usize::from(self.len)]
    }
}

impl TryFrom<Vec<u32>> for InlineRows {
    type Error = &'static str;

    fn try_from(rows: Vec<u32>) -> Result<Self, Self::Error> {
        let inline = Self::default().with(rows);
        inline.ok_or("a mask has too many inline rows")
    }
}

impl From<InlineRows> for Vec<u32> {
    fn from(rows: InlineRows) -> Self {
        rows.as_slice().to_vec()
    }
}

impl MaskRef {
    /// `mask` and the live `rows`, with no new file; `None` if they do not fit inline.
    pub fn extended(mask: Option<Self>, rows: &RoaringBitmap) -> Option<Self> {
        let mask = mask.unwrap_or(Self {
            file: Id::new(0, 0),
            offset: 0,
            bytes: 0,
            rows: 0,
            checksum: 0,
            inline: InlineRows::default(),
        });
        Some(Self {
            inline: mask.inline.with(rows)?,
            rows: mask.rows + rows.len() as u32,
            ..mask
        })
    }

    pub fn inline_rows(&self) -> &[u32] {
        self.inline.as_slice()
    }

    /// The part that a file holds, if any.
    pub fn in_file(&self) -> Option<Self> {
        (self.bytes > 0).then(|| Self {
            rows: self.rows.saturating_sub(self.inline.len.into()),
            inline: InlineRows::default(),
            ..*self
        })
    }

    pub fn table_file(&self) -> Option<TableFile> {
        (self.bytes > 0).then_some(TableFile::Masks(self.file))
    }

    /// The mask, from the bytes of [`Self::range`].
    pub fn decode(&self, bytes: &[u8]) -> Result<RoaringBitmap, &'static str> {
        let mask = decode(bytes)?;
        let is_this = bytes.ends_with(&self.checksum.to_be_bytes());
        is_this.then_some(mask).ok_or("it holds another mask")
    }

    pub fn range(&self) -> std::ops::Range<u64> {
        self.offset
            ..self
                .offset
                .saturating_add(u64::from(self.bytes) + FRAME_BYTES)
    }
}

/// One file that holds all of `masks`, and where each lies in it.
pub(crate) fn encode<'a>(
    file: Id,
    masks: impl Iterator<Item = &'a RoaringBitmap>,
) -> Result<(Vec<u8>, Vec<MaskRef>)> {
    let (mut bytes, mut places, mut vector) = (vec![FILE_VERSION], Vec::new(), Vec::new());
    for mask in masks {
        vector.clear();
        vector.extend(MAGIC.iter().chain(&ONE_BUCKET));
        mask.serialize_into(&mut vector).map_err(Error::internal)?;
        places.push(MaskRef {
            file,
            offset: bytes.len() as u64,
            bytes: vector.len() as u32,
            rows: mask.len() as u32,
            checksum: crc32fast::hash(&vector),
            inline: InlineRows::default(),
        });
        bytes.extend_from_slice(&frame(&vector));
    }
    Ok((bytes, places))
}

/// Clears the bit of each of the mask's rows that `words` has.
///
/// Only the stored form of a mask shows the bitmaps that its dense parts are, and those are applied
/// a word at a time.
pub(crate) fn clear_rows(mask: &RoaringBitmap, words: &mut [u64]) {
    /// A container holds the rows that share their high half: as a bitmap if they are more than this.
    const MAX_LISTED_ROWS: usize = 4096;
    const CONTAINER_WORDS: usize = 1024;
    let mut plain = mask.clone();
    plain.remove_run_compression();
    let mut bytes = Vec::with_capacity(plain.serialized_size());
    // Writing to memory cannot fail.
    let _ = plain.serialize_into(&mut bytes);
    // A cookie and a count; each container's high half and size; their offsets; their contents.
    let half = |at: usize| usize::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let containers = half(4) | half(6) << 16;
    let mut contents = &bytes[8 + 8 * containers..];
    for header in (8..).step_by(4).take(containers) {
        let words = words
            .get_mut(half(header) * CONTAINER_WORDS..)
            .unwrap_or_default();
        let rows = half(header + 2) + 1;
        let own;
        if rows > MAX_LISTED_ROWS {
            (own, contents) = contents.split_at(8 * CONTAINER_WORDS);
            for (word, &dead) in words.iter_mut().zip(own.as_chunks().0) {
                *word &= !u64::from_le_bytes(dead);
            }
            continue;
        }
        (own, contents) = contents.split_at(2 * rows);
        for row in own.as_chunks().0.iter().map(|&row| u16::from_le_bytes(row)) {
            if let Some(word) = words.get_mut(usize::from(row / 64)) {
                *word &= !(1 << (row % 64));
            }
        }
    }
}

pub(crate) fn frame(vector: &[u8]) -> Vec<u8> {
    let length = (vector.len() as u32).to_be_bytes();
    [&length, vector, &crc32fast::hash(vector).to_be_bytes()].concat()
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RoaringBitmap, &'static str> {
    let (length, rest) = bytes.split_first_chunk().ok_or("it is too short")?;
    let (vector, checksum) = rest.split_last_chunk().ok_or("it is too short")?;
    if u32::from_be_bytes(*length) as usize != vector.len()
        || u32::from_be_bytes(*checksum) != crc32fast::hash(vector)
    {
        return Err("the checksum of a mask does not match");
    }
    vector
        .strip_prefix(&MAGIC)
        .and_then(|bitmap| bitmap.strip_prefix(&ONE_BUCKET))
        .and_then(|bitmap| RoaringBitmap::deserialize_from(bitmap).ok())
        .ok_or("a mask is not a Roaring bitmap")
}

#[cfg(test)]
mod tests {
    use roaring::RoaringTreemap;

    use super::*;

    #[test]
    fn the_rows_of_sparse_dense_and_unbroken_parts_are_cleared() {
        let mut mask = RoaringBitmap::from_iter((0..65_536).step_by(16));
        mask.extend((65_536..131_072).step_by(3).chain(200_000..270_000));
        mask.extend((400_000..400_100).chain([500_000]));
        mask.optimize();
        for mask in [mask, RoaringBitmap::new()] {
            let mut words = vec![u64::MAX; 500_001usize.div_ceil(64)];
            clear_rows(&mask, &mut words);
            let cleared =
                (0..=500_000).filter(|row| words[*row as usize / 64] >> (row % 64) & 1 == 0);
            assert!(cleared.eq(&mask));
        }
    }

    #[test]
    fn a_mask_file_has_the_bytes_of_a_delta_deletion_vector() {
        let mask = RoaringBitmap::from([3, 4, 70_000]);
        let (file, places) = encode(Id::new(0, 0), [&mask].into_iter()).unwrap();
        let end = file.len() - 4;
        assert_eq!(file[0], 1);
        assert_eq!(file[1..5], (end as u32 - 5).to_be_bytes());
        assert_eq!(file[5..9], [0xd1, 0xd3, 0x39, 0x64]);
        let portable = RoaringTreemap::deserialize_from(&file[9..end]).unwrap();
        assert_eq!(portable.iter().collect::<Vec<_>>(), [3, 4, 70_000]);
        assert_eq!(file[end..], crc32fast::hash(&file[5..end]).to_be_bytes());
        assert_eq!(places[0].range(), 1..file.len() as u64);
        assert_eq!(decode(&file[1..]), Ok(mask));
    }
}
