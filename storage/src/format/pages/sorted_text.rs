//! Reading a page of DELTA_BYTE_ARRAY as keys.
//!
//! A large upsert of random text keys reads every such page of its table, and keeps it. Most of the
//! time then goes to fresh memory, so this form holds the bytes and little else.

/// Short pieces are copied as this many bytes, which takes no call and no loop.
const STEP: usize = 32;
/// A page that grows past this is left to the library.
const MAX_TEXT_BYTES: usize = 64 << 20;

pub(crate) struct SortedText {
    text: Vec<u8>,
    /// Where each value starts, and the last ends; none if all have one length.
    starts: Vec<u32>,
    first_length: usize,
}

impl SortedText {
    /// The `rows` values of a page that has no NULL. `None` if it is not well formed.
    pub fn decode(mut page: &[u8], rows: usize, has_levels: bool) -> Option<Self> {
        if has_levels {
            let (length, rest) = page.split_first_chunk()?;
            page = rest.get(u32::from_le_bytes(*length) as usize..)?;
        }
        let (shared, own) = (lengths(&mut page, rows)?, lengths(&mut page, rows)?);
        let whole = || {
            shared
                .iter()
                .zip(&own)
                .map(|(&a, &b)| a as usize + b as usize)
        };
        let (total, first_length): (usize, _) = (whole().sum(), whole().next()?);
        if total > MAX_TEXT_BYTES {
            return None;
        }
        let mut text = vec![0; total];
        let (mut before, mut start) = (0, 0);
        for (&shared, &own) in shared.iter().zip(&own) {
            let (shared, own) = (shared as usize, own as usize);
            if shared > start - before {
                return None;
            }
            let is_short = shared.max(own) <= STEP && start + shared + STEP <= total;
            match page.first_chunk::<STEP>().filter(|_| is_short) {
                Some(suffix) => {
                    let prefix = *text[before..].first_chunk::<STEP>()?;
                    *text[start..].first_chunk_mut()? = prefix;
                    *text[start + shared..].first_chunk_mut()? = *suffix;
                }
                None => {
                    text.copy_within(before..before + shared, start);
                    text[start + shared..][..own].copy_from_slice(page.get(..own)?);
                }
            }
            (page, before, start) = (&page[own..], start, start + shared + own);
        }
        let mut starts = Vec::new();
        if whole().any(|length| length != first_length) {
            starts.reserve_exact(rows + 1);
            starts.push(0);
            starts.extend(whole().scan(0, |end, length| {
                *end += length as u32;
                Some(*end)
            }));
        }
        Some(Self {
            text,
            starts,
            first_length,
        })
    }

    #[inline]
    pub fn value(&self, row: usize) -> &[u8] {
        match self.starts.get(row..row + 2) {
            Some(&[start, end]) => &self.text[start as usize..end as usize],
            _ => &self.text[row * self.first_length..][..self.first_length],
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.starts[..])
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn zigzag(bytes: &mut &[u8]) -> Option<u32> {
    let value = varint(bytes)?;
    Some(((value >> 1) ^ (value & 1).wrapping_neg()) as u32)
}

/// Takes `count` values in DELTA_BINARY_PACKED off the front of `bytes`.
fn lengths(bytes: &mut &[u8], count: usize) -> Option<Vec<u32>> {
    let (block, miniblocks) = (varint(bytes)? as usize, varint(bytes)? as usize);
    let miniblock = block.checked_div(miniblocks).filter(|&size| size > 0)?;
    if varint(bytes)? != count as u64 {
        return None;
    }
    let mut value = zigzag(bytes)?;
    let mut values = Vec::with_capacity(count);
    values.extend((count > 0).then_some(value));
    while values.len() < count {
        let least = zigzag(bytes)?;
        for &width in bytes.split_off(..miniblocks)? {
            let (width, wanted) = (usize::from(width), miniblock.min(count - values.len()));
            if wanted == 0 {
                break;
            }
            let (packed, mask) = (
                *bytes,
                u32::MAX.unbounded_shr(32u32.checked_sub(width as u32)?),
            );
            bytes.split_off(..miniblock.checked_mul(width)? / 8)?;
            let first = values.len();
            values.resize(first + wanted, 0);
            // Eight deltas of a length mostly fit one word.
            let per_word = if width <= 8 { 8 } else { 1 };
            for (bit, slots) in (0..)
                .map(|it| it * per_word * width)
                .zip(values[first..].chunks_mut(per_word))
            {
                let mut word = word_at(packed, bit / 8) >> (bit % 8);
                for slot in slots {
                    value = value.wrapping_add(least.wrapping_add(word as u32 & mask));
                    (*slot, word) = (value, word >> width);
                }
            }
        }
    }
    Some(values)
}

/// Eight bytes from `offset`, padded with zeros.
#[inline]
fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let rest = bytes.get(offset..).unwrap_or_default();
    match rest.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
