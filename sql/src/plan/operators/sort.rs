//! An external sort that never runs out of memory.
//!
//! It gathers a run while the pool allows, and reserves beforehand all that sorting the run takes.
//! A [`packed_sort`] or else DataFusion sorts it, and DataFusion merges, without a limit of its own.
//! Runs are spilled in small pieces, so that
//! a merge can hold a piece of many.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::sorts::sort::{SortExec, sort_batch};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Execution, Plan, batches_of, packed_sort};
use crate::error::check_cancel;
use crate::memory::{BatchFile, Extent, pieces, trimmed, used_bytes};
use crate::runtime::QueryLimits;

/// A run may take this part of the pool even if that is full.
const MIN_RUN_PART: usize = 64;
/// A spilled piece is this part of the pool, within the bounds below.
const PIECE_PART: usize = 512;
const PIECE_BYTES: [usize; 2] = [16 << 10, 1 << 20];
/// For each run, a merge holds a piece, its encoded keys, and the piece that it has just left.
const PIECES_PER_RUN: usize = 3;
/// A sorted batch is about as large as this many pieces, at most.
const PIECES_PER_BATCH: usize = 4;

/// With a LIMIT, DataFusion keeps only the best rows. That is faster, but cannot spill.
pub(super) fn replaces(node: &Plan, limits: &QueryLimits) -> Result<bool> {
    let Some(sort) = node.downcast_ref::<SortExec>() else {
        return Ok(false);
    };
    let given = sort.input().equivalence_properties();
    Ok((sort.fetch().is_none() || limits.is_frugal)
        && !given.ordering_satisfy(sort.expr().clone())?)
}

pub(super) fn execute(node: &Plan, execution: Execution) -> Result<Batches> {
    let Some(sort) = node.downcast_ref::<SortExec>() else {
        return internal_err!("{} is not a sort", node.name());
    };
    let input = (sort.input()).execute(execution.partition, execution.task.clone())?;
    let [least, most] = PIECE_BYTES;
    let sorter = Sorter {
        schema: node.schema(),
        keys: sort.expr().clone(),
        fetch: sort.fetch(),
        memory: execution.reservation("a sort", true),
        piece_bytes: (execution.limits.memory_bytes / PIECE_PART).clamp(least, most),
        gathered: Vec::new(),
        file: None,
        runs: Vec::new(),
        largest_run: 0,
        largest_piece: 1,
        total_rows: 0,
        total_bytes: 0,
        execution,
    };
    let sorted = stream::once(sorter.sort(input)).try_flatten();
    Ok(batches_of(node.schema(), sorted))
}

fn unlimited() -> Result<Arc<RuntimeEnv>> {
    static RESOURCES: OnceLock<Arc<RuntimeEnv>> = OnceLock::new();
    if let Some(resources) = RESOURCES.get() {
        return Ok(resources.clone());
    }
    let no_files = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let made = RuntimeEnvBuilder::new().with_disk_manager_builder(no_files);
    let made = made.build_arc()?;
    Ok(RESOURCES.get_or_init(|| made).clone())
}

struct Sorter {
    execution: Execution,
    schema: SchemaRef,
    keys: LexOrdering,
    fetch: Option<usize>,
    memory: MemoryReservation,
    piece_bytes: usize,
    gathered: Vec<RecordBatch>,
    /// Holds all of `runs`.
    file: Option<BatchFile>,
    runs: Vec<Vec<Extent>>,
    /// The most memory that it has had, which is what its merge may take.
    largest_run: usize,
    largest_piece: usize,
    total_rows: usize,
    total_bytes: usize,
}

impl Sorter {
    async fn sort(mut self, mut input: Batches) -> Result<Batches> {
        while let Some(batch) = input.try_next().await? {
            if batch.num_rows() > 0 {
                self.gather(trimmed(&batch)?).await?;
            }
        }
        drop(input);
        let is_spilled = self.file.is_some();
        let sorted = match is_spilled {
            true => self.merge_all().await?,
            false => self.sort_gathered()?,
        };
        // The views in a sorted batch point into all of the input, and operators count those buffers
        // for each batch that they hold.
        let partitions = self.execution.task.session_config().target_partitions();
        let is_large = self.memory.size() * partitions > self.execution.limits.memory_bytes / 8;
        let memory = self.memory;
        let sorted = sorted.map(move |batch| {
            let _until_the_end = &memory;
            match is_spilled || is_large {
                true => Ok(trimmed(&batch?)?),
                false => batch,
            }
        });
        Ok(batches_of(self.schema, sorted))
    }

    async fn gather(&mut self, batch: RecordBatch) -> Result<()> {
        // The rows, and their sorted copy or encoded keys.
        let bytes = 2 * get_record_batch_memory_size(&batch);
        if self.memory.try_grow(bytes).is_err() {
            if self.memory.size() >= self.execution.limits.memory_bytes / MIN_RUN_PART {
                self.spill_gathered().await?;
            }
            self.memory.grow(bytes);
        }
        self.gathered.push(batch);
        Ok(())
    }

