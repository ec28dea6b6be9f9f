//! Summing hashes of a table's rows on both sides, in buckets chosen by a hash of the key.
//!
//! The source's rows add to their bucket and the mirror's take away, so equal buckets end at 0. The
//! hash has a new random key in each run: a bucket that differs ends at 0 one time in 2^63.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use upfuse_storage::transaction::TableState;
use upfuse_storage::{Cancel, Result};

use super::align::Aligned;
use super::is_same_column;
use crate::apply::{Values, Zeros, encode_row, scan_of, visit_batches};
use crate::copy::ranges::read_ranges;
use crate::source::{Fault, KeyRange, RangeReader, SourceTable};

const ROWS_PER_BUCKET: u64 = 256;
/// Few enough to stay in a core's cache, and a terabyte in these still fits in memory one by one.
const MAX_BUCKETS: u64 = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Source,
    Mirror,
}

#[derive(Default)]
pub(super) struct Bucket {
    pub sum: AtomicU64,
    /// About the memory that listing its differences takes.
    pub bytes: AtomicU64,
}

/// One table on both sides. Batches of either are cut down to the columns that both have.
pub(super) struct Comparison {
    pub table: Arc<SourceTable>,
    stored: TableState,
    source_columns: Vec<usize>,
    mirror_columns: Vec<usize>,
    /// Positions among the compared columns.
    pub key: Vec<usize>,
    pub buckets: Vec<Bucket>,
    hasher: RandomState,
    source_rows: AtomicU64,
    cancel: Cancel,
}

/// What listing keeps for a row, beside two copies of its values.
const BYTES_PER_ROW: u64 = 200;

impl Comparison {
    pub fn new(
        aligned: &Aligned,
        theirs: Arc<SourceTable>,
        ours: &SourceTable,
        cancel: &Cancel,
    ) -> Result<Self> {
        let shared = theirs
            .columns
            .iter()
            .enumerate()
            .filter_map(|(position, column)| {
                let mut held = ours.columns.iter();
                Some((
                    position,
                    held.position(|held| is_same_column(held, column))?,
                ))
            });
        let (source_columns, mirror_columns): (Vec<_>, Vec<_>) = shared.unzip();
        let key = theirs.key.iter();
        let key = key.filter_map(|column| source_columns.binary_search(column).ok());
        let stored = aligned.stored(&ours.name)?;
        // The mirror may lack most rows, and the number of ranges follows the source's estimate.
        let buckets = match aligned.ranges(&theirs).len() {
            1 => (stored.row_count() / ROWS_PER_BUCKET).clamp(64, MAX_BUCKETS),
            _ => MAX_BUCKETS,
        };
        Ok(Self {
            key: key.collect(),
            table: theirs,
            stored,
            source_columns,
            mirror_columns,
            buckets: (0..buckets).map(|_| Bucket::default()).collect(),
            hasher: RandomState::new(),
            source_rows: AtomicU64::new(0),
            cancel: cancel.clone(),
        })
    }

    pub fn source_rows(&self) -> u64 {
        self.source_rows.load(Relaxed)
    }

    pub fn read_source(
        &self,
        reader: &mut dyn RangeReader,
        range: &KeyRange,
        visit: impl Fn(&RecordBatch) -> Result<()>,
    ) -> Result<(), Fault> {
        reader.read(&self.table, range, &mut |batch| {
            let compared = batch.project(&self.source_columns);
            Ok(visit(&compared.map_err(upfuse_storage::Error::from)?)?)
        })
    }

    pub fn read_mirror(&self, visit: impl Fn(&RecordBatch) -> Result<()> + Sync) -> Result<()> {
        let request = scan_of(&self.mirror_columns);
        let visit = |batch| visit(&batch).map(|()| true);
        visit_batches(&self.stored, &request, &self.cancel, visit).map(drop)
    }

    /// Gives `visit` each row's position, its bucket and its values as bytes.
    pub fn for_each_row(
        &self,
        batch: &RecordBatch,
        mut visit: impl FnMut(usize, usize, &[u8]),
    ) -> Result<()> {
        let values = Values::of_all(batch.columns())?;
        let key = Values::of_all(batch.project(&self.key)?.columns())?;
        let (mut of_row, mut of_key) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            encode_row(&values, row, Zeros::Distinct, &mut of_row);
            encode_row(&key, row, Zeros::Equal, &mut of_key);
            let hash = self.hash(if key.is_empty() { &of_row } else { &of_key });
            visit(row, (hash % self.buckets.len() as u64) as usize, &of_row);
        }
        Ok(())
    }

    fn hash(&self, bytes: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(bytes);
        hasher.finish()
    }

    fn sum(&self, batch: &RecordBatch, side: Side) -> Result<()> {
        if side == Side::Source {
            self.source_rows.fetch_add(batch.num_rows() as u64, Relaxed);
        }
        self.for_each_row(batch, |_, bucket, values| {
            // Odd, so that no number of equal rows sums to 0.
            let (bucket, hash) = (&self.buckets[bucket], self.hash(values) | 1);
            match side {
                Side::Source => bucket.sum.fetch_add(hash, Relaxed),
                Side::Mirror => bucket.sum.fetch_sub(hash, Relaxed),
            };
            bucket
                .bytes
                .fetch_add(2 * values.len() as u64 + BYTES_PER_ROW, Relaxed);
        })
    }
}

/// Reads every table once from the source, its ranges in one queue, and once from the mirror.
pub(super) fn sum_both_sides(aligned: &Aligned, comparisons: &[Comparison]) -> Result<(), Fault> {
    let jobs = comparisons.iter().flat_map(|comparison| {
        let ranges = aligned.ranges(&comparison.table).into_iter();
        ranges.map(move |range| (comparison, range))
    });
    read_ranges(
        aligned.readers(),
        jobs.collect(),
        |reader, (comparison, range)| {
            comparison.read_source(reader, &range, |batch| comparison.sum(batch, Side::Source))
        },
    )?;
    for comparison in comparisons {
        comparison.read_mirror(|batch| comparison.sum(batch, Side::Mirror))?;
    }
    Ok(())
}
