//! Counting the rows of each hash that left and arrived, in bounded memory.
//!
//! Hashes are split into partitions whose counts each fit, and spill if there is more than one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;

use super::Action;
use crate::store::{SpillFile, Spilled, Store};
use crate::{Cancel, Result};

/// The two halves of a hash, and a row's place.
const WORDS: usize = 3;
/// What a row takes as an entry, and among the counts.
const BYTES_PER_ROW: u64 = 96;
/// With less, a large change would spill in very many small pieces.
const MIN_BUDGET_BYTES: u64 = 1 << 20;

/// A row, by the position of its piece and its number in the block.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub piece: usize,
    pub number: u32,
}

/// The rows of one hash, by action.
pub(super) type Counts = [u64; 2];

pub(super) struct Tally {
    store: Arc<Store>,
    partitions: Vec<Partition>,
    file: Option<SpillFile>,
    buffered_rows: u64,
    most_rows: u64,
}

#[derive(Default)]
struct Partition {
    buffered: Vec<u64>,
    spilled: Vec<Spilled>,
}

impl Tally {
    /// For up to `rows` rows.
    pub fn new(store: &Arc<Store>, rows: u64) -> Self {
        let most_rows = (store.memory_limit / 8).max(MIN_BUDGET_BYTES) / BYTES_PER_ROW;
        let partitions = (0..rows.div_ceil(most_rows).max(1)).map(|_| Partition::default());
        Self {
            store: store.clone(),
            partitions: partitions.collect(),
            file: None,
            buffered_rows: 0,
            most_rows,
        }
    }

    pub fn add(&mut self, rows: impl Iterator<Item = (u128, Row)>) -> Result<()> {
        let count = self.partitions.len() as u64;
        for (hash, Row { piece, number }) in rows {
            let (high, low) = ((hash >> 64) as u64, hash as u64);
            let entry = [high, low, (piece as u64) << 32 | u64::from(number)];
            (self.partitions[(high % count) as usize].buffered).extend(entry);
            self.buffered_rows += 1;
        }
        match self.buffered_rows > self.most_rows {
            true => self.spill(),
            false => Ok(()),
        }
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SpillFile::new(&self.store)?),
        };
        for partition in (self.partitions.iter_mut()).filter(|it| !it.buffered.is_empty()) {
            let words = UInt64Array::from(std::mem::take(&mut partition.buffered));
            let batch = RecordBatch::try_from_iter([("", Arc::new(words) as ArrayRef)])?;
            partition.spilled.push(file.write(&batch)?);
        }
        self.buffered_rows = 0;
        Ok(())
    }

    /// Visits each row with the counts of its hash, which a visit may change for the next. Rows
    /// for which `action_of` gives none are neither counted nor visited.
    pub fn visit(
        &self,
        cancel: &Cancel,
        action_of: impl Fn(Row) -> Option<Action>,
        mut visit: impl FnMut(Row, Action, &mut Counts),
    ) -> Result<()> {
        for partition in &self.partitions {
            let mut counts: HashMap<u128, Counts> = HashMap::new();
            for is_counted in [false, true] {
                self.each_entry(partition, cancel, |hash, row| {
                    let Some(action) = action_of(row) else {
                        return;
                    };
                    let counts = counts.entry(hash).or_default();
                    match is_counted {
                        false => counts[action as usize] += 1,
                        true => visit(row, action, counts),
                    }
                })?;
            }
        }
        Ok(())
    }

    fn each_entry(
        &self,
        partition: &Partition,
        cancel: &Cancel,
        mut visit: impl FnMut(u128, Row),
    ) -> Result<()> {
        let mut each = |words: &[u64]| {
            for &[high, low, place] in words.as_chunks::<WORDS>().0 {
                let (piece, number) = ((place >> 32) as usize, place as u32);
                visit(
                    u128::from(high) << 64 | u128::from(low),
                    Row { piece, number },
                );
            }
            cancel.check()
        };
        if let Some(file) = &self.file {
            for spilled in &partition.spilled {
                let batch = file.read(*spilled)?;
                each(batch.column(0).as_primitive::<UInt64Type>().values())?;
            }
        }
        each(&partition.buffered)
    }
}