    fn sort_gathered(&mut self) -> Result<Batches> {
        let (batches, schema) = (std::mem::take(&mut self.gathered), self.schema.clone());
        let timing = self.execution.timing.clone();
        if let [batch] = &batches[..]
            && batch.num_rows() <= self.execution.batch_rows()
        {
            let _timer = timing.elapsed_compute().timer();
            let sorted = sort_batch(batch, &self.keys, self.fetch);
            return Ok(batches_of(schema, stream::iter([sorted])));
        }
        let mut sorted = match self.sort_packed(&batches)? {
            Some(sorted) => sorted,
            None => self.sort_and_merge(batches)?,
        };
        let compute = timing.elapsed_compute().clone();
        let timed = stream::poll_fn(move |context| {
            let _timer = compute.timer();
            sorted.poll_next_unpin(context)
        });
        let timed = batches_of(schema, timed);
        Ok(Box::pin(LimitStream::new(timed, 0, self.fetch, timing)))
    }

    fn sort_packed(&self, batches: &[RecordBatch]) -> Result<Option<Batches>> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let bytes = rows * packed_sort::BYTES_PER_ROW;
        let applies =
            self.execution.limits.has_shortcuts && rows > 0 && !self.schema.fields().is_empty();
        if !applies || self.memory.try_grow(bytes).is_err() {
            return Ok(None);
        }
        let _timer = self.execution.timing.elapsed_compute().timer();
        let sorted = packed_sort::sort(batches, &self.keys, self.execution.batch_rows())?;
        // What is left takes less than the sorted copy, for which there is room.
        self.memory.shrink(bytes);
        Ok(sorted.map(|sorted| batches_of(self.schema.clone(), stream::iter(sorted))))
    }

    fn sort_and_merge(&self, batches: Vec<RecordBatch>) -> Result<Batches> {
        let task = TaskContext::new(
            None,
            String::new(),
            self.execution.task.session_config().clone(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            unlimited()?,
        );
        let source = MemorySourceConfig::try_new_exec(&[batches], self.schema.clone(), None)?;
        SortExec::new(self.keys.clone(), source).execute(0, Arc::new(task))
    }

    async fn spill_gathered(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let sorted = self.sort_gathered()?;
        self.spill(sorted).await?;
        self.largest_run = self.largest_run.max(self.memory.free());
        Ok(())
    }

    /// Adds a run.
    async fn spill(&mut self, mut sorted: Batches) -> Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => BatchFile::new(self.execution.spills.clone())?,
        };
        let (file, mut run) = (self.file.insert(file), Vec::new());
        while let Some(batch) = sorted.try_next().await? {
            check_cancel()?;
            for piece in pieces(batch, self.piece_bytes) {
                let bytes = used_bytes(&piece);
                self.largest_piece = self.largest_piece.max(bytes);
                self.total_bytes += bytes;
                self.total_rows += piece.num_rows();
                run.push(file.write(&piece)?);
            }
            tokio::task::yield_now().await;
        }
        self.runs.push(run);
        Ok(())
    }

    /// Merges as many runs at once as fit where a run did, in as many passes as that takes.
    async fn merge_all(&mut self) -> Result<Batches> {
        self.spill_gathered().await?;
        let run_bytes = PIECES_PER_RUN * self.largest_piece;
        let mut fan_in = (self.largest_run / run_bytes).min(self.runs.len()).max(2);
        // Other operators may have come since.
        while self.memory.try_resize(fan_in * run_bytes).is_err() {
            if fan_in * run_bytes <= self.execution.limits.memory_bytes / MIN_RUN_PART
                || fan_in == 2
            {
                self.memory.resize(fan_in * run_bytes);
                break;
            }
            fan_in = (fan_in * 3 / 4).max(2);
        }
        while let Some(file) = self.file.take() {
            let runs = std::mem::take(&mut self.runs);
            if runs.len() <= fan_in {
                return self.merge(&file, &runs);
            }
            for some in runs.chunks(fan_in) {
                let merged = self.merge(&file, some)?;
                self.spill(merged).await?;
            }
        }
        internal_err!("a sort has lost its file")
    }

    fn merge(&self, file: &BatchFile, runs: &[Vec<Extent>]) -> Result<Batches> {
        let read = |run: &Vec<Extent>| {
            let (file, run) = (file.clone(), run.clone());
            let pieces = stream::iter(run).map(move |piece| file.read(piece));
            batches_of(self.schema.clone(), pieces)
        };
        let row_bytes = (self.total_bytes / self.total_rows.max(1)).max(1);
        let rows = PIECES_PER_BATCH * self.piece_bytes / row_bytes;
        let memory = MemoryConsumer::new("a merge").register(&unlimited()?.memory_pool);
        StreamingMergeBuilder::new()
            .with_streams(runs.iter().map(read).collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.keys)
            .with_metrics(self.execution.timing.clone())
            .with_batch_size(rows.clamp(1, self.execution.batch_rows()))
            .with_fetch(self.fetch)
            .with_reservation(memory)
            .build()
    }
}
