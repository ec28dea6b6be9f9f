//! From the caller's batches to sorted keys and the rows to append.
//!
//! Most inputs fit in memory, and are sorted there. A larger one is written as it leaves an
//! external sort, or as it comes if it is in order, and so is never held whole. If its order breaks
//! later, what was written is read back and sorted with the rest.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use roaring::RoaringTreemap;

use super::chunk::{Chunks, KeyChunk};
use super::input;
use super::job::Job;
use super::{Change, sort, tombstones};
use crate::format::schema::DEFAULT_BLOCK_ROWS;
use crate::format::segment::Block;
use crate::keys::{Keys, Value};
use crate::pool::Pool;
use crate::report::timed;
use crate::write::{Appender, Rows, Sorter};
use crate::{Error, Result, WriteReport};

/// What a write keeps of its input. None of it depends on the table's rows.
#[derive(Default)]
pub(super) struct Input {
    pub keys: Chunks,
    pub appended: Vec<Block>,
    /// Blocks of the keys and versions of the deletes, if the table has a version column.
    pub tombstones: Vec<Block>,
    /// Rows that won their key and only delete it.
    pub deleting_rows: u64,
    /// The counts that no snapshot changes, and the time so far.
    pub report: WriteReport,
}

impl Input {
    pub fn add_blocks(&mut self, (blocks, time): (Vec<Block>, Duration)) {
        self.appended.extend(blocks);
        self.report.times.append += time;
    }
}

/// The rows that are still to be written as blocks.
pub(super) enum NewRows {
    /// The whole input, and those of its rows to append, in key order.
    InMemory(Rows, Vec<u32>),
    /// None: the input was written while it was read.
    Written,
}

impl NewRows {
    /// Where to run [`Self::append`] beside other work. Changing threads only pays if there are rows.
    pub fn pool<'a>(&self, job: &'a Job) -> &'a Pool {
        match self {
            Self::InMemory(..) => job.target.pool(),
            Self::Written => &Pool::Inline,
        }
    }

    /// Gives the blocks, and the time that they took.
    pub fn append(self, job: &Job) -> Result<(Vec<Block>, Duration)> {
        let mut time = Duration::ZERO;
        let Self::InMemory(rows, order) = self else {
            return Ok((Vec::new(), time));
        };
        let mut appender = Appender::new(&job.target);
        timed(&mut time, || appender.add_chunk(&rows, &order, true))?;
        drop(rows);
        Ok((timed(&mut time, || appender.finish())?, time))
    }
}

/// Also gives the addresses of the stored rows that the input removes.
pub(super) fn read_and_sort(
    job: &Job,
    changes: &mut dyn Iterator<Item = Result<Change>>,
) -> Result<(Input, NewRows, RoaringTreemap)> {
    let mut intake = Intake {
        job,
        input: Input::default(),
        addresses: RoaringTreemap::new(),
        sorter: Sorter::new(&job.target, job.rules.key_positions.clone()),
        appender: Appender::new(&job.target),
        tombstones: job
            .tombstones
            .as_ref()
            .filter(|job| !job.rules.dry_run)
            .map(|job| Appender::new(&job.target)),
        in_order: (!job.rules.dry_run).then(LastRow::default),
    };
    while let Some(change) = timed(&mut intake.input.report.times.input, || changes.next()) {
        intake.add(change?)?;
    }
    intake.finish()
}

/// The conflict key and the cluster value of the last row seen.
type LastRow = [Option<Vec<Option<Value>>>; 2];

struct Intake<'a> {
    job: &'a Job,
    input: Input,
    addresses: RoaringTreemap,
    /// Its rows are the table's columns, then the delete column.
    sorter: Sorter<'a>,
    appender: Appender<'a>,
    tombstones: Option<Appender<'a>>,
    /// `None` once the input is known not to be in order.
    in_order: Option<LastRow>,
}

#[derive(Clone, Copy, PartialEq)]
enum Chunk {
    /// The whole input.
    Only,
    /// A range of keys from the external sort.
    Merged,
    /// The next rows of an input that is in order.
    InOrder,
}

