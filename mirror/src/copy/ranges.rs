//! Cutting tables into key ranges, and reading those on all connections of a snapshot.

use std::sync::Mutex;

use upfuse_storage::util::lock;

use crate::source::{Fault, KeyRange, RangeReader, Result, Source, SourceTable};

/// Enough that a worker is not the last by much, even if its range has twice the estimated rows.
pub(super) const RANGES_PER_WORKER: usize = 8;
const MIN_RANGE_ROWS: u64 = 5_000;
/// Bounds what an interrupted copy loses.
const MAX_RANGE_ROWS: u64 = 1_000_000;
/// The most key ranges in one table's copy. Each commit of the copy stores them all.
pub const MAX_RANGES: usize = 4096;

/// How many ranges suit a table of `rows`, among tables of `all_rows`.
pub(crate) fn range_count(rows: u64, all_rows: u64, workers: usize) -> usize {
    let even_share = all_rows.div_ceil((workers * RANGES_PER_WORKER).max(1) as u64);
    let count = rows.div_ceil(even_share.clamp(MIN_RANGE_ROWS, MAX_RANGE_ROWS));
    count.clamp(1, MAX_RANGES as u64) as usize
}

/// About `count` ranges that cover the table. One, if the source finds no cut or the table has just
/// changed.
pub(crate) fn split(
    source: &dyn Source,
    table: &SourceTable,
    count: usize,
) -> Result<Vec<KeyRange>> {
    let ranges = match count > 1 {
        true => source.split(table, count),
        false => Ok(Vec::new()),
    };
    match ranges {
        Ok(ranges) if !ranges.is_empty() => Ok(ranges),
        Ok(_) | Err(Fault::CopyAgain { .. } | Fault::Block(_)) => Ok(vec![KeyRange::default()]),
        Err(fault) => Err(fault),
    }
}

/// Does `jobs` in their order, on a thread for each reader, and closes each reader when it is done.
///
/// A reader stops at its first fault. `Fault::CopyAgain` leaves the others to go on, and is
/// returned only if there was no other.
pub(crate) fn read_ranges<J: Send>(
    readers: Vec<Box<dyn RangeReader>>,
    jobs: Vec<J>,
    work: impl Fn(&mut dyn RangeReader, J) -> Result<()> + Sync,
) -> Result<()> {
    let (queue, outcome) = (Mutex::new(jobs.into_iter()), Mutex::new(Ok(())));
    let next_job = || lock(&queue).next();
    let lets_others_go_on = |result: &Result<()>| {
        matches!(
            result,
            Ok(()) | Err(Fault::CopyAgain { .. } | Fault::Block(_))
        )
    };
    let drain = |mut reader: Box<dyn RangeReader>| {
        let result = std::iter::from_fn(next_job).try_for_each(|job| work(&mut *reader, job));
        if !lets_others_go_on(&result) {
            *lock(&queue) = Vec::new().into_iter();
        }
        let mut outcome = lock(&outcome);
        if result.is_err() && lets_others_go_on(&outcome) {
            *outcome = result;
        }
    };
    std::thread::scope(|scope| {
        for reader in readers {
            scope.spawn(|| drain(reader));
        }
    });
    lock(&outcome).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_workers_busy_and_leave_small_tables_whole() {
        assert_eq!(range_count(0, 0, 8), 1);
        assert_eq!(range_count(9_000, 4_009_000, 8), 1);
        assert_eq!(range_count(4_000_000, 4_000_000, 8), 64);
        assert_eq!(range_count(400_000_000, 400_000_000, 8), 400);
        assert_eq!(range_count(u64::MAX, u64::MAX, 8), MAX_RANGES);
    }
}
