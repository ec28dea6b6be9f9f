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

use super::direct::Linked;
use super::outer_aggregates::misplaced;
use super::references::{holds_subquery, is_correlated};
use super::rows::{Link, Rows};
use super::steps::first_rows;
use super::{build, refuse};
use crate::functions;
use crate::meaning::subqueries::outer_aggregate;

/// Where an expression stands.
#[derive(Clone, Default)]
pub(super) struct Place {
    /// Whether NULL has the same effect as false.
    is_condition: bool,
    /// What must be true for a row to get here, outermost first.
    guards: Vec<Expr>,
    /// Whether a further guard could not be copied. Those behind it might fail without it.
    lacks_guard: bool,
}

impl Place {
    pub(super) fn condition() -> Self {
        Self::default().with_condition(true)
    }

    fn with_condition(&self, is_condition: bool) -> Self {
        Self {
            is_condition,
            ..self.clone()
        }
    }

    fn behind(&self, guard: Expr) -> Self {
        let mut place = self.clone();
        place.lacks_guard |= holds_subquery(&guard) || guard.is_volatile();
        place.guards.extend((!place.lacks_guard).then_some(guard));
        place
    }

    pub(super) fn is_guarded(&self) -> bool {
        !self.guards.is_empty()
    }

    /// `expr` for the rows that get here, and NULL for the others, on which it might fail.
    pub(super) fn guard(&self, expr: Expr) -> Expr {
        let guarded = |expr, guard: &Expr| build::case(vec![(guard.clone(), expr)], None);
        match expr {
            Expr::Column(_) => expr,
            _ => self.guards.iter().rev().fold(expr, guarded),
        }
    }

    pub(super) fn guard_link(&self, mut linked: Linked) -> Linked {
        for expr in linked.outer_keys.iter_mut().chain(&mut linked.conditions) {
            *expr = self.guard(std::mem::take(expr));
        }
        linked
    }
}

