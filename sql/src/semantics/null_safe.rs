//! Reads `a = b OR (a IS NULL AND b IS NULL)` as `a IS NOT DISTINCT FROM b`, which can be the key of a join.
//!
//! Where only one side is NULL, the first is NULL and the second false. So this holds only for the
//! terms of WHERE and ON, which keep a row for neither.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::comparison::compare;
use super::{Typing, json};

pub(super) fn in_terms(typing: &Typing, condition: &mut Expr) {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return;
    };
    if *op == Operator::And {
        in_terms(typing, left);
        in_terms(typing, right);
    } else if *op == Operator::Or
        && let Some(equality) = of(typing, left, right).or_else(|| of(typing, right, left))
    {
        *condition = equality;
    }
}

fn of(typing: &Typing, equality: &Expr, both_null: &Expr) -> Option<Expr> {
    let [Expr::IsNull(first), Expr::IsNull(second)] = split_conjunction(both_null)[..] else {
        return None;
    };
    // JSON has a null of its own.
    if both_null.is_volatile() || json::is_json(typing, first) || json::is_json(typing, second) {
        return None;
    }
    [(first, second), (second, first)]
        .into_iter()
        .find_map(|(left, right)| {
            let with = |op| compare(typing, Expr::clone(left), op, Expr::clone(right)).ok();
            // A row is never NULL, though its members may be.
            let is_same = matches!(equality, Expr::BinaryExpr(both) if both.op == Operator::Eq)
                && !typing.type_of(left).ok()?.is_nested()
                && with(Operator::Eq)? == *equality;
            is_same.then(|| with(Operator::IsNotDistinctFrom))?
        })
}
