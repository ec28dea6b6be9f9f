//! Window functions over input that is sorted by partition, in bounded memory.
//!
//! Partitions that lie within one batch are left to DataFusion's expressions. Any other becomes a
//! [`partition`], which is evaluated a batch at a time: as it arrives if every function is
//! [`streamed`], and otherwise from a [`spool`], which functions of [`frames`] and [`places`] can read
//! ahead in. The most common functions, [`ranks`] and [`totals`], have code of their own for both cases.

mod frames;
mod functions;
mod partition;
mod peers;
mod places;
mod ranks;
mod spool;
mod streamed;
mod totals;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use futures::{TryStreamExt, stream};

use self::functions::{Function, Method};
use self::partition::Partition;
use self::peers::Changes;
use self::ranks::Ranks;
use super::{Batches, Execution, Plan};
use crate::batches::batch_of;
use crate::error::check_cancel;
use crate::memory::trimmed_array;

fn expressions(node: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    if let Some(window) = node.downcast_ref::<WindowAggExec>() {
        return Some(window.window_expr());
    }
    let window = node.downcast_ref::<BoundedWindowAggExec>()?;
    (window.input_order_mode == InputOrderMode::Sorted).then(|| window.window_expr())
}

pub(super) fn replaces(node: &Plan) -> bool {
    expressions(node).is_some()
}

pub(super) fn execute(node: &Plan, execution: Execution) -> Result<Batches> {
    let (Some(expressions @ [first, ..]), [input]) = (expressions(node), &node.children()[..])
    else {
        return internal_err!("{} is not a window", node.name());
    };
    let is_complete = node.is::<WindowAggExec>() || functions::waits_for_input(input)?;
    let has_shortcuts = execution.limits.has_shortcuts;
    let functions =
        (expressions.iter()).map(|expr| Function::new(expr.clone(), is_complete, has_shortcuts));
    let functions = functions.collect::<Result<Vec<_>>>()?;
    let is_streamed = functions.iter().all(Function::is_streamed);
    let input = input.execute(execution.partition, execution.task.clone())?;
    let window = Arc::new(Window {
        spool_memory: (!is_streamed).then(|| execution.reservation("a window", true)),
        memory: execution.reservation("a window function", false),
        functions,
        input_schema: input.schema(),
        schema: node.schema(),
        execution,
    });
    let reader = Reader {
        input: Some(input),
        changes: Changes::new(first.partition_by().to_vec()),
        steps: VecDeque::new(),
        partition: Partition::new(window.clone()),
        window,
    };
    let batches = stream::try_unfold(reader, |mut reader| async {
        Ok(reader.next().await?.map(|batch| (batch, reader)))
    });
    let stream = RecordBatchStreamAdapter::new(node.schema(), batches);
    Ok(Box::pin(stream))
}

/// What all partitions of the input share.
struct Window {
    execution: Execution,
    functions: Vec<Function>,
    input_schema: SchemaRef,
    schema: SchemaRef,
    /// For the rows of a partition; absent if they are never gathered.
    spool_memory: Option<MemoryReservation>,
    /// For what the functions hold, which cannot be spilled.
    memory: MemoryReservation,
}

impl Window {
    fn with_values(&self, rows: &RecordBatch, values: Vec<ArrayRef>) -> Result<RecordBatch> {
        let columns = rows.columns().iter().cloned().chain(values).collect();
        Ok(batch_of(self.schema.clone(), columns, rows.num_rows())?)
    }

    /// For `rows` that are nothing but whole `partitions`.
    fn evaluate(&self, rows: &RecordBatch, partitions: &[Range<usize>]) -> Result<RecordBatch> {
        let values = self.functions.iter().map(|function| {
            let expr = function.expr.as_ref();
            let of_one = |range: &Range<usize>| {
                check_cancel()?;
                expr.evaluate(&rows.slice(range.start, range.len()))
            };
            match &function.method {
                Method::Rank(rank) => {
                    Ranks::new(*rank, expr).of(rows, partitions.iter().map(|range| range.start))
                }
                Method::Total(total) => total.of_partitions(expr, rows, partitions),
                _ => joined(&partitions.iter().map(of_one).collect::<Result<Vec<_>>>()?),
            }
        });
        self.with_values(rows, values.collect::<Result<_>>()?)
    }
}

fn joined(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let whole = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    Ok(trimmed_array(&whole)?)
}

enum Step {
    /// Rows of the open partition.
    Add(RecordBatch),
    End,
    Whole(RecordBatch, Vec<Range<usize>>),
}

struct Reader {
    window: Arc<Window>,
    /// Dropped at its end, which frees the memory of a sort.
    input: Option<Batches>,
    changes: Changes,
    steps: VecDeque<Step>,
    partition: Partition,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let compute = self.window.execution.timing.elapsed_compute().clone();
        loop {
            let timer = compute.timer();
            if let Some(rows) = self.ready()? {
                return Ok(Some(rows));
            }
            timer.done();
            let Some(input) = &mut self.input else {
                return Ok(None);
            };
            match input.try_next().await? {
                Some(batch) => self.split(&batch)?,
                None => {
                    self.input = None;
                    self.steps.push_back(Step::End);
                }
            }
        }
    }

    /// The next rows that need no more input.
    fn ready(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rows) = self.partition.next()? {
                return Ok(Some(rows));
            }
            match self.steps.pop_front() {
                Some(Step::Add(rows)) => self.partition.add(rows)?,
                Some(Step::End) => self.partition.end()?,
                Some(Step::Whole(rows, partitions)) => {
                    return self.window.evaluate(&rows, &partitions).map(Some);
                }
                None => return Ok(None),
            }
        }
    }

    /// A batch may end the open partition, hold whole ones, and open another.
    fn split(&mut self, batch: &RecordBatch) -> Result<()> {
        let (starts, rows) = (self.changes.starts(batch)?, batch.num_rows());
        let first = starts.first().copied().unwrap_or(rows);
        if first > 0 {
            self.steps.push_back(Step::Add(batch.slice(0, first)));
        }
        let Some(&last) = starts.last() else {
            return Ok(());
        };
        self.steps.push_back(Step::End);
        if last > first {
            let whole = starts
                .windows(2)
                .map(|ends| ends[0] - first..ends[1] - first);
            let rows = batch.slice(first, last - first);
            self.steps.push_back(Step::Whole(rows, whole.collect()));
        }
        self.steps
            .push_back(Step::Add(batch.slice(last, rows - last)));
        Ok(())
    }
}
