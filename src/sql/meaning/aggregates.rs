//! Aggregate functions.

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::AggregateFunction;

use super::Typing;
use crate::sql::error::Result;

pub(super) fn plan(typing: &Typing, mut call: AggregateFunction) -> Result<Expr> {
    if let ("sum", [value]) = (call.func.name(), &call.params.args[..]) {
        let found = match typing.type_of(value)? {
            found if found.is_signed_integer() => arrow::datatypes::DataType::Int64,
            found => found,
        };
        if let Some(exact) = crate::sql::functions::exact_sum(&found) {
            call.params.args = vec![typing.convert(value.clone(), &found)?];
            call.func = exact;
        }
    }
    Ok(Expr::AggregateFunction(call))
}
