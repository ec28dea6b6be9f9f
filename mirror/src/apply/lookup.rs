//! Reading the stored rows that changes depend on, in bulk.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt64Type;
use rayon::prelude::*;
use upfuse_storage::scan::{Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::util::{compacted, lock};
use upfuse_storage::{Cancel, Error, Result};

use super::cells::{Cells, Row};
use super::coalesce::Coalescer;
use super::table::{Extent, Stored, Table};
use super::values::{Dictionary, Values, Zeros, encode_row};
use crate::source::SourceTable;

/// What coalescing keeps for a stored row, beside its values.
const BYTES_PER_ROW: usize = 160;
/// More values than this rule out few blocks, and are slow to test bounds against.
const MAX_PRUNING_VALUES: usize = 1024;
/// Enough rows to tell which of their columns varies most.
const SAMPLE_ROWS: usize = 256;

pub(super) struct Lookup<'a> {
    pub transaction: &'a Transaction,
    pub cancel: &'a Cancel,
    /// The memory left for stored rows.
    pub spare_bytes: usize,
    /// Whether running out of memory should end the attempt, so that fewer changes are tried.
    pub can_split: bool,
}

impl Lookup<'_> {
    /// Reads what the last pass lacked. False if there is too much of it.
    pub fn read_missing(&mut self, coalescer: &mut Coalescer) -> Result<bool> {
        let Coalescer {
            cells,
            tables,
            links,
            ..
        } = coalescer;
        for table in tables.iter_mut().filter(|table| !table.missing.is_empty()) {
            let (identities, rows): (Vec<_>, Vec<_>) = table.missing.drain(..).unzip();
            let source = table.source.clone();
            let keys = gather_as(cells, &rows, &source.key, &source, &source.key)?;
            // One change needs one row, which has to fit.
            let spare_bytes = if self.can_split {
                self.spare_bytes
            } else {
                usize::MAX
            };
            let all: Vec<_> = (0..source.columns.len()).collect();
            if !self.read(cells, table, keys, &all, spare_bytes)? {
                return Ok(false);
            }
            for identity in identities {
                table.stored_mut(identity).extent = Extent::Whole;
            }
        }
        for number in 0..links.len() {
            let (link, child) = (&links[number], &mut tables[links[number].child]);
            if link.missing.is_empty() {
                continue;
            }
            let rows: Vec<_> = link.missing.iter().map(|&(_, row)| row).collect();
            let keys = gather_as(
                cells,
                &rows,
                &link.parent_columns,
                &child.source,
                &link.columns,
            )?;
            let is_needed = |column: &usize| {
                let holds = |&other: &usize| links[other].columns.contains(column);
                let refers_to = |&other: &usize| links[other].parent_columns.contains(column);
                link.missing_extent == Extent::Whole
                    || child.source.key.contains(column)
                    || child.to_parents.iter().any(holds)
                    || child.to_children.iter().any(refers_to)
            };
            let columns: Vec<_> = (0..child.source.columns.len()).filter(is_needed).collect();
            let fits = self.read(cells, child, keys, &columns, self.spare_bytes)?;
            let link = &mut links[number];
            match fits {
                true => {
                    for &(value, _) in &link.missing {
                        link.values[value].extent = link.missing_extent;
                    }
                }
                false if self.can_split => return Ok(false),
                false => {
                    let reason = "one foreign-key action changed more rows than fit in memory";
                    link.obstacle = Some(reason.into());
                }
            }
        }
        Ok(true)
    }

    /// Adds to `table` some columns of its stored rows that equal one of `keys`, if they fit.
    fn read(
        &mut self,
        cells: &mut Cells,
        table: &mut Table,
        keys: RecordBatch,
        columns: &[usize],
        spare_bytes: usize,
    ) -> Result<bool> {
        let request = ScanRequest {
            keys: Some(keys),
            ..scan_of(columns)
        };
        let (found, bytes) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
        let state = self.transaction.table(&table.name)?;
        let fits = visit_batches(&state, &request, self.cancel, |batch| {
            let arrays = batch.columns().iter().map(compacted);
            let batch = RecordBatch::try_new(batch.schema(), arrays.collect::<Result<_>>()?)?;
            let size = batch.get_array_memory_size() + batch.num_rows() * BYTES_PER_ROW;
            lock(&found).push(batch);
            Ok(bytes.fetch_add(size, Relaxed) + size <= spare_bytes)
        })?;
        let found = std::mem::take(&mut *lock(&found));
        let Some(first) = found.first().filter(|_| fits) else {
            return Ok(fits);
        };
        self.spare_bytes = self.spare_bytes.saturating_sub(bytes.into_inner());
        let found = concat_batches(first.schema_ref(), &found)?;
        let width = table.source.columns.len();
        let array = |column| Some(found.column(columns.binary_search(&column).ok()?));
        let batch = cells.add((0..width).map(array))?;
        let extent = match columns.len() == width {
            true => Extent::Whole,
            false => Extent::Keys,
        };
        // Equal rows are always found together, so a row that an earlier read found is counted.
        let known: Vec<_> = table.stored.iter().map(|stored| stored.extent).collect();
        let has_key = table.has_key();
        for row in (0..found.num_rows()).map(|row| batch.row(row)) {
            let identity = table.identify(cells, row);
            if known.get(identity).is_none_or(|known| *known < extent) {
                let stored = table.stored_mut(identity);
                *stored = Stored {
                    extent,
                    row: Some(row),
                    copies: if has_key { 1 } else { stored.copies + 1 },
                };
            }
        }
        Ok(true)
    }

    /// In a table with no key: the addresses of as many stored rows as `copies` says for each of
    /// the distinct `rows`, or `None` if there are fewer.
    pub fn addresses(
        &self,
        table: &Table,
        rows: &RecordBatch,
        copies: Vec<u64>,
    ) -> Result<Option<Vec<u64>>> {
        let (values, mut scratch) = (Values::of_all(rows.columns())?, Vec::new());
        let mut wanted = Dictionary::default();
        for row in 0..rows.num_rows() {
            encode_row(&values, row, Zeros::Distinct, &mut scratch);
            wanted.add(&scratch);
        }
        let width = rows.num_columns();
        let mut request = scan_of(&(0..width).collect::<Vec<_>>());
        request.columns.push(ScanColumn::RowAddress);
        request.predicate = (rows.num_rows() <= MAX_PRUNING_VALUES).then(|| among(rows.columns()));
        let selective = most_selective_column(&table.source, rows, &values);
        request.keys = selective
            .map(|column| rows.project(&[column]))
            .transpose()?;

        let total = copies.iter().sum::<u64>() as usize;
        let progress = Mutex::new((copies, Vec::new()));
        let state = self.transaction.table(&table.name)?;
        visit_batches(&state, &request, self.cancel, |batch| {
            let (values, mut scratch) = (Values::of_all(&batch.columns()[..width])?, Vec::new());
            let addresses = batch.column(width).as_primitive::<UInt64Type>().values();
            let matches = addresses.iter().enumerate().filter_map(|(row, &address)| {
                encode_row(&values, row, Zeros::Distinct, &mut scratch);
                Some((wanted.find(&scratch)?, address))
            });
            let matches: Vec<_> = matches.collect();
            let (copies, found) = &mut *lock(&progress);
            for (number, address) in matches {
                if copies[number] > 0 {
                    copies[number] -= 1;
                    found.push(address);
                }
            }
            Ok(found.len() < total)
        })?;
        let found = std::mem::take(&mut lock(&progress).1);
        Ok((found.len() == total).then_some(found))
    }
}

