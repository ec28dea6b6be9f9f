//! A stable sort of rows by their keys.
//!
//! The bits that tell the rows apart are packed, with the row's position, into one integer. Rows
//! that those bits leave tied are sorted again the same way, now on their later bits.

use std::cmp::Ordering;

use arrow::array::BinaryViewArray;

use super::{KeyColumn, Keys};
use crate::pool::Pool;

/// Up to here, comparing rows beats packing them.
const FEW_ROWS: usize = 24;
/// Keys with ever longer shared prefixes would otherwise be packed once per row.
const MAX_REPACKINGS: u32 = 6;
const RADIX_BITS: u32 = 12;
const MAX_RADIX_PASSES: u32 = 3;
const MIN_RADIX_ROWS: usize = 2048;
const MIN_SPLIT_ROWS: usize = 200_000;
const MIN_PARALLEL_ROWS: usize = 32_768;

impl Keys {
    /// Sorts `rows` by their keys. Rows with equal keys keep their order.
    pub fn sort(&self, rows: &mut [u32], pool: &Pool) {
        self.sort_noting_ties(rows, pool);
    }

    /// Like [`Self::sort`]; `false` proves that no two rows have equal keys.
    pub fn sort_noting_ties(&self, rows: &mut [u32], pool: &Pool) -> bool {
        let sorted = match self.columns() {
            [KeyColumn::Words(words)] => rows.is_sorted_by_key(|&row| words[row as usize]),
            _ => rows.is_sorted_by(|&before, &after| self.compare_rows(before, after).is_le()),
        };
        sorted || self.sort_packed(rows, pool, 0)
    }

    #[inline]
    fn compare_rows(&self, left: u32, right: u32) -> Ordering {
        self.compare(left as usize, self, right as usize)
    }

    /// Says whether any keys are equal.
    fn sort_packed(&self, rows: &mut [u32], pool: &Pool, repackings: u32) -> bool {
        if rows.len() <= FEW_ROWS || repackings > MAX_REPACKINGS {
            rows.sort_by(|&left, &right| self.compare_rows(left, right));
            return rows
                .windows(2)
                .any(|pair| self.compare_rows(pair[0], pair[1]).is_eq());
        }
        let position_bits = bits_for(rows.len() as u64 - 1);
        let packing = Packing::plan(self.columns(), rows, u128::BITS - position_bits);
        let before = rows.to_vec();
        let position = |packed: u64| (packed & ((1 << position_bits) - 1)) as usize;
        if packing.is_exact && packing.bits + position_bits <= u64::BITS {
            let mut packed: Vec<u64> = packing.pack(rows, position_bits);
            if rows.len() >= MIN_RADIX_ROWS && packing.bits <= RADIX_BITS * MAX_RADIX_PASSES {
                radix_sort_in_parallel(&mut packed, position_bits, packing.bits, pool);
            } else {
                sort_in_parallel(&mut packed, pool, pool.threads());
            }
            for (row, &packed) in rows.iter_mut().zip(&packed) {
                *row = before[position(packed)];
            }
            return packed
                .windows(2)
                .any(|pair| (pair[0] ^ pair[1]) >> position_bits == 0);
        }
        // A word with far more values than there are rows leaves few ties, and sorts quicker alone.
        let room = (u64::BITS - position_bits).min(RADIX_BITS * MAX_RADIX_PASSES);
        let is_spread = |part: &Part| matches!(part, Part::Words { bits, .. } if *bits >= room);
        if repackings == 0
            && rows.len() >= MIN_RADIX_ROWS
            && packing.parts.first().is_some_and(is_spread)
        {
            let leading = Packing::plan(&self.columns()[..1], rows, room);
            let mut packed: Vec<u64> = leading.pack(rows, position_bits);
            radix_sort_in_parallel(&mut packed, position_bits, leading.bits, pool);
            for (row, &packed) in rows.iter_mut().zip(&packed) {
                *row = before[position(packed)];
            }
            let alike = packed.chunk_by(|left, right| (left ^ right) >> position_bits == 0);
            return self.sort_ties(rows, alike.map(<[_]>::len), pool, repackings);
        }
        let mut packed: Vec<u128> = packing.pack(rows, position_bits);
        sort_in_parallel(&mut packed, pool, pool.threads());
        for (row, &packed) in rows.iter_mut().zip(&packed) {
            *row = before[position(packed as u64)];
        }
        let alike = packed.chunk_by(|left, right| (left ^ right) >> position_bits == 0);
        let mut lengths = alike.map(<[_]>::len);
        match packing.is_exact {
            true => lengths.any(|length| length > 1),
            false => self.sort_ties(rows, lengths, pool, repackings),
        }
    }

    /// Sorts each stretch of `rows` that packed alike, and says whether any keys are equal.
    fn sort_ties(
        &self,
        mut rows: &mut [u32],
        lengths: impl Iterator<Item = usize>,
        pool: &Pool,
        repackings: u32,
    ) -> bool {
        let mut has_ties = false;
        for length in lengths {
            let alike;
            (alike, rows) = rows.split_at_mut(length);
            has_ties |= length > 1 && self.sort_packed(alike, pool, repackings + 1);
        }
        has_ties
    }
}

