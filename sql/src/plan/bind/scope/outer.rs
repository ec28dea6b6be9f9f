//! What the names in a subquery mean, if they are those of the queries around it.

use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, SelectItem};

use super::{Column, Scope, quoted};
use crate::error::{Result, invalid};
use crate::plan::bind::expr_tree::{
    has_subquery, is_aggregate, is_volatile, visit_outside_subqueries,
};
use crate::scan::is_hidden_column;

/// What must stand for a bare name, if DataFusion would not find its meaning. It would look past
/// an ambiguous name into the outer query, and knows neither USING nor outer aliases.
pub(in crate::plan::bind) fn resolve(scopes: &[Scope], name: &str) -> Result<Option<Expr>> {
    // One table has no such names, and may have thousands to search.
    if matches!(scopes, [only] if only.relations < 2) {
        return Ok(None);
    }
    for (level, scope) in scopes.iter().enumerate().rev() {
        let output = scope.outputs.iter().find(|(output, _)| output == name);
        let (outer, inner) = (&scopes[..level], &scopes[level + 1..]);
        let is_meant = |column: &&Column| column.name == name && column.is_in_wildcard();
        let value = match (scope.columns.iter().filter(is_meant).count(), output) {
            _ if scope.is_invisible => continue,
            (_, Some(_)) if scope.in_order_by => break,
            (0, _) if scope.has_unknown => break,
            (0, None) => continue,
            (0, Some(_)) if inner.is_empty() || outer.iter().any(|outer| outer.has(name)) => break,
            (0, Some((_, value))) => value.clone(),
            // Inside LATERAL, DataFusion takes the tables beside it and the outer query for one level.
            (1, _) if !inner.is_empty() && outer.iter().any(|outer| outer.has(name)) => {
                scope.columns.iter().find(is_meant).map(Column::value)
            }
            (1, _) => scope.shared(name),
            _ if outer.iter().any(|outer| outer.has(name)) => {
                return Err(invalid(format!(
                    "{name} is ambiguous; write its table before it"
                )));
            }
            _ => break,
        };
        let is_shadowed = |own: &Column| inner.iter().any(|inner| inner.has_table(&own.qualifier));
        return Ok(value.filter(|_| !scope.columns.iter().any(is_shadowed)));
    }
    Ok(None)
}

/// DataFusion reads `p.a` as a field of the column `p` only if that is not an outer one.
pub(in crate::plan::bind) fn split_outer_field(scopes: &[Scope], expr: &mut Expr) {
    let (Expr::CompoundIdentifier(parts), [outer @ .., own]) = (&mut *expr, scopes) else {
        return;
    };
    let [first, second, ..] = &parts[..] else {
        return;
    };
    let (first, second) = (first.value.to_lowercase(), second.value.to_lowercase());
    let is_table = |name: &str| scopes.iter().any(|scope| scope.has_table(name));
    // It would take `t.a` for a field of an inner column `t` too. A longer name fits only the table.
    if parts.len() == 2
        && !own.has_table(&first)
        && is_table(&first)
        && scopes.iter().any(|scope| scope.has(&first))
        && (outer.iter().flat_map(|scope| &scope.columns))
            .any(|column| column.qualifier == first && column.name == second)
    {
        return parts.insert(0, quoted("\u{1f}outer"));
    }
    let column_parts = match is_table(&first) {
        true if parts.len() > 2 && !own.has_table(&first) => 2,
        false if !is_table(&second) && outer.iter().any(|scope| scope.has(&first)) => 1,
        _ => return,
    };
    let fields = parts.split_off(column_parts).into_iter();
    let column = match &parts[..] {
        [name] => Expr::Identifier(name.clone()),
        _ => Expr::CompoundIdentifier(parts.clone()),
    };
    *expr = Expr::CompoundFieldAccess {
        root: Box::new(Expr::Nested(Box::new(column))),
        access_chain: fields.map(Expr::Identifier).map(AccessExpr::Dot).collect(),
    };
}

impl Scope {
    fn has_table(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.qualifier == name)
    }

    pub(in crate::plan::bind) fn record_outputs(&mut self, items: &[SelectItem]) {
        let outputs = items.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias {
                expr: Expr::Identifier(name),
                alias,
            } if name.value == alias.value => None,
            SelectItem::ExprWithAlias { expr, alias } => Some((alias, self.qualified(expr))),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => Some((parts.last()?, None)),
            _ => None,
        });
        self.outputs = outputs
            .map(|(name, value)| (name.value.to_lowercase(), value))
            .collect();
    }

    /// A copy of `expr` that means the same inside a subquery, if there is one.
    fn qualified(&self, expr: &Expr) -> Option<Expr> {
        let (mut copy, mut is_same) = (expr.clone(), !has_subquery(expr) && !is_volatile(expr));
        visit_outside_subqueries(&mut copy, |part, _| {
            is_same &=
                !is_aggregate(part) && !matches!(part, Expr::Function(call) if call.over.is_some());
            if let Expr::Identifier(name) = part {
                match self.find(&name.value.to_lowercase(), 0..self.width()) {
                    Ok(position) => *part = self.columns[position].value(),
                    Err(_) => is_same = false,
                }
            }
        });
        is_same.then(|| Expr::Nested(Box::new(copy)))
    }

    /// DataFusion would not call a column of an outer query by its name.
    pub(in crate::plan::bind) fn name_outer_columns(&self, items: &mut [SelectItem]) {
        for item in items.iter_mut().filter(|_| !self.has_unknown) {
            let SelectItem::UnnamedExpr(expr) = item else {
                continue;
            };
            let (table, name) = match expr {
                Expr::Identifier(name) => (None, &*name),
                Expr::CompoundIdentifier(parts) if parts.len() == 2 => (Some(&parts[0]), &parts[1]),
                _ => continue,
            };
            let is_own = |column: &Column| {
                column.name == name.value.to_lowercase()
                    && table.is_none_or(|table| column.qualifier == table.value.to_lowercase())
            };
            if !self.columns.iter().any(is_own) && !is_hidden_column(&name.value) {
                let (alias, expr) = (quoted(&name.value), expr.clone());
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
    }
}
