//! Runs DataFusion's filters, projections and aggregates of all rows with [`vectorized`] expressions.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, stream};

use super::{Batches, Execution, Plan, batches_of};
use crate::batches::batch_of;
use crate::runtime::QueryLimits;
use crate::vectorized;

type Expr = Arc<dyn PhysicalExpr>;

fn expressions(node: &Plan) -> Vec<Expr> {
    if let Some(filter) = node.downcast_ref::<FilterExec>() {
        return vec![filter.predicate().clone()];
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        return (projection.expr().iter().map(|item| item.expr.clone())).collect();
    }
    let totals = node.downcast_ref::<AggregateExec>().filter(|totals| {
        totals.group_expr().is_true_no_grouping()
            && totals.mode().input_mode() == AggregateInputMode::Raw
            && (totals.aggr_expr().iter())
                .all(|call| call.order_bys().is_empty() && !call.is_reversed())
    });
    let calls = totals.into_iter().flat_map(AggregateExec::aggr_expr);
    calls.flat_map(|call| call.expressions()).collect()
}

fn rewritten(expr: &Expr, node: &Plan) -> Result<Expr> {
    vectorized::rewrite(expr.clone(), &node.children()[0].schema())
}

pub(super) fn replaces(node: &Plan, limits: &QueryLimits) -> bool {
    let changes = |expr: &Expr| rewritten(expr, node).is_ok_and(|new| !Arc::ptr_eq(&new, expr));
    limits.has_shortcuts && expressions(node).iter().any(changes)
}

pub(super) fn execute(node: &Plan, execution: Execution) -> Result<Batches> {
    let exprs = expressions(node);
    let exprs = exprs.iter().map(|expr| rewritten(expr, node));
    let mut exprs = exprs.collect::<Result<Vec<_>>>()?;
    if let Some(filter) = node.downcast_ref::<FilterExec>() {
        let filter = FilterExecBuilder::from(filter).with_predicate(exprs.remove(0));
        return run(Arc::new(filter.build()?), &execution);
    }
    if let Some(totals) = node.downcast_ref::<AggregateExec>() {
        let calls = totals.aggr_expr().iter().map(|call| {
            let args = exprs.drain(..call.expressions().len()).collect();
            match call.with_new_expressions(args, Vec::new()) {
                Some(call) => Ok(Arc::new(call)),
                None => internal_err!("{} takes no other arguments", call.name()),
            }
        });
        let totals = AggregateExec::try_new(
            *totals.mode(),
            totals.group_expr().clone(),
            calls.collect::<Result<_>>()?,
            totals.filter_expr().to_vec(),
            totals.input().clone(),
            totals.input_schema(),
        )?;
        return run(Arc::new(totals), &execution);
    }
    let (schema, compute) = (node.schema(), execution.timing.elapsed_compute().clone());
    let input = node.children()[0].execute(execution.partition, execution.task)?;
    let projected = input.map(move |batch| {
        let (batch, _timer) = (batch?, compute.timer());
        let column = |expr: &Expr| expr.evaluate(&batch)?.into_array_of_size(batch.num_rows());
        let columns = exprs.iter().map(column).collect::<Result<_>>()?;
        Ok(batch_of(schema.clone(), columns, batch.num_rows())?)
    });
    Ok(batches_of(node.schema(), projected))
}

/// EXPLAIN ANALYZE does not see `changed`, so its time is passed on.
fn run(changed: Plan, execution: &Execution) -> Result<Batches> {
    let batches = changed.execute(execution.partition, execution.task.clone())?;
    let (schema, compute) = (changed.schema(), execution.timing.elapsed_compute().clone());
    let at_end = stream::poll_fn(move |_| {
        let nanos = changed.metrics().and_then(|own| own.elapsed_compute());
        compute.add_duration(Duration::from_nanos(nanos.unwrap_or(0) as u64));
        Poll::Ready(None)
    });
    Ok(batches_of(schema, batches.chain(at_end)))
}
