//! What the planner may assume of a stored table. All of it is estimated from samples and bounds,
//! which include dead rows and may be a few commits old, so none of it ever decides an answer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::transaction::Sample;
use upfuse_storage::util::{compacted, value_bytes};

use super::StoredTable;
use crate::batches::{batch_of, relabel};
use crate::join_keys::{KeySet, MISSING};

const SHUFFLED_ROWS: usize = 32_768;

/// How the values of a column are spread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub distinct: f64,
    /// The share of rows that are not NULL.
    pub known: f64,
    /// For integers, dates and times, and decimals without their point.
    pub range: Option<(f64, f64)>,
}

/// Sampled rows in random order, so that the first few are a sample too.
struct Shuffled {
    columns: Vec<ArrayRef>,
    is_even: bool,
}

impl StoredTable {
    pub(crate) fn estimated_rows(&self) -> f64 {
        match &self.keys {
            Some(keys) => keys.num_rows() as f64,
            None => self.state.row_count() as f64,
        }
    }

    /// Positions in the schema; none if there is no primary key.
    pub(crate) fn primary_key(&self) -> Vec<usize> {
        self.state.primary_key()
    }

    pub(crate) fn has_rows_of(&self, other: &Self) -> bool {
        self.keys.is_none()
            && other.keys.is_none()
            && self.columns == other.columns
            && self.state.has_rows_of(&other.state)
    }

    /// `None` for hidden columns, and where a few keys are looked up, which costs less than a sample.
    fn stored(&self, positions: &[usize]) -> Option<Vec<usize>> {
        let stored = positions.iter().map(|&at| match self.columns.get(at)? {
            ScanColumn::Column(position) if self.keys.is_none() => Some(*position),
            _ => None,
        });
        stored.collect()
    }

    /// A file that cannot be read gives `None`. The scan reports it, if it needs that file.
    pub(crate) fn spread(&self, position: usize) -> Option<Spread> {
        let summarize = |sample| Ok((spread_of(&sample)?, size_of::<Spread>()));
        let spread = self.state.sampled(&self.stored(&[position])?, summarize);
        *spread.ok()?
    }

    /// Random rows, and whether each row of the table was as likely to be among them.
    pub(crate) fn sample(&self, positions: &[usize]) -> Option<(RecordBatch, bool)> {
        let sample = self
            .state
            .sampled(&self.stored(positions)?, shuffled)
            .ok()?;
        let schema = Arc::new(self.schema.project(positions).ok()?);
        let fields = schema.fields().iter().zip(&sample.columns);
        let fields = fields.map(|(field, column)| {
            let field = field.as_ref().clone();
            field.with_data_type(column.data_type().clone())
        });
        let stored = Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()));
        let rows = sample.columns.first()?.len();
        let batch = batch_of(stored, sample.columns.clone(), rows).ok()?;
        Some((relabel(&batch, &schema).ok()?, sample.is_even))
    }
}

fn whole_column(sample: &Sample, position: usize) -> upfuse_storage::Result<ArrayRef> {
    let runs = sample.runs.iter().map(|run| run[position].as_ref());
    Ok(concat(&runs.collect::<Vec<_>>())?)
}

fn shuffled(sample: Sample) -> upfuse_storage::Result<(Shuffled, usize)> {
    let rows: usize = sample
        .runs
        .iter()
        .flatten()
        .step_by(sample.bounds.len().max(1))
        .map(|run| run.len())
        .sum();
    let mut order: Vec<u32> = (0..rows as u32).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut order);
    order.truncate(SHUFFLED_ROWS);
    let order = UInt32Array::from(order);
    let positions = (0..sample.bounds.len()).filter(|_| rows > 0);
    let columns = positions.map(|at| compacted(&take(&whole_column(&sample, at)?, &order, None)?));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let bytes = columns.iter().map(value_bytes).sum();
    let is_even = rows as u64 == sample.stored_rows;
    Ok((Shuffled { columns, is_even }, bytes))
}

fn spread_of(sample: &Sample) -> upfuse_storage::Result<Option<Spread>> {
    if !(sample.runs.first()).is_some_and(|run| KeySet::supports(run[0].data_type())) {
        return Ok(None);
    }
    let values = whole_column(sample, 0)?;
    let (set, slots) = KeySet::new(&values, false);
    let lengths = sample.runs.iter().map(|run| run[0].len());
    let share = values.len() as f64 / sample.stored_rows as f64;
    let range = sample.bounds[0].map(|(low, high)| (low as f64, high as f64));
    let distinct = distinct_count(&slots, set.len(), lengths, share);
    Ok(Some(Spread {
        distinct: distinct
            .min(range.map_or(f64::MAX, |(low, high)| high - low + 1.0))
            .max(1.0),
        known: 1.0 - values.null_count() as f64 / values.len() as f64,
        range,
    }))
}

/// Haas and Stokes's estimator, on the runs in which each value occurs. Rows of one run are often
/// alike, so they count as one sighting.
fn distinct_count(
    slots: &[u32],
    seen: usize,
    run_lengths: impl Iterator<Item = usize>,
    share: f64,
) -> f64 {
    let (mut last_run, mut sightings) = (vec![0_u32; seen], vec![0_u32; seen]);
    let (mut runs, mut rest) = (0, slots);
    for length in run_lengths {
        let run;
        (run, rest) = rest.split_at(length);
        runs += 1;
        for slot in run
            .iter()
            .filter(|slot| **slot != MISSING)
            .map(|slot| *slot as usize)
        {
            sightings[slot] += u32::from(last_run[slot] != runs);
            last_run[slot] = runs;
        }
    }
    let once = sightings.iter().filter(|count| **count == 1).count() as f64;
    let (seen, all) = (seen as f64, f64::from(sightings.iter().sum::<u32>().max(1)));
    if once == seen {
        // The values go with the order of rows. Each run starts within one that began before it.
        return seen + (seen - f64::from(runs)).max(0.0) * (1.0 / share - 1.0);
    }
    seen / (1.0 - (1.0 - share) * once / all)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn distinct_counts_are_near_the_truth_however_rows_are_ordered() {
        const ROWS: i64 = 4_000_000;
        let scattered = |row: i64| fastrand::Rng::with_seed(row as u64).i64(..1 << 40);
        let cases: [(&dyn Fn(i64) -> i64, f64); 5] = [
            (&|row| row * 7, 4e6),
            (&|row| row / 4 * 100, 1e6),
            (&|row| row / 2000 * 100, 2000.0),
            (&|row| scattered(row).rem_euclid(200_000) * 100, 2e5),
            (&|row| scattered(row).rem_euclid(25) * 100, 25.0),
        ];
        for (value, expected) in cases {
            let run = |run: i64| {
                let rows = (0..4096).map(|row| run * (ROWS / 16 + 77) + row);
                vec![Arc::new(Int64Array::from_iter_values(rows.map(value))) as ArrayRef]
            };
            let sample = Sample {
                runs: (0..16).map(run).collect(),
                stored_rows: ROWS as u64,
                bounds: vec![None],
            };
            let found = spread_of(&sample).unwrap().unwrap().distinct;
            assert!(
                (found / expected - 1.0).abs() < 0.2,
                "{found} for {expected}"
            );
        }
    }
}
