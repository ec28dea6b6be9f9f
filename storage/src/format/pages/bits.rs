//! Parquet's encodings of integers: bit packing, deltas, and the hybrid of runs and packed bits.

/// Values are packed this many at a time, which fills whole bytes at any width.
const GROUP: usize = 32;
const MINIBLOCKS: usize = 4;
/// A shorter run takes about as many bytes packed, and is slower to read.
const MIN_RUN_BITS: usize = 48;

fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_zigzag(value: i64, out: &mut Vec<u8>) {
    put_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

pub(super) fn width_of(largest: u64) -> usize {
    (u64::BITS - largest.leading_zeros()) as usize
}

/// With the width a constant and the loop written out, only shifts are left, and no branch.
fn pack_at<const WIDTH: usize>(values: &[u64; GROUP], out: &mut Vec<u8>) {
    #[inline(always)]
    fn put(value: u64, bit: usize, width: usize, word: &mut u64, words: &mut [[u8; 8]]) {
        let shift = bit % 64;
        *word |= value << shift;
        if shift + width >= 64 {
            words[bit / 64] = word.to_le_bytes();
            *word = value.unbounded_shr(64 - shift as u32);
        }
    }
    let (mut word, mut words) = (0, [[0; 8]; GROUP + 1]);
    macro_rules! put_each {
        ($($index:literal)*) => {
            $(put(values[$index], const { WIDTH.strict_mul($index) }, WIDTH, &mut word, &mut words);)*
        };
    }
    put_each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    words[WIDTH / 2] = word.to_le_bytes();
    out.extend_from_slice(&words.as_flattened()[..4 * WIDTH]);
}

/// Every value must fit in `width` bits.
fn pack(values: &[u64; GROUP], width: usize, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_at::<$width>(values, out),)*
                _ => {}
            }
        };
    }
    by_width!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62
        63 64
    );
}

/// DELTA_BINARY_PACKED, for a column of INT64.
pub(super) fn put_deltas(values: &[i64], out: &mut Vec<u8>) {
    put_delta_blocks::<256>(values, i64::wrapping_sub, out);
}

/// The same for INT32, whose deltas wrap at 32 bits.
pub(super) fn put_short_deltas(values: &[i64], out: &mut Vec<u8>) {
    let delta = |value: i64, before: i64| (value as i32).wrapping_sub(before as i32).into();
    put_delta_blocks::<128>(values, delta, out);
}

fn put_delta_blocks<const BLOCK: usize>(
    values: &[i64],
    delta: impl Fn(i64, i64) -> i64,
    out: &mut Vec<u8>,
) {
    for number in [BLOCK, MINIBLOCKS, values.len()] {
        put_varint(number as u64, out);
    }
    put_zigzag(values.first().copied().unwrap_or(0), out);
    let later = values.get(1..).unwrap_or_default();
    let mut deltas = [0u64; BLOCK];
    for (block, before) in later.chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let mut least = i64::MAX;
        for ((slot, &value), &before) in deltas.iter_mut().zip(block).zip(before) {
            let delta = delta(value, before);
            (*slot, least) = (delta as u64, least.min(delta));
        }
        deltas[block.len()..].fill(least as u64);
        put_zigzag(least, out);
        let widths = out.len();
        out.extend([0; MINIBLOCKS]);
        for (index, miniblock) in deltas.chunks_exact_mut(BLOCK / MINIBLOCKS).enumerate() {
            let mut bits = 0;
            for delta in miniblock.iter_mut() {
                *delta = delta.wrapping_sub(least as u64);
                bits |= *delta;
            }
            let width = width_of(bits);
            out[widths + index] = width as u8;
            for group in miniblock.as_chunks().0 {
                pack(group, width, out);
            }
        }
    }
}

/// The hybrid that Parquet calls RLE, for values of `width` bits, which is at least 1.
pub(super) fn put_hybrid(values: &[u32], width: usize, out: &mut Vec<u8>) {
    let shortest = (MIN_RUN_BITS / width).max(8);
    // Packed values come in eights, so a run can only start at such a distance from the last.
    let (mut start, mut next) = (0, 0);
    while let Some(&first) = values.get(next) {
        let is_run = |ahead: &[u32]| ahead.iter().fold(0, |bits, value| bits | value ^ first) == 0;
        let is_all = next == 0 && values.len() < shortest && is_run(values);
        if !is_all && !values.get(next..next + shortest).is_some_and(is_run) {
            next += 8;
            continue;
        }
        let run = values[next..].iter().take_while(|&&value| value == first);
        let run = run.count();
        put_packed(&values[start..next], width, out);
        put_run(first, run, width, out);
        next += run;
        start = next;
    }
    put_packed(&values[start..], width, out);
}

pub(super) fn put_run(value: u32, count: usize, width: usize, out: &mut Vec<u8>) {
    put_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

fn put_packed(values: &[u32], width: usize, out: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    let eights = values.len().div_ceil(8);
    put_varint((eights as u64) << 1 | 1, out);
    let end = out.len() + eights * width;
    for values in values.chunks(GROUP) {
        let mut group = [0; GROUP];
        for (slot, &value) in group.iter_mut().zip(values) {
            *slot = value.into();
        }
        pack(&group, width, out);
    }
    out.truncate(end);
}
