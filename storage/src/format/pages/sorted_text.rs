//! Reading a page of DELTA_BYTE_ARRAY as keys.
//!
//! A large upsert of random text keys reads every such page of its table. Keys compare as bytes,
//! so this spares the library's check of UTF-8, and copies in whole words.

use arrow::array::BinaryViewArray;
use arrow::array::builder::make_view;
use arrow::buffer::Buffer;

/// Short pieces are copied as this many bytes, which takes no call and no loop.
const STEP: usize = 32;
/// A page that grows past this is left to the library.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The `rows` values of a page that has no NULL. `None` if it is not well formed.
pub(crate) fn decode(mut page: &[u8], rows: usize, has_levels: bool) -> Option<BinaryViewArray> {
    if has_levels {
        let (length, rest) = page.split_first_chunk()?;
        page = rest.get(u32::from_le_bytes(*length) as usize..)?;
    }
    let (shared, own) = (lengths(&mut page, rows)?, lengths(&mut page, rows)?);
    let total: usize = shared.iter().chain(&own).map(|&it| it as usize).sum();
    if total > MAX_TEXT_BYTES {
        return None;
    }
    let mut text = vec![0; total + STEP];
    let (mut before, mut start) = (0, 0);
    for (&shared, &own) in shared.iter().zip(&own) {
        let (shared, own) = (shared as usize, own as usize);
        if shared > start - before {
            return None;
        }
        match shared <= STEP {
            true => text.copy_within(before..before + STEP, start),
            false => text.copy_within(before..before + shared, start),
        }
        let rest = &mut text[start + shared..];
        match page.first_chunk::<STEP>().filter(|_| own <= STEP) {
            Some(step) => rest[..STEP].copy_from_slice(step),
            None => rest[..own].copy_from_slice(page.get(..own)?),
        }
        (page, before, start) = (&page[own..], start, start + shared + own);
    }
    let mut end = 0;
    let views = shared.iter().zip(&own).map(|(shared, own)| {
        let start = end;
        end += (shared + own) as usize;
        make_view(&text[start..end], 0, start as u32)
    });
    let views: Vec<_> = views.collect();
    let buffers = vec![Buffer::from_vec(text)];
    // SAFETY: each view was made from its own range of this one buffer.
    Some(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers.into(), None) })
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
            values.extend((0..wanted).map(|index| {
                let bit = index * width;
                let delta = (word_at(packed, bit / 8) >> (bit % 8)) as u32 & mask;
                value = value.wrapping_add(least).wrapping_add(delta);
                value
            }));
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
