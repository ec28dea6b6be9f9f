//! Finds the stored rows that have given keys, and pairs each with the position of its key.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_record_batch;
use arrow::row::{Row, RowConverter, Rows, SortField};
use datafusion::common::hash_utils::RandomState;
use rayon::prelude::*;
use upfuse_storage::Cancel;
use upfuse_storage::scan::{ScanColumn, ScanPlan, ScanRequest};
use upfuse_storage::transaction::TableState;

use super::{Stream, flatten};
use crate::error::Result;

const NONE: u32 = u32::MAX;
/// How many rows of a block are decoded ahead, beside those of other blocks.
const ROWS_AHEAD: usize = 16_384;
/// Repeated keys multiply, so a batch of pairs ends once it has this many.
const MAX_PAIRS: usize = 1 << 17;

/// Stored rows, and for each the position of the source row that it matches.
pub(super) type Pairs = (RecordBatch, UInt32Array);

pub(super) struct Lookup<'a> {
    pub state: &'a TableState,
    pub cancel: &'a Cancel,
    /// The table's columns to return, after the row's address. They include `key_columns`.
    pub columns: &'a [usize],
    pub key_columns: &'a [usize],
    /// If not, and a key repeats on both sides, each stored row and each source row is in at least
    /// one pair, and only the first stored row is paired with all of the source rows.
    pub lists_every_pair: bool,
}

impl Lookup<'_> {
    /// `lookup_keys` holds some or all of `keys`, under the names of their columns.
    pub(super) fn pairs(
        &self,
        keys: &[ArrayRef],
        lookup_keys: RecordBatch,
    ) -> Result<Stream<'static, Pairs>> {
        let columns = self
            .columns
            .iter()
            .map(|&position| ScanColumn::Column(position));
        let plan = self.state.plan_scan(&ScanRequest {
            columns: std::iter::once(ScanColumn::RowAddress)
                .chain(columns)
                .collect(),
            predicate: None,
            keys: Some(lookup_keys),
        })?;
        if plan.parts() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let place = |key| self.columns.iter().position(|column| column == key);
        let places: Vec<_> = self.key_columns.iter().filter_map(place).collect();
        let mut index = KeyIndex::new(keys, self.lists_every_pair)?;
        let (mut batches, mut rest) = (read(plan, self.cancel.clone()), None);
        let mut next = move || -> Result<Option<Pairs>> {
            let Some(stored) = rest.take().map(Ok).or_else(|| batches.next()).transpose()? else {
                return Ok(None);
            };
            let keys = places.iter().map(|place| stored.column(place + 1).clone());
            let (pairs, done) = index.pairs(&keys.collect::<Vec<_>>(), &stored)?;
            let left = stored.num_rows() - done;
            rest = (left > 0).then(|| stored.slice(done, left));
            Ok(Some(pairs))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// Reads a few blocks at a time, on all cores.
fn read(plan: ScanPlan, cancel: Cancel) -> impl Iterator<Item = Result<RecordBatch>> {
    let parts = plan.parts();
    let step = if parts == 1 {
        1
    } else {
        2 * rayon::current_num_threads()
    };
    let open = move |part| -> Result<_> {
        cancel.check()?;
        let (mut rest, mut ahead, mut rows) = (plan.read(part)?.fuse(), Vec::new(), 0);
        while rows < ROWS_AHEAD
            && let Some(batch) = rest.next().transpose()?
        {
            rows += batch.num_rows();
            ahead.push(Ok(batch));
        }
        Ok(ahead.into_iter().chain(rest).map(|batch| Ok(batch?)))
    };
    (0..parts)
        .step_by(step)
        .flat_map(move |first| match first..parts.min(first + step) {
            window if window.len() == 1 => vec![open(first)],
            window => window.into_par_iter().map(&open).collect(),
        })
        .flat_map(flatten)
}

/// A hash table of the positions of keys.
struct KeyIndex {
    converter: RowConverter,
    keys: Rows,
    hasher: RandomState,
    /// Open addressing; each slot holds the first position of one key.
    slots: Vec<u32>,
    /// For each position, the next with the same key.
    repeats: Vec<u32>,
    /// If not, `repeats` are forgotten once they have been paired.
    lists_every_pair: bool,
}

impl KeyIndex {
    fn new(keys: &[ArrayRef], lists_every_pair: bool) -> Result<Self> {
        let fields = keys
            .iter()
            .map(|key| SortField::new(key.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let rows = converter.convert_columns(keys)?;
        let count = rows.num_rows();
        let nulls = keys.iter().fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
        });
        let mut index = Self {
            converter,
            keys: rows,
            hasher: RandomState::default(),
            slots: vec![NONE; (2 * count + 1).next_power_of_two()],
            repeats: vec![NONE; count],
            lists_every_pair,
        };
        for position in (0..count).rev() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(position)) {
                let slot = index.slot_of(index.keys.row(position));
                index.repeats[position] =
                    std::mem::replace(&mut index.slots[slot], position as u32);
            }
        }
        Ok(index)
    }

    /// The slot that holds `key`, or the free one that would.
    fn slot_of(&self, key: Row) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = self.hasher.hash_one(key.data()) as usize & mask;
        while self.slots[slot] != NONE && self.keys.row(self.slots[slot] as usize) != key {
            slot = (slot + 1) & mask;
        }
        slot
    }

    /// The pairs of the first rows of `stored`, and how many rows those are.
    fn pairs(&mut self, keys: &[ArrayRef], stored: &RecordBatch) -> Result<(Pairs, usize)> {
        let (capacity, mut done) = (stored.num_rows(), 0);
        let (mut rows, mut positions) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        for (row, key) in (0_u32..).zip(&self.converter.convert_columns(keys)?) {
            if rows.len() >= MAX_PAIRS {
                break;
            }
            done += 1;
            let mut position = self.slots[self.slot_of(key)];
            while position != NONE {
                rows.push(row);
                positions.push(position);
                let next = &mut self.repeats[position as usize];
                position = if self.lists_every_pair {
                    *next
                } else {
                    std::mem::replace(next, NONE)
                };
            }
        }
        let stored = match rows.iter().copied().eq(0..capacity as u32) {
            true => stored.clone(),
            false => take_record_batch(stored, &UInt32Array::from(rows))?,
        };
        Ok(((stored, positions.into()), done))
    }
}
