//! The binder's pass over a query.
//!
//! `sqlparser` would visit a select list before its FROM, and an ORDER BY after its SELECT has
//! ended. So those clauses are taken out, visited in the order in which names come into scope, and
//! put back.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, SetQuantifier, TableAlias, TableFactor,
    TableWithJoins, VisitorMut,
};
use upfuse_syntax::Dialect;

use super::expr_tree::is_volatile_call;
use super::scope::{self, Scope};
use super::{Binder, Columns, OpenQuery, aliases, clauses, conditions, derived_tables, files};
use crate::error::{Failure, Result, check_cancel, invalid};
use crate::internal_names::internal_name;
use crate::scan::is_hidden_column;
use crate::semantics::{quote_unit, syntax};

const MAX_JOINED_TABLES: usize = 64;

impl Binder<'_> {
    /// Whether the visitor is at the first part of the query around it. True only once.
    fn claims_columns(&mut self) -> bool {
        self.queries
            .last_mut()
            .is_some_and(|query| std::mem::take(&mut query.awaits_columns))
    }

    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        syntax::query(query)?;
        let mut open = OpenQuery {
            outer_with_queries: self.with_queries.len(),
            ..OpenQuery::default()
        };
        (open.with, open.order_by) = (query.with.take(), query.order_by.take());
        self.queries.push(OpenQuery::default());
        if let Some(with) = &mut open.with {
            self.enter_with(with)?;
        }
        self.usage.nondeterministic += usize::from(query.limit_clause.is_some());
        self.queries.pop();
        match query.body.as_ref() {
            SetExpr::Values(values) => {
                open.columns = values.rows.first().map(|row| {
                    (1..=row.len())
                        .map(|number| format!("column{number}"))
                        .collect()
                });
            }
            // With BY NAME, later parts add columns.
            SetExpr::SetOperation {
                set_quantifier:
                    SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName,
                ..
            } => {}
            _ => open.awaits_columns = true,
        }
        self.queries.push(open);
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let mut open = self
            .queries
            .last_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let mut scope = std::mem::take(&mut self.last_scope);
        if !matches!(*query.body, SetExpr::Select(_)) {
            scope = Scope::default();
            scope.add("", None);
        }
        scope.in_order_by = true;
        self.scopes.push(scope);
        self.visit(&mut open.order_by)?;
        let scope = self.scopes.pop().unwrap_or_default();
        self.queries.pop();
        self.leave_with(open.with.as_mut(), open.outer_with_queries);
        if self.claims_columns()
            && let Some(outer) = self.queries.last_mut()
        {
            outer.columns.clone_from(&open.columns);
        }
        (query.with, query.order_by, self.last_columns) = (open.with, open.order_by, open.columns);
        self.sort_by_shadowed_columns(query, &scope)
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        syntax::select(select)?;
        self.usage.add_relations(1)?;
        let names_query = self.claims_columns();
        self.scopes.push(Scope::default());
        let scope = self.scope();
        scope.conditions = conditions::of_select(&select.from, select.selection.as_ref());
        if !scope.conditions.is_empty() {
            scope.named_columns = files::named_columns(select);
        }
        let mut from = std::mem::take(&mut select.from);
        from.iter_mut()
            .try_for_each(|joined| self.bind_joins(joined))?;
        self.from_clauses.push(from);

        let is_nested = self.scopes.len() > 1;
        let scope = self.scope();
        if is_nested {
            scope.name_outer_columns(&mut select.projection);
        }
        select.projection = scope.expand_using_columns(std::mem::take(&mut select.projection))?;
        let wildcards: Vec<Columns> = select
            .projection
            .iter_mut()
            .map(|item| scope.expand_wildcard(item))
            .collect();
        let is_known = scope.names().is_some() || wildcards.iter().all(Option::is_none);
        let taken: HashSet<String> = wildcards.iter().flatten().flatten().cloned().collect();
        self.names.alias(&mut select.projection, &taken);
        if names_query && let Some(query) = self.queries.last_mut() {
            query.columns = output_columns(&select.projection, wildcards).filter(|_| is_known);
        }
        // Only where every column in scope is known, so that an alias never hides one.
        if let Some(in_scope) = self
            .scopes
            .iter()
            .map(Scope::names)
            .collect::<Option<Vec<_>>>()
        {
            let columns: HashSet<&str> = in_scope.into_iter().flatten().collect();
            aliases::substitute(select, |name| {
                columns.contains(name) || is_hidden_column(name)
            })?;
        }
        self.scope().record_outputs(&select.projection);
        Ok(())
    }

    fn bind_joins(&mut self, from: &mut TableWithJoins) -> Result<()> {
        let left = self.scope().width();
        self.bind_relation(&mut from.relation)?;
        for join in &mut from.joins {
            let right = self.scope().width();
            self.bind_relation(&mut join.relation)?;
            self.visit(&mut join.join_operator)?;
            let is_mysql = self.planner.environment.dialect == Dialect::MySql;
            self.scope()
                .join(&mut join.join_operator, left, right, is_mysql)?;
        }
        Ok(())
    }

    fn bind_relation(&mut self, relation: &mut TableFactor) -> Result<()> {
        self.scope().relations += 1;
        if self.scope().relations > MAX_JOINED_TABLES {
            return Err(invalid(format!(
                "a FROM clause joins too many tables; the limit is {MAX_JOINED_TABLES}"
            )));
        }
        derived_tables::function(relation)?;
        syntax::relation(relation)?;
        let (qualifier, columns, alias) = match relation {
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                self.bind_joins(table_with_joins)?;
                if alias.is_some() {
                    self.scope().add("", None);
                }
                return self.visit(alias);
            }
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                ..
            } => {
                self.scope().is_invisible = !*lateral;
                self.visit(subquery)?;
                self.scope().is_invisible = false;
                let name = Ident::with_quote('"', internal_name("subquery", self.usage.relations));
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name,
                    columns: Vec::new(),
                    at: None,
                });
                (String::new(), self.last_columns.take(), alias)
            }
            TableFactor::Table { .. } => {
                let (qualifier, columns) = self.bind_name(relation)?;
                let TableFactor::Table {
                    name, args, alias, ..
                } = relation
                else {
                    return Ok(());
                };
                self.visit(name)?;
                self.visit(args)?;
                (qualifier, columns, alias)
            }
            other => {
                self.scope().add("", None);
                return self.visit(other);
            }
        };
        let (qualifier, columns) = match alias {
            Some(alias) => (
                alias.name.value.to_lowercase(),
                self.renamed(columns, alias),
            ),
            None => (qualifier, columns),
        };
        self.scope().add(&qualifier, columns);
        self.visit(alias)
    }

    fn enter_expression(&mut self, expr: &mut Expr) -> Result<()> {
        check_cancel()?;
        derived_tables::row_comparison(expr)?;
        scope::split_outer_field(&self.scopes, expr);
        self.usage.nondeterministic += usize::from(is_volatile_call(expr));
        let (qualifier, column) = match expr {
            // `date_trunc(month, d)` does not mean an outer alias called month.
            Expr::Function(call) if self.scopes.len() > 1 => {
                quote_unit(call);
                return Ok(());
            }
            Expr::Identifier(column) => (None, column),
            Expr::CompoundIdentifier(parts) => match &mut parts[..] {
                [.., qualifier, column] => (Some(qualifier.value.to_lowercase()), column),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let name = column.value.to_lowercase();
        if is_hidden_column(&name) {
            let levels = if qualifier.is_some() { usize::MAX } else { 1 };
            for scope in self.scopes.iter().rev().take(levels) {
                if let Some(unique) = scope.hidden_name(qualifier.as_deref(), &name)? {
                    *column = Ident::with_quote('"', unique);
                    break;
                }
            }
        } else if qualifier.is_none()
            && let Some(value) = scope::resolve(&self.scopes, &name)?
        {
            *expr = value;
        }
        Ok(())
    }
}

/// `wildcards` has the names of each item that is a `*`. DataFusion renames columns that repeat.
fn output_columns(items: &[SelectItem], wildcards: Vec<Columns>) -> Columns {
    let mut names = Vec::new();
    for (item, wildcard) in items.iter().zip(wildcards) {
        match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                names.push(name.value.to_lowercase())
            }
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                names.push(parts.last()?.value.to_lowercase())
            }
            _ => names.extend(wildcard?),
        }
    }
    (names.iter().collect::<HashSet<_>>().len() == names.len()).then_some(names)
}

fn flow(result: Result<()>) -> ControlFlow<Failure> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Binder<'_> {
    type Break = Failure;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Failure> {
        flow(self.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Failure> {
        flow(self.leave_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Failure> {
        flow(self.enter_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Failure> {
        select.from = self.from_clauses.pop().unwrap_or_default();
        self.last_scope = self.scopes.pop().unwrap_or_default();
        let is_column = |name: &str| self.last_scope.has(name);
        let is_mysql = self.planner.environment.dialect == Dialect::MySql;
        flow(clauses::grouping(select, is_column, is_mysql))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(self.enter_expression(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(syntax::expression(expr, &self.planner.environment))
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Failure> {
        // The keys of `{'Key': 1}` are data.
        if name.quote_style != Some('\'') {
            name.value = name.value.to_lowercase();
        }
        ControlFlow::Continue(())
    }
}