fn bits_for(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

/// Up to 64 bits of one key column.
enum Part<'a> {
    Words {
        words: &'a [u64],
        least: u64,
        dropped_bits: u32,
        bits: u32,
    },
    Bytes {
        bytes: &'a BinaryViewArray,
        offset: usize,
        bits: u32,
    },
}

struct Packing<'a> {
    parts: Vec<Part<'a>>,
    bits: u32,
    /// Whether rows that pack alike have equal keys.
    is_exact: bool,
}

impl<'a> Packing<'a> {
    fn plan(key_columns: &'a [KeyColumn], rows: &[u32], room: u32) -> Self {
        let mut plan = Self {
            parts: Vec::new(),
            bits: 0,
            is_exact: true,
        };
        for key_column in key_columns {
            match key_column {
                KeyColumn::Words(words) => plan.add_words(words, rows, room - plan.bits),
                KeyColumn::Bytes(bytes) => plan.add_bytes(bytes, rows, room - plan.bits),
            }
            if !plan.is_exact {
                break;
            }
        }
        plan
    }

    fn add_words(&mut self, words: &'a [u64], rows: &[u32], room: u32) {
        let (least, greatest) = rows.iter().fold((u64::MAX, 0), |(least, greatest), &row| {
            let word = words[row as usize];
            (least.min(word), greatest.max(word))
        });
        let needed = bits_for(greatest - least);
        let bits = needed.min(room);
        self.is_exact = bits == needed;
        if bits > 0 {
            self.bits += bits;
            self.parts.push(Part::Words {
                words,
                least,
                dropped_bits: needed - bits,
                bits,
            });
        }
    }

    fn add_bytes(&mut self, bytes: &'a BinaryViewArray, rows: &[u32], mut room: u32) {
        let first = bytes.value(rows[0] as usize);
        let (mut offset, mut all_equal) = (first.len(), true);
        for &row in rows {
            let value = bytes.value(row as usize);
            all_equal = all_equal && value == first;
            if !value.starts_with(&first[..offset]) {
                offset = first.iter().zip(value).take_while(|(a, b)| a == b).count();
            }
            if offset == 0 && !all_equal {
                break;
            }
        }
        self.is_exact = all_equal;
        while !all_equal && room > 0 {
            let bits = room.min(u64::BITS);
            self.parts.push(Part::Bytes {
                bytes,
                offset,
                bits,
            });
            self.bits += bits;
            room -= bits;
            offset += 8;
        }
    }

    fn pack<T>(&self, rows: &[u32], position_bits: u32) -> Vec<T>
    where
        T: Copy + From<u64> + std::ops::Shl<u32, Output = T> + std::ops::BitOrAssign,
    {
        let mut packed: Vec<T> = (0..rows.len() as u64).map(T::from).collect();
        let mut shift = self.bits + position_bits;
        for part in &self.parts {
            let slots = packed.iter_mut().zip(rows);
            match *part {
                Part::Words {
                    words,
                    least,
                    dropped_bits,
                    bits,
                } => {
                    shift -= bits;
                    for (slot, &row) in slots {
                        *slot |= T::from((words[row as usize] - least) >> dropped_bits) << shift;
                    }
                }
                Part::Bytes {
                    bytes,
                    offset,
                    bits,
                } => {
                    shift -= bits;
                    for (slot, &row) in slots {
                        let word = word_at(bytes.value(row as usize), offset);
                        *slot |= T::from(word >> (u64::BITS - bits)) << shift;
                    }
                }
            }
        }
        packed
    }
}

/// Eight bytes from `offset` as a big-endian word, padded with zeros.
#[inline]
fn word_at(value: &[u8], offset: usize) -> u64 {
    let rest = value.get(offset..).unwrap_or_default();
    match rest.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => (0..).zip(rest).fold(0, |word, (index, &byte)| {
            word | u64::from(byte) << (56 - 8 * index)
        }),
    }
}

/// Many values are first split by their top bits, into parts that fit a cache.
fn radix_sort_in_parallel(values: &mut Vec<u64>, first_bit: u32, bits: u32, pool: &Pool) {
    const TOP_BITS: u32 = 5;
    let mut other = vec![0; values.len()];
    if values.len() < MIN_SPLIT_ROWS || bits <= RADIX_BITS {
        return radix_sort(values, &mut other, first_bit, bits);
    }
    let ends = distribute(values, &mut other, first_bit + bits - TOP_BITS, TOP_BITS);
    std::mem::swap(values, &mut other);
    let (mut rest, mut start) = ((&mut values[..], &mut other[..]), 0);
    let parts = ends.into_iter().map(|end| {
        let part = ..(end - std::mem::replace(&mut start, end)) as usize;
        rest.0.split_off_mut(part).zip(rest.1.split_off_mut(part))
    });
    // Nothing in it can fail.
    let _ = pool.map(parts.flatten(), |(part, scratch)| {
        radix_sort(part, scratch, first_bit, bits - TOP_BITS);
        Ok(())
    });
}

