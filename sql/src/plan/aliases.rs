//! Lets WHERE, and later items of a select list, use the aliases of that list.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, Query, Select, SelectItem, VisitMut, VisitorMut, visit_expressions,
    visit_expressions_mut,
};
use upfuse_syntax::bound_depth;

use crate::error::{Result, invalid};
use crate::meaning::{declared_aggregate, quote_unit};

/// Aliases made of aliases can double in size at each step.
const MAX_COPIED_NODES: usize = 100_000;
const VOLATILE: &[&str] = &["rand", "random", "uuid", "gen_random_uuid"];

/// Replaces each use of an alias by its expression. A column of that name, for which `is_column`
/// is asked in lower case, comes first.
pub(super) fn substitute(select: &mut Select, is_column: impl Fn(&str) -> bool) -> Result<()> {
    let mut aliases = Aliases::default();
    for item in &mut select.projection {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(_)) => {}
            SelectItem::UnnamedExpr(expr) => aliases.apply(expr)?,
            SelectItem::ExprWithAlias { expr, alias } => {
                aliases.apply(expr)?;
                let name = alias.value.to_lowercase();
                if !is_column(&name)
                    && let Some(size) = copied_size(expr)
                {
                    aliases.known.entry(name).or_insert((expr.clone(), size));
                }
            }
            _ => {}
        }
    }
    select
        .selection
        .as_mut()
        .map_or(Ok(()), |condition| aliases.apply(condition))
}

/// The number of nodes, unless the expression must not be copied.
fn copied_size(expr: &Expr) -> Option<usize> {
    let mut size = 0;
    _ = visit_expressions(expr, |_| {
        size += 1;
        ControlFlow::<()>::Continue(())
    });
    (!is_volatile(expr)).then_some(size)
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
pub(super) fn visit_own(tree: &mut impl VisitMut, visit: impl FnMut(&mut Expr, bool)) {
    _ = VisitMut::visit(
        tree,
        &mut Own {
            visit,
            queries: 0,
            aggregates: 0,
        },
    );
}

struct Own<F> {
    visit: F,
    queries: usize,
    aggregates: usize,
}

impl<F: FnMut(&mut Expr, bool)> VisitorMut for Own<F> {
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

#[derive(Default)]
struct Aliases {
    known: HashMap<String, (Expr, usize)>,
    copied: usize,
}

impl Aliases {
    fn apply(&mut self, expr: &mut Expr) -> Result<()> {
        if self.known.is_empty() {
            return Ok(());
        }
        // `date_trunc(month, d)` does not mean an alias called month.
        _ = visit_expressions_mut(expr, |part| {
            if let Expr::Function(call) = part {
                quote_unit(call);
            }
            ControlFlow::<()>::Continue(())
        });
        visit_own(expr, |part, _| {
            if let Expr::Identifier(name) = part
                && let Some((meaning, size)) = self.known.get(&name.value.to_lowercase())
                && self.copied <= MAX_COPIED_NODES
            {
                self.copied += size;
                *part = Expr::Nested(Box::new(meaning.clone()));
            }
        });
        if self.copied > MAX_COPIED_NODES {
            return Err(invalid(format!(
                "the aliases of a select list expand past the limit of {MAX_COPIED_NODES} terms; use a subquery"
            )));
        }
        bound_depth(expr)
    }
}
