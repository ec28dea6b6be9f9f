//! Makes ORDER BY sort by value, where Arrow would sort by bits or by text.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Distinct, LogicalPlan, SortExpr};

use super::Semantics;
use crate::error::Result;

pub(super) fn by_value(semantics: &Semantics, plan: LogicalPlan) -> Result<LogicalPlan> {
    let finished = plan.transform_up_with_subqueries(|mut step| {
        match &mut step {
            LogicalPlan::Sort(sort) => sort_by_value(semantics, &mut sort.expr, &sort.input)?,
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let keys = on.sort_expr.iter_mut().flatten();
                let keys = keys.skip(on.on_expr.len()).map(std::slice::from_mut);
                for key in keys {
                    sort_by_value(semantics, key, &on.input)?;
                }
            }
            _ => return Ok(Transformed::no(step)),
        }
        Ok(Transformed::yes(step))
    })?;
    Ok(finished.data)
}

fn sort_by_value(semantics: &Semantics, keys: &mut [SortExpr], input: &LogicalPlan) -> Result<()> {
    for key in keys {
        let value = std::mem::take(&mut key.expr);
        key.expr = semantics.over(input.schema()).comparable(value)?;
    }
    Ok(())
}
