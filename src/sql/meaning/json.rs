//! JSON values.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, CastKind, JsonPathElem};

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
        Expr::Cast {
            kind,
            expr,
            data_type,
            format: None,
        } if functions::is_json(&data_type) => match kind {
            CastKind::TryCast | CastKind::SafeCast => call("try_parse_json", vec![*expr]),
            _ => call("parse_json", vec![*expr]),
        },
        Expr::TypedString(typed) if functions::is_json(&typed.data_type) => {
            call("parse_json", vec![Expr::Value(typed.value)])
        }
        Expr::JsonAccess { value, path } => path.path.into_iter().fold(*value, |value, step| {
            let key = match step {
                JsonPathElem::Dot { key, .. } => text(key),
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => key,
            };
            call("json_get", vec![value, key])
        }),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::Arrow => call("json_get", vec![*left, *right]),
            BinaryOperator::LongArrow => call("json_get_text", vec![*left, *right]),
            _ => Expr::BinaryOp { left, op, right },
        },
        other => other,
    })
}

/// Prepares values that are compared with each other, sorted, or computed with.
pub(super) fn operands(_: &Typing, _: &mut [Expr]) -> Result<()> {
    Ok(())
}

/// A cast of JSON, or `None` if `value` is something else.
pub(super) fn cast(
    typing: &Typing,
    value: &Expr,
    to: &DataType,
    is_try: bool,
) -> Result<Option<Expr>> {
    // `v['name']::STRING` is the text without its quotes.
    match value {
        Expr::ScalarFunction(call) if call.name() == "json_get" => {
            let text = functions::json_step(true).call(call.args.clone());
            typing.cast_or_try(text, to, is_try).map(Some)
        }
        _ => Ok(None),
    }
}
