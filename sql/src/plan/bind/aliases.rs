//! Lets WHERE, and later items of a select list, use the aliases of that list.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem};
use upfuse_syntax::{bound_depth, visit_expressions, visit_expressions_mut};

use super::expr_tree::{is_volatile, visit_outside_subqueries};
use crate::error::{Result, invalid};
use crate::semantics::quote_unit;

/// Aliases made of aliases can double in size at each step.
const MAX_COPIED_NODES: usize = 100_000;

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
        visit_outside_subqueries(expr, |part, _| {
            if let Expr::Identifier(name) = part
                && let Some((aliased, size)) = self.known.get(&name.value.to_lowercase())
                && self.copied <= MAX_COPIED_NODES
            {
                self.copied += size;
                *part = Expr::Nested(Box::new(aliased.clone()));
            }
        });
        if self.copied > MAX_COPIED_NODES {
            return Err(invalid(format!(
                "the aliases of a select list expand past the limit of {MAX_COPIED_NODES} terms; use a subquery"
            )));
        }
        Ok(bound_depth(expr)?)
    }
}
