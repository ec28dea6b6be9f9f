//! Integer arithmetic that reports overflow. DataFusion's wraps around.

use arrow::array::{ArrayRef, Datum, Scalar as Single};
use arrow::compute::kernels::numeric;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, ScalarFunctionArgs};

use super::scalar::Scalar;
use crate::sql::error::Result;

const PREFIX: &str = "checked";

/// `left op right` for two integers of one type, where `op` is `+`, `-` or `*`.
///
/// A chain becomes one call, with its operators in the function's name: DataFusion takes cubic
/// time to plan nested calls.
pub(crate) fn checked(left: Expr, op: Operator, right: Expr) -> Expr {
    let (name, mut args) = match left {
        Expr::ScalarFunction(call) if call.name().starts_with(PREFIX) => {
            (format!("{}{op}", call.name()), call.args)
        }
        first => (format!("{PREFIX}{op}"), vec![first]),
    };
    args.push(right);
    let operators = name[PREFIX.len()..].to_owned();
    let body = move |call: &ScalarFunctionArgs| {
        let mut total = call.args[0].clone();
        for (operator, operand) in operators.chars().zip(&call.args[1..]) {
            let is_single = [&total, operand]
                .iter()
                .all(|value| matches!(value, ColumnarValue::Scalar(_)));
            let left = if is_single {
                Box::new(total.to_array(call.number_rows)?)
            } else {
                datum(&total)?
            };
            let kernel = match operator {
                '+' => numeric::add,
                '-' => numeric::sub,
                _ => numeric::mul,
            };
            total = ColumnarValue::Array(kernel(left.as_ref(), datum(operand)?.as_ref())?);
        }
        Ok(total)
    };
    Scalar::new(&name, 2..=usize::MAX, |types| types[0].clone(), body)
        .shared()
        .call(args)
}

fn datum(value: &ColumnarValue) -> Result<Box<dyn Datum>> {
    Ok(match value {
        ColumnarValue::Array(array) => Box::new(ArrayRef::clone(array)),
        ColumnarValue::Scalar(single) => Box::new(Single::new(single.to_array()?)),
    })
}
