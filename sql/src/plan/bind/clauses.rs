//! What names mean in HAVING and ORDER BY, where MySQL and DuckDB differ from DataFusion, and the
//! forms of grouping that it plans otherwise. These clauses have been bound already.
//!
//! If an alias has the name of a column, the name alone in ORDER BY is the alias. Elsewhere it is
//! the column, unless the query groups its rows and that column has no single value there.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr,
};
use upfuse_syntax as parse;

use super::expr_tree::{binary, is_aggregate, is_constant, is_volatile, visit_outside_subqueries};
use super::scope::Scope;
use super::{Binder, derived_tables};
use crate::error::{Result, invalid};

fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        _ => None,
    }
}

/// The aliases that stand for something other than the column of their name.
fn aliases(select: &Select) -> HashMap<String, Expr> {
    let aliased = select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias }
            if column_name(expr) != Some(alias.value.as_str()) =>
        {
            Some((alias.value.clone(), expr.clone()))
        }
        _ => None,
    });
    aliased.collect()
}

/// The columns among the keys, if the query groups its rows.
fn grouped_columns(select: &mut Select) -> Option<Vec<String>> {
    let mut aggregates = false;
    let mut note = |part: &mut Expr, _| aggregates |= is_aggregate(part);
    visit_outside_subqueries(&mut select.projection, &mut note);
    visit_outside_subqueries(&mut select.having, &mut note);
    let keys = match &select.group_by {
        GroupByExpr::Expressions(keys, _) if keys.is_empty() && !aggregates => return None,
        GroupByExpr::Expressions(keys, _) => &keys[..],
        GroupByExpr::All(_) => &[],
    };
    let keys = keys.iter().flat_map(|key| match key {
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
            sets.iter().flatten().collect()
        }
        plain => vec![plain],
    });
    // A key may also be the position or the alias of a selected column.
    let selected = |key: &Expr| {
        let mut items = (1_usize..).zip(&select.projection);
        items.find_map(|(position, item)| match (key, item) {
            (Expr::Identifier(name), SelectItem::ExprWithAlias { expr, alias }) => {
                (name.value == alias.value).then_some(expr)
            }
            (
                Expr::Value(number),
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. },
            ) => (number.to_string() == position.to_string()).then_some(expr),
            _ => None,
        })
    };
    let names = keys.flat_map(|key| [column_name(key), selected(key).and_then(column_name)]);
    Some(names.flatten().map(str::to_owned).collect())
}

fn add_condition(clause: &mut Option<Expr>, condition: Expr) {
    *clause = Some(match clause.take() {
        Some(given) => binary(given, BinaryOperator::And, condition),
        None => condition,
    });
}

pub(super) fn grouping(
    select: &mut Select,
    is_column: impl Fn(&str) -> bool,
    is_mysql: bool,
) -> Result<()> {
    having(select, &is_column, is_mysql)?;
    let aliases = aliases(select);
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else {
        return Ok(());
    };
    for key in keys.iter_mut() {
        if matches!(key, Expr::Tuple(members) if members.is_empty()) {
            *key = Expr::GroupingSets(vec![Vec::new()]);
        }
        // DataFusion would take any integer constant for a position. All constants group alike.
        let value = match &*key {
            Expr::Value(_) | Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) => None,
            Expr::Identifier(name) if !is_column(&name.value) => aliases.get(&name.value),
            other => Some(other),
        };
        if value.is_some_and(is_constant) {
            *key = parse::string_literal("");
        }
    }
    // MySQL gives no total of no rows.
    if is_mysql && keys.iter().any(|key| matches!(key, Expr::Rollup(_))) {
        add_condition(&mut select.having, parse::expression("count(1) > 0")?);
    }
    Ok(())
}

