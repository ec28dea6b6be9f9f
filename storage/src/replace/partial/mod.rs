//! Before the stages: completing rows that leave values out.
//!
//! The rows of each key, stored and new, are folded in order into one, and every input row of that
//! key becomes the result. The write that follows is an ordinary REPLACE, with its own rules and
//! counts for versions and repeated keys.

mod fold;
mod history;
mod stored;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringViewArray, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::UInt64Type;

use self::fold::Folder;
pub(crate) use self::stored::{Scanner, have_same_rows};
use super::input::{self, Rules};
use super::{Change, Job};
use crate::keys::{Keys, partition_point};
use crate::store::{SpillFile, Spilled};
use crate::write::{Rows, Sorter, Target, unnamed_batch};
use crate::{Error, Result};

const SPILLED_BATCH_ROWS: usize = 1 << 16;

/// Where the rows of a REPLACE may leave values out.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    /// The positions of the table's columns that have gaps.
    pub columns: Vec<usize>,
    /// A JSON column that notes, for each value older than its row, the version that gave it. An
    /// older row that comes late can then still supply a value. Versions must be text.
    pub ages: Option<usize>,
}

/// A piece of input with gaps.
#[derive(Clone, Debug)]
pub struct PartialChange {
    /// The rows, with each column's default in its gaps.
    pub change: Change,
    /// For each of [`Completion::columns`], an array of [`Gap`](crate::Gap)s.
    pub gaps: Vec<ArrayRef>,
    /// Text that orders the rows of one key and version, ahead of input order. A delete and a row
    /// that it moves differ at most in the last byte.
    pub order: Option<ArrayRef>,
}

/// The input of a REPLACE, with no gaps left.
pub struct CompletedRows(Held);

/// Each batch has the table's columns, the delete flags and the input positions.
enum Held {
    /// In input order.
    Memory(Vec<Vec<ArrayRef>>),
    /// In key order, each batch with its length.
    Spilled(SpillFile, Vec<(u64, Spilled)>),
}

/// Where a chunk has what, after the table's columns.
#[derive(Clone, Copy)]
struct Layout {
    deletes: usize,
    positions: usize,
    order: usize,
    first_gaps: usize,
}

impl Layout {
    fn of(rules: &Rules) -> Self {
        let deletes = rules.delete_column();
        Self {
            deletes,
            positions: deletes + 1,
            order: deletes + 2,
            first_gaps: deletes + 3,
        }
    }
}

pub(crate) fn complete(
    Job { rules, target, .. }: &Job,
    rows: Scanner<'_>,
    tombstones: Option<Scanner<'_>>,
    completion: &Completion,
    changes: &mut dyn Iterator<Item = Result<PartialChange>>,
) -> Result<CompletedRows> {
    let mut unversioned = rules.clone();
    unversioned.version = None;
    let folder = Folder::new(rules, target, rows, tombstones, completion)?;
    let width = Layout::of(rules).first_gaps + completion.columns.len();
    let all: Vec<_> = (0..width).collect();
    let in_key_order = |rows: &Rows, _: bool| -> Result<Vec<u32>> {
        Ok(sorted(target, &rows.columns(&rules.key_positions)?)?.1)
    };
    let mut sorter = Sorter::new(target, rules.key_positions.clone());
    // Folding holds the stored rows and the result beside the input.
    let budget = (target.files.store().memory_limit / 16) as usize;
    let mut first_row = 0;
    for change in changes {
        target.cancel.check()?;
        let columns = flattened(&unversioned, change?, &mut first_row)?;
        if !columns.is_empty() && columns.len() != width {
            return Err(Error::invalid(
                "each column with gaps needs an array of them",
            ));
        }
        sorter.buffer.push(columns)?;
        if sorter.buffer.memory_bytes() >= budget || sorter.is_full() {
            sorter.spill(&in_key_order)?;
        }
    }
    if !sorter.has_spilled() {
        let whole = (first_row > 0).then(|| folder.fold(&sorter.buffer.columns(&all)?));
        return Ok(CompletedRows(Held::Memory(
            whole.into_iter().collect::<Result<_>>()?,
        )));
    }

    let (file, mut batches) = (SpillFile::new(target.files.store())?, Vec::new());
    let mut fold_and_spill = |chunk: &[ArrayRef]| -> Result<()> {
        let folded = unnamed_batch(folder.fold(chunk)?)?;
        for start in (0..folded.num_rows()).step_by(SPILLED_BATCH_ROWS) {
            let rows = SPILLED_BATCH_ROWS.min(folded.num_rows() - start);
            batches.push((rows as u64, file.write(&folded.slice(start, rows))?));
        }
        Ok(())
    };
    // The rows of a chunk's last key may go on in the next chunk.
    let mut last_key = Vec::new();
    sorter.finish(&in_key_order, |merged| {
        let mut rows = Rows::default();
        rows.push(std::mem::take(&mut last_key))?;
        rows.push(merged.columns(&all)?)?;
        drop(merged);
        let (keys, order) = sorted(target, &rows.columns(&rules.key_positions)?)?;
        let last = order[order.len() - 1] as usize;
        let is_earlier = |at: usize| keys.compare(order[at] as usize, &keys, last).is_lt();
        let (earlier, rest) = order.split_at(partition_point(0..order.len(), is_earlier));
        last_key = rows.gather(rest, width, target.pool())?;
        match earlier {
            [] => Ok(()),
            _ => fold_and_spill(&rows.gather(earlier, width, target.pool())?),
        }
    })?;
    fold_and_spill(&last_key)?;
    Ok(CompletedRows(Held::Spilled(file, batches)))
}

