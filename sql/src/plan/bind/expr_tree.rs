//! Questions about parsed expressions, and a visitor that stays out of subqueries.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, Query, VisitMut, VisitorMut,
};
use upfuse_syntax::{visit_expressions, walk_mut};

use crate::semantics::declared_aggregate;

const VOLATILE: &[&str] = &["rand", "random", "uuid", "gen_random_uuid"];

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

pub(super) fn is_volatile_call(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if VOLATILE.contains(&function_name(call).as_str()))
}

/// Whether a copy of `expr` would have another value.
pub(super) fn is_volatile(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::Function(call) if function_name(call) == "unnest" => ControlFlow::Break(()),
        _ if is_volatile_call(part) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// Whether `expr` has one value for all rows.
pub(super) fn is_constant(expr: &Expr) -> bool {
    let varies = visit_expressions(expr, |part| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        Expr::Function(call) if call.over.is_some() || is_aggregate(part) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    varies.is_continue() && !is_volatile(expr) && !has_subquery(expr)
}

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none()
        && declared_aggregate(&function_name(call)).is_some())
}

fn function_name(call: &Function) -> String {
    let name = call.name.0.last().and_then(|part| part.as_ident());
    name.map_or(String::new(), |name| name.value.to_lowercase())
}

/// Visits expressions bottom-up, and says whether each is inside an aggregate. It leaves out
/// subqueries, in which a name may be one of their own columns.
pub(super) fn visit_outside_subqueries(
    tree: &mut impl VisitMut,
    visit: impl FnMut(&mut Expr, bool),
) {
    _ = walk_mut(
        tree,
        &mut OutsideSubqueries {
            visit,
            queries: 0,
            aggregates: 0,
        },
    );
}

struct OutsideSubqueries<F> {
    visit: F,
    queries: usize,
    aggregates: usize,
}

impl<F: FnMut(&mut Expr, bool)> VisitorMut for OutsideSubqueries<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.aggregates += usize::from(is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.aggregates -= usize::from(is_aggregate(expr));
        if self.queries == 0 {
            (self.visit)(expr, self.aggregates > 0);
        }
        ControlFlow::Continue(())
    }
}
