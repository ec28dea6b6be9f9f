//! Computes a grouping once where a plan has it several times, as when a WITH query is read twice.
//!
//! It runs after filters have moved down. Readers that ask for different rows thus keep their own
//! plans, each of which does only its part of the work.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{
    LogicalPlan, MaterializedCte, MaterializedCteId, MaterializedCtePlan, MaterializedCteScan,
};

use crate::error::check_cancel;
use crate::scan::StoredTable;

const NAME: &str = "grouping";
/// Comparing is quadratic.
const MAX_GROUPINGS: usize = 128;

pub(super) fn of_plan(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    while let Some(shared) = first_repeated(&plan)? {
        check_cancel()?;
        let id = MaterializedCteId::next();
        let read = MaterializedCteScan::new(id, NAME, shared.schema().clone());
        let readers = plan.transform_down_with_subqueries(|step| {
            Ok(match is_same(&step, &shared)? {
                true => Transformed::yes(LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(
                    read.clone(),
                ))),
                false => Transformed::no(step),
            })
        })?;
        let with = MaterializedCte::try_new(id, NAME, Arc::new(shared), Arc::new(readers.data))?;
        plan = LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with));
    }
    Ok(plan)
}

/// Outer groupings come before those inside them.
fn first_repeated(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let (mut groupings, mut subqueries) = (Vec::new(), Vec::new());
    plan.apply_with_subqueries(|step| {
        match step {
            LogicalPlan::Aggregate(_) if groupings.len() < MAX_GROUPINGS => {
                groupings.push(step.clone());
            }
            // DataFusion runs equal subqueries once.
            LogicalPlan::Subquery(own) if subqueries.contains(own) => {
                return Ok(TreeNodeRecursion::Jump);
            }
            LogicalPlan::Subquery(own) if subqueries.len() < MAX_GROUPINGS => {
                subqueries.push(own.clone());
            }
            LogicalPlan::RecursiveQuery(_) => return Ok(TreeNodeRecursion::Jump),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for (position, grouping) in groupings.iter().enumerate() {
        for other in &groupings[position + 1..] {
            if is_same(grouping, other)? {
                return Ok(Some(grouping.clone()));
            }
        }
    }
    Ok(None)
}

/// Plans are equal if their tables have the same names, which may be those of other snapshots.
fn is_same(one: &LogicalPlan, other: &LogicalPlan) -> Result<bool> {
    if one != other {
        return Ok(false);
    }
    let (Some(ones), Some(others)) = (sources(one)?, sources(other)?) else {
        return Ok(false);
    };
    Ok(ones.iter().zip(&others).all(|(one, other)| {
        let tables = one.downcast_ref::<StoredTable>().zip(other.downcast_ref());
        tables.is_some_and(|(one, other)| one.has_rows_of(other))
    }))
}

type Source = Arc<dyn datafusion::catalog::TableProvider>;

/// The tables that a plan reads. `None` if it may give other rows each time, or reads a buffer or
/// a subquery, which may not have been computed when the first reader starts.
fn sources(plan: &LogicalPlan) -> Result<Option<Vec<Source>>> {
    let (mut sources, mut is_closed) = (Vec::new(), true);
    plan.apply_with_subqueries(|step| {
        match step {
            LogicalPlan::TableScan(scan) => sources.push(source_as_provider(&scan.source)?),
            LogicalPlan::MaterializedCte(_) | LogicalPlan::Subquery(_) => is_closed = false,
            _ => {}
        }
        step.apply_expressions(|expr| {
            is_closed &= !expr.is_volatile();
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(is_closed.then_some(sources))
}
