//! Orders joins by cost, and chooses the side that each collects. It runs once, after DataFusion's
//! rules have moved filters down and dropped unused columns.
//!
//! 1. [`graph`] takes a tree of joins apart into relations and conditions.
//! 2. [`sizes`] estimates the rows of any set of those relations.
//! 3. [`search`] finds a cheap tree.
//! 4. [`assemble`] makes a plan of it, in which the left side of each join is the one to collect.

mod assemble;
mod graph;
mod search;
mod sizes;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, MaterializedCteId, MaterializedCtePlan};

use self::graph::Graph;
use self::sizes::Sizes;
use super::estimate::{Estimate, of_scan};
use crate::error::check_cancel;

/// Relations of a graph, a bit for each.
type Set = u64;

fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        first
    })
}

fn is_within(inner: Set, outer: Set) -> bool {
    inner & !outer == 0
}

pub(super) fn of_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_join = false;
    plan.apply_with_subqueries(|step| {
        has_join |= matches!(step, LogicalPlan::Join(_));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !has_join {
        return Ok(plan);
    }
    let mut orderer = Orderer::default();
    let plan = plan.transform_up_with_subqueries(|step| match step {
        LogicalPlan::Subquery(mut subquery) => {
            subquery.subquery = Arc::new(orderer.order(&subquery.subquery, false)?);
            Ok(Transformed::yes(LogicalPlan::Subquery(subquery)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    orderer.order(&plan.data, false)
}

/// Whether a step reads all of its input before it gives a row. DISTINCT stops at a LIMIT.
fn reads_all(step: &LogicalPlan) -> bool {
    match step {
        LogicalPlan::Aggregate(grouping) => !grouping.aggr_expr.is_empty(),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

fn is_limit(step: &LogicalPlan) -> bool {
    matches!(step, LogicalPlan::Limit(limit) if limit.fetch.is_some())
}

/// Whether a LIMIT may stop the inputs of `step`, given whether one may stop `step`.
fn limits_inputs(step: &LogicalPlan, is_limited: bool) -> bool {
    is_limit(step) || is_limited && !reads_all(step)
}

/// Whether the joins that start at `plan` may be put in another order. A recursion that only a LIMIT
/// ends must not be collected, so joins with one stay as they are written.
fn may_reorder(plan: &LogicalPlan, is_limited: bool) -> bool {
    fn may_not_end(step: &LogicalPlan) -> bool {
        matches!(step, LogicalPlan::RecursiveQuery(_))
            || !is_limit(step) && !reads_all(step) && step.inputs().into_iter().any(may_not_end)
    }
    graph::is_root(plan) && !(is_limited && may_not_end(plan))
}

#[derive(Default)]
struct Orderer {
    buffers: HashMap<MaterializedCteId, Estimate>,
}

impl Orderer {
    /// For a plan that is below no join, so that nothing needs its size.
    fn order(&mut self, plan: &LogicalPlan, is_limited: bool) -> Result<LogicalPlan> {
        if may_reorder(plan, is_limited) {
            return Ok(self.joins(plan, false)?.0);
        }
        if let LogicalPlan::MaterializedCte(_) = plan {
            return Ok(self.estimated(plan, is_limited)?.0);
        }
        let is_limited = limits_inputs(plan, is_limited);
        let order = |input| self.order(&input, is_limited).map(Transformed::yes);
        Ok(plan.clone().map_children(order)?.data)
    }

    fn estimated(
        &mut self,
        plan: &LogicalPlan,
        is_limited: bool,
    ) -> Result<(LogicalPlan, Estimate)> {
        match plan {
            LogicalPlan::TableScan(scan) => return Ok((plan.clone(), of_scan(scan, None)?)),
            LogicalPlan::Filter(filter) if let LogicalPlan::TableScan(scan) = &*filter.input => {
                return Ok((plan.clone(), of_scan(scan, Some(&filter.predicate))?));
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan))
                if let Some(known) = self.buffers.get(&scan.id) =>
            {
                return Ok((plan.clone(), known.clone()));
            }
            _ if may_reorder(plan, is_limited) => return self.joins(plan, true),
            _ => {}
        }
        let mut inputs = Vec::new();
        let ordered = plan.clone().map_children(|input| {
            let (input, estimate) = self.estimated(&input, limits_inputs(plan, is_limited))?;
            if let LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with)) = plan
                && inputs.is_empty()
            {
                let mut read = estimate.clone();
                read.cost = read.rows;
                self.buffers.insert(with.id, read);
            }
            inputs.push(estimate);
            Ok(Transformed::yes(input))
        })?;
        Ok((ordered.data, Estimate::of_step(plan, inputs)))
    }

    fn joins(&mut self, plan: &LogicalPlan, needs_size: bool) -> Result<(LogicalPlan, Estimate)> {
        check_cancel()?;
        let graph = Graph::new(plan, &mut |relation| self.estimated(relation, false))?;
        // Which of two relations is smaller shows without a look at their keys.
        let sizes = Sizes::new(&graph, needs_size || graph.relations.len() > 2);
        let tree = search::cheapest(&graph, &sizes)?;
        let ordered = assemble::plan_of(&graph, &tree, plan.schema())?;
        let columns = graph
            .outputs
            .iter()
            .map(|column| match graph.values(column) {
                Some(values) => values.clone().among(tree.rows),
                None => super::estimate::Values::unknown(2.0),
            });
        let estimate = Estimate {
            rows: tree.rows,
            cost: tree.cost,
            columns: columns.collect(),
        };
        Ok((ordered, estimate))
    }
}
