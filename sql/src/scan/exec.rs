//! The leaf of every plan. Its partitions pull parts, such as blocks, from one queue, so that a
//! slow part holds up no other.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::future::BoxFuture;
use upfuse_storage::util::lock;

use crate::batches::relabel;
use crate::error::Result;
use crate::runtime::{QueryLimits, blocking};

pub(super) type Batches = Box<dyn Iterator<Item = upfuse_storage::Result<RecordBatch>> + Send>;

/// Does the I/O for one part, so that the iterator it returns only decodes.
pub(super) type OpenPart = Arc<dyn Fn(usize) -> Result<Batches> + Send + Sync>;

/// A source, split into parts that can be read independently.
pub(super) struct Parts {
    /// For EXPLAIN.
    pub description: String,
    pub schema: SchemaRef,
    pub count: usize,
    pub rows: Precision<usize>,
    pub open: OpenPart,
}

impl Parts {
    pub(super) fn into_plan(self, session: &dyn Session) -> Arc<dyn ExecutionPlan> {
        let partitions = session.config().target_partitions().min(self.count).max(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(ScanExec {
            parts: Arc::new(self),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            runs: Runs::new(partitions),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

/// Only the row count. Bounds are not reported: those of a masked block are not exact.
pub(super) fn statistics(schema: &Schema, rows: Precision<usize>) -> Statistics {
    Statistics::new_unknown(schema).with_num_rows(rows)
}

struct ScanExec {
    parts: Arc<Parts>,
    properties: Arc<PlanProperties>,
    runs: Mutex<Runs>,
    metrics: ExecutionPlanMetricsSet,
}

/// A plan may be run more than once. The nth runs of all partitions share the nth queue.
struct Runs {
    started: Vec<usize>,
    queues: Vec<Arc<AtomicUsize>>,
}

impl Runs {
    fn new(partitions: usize) -> Mutex<Self> {
        Mutex::new(Self {
            started: vec![0; partitions],
            queues: Vec::new(),
        })
    }

    fn queue_for(&mut self, partition: usize) -> Arc<AtomicUsize> {
        let run = self.started[partition];
        self.started[partition] += 1;
        if run == self.queues.len() {
            self.queues.push(Arc::default());
        }
        self.queues[run].clone()
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// An iteration of a recursive query may end before every partition has started. In the next
    /// one, such a partition must not read what is left in the old queue.
    fn reset_state(self: Arc<Self>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            parts: self.parts.clone(),
            properties: self.properties.clone(),
            runs: Runs::new(self.properties.partitioning.partition_count()),
            metrics: self.metrics.clone(),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let reader = Reader {
            limits: QueryLimits::of(task.session_config()),
            parts: self.parts.clone(),
            queue: lock(&self.runs).queue_for(partition),
            current: Box::new(std::iter::empty()),
            upcoming: None,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        let batches = futures::stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> DataFusionResult<Arc<Statistics>> {
        let partitions = self.properties.partitioning.partition_count();
        let rows = match args.partition() {
            Some(_) if partitions > 1 => self.parts.rows.map(|rows| rows / partitions).to_inexact(),
            _ => self.parts.rows,
        };
        Ok(Arc::new(statistics(&self.parts.schema, rows)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self
            .parts
            .schema
            .fields()
            .iter()
            .map(|field| field.name().replace(char::is_control, "#"));
        write!(
            f,
            "ScanExec: {}, columns=[{}]",
            self.parts.description,
            names.collect::<Vec<_>>().join(", ")
        )
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

struct Reader {
    limits: Arc<QueryLimits>,
    parts: Arc<Parts>,
    queue: Arc<AtomicUsize>,
    current: Batches,
    /// The next part is read while the current one is decoded.
    upcoming: Option<BoxFuture<'static, Result<Batches>>>,
    metrics: BaselineMetrics,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.limits.cancel.check()?;
            let decoding = self.metrics.elapsed_compute().timer();
            if let Some(batch) = self.current.next() {
                let batch = relabel(&batch?, &self.parts.schema)?;
                self.metrics.record_output(batch.num_rows());
                return Ok(Some(batch));
            }
            decoding.done();
            let Some(opening) = self.upcoming.take().or_else(|| self.open_next()) else {
                return Ok(None);
            };
            // The finished part holds its pages until it is dropped.
            self.current = Box::new(std::iter::empty());
            self.current = opening.await?;
            if self.limits.may_run_ahead {
                self.upcoming = self.open_next();
            }
        }
    }

    fn open_next(&self) -> Option<BoxFuture<'static, Result<Batches>>> {
        let part = self.queue.fetch_add(1, Ordering::Relaxed);
        let (open, cancel) = (self.parts.open.clone(), self.limits.cancel.clone());
        (part < self.parts.count).then(|| blocking(move || cancel.scope(|| open(part))))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionConfig;

    use super::*;
    use crate::batches::no_columns;

    #[tokio::test]
    async fn a_reset_scan_reads_each_part_once_after_a_run_that_ended_early() {
        let config = SessionConfig::new().with_target_partitions(2);
        let session = SessionStateBuilder::new().with_config(config).build();
        let parts = Parts {
            description: String::new(),
            schema: Arc::new(Schema::empty()),
            count: 4,
            rows: Precision::Absent,
            open: Arc::new(|_| Ok(Box::new([Ok(no_columns(1)?)].into_iter()))),
        };
        let scan = parts.into_plan(&session);
        drop(scan.execute(0, session.task_ctx()).unwrap());
        let batches = collect(scan.reset_state().unwrap(), session.task_ctx()).await;
        assert_eq!(batches.unwrap().len(), 4);
    }
}
