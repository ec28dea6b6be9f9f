//! From the caller's batches to appended blocks and sorted keys.
//!
//! Input that arrives in order is written as it comes, and so is never held whole. If its order
//! breaks later, what was written is read back and sorted with the rest.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use roaring::RoaringTreemap;

use super::chunk::{Chunks, KeyChunk};
use super::input::{self, Rules};
use super::{Change, Prepared, sort};
use crate::format::schema::DEFAULT_BLOCK_ROWS;
use crate::format::snapshot::Snapshot;
use crate::keys::{Keys, Value};
use crate::report::timed;
use crate::write::{Appender, Rows, Sorter, Target};
use crate::{Error, Result};

/// The conflict key and the cluster value of the last row seen.
type LastRow = [Option<Vec<Option<Value>>>; 2];

pub(super) struct Intake<'a> {
    rules: &'a Rules,
    target: &'a Target,
    snapshot: &'a Snapshot,
    write: &'a mut Prepared,
    /// Its rows are the table's columns, then the delete column.
    sorter: Sorter<'a>,
    appender: Appender<'a>,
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

impl<'a> Intake<'a> {
    pub fn new(
        rules: &'a Rules,
        target: &'a Target,
        snapshot: &'a Snapshot,
        write: &'a mut Prepared,
    ) -> Self {
        Self {
            rules,
            target,
            snapshot,
            write,
            sorter: Sorter::new(target, rules.key_positions.clone()),
            appender: Appender::new(target),
            in_order: (!rules.dry_run).then(LastRow::default),
        }
    }

    pub fn read(mut self, changes: &mut dyn Iterator<Item = Result<Change>>) -> Result<()> {
        let mut removed = RoaringTreemap::new();
        while let Some(change) =
            timed(&mut self.write.report.times.input, || changes.next()).transpose()?
        {
            self.target.cancel.check()?;
            if let Some(addresses) = &change.remove {
                let mut addresses: Vec<_> = addresses.iter().flatten().collect();
                addresses.sort_unstable();
                addresses.dedup();
                removed |= RoaringTreemap::from_sorted_iter(addresses).map_err(Error::internal)?;
            }
            let Some(batch) = change.rows.filter(|batch| batch.num_rows() > 0) else {
                continue;
            };
            let report = &mut self.write.report;
            let check = || {
                input::checked(
                    self.rules,
                    &batch,
                    change.delete_when,
                    report.original_row_number,
                )
            };
            let columns = timed(&mut report.times.input, check)?;
            report.original_row_number += batch.num_rows() as u64;
            self.push(columns)?;
        }
        self.write
            .matches
            .remove_addresses(&self.target.files, self.snapshot, &removed)?;
        self.finish()
    }

    fn push(&mut self, mut columns: Vec<ArrayRef>) -> Result<()> {
        let (rules, target) = (self.rules, self.target);
        if self.in_order.is_none() && rules.key.is_empty() {
            self.write.report.rows_added += columns[0].len() as u64;
            columns.truncate(rules.delete_column());
            let append = || {
                if rules.dry_run {
                    Ok(())
                } else {
                    self.appender.push(columns)
                }
            };
            return timed(&mut self.write.report.times.append, append);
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
            timed(&mut self.write.report.times.sort, || {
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
        self.add_chunk(&rows, Chunk::InOrder)
    }

    fn continues_order(
        &self,
        batch: &[ArrayRef],
        [last_key, last_cluster]: &mut LastRow,
    ) -> Result<bool> {
        let (rules, cluster) = (self.rules, &self.target.cluster);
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

    /// Takes all rows so far, which end with `rows`, the way of unordered input.
    fn start_over(&mut self, rows: &Rows) -> Result<()> {
        let written = std::mem::replace(&mut self.appender, Appender::new(self.target));
        self.write.chunks = Chunks::default();
        self.write.report.rows_added = 0;
        written.take_back(|mut columns| {
            let no_deletes = BooleanArray::from(vec![false; columns[0].len()]);
            columns.push(Arc::new(no_deletes));
            self.push(columns)
        })?;
        rows.batches()
            .try_for_each(|batch| self.push(batch.to_vec()))
    }

    fn finish(mut self) -> Result<()> {
        let (rules, target) = (self.rules, self.target);
        if self.in_order.is_some() && (self.write.report.rows_added > 0 || rules.key.is_empty()) {
            self.write_if_in_order()?;
        }
        let sorter = std::mem::replace(&mut self.sorter, Sorter::new(target, Vec::new()));
        let chunk = if sorter.has_spilled() {
            Chunk::Merged
        } else {
            Chunk::Only
        };
        let order = |rows: &_, spilled| Ok(sort::sort(rules, target, rows, spilled)?.winners);
        sorter.finish(&order, |rows| self.add_chunk(&rows, chunk))?;
        self.write.appended = timed(&mut self.write.report.times.append, || {
            self.appender.finish()
        })?;
        Ok(())
    }

    fn add_chunk(&mut self, rows: &Rows, chunk: Chunk) -> Result<()> {
        let Self {
            rules,
            target,
            snapshot,
            write,
            appender,
            ..
        } = self;
        let added = if rules.key.is_empty() || rows.len() == 0 {
            rows.in_input_order()
        } else {
            let sort_time = &mut write.report.times.sort;
            let sorted = timed(sort_time, || {
                sort::sort(rules, target, rows, chunk == Chunk::Merged)
            })?;
            let winners = sorted.winners.len();
            let (keys, added) = timed(sort_time, || KeyChunk::new(rules, target, rows, sorted))?;
            write.deleting_rows += (winners - added.len()) as u64;
            write.chunks.push(target, keys, chunk == Chunk::Only)?;
            added
        };
        write.report.rows_added += added.len() as u64;
        let mut append_time = Default::default();
        let append = || match chunk {
            _ if rules.dry_run => Ok(()),
            Chunk::InOrder => appender.add_in_order(rows, &added),
            _ => appender.add_chunk(rows, &added, chunk == Chunk::Only),
        };
        let appended = match chunk {
            Chunk::Only => {
                let both = target.pool().join(
                    || timed(&mut append_time, append),
                    || write.search_early(snapshot),
                );
                both.1.and(both.0)
            }
            _ => timed(&mut append_time, append),
        };
        write.report.times.append += append_time;
        appended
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
