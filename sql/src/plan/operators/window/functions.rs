//! Chooses how each window function is evaluated over a large partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{PartitionEvaluator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::Plan;
use super::places::Place;
use super::ranks::Rank;
use super::totals::Total;
use crate::batches::batch_of;

/// `nth_value` with a larger position is not worth asking for its direction.
const MAX_PROBED_POSITION: i64 = 1 << 16;

pub(super) struct Function {
    pub expr: Arc<dyn WindowExpr>,
    pub method: Method,
    /// The columns of the input that it reads.
    columns: Vec<usize>,
}

pub(super) enum Method {
    /// As the rows arrive, holding only those of the frame.
    Streamed,
    /// The flag says whether rows leave the frame.
    Aggregate(Box<AggregateFunctionExpr>, bool),
    /// The value at a position in the frame, which counts from its end if it is negative.
    Nth(i64),
    Place(Place),
    /// As the rows arrive, holding none.
    Rank(Rank),
    Total(Total),
    /// With all of its columns in memory.
    Whole,
}

/// Whether all rows are read before the first comes out. If not, a LIMIT may end an endless input.
pub(super) fn waits_for_input(input: &Plan) -> Result<bool> {
    input.exists(|node| Ok(node.is::<SortExec>() || node.is::<AggregateExec>()))
}

impl Function {
    /// If the input `is_complete`, nothing is lost by waiting for the end of a partition.
    pub(super) fn new(
        expr: Arc<dyn WindowExpr>,
        is_complete: bool,
        has_shortcuts: bool,
    ) -> Result<Self> {
        let parts = expr.all_expressions();
        let parts = parts.args.iter().chain(&parts.order_by_exprs);
        let columns = parts.flat_map(collect_columns).map(|column| column.index());
        let can_stream = expr.uses_bounded_memory();
        let method = match from_spool(expr.as_ref())? {
            Some(Method::Aggregate(function, slides))
                if has_shortcuts
                    && is_complete
                    && let Some(total) = Total::of(&function, slides) =>
            {
                Method::Total(total)
            }
            None if has_shortcuts && let Some(rank) = rank_of(expr.as_ref()) => Method::Rank(rank),
            Some(method) if !can_stream || holds_much(expr.as_ref(), &method, is_complete) => {
                method
            }
            _ if can_stream => Method::Streamed,
            _ => Method::Whole,
        };
        Ok(Self {
            columns: columns.collect(),
            method,
            expr,
        })
    }

    pub(super) fn is_streamed(&self) -> bool {
        matches!(self.method, Method::Streamed | Method::Rank(_))
    }

    /// `rows`, with nothing in the columns that it does not read.
    pub(super) fn needed(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let nothing: ArrayRef = Arc::new(NullArray::new(rows.num_rows()));
        let unread = Arc::new(Field::new("", DataType::Null, true));
        let all = rows.schema_ref().fields().iter().zip(rows.columns());
        let (fields, columns): (Vec<_>, Vec<_>) = (all.enumerate())
            .map(|(at, (field, column))| match self.columns.contains(&at) {
                true => (field.clone(), column.clone()),
                false => (unread.clone(), nothing.clone()),
            })
            .unzip();
        let schema = Arc::new(Schema::new(fields));
        Ok(batch_of(schema, columns, rows.num_rows())?)
    }
}

fn rank_of(expr: &dyn WindowExpr) -> Option<Rank> {
    let standard = expr.as_any().downcast_ref::<StandardWindowExpr>()?;
    let call = standard.get_standard_func_expr().as_any();
    match call.downcast_ref::<WindowUDFExpr>()?.fun().name() {
        "row_number" => Some(Rank::Row),
        "rank" => Some(Rank::WithGaps),
        "dense_rank" => Some(Rank::Dense),
        _ => None,
    }
}

/// A stream would hold all peers of a row, and not count the values that DISTINCT has seen.
fn holds_much(expr: &dyn WindowExpr, method: &Method, is_complete: bool) -> bool {
    let has_peers = expr.get_window_frame().units != WindowFrameUnits::Rows;
    let is_distinct = matches!(method, Method::Aggregate(function, _) if function.is_distinct());
    // Without ORDER BY, all rows are peers.
    has_peers && expr.order_by().is_empty() || is_complete && (has_peers || is_distinct)
}

/// How it can be evaluated by reading ahead in a partition, without holding its rows.
fn from_spool(expr: &dyn WindowExpr) -> Result<Option<Method>> {
    let frame = expr.get_window_frame();
    let has_no_distance =
        |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
    let is_counted = frame.units == WindowFrameUnits::Rows
        || has_no_distance(&frame.start_bound) && has_no_distance(&frame.end_bound);
    let any = expr.as_any();
    let aggregate = |function: &AggregateFunctionExpr, slides| {
        is_counted.then(|| Method::Aggregate(Box::new(function.clone()), slides))
    };
    if let Some(plain) = any.downcast_ref::<PlainAggregateWindowExpr>() {
        return Ok(aggregate(plain.get_aggregate_expr(), false));
    }
    if let Some(sliding) = any.downcast_ref::<SlidingAggregateWindowExpr>() {
        return Ok(aggregate(sliding.get_aggregate_expr(), true));
    }
    let Some(standard) = any.downcast_ref::<StandardWindowExpr>() else {
        return Ok(None);
    };
    let call = standard.get_standard_func_expr();
    let Some(function) = call.as_any().downcast_ref::<WindowUDFExpr>() else {
        return Ok(None);
    };
    let constant = |at: usize| match function.args().get(at)?.downcast_ref::<Literal>()?.value() {
        ScalarValue::Int64(value) => *value,
        _ => None,
    };
    let distance = match function.fun().name() {
        "percent_rank" => return Ok(Some(Method::Place(Place::PercentRank))),
        "cume_dist" => return Ok(Some(Method::Place(Place::CumulativeDistribution))),
        "ntile" => return Ok(constant(0).map(|tiles| Method::Place(Place::Tile(tiles as u64)))),
        "first_value" | "last_value" => Some(1),
        "nth_value" => constant(1).map(i64::abs),
        _ => None,
    };
    match distance.filter(|distance| is_counted && *distance <= MAX_PROBED_POSITION) {
        Some(distance) => Ok(position(call.create_evaluator()?, distance)?.map(Method::Nth)),
        None => Ok(None),
    }
}

/// DataFusion may have reversed the function, and does not tell, nor whether it ignores NULLs. So
/// it is tried on numbers. `None` if it ignores NULLs.
fn position(mut evaluator: Box<dyn PartitionEvaluator>, distance: i64) -> Result<Option<i64>> {
    let positions = (1..=distance).chain(-distance..0).map(Some);
    let padded = [None].into_iter().chain(positions).chain([None]);
    let values: [ArrayRef; 1] = [Arc::new(padded.collect::<Int64Array>())];
    let rows = values[0].len();
    let found = evaluator.evaluate(&values, &(1..rows - 1))?;
    let ignores_nulls = evaluator.evaluate(&values, &(0..rows))? == found;
    Ok(match found {
        ScalarValue::Int64(position) if !ignores_nulls => position,
        _ => None,
    })
}
