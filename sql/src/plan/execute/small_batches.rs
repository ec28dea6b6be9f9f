//! Gives sorts small batches that own their memory, for a query that is short of it.
//!
//! A sort must reserve all the buffers that a batch points into. Those of string views can be
//! megabytes for a few rows, which is more than each of a join's sorts may have.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};
use upfuse_storage::util::compacted;

use crate::batches::batch_of;
use crate::error::Failure;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn before_sorts(plan: Plan) -> Result<Plan> {
    let changed = plan.transform_up(|node| {
        let Some(sort) = node.downcast_ref::<SortExec>() else {
            return Ok(Transformed::no(node));
        };
        let input = Arc::new(SmallBatchesExec(sort.input().clone()));
        replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
    })?;
    Ok(changed.data)
}

fn split(batch: RecordBatch, max_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    (0..batch.num_rows()).step_by(max_rows).map(move |start| {
        let rows = max_rows.min(batch.num_rows() - start);
        let columns = batch.columns().iter();
        let columns = columns.map(|column| compacted(&column.slice(start, rows)));
        let columns = columns.collect::<Result<_, _>>().map_err(Failure::from)?;
        Ok(batch_of(batch.schema(), columns, rows)?)
    })
}

#[derive(Debug)]
struct SmallBatchesExec(Plan);

impl DisplayAs for SmallBatchesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SmallBatchesExec {
    fn name(&self) -> &str {
        "SmallBatchesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(children.pop().map_or(self, |input| Arc::new(Self(input))))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let max_rows = task.session_config().batch_size();
        let batches = self.0.execute(partition, task)?;
        let pieces = batches.map_ok(move |batch| stream::iter(split(batch, max_rows)));
        let stream = RecordBatchStreamAdapter::new(self.schema(), pieces.try_flatten());
        Ok(Box::pin(stream))
    }
}
