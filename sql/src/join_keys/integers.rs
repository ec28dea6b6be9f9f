//! Slots for keys that fit in 64 bits.

use std::hint::select_unpredictable;

use arrow::array::{Array, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use super::MISSING;
use super::hashed::Hashed;
use crate::vectorized::natives;

pub(super) fn is_integer(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Decimal128(digits, _) => *digits <= 18,
        Boolean | Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => true,
        other => other.is_integer() || matches!(other, Decimal32(..) | Decimal64(..)),
    }
}

/// Numbers that are equal where the values are. The type must pass [`is_integer`].
pub(super) fn integers_of(array: &dyn Array) -> ScalarBuffer<i64> {
    fn widened<T: ArrowNativeType + Into<i64>>(array: &dyn Array) -> ScalarBuffer<i64> {
        natives::<T>(array)
            .iter()
            .map(|&value| value.into())
            .collect()
    }
    match array.data_type().primitive_width() {
        Some(1) => widened::<i8>(array),
        Some(2) => widened::<i16>(array),
        Some(4) => widened::<i32>(array),
        Some(8) => natives(array),
        Some(_) => natives::<i128>(array)
            .iter()
            .map(|&wide| wide as i64)
            .collect(),
        None => array.as_boolean().values().iter().map(i64::from).collect(),
    }
}

pub(super) enum IntegerSet {
    /// A bit for each number from `least` on. The slot of a key is its rank.
    Dense {
        least: i64,
        /// The last is zero, and stands for all numbers out of range.
        words: Vec<u64>,
        /// How many bits are set before each word.
        ranks: Vec<u32>,
    },
    Sparse {
        table: Hashed,
        keys: Vec<i64>,
    },
}

#[inline]
fn hash(value: i64) -> u64 {
    let product = u128::from(value as u64 ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64)
        .wrapping_mul(0xd6e8_feb8_6659_fd93)
        .rotate_left(26)
}

/// The word and the bit of a number in a dense set.
#[inline]
fn place(value: i64, least: i64, words: &[u64]) -> (usize, u64) {
    let offset = value.wrapping_sub(least) as u64;
    let word = (offset / 64).min(words.len() as u64 - 1);
    (word as usize, 1 << (offset % 64))
}

/// A bitmap may take about as much memory as a hash table would, or more while it is small.
fn widest_dense(rows: usize) -> u64 {
    let rows = rows as u64;
    rows * 128 + (rows * 1024).min(1 << 23) + (1 << 16)
}

impl IntegerSet {
    /// Also gives the slot of each value. Those of NULLs mean nothing.
    pub(super) fn new(values: &[i64], nulls: Option<&NullBuffer>) -> (Self, Vec<u32>) {
        let known: Vec<_> = (nulls.iter())
            .flat_map(|nulls| nulls.valid_indices().map(|row| values[row]))
            .collect();
        let known = if nulls.is_some() { &known } else { values };
        let first = known.first().copied().unwrap_or(0);
        let (least, greatest) = (known.iter()).fold((first, first), |(least, greatest), &value| {
            (least.min(value), greatest.max(value))
        });
        let span = greatest.abs_diff(least);
        if span > widest_dense(known.len()) {
            return Self::sparse(values, nulls, known.len());
        }
        let mut words = vec![0_u64; span as usize / 64 + 2];
        for &value in known {
            let (word, bit) = place(value, least, &words);
            words[word] |= bit;
        }
        let mut count = 0;
        let ranks = words.iter().map(|word| {
            let before = count;
            count += word.count_ones();
            before
        });
        let ranks = ranks.collect();
        let set = Self::Dense {
            least,
            words,
            ranks,
        };
        let slots = set.find(values);
        (set, slots)
    }

    fn sparse(values: &[i64], nulls: Option<&NullBuffer>, known: usize) -> (Self, Vec<u32>) {
        let (mut table, mut keys) = (Hashed::new(known), Vec::new());
        let slots = values.iter().enumerate().map(|(row, &value)| {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                return MISSING;
            }
            let next = keys.len() as u32;
            let slot = table.insert(hash(value), next, |slot| keys[slot as usize] == value);
            if slot == next {
                keys.push(value);
            }
            slot
        });
        let slots = slots.collect();
        (Self::Sparse { table, keys }, slots)
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Dense { ranks, .. } => ranks[ranks.len() - 1] as usize,
            Self::Sparse { keys, .. } => keys.len(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Dense { words, .. } => words.len() * 12,
            Self::Sparse { table, keys } => table.bytes() + keys.capacity() * 8,
        }
    }

    pub(super) fn find(&self, values: &[i64]) -> Vec<u32> {
        let mut slots = vec![MISSING; values.len()];
        match self {
            Self::Dense {
                least,
                words,
                ranks,
            } => with_bit_instructions(
                #[inline(always)]
                || {
                    for (slot, &value) in slots.iter_mut().zip(values) {
                        let (word, bit) = place(value, *least, words);
                        let rank = ranks[word] + (words[word] & (bit - 1)).count_ones();
                        *slot = select_unpredictable(words[word] & bit == 0, MISSING, rank);
                    }
                },
            ),
            // Nearly all that pass the filter are keys, so the processor can search for several at once.
            Self::Sparse { table, keys } => {
                for row in self.may_contain(values).set_indices() {
                    let value = values[row];
                    slots[row] = table.slot(hash(value), |slot| keys[slot as usize] == value);
                }
            }
        }
        slots
    }

    /// True for each key, and for few other values.
    pub(super) fn may_contain(&self, values: &[i64]) -> BooleanBuffer {
        match self {
            Self::Dense { least, words, .. } => test_each(values, |value| {
                let (word, bit) = place(value, *least, words);
                words[word] & bit != 0
            }),
            Self::Sparse { table, .. } => test_each(values, |value| table.may_contain(hash(value))),
        }
    }
}

#[inline]
fn test_each(values: &[i64], test: impl Fn(i64) -> bool) -> BooleanBuffer {
    let mut words = vec![0_u64; values.len().div_ceil(64)];
    with_bit_instructions(
        #[inline(always)]
        || {
            for (word, chunk) in words.iter_mut().zip(values.chunks(64)) {
                let mut bits = 0_u64;
                for &value in chunk.iter().rev() {
                    bits = bits * 2 + u64::from(test(value));
                }
                *word = bits.to_le();
            }
        },
    );
    BooleanBuffer::new(words.into(), 0, values.len())
}

/// The baseline of x86-64 cannot count bits, and is slow to shift by a variable.
#[inline(always)]
fn with_bit_instructions(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("popcnt") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "popcnt,bmi2")]
        fn with_features(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has the features.
        return unsafe { with_features(work) };
    }
    work();
}
