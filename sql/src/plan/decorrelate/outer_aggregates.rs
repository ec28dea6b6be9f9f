//! An aggregate of outer columns alone is computed by the query that has those columns, as in
//! `GROUP BY g HAVING EXISTS (SELECT * FROM u WHERE u.x > max(t.x))`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::references::{self, has_column, holds_subquery};
use super::{Rewriter, build};
use crate::error::invalid;
use crate::semantics::subqueries::outer_aggregate;

/// The operator that groups the rows of the SELECT whose list is over `input`.
fn grouping(input: &LogicalPlan) -> Option<&LogicalPlan> {
    match input {
        LogicalPlan::Aggregate(_) => Some(input),
        LogicalPlan::Filter(_) | LogicalPlan::Window(_) => grouping(input.inputs()[0]),
        _ => None,
    }
}

pub(super) fn misplaced_aggregate<T>() -> Result<T> {
    Err(invalid(
        "an aggregate of outer columns needs a subquery in HAVING, or in a select list whose other columns are grouped",
    )
    .into())
}

impl Rewriter {
    /// `list` is a select list.
    pub(super) fn with_outer_aggregates(&self, list: LogicalPlan) -> Result<LogicalPlan> {
        let input = list.inputs()[0];
        let groups = grouping(input);
        let source = groups.map_or(input, |groups| groups.inputs()[0]);
        let mut calls = Vec::new();
        let exprs = build::map_exprs(&list, |expr| self.take_calls(expr, source, &mut calls))?;
        let input = match groups {
            Some(_) => self.add_calls(input, source, calls)?,
            None if calls.is_empty() => return Ok(list),
            None if exprs.iter().any(Expr::any_column_refs) => return misplaced_aggregate(),
            None => build::aggregate(input.clone(), Vec::new(), calls)?,
        };
        list.with_new_exprs(exprs, vec![input])
    }

    fn add_calls(
        &self,
        node: &LogicalPlan,
        source: &LogicalPlan,
        mut calls: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if let LogicalPlan::Aggregate(_) = node {
            return node.with_new_exprs([node.expressions(), calls].concat(), vec![source.clone()]);
        }
        let exprs = build::map_exprs(node, |expr| self.take_calls(expr, source, &mut calls))?;
        let input = self.add_calls(node.inputs()[0], source, calls)?;
        node.with_new_exprs(exprs, vec![input])
    }

    /// Moves the aggregates over `source` from the subqueries of `expr` to `calls`.
    fn take_calls(&self, expr: Expr, source: &LogicalPlan, calls: &mut Vec<Expr>) -> Result<Expr> {
        let replaced = expr.transform_up(|mut part| {
            if let Some(call) = outer_aggregate(&part) {
                let needed = references::of_expr(call, &[])?;
                if !needed.iter().all(|column| has_column(source, column)) {
                    return Ok(Transformed::no(part));
                }
                let (call, name) = (
                    strip_outer_reference(call.clone()),
                    self.new_column("outer"),
                );
                let field = call.to_field(source.schema())?.1;
                calls.push(build::named(call, &name));
                part = Expr::OuterReferenceColumn(field, name);
            } else if let Some(subquery) = references::subquery_mut(&mut part) {
                let plan = subquery.subquery.as_ref().clone().transform_up(|node| {
                    if !node.expressions().iter().any(holds_subquery) {
                        return Ok(Transformed::no(node));
                    }
                    let exprs =
                        build::map_exprs(&node, |expr| self.take_calls(expr, source, calls));
                    let inputs = node.inputs().into_iter().cloned().collect();
                    node.with_new_exprs(exprs?, inputs).map(Transformed::yes)
                })?;
                subquery.subquery = Arc::new(plan.data);
            }
            Ok(Transformed::yes(part))
        })?;
        Ok(replaced.data)
    }
}
