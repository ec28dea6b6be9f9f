//! Functions of text and bytes.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast;

use super::Typing;
use super::typing::Function;
use crate::sql::error::{Result, invalid, unsupported};
use crate::sql::functions::fill;
use crate::sql::parse::Dialect;

pub(super) const FUNCTIONS: &[Function] = &[
    (&["character_length"], 1..=1, text_or_list),
    (&["contains"], 2..=2, text_or_list),
];

pub(super) fn syntax(expr: ast::Expr, _: Dialect) -> Result<ast::Expr> {
    use ast::Expr;
    match expr {
        Expr::RLike {
            negated,
            expr,
            pattern,
            ..
        } => fill(
            if negated { "$1 !~ $2" } else { "$1 ~ $2" },
            vec![*expr, *pattern],
        ),
        Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => {
            Err(unsupported("LIKE ANY is not supported"))
        }
        other => Ok(other),
    }
}

/// These would otherwise turn a list into text, and measure or search that.
fn text_or_list(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let name = match (typing.type_of(&args[0])?.is_list(), name) {
        (true, "contains") => "array_has",
        (true, _) => "array_length",
        (false, _) => name,
    };
    typing.builtin(name, args)
}

/// `Expr::Like` and `Expr::SimilarTo`.
pub(super) fn like(_: &Typing, like: Expr) -> Result<Expr> {
    Ok(like)
}

/// `~`, `~~` and their relatives.
pub(super) fn matches(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    Ok(binary_expr(typing.text(left)?, op, typing.text(right)?))
}

/// `left || right`.
pub(super) fn join(typing: &Typing, left: Expr, right: Expr) -> Result<Expr> {
    let types = [typing.type_of(&left)?, typing.type_of(&right)?];
    let is_text = |found: &DataType| found.is_string() || found.is_binary();
    if typing.is_mysql() && (types.contains(&DataType::Boolean) || !types.iter().any(is_text)) {
        return Err(invalid("|| joins text here; write OR, or concat(a, b)"));
    }
    let to = match types.iter().all(DataType::is_binary) {
        true => DataType::Binary,
        false => DataType::Utf8View,
    };
    let (left, right) = (typing.convert(left, &to)?, typing.convert(right, &to)?);
    Ok(binary_expr(left, Operator::StringConcat, right))
}
