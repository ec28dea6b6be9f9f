//! Security barriers, which keep a reader's expressions from the rows that a view hides.
//!
//! A condition that is moved below a view's own would fail on a hidden row, and its error would show
//! the value. A barrier is a LIMIT that no rule can evaluate, so that none moves a condition through
//! it. [`Pushdown`](super::pushdown::Pushdown) lets those pass that cannot fail, not even
//! once the view's own expressions stand in the place of its columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, lit};

use crate::semantics::guards::can_fail;

const MARK: &str = "security barrier";
/// More than any query has, with room to add an offset.
const ALL_ROWS: i64 = i64::MAX / 2;

pub(in crate::plan) fn around(view: LogicalPlan) -> LogicalPlan {
    let field = Arc::new(Field::new(MARK, DataType::Int64, true));
    let mark = Placeholder::new_with_field(MARK.to_owned(), Some(field));
    LogicalPlan::Limit(Limit {
        skip: Some(Box::new(Expr::Placeholder(mark))),
        fetch: None,
        input: Arc::new(view),
    })
}

/// What is behind `plan`, if that is a barrier.
pub(super) fn behind(plan: &LogicalPlan) -> Option<&Arc<LogicalPlan>> {
    let LogicalPlan::Limit(limit) = plan else {
        return None;
    };
    let is_mark = matches!(limit.skip.as_deref(), Some(Expr::Placeholder(it)) if it.id == MARK);
    is_mark.then_some(&limit.input)
}

/// Whether `term` may move into `view`.
pub(super) fn may_pass(term: &Expr, view: &LogicalPlan) -> bool {
    !is_risky(term, &risky_columns(view))
}

fn is_risky(expr: &Expr, columns: &HashSet<String>) -> bool {
    can_fail(expr) || (expr.column_refs().iter()).any(|column| columns.contains(&column.name))
}

/// The names, anywhere in `plan`, that a rule may replace by an expression that can fail.
fn risky_columns(plan: &LogicalPlan) -> HashSet<String> {
    let mut risky: HashSet<_> = plan.inputs().into_iter().flat_map(risky_columns).collect();
    let names = || plan.schema().fields().iter().map(|it| it.name().clone());
    let computed = |exprs: &[Expr]| -> Vec<String> {
        let columns = names().zip(exprs);
        (columns.filter_map(|(name, expr)| is_risky(expr, &risky).then_some(name))).collect()
    };
    // A condition on one side of an equality is copied to the other.
    let equated = |conditions: Vec<Expr>| -> Vec<String> {
        let terms = conditions.iter().flat_map(split_conjunction);
        let terms = terms.map(Expr::column_refs);
        let terms = terms.filter(|it| it.iter().any(|column| risky.contains(&column.name)));
        terms.flatten().map(|column| column.name.clone()).collect()
    };
    let more = match plan {
        LogicalPlan::Projection(step) => computed(&step.expr),
        LogicalPlan::Aggregate(step) => computed(&step.group_expr),
        LogicalPlan::Filter(step) => equated(vec![step.predicate.clone()]),
        LogicalPlan::Join(step) => {
            let keys = step.on.iter().cloned().map(|(left, right)| left.eq(right));
            equated(keys.chain(step.filter.clone()).collect())
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => Vec::new(),
        _ if risky.is_empty() => Vec::new(),
        _ => names().collect(),
    };
    risky.extend(more);
    risky
}

/// Readies an optimized plan to run. A barrier goes if neither its columns nor anything above it can
/// fail. Else it becomes a LIMIT that keeps every row, which the later rules respect as well.
pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_barrier = false;
    plan.apply_with_subqueries(|step| {
        has_barrier |= behind(step).is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    match has_barrier {
        true => Ok(settle_below(plan, false)?.data),
        false => Ok(plan),
    }
}

fn settle_below(plan: LogicalPlan, may_fail: bool) -> Result<Transformed<LogicalPlan>> {
    let Some(view) = behind(&plan) else {
        let may_fail = may_fail || plan.expressions().iter().any(can_fail);
        let plan = plan.map_subqueries(|subquery| settle_below(subquery, may_fail))?;
        return plan.transform_data(|plan| plan.map_children(|it| settle_below(it, may_fail)));
    };
    let may_fail = may_fail || !risky_columns(view).is_empty();
    let view = settle_below(view.as_ref().clone(), false)?.data;
    Ok(Transformed::yes(match may_fail {
        false => view,
        true => LogicalPlan::Limit(Limit {
            skip: None,
            fetch: Some(Box::new(lit(ALL_ROWS))),
            input: Arc::new(view),
        }),
    }))
}
