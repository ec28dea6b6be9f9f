//! Puts [`guards`] between DataFusion's optimizer and its physical planner.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use crate::sql::meaning::guards;

#[derive(Debug)]
pub(super) struct GuardingPlanner;

#[async_trait]
impl QueryPlanner for GuardingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let guarded = guards::of_plan(plan.clone())?;
        let planner = DefaultPhysicalPlanner::default();
        planner.create_physical_plan(&guarded, session).await
    }
}
