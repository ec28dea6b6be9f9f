//! Runs a subquery for each distinct value of the outer columns that it names.
//!
//! These values are joined in below the lowest operator that needs them. Each has a key that is never
//! NULL, so plain equality finds the rows for an outer row, even one that holds NULLs.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan, MaterializedCtePlan};

use super::operators::{KeyedPlan, no_rows};
use super::pull_up::{Decorrelated, has_grouping_sets};
use super::references::{self, is_correlated};
use super::shared_plan::SharedPlan;
use super::{Rewriter, build, refuse};
use crate::functions;

pub(super) struct Domain<'a> {
    pub rewriter: &'a Rewriter,
    pub outer: Vec<Column>,
    /// The values of the outer columns, and then the key, if there is one.
    pub values: SharedPlan,
}

impl Rewriter {
    pub(super) fn decorrelate_by_domain(
        &self,
        plan: &LogicalPlan,
        rows: LogicalPlan,
    ) -> Result<Decorrelated> {
        let outer = references::of_plan(plan)?;
        let mut columns = build::exprs(&outer);
        let key = functions::row_key().call(columns.clone());
        columns.push(build::named(key.clone(), &self.new_column("key")));
        let values = build::project(rows, columns)?;
        let columns = build::columns(values.schema());
        let domain = Domain {
            rewriter: self,
            outer,
            values: SharedPlan::new(build::aggregate(values, columns, Vec::new())?)?,
        };
        Ok(Decorrelated::new(domain.run(plan)?, vec![key]))
    }
}

