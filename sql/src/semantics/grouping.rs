//! Makes GROUP BY and DISTINCT take equal JSON values or intervals for one, however they are written.

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use upfuse_formats::input::is_json_field;
use upfuse_syntax::Dialect;

use super::{Semantics, json};
use crate::error::{Result, unsupported};

pub(super) fn by_value(semantics: &Semantics, plan: LogicalPlan) -> Result<LogicalPlan> {
    let finished = plan.transform_up_with_subqueries(|step| {
        let needs_keys = |keys| {
            let mut keys = step.schema().fields().iter().take(keys);
            keys.any(|key| has_many_forms(key))
        };
        let (input, keys, aggregates) = match &step {
            LogicalPlan::Distinct(Distinct::All(input)) if needs_keys(usize::MAX) => {
                let columns = input.schema().columns().into_iter().map(Expr::Column);
                (input, columns.collect(), Vec::new())
            }
            LogicalPlan::Aggregate(groups)
                if matches!(groups.group_expr[..], [Expr::GroupingSet(_)]) =>
            {
                let keys = &step.schema().fields()[..groups.group_expr_len()?];
                check_grouping_sets(semantics, keys)?;
                return Ok(Transformed::no(step));
            }
            LogicalPlan::Aggregate(groups) if needs_keys(groups.group_expr.len()) => (
                &groups.input,
                groups.group_expr.clone(),
                groups.aggr_expr.clone(),
            ),
            _ => return Ok(Transformed::no(step)),
        };
        Ok(Transformed::yes(regrouped(
            semantics, &step, input, keys, aggregates,
        )?))
    })?;
    Ok(finished.data)
}

/// Whether equal values can differ in their bytes, as `1` and `1.0`, or a day and 24 hours, do.
fn has_many_forms(field: &Field) -> bool {
    is_json_field(field) || matches!(field.data_type(), DataType::Interval(_))
}

/// Grouping sets go by bytes. So does DuckDB for JSON, but MySQL does not.
fn check_grouping_sets(semantics: &Semantics, keys: &[FieldRef]) -> Result<()> {
    match keys.iter().find(|key| has_many_forms(key)) {
        Some(key) if !is_json_field(key) => Err(unsupported(
            "ROLLUP, CUBE and GROUPING SETS do not take an INTERVAL; write extract(epoch FROM x)",
        )),
        Some(_) if semantics.dialect == Dialect::MySql => Err(unsupported(
            "ROLLUP, CUBE and GROUPING SETS do not take JSON; take its text with ->>",
        )),
        _ => Ok(()),
    }
}

/// A step with the columns of `step`, in which each group shows one form of its keys.
fn regrouped(
    semantics: &Semantics,
    step: &LogicalPlan,
    input: &LogicalPlan,
    mut keys: Vec<Expr>,
    mut aggregates: Vec<Expr>,
) -> Result<LogicalPlan> {
    let typing = semantics.over(input.schema());
    let mut columns: Vec<_> = step
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    for (position, key) in keys.iter_mut().enumerate() {
        let (qualifier, field) = step.schema().qualified_field(position);
        if has_many_forms(field) {
            let shown = format!("shown\u{1f}{position}");
            aggregates.push(first_value(key.clone(), Vec::new()).alias(&shown));
            *key = typing
                .comparable(key.clone())?
                .alias(format!("key\u{1f}{position}"));
            let shown = json::marked_if(is_json_field(field), datafusion::prelude::ident(shown));
            columns[position] = shown.alias_qualified(qualifier.cloned(), field.name());
        }
    }
    let groups = LogicalPlanBuilder::new(input.clone()).aggregate(keys, aggregates)?;
    Ok(groups.project(columns)?.build()?)
}
