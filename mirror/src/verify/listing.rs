//! Finding the rows behind the buckets that differ, as many buckets at a time as fit in memory.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, concat, lexsort_to_indices, take};
use upfuse_formats::output::value_text;
use upfuse_storage::Result;
use upfuse_storage::util::{compacted, lock};

use super::align::Aligned;
use super::compare::{Comparison, Side};
use super::{Difference, Report};
use crate::apply::{Dictionary, Values, Zeros, encode_row};
use crate::copy::ranges::read_ranges;
use crate::source::Fault;

/// The rows of one round take one part in this many of the memory limit.
const ROUND_SHARE: u64 = 4;
const DIFFERENCES_PER_REPORT: usize = 1024;

/// The distinct rows of some buckets, from both sides.
#[derive(Default)]
struct Tally {
    numbers: Dictionary,
    /// By number: how many more such rows the source has than the mirror.
    surplus: Vec<i64>,
    /// The rows in the order of their numbers, as batches of columns.
    rows: Vec<Vec<ArrayRef>>,
    names: Vec<String>,
}

pub(super) fn list(
    aligned: &Aligned,
    comparison: &Comparison,
    report: Report,
) -> Result<(), Fault> {
    let buckets = comparison.buckets.iter().enumerate();
    let mut differing = buckets
        .filter(|(_, bucket)| bucket.sum.load(Relaxed) != 0)
        .peekable();
    while differing.peek().is_some() {
        let mut is_chosen = vec![false; comparison.buckets.len()];
        let mut spare_bytes = aligned.transaction.memory_limit() / ROUND_SHARE;
        while let Some((position, bucket)) = differing.next_if(|_| spare_bytes > 0) {
            is_chosen[position] = true;
            spare_bytes = spare_bytes.saturating_sub(bucket.bytes.load(Relaxed));
        }
        let tally = Mutex::new(Tally::default());
        let add = |batch: &RecordBatch, side| lock(&tally).add(comparison, &is_chosen, batch, side);
        let ranges = aligned.ranges(&comparison.table);
        read_ranges(aligned.readers(), ranges, |reader, range| {
            comparison.read_source(reader, &range, |batch| add(batch, Side::Source))
        })?;
        comparison.read_mirror(|batch| add(batch, Side::Mirror))?;
        std::mem::take(&mut *lock(&tally)).report(comparison, report)?;
    }
    Ok(())
}

impl Tally {
    fn add(
        &mut self,
        comparison: &Comparison,
        is_chosen: &[bool],
        batch: &RecordBatch,
        side: Side,
    ) -> Result<()> {
        let mut new_rows = Vec::new();
        comparison.for_each_row(batch, |row, bucket, values| {
            if is_chosen[bucket] {
                let number = self.numbers.add(values);
                if number == self.surplus.len() {
                    self.surplus.push(0);
                    new_rows.push(row as u32);
                }
                self.surplus[number] += if side == Side::Source { 1 } else { -1 };
            }
        })?;
        if !new_rows.is_empty() {
            let rows = UInt32Array::from(new_rows);
            let columns = batch.columns().iter();
            let columns = columns.map(|column| compacted(&take(column, &rows, None)?));
            self.rows.push(columns.collect::<Result<_>>()?);
            let fields = batch.schema_ref().fields().iter();
            self.names = fields.map(|field| field.name().clone()).collect();
        }
        Ok(())
    }

    /// Reports the rows that one side has more of, in the order of their keys.
    fn report(self, comparison: &Comparison, report: Report) -> Result<()> {
        let uneven = (0..)
            .zip(&self.surplus)
            .filter(|(_, surplus)| **surplus != 0);
        let (rows, surplus): (Vec<u32>, Vec<i64>) = uneven.unzip();
        let rows = UInt32Array::from(rows);
        let columns = (0..self.names.len()).map(|column| {
            let parts: Vec<_> = self.rows.iter().map(|batch| &*batch[column]).collect();
            Ok(take(&concat(&parts)?, &rows, None)?)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let has_key = !comparison.key.is_empty();
        let key: Vec<_> = match has_key {
            true => comparison.key.clone(),
            false => (0..columns.len()).collect(),
        };
        if key.is_empty() {
            // The two sides have no column in common, which has been reported.
            return Ok(());
        }
        let sorting = key.iter().map(|&column| SortColumn {
            values: columns[column].clone(),
            options: None,
        });
        let order = lexsort_to_indices(&sorting.collect::<Vec<_>>(), None)?;
        let values = Values::of_all(&columns)?;
        let differs = |column: usize, zeros, [left, right]: [usize; 2]| {
            let (mut one, mut other) = (Vec::new(), Vec::new());
            encode_row(&values[column..=column], left, zeros, &mut one);
            encode_row(&values[column..=column], right, zeros, &mut other);
            one != other
        };
        let mut order = order.values().iter().map(|&row| row as usize).peekable();
        let mut differences = Vec::new();
        while let Some(row) = order.next() {
            let is_counterpart = |&next: &usize| {
                has_key
                    && surplus[row] + surplus[next] == 0
                    && !key
                        .iter()
                        .any(|&column| differs(column, Zeros::Equal, [row, next]))
            };
            let what = match (order.next_if(is_counterpart), surplus[row]) {
                (Some(other), _) => {
                    let names = self.names.iter().enumerate();
                    let names = names.filter(|(at, _)| differs(*at, Zeros::Distinct, [row, other]));
                    let names: Vec<_> = names.map(|(_, name)| name.as_str()).collect();
                    format!("differs in {}", names.join(", "))
                }
                (None, 1) if has_key => "missing from the mirror".into(),
                (None, -1) if has_key => "only in the mirror".into(),
                (None, lack @ 1..) => format!("{lack} fewer in the mirror"),
                (None, excess) => format!("{} more in the mirror", -excess),
            };
            let cells = key
                .iter()
                .map(|&at| format!("{}={}", self.names[at], cell(&columns[at], row)));
            differences.push(Difference {
                table: comparison.table.name.clone(),
                key: Some(cells.collect::<Vec<_>>().join(" ")),
                what,
            });
            if differences.len() == DIFFERENCES_PER_REPORT {
                report(&std::mem::take(&mut differences))?;
            }
        }
        report(&differences)
    }
}

/// A value as SQL writes it.
fn cell(column: &ArrayRef, row: usize) -> String {
    let Some(text) = value_text(column, row) else {
        return "NULL".into();
    };
    match column.data_type().is_numeric() {
        true => text,
        false => format!("'{}'", text.replace('\'', "''")),
    }
}
