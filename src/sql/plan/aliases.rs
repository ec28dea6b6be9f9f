//! Lets WHERE, and later items of a select list, use the aliases of that list.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Select, SelectItem, visit_expressions, visit_expressions_mut,
};

use super::expression::has_subquery;
use crate::sql::error::{Result, invalid};
use crate::sql::functions;
use crate::sql::parse::bound_depth;

/// Aliases made of aliases can double in size at each step.
const MAX_COPIED_NODES: usize = 100_000;
/// A copy of these would have another value.
const VOLATILE: &[&str] = &["rand", "random", "uuid", "gen_random_uuid", "unnest"];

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
    let stopped = visit_expressions(expr, |part| {
        size += 1;
        match part {
            Expr::Function(call)
                if VOLATILE.contains(&call.name.to_string().to_lowercase().as_str()) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    });
    (stopped.is_continue() && !has_subquery(expr)).then_some(size)
}

#[derive(Default)]
struct Aliases {
    known: HashMap<String, (Expr, usize)>,
    copied: usize,
}

impl Aliases {
    fn apply(&mut self, expr: &mut Expr) -> Result<()> {
        // Inside a subquery, the name may be one of its own columns.
        if self.known.is_empty() || has_subquery(expr) {
            return Ok(());
        }
        // `date_trunc(month, d)` does not mean an alias called month.
        _ = visit_expressions_mut(expr, |part| {
            if let Expr::Function(call) = part {
                functions::quote_unit(call);
            }
            ControlFlow::<()>::Continue(())
        });
        let stopped = visit_expressions_mut(expr, |part| {
            if let Expr::Identifier(name) = part
                && let Some((meaning, size)) = self.known.get(&name.value.to_lowercase())
            {
                self.copied += size;
                *part = Expr::Nested(Box::new(meaning.clone()));
            }
            if self.copied > MAX_COPIED_NODES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        if stopped.is_break() {
            return Err(invalid(format!(
                "the aliases of a select list expand past the limit of {MAX_COPIED_NODES} terms; use a subquery"
            )));
        }
        bound_depth(expr)
    }
}
