//! The outer rows, to which the results of subqueries are joined as further columns.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, SubqueryAlias, lit};

use super::expr_context::ExprContext;
use super::pull_up::Decorrelated;
use super::references::has_column;
use super::shared_plan::SharedPlan;
use super::{Rewriter, build};

pub(super) struct OuterRows<'a> {
    pub rewriter: &'a Rewriter,
    plan: LogicalPlan,
    /// The outer rows before any join, and then the subqueries that are read more than once.
    shared: Vec<SharedPlan>,
}

/// How a subquery may be joined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinOn {
    AnyCondition,
    /// Its rows are grouped before the join.
    KeysOnly,
}

impl<'a> OuterRows<'a> {
    pub(super) fn new(rewriter: &'a Rewriter, input: LogicalPlan) -> Result<Self> {
        let source = SharedPlan::new(input)?;
        Ok(Self {
            rewriter,
            plan: source.read(),
            shared: vec![source],
        })
    }

    pub(super) fn finish(self) -> Result<LogicalPlan> {
        let mut latest_first = self.shared.into_iter().rev();
        latest_first.try_fold(self.plan, |plan, shared| shared.define(plan))
    }

    pub(super) fn schema(&self) -> &DFSchema {
        self.plan.schema()
    }

    pub(super) fn decorrelate(
        &self,
        plan: &LogicalPlan,
        join_on: JoinOn,
        context: &ExprContext,
    ) -> Result<Decorrelated> {
        let pulled_up = self.rewriter.decorrelate_by_pull_up(plan)?;
        let mut inner = match pulled_up {
            Some(inner) if join_on == JoinOn::AnyCondition || inner.conditions.is_empty() => {
                context.guard_join(inner)
            }
            _ => {
                let reaching = context.is_guarded().then(|| context.guard(lit(true)));
                let rows = build::filter(self.shared[0].read(), Vec::from_iter(reaching))?;
                self.rewriter.decorrelate_by_domain(plan, rows)?
            }
        };
        inner.rows.plan = self.rewriter.rewrite(inner.rows.plan)?;
        Ok(inner)
    }

    /// A plan that may be joined several times in place of `plan`.
    pub(super) fn share(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let shared = SharedPlan::new(plan)?;
        let read = shared.read();
        self.shared.push(shared);
        Ok(read)
    }

    /// `expr` as a column, so that it is computed once and can be the key of a join.
    pub(super) fn compute(&mut self, expr: Expr) -> Result<Expr> {
        if let Expr::Column(_) = expr {
            return Ok(expr);
        }
        let name = self.rewriter.new_column("value");
        self.plan = build::extend(self.plan.clone(), vec![build::named(expr, &name)])?;
        Ok(name.into())
    }

    pub(super) fn join(
        &mut self,
        kind: JoinType,
        right: LogicalPlan,
        terms: Vec<Expr>,
    ) -> Result<()> {
        self.plan = build::join(self.plan.clone(), kind, right, terms)?;
        Ok(())
    }

    /// Whether some row of `right` meets `terms`. Its columns must have names of their own.
    pub(super) fn mark(&mut self, right: LogicalPlan, terms: Vec<Expr>) -> Result<Expr> {
        // DataFusion names the mark after the table on the right.
        let table = self.rewriter.new_column("subquery").name;
        let in_table = |name: &str| Expr::from(Column::new(Some(table.as_str()), name));
        let qualified = terms.into_iter().map(|term| {
            let term = term.transform_up(|part| match &part {
                Expr::Column(column) if has_column(&right, column) => {
                    Ok(Transformed::yes(in_table(&column.name)))
                }
                _ => Ok(Transformed::no(part)),
            })?;
            Ok(term.data)
        });
        let terms = qualified.collect::<Result<_>>()?;
        let right = SubqueryAlias::try_new(Arc::new(right), table.as_str())?;
        self.join(JoinType::LeftMark, LogicalPlan::SubqueryAlias(right), terms)?;
        Ok(in_table("mark"))
    }

    /// If `term` only tests the latest mark, makes its join keep just the rows that pass.
    pub(super) fn keep_marked(&mut self, term: &Expr) -> Result<bool> {
        let (mut tested, mut is_negated) = (term, false);
        while let Expr::Not(operand) = tested {
            (tested, is_negated) = (operand, !is_negated);
        }
        match &self.plan {
            LogicalPlan::Join(join)
                if join.join_type == JoinType::LeftMark
                    && build::columns(&join.schema).last() == Some(tested) =>
            {
                let mut join = join.clone();
                join.join_type = match is_negated {
                    true => JoinType::LeftAnti,
                    false => JoinType::LeftSemi,
                };
                self.plan = LogicalPlan::Join(join).recompute_schema()?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}