/// The cells of `rows` at `positions`, named and typed as the `columns` of `table`.
pub(super) fn gather_as(
    cells: &Cells,
    rows: &[Row],
    positions: &[usize],
    table: &SourceTable,
    columns: &[usize],
) -> Result<RecordBatch> {
    let columns = columns.iter().map(|&column| &table.columns[column]);
    cells.gather(rows, positions.iter().copied().zip(columns))
}

pub(crate) fn scan_of(columns: &[usize]) -> ScanRequest {
    ScanRequest {
        columns: columns.iter().copied().map(ScanColumn::Column).collect(),
        ..ScanRequest::default()
    }
}

/// Hands a scan's batches to `visit` on all cores, until it says false. True if it never did.
pub(crate) fn visit_batches(
    state: &TableState,
    request: &ScanRequest,
    cancel: &Cancel,
    visit: impl Fn(RecordBatch) -> Result<bool> + Sync,
) -> Result<bool> {
    let plan = state.plan_scan(request)?;
    let read = |part| -> Result<(), Option<Error>> {
        cancel.check()?;
        for batch in plan.read(part)? {
            let batch = batch?;
            if batch.num_rows() > 0 && !visit(batch)? {
                return Err(None);
            }
        }
        Ok(())
    };
    match (0..plan.parts()).into_par_iter().try_for_each(read) {
        Ok(()) => Ok(true),
        Err(None) => Ok(false),
        Err(Some(error)) => Err(error),
    }
}

/// Holds for a row whose every cell is among those of its column.
fn among(columns: &[ArrayRef]) -> Predicate {
    let of_column = |(column, values): (usize, &ArrayRef)| {
        let mut choices = vec![Predicate::In {
            column,
            values: values.clone(),
        }];
        choices.extend((values.null_count() > 0).then_some(Predicate::IsNull(column)));
        Predicate::Or(choices)
    };
    Predicate::And(columns.iter().enumerate().map(of_column).collect())
}

/// The first column with the most different values, among those that rows can be looked up by.
fn most_selective_column(
    table: &SourceTable,
    rows: &RecordBatch,
    values: &[Values],
) -> Option<usize> {
    let can_look_up = |&column: &usize| {
        table.columns[column].column_type.can_be_key() && rows.column(column).null_count() == 0
    };
    let variety = |&column: &usize| {
        let (mut seen, mut scratch) = (Dictionary::default(), Vec::new());
        for row in 0..rows.num_rows().min(SAMPLE_ROWS) {
            encode_row(&values[column..=column], row, Zeros::Equal, &mut scratch);
            seen.add(&scratch);
        }
        seen.len()
    };
    (0..values.len())
        .rev()
        .filter(can_look_up)
        .max_by_key(variety)
}