/// The change in the columns of a [`Layout`]; none if it has no rows.
fn flattened(rules: &Rules, partial: PartialChange, first_row: &mut u64) -> Result<Vec<ArrayRef>> {
    let Some(batch) = partial.change.rows.filter(|batch| batch.num_rows() > 0) else {
        return Ok(Vec::new());
    };
    let rows = batch.num_rows();
    // As for a delete, only the key must be there yet.
    let as_deletes = Some(BooleanArray::from(vec![true; rows]));
    let mut columns = input::checked(rules, &batch, as_deletes, *first_row)?;
    let deletes = input::delete_flags(rules, partial.change.delete_when, rows)?;
    columns[rules.delete_column()] = Arc::new(BooleanArray::new(deletes, None));
    let positions = *first_row..*first_row + rows as u64;
    *first_row = positions.end;
    columns.push(Arc::new(UInt64Array::from_iter_values(positions)));
    columns.push(partial.order.unwrap_or_else(|| no_order(rows)));
    columns.extend(partial.gaps);
    Ok(columns)
}

fn no_order(rows: usize) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
        "", rows,
    )))
}

/// The keys that `columns` make, and their rows in a stable order.
fn sorted(target: &Target, columns: &[ArrayRef]) -> Result<(Keys, Vec<u32>)> {
    let keys = Keys::for_ordering(columns)?;
    let mut order: Vec<_> = (0..keys.len() as u32).collect();
    keys.sort(&mut order, target.pool());
    Ok((keys, order))
}

fn take_rows(values: &ArrayRef, rows: impl IntoIterator<Item = u32>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from_iter_values(rows), None)?)
}

impl CompletedRows {
    /// The input for the write.
    pub fn changes(&self) -> Box<dyn Iterator<Item = Result<Change>> + '_> {
        let change = |columns: &[ArrayRef]| {
            let [rows @ .., deletes, _] = columns else {
                return Err(Error::internal("completed rows lack a column"));
            };
            Ok(Change {
                delete_when: Some(deletes.as_boolean().clone()),
                ..unnamed_batch(rows.to_vec())?.into()
            })
        };
        match &self.0 {
            Held::Memory(batches) => Box::new(batches.iter().map(move |batch| change(batch))),
            Held::Spilled(file, batches) => Box::new(
                batches
                    .iter()
                    .map(move |(_, batch)| change(file.read(*batch)?.columns())),
            ),
        }
    }

    /// An error of that write, with the positions that its rows had before they were completed.
    pub fn with_input_positions(&self, error: Error) -> Error {
        let Held::Spilled(file, batches) = &self.0 else {
            return error;
        };
        let position = |mut row: u64| {
            for &(rows, batch) in batches {
                if row < rows {
                    let batch = file.read(batch).ok()?;
                    let positions = batch.columns().last()?.as_primitive::<UInt64Type>();
                    return Some(positions.value(row as usize));
                }
                row -= rows;
            }
            None
        };
        let pair = error.duplicate_rows();
        match pair.and_then(|(first, second)| position(first).zip(position(second))) {
            Some((one, other)) => error.with_duplicate_rows(one.min(other), one.max(other)),
            None => match error.input_row() {
                Some(row) => error.with_input_row(position(row)),
                None => error,
            },
        }
    }
}
