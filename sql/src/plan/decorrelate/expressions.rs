//! Replaces the subqueries in an expression: scalar ones, EXISTS, IN, ANY and ALL.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{array_agg, count, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Case, Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
    binary_expr, lit, scalar_subquery,
};

use super::expr_context::ExprContext;
use super::operators::first_rows;
use super::outer_aggregates::misplaced_aggregate;
use super::outer_rows::{JoinOn, OuterRows};
use super::pull_up::Decorrelated;
use super::references::{holds_subquery, is_correlated};
use super::{build, refuse};
use crate::functions;
use crate::semantics::subqueries::outer_aggregate;

impl OuterRows<'_> {
    pub(super) fn replace(&mut self, expr: Expr, context: &ExprContext) -> Result<Expr> {
        if !holds_subquery(&expr) {
            return Ok(expr);
        }
        let negate = |expr: Expr, is_negated| match is_negated {
            true => Expr::Not(Box::new(expr)),
            false => expr,
        };
        let below = |is_negated: bool| context.with_condition(context.is_condition && !is_negated);
        Ok(match expr {
            _ if outer_aggregate(&expr).is_some() => return misplaced_aggregate(),
            Expr::ScalarSubquery(subquery) => self.scalar(&subquery.subquery, context)?,
            Expr::Exists(test) => {
                negate(self.exists(&test.subquery.subquery, context)?, test.negated)
            }
            Expr::InSubquery(test) => {
                let (plan, context) = (&test.subquery.subquery, below(test.negated));
                negate(
                    self.any(*test.expr, Operator::Eq, plan, &context)?,
                    test.negated,
                )
            }
            Expr::SetComparison(test) => {
                let is_all = test.quantifier == SetQuantifier::All;
                let op = match test.op.negate() {
                    Some(opposite) if is_all => opposite,
                    _ => test.op,
                };
                let any = self.any(*test.expr, op, &test.subquery.subquery, &below(is_all))?;
                negate(any, is_all)
            }
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => {
                let undecided = match binary.op {
                    Operator::And => binary.left.as_ref().clone().is_not_false(),
                    _ => binary.left.as_ref().clone().is_not_true(),
                };
                let left = self.replace(*binary.left, context)?;
                let right = self.replace(*binary.right, &context.behind(undecided))?;
                binary_expr(left, binary.op, right)
            }
            Expr::Alias(alias) => self.replace(*alias.expr, context)?,
            Expr::Case(case) => self.case(case, context)?,
            other => {
                let context = context.with_condition(false);
                let replace = |operand| self.replace(operand, &context).map(Transformed::yes);
                other.map_children(replace)?.data
            }
        })
    }

    fn case(&mut self, mut case: Case, context: &ExprContext) -> Result<Expr> {
        let mut context = context.with_condition(false);
        let subject = case.expr.as_deref().cloned();
        let mut replace = |expr: &mut Expr, context: &ExprContext| {
            self.replace(std::mem::take(expr), context)
                .map(|replaced| *expr = replaced)
        };
        if let Some(subject) = &mut case.expr {
            replace(subject, &context)?;
        }
        for (test, value) in &mut case.when_then_expr {
            let passes = match &subject {
                Some(subject) => subject.clone().eq(test.as_ref().clone()),
                None => test.as_ref().clone(),
            };
            replace(test, &context.with_condition(subject.is_none()))?;
            replace(value, &context.behind(passes.clone()))?;
            context = context.behind(passes.is_not_true());
        }
        if let Some(value) = &mut case.else_expr {
            replace(value, &context)?;
        }
        Ok(Expr::Case(case))
    }

    /// Decorrelates a subquery, and gives its columns names that the outer rows do not have.
    fn values(
        &self,
        plan: &LogicalPlan,
        join_on: JoinOn,
        context: &ExprContext,
    ) -> Result<(Decorrelated, Vec<Expr>)> {
        let mut inner = self.decorrelate(plan, join_on, context)?;
        let own = build::columns(plan.schema());
        let names: Vec<_> = own
            .iter()
            .map(|_| self.rewriter.new_column("value"))
            .collect();
        let exprs = [
            build::all_named(own, &names),
            build::exprs(&inner.rows.carried()),
        ];
        inner.rows.plan = build::project(inner.rows.plan, exprs.concat())?;
        Ok((inner, build::exprs(&names)))
    }

    /// Joins aggregates of the rows for each outer row. They are NULL where there are none.
    fn summarize(&mut self, inner: &Decorrelated, calls: Vec<Expr>) -> Result<Vec<Expr>> {
        let names: Vec<_> = calls
            .iter()
            .map(|_| self.rewriter.new_column("value"))
            .collect();
        let (plan, keys) = (inner.rows.plan.clone(), build::exprs(&inner.rows.keys));
        let kind = match keys.is_empty() {
            true => JoinType::Inner,
            false => JoinType::Left,
        };
        let summary = build::aggregate(plan, keys, build::all_named(calls, &names))?;
        self.join(kind, self.rewriter.rewrite(summary)?, inner.terms())?;
        Ok(build::exprs(&names))
    }

    /// Several rows are gathered in a list, so that only an outer row that uses it fails.
    fn scalar(&mut self, plan: &LogicalPlan, context: &ExprContext) -> Result<Expr> {
        let only = |list| functions::only_item().call(vec![list]);
        if !is_correlated(plan)? {
            let plan = self.rewriter.rewrite(plan.clone())?;
            if gives_one_row_at_most(&plan) {
                return Ok(scalar_subquery(Arc::new(plan)));
            }
            let value = build::columns(plan.schema()).remove(0);
            return aggregate_first_rows(plan, 2, array_agg(value)).map(only);
        }
        if let Some(mut values) = self.aggregates(plan, context)? {
            return Ok(values.remove(0));
        }
        let (inner, mut values) = self.values(plan, JoinOn::KeysOnly, context)?;
        if gives_one_row_at_most(plan) {
            let terms = inner.terms();
            self.join(JoinType::Left, inner.rows.plan, terms)?;
            return Ok(values.remove(0));
        }
        let list = array_agg(values.remove(0));
        Ok(only(self.summarize(&inner, vec![list])?.remove(0)))
    }

    /// The columns of a subquery that aggregates all its rows, if only equalities correlate it.
    fn aggregates(
        &mut self,
        plan: &LogicalPlan,
        context: &ExprContext,
    ) -> Result<Option<Vec<Expr>>> {
        if let Some((exprs, input)) = build::as_projection(plan) {
            if exprs.iter().any(holds_subquery) {
                return Ok(None);
            }
            let Some(values) = self.aggregates(input, context)? else {
                return Ok(None);
            };
            let inlined = exprs.into_iter().map(|expr| {
                let expr = expr.unalias().transform_up(|part| match &part {
                    Expr::Column(column) => {
                        let position = input.schema().index_of_column(column)?;
                        Ok(Transformed::yes(values[position].clone()))
                    }
                    _ => Ok(Transformed::no(part)),
                })?;
                Ok(strip_outer_reference(expr.data))
            });
            return inlined.collect::<Result<_>>().map(Some);
        }
        let is_plain = |call: &Expr| !call.contains_outer() && !holds_subquery(call);
        let (calls, input) = match plan {
            LogicalPlan::Aggregate(all)
                if all.group_expr.is_empty() && all.aggr_expr.iter().all(is_plain) =>
            {
                (&all.aggr_expr, &all.input)
            }
            _ => return Ok(None),
        };
        let inner = self.rewriter.decorrelate_by_pull_up(input)?;
        let Some(inner) = inner.filter(|inner| inner.conditions.is_empty()) else {
            return Ok(None);
        };
        let key: Option<Column> = inner.rows.keys.first().cloned();
        let values = self.summarize(&context.guard_join(inner), calls.clone())?;
        let filled = values
            .into_iter()
            .zip(calls)
            .map(|(value, call)| match &key {
                Some(key) => self.rewriter.or_empty(value, key, call, input),
                None => Ok(value),
            });
        filled.collect::<Result<_>>().map(Some)
    }

    fn exists(&mut self, mut plan: &LogicalPlan, context: &ExprContext) -> Result<Expr> {
        // These operators give a row if they get one.
        loop {
            plan = match plan {
                LogicalPlan::Projection(projection) => &projection.input,
                LogicalPlan::Sort(sort) => &sort.input,
                LogicalPlan::Distinct(Distinct::All(input)) => input,
                LogicalPlan::Limit(limit) if first_rows(limit) > Some(0) => &limit.input,
                _ => break,
            };
        }
        if !is_correlated(plan)? {
            let found =
                aggregate_first_rows(self.rewriter.rewrite(plan.clone())?, 1, count(lit(1_i64)))?;
            return Ok(found.gt(lit(0_i64)));
        }
        let inner = self.decorrelate(plan, JoinOn::AnyCondition, context)?;
        let terms = inner.terms();
        // A join without a column on one side has nothing to name its mark after.
        let found = build::named(lit(true), &self.rewriter.new_column("found"));
        let columns = [build::exprs(&inner.rows.carried()), vec![found]].concat();
        self.mark(build::project(inner.rows.plan, columns)?, terms)
    }

    /// `operand op ANY (plan)`: true if some row makes it true, or else NULL if one makes it NULL.
    fn any(
        &mut self,
        operand: Expr,
        op: Operator,
        plan: &LogicalPlan,
        context: &ExprContext,
    ) -> Result<Expr> {
        let fields = plan.schema().fields();
        let members = match operand {
            Expr::ScalarFunction(row) if fields.len() > 1 => row.args,
            single => vec![single],
        };
        let mut may_be_null = fields.iter().any(|field| field.is_nullable());
        let mut operands = Vec::new();
        for member in members {
            let member = self.replace(member, &context.with_condition(false))?;
            may_be_null |= member.nullable(self.schema())?;
            operands.push(self.compute(context.guard(member))?);
        }
        let equalities = |values: &[Expr]| {
            let pairs = operands.iter().cloned().zip(values.iter().cloned());
            Vec::from_iter(pairs.map(|(operand, value)| operand.eq(value)))
        };
        if op == Operator::Eq && (context.is_condition || !may_be_null) {
            let (inner, values) = self.values(plan, JoinOn::AnyCondition, context)?;
            // An outer column may have become nullable since it was planned, as by ROLLUP.
            let mut own = inner.rows.plan.schema().fields().iter().take(values.len());
            if context.is_condition || own.all(|field| !field.is_nullable()) {
                let terms = [equalities(&values), inner.terms()].concat();
                return self.mark(inner.rows.plan, terms);
            }
        }
        let (mut inner, values) = self.values(plan, JoinOn::KeysOnly, context)?;
        let mut matches = lit(false);
        if op == Operator::Eq {
            inner.rows.plan = self.share(inner.rows.plan)?;
            let terms = [equalities(&values), inner.terms()].concat();
            matches = self.mark(inner.rows.plan.clone(), terms)?;
        }
        let is_unknown = match (&operands[..], &values[..]) {
            ([operand], [value]) => {
                let mut calls = vec![count(lit(1_i64)), count(value.clone())];
                let bounds = deciding_bounds(op, value)?;
                calls.extend(bounds);
                let mut found = self.summarize(&inner, calls)?;
                let compare = |bound| binary_expr(operand.clone(), op, bound);
                matches = disjunction(found.drain(2..).map(compare)).unwrap_or(matches);
                let (rows, known) = (found[0].clone(), found[1].clone());
                let has_null = operand.clone().is_null().or(known.lt(rows.clone()));
                rows.gt(lit(0_i64)).and(has_null)
            }
            _ => self.may_equal(&inner, &operands, &values, equalities(&values))?,
        };
        let branches = vec![
            (matches, lit(true)),
            (is_unknown, lit(ScalarValue::Boolean(None))),
        ];
        Ok(build::case(branches, Some(lit(false))))
    }

    /// Whether NULLs leave it open if some row equals the operands. Only pairs with a NULL on one
    /// side are compared.
    fn may_equal(
        &mut self,
        inner: &Decorrelated,
        operands: &[Expr],
        values: &[Expr],
        equalities: Vec<Expr>,
    ) -> Result<Expr> {
        let has_null = |row: &[Expr]| disjunction(row.iter().cloned().map(Expr::is_null));
        let mut terms = inner.terms();
        terms.extend(conjunction(equalities).map(Expr::is_null));
        let columns = [values, &build::exprs(&inner.rows.keys)].concat();
        let distinct = |rows| build::aggregate(rows, columns.clone(), Vec::new());

        let incomplete = build::filter(inner.rows.plan.clone(), Vec::from_iter(has_null(values)))?;
        let by_inner_null = self.mark(distinct(incomplete)?, terms.clone())?;

        // As a key of the join, this skips the outer rows that have no NULL.
        let always = self.rewriter.new_column("always");
        let all = distinct(inner.rows.plan.clone())?;
        let all = build::extend(all, vec![build::named(lit(true), &always)])?;
        let outer_has_null = self.compute(has_null(operands).unwrap_or(lit(false)))?;
        terms.push(outer_has_null.eq(always.into()));
        Ok(by_inner_null.or(self.mark(all, terms)?))
    }
}