impl Intake<'_> {
    fn add(&mut self, change: Change) -> Result<()> {
        let Job { rules, target, .. } = self.job;
        target.cancel.check()?;
        if let Some(addresses) = &change.remove {
            let mut addresses: Vec<_> = addresses.iter().flatten().collect();
            addresses.sort_unstable();
            addresses.dedup();
            self.addresses |=
                RoaringTreemap::from_sorted_iter(addresses).map_err(Error::internal)?;
        }
        let Some(batch) = change.rows.filter(|batch| batch.num_rows() > 0) else {
            return Ok(());
        };
        let report = &mut self.input.report;
        let columns = timed(&mut report.times.input, || {
            input::checked(
                rules,
                &batch,
                change.delete_when,
                report.original_row_number,
            )
        })?;
        report.original_row_number += batch.num_rows() as u64;
        self.push(columns)
    }

    fn push(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        let Job { rules, target, .. } = self.job;
        if self.in_order.is_none() && rules.key.is_empty() {
            self.input.report.rows_added += columns[0].len() as u64;
            columns.truncate(rules.delete_column());
            let append = || {
                if rules.dry_run {
                    Ok(())
                } else {
                    self.appender.push(columns)
                }
            };
            return timed(&mut self.input.report.times.append, append);
        }
        self.sorter.buffer.push(columns)?;
        let enough_for_all_threads = 2 * target.pool().threads() * DEFAULT_BLOCK_ROWS as usize;
        if self.in_order.is_some()
            && (self.sorter.is_full() || self.sorter.buffer.len() >= enough_for_all_threads)
        {
            return self.write_if_in_order();
        }
        if self.sorter.is_full() {
            let order = |rows: &_, spilled| Ok(sort::sort(rules, target, rows, spilled)?.winners);
            timed(&mut self.input.report.times.sort, || {
                self.sorter.spill(&order)
            })?;
        }
        Ok(())
    }

    fn write_if_in_order(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.sorter.buffer);
        let Some(mut last) = self.in_order.take() else {
            return Ok(());
        };
        for batch in rows.batches() {
            if !self.continues_order(batch, &mut last)? {
                return self.start_over(&rows);
            }
        }
        self.in_order = Some(last);
        self.write_chunk(&rows, Chunk::InOrder)
    }

    fn continues_order(
        &self,
        batch: &[ArrayRef],
        [last_key, last_cluster]: &mut LastRow,
    ) -> Result<bool> {
        let (rules, cluster) = (&self.job.rules, &self.job.target.cluster);
        // Rows that only delete are in no block, and could not be read back.
        if batch[rules.delete_column()]
            .as_boolean()
            .values()
            .count_set_bits()
            > 0
        {
            return Ok(false);
        }
        let key: Vec<_> = rules
            .key_positions
            .iter()
            .map(|&position| batch[position].clone())
            .collect();
        let terms = (0..cluster.len()).filter(|_| !cluster.follows(&rules.key_positions));
        let terms =
            terms.map(|term| cluster.evaluate(term, |position| Ok(batch[position].clone())));
        // A failing expression is an error only if the row turns out to be stored.
        let Ok(terms) = terms.collect::<Result<Vec<_>>>() else {
            return Ok(false);
        };
        Ok(ascends(&key, last_key, true)? && ascends(&terms, last_cluster, false)?)
    }

    /// Treats all rows so far, which end with `rows`, as unordered input.
    fn start_over(&mut self, rows: &Rows) -> Result<()> {
        let written = std::mem::replace(&mut self.appender, Appender::new(&self.job.target));
        self.input.keys = Chunks::default();
        self.input.report.rows_added = 0;
        written.read_back(|mut columns| {
            let no_deletes = BooleanArray::from(vec![false; columns[0].len()]);
            columns.push(Arc::new(no_deletes));
            self.push(columns)
        })?;
        rows.batches()
            .try_for_each(|batch| self.push(batch.to_vec()))
    }

    fn finish(mut self) -> Result<(Input, NewRows, RoaringTreemap)> {
        let Job { rules, target, .. } = self.job;
        if self.in_order.is_some() && (self.input.report.rows_added > 0 || rules.key.is_empty()) {
            self.write_if_in_order()?;
        }
        let sorter = std::mem::replace(&mut self.sorter, Sorter::new(target, Vec::new()));
        if !sorter.has_spilled() && sorter.buffer.len() > 0 {
            let (order, keys) = self.sort_chunk(&sorter.buffer, Chunk::Only)?;
            keys.map_or(Ok(()), |keys| self.input.keys.push(target, keys, true))?;
            self.finish_tombstones()?;
            return Ok((
                self.input,
                NewRows::InMemory(sorter.buffer, order),
                self.addresses,
            ));
        }
        let order = |rows: &_, spilled| Ok(sort::sort(rules, target, rows, spilled)?.winners);
        sorter.finish(&order, |rows| self.write_chunk(&rows, Chunk::Merged))?;
        self.finish_tombstones()?;
        self.input.appended = timed(&mut self.input.report.times.append, || {
            self.appender.finish()
        })?;
        Ok((self.input, NewRows::Written, self.addresses))
    }

    /// Sorts a chunk. Gives the rows to append, in key order, and the keys to keep.
    fn sort_chunk(&mut self, rows: &Rows, chunk: Chunk) -> Result<(Vec<u32>, Option<KeyChunk>)> {
        let (Job { rules, target, .. }, input) = (self.job, &mut self.input);
        let (added, keys) = if rules.key.is_empty() || rows.len() == 0 {
            (rows.in_input_order(), None)
        } else {
            let sort_time = &mut input.report.times.sort;
            let sorted = timed(sort_time, || {
                sort::sort(rules, target, rows, chunk == Chunk::Merged)
            })?;
            let (keys, winners) = timed(sort_time, || KeyChunk::new(rules, target, rows, sorted))?;
            input.deleting_rows += winners.deleting.len() as u64;
            self.add_tombstones(rows, &winners.deleting, chunk)?;
            (winners.adding, Some(keys))
        };
        self.input.report.rows_added += added.len() as u64;
        Ok((added, keys))
    }

    fn add_tombstones(&mut self, rows: &Rows, deleting: &[u32], chunk: Chunk) -> Result<()> {
        let Some(appender) = self.tombstones.as_mut().filter(|_| !deleting.is_empty()) else {
            return Ok(());
        };
        let schema = &self.job.rules.schema;
        let positions = schema.positions(&tombstones::kept_columns(schema))?;
        let mut kept = Rows::default();
        for batch in rows.batches() {
            kept.push(
                positions
                    .iter()
                    .map(|&column| batch[column].clone())
                    .collect(),
            )?;
        }
        timed(&mut self.input.report.times.append, || {
            appender.add_chunk(&kept, deleting, chunk == Chunk::Only)
        })
    }

    fn finish_tombstones(&mut self) -> Result<()> {
        if let Some(appender) = self.tombstones.take() {
            let time = &mut self.input.report.times.append;
            self.input.tombstones = timed(time, || appender.finish())?;
        }
        Ok(())
    }

    fn write_chunk(&mut self, rows: &Rows, chunk: Chunk) -> Result<()> {
        let (order, keys) = self.sort_chunk(rows, chunk)?;
        let (Job { rules, target, .. }, input) = (self.job, &mut self.input);
        let append = || match chunk {
            _ if rules.dry_run => Ok(()),
            Chunk::InOrder => self.appender.add_in_order(rows, &order),
            _ => self.appender.add_chunk(rows, &order, false),
        };
        let Some(keys) = keys else {
            return timed(&mut input.report.times.append, append);
        };
        let (appended, kept) = target.pool().join(
            || timed(&mut input.report.times.append, append),
            || input.keys.push(target, keys, false),
        );
        appended.and(kept)
    }
}

/// Whether the rows of `columns` ascend, from `last` on; `last` becomes their last row.
fn ascends(
    columns: &[ArrayRef],
    last: &mut Option<Vec<Option<Value>>>,
    strictly: bool,
) -> Result<bool> {
    let Some(rows) = columns.first().map(|column| column.len()) else {
        return Ok(true);
    };
    let row = |row| {
        Some(
            columns
                .iter()
                .map(|column| Value::at(column, row))
                .collect::<Vec<_>>(),
        )
    };
    let (before, keys) = (
        std::mem::replace(last, row(rows - 1)),
        Keys::for_ordering(columns)?,
    );
    Ok(match strictly {
        true => before < row(0) && keys.is_strictly_ascending(),
        false => before <= row(0) && (1..rows).all(|row| keys.compare(row - 1, &keys, row).is_le()),
    })
}
