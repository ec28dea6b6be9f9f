//! Turns subqueries and LATERAL into joins. Only scalar subqueries that name no outer column are
//! left, which DataFusion runs once.
//!
//! The method is that of Neumann and Kemper's "Unnesting Arbitrary Queries". It goes from the
//! outermost query inwards, so the rows that a subquery is joined with never name outer columns.
//!
//! 1. [`normalize`] rewrites rare plan shapes as common ones.
//! 2. [`expressions`] replaces each subquery in an expression by columns that it joins to the
//!    [`outer_rows`]. [`joins`] does so for LATERAL and ON.
//! 3. To be joined, a subquery must give its rows for all outer rows at once. If only its filters
//!    name outer columns, [`pull_up`] makes those the condition of the join. Any other runs over the
//!    [`domain`]: the distinct values of the outer columns that it names. Both carry the join keys
//!    up through its [`operators`].

mod build;
mod domain;
mod expr_context;
mod expressions;
mod joins;
mod normalize;
mod operators;
mod outer_aggregates;
mod outer_rows;
mod pull_up;
mod recursion;
mod references;
mod shared_plan;

use std::cell::Cell;

use datafusion::common::Column;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

use self::expr_context::ExprContext;
use self::outer_rows::OuterRows;
use self::references::holds_subquery;
use crate::error::{invalid, unsupported};
use crate::internal_names::internal_name;
use crate::semantics::must_wait;

#[derive(Debug)]
pub(super) struct Decorrelate;

impl AnalyzerRule for Decorrelate {
    fn name(&self) -> &str {
        "upfuse_decorrelate"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !plan.exists(needs_rewrite)? {
            return Ok(plan);
        }
        let rewriter = Rewriter::default();
        let plan = rewriter.normalize(plan)?;
        if let Some(column) = references::of_plan(&plan)?.first() {
            return Err(invalid(format!(
                "a subquery names {column}, which has no single value there; add it to GROUP BY, or to the list of SELECT DISTINCT"
            ))
            .into());
        }
        rewriter.rewrite(plan)
    }
}

fn needs_rewrite(node: &LogicalPlan) -> Result<bool> {
    let mut found = matches!(node, LogicalPlan::Subquery(_)) || references::is_lateral(node);
    node.apply_expressions(|expr| {
        found |= holds_subquery(expr);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

#[derive(Default)]
struct Rewriter {
    names: Cell<usize>,
}

impl Rewriter {
    /// A column whose name no other has.
    fn new_column(&self, stem: &str) -> Column {
        let number = self.names.replace(self.names.get() + 1);
        Column::new_unqualified(internal_name(&format!("__{stem}_"), number))
    }

    /// `plan` must name no outer column. Its columns stay the same.
    fn rewrite(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewritten = plan.transform_down(|node| {
            Ok(match needs_rewrite(&node)? {
                true => Transformed::new(self.rewrite_node(node)?, true, TreeNodeRecursion::Jump),
                false => Transformed::no(node),
            })
        })?;
        Ok(rewritten.data)
    }

    fn rewrite_node(&self, node: LogicalPlan) -> Result<LogicalPlan> {
        if let LogicalPlan::Join(join) = node {
            return self.rewrite_join(join);
        }
        let input = match (&node, &node.inputs()[..]) {
            (LogicalPlan::Limit(_), _) => return refuse("a subquery in LIMIT", "a variable"),
            (_, [input]) => self.rewrite((*input).clone())?,
            _ => return refuse("a subquery in the condition of an ASOF join", "WHERE"),
        };
        match node {
            LogicalPlan::Subquery(_) => Ok(input),
            LogicalPlan::Filter(filter) => self.filter(input, filter.predicate),
            _ => {
                let mut rows = OuterRows::new(self, input)?;
                let exprs =
                    build::map_exprs(&node, |expr| rows.replace(expr, &ExprContext::default()))?;
                let rebuilt = node.with_new_exprs(exprs, vec![rows.finish()?])?;
                build::restore(rebuilt, node.schema())
            }
        }
    }

    /// Plain conditions come first, so that fewer rows reach the subqueries. Those that could fail
    /// on a row that a subquery rules out come last.
    fn filter(&self, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let schema = input.schema().clone();
        let (mut terms, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate)
            .into_iter()
            .partition(holds_subquery);
        terms.sort_by_key(Expr::contains_scalar_subquery);
        let (mut left, plain): (Vec<_>, Vec<_>) =
            plain.into_iter().partition(|term| must_wait(term, &schema));
        let mut rows = OuterRows::new(self, build::filter(input, plain)?)?;
        for term in terms {
            let term = rows.replace(term, &ExprContext::condition())?;
            if !rows.keep_marked(&term)? {
                left.push(term);
            }
        }
        build::restore(build::filter(rows.finish()?, left)?, &schema)
    }
}

fn refuse<T>(what: &str, instead: &str) -> Result<T> {
    Err(unsupported(format!("{what} is not supported; use {instead}")).into())
}
