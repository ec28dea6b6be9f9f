//! One walk over a query before DataFusion plans it, which keeps track of what names mean.
//!
//! The visitor would reach a select list before its FROM, and an ORDER BY after its SELECT has
//! ended. So those clauses are taken out, walked in the order in which names come into reach, and
//! put back.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderBy, Query, Select, SetExpr, TableAlias, TableFactor, TableWithJoins, Visit,
    VisitMut, VisitorMut, With, visit_expressions,
};
use upfuse_syntax::Dialect;

use super::names::output_columns;
use super::scope::{self, Scope, is_hidden};
use super::with::WithQuery;
use super::{Planner, aliases, clauses, derived};
use crate::error::{Failure, Result, invalid};
use crate::internal_names::internal_name;
use crate::meaning::{quote_unit, syntax};

const MAX_JOINED_TABLES: usize = 64;
/// Counted with every use of a view or WITH query expanded, which can double at each level.
const MAX_RELATIONS: usize = 5000;

/// The lower-case names of a relation's columns, if they are known before planning.
pub(super) type Columns = Option<Vec<String>>;

#[derive(Default)]
pub(super) struct Walk {
    /// Whether the statement names a hidden column.
    pub wants_hidden: bool,
    pub with_queries: Vec<WithQuery>,
    pub relation_count: usize,
    /// Counts the LIMITs, random values and the like that have been met.
    pub varying_parts: usize,
    /// The FROM clauses around the current place, innermost last.
    scopes: Vec<Scope>,
    held_from: Vec<Vec<TableWithJoins>>,
    /// The FROM clause of the SELECT just left, which its ORDER BY still sees.
    left_scope: Scope,
    /// The queries around the current place, innermost last.
    queries: Vec<OpenQuery>,
    /// The columns of the query just left.
    pub left_columns: Columns,
}

#[derive(Default)]
struct OpenQuery {
    with: Option<With>,
    order_by: Option<OrderBy>,
    outer_with_queries: usize,
    /// Its first SELECT names its columns.
    awaits_columns: bool,
    columns: Columns,
}

impl Walk {
    pub(super) fn count_relations(&mut self, count: usize) -> Result<()> {
        self.relation_count += count;
        if self.relation_count > MAX_RELATIONS {
            return Err(invalid(format!(
                "the query reads too many tables, counting each use of a view or WITH query; the limit is {MAX_RELATIONS}"
            )));
        }
        Ok(())
    }

    /// The innermost FROM clause.
    pub(super) fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    /// Whether the query just left is the whole statement.
    pub(super) fn is_outermost(&self) -> bool {
        self.queries.is_empty() && self.scopes.is_empty()
    }

    /// Whether the place is the first part of the query around it. True only once.
    fn claims_columns(&mut self) -> bool {
        self.queries
            .last_mut()
            .is_some_and(|query| std::mem::take(&mut query.awaits_columns))
    }
}

