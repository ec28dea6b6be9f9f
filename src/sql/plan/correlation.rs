//! Brings correlated scalar subqueries into the one form that DataFusion can run: an aggregate
//! whose link to the outer row is an equality.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{array_agg, first_value};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, FetchType, Filter, LogicalPlan, LogicalPlanBuilder, Operator, SkipType,
};
use datafusion::optimizer::AnalyzerRule;

use super::names::internal_name;
use crate::sql::functions;

#[derive(Debug)]
pub(super) struct Correlation;

impl AnalyzerRule for Correlation {
    fn name(&self) -> &str {
        "upfuse_correlation"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let outer = match &node {
                LogicalPlan::Projection(projection) => projection.input.clone(),
                LogicalPlan::Filter(filter) => filter.input.clone(),
                LogicalPlan::Aggregate(aggregate) => aggregate.input.clone(),
                _ => return Ok(Transformed::no(node)),
            };
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                if !expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_))))? {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(expr
                    .transform_up(|part| runnable(part, &outer))?
                    .update_data(|expr| name.restore(expr)))
            })
        })?;
        Ok(rewritten.data)
    }
}

fn runnable(expr: Expr, outer: &Arc<LogicalPlan>) -> Result<Transformed<Expr>> {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty() => subquery,
        other => return Ok(Transformed::no(other)),
    };
    let plan = subquery.subquery.as_ref();
    let value = Expr::Column(Column::from(plan.schema().qualified_field(0)));
    let aggregated = |input: &LogicalPlan, aggregate: Expr| {
        LogicalPlanBuilder::from(input.clone())
            .aggregate(Vec::<Expr>::new(), [aggregate])?
            .build()
    };
    let (plan, is_list) = match plan {
        _ if plan.schema().fields().len() != 1 => (plan.clone(), false),
        LogicalPlan::Limit(limit)
            if matches!(
                (limit.get_skip_type()?, limit.get_fetch_type()?),
                (SkipType::Literal(0), FetchType::Literal(Some(1)))
            ) =>
        {
            // Sorting by a column outside the select list puts a projection above the sort.
            let below = match limit.input.as_ref() {
                LogicalPlan::Projection(projection) => projection.input.as_ref(),
                other => other,
            };
            match below {
                LogicalPlan::Sort(sort) => (
                    aggregated(&sort.input, first_value(value, sort.expr.clone()))?,
                    false,
                ),
                _ => (
                    aggregated(&limit.input, first_value(value, Vec::new()))?,
                    false,
                ),
            }
        }
        _ if is_aggregate(plan) || plan.max_rows().is_some_and(|rows| rows <= 1) => {
            (plan.clone(), false)
        }
        _ => (aggregated(plan, array_agg(value))?, true),
    };
    let plan = linked_by_equality(plan, outer)?;
    let subquery = Expr::ScalarSubquery(subquery.with_plan(Arc::new(plan)));
    Ok(Transformed::yes(if is_list {
        functions::only_item().call(vec![subquery])
    } else {
        subquery
    }))
}

fn is_aggregate(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            plan.inputs().into_iter().any(is_aggregate)
        }
        other => matches!(other, LogicalPlan::Aggregate(_)),
    }
}

/// Rewrites the first correlated filter on the way down, if it is more than equalities.
fn linked_by_equality(plan: LogicalPlan, outer: &Arc<LogicalPlan>) -> Result<LogicalPlan> {
    match &plan {
        LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => {
            let is_simple = split_conjunction(&filter.predicate)
                .into_iter()
                .all(|term| !term.contains_outer() || is_link(term));
            if is_simple {
                Ok(plan)
            } else {
                Ok(joined_with_outer_values(filter, outer)?.unwrap_or(plan))
            }
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Aggregate(_) => Ok(plan
            .map_children(|input| linked_by_equality(input, outer).map(Transformed::yes))?
            .data),
        _ => Ok(plan),
    }
}

fn is_link(term: &Expr) -> bool {
    let links =
        |inner: &Expr, outer: &Expr| matches!(inner, Expr::Column(_)) && !outer.any_column_refs();
    matches!(term, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if links(left, right) || links(right, left))
}

/// Joins the filter's input with the distinct values that the outer rows supply. What links the
/// two queries is then only that those values are the outer row's.
fn joined_with_outer_values(
    filter: &Filter,
    outer: &Arc<LogicalPlan>,
) -> Result<Option<LogicalPlan>> {
    let table = TableReference::bare(internal_name("outer", 0));
    let supplied = |number| {
        Expr::Column(Column::new(
            Some(table.clone()),
            internal_name("value", number),
        ))
    };
    let (mut references, mut columns) = (Vec::new(), Vec::<Column>::new());
    let condition = filter.predicate.clone().transform_up(|part| {
        let Expr::OuterReferenceColumn(_, column) = &part else {
            return Ok(Transformed::no(part));
        };
        let number = columns
            .iter()
            .position(|known| known == column)
            .unwrap_or(columns.len());
        if number == columns.len() {
            columns.push(column.clone());
            references.push(part);
        }
        Ok(Transformed::yes(supplied(number)))
    })?;
    if !columns
        .iter()
        .all(|column| outer.schema().has_column(column))
    {
        return Ok(None);
    }
    // One value that is never NULL stands for them all, so that NULLs find each other too.
    let key = |values: Vec<Expr>| functions::row_key().call(values);
    let columns: Vec<Expr> = columns.into_iter().map(Expr::Column).collect();
    let values = columns
        .iter()
        .cloned()
        .chain([key(columns.clone())])
        .enumerate();
    let values = LogicalPlanBuilder::from(outer.clone())
        .project(values.map(|(number, value)| value.alias(internal_name("value", number))))?
        .distinct()?
        .alias(table.clone())?;
    let joined = LogicalPlanBuilder::from(filter.input.clone()).cross_join(values.build()?)?;
    Ok(Some(
        joined
            .filter(
                condition
                    .data
                    .and(supplied(columns.len()).eq(key(references))),
            )?
            .build()?,
    ))
}
