//! Keeps DataFusion from computing values, which may fail, for rows that a query rules out.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::cooperative_joins::YieldExec;
use super::{barrier, distinct_groups, join_order, shared_groupings};
use crate::plan::operators;
use crate::runtime::QueryLimits;
use crate::semantics::guards;

/// Puts [`join_order`] and [`guards`] between the optimizer and the physical planner, and our
/// [`operators`] after that.
#[derive(Debug)]
pub(in crate::plan) struct PlannerWithGuards;

#[async_trait]
impl QueryPlanner for PlannerWithGuards {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let limits = QueryLimits::of(session.config());
        let mut plan = barrier::settle(plan.clone())?;
        if limits.has_shortcuts {
            plan = join_order::of_plan(plan)?;
            if !limits.is_frugal {
                plan = shared_groupings::of_plan(plan)?;
            }
        }
        let mut guarded = guards::of_plan(plan)?;
        if limits.is_frugal {
            guarded = distinct_groups::of_plan(guarded)?;
        }
        let planner = DefaultPhysicalPlanner::default();
        let physical = planner.create_physical_plan(&guarded, session).await?;
        operators::within_limits(physical, &limits)
    }
}

/// DataFusion's rule, which would also move a select list below WHERE or LIMIT.
#[derive(Debug)]
pub(super) struct SafeProjectionPushdown;

impl PhysicalOptimizerRule for SafeProjectionPushdown {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // The rule moves nothing through an operator that it does not know.
        let with_barriers = plan.transform_up(|node| {
            let Some(projection) = node.downcast_ref::<ProjectionExec>() else {
                return Ok(Transformed::no(node));
            };
            let computes = (projection.expr().iter()).any(|item| !item.expr.is::<Column>());
            if !computes || !drops_rows(projection.input()) {
                return Ok(Transformed::no(node));
            }
            let barrier = Arc::new(YieldExec(projection.input().clone()));
            replace_children_if_necessary(node, vec![barrier]).map(Transformed::yes)
        })?;
        let moved = ProjectionPushdown::new().optimize(with_barriers.data, config)?;
        let without_barriers =
            moved.transform_up(|node| match node.downcast_ref::<YieldExec>() {
                Some(barrier) => Ok(Transformed::yes(barrier.0.clone())),
                None => Ok(Transformed::no(node)),
            })?;
        Ok(without_barriers.data)
    }

    fn name(&self) -> &str {
        "upfuse_projection_pushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether an operator, or one below it that a projection could reach, leaves rows out.
fn drops_rows(node: &Arc<dyn ExecutionPlan>) -> bool {
    match &node.children()[..] {
        _ if node.is::<FilterExec>() || node.fetch().is_some() => true,
        [input] if !node.is::<AggregateExec>() => drops_rows(input),
        _ => false,
    }
}
