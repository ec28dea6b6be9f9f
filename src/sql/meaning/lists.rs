//! Arrays and maps.

use datafusion::logical_expr::{Expr, Operator};

use super::Typing;
use super::typing::Function;
use crate::sql::error::Result;

pub(super) const FUNCTIONS: &[Function] = &[(&["make_array"], 0..=usize::MAX, array)];

fn array(typing: &Typing, name: &str, mut items: Vec<Expr>) -> Result<Expr> {
    typing.unify(&mut items)?;
    typing.builtin(name, items)
}

/// `||`, `@>` and `<@`, with an array on at least one side.
pub(super) fn operator(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let are_lists = (
        typing.type_of(&left)?.is_list(),
        typing.type_of(&right)?.is_list(),
    );
    match (op, are_lists) {
        (Operator::AtArrow, _) => typing.builtin("array_has_all", vec![left, right]),
        (Operator::ArrowAt, _) => typing.builtin("array_has_all", vec![right, left]),
        (_, (true, true)) => typing.builtin("array_concat", vec![left, right]),
        (_, (true, false)) => typing.builtin("array_append", vec![left, right]),
        _ => typing.builtin("array_prepend", vec![left, right]),
    }
}