/// Sorts by `bits` bits from `first_bit` up, keeping the order of ties.
fn radix_sort<'a>(
    mut values: &'a mut [u64],
    mut scratch: &'a mut [u64],
    first_bit: u32,
    bits: u32,
) {
    let passes = bits.div_ceil(RADIX_BITS);
    for pass in 0..passes {
        let width = bits.div_ceil(passes);
        distribute(values, scratch, first_bit + pass * width, width);
        std::mem::swap(&mut values, &mut scratch);
    }
    if passes % 2 == 1 {
        scratch.copy_from_slice(values);
    }
}

/// Copies `values` in the order of `width` bits from `shift` up. Gives where each digit ends.
fn distribute(values: &[u64], sorted: &mut [u64], shift: u32, width: u32) -> Vec<u32> {
    let digit = |value: u64| (value >> shift) as usize & ((1 << width) - 1);
    let mut starts = vec![0u32; 1 << width];
    for &value in values {
        starts[digit(value)] += 1;
    }
    let mut total = 0;
    for start in &mut starts {
        total += std::mem::replace(start, total);
    }
    for &value in values {
        let next = &mut starts[digit(value)];
        sorted[*next as usize] = value;
        *next += 1;
    }
    starts
}

fn sort_in_parallel<T: Ord + Send>(values: &mut [T], pool: &Pool, threads: usize) {
    if threads < 2 || values.len() < MIN_PARALLEL_ROWS {
        values.sort_unstable();
        return;
    }
    let (low, _, high) = values.select_nth_unstable(values.len() / 2);
    pool.join(
        || sort_in_parallel(low, pool, threads.div_ceil(2)),
        || sort_in_parallel(high, pool, threads.div_ceil(2)),
    );
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryViewArray, Float64Array, Int64Array};

    use super::*;
    use crate::keys::Value;

    fn random_column(random: &mut fastrand::Rng, rows: usize) -> ArrayRef {
        let shift = random.u32(0..64);
        let nulls = random.bool();
        let prefix = vec![b'p'; random.usize(0..20)];
        let kind = random.u8(0..3);
        let draws = (0..rows).map(|_| Some(random.i64(..)).filter(|draw| !nulls || draw % 7 != 0));
        match kind {
            0 => Arc::new(Int64Array::from_iter(
                draws.map(|draw| Some(draw? >> shift)),
            )),
            1 => {
                let floats = [0.0, -0.0, f64::NAN, -f64::NAN, 1.5, -1.5, f64::INFINITY];
                let values = draws.map(|draw| Some(floats[draw? as usize % floats.len()]));
                Arc::new(Float64Array::from_iter(values))
            }
            _ => Arc::new(BinaryViewArray::from_iter(draws.map(|draw| {
                let draw = draw? as usize;
                let tail = (0..draw % 30).map(|bit| (draw >> (bit + 30) & 1) as u8);
                Some(prefix.iter().copied().chain(tail).collect::<Vec<_>>())
            }))),
        }
    }

    #[test]
    fn many_rows_sort_in_parts() {
        let mut random = fastrand::Rng::with_seed(1);
        for range in [1 << 13, 1 << 30, i64::MAX] {
            let values: Vec<_> = (0..MIN_SPLIT_ROWS).map(|_| random.i64(0..range)).collect();
            let mut rows: Vec<u32> = (0..values.len() as u32).collect();
            let keys = Keys::new(&[Arc::new(Int64Array::from(values.clone())) as ArrayRef]);
            keys.unwrap().sort(&mut rows, &Pool::Shared);
            let sorted = rows.iter().map(|&row| (values[row as usize], row));
            assert!(sorted.is_sorted_by(|before, after| before < after));
        }
    }

    #[test]
    fn rows_sort_as_a_stable_comparison_of_their_values_does() {
        for seed in crate::testing::seeds(0..150) {
            let mut random = fastrand::Rng::with_seed(seed);
            let rows = [5, 100, 3000][random.usize(0..3)];
            let columns: Vec<_> = (0..random.usize(1..4))
                .map(|_| random_column(&mut random, rows))
                .collect();
            let mut expected: Vec<u32> = (0..rows as u32).collect();
            random.shuffle(&mut expected);
            let mut sorted = expected.clone();
            expected.sort_by_cached_key(|&row| {
                let values = columns.iter().map(|column| Value::at(column, row as usize));
                values.collect::<Vec<_>>()
            });
            let keys = Keys::for_ordering(&columns).unwrap();
            let may_tie = keys.sort_noting_ties(&mut sorted, &Pool::Shared);
            let ties = sorted
                .windows(2)
                .any(|pair| keys.compare_rows(pair[0], pair[1]).is_eq());
            assert!(may_tie || !ties, "seed {seed}");
            assert_eq!(sorted, expected, "seed {seed}");
        }
    }
}
