//! An external sort that hands rows back in chunks of ascending, disjoint key ranges.
//!
//! What fits in memory is one chunk, and is never copied. Beyond that, sorted runs are spilled.
//! Merging cuts all runs at one key and sorts the pieces as any input is sorted, so that no step
//! handles rows one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};

use super::{Rows, Target, unnamed_batch};
use crate::Result;
use crate::keys::{Value, partition_point};
use crate::store::{SpillFile, Spilled};

/// What sorting takes per row, beside the row itself.
const SORT_BYTES_PER_ROW: usize = 48;
/// Keeps row numbers, and the fingerprints of a chunk, within 32 bits.
const MAX_ROWS_IN_MEMORY: usize = 1 << 25;
/// More memory makes a sort no quicker: fresh pages and cache misses cost what spilling does.
const MAX_BUDGET_BYTES: u64 = 256 << 20;
const MAX_RUNS_MERGED: usize = 64;

/// Gives the rows to keep, in key order. It is told whether the rows have been through a run, and
/// so have their input position as a last column.
pub(crate) type Order<'a> = dyn Fn(&Rows, bool) -> Result<Vec<u32>> + Sync + 'a;

pub(crate) struct Sorter<'a> {
    target: &'a Target,
    key: Vec<usize>,
    budget: usize,
    pub buffer: Rows,
    file: Option<SpillFile>,
    runs: Vec<VecDeque<Spilled>>,
}

impl<'a> Sorter<'a> {
    pub fn new(target: &'a Target, key: Vec<usize>) -> Self {
        Self {
            target,
            key,
            budget: (target.files.store().memory_limit / 4).min(MAX_BUDGET_BYTES) as usize,
            buffer: Rows::default(),
            file: None,
            runs: Vec::new(),
        }
    }

    pub fn key(&self) -> &[usize] {
        &self.key
    }

    pub fn is_full(&self) -> bool {
        fills(&self.buffer, self.budget)
    }

    pub fn has_spilled(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Writes the buffer as a run.
    pub fn spill(&mut self, order: &Order<'_>) -> Result<()> {
        let rows = std::mem::take(&mut self.buffer);
        if rows.len() == 0 {
            return Ok(());
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => SpillFile::new(self.target.files.store())?,
        };
        let run = self.write_run(
            &file,
            &rows,
            &order(&rows, false)?,
            Some(rows.first_position),
        )?;
        self.file = Some(file);
        self.runs.push(run.into());
        self.buffer.first_position = rows.first_position + rows.len() as u64;
        Ok(())
    }

    /// Rows that lack their input position get it, counted from `first_position`.
    fn write_run(
        &self,
        file: &SpillFile,
        rows: &Rows,
        order: &[u32],
        first_position: Option<u64>,
    ) -> Result<Vec<Spilled>> {
        let batch_rows =
            (self.budget / 2 / MAX_RUNS_MERGED / rows.bytes_per_row()).clamp(1, 65_536);
        self.target.pool().map(order.chunks(batch_rows), |batch| {
            self.target.cancel.check()?;
            let mut columns = rows.gather(batch, rows.width(), &crate::pool::Pool::Inline)?;
            if let Some(first) = first_position {
                let positions = batch.iter().map(|&row| first + u64::from(row));
                columns.push(Arc::new(UInt64Array::from_iter_values(positions)));
            }
            file.write(&unnamed_batch(columns)?)
        })
    }

    /// Calls `chunk` with all rows: unsorted within a chunk, but with equal keys in input order.
    /// If `order` drops repeated keys, no key is in two chunks.
    pub fn finish(
        mut self,
        order: &Order<'_>,
        mut chunk: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        if self.has_spilled() {
            self.spill(order)?;
        }
        let mut runs = std::mem::take(&mut self.runs);
        let Some(file) = &self.file else {
            return if self.buffer.len() == 0 {
                Ok(())
            } else {
                chunk(self.buffer)
            };
        };
        while runs.len() > MAX_RUNS_MERGED {
            let longer = runs.chunks(MAX_RUNS_MERGED).map(|group| {
                let mut run = VecDeque::new();
                self.merge(file, group.to_vec(), |rows| {
                    run.extend(self.write_run(file, &rows, &order(&rows, true)?, None)?);
                    Ok(())
                })?;
                Ok(run)
            });
            runs = longer.collect::<Result<_>>()?;
        }
        self.merge(file, runs, chunk)
    }

    fn merge(
        &self,
        file: &SpillFile,
        runs: Vec<VecDeque<Spilled>>,
        mut chunk: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let key_at = |columns: &[ArrayRef], row: usize| -> Vec<Option<Value>> {
            self.key
                .iter()
                .map(|&column| Value::at(&columns[column], row))
                .collect()
        };
        let last_key = |batch: &[ArrayRef]| key_at(batch, batch[0].len() - 1);
        // Together about a quarter of the budget, so that one round gives all threads reads to do.
        let ahead = (MAX_RUNS_MERGED / 2 / runs.len().max(1)).max(1);
        let mut cursors: Vec<(VecDeque<Spilled>, VecDeque<Vec<ArrayRef>>)> =
            runs.into_iter().map(|run| (run, VecDeque::new())).collect();
        let mut gathered = Rows::default();
        loop {
            self.target.cancel.check()?;
            let short = cursors.iter_mut().filter(|(_, it)| it.len() < ahead);
            self.target.pool().map(short, |(run, loaded)| {
                while loaded.len() < ahead
                    && let Some(next) = run.pop_front()
                {
                    loaded.push_back(file.read(next)?.columns().to_vec());
                }
                Ok(())
            })?;
            // No run holds anything up to the least of these last keys that is not loaded.
            let lasts = cursors.iter().filter_map(|(_, loaded)| loaded.back());
            let Some(cut) = lasts.map(|batch| last_key(batch)).min() else {
                return if gathered.len() == 0 {
                    Ok(())
                } else {
                    chunk(gathered)
                };
            };
            for (_, loaded) in &mut cursors {
                while let Some(whole) = loaded.pop_front_if(|batch| last_key(batch) <= cut) {
                    gathered.push(whole)?;
                }
                let Some(batch) = loaded.front_mut() else {
                    continue;
                };
                let rows = batch[0].len();
                let taken = partition_point(0..rows, |row| key_at(batch, row) <= cut);
                gathered.push(batch.iter().map(|column| column.slice(0, taken)).collect())?;
                for column in batch {
                    *column = column.slice(taken, rows - taken);
                }
            }
            if fills(&gathered, self.budget / 2) {
                chunk(std::mem::take(&mut gathered))?;
            }
        }
    }
}

fn fills(rows: &Rows, budget: usize) -> bool {
    rows.memory_bytes() + rows.len() * SORT_BYTES_PER_ROW >= budget
        || rows.len() >= MAX_ROWS_IN_MEMORY
}
