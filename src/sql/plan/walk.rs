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

use super::names::{internal_name, output_columns, sorted_by_qualified};
use super::scope::{Scope, is_hidden};
use super::{Planner, aliases};
use crate::sql::error::{Failure, Result, invalid};
use crate::sql::meaning::syntax;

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
    /// The FROM clauses around the current place, innermost last.
    scopes: Vec<Scope>,
    held_from: Vec<Vec<TableWithJoins>>,
    /// The FROM clause of the SELECT just left, which its ORDER BY still sees.
    left_scope: Scope,
    /// The queries around the current place, innermost last.
    queries: Vec<OpenQuery>,
    /// The columns of the query just left.
    left_columns: Columns,
}

pub(super) struct WithQuery {
    pub name: String,
    pub columns: Columns,
    /// How many relations it expands to.
    pub relations: usize,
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

    fn walk_over(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// The columns of a relation once `alias` has named them.
    fn renamed(&mut self, columns: Columns, alias: &TableAlias) -> Columns {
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
        if let Some(With {
            recursive,
            cte_tables,
            ..
        }) = &mut open.with
        {
            for table in cte_tables {
                let (name, before) = (
                    table.alias.name.value.to_lowercase(),
                    self.walk.relation_count,
                );
                let listed = self.renamed(None, &table.alias);
                if *recursive {
                    self.walk.with_queries.push(WithQuery {
                        name: name.clone(),
                        columns: listed.clone(),
                        relations: 1,
                    });
                }
                self.walk_over(table)?;
                let columns = listed.or(self.walk.left_columns.take());
                self.walk.with_queries.push(WithQuery {
                    name,
                    columns,
                    relations: self.walk.relation_count - before,
                });
            }
        }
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
        scope.forget(open.columns.as_deref().unwrap_or_default());
        let is_select = matches!(*query.body, SetExpr::Select(_));
        self.walk
            .scopes
            .push(if is_select { scope } else { Scope::default() });
        self.walk_over(&mut open.order_by)?;
        self.walk.scopes.pop();
        self.walk.queries.pop();
        self.walk.with_queries.truncate(open.outer_with_queries);
        if self.walk.claims_columns()
            && let Some(outer) = self.walk.queries.last_mut()
        {
            outer.columns.clone_from(&open.columns);
        }
        (query.with, query.order_by, self.walk.left_columns) =
            (open.with, open.order_by, open.columns);
        Ok(())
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

        let scope = self.walk.scope();
        select.projection = scope.spell_out(std::mem::take(&mut select.projection))?;
        let stars: Vec<Columns> = select
            .projection
            .iter_mut()
            .map(|item| scope.expand(item))
            .collect();
        let is_known = scope.names().is_some() || stars.iter().all(Option::is_none);
        let mut taken: HashSet<String> = stars.iter().flatten().flatten().cloned().collect();
        if let [outermost] = &self.walk.queries[..]
            && self.view_depth == 0
        {
            taken.extend(sorted_by_qualified(
                outermost.order_by.as_ref(),
                &select.projection,
            ));
        }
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
        Ok(())
    }

    fn walk_joined(&mut self, from: &mut TableWithJoins) -> Result<()> {
        let left = self.walk.scope().width();
        self.walk_relation(&mut from.relation)?;
        for join in &mut from.joins {
            let right = self.walk.scope().width();
            self.walk_relation(&mut join.relation)?;
            self.walk_over(&mut join.join_operator)?;
            self.walk
                .scope()
                .join(&mut join.join_operator, left, right)?;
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
                subquery, alias, ..
            } => {
                self.walk_over(subquery)?;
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
            TableFactor::UNNEST {
                array_exprs, alias, ..
            } => {
                self.walk_over(array_exprs)?;
                (String::new(), None, alias)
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
        let (qualifier, column) = match expr {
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
            && let Some(value) = self
                .walk
                .scopes
                .last()
                .and_then(|scope| scope.shared(&name))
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
        ControlFlow::Continue(())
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
