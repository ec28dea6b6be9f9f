//! Reading the unfinished ranges of staged tables, and storing each with its position.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use upfuse_formats::output::grouped;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{ErrorKind, TableName};

use super::ranges::{RANGES_PER_WORKER, read_ranges};
use super::staged::Staged;
use crate::context::Context;
use crate::source::{Fault, RangeReader, Result};

/// Rows are written in pieces of storage's default block, which are then stored as they are.
const BLOCK_ROWS: usize = 131_072;
/// The workers' rows take this share of the memory limit, and encoding them twice as much again.
const SHARE_OF_MEMORY_LIMIT: usize = 5;
/// Small tables share a commit, up to this many rows and tables.
const GROUP_ROWS: u64 = 20_000;
const GROUP_TABLES: usize = 32;

/// A table whose copy is under way.
pub(super) struct Loading<'a> {
    staged: &'a Staged,
    /// Estimated, of those not copied yet.
    rows: u64,
    ranges_left: AtomicUsize,
}

/// Ranges for one worker and one commit.
type Job<'a> = Vec<(&'a Loading<'a>, usize)>;

struct Loader<'a> {
    context: &'a Context,
    order: u64,
    piece_bytes: usize,
}

impl<'a> Loading<'a> {
    pub fn new(staged: &'a Staged, estimated_rows: u64) -> Self {
        let ranges = staged.copied.len();
        let left = ranges - staged.finished_ranges();
        Self {
            staged,
            rows: (u128::from(estimated_rows) * left as u128 / ranges.max(1) as u128) as u64,
            ranges_left: AtomicUsize::new(left),
        }
    }
}

/// Copies at the position `order`. A table that the source gave up on is dropped from staging, and
/// others may then be left unfinished.
pub(super) fn load(
    context: &Context,
    readers: Vec<Box<dyn RangeReader>>,
    tables: &[Loading<'_>],
    order: u64,
) -> Result<()> {
    let progress = |table: &Loading| (table.staged.table.name.clone(), 0, table.rows);
    context
        .live
        .set_copies(tables.iter().map(progress).collect());
    let workers = readers.len().max(1);
    let loader = Loader {
        context,
        order,
        piece_bytes: context.storage.memory_limit() as usize / SHARE_OF_MEMORY_LIMIT / workers,
    };
    let outcome = read_ranges(readers, jobs(tables, workers), |reader, job| {
        loader.run(reader, &job)
    });
    context.live.set_copies(Vec::new());
    let table = match outcome {
        Err(Fault::CopyAgain { table, reason }) => {
            context.note(&format!("Copying table {table} again: {reason}"));
            table
        }
        Err(Fault::Block(block)) if !block.needs_resync => {
            context.blocks.add(&block);
            block.table
        }
        outcome => return outcome,
    };
    let transaction = context.begin()?;
    crate::visible::drop_hidden(
        context,
        &transaction,
        &TableName::new(&context.staging, table),
    )?;
    Ok(transaction.commit().map(drop)?)
}

/// The largest come first, so that none of them is left for the end.
fn jobs<'a>(tables: &'a [Loading<'a>], workers: usize) -> Vec<Job<'a>> {
    let group_tables = (tables.len() / (workers * RANGES_PER_WORKER)).clamp(1, GROUP_TABLES);
    let mut jobs: Vec<(u64, Job)> = Vec::new();
    let mut group = (0, Job::new());
    for table in tables {
        let copied = &table.staged.copied;
        if copied.len() == 1 && table.rows < GROUP_ROWS {
            group.0 += table.rows;
            group.1.push((table, 0));
            if group.0 >= GROUP_ROWS || group.1.len() >= group_tables {
                jobs.push(std::mem::take(&mut group));
            }
            continue;
        }
        let rows = table.rows / table.ranges_left.load(Ordering::Relaxed).max(1) as u64;
        let left = (0..copied.len()).filter(|&range| copied[range].is_none());
        jobs.extend(left.map(|range| (rows, vec![(table, range)])));
    }
    jobs.extend(Some(group).filter(|(_, job)| !job.is_empty()));
    jobs.sort_by_key(|(rows, _)| std::cmp::Reverse(*rows));
    jobs.into_iter().map(|(_, job)| job).collect()
}

impl Loader<'_> {
    fn run(&self, reader: &mut dyn RangeReader, job: &Job) -> Result<()> {
        let transaction = self.context.begin()?;
        for (table, range) in job {
            self.copy_range(&transaction, reader, table.staged, *range)?;
            table
                .staged
                .finish_range(&transaction, *range, self.order)?;
        }
        transaction.commit()?;
        for (table, _) in job {
            if table.ranges_left.fetch_sub(1, Ordering::AcqRel) == 1 {
                let name = &table.staged.table.name;
                let rows = grouped(self.context.live.end_copy(name));
                self.context
                    .note(&format!("Copied table {name}; rows: {rows}"));
            }
        }
        Ok(())
    }

    fn copy_range(
        &self,
        transaction: &Transaction,
        reader: &mut dyn RangeReader,
        staged: &Staged,
        range: usize,
    ) -> Result<()> {
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        let keys = &staged.plan.ranges[range];
        reader.read(&staged.table, keys, &mut |mut batch| {
            let live = &self.context.live;
            live.count_copied(&staged.table.name, batch.num_rows() as u64);
            let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
            while batch.num_rows() > 0 {
                let taken = batch.num_rows().min(BLOCK_ROWS - rows);
                held.push(batch.slice(0, taken));
                batch = batch.slice(taken, batch.num_rows() - taken);
                (rows, bytes) = (rows + taken, bytes + taken * row_bytes);
                if rows == BLOCK_ROWS || bytes >= self.piece_bytes {
                    self.write(transaction, staged, std::mem::take(&mut held))?;
                    (rows, bytes) = (0, 0);
                }
            }
            Ok(())
        })?;
        self.write(transaction, staged, held)
    }

    fn write(
        &self,
        transaction: &Transaction,
        staged: &Staged,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        let mut request = WriteRequest {
            mode: WriteMode::Load,
            cancel: self.context.cancel.clone(),
            statement: "MIRROR COPY".into(),
            ..WriteRequest::default()
        };
        request.settings.auto_upkeep = false;
        let mut input = batches.into_iter().map(|batch| Ok(Change::from(batch)));
        match transaction.write(&staged.name, &request, &mut input) {
            Err(error) if error.kind() == ErrorKind::Invalid => Err(error
                .at(format!("cannot copy table {}", staged.table.name))
                .into()),
            outcome => Ok(outcome.map(drop)?),
        }
    }
}
