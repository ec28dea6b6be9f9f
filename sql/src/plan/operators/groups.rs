//! Groupings whose aggregates keep all of their values, as `median` and `count(DISTINCT)` do.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Plan;

pub(in crate::plan) fn keeps_values(node: &Plan) -> bool {
    let has_list = |function: &Arc<AggregateFunctionExpr>| {
        let state = function.state_fields().unwrap_or_default();
        state.iter().any(|field| field.data_type().is_list())
    };
    node.downcast_ref::<AggregateExec>()
        .is_some_and(|grouping| {
            !grouping.group_expr().expr().is_empty() && grouping.aggr_expr().iter().any(has_list)
        })
}

/// The same grouping of sorted rows, which holds only the groups of one batch at a time.
pub(super) fn of_sorted_rows(node: &Plan) -> Result<Option<Plan>> {
    let Some(grouping) = node.downcast_ref::<AggregateExec>() else {
        return Ok(None);
    };
    let (input, groups) = (grouping.input(), grouping.group_expr());
    let is_plain = *grouping.mode() == AggregateMode::Single
        && groups.is_single()
        && input.output_ordering().is_none();
    let keys = groups.expr().iter();
    let keys = keys.map(|(key, _)| PhysicalSortExpr::new_default(key.clone()));
    match LexOrdering::new(keys).filter(|_| is_plain && keeps_values(node)) {
        Some(keys) => {
            let sorted = Arc::new(SortExec::new(keys, input.clone()));
            replace_children_if_necessary(node.clone(), vec![sorted]).map(Some)
        }
        None => Ok(None),
    }
}
