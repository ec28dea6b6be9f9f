//! Puts our hash join in the plan before DataFusion would swap or repartition the sides of its own.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::plan::operators::in_place_of_hash_joins;

#[derive(Debug)]
pub(super) struct OwnJoins;

impl PhysicalOptimizerRule for OwnJoins {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        in_place_of_hash_joins(plan)
    }

    fn name(&self) -> &str {
        "upfuse_own_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
