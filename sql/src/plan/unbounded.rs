//! Finds queries that never end, which those over a random table do unless they have a LIMIT.

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, LogicalPlan};

use crate::error::{Failure, Result, invalid};
use crate::scan::RandomTable;

pub(super) fn unbounded_error() -> Failure {
    invalid("a table with ENGINE = RANDOM never ends; read it as (SELECT * FROM t LIMIT 1000)")
}

/// Whether rows keep coming for ever. It is an error if an operator would wait for the last one.
pub(super) fn is_unbounded(plan: &LogicalPlan) -> Result<bool> {
    let mut any_input = false;
    for input in plan.inputs() {
        any_input |= is_unbounded(input)?;
    }
    match plan {
        LogicalPlan::TableScan(scan) => Ok(source_as_provider(&scan.source)?.is::<RandomTable>()),
        LogicalPlan::Limit(limit) if limit.fetch.is_some() => Ok(false),
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(Distinct::On(_))
            if any_input =>
        {
            Err(unbounded_error())
        }
        _ => Ok(any_input),
    }
}
