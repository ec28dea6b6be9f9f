//! Converts the arguments of a function to text, bytes or integers.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::Typing;
use crate::error::Result;
use crate::functions::bytes;

/// Converts each argument by its letter in `kinds`, whose last letter repeats: `t` for text, `b`
/// for text or bytes, and `i` for an integer.
pub(super) fn arguments(
    typing: &Typing,
    name: &str,
    kinds: &str,
    args: Vec<Expr>,
) -> Result<Vec<Expr>> {
    let types = typing.types_of(&args)?;
    if types.iter().any(DataType::is_nested) {
        return Err(typing.misfit(name, &args));
    }
    let convert = |((arg, found), kind): ((Expr, DataType), char)| match kind {
        'i' => typing.integer(arg),
        'b' if found.is_binary() => Ok(arg),
        _ => typing.text(arg),
    };
    let args = args.into_iter().zip(types).zip(letters(kinds));
    args.map(convert).collect()
}

fn letters(kinds: &str) -> impl Iterator<Item = char> {
    kinds
        .chars()
        .chain(kinds.chars().last().into_iter().cycle())
}

/// Plans a function of text. If any argument is bytes, it works on bytes and gives bytes for text.
pub(super) fn on_text(
    typing: &Typing,
    name: &str,
    kinds: &str,
    args: Vec<Expr>,
    plan: impl FnOnce(Vec<Expr>) -> Result<Expr>,
) -> Result<Expr> {
    let args = arguments(typing, name, &kinds.replace('t', "b"), args)?;
    if !typing.types_of(&args)?.iter().any(DataType::is_binary) {
        return plan(args);
    }
    let spread = |(arg, kind)| match kind {
        't' => bytes::as_characters().call(vec![arg]),
        _ => arg,
    };
    let result = plan(args.into_iter().zip(letters(kinds)).map(spread).collect())?;
    Ok(match typing.type_of(&result)?.is_string() {
        true => bytes::from_characters().call(vec![result]),
        false => result,
    })
}

pub(super) fn constant_integer(typing: &Typing, value: &Expr) -> Option<i64> {
    i64::try_from(typing.constant(value)?).ok()
}
