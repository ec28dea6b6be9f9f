//! A condition that is too long for the optimizer, as a function.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};
use datafusion::physical_expr::PhysicalExpr;

use super::scalar::Scalar;
use crate::batches::batch_of;
use crate::error::check_cancel;

struct Source(Expr);

/// The condition, if `function` is one. Its columns are named by the positions of the arguments.
pub(crate) fn condition_of(function: &ScalarUDF) -> Option<&Expr> {
    Scalar::details::<Source>(function).map(|source| &source.0)
}

/// `compiled` is `source` over `columns`, which are the arguments.
pub(crate) fn compiled_condition(
    name: &str,
    source: Expr,
    compiled: Arc<dyn PhysicalExpr>,
    columns: SchemaRef,
) -> Arc<ScalarUDF> {
    /// So few that even the longest condition soon checks for cancellation.
    const STEP_ROWS: usize = 2048;
    let body = move |call: &ScalarFunctionArgs| {
        let rows = call.number_rows;
        let args = call.args.iter().map(|arg| arg.to_array(rows));
        let batch = batch_of(columns.clone(), args.collect::<Result<_, _>>()?, rows)?;
        let mut answers = arrow::array::BooleanBuilder::with_capacity(rows);
        for start in (0..rows).step_by(STEP_ROWS) {
            check_cancel()?;
            let some = batch.slice(start, STEP_ROWS.min(rows - start));
            let values = compiled.evaluate(&some)?.into_array(some.num_rows())?;
            answers.append_array(arrow::array::as_boolean_array(&values));
        }
        Ok(ColumnarValue::Array(Arc::new(answers.finish())))
    };
    let function = Scalar::new(name, 0..=usize::MAX, |_| DataType::Boolean, body);
    function.with_details(Source(source)).shared()
}