/// An aggregate of the first rows of a subquery that names no outer column.
fn aggregate_first_rows(plan: LogicalPlan, rows: usize, call: Expr) -> Result<Expr> {
    let first = LogicalPlanBuilder::new(plan)
        .limit(0, Some(rows))?
        .build()?;
    // With one name for all, DataFusion runs equal subqueries once.
    let calls = vec![call.alias("value")];
    let plan = build::aggregate(first, Vec::new(), calls)?;
    Ok(scalar_subquery(Arc::new(plan)))
}

/// The aggregates of which one passes a comparison if any value does. Equality needs a join.
fn deciding_bounds(op: Operator, value: &Expr) -> Result<Vec<Expr>> {
    let (least, greatest) = (min(value.clone()), max(value.clone()));
    Ok(match op {
        Operator::Eq => Vec::new(),
        Operator::NotEq => vec![least, greatest],
        Operator::Gt | Operator::GtEq => vec![least],
        Operator::Lt | Operator::LtEq => vec![greatest],
        _ => return refuse("ANY or ALL with this operator", "EXISTS"),
    })
}

fn gives_one_row_at_most(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Limit(limit) if matches!(first_rows(limit), Some(0 | 1)) => true,
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_) => plan.inputs().into_iter().all(gives_one_row_at_most),
        _ => false,
    }
}
