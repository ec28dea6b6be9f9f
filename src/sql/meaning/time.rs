//! Dates, times and intervals.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Interval, Value};

use super::Typing;
use super::syntax::text;
use super::typing::Function;
use crate::sql::error::Result;
use crate::sql::functions::{self, call};
use crate::sql::parse::Dialect;

pub(super) const FUNCTIONS: &[Function] = &[];

pub(super) fn syntax(expr: ast::Expr, _: Dialect) -> Result<ast::Expr> {
    use ast::Expr;
    Ok(match expr {
        Expr::Interval(interval) => self::interval(interval),
        Expr::BinaryOp {
            mut left,
            op: op @ (BinaryOperator::Plus | BinaryOperator::Minus),
            right,
        } => {
            if matches!(*right, Expr::Interval(_)) {
                *left = functions::as_time(*left);
            }
            Expr::BinaryOp { left, op, right }
        }
        other => other,
    })
}

/// DataFusion takes only a literal count, and in a window frame only a quoted one.
fn interval(mut interval: Interval) -> ast::Expr {
    match (interval.value.as_ref(), &interval.leading_field) {
        (ast::Expr::Value(literal), _) => {
            if let Value::Number(digits, _) = &literal.value {
                *interval.value = text(digits);
            }
        }
        (ast::Expr::BinaryOp { .. }, _) | (_, None) => {}
        (_, Some(unit)) => {
            return call("to_interval", vec![text(unit.to_string()), *interval.value]);
        }
    }
    ast::Expr::Interval(interval)
}

/// `+`, `-`, `*`, `/`, `DIV` or `%`, with a date, time or interval on at least one side.
pub(super) fn arithmetic(_: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    Ok(binary_expr(left, op, right))
}

/// `-value`, for a date, time or interval.
pub(super) fn negate(_: &Typing, value: Expr) -> Result<Expr> {
    Ok(-value)
}

/// An explicit cast between two different types, of which at least one is temporal.
pub(super) fn cast(typing: &Typing, value: Expr, to: &DataType, is_try: bool) -> Result<Expr> {
    let from = typing.type_of(&value)?;
    Ok(match (&from, to) {
        (_, DataType::Timestamp(..)) if from.is_numeric() => {
            functions::to_timestamp(typing.zone).call(vec![value])
        }
        (_, DataType::Utf8View) => functions::printed().call(vec![value]),
        _ if is_try => datafusion::logical_expr::try_cast(value, to.clone()),
        _ => datafusion::logical_expr::cast(value, to.clone()),
    })
}

/// The same for an implicit conversion, which is exact or fails. Neither type is a number.
pub(super) fn convert(typing: &Typing, value: Expr, to: &DataType) -> Result<Expr> {
    cast(typing, value, to, false)
}
