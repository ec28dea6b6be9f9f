//! Makes joins give up their thread now and then.
//!
//! DataFusion pauses only after many batches from a source. A join can make hours of work of those,
//! during which a cancelled query would run on, and others would wait for its thread.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's rules, with ours beside its own for pauses: later ones tie steps together.
pub(super) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    let theirs = rules
        .iter()
        .position(|rule| rule.name() == "EnsureCooperative");
    let position = theirs.map_or(rules.len(), |position| position + 1);
    rules.insert(position, Arc::new(YieldingJoins));
    rules
}

#[derive(Debug)]
struct YieldingJoins;

impl PhysicalOptimizerRule for YieldingJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let with_pauses = |mut step: Plan| {
            if step.is::<NestedLoopJoinExec>()
                && let [left, right] = step.children()[..]
            {
                // It may compare a batch with all rows of the other side and give nothing.
                let sides = vec![left.clone(), Arc::new(YieldExec(right.clone())) as Plan];
                step = replace_children_if_necessary(step, sides)?;
            } else if !step.is::<CrossJoinExec>() && !step.is::<HashJoinExec>() {
                return Ok(Transformed::no(step));
            }
            Ok(Transformed::yes(
                Arc::new(CooperativeExec::new(step)) as Plan
            ))
        };
        Ok(plan.transform_up(with_pauses)?.data)
    }

    fn name(&self) -> &str {
        "YieldingJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Pauses before each batch of its input.
#[derive(Debug)]
pub(super) struct YieldExec(pub Plan);

impl DisplayAs for YieldExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for YieldExec {
    fn name(&self) -> &str {
        "YieldExec"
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
        let batches = self.0.execute(partition, task)?.then(async |batch| {
            tokio::task::yield_now().await;
            batch
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
