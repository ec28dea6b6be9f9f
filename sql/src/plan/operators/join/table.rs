//! The rows of a join's left side, by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{JoinSide, resources_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::{Batches, KeyFilters, Plan, Spec};
use crate::join_keys::{KeyFilter, Keys, MISSING};
use crate::memory::{trimmed, used_bytes};
use crate::runtime::QueryLimits;

/// About the most that a row takes for each key column while the table is made.
const WORKING_BYTES: usize = 40;

pub(super) struct Table {
    pub keys: Keys,
    /// By position in the left side. Those that the join does not read are empty.
    pub columns: Vec<ArrayRef>,
    pub row_count: usize,
    /// The rows that have a key, in the order of their slots.
    pub rows: Vec<u32>,
    /// Where each slot starts in `rows`, and where the last ends. Empty if each has one row.
    starts: Vec<u32>,
    /// For each row, if the join tracks that.
    pub is_matched: Vec<AtomicBool>,
    /// How many partitions have not finished.
    pub probing: AtomicUsize,
    _memory: MemoryReservation,
}

impl Table {
    pub(super) async fn build(
        spec: Arc<Spec>,
        input: Plan,
        filters: KeyFilters,
        probing: usize,
        task: Arc<TaskContext>,
        timing: BaselineMetrics,
    ) -> Result<Self> {
        let memory = MemoryConsumer::new("a join").register(task.memory_pool());
        let batches = collect_all(&input, &task, &memory).await?;
        let _timer = timing.elapsed_compute().timer();
        let row_count: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if row_count >= MISSING as usize {
            return resources_err!("a join cannot hold {row_count} rows in memory");
        }
        let mut columns = concatenated(&spec, &input, batches, &memory)?;
        let key_columns: Vec<_> = spec.keys[0].iter().map(|&at| columns[at].clone()).collect();
        let held = memory.size();
        let key_bytes: usize = key_columns
            .iter()
            .map(upfuse_storage::util::value_bytes)
            .sum();
        memory.try_grow(key_bytes + row_count * key_columns.len() * WORKING_BYTES)?;
        QueryLimits::of(task.session_config())
            .cancel
            .check()
            .map_err(crate::error::Failure::from)?;

        let (keys, slots) = Keys::new(&key_columns, spec.nulls_match);
        let tracks_rows = spec.tracks(JoinSide::Left);
        let (rows, starts) = match spec.gives_pairs() || spec.condition.is_some() || tracks_rows {
            true => by_slot(&slots, keys.len()),
            false => Default::default(),
        };
        let tracked = if tracks_rows { row_count } else { 0 };
        memory.try_resize(held + keys.bytes() + (rows.len() + starts.len()) * 4 + tracked)?;
        for (key, filter) in &filters {
            let (set, column) = (keys.columns[*key].clone(), key_columns[*key].clone());
            let tested = filter.children()[0].clone();
            filter.update(Arc::new(KeyFilter::new(tested, set, column)))?;
            filter.mark_complete();
        }
        for (position, column) in columns.iter_mut().enumerate() {
            if !spec.reads_left(position) {
                *column = new_empty_array(column.data_type());
            }
        }
        Ok(Self {
            keys,
            columns,
            row_count,
            rows,
            starts,
            is_matched: (0..tracked).map(|_| AtomicBool::new(false)).collect(),
            probing: AtomicUsize::new(probing),
            _memory: memory,
        })
    }

    /// Whether no row can match.
    pub(super) fn is_empty(&self) -> bool {
        self.keys.len() == 0
    }

    pub(super) fn is_unique(&self) -> bool {
        self.starts.is_empty()
    }

    #[inline]
    pub(super) fn rows_of(&self, slot: u32) -> &[u32] {
        let slot = slot as usize;
        match self.is_unique() {
            true => &self.rows[slot..=slot],
            false => &self.rows[self.starts[slot] as usize..self.starts[slot + 1] as usize],
        }
    }
}

