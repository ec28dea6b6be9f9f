//! Takes conditions apart, and puts them together.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use upfuse_syntax::visit_expressions;

/// The terms that AND joins in `condition`.
pub(super) fn terms(condition: &Expr) -> Vec<&Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![condition]);
    while let Some(term) = pending.pop() {
        match term {
            Expr::Nested(inner) => pending.push(inner),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => pending.extend([right.as_ref(), left]),
            _ => found.push(term),
        }
    }
    found
}

/// The two sides of an equality.
pub(super) fn sides(term: &Expr) -> Option<[&Expr; 2]> {
    match term {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } => Some([left, right]),
        _ => None,
    }
}

/// Whether `condition` may be tested early, on more rows and once more than the statement asks
/// for: it computes nothing that could fail, and gives the same answer each time.
pub(super) fn only_compares(condition: &Expr) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let other = visit_expressions(condition, |part| match part {
        Expr::BinaryOp {
            op: And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq,
            ..
        }
        | Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Value(_)
        | Expr::TypedString(_)
        | Expr::Nested(_)
        | Expr::Between { .. }
        | Expr::InList { .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    other.is_continue()
}

pub(super) fn equality(left: Expr, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::Eq,
        right: Box::new(right),
    }
}

pub(super) fn joined<'a>(
    terms: impl Iterator<Item = &'a Expr>,
    op: &BinaryOperator,
) -> Option<Expr> {
    terms.cloned().reduce(|left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: op.clone(),
        right: Box::new(right),
    })
}
