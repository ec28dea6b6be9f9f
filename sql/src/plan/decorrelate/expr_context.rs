//! What the expression around a subquery says about the outer rows that reach it.

use datafusion::logical_expr::Expr;

use super::build;
use super::pull_up::Decorrelated;
use super::references::holds_subquery;

#[derive(Clone, Default)]
pub(super) struct ExprContext {
    /// Whether NULL has the same effect as false.
    pub is_condition: bool,
    /// What must be true for a row to get here, outermost first.
    guards: Vec<Expr>,
    /// Whether a further guard could not be copied. The later ones are then left out, as they
    /// might fail without it.
    lacks_guard: bool,
}

impl ExprContext {
    pub(super) fn condition() -> Self {
        Self::default().with_condition(true)
    }

    pub(super) fn with_condition(&self, is_condition: bool) -> Self {
        Self {
            is_condition,
            ..self.clone()
        }
    }

    /// For an expression that is evaluated only where `guard` is true.
    pub(super) fn behind(&self, guard: Expr) -> Self {
        let mut context = self.clone();
        context.lacks_guard |= holds_subquery(&guard) || guard.is_volatile();
        context
            .guards
            .extend((!context.lacks_guard).then_some(guard));
        context
    }

    pub(super) fn is_guarded(&self) -> bool {
        !self.guards.is_empty()
    }

    /// `expr` for the rows that get here, and NULL for the others, on which it might fail.
    pub(super) fn guard(&self, expr: Expr) -> Expr {
        let guarded = |expr, guard: &Expr| build::case(vec![(guard.clone(), expr)], None);
        match expr {
            Expr::Column(_) => expr,
            _ => self.guards.iter().rev().fold(expr, guarded),
        }
    }

    pub(super) fn guard_join(&self, mut inner: Decorrelated) -> Decorrelated {
        for expr in inner.outer_keys.iter_mut().chain(&mut inner.conditions) {
            *expr = self.guard(std::mem::take(expr));
        }
        inner
    }
}