/// Runs the partitions of `input` side by side.
async fn collect_all(
    input: &Plan,
    task: &Arc<TaskContext>,
    memory: &MemoryReservation,
) -> Result<Vec<RecordBatch>> {
    let partitions = input.output_partitioning().partition_count();
    let start = |partition| {
        Ok(collect(
            input.execute(partition, task.clone())?,
            memory.new_empty(),
        ))
    };
    let mut parts = Vec::new();
    if task.session_config().target_partitions() == 1 || partitions == 1 {
        for partition in 0..partitions {
            let collecting: Result<_> = start(partition);
            parts.push(collecting?.await?);
        }
    } else {
        let cancel = &QueryLimits::of(task.session_config()).cancel;
        let spawned = (0..partitions).map(|partition| {
            let (mut collecting, cancel) = (Box::pin(start(partition)?), cancel.clone());
            let task = SpawnedTask::spawn(std::future::poll_fn(move |context| {
                cancel.scope(|| collecting.as_mut().poll(context))
            }));
            let failed = |error| DataFusionError::ExecutionJoin(Box::new(error));
            Ok(async move { task.join_unwind().await.map_err(failed)? })
        });
        let spawned = spawned.collect::<Result<Vec<_>>>()?;
        parts = try_join_all(spawned).await?;
    }
    let batches = parts.into_iter().flat_map(|(batches, own)| {
        memory.grow(own.free());
        batches
    });
    Ok(batches.collect())
}

async fn collect(
    mut input: Batches,
    memory: MemoryReservation,
) -> Result<(Vec<RecordBatch>, MemoryReservation)> {
    let mut batches = Vec::new();
    while let Some(batch) = input.try_next().await? {
        if batch.num_rows() > 0 {
            memory.try_grow(used_bytes(&batch))?;
            batches.push(trimmed(&batch)?);
        }
    }
    Ok((batches, memory))
}

/// Goes a column at a time, so that only one is in memory twice.
fn concatenated(
    spec: &Spec,
    input: &Plan,
    batches: Vec<RecordBatch>,
    memory: &MemoryReservation,
) -> Result<Vec<ArrayRef>> {
    let schema = input.schema();
    let mut pieces = vec![Vec::new(); schema.fields().len()];
    for batch in batches {
        (pieces.iter_mut().zip(batch.columns())).for_each(|(all, own)| all.push(own.clone()));
    }
    let column = |(position, pieces): (usize, Vec<ArrayRef>)| {
        if pieces.is_empty() || !(spec.reads_left(position) || spec.keys[0].contains(&position)) {
            return Ok(new_empty_array(schema.field(position).data_type()));
        }
        let copy = memory.new_empty();
        copy.try_grow(pieces.iter().map(upfuse_storage::util::value_bytes).sum())?;
        let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
        Ok(concat(&pieces)?)
    };
    pieces.into_iter().enumerate().map(column).collect()
}

/// A counting sort of the rows that have a slot: [`Table::rows`] and [`Table::starts`].
fn by_slot(slots: &[u32], slot_count: usize) -> (Vec<u32>, Vec<u32>) {
    let keyed = || {
        (0..slots.len() as u32)
            .zip(slots)
            .filter(|(_, slot)| **slot != MISSING)
    };
    let mut rows = vec![0; keyed().count()];
    if rows.len() == slot_count {
        keyed().for_each(|(row, &slot)| rows[slot as usize] = row);
        return (rows, Vec::new());
    }
    let mut starts = vec![0; slot_count + 1];
    keyed().for_each(|(_, &slot)| starts[slot as usize] += 1);
    let mut end = 0;
    for start in &mut starts {
        end += *start;
        *start = end;
    }
    for (row, &slot) in keyed().rev() {
        starts[slot as usize] -= 1;
        rows[starts[slot as usize] as usize] = row;
    }
    (rows, starts)
}
