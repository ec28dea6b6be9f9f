//! Reading the stored rows that have given keys.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;

use super::{sorted, take_rows};
use crate::Result;
use crate::format::segment::Block;
use crate::replace::Job;
use crate::replace::input::Rules;
use crate::scan::{ScanColumn, ScanPlan, ScanRequest, read_rows};
use crate::write::Target;

/// Plans scans of a table's rows, or of its tombstones.
pub(crate) type Scanner<'a> = &'a dyn Fn(&ScanRequest) -> Result<ScanPlan>;

/// The `columns` of the rows whose conflict key equals a row of `values`.
pub(super) fn rows_with_keys(
    rules: &Rules,
    target: &Target,
    scan: Scanner<'_>,
    values: &[ArrayRef],
    columns: &[usize],
) -> Result<RecordBatch> {
    let names = rules.schema.names(&rules.key).into_iter();
    let request = ScanRequest {
        columns: columns.iter().copied().map(ScanColumn::Column).collect(),
        keys: Some(RecordBatch::try_from_iter(
            names.zip(values.iter().cloned()),
        )?),
        ..ScanRequest::default()
    };
    let plan = scan(&request)?;
    let read = |part| {
        target.cancel.check()?;
        // A few values must not keep their whole pages in memory.
        let compact = |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns = batch.columns().iter().map(crate::util::compacted);
            let columns = columns.collect::<Result<_>>()?;
            Ok(RecordBatch::try_new(batch.schema(), columns)?)
        };
        plan.read(part)?.map(compact).collect::<Result<Vec<_>>>()
    };
    let batches = target.pool().map(0..plan.parts(), read)?;
    Ok(concat_batches(&plan.schema(), batches.iter().flatten())?)
}

/// Whether two snapshots of one schema hold the same rows for the keys in `blocks`.
pub(crate) fn have_same_rows(
    Job { rules, target, .. }: &Job,
    snapshots: [Scanner<'_>; 2],
    blocks: &[Block],
) -> Result<bool> {
    let (key, columns) = (&rules.key_positions, &rules.schema.columns);
    let key_columns: Vec<_> = key.iter().map(|&key| columns[key].clone()).collect();
    let all: Vec<_> = (0..columns.len()).collect();
    let in_key_order = |scan: Scanner<'_>, keys: &[ArrayRef]| -> Result<Vec<ArrayRef>> {
        let rows = rows_with_keys(rules, target, scan, keys, &all)?;
        let (_, order) = sorted(target, rows.project(key)?.columns())?;
        let ordered = |values| take_rows(values, order.iter().copied());
        rows.columns().iter().map(ordered).collect()
    };
    for block in blocks {
        for batch in read_rows(&target.files, &block.meta, &key_columns, None)? {
            let (_, keys) = batch?;
            if in_key_order(snapshots[0], &keys)? != in_key_order(snapshots[1], &keys)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
