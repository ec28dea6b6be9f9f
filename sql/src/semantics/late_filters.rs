//! Keeps a condition that fails on ordinary data above the joins that may rule that data out, as in
//! `WHERE k.is_numeric AND CAST(t.text AS INT) > 5`. DataFusion would move it below them.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::functions;

const PASSES: &str = "passes\u{1f}";

/// Runs before filters move, and again before repeated expressions are computed ahead.
#[derive(Debug)]
pub(crate) struct LateFilters;

impl OptimizerRule for LateFilters {
    fn name(&self) -> &str {
        "upfuse_late_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let schema = filter.input.schema();
        let terms = split_conjunction(&filter.predicate);
        let (late, early): (Vec<&Expr>, Vec<&Expr>) =
            terms.iter().partition(|term| must_wait(term, schema));
        let is_join = |step: &LogicalPlan| Ok(matches!(step, LogicalPlan::Join(_)));
        let Some(condition) = conjunction(late.iter().copied().cloned()) else {
            return Ok(Transformed::no(plan));
        };
        if filter.predicate.contains_outer() || !filter.input.exists(is_join)? {
            // What the first term shares with another is computed ahead, for all rows.
            let first = conjunction(early.into_iter().cloned());
            let Some(first) = first.filter(|_| terms[0] == late[0]) else {
                return Ok(Transformed::no(plan));
            };
            let below = LogicalPlanBuilder::from(filter.input.clone());
            return Ok(Transformed::yes(
                below.filter(first.and(condition))?.build()?,
            ));
        }
        let mut below = LogicalPlanBuilder::from(filter.input.clone());
        if let Some(early) = conjunction(early.into_iter().cloned()) {
            below = below.filter(early)?;
        }
        // No filter moves through a column that a volatile function computes.
        let barrier = functions::of_rows("late", DataType::Boolean, |mut columns, _| {
            Ok(columns.remove(0))
        });
        let columns = || schema.columns().into_iter().map(Expr::Column);
        let filtered = below
            .project(columns().chain([barrier.call(vec![condition]).alias(PASSES)]))?
            .filter(Expr::Column(Column::from_name(PASSES)))?
            .project(columns())?;
        Ok(Transformed::yes(filtered.build()?))
    }
}

/// Whether a term divides by a column or reads text as a number, outside a CASE of its own.
pub(crate) fn must_wait(term: &Expr, schema: &DFSchema) -> bool {
    // Such an equality may be the key of a join.
    if matches!(term, Expr::BinaryExpr(both)
        if both.op == Operator::Eq && both.left.any_column_refs() && both.right.any_column_refs())
    {
        return false;
    }
    let mut found = false;
    _ = term.apply(|part| {
        let Expr::ScalarFunction(call) = part else {
            return Ok(match part {
                Expr::Case(_) => TreeNodeRecursion::Jump,
                _ => TreeNodeRecursion::Continue,
            });
        };
        let mut steps = functions::steps_of(&call.func)
            .iter()
            .zip(call.args.iter().skip(1));
        found |= steps.any(|((step, _), operand)| step.divides() && operand.any_column_refs());
        found |=
            functions::may_refuse_text(call.name()) && call.args[0].get_type(schema)?.is_string();
        found |= functions::time::convert::refuses_text(call.name());
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
