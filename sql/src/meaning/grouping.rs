//! Makes GROUP BY and DISTINCT take equal JSON values for one, however they are written.

use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use upfuse_formats::input::is_json_field;

use super::{Meaning, json};
use crate::error::Result;

pub(super) fn by_value(meaning: &Meaning, plan: LogicalPlan) -> Result<LogicalPlan> {
    let finished = plan.transform_up_with_subqueries(|step| {
        let has_json = |keys| {
            step.schema()
                .fields()
                .iter()
                .take(keys)
                .any(|key| is_json_field(key))
        };
        let (input, keys, aggregates) = match &step {
            LogicalPlan::Distinct(Distinct::All(input)) if has_json(usize::MAX) => {
                let columns = input.schema().columns().into_iter().map(Expr::Column);
                (input, columns.collect(), Vec::new())
            }
            LogicalPlan::Aggregate(groups)
                if has_json(groups.group_expr.len())
                    && !matches!(groups.group_expr[0], Expr::GroupingSet(_)) =>
            {
                (
                    &groups.input,
                    groups.group_expr.clone(),
                    groups.aggr_expr.clone(),
                )
            }
            _ => return Ok(Transformed::no(step)),
        };
        Ok(Transformed::yes(regrouped(
            meaning, &step, input, keys, aggregates,
        )?))
    })?;
    Ok(finished.data)
}

/// A step with the columns of `step`, in which each group shows one of its JSON texts.
fn regrouped(
    meaning: &Meaning,
    step: &LogicalPlan,
    input: &LogicalPlan,
    mut keys: Vec<Expr>,
    mut aggregates: Vec<Expr>,
) -> Result<LogicalPlan> {
    let typing = meaning.over(input.schema());
    let mut columns: Vec<_> = step
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    for (position, key) in keys.iter_mut().enumerate() {
        if json::is_json(&typing, key) {
            let (qualifier, field) = step.schema().qualified_field(position);
            let shown = format!("json\u{1f}{position}");
            aggregates.push(first_value(key.clone(), Vec::new()).alias(&shown));
            *key = typing
                .comparable(key.clone())?
                .alias(format!("key\u{1f}{position}"));
            let shown = json::marked_if(true, datafusion::prelude::ident(shown));
            columns[position] = shown.alias_qualified(qualifier.cloned(), field.name());
        }
    }
    let groups = LogicalPlanBuilder::new(input.clone()).aggregate(keys, aggregates)?;
    Ok(groups.project(columns)?.build()?)
}
