//! Makes ORDER BY sort by value, where Arrow would sort by bits or by text.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Distinct, LogicalPlan, SortExpr};

use super::Meaning;
use crate::error::Result;

pub(super) fn by_value(meaning: &Meaning, plan: LogicalPlan) -> Result<LogicalPlan> {
    let finished = plan.transform_up_with_subqueries(|mut step| {
        match &mut step {
            LogicalPlan::Sort(sort) => sort_by_value(meaning, &mut sort.expr, &sort.input)?,
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let keys = on.sort_expr.iter_mut().flatten();
                let keys = keys.skip(on.on_expr.len()).map(std::slice::from_mut);
                for key in keys {
                    sort_by_value(meaning, key, &on.input)?;
                }
            }
            _ => return Ok(Transformed::no(step)),
        }
        Ok(Transformed::yes(step))
    })?;
    Ok(finished.data)
}

fn sort_by_value(meaning: &Meaning, keys: &mut [SortExpr], input: &LogicalPlan) -> Result<()> {
    for key in keys {
        let value = std::mem::take(&mut key.expr);
        key.expr = meaning.over(input.schema()).comparable(value)?;
    }
    Ok(())
}
