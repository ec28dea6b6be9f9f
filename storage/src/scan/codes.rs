//! A small number for each row of a block, in as few bytes as the greatest needs.

use std::ops::RangeInclusive;

use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;

use super::row_set::Picked;

/// An integer that is only added to and compared, so that its sign does not matter.
pub(super) trait Word: ArrowNativeType + Ord {
    /// The low bits.
    fn of(value: i128) -> Self;
    fn low_bits(self) -> u64;
    fn plus(self, offset: u64) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            fn of(value: i128) -> Self {
                value as Self
            }
            fn low_bits(self) -> u64 {
                self as u64
            }
            fn plus(self, offset: u64) -> Self {
                self.wrapping_add(offset as Self)
            }
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
words!(u8, u16, u32, u64, i128);

/// Padded to a multiple of 64 rows.
pub(super) enum Codes {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

macro_rules! with_codes {
    ($all:expr, $codes:ident => $body:expr) => {
        match $all {
            Codes::U8($codes) => $body,
            Codes::U16($codes) => $body,
            Codes::U32($codes) => $body,
            Codes::U64($codes) => $body,
        }
    };
}

impl Codes {
    /// All are zero at first.
    pub fn new(rows: usize, greatest: u64) -> Self {
        let rows = rows.next_multiple_of(64);
        match greatest {
            ..0x100 => Self::U8(vec![0; rows]),
            0x100..0x1_0000 => Self::U16(vec![0; rows]),
            0x1_0000..0x1_0000_0000 => Self::U32(vec![0; rows]),
            _ => Self::U64(vec![0; rows]),
        }
    }

    /// Sets the codes from row `first` on to `values` less `base`. One above `greatest`, as under a
    /// NULL, becomes `greatest`.
    pub fn set<W: Word>(&mut self, first: usize, values: &[W], base: W, greatest: u64) {
        fn set<C: Word, W: Word>(codes: &mut [C], values: &[W], base: W, greatest: u64) {
            let greatest = C::of(greatest.into());
            for (code, value) in codes.iter_mut().zip(values) {
                *code = greatest.min(C::default().plus(value.minus(base).low_bits()));
            }
        }
        with_codes!(self, codes => set(&mut codes[first..], values, base, greatest));
    }

    pub fn memory_bytes(&self) -> usize {
        with_codes!(self, codes => size_of_val(&codes[..]))
    }

    /// `base` plus the code of each row.
    pub fn added_to<W: Word>(&self, base: W, rows: &Picked) -> Buffer {
        fn added<C: Word, W: Word>(codes: &[C], base: W, rows: &Picked) -> Vec<W> {
            let value = |code: &C| base.plus(code.low_bits());
            match rows {
                Picked::Run(rows) => codes[rows.clone()].iter().map(value).collect(),
                Picked::Listed(rows) => {
                    (rows.iter().map(|&row| value(&codes[row as usize]))).collect()
                }
            }
        }
        Buffer::from_vec(with_codes!(self, codes => added(codes, base, rows)))
    }

    /// Clears the bits of the rows whose code is not in `range`, which must hold some code.
    pub fn keep_between(&self, range: RangeInclusive<u64>, words: &mut [u64]) {
        fn between<C: Word>(codes: &[C], range: RangeInclusive<u64>, words: &mut [u64]) {
            let low = C::of((*range.start()).into());
            let width = C::of((range.end() - range.start()).into());
            keep(codes, words, |code| code.minus(low) <= width);
        }
        with_codes!(self, codes => between(codes, range, words));
    }

    /// Clears the bits of the rows whose code does not pass. `passes` has an entry for every code.
    pub fn keep_listed(&self, passes: &[bool], words: &mut [u64]) {
        let first = passes.iter().position(|&passes| passes);
        let last = passes.iter().rposition(|&passes| passes);
        match first.zip(last) {
            None => words.fill(0),
            Some((first, last)) if !passes[first..=last].contains(&false) => {
                self.keep_between(first as u64..=last as u64, words);
            }
            _ => with_codes!(self, codes => {
                keep(codes, words, |code| passes[code.low_bits() as usize]);
            }),
        }
    }
}

/// Tests 64 rows without a branch, which the compiler turns into vector instructions.
fn keep<C: Word>(codes: &[C], words: &mut [u64], passes: impl Fn(C) -> bool) {
    /// Multiplying by it gathers the low bits of eight bytes in the highest one.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    for (word, codes) in words.iter_mut().zip(codes.as_chunks::<64>().0) {
        if *word & word.wrapping_sub(1) == 0 {
            if *word != 0 && !passes(codes[word.trailing_zeros() as usize % 64]) {
                *word = 0;
            }
            continue;
        }
        let mut flags = [0_u8; 64];
        for (flag, &code) in flags.iter_mut().zip(codes) {
            *flag = passes(code).into();
        }
        let mut passing = [0_u8; 8];
        for (bits, flags) in passing.iter_mut().zip(flags.as_chunks::<8>().0) {
            *bits = (u64::from_le_bytes(*flags).wrapping_mul(GATHER) >> 56) as u8;
        }
        *word &= u64::from_le_bytes(passing);
    }
}
