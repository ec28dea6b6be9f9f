//! A hash table with linear probing, which works a column at a time.
//!
//! A slot has the high 32 bits of a key's hash, and the key's number. A row takes the first slot with
//! its bits. The columns are compared afterwards, and the few rows that were wrong probe on, singly.

use std::hint::black_box;

use datafusion::common::resources_err;
use datafusion::error::Result;

use super::columns::{Column, Values};

const EMPTY: u64 = u64::MAX;
const TAG: u64 = u64::MAX << 32;
/// A tag must be able to name each slot, and half of them stay empty.
const MAX_KEYS: usize = (1 << 31) - 1;
/// The slots of this many rows are fetched together, so that their cache misses overlap.
const FETCHED_ROWS: usize = 128;
/// A smaller table stays in the cache anyway.
const CACHED_SLOTS: usize = 1 << 15;

pub(super) struct Table {
    pub columns: Vec<Column>,
    slots: Vec<u64>,
    keys: usize,
}

impl Table {
    pub(super) fn new(columns: Vec<Column>) -> Self {
        Self {
            columns,
            slots: Vec::new(),
            keys: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.keys
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.columns.iter().map(Column::bytes).sum::<usize>()
    }

    pub(super) fn number(&mut self, values: &[Values], numbers: &mut Vec<usize>) -> Result<()> {
        let rows = values[0].rows;
        self.make_room(self.keys + rows)?;
        let mut hashes = vec![0x2D35_8DCC_AA6C_78A5; rows];
        values.iter().for_each(|values| values.hash(&mut hashes));

        numbers.clear();
        numbers.resize(rows, 0);
        let (new, old) = self.guess(&hashes, numbers);
        let mut wrong = Vec::new();
        for (column, values) in self.columns.iter_mut().zip(values) {
            column.append(values, &new);
            column.differing(values, &old, numbers, &mut wrong);
        }
        wrong.sort_unstable();
        wrong.dedup();
        for row in wrong {
            self.search(values, row, hashes[row as usize], numbers);
        }
        Ok(())
    }

    /// Goes by tags alone. Returns the rows that have taken an empty slot, and the others.
    fn guess(&mut self, hashes: &[u64], numbers: &mut [usize]) -> (Vec<u32>, Vec<u32>) {
        let (slots, mut keys) = (&mut self.slots[..], self.keys);
        let (shift, last) = (64 - slots.len().ilog2(), slots.len() - 1);
        let (mut new, mut old) = (Vec::new(), Vec::with_capacity(hashes.len()));
        for (chunk, hashes) in hashes.chunks(FETCHED_ROWS).enumerate() {
            if slots.len() > CACHED_SLOTS {
                black_box(
                    (hashes.iter()).fold(0, |any, hash| any ^ slots[(hash >> shift) as usize]),
                );
            }
            for (row, hash) in (chunk * FETCHED_ROWS..).zip(hashes) {
                let mut place = (hash >> shift) as usize;
                while slots[place] != EMPTY && (slots[place] ^ hash) & TAG != 0 {
                    place = (place + 1) & last;
                }
                if slots[place] == EMPTY {
                    slots[place] = hash & TAG | keys as u64;
                    keys += 1;
                    new.push(row as u32);
                } else {
                    old.push(row as u32);
                }
                numbers[row] = (slots[place] & !TAG) as usize;
            }
        }
        self.keys = keys;
        (new, old)
    }

    fn search(&mut self, values: &[Values], row: u32, hash: u64, numbers: &mut [usize]) {
        let mut place = (hash >> (64 - self.slots.len().ilog2())) as usize;
        let mut wrong = Vec::new();
        while self.slots[place] != EMPTY {
            if (self.slots[place] ^ hash) & TAG == 0 {
                numbers[row as usize] = (self.slots[place] & !TAG) as usize;
                wrong.clear();
                for (column, values) in self.columns.iter().zip(values) {
                    column.differing(values, &[row], numbers, &mut wrong);
                }
                if wrong.is_empty() {
                    return;
                }
            }
            place = (place + 1) % self.slots.len();
        }
        self.slots[place] = hash & TAG | self.keys as u64;
        numbers[row as usize] = self.keys;
        self.keys += 1;
        for (column, values) in self.columns.iter_mut().zip(values) {
            column.append(values, &[row]);
        }
    }

    /// Slots lie nearly in the order of their tags, so growing reads and writes in sequence.
    fn make_room(&mut self, keys: usize) -> Result<()> {
        if keys > MAX_KEYS {
            return resources_err!("a grouping cannot hold more than {MAX_KEYS} keys");
        }
        let size = (2 * keys).next_power_of_two().max(16);
        if size <= self.slots.len() {
            return Ok(());
        }
        let (mut slots, shift) = (vec![EMPTY; size], 64 - size.ilog2());
        for slot in self.slots.iter().filter(|slot| **slot != EMPTY) {
            let mut place = (slot >> shift) as usize;
            while slots[place] != EMPTY {
                place = (place + 1) & (size - 1);
            }
            slots[place] = *slot;
        }
        self.slots = slots;
        Ok(())
    }
}
