//! Makes a finished physical plan keep to the memory limit, and stop when it is cancelled.
//!
//! Our [`sort`] and [`window`] run in place of DataFusion's, which fail where they should spill, or
//! take memory without counting it. Operators that can give many batches for one are watched.
//! Our [`grouping`] and [`expressions`] are there for speed.

mod expressions;
mod grouping;
mod groups;
mod join;
mod join_filters;
mod keys;
mod packed_sort;
mod sort;
mod window;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::{CooperativeExec, make_cooperative};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{Stream, StreamExt};

pub(super) use self::groups::keeps_values;
pub(super) use self::join::{JoinExec, in_place_of_hash_joins};
use crate::error::check_cancel;
use crate::runtime::QueryLimits;

type Plan = Arc<dyn ExecutionPlan>;
type Batches = SendableRecordBatchStream;
/// Runs one partition of an operator in our own way.
type Replacement = fn(&Plan, Execution) -> Result<Batches>;

pub(super) fn within_limits(mut plan: Plan, limits: &QueryLimits) -> Result<Plan> {
    if limits.is_frugal {
        let sorted = |node| {
            Ok(groups::of_sorted_rows(&node)?.map_or(Transformed::no(node), Transformed::yes))
        };
        plan = plan.transform_up(sorted)?.data;
    }
    let changed = plan.transform_up(|mut node| {
        if let Some(join) = join_filters::checked(&node)? {
            return Ok(Transformed::yes(join));
        }
        let replacement: Option<Replacement> = match () {
            () if sort::replaces(&node, limits)? => Some(sort::execute),
            () if window::replaces(&node) => Some(window::execute),
            () if grouping::replaces(&node, limits) => {
                node = grouping::with_dictionaries(node)?;
                Some(grouping::execute)
            }
            () if expressions::replaces(&node, limits) => Some(expressions::execute),
            () if multiplies_batches(&node) => None,
            () => return Ok(Transformed::no(node)),
        };
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Transformed::yes(Arc::new(StandIn {
            node,
            replacement,
            metrics,
        }) as Plan))
    })?;
    Ok(changed.data)
}

/// A `CooperativeExec` stands above each of the other joins, and above DataFusion's sources.
fn multiplies_batches(node: &Plan) -> bool {
    node.is::<CooperativeExec>()
        || node.is::<AggregateExec>()
        || node.is::<JoinExec>()
        || node.is::<SortMergeJoinExec>()
        || node.is::<UnnestExec>()
        || node.is::<RecursiveQueryExec>()
}

fn batches_of(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Batches {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// What one partition of a replacement works with.
struct Execution {
    partition: usize,
    task: Arc<TaskContext>,
    limits: Arc<QueryLimits>,
    spills: SpillMetrics,
    timing: BaselineMetrics,
}

impl Execution {
    /// `name` is for the error that says what ran out of memory.
    fn reservation(&self, name: &str, can_spill: bool) -> MemoryReservation {
        let consumer = MemoryConsumer::new(name).with_can_spill(can_spill);
        consumer.register(self.task.memory_pool())
    }

    fn batch_rows(&self) -> usize {
        self.task.session_config().batch_size()
    }
}

/// Looks like `node` to DataFusion and in EXPLAIN, and checks for cancellation before each batch.
#[derive(Clone, Debug)]
struct StandIn {
    node: Plan,
    replacement: Option<Replacement>,
    /// Those of the replacement.
    metrics: ExecutionPlanMetricsSet,
}

impl StandIn {
    fn with_node(&self, node: Plan) -> Plan {
        Arc::new(Self {
            node,
            ..self.clone()
        })
    }
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.with_node(replace_children_if_necessary(self.node.clone(), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with_node(self.node.clone().reset_state()?))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let limits = QueryLimits::of(task.session_config());
        let cancel = limits.cancel.clone();
        let (mut batches, output) = match self.replacement {
            None => (self.node.execute(partition, task)?, None),
            Some(replacement) => {
                let output = BaselineMetrics::new(&self.metrics, partition);
                let execution = Execution {
                    partition,
                    task,
                    limits,
                    spills: SpillMetrics::new(&self.metrics, partition),
                    timing: output.intermediate(),
                };
                let batches = make_cooperative(replacement(&self.node, execution)?);
                (batches, Some(output))
            }
        };
        let watched = futures::stream::poll_fn(move |context| {
            let polled = cancel.scope(|| {
                check_cancel().map_err(DataFusionError::from)?;
                batches.poll_next_unpin(context)
            });
            match &output {
                Some(output) => output.record_poll(polled),
                None => polled,
            }
        });
        let stream = RecordBatchStreamAdapter::new(self.schema(), watched);
        Ok(Box::pin(stream))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        match self.replacement {
            Some(_) => Some(self.metrics.clone_inner()),
            None => self.node.metrics(),
        }
    }
}
