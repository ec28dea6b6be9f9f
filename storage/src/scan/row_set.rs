//! Which rows of a block are still wanted, a bit each.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};

use crate::format::ZONE_ROWS;

pub(super) const ZONE: usize = ZONE_ROWS as usize;
const ZONE_WORDS: usize = ZONE / 64;

/// For each byte, the positions of its set bits, and then how many there are.
static SET_BITS: [([u32; 8], usize); 256] = {
    let mut table = [([0; 8], 0); 256];
    let mut at = 0;
    while at < 256 * 8 {
        let (byte, bit) = (at / 8, at % 8);
        if byte >> bit & 1 == 1 {
            table[byte].0[table[byte].1] = bit as u32;
            table[byte].1 += 1;
        }
        at += 1;
    }
    table
};

#[derive(Clone)]
pub(super) struct RowSet {
    /// No bit is set past the last row.
    pub words: Vec<u64>,
    rows: usize,
}

/// Neighbouring zones whose rows make one batch.
pub(super) struct Span {
    pub zones: Range<usize>,
    pub rows: usize,
    /// The zones that have any of the rows.
    pub used_zones: usize,
}

/// The positions of a batch's rows in their block, ascending.
pub(super) enum Picked {
    Run(Range<usize>),
    Listed(Vec<u32>),
}

impl Picked {
    pub fn len(&self) -> usize {
        match self {
            Self::Run(rows) => rows.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    pub fn map<T>(&self, value: impl Fn(usize) -> T) -> Vec<T> {
        match self {
            Self::Run(rows) => rows.clone().map(value).collect(),
            Self::Listed(rows) => rows.iter().map(|&row| value(row as usize)).collect(),
        }
    }
}

impl RowSet {
    pub fn none(rows: usize) -> Self {
        let words = vec![0; rows.div_ceil(64)];
        Self { words, rows }
    }

    pub fn all(rows: usize) -> Self {
        let mut words = vec![u64::MAX; rows / 64];
        words.extend((!rows.is_multiple_of(64)).then(|| (1 << (rows % 64)) - 1));
        Self { words, rows }
    }

    pub fn of(rows: usize, members: impl IntoIterator<Item = u32>) -> Self {
        let mut set = Self::none(rows);
        (members.into_iter()).for_each(|row| set.words[row as usize / 64] |= 1 << (row % 64));
        set
    }

    pub fn to_bits(&self) -> BooleanBuffer {
        let words: Vec<_> = self.words.iter().map(|word| word.to_le()).collect();
        BooleanBuffer::new(Buffer::from_vec(words), 0, self.rows)
    }

    pub fn zones(&self) -> usize {
        self.rows.div_ceil(ZONE)
    }

    pub fn rows_of(&self, zones: &Range<usize>) -> Range<usize> {
        zones.start * ZONE..self.rows.min(zones.end * ZONE)
    }

    fn words_of(&self, zones: &Range<usize>) -> Range<usize> {
        zones.start * ZONE_WORDS..self.words.len().min(zones.end * ZONE_WORDS)
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    pub fn count(&self) -> usize {
        count(&self.words)
    }

    pub fn has_zone(&self, zone: usize) -> bool {
        let words = &self.words[self.words_of(&(zone..zone + 1))];
        words.iter().any(|&word| word != 0)
    }

    pub fn used_zones(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.zones()).filter(|&zone| self.has_zone(zone))
    }

    pub fn remove_zone(&mut self, zone: usize) {
        let words = self.words_of(&(zone..zone + 1));
        self.words[words].fill(0);
    }

    /// Moves the rows of `zones` to a set of their own.
    pub fn split_off(&mut self, zones: &Range<usize>) -> Self {
        let (mut taken, words) = (Self::none(self.rows), self.words_of(zones));
        taken.words[words.clone()].swap_with_slice(&mut self.words[words]);
        taken
    }

    pub fn intersect(&mut self, other: &Self) {
        let pairs = self.words.iter_mut().zip(&other.words);
        pairs.for_each(|(word, other)| *word &= other);
    }

    /// `passing` has a bit for every row from `first`, which starts a zone.
    pub fn keep_of_run(&mut self, first: usize, passing: &BooleanBuffer) {
        let chunks = passing.bit_chunks();
        let words = self.words[first / 64..]
            .iter_mut()
            .zip(chunks.iter_padded());
        (words.take(passing.len().div_ceil(64))).for_each(|(word, passing)| *word &= passing);
    }

    /// `passing` has a bit for each of `picked`, which are all the rows of `span`.
    pub fn keep_of(&mut self, span: &Span, picked: &Picked, passing: &BooleanBuffer) {
        match picked {
            Picked::Run(rows) => self.keep_of_run(rows.start, passing),
            Picked::Listed(rows) => {
                let words = self.words_of(&span.zones);
                self.words[words].fill(0);
                for row in passing.set_indices().map(|at| rows[at]) {
                    self.words[row as usize / 64] |= 1 << (row % 64);
                }
            }
        }
    }

    /// Takes used zones two at a time, as pages are decoded, until they have a zone's worth of rows.
    pub fn span_from(&self, first_zone: usize) -> Option<Span> {
        let mut found: Option<Span> = None;
        for zone in first_zone..self.zones() {
            if !self.has_zone(zone) {
                continue;
            }
            let span = found.get_or_insert(Span {
                zones: zone..zone,
                rows: 0,
                used_zones: 0,
            });
            span.zones.end = zone + 1;
            span.rows += count(&self.words[self.words_of(&(zone..zone + 1))]);
            span.used_zones += 1;
            if span.used_zones.is_multiple_of(2) && span.rows >= ZONE {
                break;
            }
        }
        found
    }

    pub fn pick(&self, span: &Span) -> Picked {
        let all = self.rows_of(&span.zones);
        if span.rows == all.len() {
            return Picked::Run(all);
        }
        // Each byte writes eight positions, of which only those of its set bits stay.
        let (mut rows, mut filled) = (vec![0; span.rows + 8], 0);
        let is_dense = span.rows * 8 > all.len();
        let words = &self.words[self.words_of(&span.zones)];
        for (first, &word) in (all.start as u32..).step_by(64).zip(words) {
            if is_dense {
                for (first, byte) in (first..).step_by(8).zip(word.to_le_bytes()) {
                    let (bits, count) = &SET_BITS[usize::from(byte)];
                    rows[filled..filled + 8].copy_from_slice(&bits.map(|bit| first + bit));
                    filled += count;
                }
                continue;
            }
            let mut left = word;
            while left != 0 {
                rows[filled] = first + left.trailing_zeros();
                filled += 1;
                left &= left - 1;
            }
        }
        rows.truncate(filled);
        Picked::Listed(rows)
    }
}

fn count(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}