impl Domain<'_> {
    pub(super) fn run(self, plan: &LogicalPlan) -> Result<KeyedPlan> {
        let mut rows = self.push(plan)?;
        rows.plan = self.values.define(rows.plan)?;
        Ok(rows)
    }

    /// The domain under names of its own, as both sides of a join may hold it.
    pub(super) fn read(&self) -> Result<KeyedPlan> {
        let plan = self.values.read();
        let columns = build::columns(plan.schema());
        let mut names: Vec<_> = columns
            .iter()
            .map(|_| self.rewriter.new_column("outer"))
            .collect();
        let plan = build::project(plan, build::all_named(columns, &names))?;
        let keys = names.split_off(self.outer.len());
        Ok(KeyedPlan::new(plan, keys, names))
    }

    /// Pushes the join with the domain down through `node`.
    pub(super) fn push(&self, node: &LogicalPlan) -> Result<KeyedPlan> {
        if !is_correlated(node)? {
            let mut rows = self.read()?;
            if !is_one_row(node) {
                rows.plan = build::join(node.clone(), JoinType::Inner, rows.plan, Vec::new())?;
            }
            return Ok(rows);
        }
        match (node, &node.inputs()[..]) {
            (LogicalPlan::Join(join), _) => self.join(node, join),
            (LogicalPlan::Union(_), inputs) => {
                let parts = inputs.iter().map(|input| {
                    let rows = self.push(input)?;
                    Ok((rows, input.schema().columns()))
                });
                union(parts.collect::<Result<_>>()?, node.schema().columns())
            }
            (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.is_empty() => {
                self.one_group(node, aggregate)
            }
            (LogicalPlan::Aggregate(aggregate), _) if has_grouping_sets(&aggregate.group_expr) => {
                self.grouping_sets(node, aggregate)
            }
            (LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with)), _)
                if !is_correlated(with.body())? =>
            {
                let mut rows = self.push(with.continuation())?;
                let with = with.with_new_inputs(with.body().clone(), Arc::new(rows.plan));
                rows.plan = LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with));
                Ok(rows)
            }
            (LogicalPlan::RecursiveQuery(query), _) => self.recursive(query),
            (LogicalPlan::TableScan(scan), _) => self.work_table_scan(scan),
            (_, [input]) => self
                .rewriter
                .keyed_operator(node, self.push(input)?, &self.outer),
            (LogicalPlan::AsOfJoin(_), _) => {
                refuse("an outer column in an ASOF join", "ORDER BY with LIMIT 1")
            }
            _ => refuse(
                "an outer column in a WITH query that has LIMIT and is read twice",
                "a derived table",
            ),
        }
    }

    /// Without GROUP BY there is a result for every outer value, even if it has no rows.
    fn one_group(&self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<KeyedPlan> {
        let input = self.push(&aggregate.input)?;
        let (input_plan, names) = (input.plan.clone(), input.renaming(&self.outer));
        let found = self.rewriter.keyed_operator(node, input, &self.outer)?;
        let mut all = self.read()?;
        let (own, mut exprs) = (node.schema().columns(), Vec::new());
        for (call, column) in aggregate.aggr_expr.iter().zip(&own) {
            let call = references::bind(call.clone(), &names, &node.inputs())?;
            let (value, key) = (column.clone().into(), &found.keys[0]);
            let value = self.rewriter.or_empty(value, key, &call, &input_plan)?;
            exprs.push(build::named(value, column));
        }
        exprs.extend(build::exprs(&all.carried()));
        let same = same_key(&all, &found);
        let joined = build::join(all.plan, JoinType::Left, found.plan, same)?;
        all.plan = build::project(joined, exprs)?;
        Ok(all)
    }

    /// The empty set of a ROLLUP also gives a result for an outer value without rows.
    fn grouping_sets(&self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<KeyedPlan> {
        let mut input = self.push(&aggregate.input)?;
        let shared = SharedPlan::new(self.rewriter.rewrite(input.plan)?)?;
        input.plan = shared.read();

        let mut missing = self.read()?;
        let same = same_key(&missing, &input);
        let unmatched = build::join(missing.plan, JoinType::LeftAnti, shared.read(), same)?;
        let names = input.renaming(&self.outer);
        let exprs = build::map_exprs(node, |expr| references::bind(expr, &names, &node.inputs()))?;
        let empty = node.with_new_exprs(exprs, vec![no_rows(&input.plan).as_ref().clone()])?;
        missing.plan = build::join(empty, JoinType::Inner, unmatched, Vec::new())?;

        let found = self.rewriter.keyed_operator(node, input, &self.outer)?;
        // A later rule takes this column away.
        let mut own = node.schema().columns();
        own.retain(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
        let mut rows = union(vec![(found, own.clone()), (missing, own.clone())], own)?;
        rows.plan = shared.define(rows.plan)?;
        Ok(rows)
    }

    /// A side needs the domain if it names outer columns, or if its rows stay without a match.
    fn join(&self, node: &LogicalPlan, join: &Join) -> Result<KeyedPlan> {
        use JoinType::*;
        let is_lateral = references::is_lateral(node);
        let (on_left, on_right) = (is_correlated(&join.left)?, is_correlated(&join.right)?);
        let (on_left, on_right) = match join.join_type {
            Inner | Left | LeftSemi | LeftAnti | LeftMark if is_lateral => (true, false),
            Inner => (on_left || !on_right, on_right),
            Left | LeftSemi | LeftAnti | LeftMark => (true, on_right),
            Right | RightSemi | RightAnti | RightMark => (on_left, true),
            Full => (true, true),
        };
        let side = |plan: &LogicalPlan, needs_domain| match needs_domain {
            true => self.push(plan),
            false => Ok(KeyedPlan::new(plan.clone(), Vec::new(), Vec::new())),
        };
        let (left, mut right) = (side(&join.left, on_left)?, side(&join.right, on_right)?);
        if is_lateral && !on_right {
            // It stays lateral, and finds the outer values on its left.
            let names = references::visible(&left.renaming(&self.outer), &[&join.left]);
            right.plan = references::rename(right.plan, &names)?;
        }
        let is_right = matches!(join.join_type, Right | RightSemi | RightAnti | RightMark);
        let kept = if is_right || !on_left { &right } else { &left };
        let mut terms = same_key(&left, &right);
        if let Some(condition) = join.filter.clone() {
            let names = kept.renaming(&self.outer);
            terms.push(references::bind(condition, &names, &node.inputs())?);
        }
        let joined = Join::try_new(
            Arc::new(left.plan.clone()),
            Arc::new(right.plan.clone()),
            join.on.clone(),
            conjunction(terms),
            join.join_type,
            join.join_constraint,
            join.null_equality,
            join.null_aware,
        );
        let joined = LogicalPlan::Join(joined?);
        if join.join_type != Full {
            return Ok(KeyedPlan::new(
                joined,
                kept.keys.clone(),
                kept.values.clone(),
            ));
        }
        let mut rows = self.read()?;
        let is_unmatched = Expr::from(left.keys[0].clone()).is_null();
        let either = |(left, right): (Column, Column)| {
            build::case(
                vec![(is_unmatched.clone(), right.into())],
                Some(left.into()),
            )
        };
        let carried = left.carried().into_iter().zip(right.carried()).map(either);
        let carried = build::all_named(carried.collect(), &rows.carried());
        rows.plan = build::extend(joined, carried)?;
        Ok(rows)
    }
}

/// What a SELECT without FROM reads.
pub(super) fn is_one_row(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::EmptyRelation(empty)
        if empty.produce_one_row && empty.schema.fields().is_empty())
}

fn same_key(left: &KeyedPlan, right: &KeyedPlan) -> Vec<Expr> {
    let pairs = build::exprs(&left.keys).into_iter().zip(&right.keys);
    pairs
        .map(|(left, right)| left.eq(right.clone().into()))
        .collect()
}

/// UNION ALL of the given columns of each part, which are then called `own`.
fn union(parts: Vec<(KeyedPlan, Vec<Column>)>, own: Vec<Column>) -> Result<KeyedPlan> {
    let (keys, values) = (parts[0].0.keys.clone(), parts[0].0.values.clone());
    let inputs = parts.into_iter().map(|(rows, columns)| {
        let columns = build::exprs(&[columns, rows.carried()].concat());
        build::project(rows.plan, columns)
    });
    let names = [&own[..], &keys, &values].concat();
    let plan = build::union(inputs.collect::<Result<_>>()?, &names)?;
    Ok(KeyedPlan::new(plan, keys, values))
}