impl Planner<'_> {
    /// Binds and rewrites a query or an expression, in place.
    pub(super) fn prepare(&mut self, tree: &mut (impl Visit + VisitMut)) -> Result<()> {
        let found = visit_expressions(tree, |expr| match expr {
            Expr::Identifier(name) if is_hidden(&name.value) => ControlFlow::Break(()),
            Expr::CompoundIdentifier(parts) if parts.iter().any(|name| is_hidden(&name.value)) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        self.walk.wants_hidden = found.is_break();
        self.walk_over(tree)
    }

    pub(super) fn walk_over(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// The columns of a relation once `alias` has named them.
    pub(super) fn renamed(&mut self, columns: Columns, alias: &TableAlias) -> Columns {
        alias
            .columns
            .iter()
            .for_each(|column| self.names.learn(&column.name.value));
        let given = alias
            .columns
            .iter()
            .map(|column| column.name.value.to_lowercase());
        if alias.columns.is_empty() {
            columns
        } else {
            Some(given.collect())
        }
    }

    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        syntax::query(query)?;
        let mut open = OpenQuery {
            outer_with_queries: self.walk.with_queries.len(),
            ..OpenQuery::default()
        };
        (open.with, open.order_by) = (query.with.take(), query.order_by.take());
        self.walk.queries.push(OpenQuery::default());
        if let Some(with) = &mut open.with {
            self.enter_with(with)?;
        }
        self.walk.varying_parts += usize::from(query.limit_clause.is_some());
        self.walk.queries.pop();
        match query.body.as_ref() {
            SetExpr::Values(values) => {
                open.columns = values.rows.first().map(|row| {
                    (1..=row.len())
                        .map(|number| format!("column{number}"))
                        .collect()
                });
            }
            // With BY NAME, later parts add columns.
            SetExpr::SetOperation { set_quantifier, .. }
                if set_quantifier.to_string().ends_with("NAME") => {}
            _ => open.awaits_columns = true,
        }
        self.walk.queries.push(open);
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let mut open = self
            .walk
            .queries
            .last_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let mut scope = std::mem::take(&mut self.walk.left_scope);
        if !matches!(*query.body, SetExpr::Select(_)) {
            scope = Scope::default();
            scope.add("", None);
        }
        scope.is_sorting = true;
        self.walk.scopes.push(scope);
        self.walk_over(&mut open.order_by)?;
        let scope = self.walk.scopes.pop().unwrap_or_default();
        self.walk.queries.pop();
        self.leave_with(open.with.as_mut(), open.outer_with_queries);
        if self.walk.claims_columns()
            && let Some(outer) = self.walk.queries.last_mut()
        {
            outer.columns.clone_from(&open.columns);
        }
        (query.with, query.order_by, self.walk.left_columns) =
            (open.with, open.order_by, open.columns);
        self.sort_by_hidden_columns(query, &scope)
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        syntax::select(select)?;
        self.walk.count_relations(1)?;
        let names_query = self.walk.claims_columns();
        self.walk.scopes.push(Scope::default());
        let mut from = std::mem::take(&mut select.from);
        from.iter_mut()
            .try_for_each(|joined| self.walk_joined(joined))?;
        self.walk.held_from.push(from);

        let is_nested = self.walk.scopes.len() > 1;
        let scope = self.walk.scope();
        if is_nested {
            scope.name_outer_columns(&mut select.projection);
        }
        select.projection = scope.spell_out(std::mem::take(&mut select.projection))?;
        let stars: Vec<Columns> = select
            .projection
            .iter_mut()
            .map(|item| scope.expand(item))
            .collect();
        let is_known = scope.names().is_some() || stars.iter().all(Option::is_none);
        let taken: HashSet<String> = stars.iter().flatten().flatten().cloned().collect();
        self.names.alias(&mut select.projection, &taken);
        if names_query && let Some(query) = self.walk.queries.last_mut() {
            query.columns = output_columns(&select.projection, stars).filter(|_| is_known);
        }
        // Only where every column in reach is known, so that an alias never hides one.
        if let Some(in_reach) = self
            .walk
            .scopes
            .iter()
            .map(Scope::names)
            .collect::<Option<Vec<_>>>()
        {
            let columns: HashSet<&str> = in_reach.into_iter().flatten().collect();
            aliases::substitute(select, |name| columns.contains(name) || is_hidden(name))?;
        }
        self.walk.scope().note_outputs(&select.projection);
        Ok(())
    }

    fn walk_joined(&mut self, from: &mut TableWithJoins) -> Result<()> {
        let left = self.walk.scope().width();
        self.walk_relation(&mut from.relation)?;
        for join in &mut from.joins {
            let right = self.walk.scope().width();
            self.walk_relation(&mut join.relation)?;
            self.walk_over(&mut join.join_operator)?;
            let is_mysql = self.environment.dialect == Dialect::MySql;
            (self.walk.scope()).join(&mut join.join_operator, left, right, is_mysql)?;
        }
        Ok(())
    }

    fn walk_relation(&mut self, relation: &mut TableFactor) -> Result<()> {
        self.walk.scope().relations += 1;
        if self.walk.scope().relations > MAX_JOINED_TABLES {
            return Err(invalid(format!(
                "a FROM clause joins too many tables; the limit is {MAX_JOINED_TABLES}"
            )));
        }
        derived::function(relation)?;
        syntax::relation(relation)?;
        let (qualifier, columns, alias) = match relation {
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                self.walk_joined(table_with_joins)?;
                if alias.is_some() {
                    self.walk.scope().add("", None);
                }
                return self.walk_over(alias);
            }
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                ..
            } => {
                self.walk.scope().is_out_of_reach = !*lateral;
                self.walk_over(subquery)?;
                self.walk.scope().is_out_of_reach = false;
                let name =
                    Ident::with_quote('"', internal_name("subquery", self.walk.relation_count));
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name,
                    columns: Vec::new(),
                    at: None,
                });
                (String::new(), self.walk.left_columns.take(), alias)
            }
            TableFactor::Table { .. } => {
                let (qualifier, columns) = self.bind(relation)?;
                let TableFactor::Table {
                    name, args, alias, ..
                } = relation
                else {
                    return Ok(());
                };
                self.walk_over(name)?;
                self.walk_over(args)?;
                (qualifier, columns, alias)
            }
            other => {
                self.walk.scope().add("", None);
                return self.walk_over(other);
            }
        };
        let (qualifier, columns) = match alias {
            Some(alias) => (
                alias.name.value.to_lowercase(),
                self.renamed(columns, alias),
            ),
            None => (qualifier, columns),
        };
        self.walk.scope().add(&qualifier, columns);
        self.walk_over(alias)
    }

    fn enter_expression(&mut self, expr: &mut Expr) -> Result<()> {
        derived::row_comparison(expr)?;
        scope::split_outer_field(&self.walk.scopes, expr);
        self.walk.varying_parts += usize::from(aliases::is_volatile_call(expr));
        let (qualifier, column) = match expr {
            // `date_trunc(month, d)` does not mean an outer alias called month.
            Expr::Function(call) if self.walk.scopes.len() > 1 => {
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
        if is_hidden(&name) {
            let reach = if qualifier.is_some() { usize::MAX } else { 1 };
            for scope in self.walk.scopes.iter().rev().take(reach) {
                if let Some(unique) = scope.hidden_name(qualifier.as_deref(), &name)? {
                    *column = Ident::with_quote('"', unique);
                    break;
                }
            }
        } else if qualifier.is_none()
            && let Some(value) = scope::resolve(&self.walk.scopes, &name)?
        {
            *expr = value;
        }
        Ok(())
    }
}

fn flow(result: Result<()>) -> ControlFlow<Failure> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Planner<'_> {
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
        select.from = self.walk.held_from.pop().unwrap_or_default();
        self.walk.left_scope = self.walk.scopes.pop().unwrap_or_default();
        let is_column = |name: &str| self.walk.left_scope.has(name);
        let is_mysql = self.environment.dialect == Dialect::MySql;
        flow(clauses::grouping(select, is_column, is_mysql))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(self.enter_expression(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(syntax::expression(expr, &self.environment))
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Failure> {
        // The keys of `{'Key': 1}` are data.
        if name.quote_style != Some('\'') {
            name.value = name.value.to_lowercase();
        }
        ControlFlow::Continue(())
    }
}
