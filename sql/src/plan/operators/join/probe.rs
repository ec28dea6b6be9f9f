//! One partition of a join's right side, on its way through the table.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::TryStreamExt;

use super::{Batches, Spec, Table};
use crate::batches::batch_of;
use crate::error::Failure;
use crate::join_keys::MISSING;
use crate::runtime::QueryLimits;

pub(super) struct Probe {
    spec: Arc<Spec>,
    table: Arc<Table>,
    input: Option<Batches>,
    stage: Stage,
    batch_rows: usize,
    limits: Arc<QueryLimits>,
    timing: BaselineMetrics,
}

enum Stage {
    Reading,
    Pairing(Pairing),
    /// The last partition to finish gives the rows of the table, from this one on.
    Finishing(usize),
    Done,
}

/// A batch whose pairs are being listed.
struct Pairing {
    batch: RecordBatch,
    slots: Vec<u32>,
    /// The next row, and how many of its pairs have been listed.
    next: (usize, usize),
    /// For each row, if the join tracks that.
    is_matched: Vec<bool>,
}

/// Which rows of a side make up a batch.
enum Rows<'a> {
    All(&'a [ArrayRef]),
    Some(&'a [ArrayRef], UInt32Array),
    Nulls,
}

impl<'a> Rows<'a> {
    fn of(columns: &'a [ArrayRef], rows: Vec<u32>) -> Self {
        Self::Some(columns, rows.into())
    }

    /// For rows that ascend. A batch that passes whole is not copied.
    fn of_batch(batch: &'a RecordBatch, rows: Vec<u32>) -> Self {
        match rows.len() == batch.num_rows() && rows.iter().zip(0..).all(|(row, at)| *row == at) {
            true => Self::All(batch.columns()),
            false => Self::of(batch.columns(), rows),
        }
    }
}

impl Probe {
    pub(super) fn new(
        spec: Arc<Spec>,
        table: Arc<Table>,
        input: Option<Batches>,
        task: &TaskContext,
        timing: BaselineMetrics,
    ) -> Self {
        Self {
            spec,
            table,
            input,
            stage: Stage::Reading,
            batch_rows: task.session_config().batch_size(),
            limits: QueryLimits::of(task.session_config()),
            timing,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            // One batch can make hours of work, and no rows.
            self.limits.cancel.check().map_err(Failure::from)?;
            tokio::task::coop::consume_budget().await;
            let read = match (&self.stage, &mut self.input) {
                (Stage::Reading, Some(input)) => input.try_next().await?,
                (Stage::Done, _) => return Ok(None),
                _ => None,
            };
            let timer = self.timing.elapsed_compute().timer();
            let given;
            (given, self.stage) = match (std::mem::replace(&mut self.stage, Stage::Done), read) {
                (Stage::Reading, Some(batch)) => self.start(batch)?,
                (Stage::Reading, None) => {
                    self.input = None;
                    let is_last = self.table.probing.fetch_sub(1, AcqRel) == 1;
                    match is_last && self.spec.tracks(JoinSide::Left) {
                        true => (None, Stage::Finishing(0)),
                        false => (None, Stage::Done),
                    }
                }
                (Stage::Pairing(pairing), _) => self.pair(pairing)?,
                (Stage::Finishing(from), _) => self.finish(from)?,
                (Stage::Done, _) => (None, Stage::Done),
            };
            timer.done();
            if let Some(batch) = given.filter(|batch| batch.num_rows() > 0) {
                self.timing.record_output(batch.num_rows());
                return Ok(Some(batch));
            }
        }
    }

    fn start(&self, batch: RecordBatch) -> Result<(Option<RecordBatch>, Stage)> {
        let (spec, table) = (&self.spec, &self.table);
        let keys = spec.keys[1].iter().map(|&at| batch.column(at).clone());
        let slots = table.keys.find(&keys.collect::<Vec<_>>());
        let tracks_rows = spec.tracks(JoinSide::Right);
        let given = match spec.kind {
            _ if table.is_empty() => self.by_match(&batch, |_| false)?,
            JoinType::Right if spec.condition.is_none() && table.is_unique() => {
                self.padded(&batch, &slots)?
            }
            _ if spec.condition.is_some() || spec.gives_pairs() => {
                let pairing = Pairing {
                    is_matched: vec![false; if tracks_rows { slots.len() } else { 0 }],
                    batch,
                    slots,
                    next: (0, 0),
                };
                return self.pair(pairing);
            }
            _ if tracks_rows => self.by_match(&batch, |row| slots[row] != MISSING)?,
            _ => {
                for &slot in slots.iter().filter(|slot| **slot != MISSING) {
                    let rows = table.rows_of(slot);
                    if !table.is_matched[rows[0] as usize].load(Relaxed) {
                        self.note_matched(rows);
                    }
                }
                return Ok((None, Stage::Reading));
            }
        };
        Ok((Some(given), Stage::Reading))
    }

    fn note_matched(&self, rows: &[u32]) {
        for is_matched in rows.iter().map(|&row| &self.table.is_matched[row as usize]) {
            // A store would take the line from the other cores.
            if !is_matched.load(Relaxed) {
                is_matched.store(true, Relaxed);
            }
        }
    }

    /// Each row of `batch`, with the one row of the table that matches it, or with NULLs.
    fn padded(&self, batch: &RecordBatch, slots: &[u32]) -> Result<RecordBatch> {
        let row_of = |&slot: &u32| self.table.rows.get(slot as usize).copied().unwrap_or(0);
        let found = BooleanBuffer::collect_bool(slots.len(), |row| slots[row] != MISSING);
        let nulls = Some(NullBuffer::new(found)).filter(|nulls| nulls.null_count() > 0);
        let rows = UInt32Array::new(slots.iter().map(row_of).collect(), nulls);
        let left = Rows::Some(&self.table.columns, rows);
        self.output(slots.len(), [left, Rows::All(batch.columns())], None)
    }

    fn pair(&self, mut pairing: Pairing) -> Result<(Option<RecordBatch>, Stage)> {
        if pairing.next.0 == pairing.slots.len() {
            let given = self.by_match(&pairing.batch, |row| pairing.is_matched[row])?;
            return Ok((Some(given), Stage::Reading));
        }
        let (mut left, mut right) = match self.table.is_unique() {
            true => self.unique_pairs(&mut pairing),
            false => self.next_pairs(&mut pairing),
        };
        self.keep_passing(&pairing.batch, &mut left, &mut right)?;
        if self.spec.tracks(JoinSide::Left) {
            self.note_matched(&left);
        }
        let tracks_rows = self.spec.tracks(JoinSide::Right);
        if tracks_rows {
            (right.iter()).for_each(|&row| pairing.is_matched[row as usize] = true);
        }
        let given = self.spec.gives_pairs().then(|| {
            let (count, left) = (left.len(), Rows::of(&self.table.columns, left));
            self.output(count, [left, Rows::of_batch(&pairing.batch, right)], None)
        });
        let stage = match tracks_rows || pairing.next.0 < pairing.slots.len() {
            true => Stage::Pairing(pairing),
            false => Stage::Reading,
        };
        Ok((given.transpose()?, stage))
    }

    /// All pairs of the batch, with no branch that depends on the data.
    fn unique_pairs(&self, pairing: &mut Pairing) -> (Vec<u32>, Vec<u32>) {
        let slots = &pairing.slots;
        let (mut right, mut count) = (vec![0; slots.len()], 0);
        for (row, &slot) in (0..).zip(slots) {
            right[count] = row;
            count += usize::from(slot != MISSING);
        }
        right.truncate(count);
        pairing.next.0 = slots.len();
        let row_of = |&row: &u32| self.table.rows[slots[row as usize] as usize];
        (right.iter().map(row_of).collect(), right)
    }

    fn next_pairs(&self, pairing: &mut Pairing) -> (Vec<u32>, Vec<u32>) {
        let room = self.batch_rows;
        let (mut left, mut right) = (Vec::with_capacity(room), Vec::with_capacity(room));
        let (mut row, mut listed) = pairing.next;
        if !self.spec.gives_pairs() && pairing.is_matched.get(row) == Some(&true) {
            (row, listed) = (row + 1, 0);
        }
        while row < pairing.slots.len() && left.len() < room {
            if pairing.slots[row] != MISSING {
                let rest = &self.table.rows_of(pairing.slots[row])[listed..];
                let count = rest.len().min(room - left.len());
                left.extend(rest[..count].iter().copied());
                right.resize(left.len(), row as u32);
                if count < rest.len() {
                    listed += count;
                    break;
                }
            }
            (row, listed) = (row + 1, 0);
        }
        pairing.next = (row, listed);
        (left, right)
    }

    fn keep_passing(
        &self,
        batch: &RecordBatch,
        left: &mut Vec<u32>,
        right: &mut Vec<u32>,
    ) -> Result<()> {
        let Some(condition) = self.spec.condition.as_ref().filter(|_| !left.is_empty()) else {
            return Ok(());
        };
        let sides = [
            Rows::of(&self.table.columns, left.clone()),
            Rows::of_batch(batch, right.clone()),
        ];
        let (schema, columns) = (condition.schema(), condition.column_indices());
        let pairs = assemble(schema, columns, left.len(), sides, None)?;
        let results = condition.expression().evaluate(&pairs)?;
        let results = results.into_array(left.len())?;
        let passing = match (results.as_boolean_opt(), results.nulls()) {
            (Some(results), Some(nulls)) => results.values() & nulls.inner(),
            (Some(results), None) => results.values().clone(),
            (None, _) => BooleanBuffer::new_unset(left.len()),
        };
        let mut count = 0;
        for pair in passing.set_indices() {
            (left[count], right[count]) = (left[pair], right[pair]);
            count += 1;
        }
        left.truncate(count);
        right.truncate(count);
        Ok(())
    }

    /// Which of `rows` the join gives without a partner, and their marks if it makes those.
    fn unpaired(
        &self,
        rows: std::ops::Range<usize>,
        is_matched: impl Fn(usize) -> bool,
    ) -> (Vec<u32>, Option<ArrayRef>) {
        use JoinType::*;
        let first = rows.start;
        let matched = BooleanBuffer::collect_bool(rows.len(), |at| is_matched(first + at));
        let listed = |chosen: BooleanBuffer| {
            let rows = chosen.set_indices().map(|at| (first + at) as u32);
            (rows.collect(), None)
        };
        match self.spec.kind {
            LeftMark | RightMark => {
                let marks = Arc::new(BooleanArray::new(matched, None));
                (rows.map(|row| row as u32).collect(), Some(marks))
            }
            LeftSemi | RightSemi => listed(matched),
            _ => listed(!&matched),
        }
    }

    fn by_match(
        &self,
        batch: &RecordBatch,
        is_matched: impl Fn(usize) -> bool,
    ) -> Result<RecordBatch> {
        let (rows, marks) = self.unpaired(0..batch.num_rows(), is_matched);
        let count = rows.len();
        self.output(count, [Rows::Nulls, Rows::of_batch(batch, rows)], marks)
    }

    fn finish(&self, from: usize) -> Result<(Option<RecordBatch>, Stage)> {
        let (table, to) = (
            &self.table,
            self.table.row_count.min(from + self.batch_rows),
        );
        let (rows, marks) = self.unpaired(from..to, |row| table.is_matched[row].load(Relaxed));
        let count = rows.len();
        let given = self.output(count, [Rows::of(&table.columns, rows), Rows::Nulls], marks)?;
        let stage = match to < table.row_count {
            true => Stage::Finishing(to),
            false => Stage::Done,
        };
        Ok((Some(given), stage))
    }

    fn output(
        &self,
        count: usize,
        sides: [Rows; 2],
        marks: Option<ArrayRef>,
    ) -> Result<RecordBatch> {
        assemble(&self.spec.schema, &self.spec.columns, count, sides, marks)
    }
}

fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    count: usize,
    [left, right]: [Rows; 2],
    marks: Option<ArrayRef>,
) -> Result<RecordBatch> {
    let arrays = columns.iter().zip(schema.fields()).map(|(column, field)| {
        let rows = match (column.side, &marks) {
            (JoinSide::None, Some(marks)) => return Ok(marks.clone()),
            (JoinSide::Left, _) => &left,
            _ => &right,
        };
        Ok(match rows {
            Rows::All(columns) => columns[column.index].clone(),
            Rows::Some(columns, rows) => take(&columns[column.index], rows, None)?,
            Rows::Nulls => new_null_array(field.data_type(), count),
        })
    });
    let arrays = arrays.collect::<Result<_>>()?;
    Ok(batch_of(schema.clone(), arrays, count)?)
}
