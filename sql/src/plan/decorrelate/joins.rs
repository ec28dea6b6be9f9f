//! Lateral joins, and joins with a subquery in ON.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ExprSchema, NullHandling, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, lit};

use super::domain::{Domain, is_one_row};
use super::expr_context::ExprContext;
use super::outer_rows::{JoinOn, OuterRows};
use super::references::{self, has_column, holds_subquery, is_correlated};
use super::shared_plan::SharedPlan;
use super::{Rewriter, build, refuse};

impl Rewriter {
    pub(super) fn rewrite_join(&self, mut join: Join) -> Result<LogicalPlan> {
        let schema = join.schema.clone();
        let left = self.rewrite(join.left.as_ref().clone())?;
        let mut terms = join
            .filter
            .clone()
            .map_or(Vec::new(), split_conjunction_owned);
        terms.retain(|term| *term != lit(true));
        let right = join.right.as_ref().clone();
        let joined = if is_correlated(&right)? {
            self.lateral(left, join.join_type, right, terms)?
        } else if terms.iter().any(holds_subquery) {
            self.join_on(left, join.join_type, self.rewrite(right)?, terms)?
        } else {
            (join.left, join.right) = (Arc::new(left), Arc::new(self.rewrite(right)?));
            LogicalPlan::Join(join).recompute_schema()?
        };
        build::restore(joined, &schema)
    }

    /// The result may have more columns, here and below.
    fn lateral(
        &self,
        left: LogicalPlan,
        kind: JoinType,
        right: LogicalPlan,
        mut terms: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        use JoinType::*;
        match kind {
            Inner if is_per_row(&right) => {
                return self.rewrite(build::filter(self.extend(left, &right)?, terms)?);
            }
            Left if terms.is_empty()
                && let Some(padded) = with_empty_lists_kept(&right)? =>
            {
                return self.rewrite(self.extend(left, &padded)?);
            }
            Inner | Left | LeftSemi | LeftAnti => {}
            _ => return refuse("LATERAL in a RIGHT or FULL join", "a LEFT join"),
        }
        let mut rows = OuterRows::new(self, left)?;
        let inner = rows.decorrelate(&right, JoinOn::AnyCondition, &ExprContext::default())?;
        terms.extend(inner.terms());
        let has_subquery = terms.iter().any(holds_subquery);
        rows.join(kind, inner.rows.plan, terms)?;
        match has_subquery {
            true => self.rewrite(rows.finish()?),
            false => rows.finish(),
        }
    }

    /// Runs `right` on the rows of `left` themselves, which needs no join and keeps their order.
    fn extend(&self, left: LogicalPlan, right: &LogicalPlan) -> Result<LogicalPlan> {
        let outer = left.schema().columns();
        let domain = Domain {
            rewriter: self,
            outer: outer.clone(),
            values: SharedPlan::new(left)?,
        };
        let rows = domain.run(right)?;
        let outer_columns = build::all_named(build::exprs(&rows.values), &outer);
        build::project(
            rows.plan,
            [outer_columns, build::columns(right.schema())].concat(),
        )
    }

    /// A subquery that needs only one side is joined to that side.
    fn join_on(
        &self,
        left: LogicalPlan,
        kind: JoinType,
        right: LogicalPlan,
        terms: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let inputs = [left.clone(), right.clone()];
        let mut sides = [OuterRows::new(self, left)?, OuterRows::new(self, right)?];
        let mut needs_both = false;
        let mut replace = |part: Expr| {
            if references::subquery_of(&part).is_none() {
                return Ok(Transformed::no(part));
            }
            let mut needed: Vec<Column> = references::of_expr(&part, &[])?;
            needed.extend(part.column_refs().into_iter().cloned());
            let has_all = |input| needed.iter().all(|column| has_column(input, column));
            let part = match inputs.iter().position(has_all) {
                Some(side) => sides[side].replace(part, &ExprContext::default())?,
                None => {
                    needs_both = true;
                    part
                }
            };
            Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
        };
        let terms = terms
            .into_iter()
            .map(|term| Ok(term.transform_down(&mut replace)?.data));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let [left, right] = sides;
        let (left, right) = (left.finish()?, right.finish()?);
        match kind {
            _ if !needs_both => build::join(left, kind, right, terms),
            JoinType::Inner => {
                let pairs = build::join(left, kind, right, Vec::new())?;
                self.rewrite(build::filter(pairs, terms)?)
            }
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => {
                self.as_lateral(left, kind, right, terms)
            }
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
                self.as_lateral(right, kind.swap(), left, terms)
            }
            _ => self.full_join(left, right, terms),
        }
    }

    /// A LEFT join, and the rows on the right that match none.
    fn full_join(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        terms: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let names = [left.schema().columns(), right.schema().columns()].concat();
        let mut padded = build::exprs(&names);
        for (value, field) in padded.iter_mut().zip(left.schema().fields()) {
            *value = lit(ScalarValue::try_new_null(field.data_type())?);
        }
        let (left, right) = (SharedPlan::new(left)?, SharedPlan::new(right)?);
        let most = self.as_lateral(left.read(), JoinType::Left, right.read(), terms.clone())?;
        let rest = self.as_lateral(right.read(), JoinType::LeftAnti, left.read(), terms)?;
        let parts = vec![
            build::project(most, build::exprs(&names))?,
            build::project(rest, build::all_named(padded, &names))?,
        ];
        left.define(right.define(build::union(parts, &names)?)?)
    }

    /// `a LEFT JOIN b ON c` is `a LEFT JOIN LATERAL (SELECT * FROM b WHERE c) ON true`.
    fn as_lateral(
        &self,
        left: LogicalPlan,
        kind: JoinType,
        right: LogicalPlan,
        terms: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let as_outer = |part: Expr| match part {
            Expr::Column(column) if has_column(&left, &column) => {
                let field = left.schema().field_from_column(&column)?.clone();
                Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
            }
            other => Ok(Transformed::no(other)),
        };
        let terms = terms
            .into_iter()
            .map(|term| Ok(term.transform_up(as_outer)?.data));
        let matching = build::filter(right, terms.collect::<Result<_>>()?)?;
        self.lateral(left, kind, matching, Vec::new())
    }
}

/// Whether `plan` makes its rows from the outer row alone, as `unnest(xs)` does.
fn is_per_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Unnest(_) => plan.inputs().into_iter().all(is_per_row),
        other => is_one_row(other),
    }
}

/// If `plan` is a bare `unnest`: the same with a row of NULLs for a list that is empty or NULL.
fn with_empty_lists_kept(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if let Some((exprs, input)) = build::as_projection(plan) {
        let is_column = |expr: &Expr| matches!(expr.clone().unalias_nested().data, Expr::Column(_));
        return match with_empty_lists_kept(input)? {
            Some(input) if exprs.iter().all(is_column) => build::project(input, exprs).map(Some),
            _ => Ok(None),
        };
    }
    let LogicalPlan::Unnest(unnest) = plan else {
        return Ok(None);
    };
    let is_bare = matches!(unnest.input.as_ref(), LogicalPlan::Projection(lists)
        if is_one_row(&lists.input) && lists.expr.len() == unnest.list_type_columns.len());
    let mut unnest = unnest.clone();
    unnest.options = unnest
        .options
        .with_null_handling(NullHandling::PreserveAndExpandEmpty);
    Ok(is_bare.then_some(LogicalPlan::Unnest(unnest)))
}
