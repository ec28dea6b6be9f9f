//! Integer arithmetic that reports overflow. DataFusion's wraps around.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF};

use super::scalar::Scalar;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

/// The function to use for `op` on two integers of one type.
pub(crate) fn checked(op: Operator) -> Option<Arc<ScalarUDF>> {
    let (name, kernel): (_, Kernel) = match op {
        Operator::Plus => ("add", numeric::add),
        Operator::Minus => ("subtract", numeric::sub),
        Operator::Multiply => ("multiply", numeric::mul),
        _ => return None,
    };
    let body = move |call: &ScalarFunctionArgs| {
        let values = match (&call.args[0], &call.args[1]) {
            (ColumnarValue::Array(left), ColumnarValue::Scalar(right)) => {
                kernel(left, &right.to_scalar()?)
            }
            (ColumnarValue::Scalar(left), ColumnarValue::Array(right)) => {
                kernel(&left.to_scalar()?, right)
            }
            (left, right) => kernel(
                &left.to_array(call.number_rows)?,
                &right.to_array(call.number_rows)?,
            ),
        };
        Ok(ColumnarValue::Array(values?))
    };
    Some(Scalar::new(name, 2..=2, |types| types[0].clone(), body).shared())
}
