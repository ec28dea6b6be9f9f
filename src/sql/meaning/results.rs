//! The rules for whole steps of a plan: sorting, and the columns of a recursive query.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, SortExpr};

use super::Meaning;
use crate::sql::error::Result;

pub(super) fn finish(meaning: &Meaning, plan: LogicalPlan) -> Result<LogicalPlan> {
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
            LogicalPlan::RecursiveQuery(query) => {
                let step = Arc::make_mut(&mut query.recursive_term);
                convert_exactly(meaning, step)?;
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

/// The first part of a recursive query decides its types, and DataFusion would cut values to fit.
fn convert_exactly(meaning: &Meaning, step: &mut LogicalPlan) -> Result<()> {
    let LogicalPlan::Projection(projection) = step else {
        return Ok(());
    };
    let typing = meaning.over(projection.input.schema());
    for column in &mut projection.expr {
        let name = column.qualified_name();
        let converted = std::mem::take(column).transform_up(|part| match part {
            Expr::Cast(cast) => Ok(Transformed::yes(
                typing.convert(*cast.expr, cast.field.data_type())?,
            )),
            other => Ok(Transformed::no(other)),
        })?;
        *column = match converted.transformed {
            true => converted.data.unalias().alias_qualified(name.0, name.1),
            false => converted.data,
        };
    }
    Ok(())
}