impl Rows<'_> {
    pub(super) fn replace(&mut self, expr: Expr, place: &Place) -> Result<Expr> {
        if !holds_subquery(&expr) {
            return Ok(expr);
        }
        let negate = |expr: Expr, is_negated| match is_negated {
            true => Expr::Not(Box::new(expr)),
            false => expr,
        };
        let below = |is_negated: bool| place.with_condition(place.is_condition && !is_negated);
        Ok(match expr {
            _ if outer_aggregate(&expr).is_some() => return misplaced(),
            Expr::ScalarSubquery(subquery) => self.scalar(&subquery.subquery, place)?,
            Expr::Exists(test) => {
                negate(self.exists(&test.subquery.subquery, place)?, test.negated)
            }
            Expr::InSubquery(test) => {
                let (plan, place) = (&test.subquery.subquery, below(test.negated));
                negate(
                    self.any(*test.expr, Operator::Eq, plan, &place)?,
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
                let left = self.replace(*binary.left, place)?;
                let right = self.replace(*binary.right, &place.behind(undecided))?;
                binary_expr(left, binary.op, right)
            }
            Expr::Alias(alias) => self.replace(*alias.expr, place)?,
            Expr::Case(case) => self.case(case, place)?,
            other => {
                let place = place.with_condition(false);
                let replace = |operand| self.replace(operand, &place).map(Transformed::yes);
                other.map_children(replace)?.data
            }
        })
    }

    fn case(&mut self, mut case: Case, place: &Place) -> Result<Expr> {
        let mut place = place.with_condition(false);
        let subject = case.expr.as_deref().cloned();
        let mut replace = |expr: &mut Expr, place: &Place| {
            self.replace(std::mem::take(expr), place)
                .map(|replaced| *expr = replaced)
        };
        if let Some(subject) = &mut case.expr {
            replace(subject, &place)?;
        }
        for (test, value) in &mut case.when_then_expr {
            let passes = match &subject {
                Some(subject) => subject.clone().eq(test.as_ref().clone()),
                None => test.as_ref().clone(),
            };
            replace(test, &place.with_condition(subject.is_none()))?;
            replace(value, &place.behind(passes.clone()))?;
            place = place.behind(passes.is_not_true());
        }
        if let Some(value) = &mut case.else_expr {
            replace(value, &place)?;
        }
        Ok(Expr::Case(case))
    }

    /// Links a subquery, and gives its columns names that the outer rows do not have.
    fn values(&self, plan: &LogicalPlan, link: Link, place: &Place) -> Result<(Linked, Vec<Expr>)> {
        let mut linked = self.link(plan, link, place)?;
        let own = build::columns(plan.schema());
        let names: Vec<_> = own.iter().map(|_| self.rewriter.fresh("value")).collect();
        let exprs = [
            build::all_named(own, &names),
            build::exprs(&linked.rows.carried()),
        ];
        linked.rows.plan = build::project(linked.rows.plan, exprs.concat())?;
        Ok((linked, build::exprs(&names)))
    }

    /// Joins aggregates of the rows for each outer row. They are NULL where there are none.
    fn summarize(&mut self, linked: &Linked, calls: Vec<Expr>) -> Result<Vec<Expr>> {
        let names: Vec<_> = calls.iter().map(|_| self.rewriter.fresh("value")).collect();
        let (plan, keys) = (linked.rows.plan.clone(), build::exprs(&linked.rows.keys));
        let kind = match keys.is_empty() {
            true => JoinType::Inner,
            false => JoinType::Left,
        };
        let summary = build::aggregate(plan, keys, build::all_named(calls, &names))?;
        self.join(kind, self.rewriter.rewrite(summary)?, linked.terms())?;
        Ok(build::exprs(&names))
    }

    /// Several rows are gathered in a list, so that only an outer row that uses it fails.
    fn scalar(&mut self, plan: &LogicalPlan, place: &Place) -> Result<Expr> {
        let only = |list| functions::only_item().call(vec![list]);
        if !is_correlated(plan)? {
            let plan = self.rewriter.rewrite(plan.clone())?;
            if gives_one_row_at_most(&plan) {
                return Ok(scalar_subquery(Arc::new(plan)));
            }
            let value = build::columns(plan.schema()).remove(0);
            return once(plan, 2, array_agg(value)).map(only);
        }
        if let Some(mut values) = self.aggregates(plan, place)? {
            return Ok(values.remove(0));
        }
        let (linked, mut values) = self.values(plan, Link::KeysOnly, place)?;
        if gives_one_row_at_most(plan) {
            let terms = linked.terms();
            self.join(JoinType::Left, linked.rows.plan, terms)?;
            return Ok(values.remove(0));
        }
        let list = array_agg(values.remove(0));
        Ok(only(self.summarize(&linked, vec![list])?.remove(0)))
    }

    /// The columns of a subquery that aggregates all its rows, if only equalities link it.
    fn aggregates(&mut self, plan: &LogicalPlan, place: &Place) -> Result<Option<Vec<Expr>>> {
        if let Some((exprs, input)) = build::as_projection(plan) {
            if exprs.iter().any(holds_subquery) {
                return Ok(None);
            }
            let Some(values) = self.aggregates(input, place)? else {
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
        let linked = self.rewriter.link_directly(input)?;
        let Some(linked) = linked.filter(|linked| linked.conditions.is_empty()) else {
            return Ok(None);
        };
        let key: Option<Column> = linked.rows.keys.first().cloned();
        let values = self.summarize(&place.guard_link(linked), calls.clone())?;
        let filled = values
            .into_iter()
            .zip(calls)
            .map(|(value, call)| match &key {
                Some(key) => self.rewriter.or_empty(value, key, call, input),
                None => Ok(value),
            });
        filled.collect::<Result<_>>().map(Some)
    }

    fn exists(&mut self, mut plan: &LogicalPlan, place: &Place) -> Result<Expr> {
        // These steps give a row if they get one.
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
            let found = once(self.rewriter.rewrite(plan.clone())?, 1, count(lit(1_i64)))?;
            return Ok(found.gt(lit(0_i64)));
        }
        let linked = self.link(plan, Link::AnyCondition, place)?;
        let terms = linked.terms();
        // A join without a column on one side has nothing to name its mark after.
        let found = build::named(lit(true), &self.rewriter.fresh("found"));
        let columns = [build::exprs(&linked.rows.carried()), vec![found]].concat();
        self.mark(build::project(linked.rows.plan, columns)?, terms)
    }

    /// `operand op ANY (plan)`: true if some row makes it true, or else NULL if one makes it NULL.
    fn any(
        &mut self,
        operand: Expr,
        op: Operator,
        plan: &LogicalPlan,
        place: &Place,
    ) -> Result<Expr> {
        let fields = plan.schema().fields();
        let members = match operand {
            Expr::ScalarFunction(row) if fields.len() > 1 => row.args,
            single => vec![single],
        };
        let mut meets_nulls = fields.iter().any(|field| field.is_nullable());
        let mut operands = Vec::new();
        for member in members {
            let member = self.replace(member, &place.with_condition(false))?;
            meets_nulls |= member.nullable(self.schema())?;
            operands.push(self.compute(place.guard(member))?);
        }
        let equalities = |values: &[Expr]| {
            let pairs = operands.iter().cloned().zip(values.iter().cloned());
            Vec::from_iter(pairs.map(|(operand, value)| operand.eq(value)))
        };
        if op == Operator::Eq && (place.is_condition || !meets_nulls) {
            let (linked, values) = self.values(plan, Link::AnyCondition, place)?;
            // An outer column may have become nullable since it was planned, as by ROLLUP.
            let mut own = linked.rows.plan.schema().fields().iter().take(values.len());
            if place.is_condition || own.all(|field| !field.is_nullable()) {
                let terms = [equalities(&values), linked.terms()].concat();
                return self.mark(linked.rows.plan, terms);
            }
        }
        let (mut linked, values) = self.values(plan, Link::KeysOnly, place)?;
        let mut matches = lit(false);
        if op == Operator::Eq {
            linked.rows.plan = self.share(linked.rows.plan)?;
            let terms = [equalities(&values), linked.terms()].concat();
            matches = self.mark(linked.rows.plan.clone(), terms)?;
        }
        let is_unknown = match (&operands[..], &values[..]) {
            ([operand], [value]) => {
                let mut calls = vec![count(lit(1_i64)), count(value.clone())];
                let bounds = deciding_bounds(op, value)?;
                calls.extend(bounds);
                let mut found = self.summarize(&linked, calls)?;
                let compare = |bound| binary_expr(operand.clone(), op, bound);
                matches = disjunction(found.drain(2..).map(compare)).unwrap_or(matches);
                let (rows, known) = (found[0].clone(), found[1].clone());
                let has_null = operand.clone().is_null().or(known.lt(rows.clone()));
                rows.gt(lit(0_i64)).and(has_null)
            }
            _ => self.may_equal(&linked, &operands, &values, equalities(&values))?,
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
        linked: &Linked,
        operands: &[Expr],
        values: &[Expr],
        equalities: Vec<Expr>,
    ) -> Result<Expr> {
        let has_null = |row: &[Expr]| disjunction(row.iter().cloned().map(Expr::is_null));
        let mut terms = linked.terms();
        terms.extend(conjunction(equalities).map(Expr::is_null));
        let columns = [values, &build::exprs(&linked.rows.keys)].concat();
        let distinct = |rows| build::aggregate(rows, columns.clone(), Vec::new());

        let incomplete = build::filter(linked.rows.plan.clone(), Vec::from_iter(has_null(values)))?;
        let by_theirs = self.mark(distinct(incomplete)?, terms.clone())?;

        // As a key of the join, this spares the outer rows that have no NULL.
        let always = self.rewriter.fresh("always");
        let all = distinct(linked.rows.plan.clone())?;
        let all = build::extend(all, vec![build::named(lit(true), &always)])?;
        let ours = self.compute(has_null(operands).unwrap_or(lit(false)))?;
        terms.push(ours.eq(always.into()));
        Ok(by_theirs.or(self.mark(all, terms)?))
    }
}

/// An aggregate of the first rows of a subquery that names no outer column.
fn once(plan: LogicalPlan, rows: usize, call: Expr) -> Result<Expr> {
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
