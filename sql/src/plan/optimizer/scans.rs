//! Moves filters into the scans below them, and tells scans which values are wanted first.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;

use crate::scan::{Condition, ScanExec};
use crate::semantics::guards;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs late, so that DataFusion's rules see ordinary filters.
#[derive(Debug)]
pub(super) struct FilteringScans;

impl PhysicalOptimizerRule for FilteringScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let changed = plan.transform_up(|node| {
            let changed = match node.downcast_ref::<FilterExec>() {
                Some(filter) => with_filter(filter)?,
                None => with_extremes(&node)?,
            };
            Ok(changed.map_or(Transformed::no(node), Transformed::yes))
        })?;
        Ok(changed.data)
    }

    fn name(&self) -> &str {
        "upfuse_filtering_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn with_filter(filter: &FilterExec) -> Result<Option<Plan>> {
    let Some(scan) = filter.input().downcast_ref::<ScanExec>() else {
        return Ok(None);
    };
    let terms = guards::terms_of(filter.predicate())?.into_iter();
    let terms = terms.map(|expr| Condition {
        is_pure: guards::is_pure(&expr),
        expr,
    });
    let scan = scan.with_filter(terms.collect(), filter);
    Ok(scan.map(|scan| match filter.fetch() {
        Some(rows) => Arc::new(LocalLimitExec::new(scan, rows)),
        None => scan,
    }))
}

/// `min` and `max` narrow a dynamic filter, as a top-k does.
fn with_extremes(node: &Plan) -> Result<Option<Plan>> {
    let found = || {
        let aggregate = node.downcast_ref::<AggregateExec>()?;
        let scan = aggregate.input().downcast_ref::<ScanExec>()?;
        let extremes = aggregate.aggr_expr().iter().map(|call| {
            let column = call
                .expressions()
                .first()?
                .downcast_ref::<Column>()?
                .index();
            let name = call.fun().name();
            ["min", "max"]
                .contains(&name)
                .then_some((column, name == "max"))
        });
        scan.with_extremes(extremes.collect::<Option<_>>()?)
    };
    let replaced = found().map(|scan| replace_children_if_necessary(node.clone(), vec![scan]));
    replaced.transpose()
}
