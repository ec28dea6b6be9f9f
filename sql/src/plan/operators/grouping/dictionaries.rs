//! Asks the scan below a grouping for the dictionaries of its keys, in place of their text.

use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::Plan;
use crate::scan::ScanExec;

/// For a grouping that is [ours](super::replaces). No expression must meet a dictionary.
pub(in crate::plan::operators) fn with_dictionaries(node: Plan) -> Result<Plan> {
    let scan = node.downcast_ref::<AggregateExec>().and_then(|grouping| {
        let scan = grouping.input().downcast_ref::<ScanExec>()?;
        let (plain, computed): (Vec<_>, Vec<_>) =
            (grouping.group_expr().input_exprs().into_iter()).partition(|key| key.is::<Column>());
        let args = grouping
            .aggr_expr()
            .iter()
            .flat_map(|call| call.expressions());
        let filters = grouping.filter_expr().iter().flatten().cloned();
        let others = computed.into_iter().chain(args).chain(filters);
        let used: Vec<_> = others.flat_map(|expr| collect_columns(&expr)).collect();
        let keys = plain
            .iter()
            .flat_map(collect_columns)
            .map(|key| key.index());
        let keys = keys.filter(|&key| used.iter().all(|column| column.index() != key));
        scan.with_dictionaries(keys)
    });
    match scan {
        Some(scan) => replace_children_if_necessary(node, vec![scan]),
        None => Ok(node),
    }
}
