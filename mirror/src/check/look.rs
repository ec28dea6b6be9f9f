//! Choosing some rows of a table, and reading them on both sides.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Mutex;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use upfuse_formats::output::value_text;
use upfuse_storage::transaction::TableState;
use upfuse_storage::util::lock;
use upfuse_storage::{Cancel, Error};

use crate::apply::{Values, Zeros, encode_row, scan_of, visit_batches};
use crate::source::{Key, Literal, Result, Sample, Sampler, SourceTable};

/// One range in this many starts before the mirror's first key.
const FROM_THE_START: usize = 8;

/// Rows by their key, or by all their values if the table has none.
#[derive(Default)]
pub(super) struct Rows {
    rows: HashMap<Vec<u8>, Row>,
    /// The keys to read from the mirror. Without any, all of it is read.
    keys: Vec<RecordBatch>,
}

#[derive(Default)]
struct Row {
    key: Key,
    /// Of the source and of the mirror: the sum of the row's hashes, or 0 if it is not there.
    sums: [u64; 2],
}

/// What to ask of the source, and the same keys as the mirror holds them.
#[derive(Clone, Default)]
pub(super) struct Samples {
    samples: Vec<Sample>,
    keys: Vec<RecordBatch>,
}

/// Some keys that the mirror has, which finds rows that the source lacks, and a range of the
/// source's keys, which finds the opposite. Only the source knows their order. A table with no key
/// can only be compared whole.
pub(super) fn choose(table: &SourceTable, state: &TableState, rows: usize) -> Result<Samples> {
    let mut chosen = Samples::default();
    if table.key.is_empty() {
        let (start, limit) = (None, rows + 1);
        let fits = state.row_count() <= rows as u64;
        chosen
            .samples
            .extend(fits.then_some(Sample::From { start, limit }));
        return Ok(chosen);
    }
    let (plan, limit) = (state.plan_scan(&scan_of(&table.key))?, rows / 2);
    let (first, mut keys) = (fastrand::usize(..plan.parts().max(1)), Vec::new());
    // A few parts at most, because some may hold only deleted rows.
    for part in (first..plan.parts()).chain(0..first).take(16) {
        let batches: Vec<_> = plan.read(part)?.collect::<Result<_, Error>>()?;
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            continue;
        };
        let all = concat_batches(&schema, &batches).map_err(Error::from)?;
        let count = all.num_rows().min(limit - keys.len());
        // The rows at both ends are chosen as often as any others.
        let end = fastrand::usize(..=all.num_rows() + count).clamp(count, all.num_rows());
        let some = all.slice(end - count, count);
        keys.extend((0..count).map(|row| key_at(some.columns(), row)));
        chosen.keys.push(some);
        if keys.len() == limit {
            break;
        }
    }
    let is_inside = state.row_count() > limit as u64 && fastrand::usize(..FROM_THE_START) > 0;
    let start = fastrand::choice(&keys).filter(|_| is_inside).cloned();
    chosen.samples.push(Sample::From { start, limit });
    chosen
        .samples
        .extend((!keys.is_empty()).then_some(Sample::Keys(keys)));
    Ok(chosen)
}

impl Rows {
    pub fn read_source(
        sampler: &mut dyn Sampler,
        table: &SourceTable,
        chosen: &Samples,
    ) -> Result<Self> {
        let mut read = Self {
            keys: chosen.keys.clone(),
            ..Self::default()
        };
        for sample in &chosen.samples {
            let batch = sampler.read(table, sample)?;
            read.add(table, &batch, 0)?;
            if !table.key.is_empty() {
                read.keys
                    .push(batch.project(&table.key).map_err(Error::from)?);
            }
        }
        Ok(read)
    }

    pub fn read_mirror(
        &mut self,
        table: &SourceTable,
        state: &TableState,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut request = scan_of(&Vec::from_iter(0..table.columns.len()));
        if !table.key.is_empty() {
            let column = |(at, &column): (usize, &usize)| {
                let parts = Vec::from_iter(self.keys.iter().map(|it| it.column(at).as_ref()));
                Ok((&table.columns[column].name, arrow::compute::concat(&parts)?))
            };
            let columns = table.key.iter().enumerate().map(column);
            let columns = columns.collect::<Result<Vec<_>, Error>>()?;
            request.keys = Some(RecordBatch::try_from_iter(columns).map_err(Error::from)?);
        }
        let read = Mutex::new(self);
        let add = |batch| lock(&read).add(table, &batch, 1).map(|()| true);
        Ok(visit_batches(state, &request, cancel, add).map(drop)?)
    }

    fn add(&mut self, table: &SourceTable, batch: &RecordBatch, side: usize) -> Result<(), Error> {
        let key_columns = Vec::from_iter(table.key.iter().map(|&at| batch.column(at).clone()));
        let (values, key) = (
            Values::of_all(batch.columns())?,
            Values::of_all(&key_columns)?,
        );
        for at in 0..batch.num_rows() {
            let (mut of_row, mut of_key, mut hasher) =
                (Vec::new(), Vec::new(), DefaultHasher::new());
            encode_row(&values, at, Zeros::Distinct, &mut of_row);
            encode_row(&key, at, Zeros::Equal, &mut of_key);
            hasher.write(&of_row);
            let row = self
                .rows
                .entry(if key.is_empty() { of_row } else { of_key });
            let row = row.or_default();
            row.key = key_at(&key_columns, at);
            // Two samples may both hold a key, while equal rows without one each count.
            let earlier = if key.is_empty() { row.sums[side] } else { 0 };
            row.sums[side] = earlier.wrapping_add(hasher.finish() | 1);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn differing(mut self) -> Self {
        self.rows.retain(|_, row| row.sums[0] != row.sums[1]);
        self
    }

    /// Those that were the same on both sides in an `earlier` look, if there was one.
    pub fn also_in(mut self, earlier: Option<&Self>) -> Self {
        if let Some(earlier) = earlier {
            let sums_then = |identity: &Vec<u8>| earlier.rows.get(identity).map(|row| row.sums);
            (self.rows).retain(|identity, row| sums_then(identity) == Some(row.sums));
        }
        self
    }

    /// What to ask for another look at these rows, if they have keys.
    pub fn samples(&self, table: &SourceTable) -> Option<Samples> {
        let keys = self.rows.values().map(|row| row.key.clone());
        (!table.key.is_empty()).then(|| Samples {
            samples: vec![Sample::Keys(keys.collect())],
            keys: self.keys.clone(),
        })
    }
}

impl Samples {
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }
}

fn key_at(columns: &[ArrayRef], row: usize) -> Key {
    let literal = |column: &ArrayRef| {
        if let Some(bytes) = column.as_binary_view_opt() {
            return Literal::Bytes(bytes.value(row).to_vec());
        }
        let text = value_text(column, row).unwrap_or_default();
        let is_finite = text.parse::<f64>().is_ok_and(f64::is_finite);
        match column.data_type().is_numeric() && is_finite {
            true => Literal::Number(text),
            false => Literal::Text(text),
        }
    };
    columns.iter().map(literal).collect()
}