/// To MySQL, HAVING in a query without groups is a WHERE that prefers aliases.
fn having(select: &mut Select, is_column: impl Fn(&str) -> bool, is_mysql: bool) -> Result<()> {
    if select.having.is_none() {
        return Ok(());
    }
    let (aliases, keys) = (aliases(select), grouped_columns(select));
    let mut is_copied = true;
    visit_outside_subqueries(&mut select.having, |part, in_aggregate| {
        if let Expr::Identifier(name) = part
            && let Some(aliased) = aliases.get(&name.value)
            && (keys.as_ref()).is_none_or(|keys| {
                is_column(&name.value) && !in_aggregate && !keys.contains(&name.value)
            })
        {
            match is_volatile(aliased) {
                true => is_copied = false,
                false => *part = Expr::Nested(Box::new(aliased.clone())),
            }
        }
    });
    if let Some(condition) = select.having.take_if(|_| keys.is_none()) {
        if !is_mysql || !is_copied {
            return Err(invalid(
                "HAVING needs GROUP BY or an aggregate function; use WHERE, over a subquery if need be",
            ));
        }
        add_condition(&mut select.selection, condition);
    }
    Ok(())
}

impl Binder<'_> {
    /// DataFusion cannot hold an alias and the column that it shadows at once. So if ORDER BY needs
    /// the column, the alias has another name until the rows are sorted.
    pub(super) fn sort_by_shadowed_columns(
        &mut self,
        query: &mut Query,
        scope: &Scope,
    ) -> Result<()> {
        let (SetExpr::Select(select), Some(order_by)) = (query.body.as_mut(), &mut query.order_by)
        else {
            return Ok(());
        };
        let (aliases, mut shadowing) = (aliases(select), HashSet::new());
        visit_order(select, order_by, |part, name, is_alias| {
            if !is_alias && aliases.contains_key(&name) && scope.has(&name) {
                if let (Expr::Identifier(_), Some(value)) = (&*part, scope.shared(&name)) {
                    *part = value;
                }
                shadowing.insert(name);
            }
        });
        // The result's columns lose what makes their names unique.
        let is_result =
            self.queries.is_empty() && self.scopes.is_empty() && self.planner.view_depth == 0;
        let columns = self.last_columns.clone().filter(|_| !is_result);
        if shadowing.is_empty() || !is_result && columns.is_none() {
            return Ok(());
        }
        let mut renamed = HashMap::new();
        for item in &mut select.projection {
            let SelectItem::ExprWithAlias { alias, .. } = item else {
                continue;
            };
            let name = alias.value.clone();
            if shadowing.contains(&name) {
                alias.value = self.names.spelling(&name);
                self.names.alias(std::slice::from_mut(item), &shadowing);
                if let SelectItem::ExprWithAlias { alias, .. } = item {
                    alias.value = alias.value.to_lowercase();
                    renamed.insert(name, alias.clone());
                }
            }
        }
        visit_order(select, order_by, |part, name, is_alias| {
            if let Some(alias) = renamed.get(&name).filter(|_| is_alias) {
                *part = Expr::Identifier(alias.clone());
            }
        });
        columns.map_or(Ok(()), |columns| {
            derived_tables::rename_columns(query, &columns)
        })
    }
}

/// Visits each name in ORDER BY, and says whether an alias of that name would be meant.
fn visit_order(
    select: &mut Select,
    order_by: &mut OrderBy,
    mut visit: impl FnMut(&mut Expr, String, bool),
) {
    let OrderByKind::Expressions(keys) = &mut order_by.kind else {
        return;
    };
    let grouped = grouped_columns(select);
    for key in keys {
        let mut whole = &key.expr;
        while let Expr::Nested(inner) = whole {
            whole = inner;
        }
        let is_alone = matches!(whole, Expr::Identifier(_));
        visit_outside_subqueries(&mut key.expr, |part, in_aggregate| {
            let Some(name) = column_name(part).map(str::to_owned) else {
                return;
            };
            let lacks_column =
                !in_aggregate && grouped.as_ref().is_some_and(|keys| !keys.contains(&name));
            let is_alias = matches!(part, Expr::Identifier(_)) && (is_alone || lacks_column);
            visit(part, name, is_alias);
        });
    }
}
