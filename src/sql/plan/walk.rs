//! One walk over a query before DataFusion plans it, which keeps track of what names mean.
//!
//! DataFusion has no hidden columns. So a table only gets them if the statement names one, each
//! under a name unique to that table, which every `*` beside it then excludes.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Expr, Ident, OrderBy, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, Visit, VisitMut,
    VisitorMut, WildcardAdditionalOptions, With, visit_expressions,
};

use super::names::internal_name;
use super::{Planner, aliases, rewrite};
use crate::sql::error::{Failure, Result, invalid};
use crate::sql::scan::HIDDEN_COLUMNS;

const MAX_JOINED_TABLES: usize = 64;
/// Counted with every use of a view or WITH query expanded, which can double at each level.
const MAX_RELATIONS: usize = 5000;

pub(super) fn is_hidden(name: &str) -> bool {
    HIDDEN_COLUMNS
        .iter()
        .any(|hidden| name.eq_ignore_ascii_case(hidden))
}

#[derive(Default)]
pub(super) struct Walk {
    /// Whether the statement names a hidden column.
    pub wants_hidden: bool,
    /// WITH queries in reach, each with the number of relations that it expands to.
    pub with_queries: Vec<(String, usize)>,
    pub relation_count: usize,
    /// The FROM clauses around the current place, innermost last.
    scopes: Vec<Scope>,
    /// The FROM clause of the SELECT just left, which its ORDER BY still sees.
    left_scope: Scope,
    /// The clauses taken out of the queries around the current place, to be walked in order.
    held: Vec<(Option<With>, Option<OrderBy>, usize)>,
}

#[derive(Default)]
pub(super) struct Scope {
    pub tables: Vec<HiddenColumns>,
    /// The columns of the relations that are known before planning, with the relation's name.
    pub columns: Vec<(String, String)>,
    /// How many of the `joined` relations have their `columns` listed.
    pub listed: usize,
    joined: usize,
}

pub(super) struct HiddenColumns {
    /// The table's name or alias.
    pub qualifier: String,
    pub number: usize,
    pub names: Vec<&'static str>,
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

    /// The unique name of a hidden column, if `column` is one here.
    fn hidden_name(&self, qualifier: Option<&Ident>, column: &Ident) -> Result<Option<String>> {
        if !is_hidden(&column.value) {
            return Ok(None);
        }
        let name = column.value.to_lowercase();
        let reach = if qualifier.is_some() {
            self.scopes.len()
        } else {
            1
        };
        for scope in self.scopes.iter().rev().take(reach) {
            let mut owners = scope.tables.iter().filter(|table| {
                table.names.contains(&name.as_str())
                    && qualifier.is_none_or(|given| given.value.to_lowercase() == table.qualifier)
            });
            match (owners.next(), owners.next()) {
                (Some(table), None) => return Ok(Some(internal_name(&name, table.number))),
                (Some(table), Some(_)) => {
                    let example = &table.qualifier;
                    return Err(invalid(format!(
                        "{name} is ambiguous; write {example}.{name}"
                    )));
                }
                _ => {}
            }
        }
        Ok(None)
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

    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        rewrite::query(query)?;
        let reach = self.walk.with_queries.len();
        let mut with = query.with.take();
        if let Some(With {
            recursive,
            cte_tables,
            ..
        }) = &mut with
        {
            for table in cte_tables {
                table
                    .alias
                    .columns
                    .iter()
                    .for_each(|column| self.names.learn(&column.name.value, false));
                self.walk_over(&mut table.alias)?;
                let (name, before) = (table.alias.name.value.clone(), self.walk.relation_count);
                if *recursive {
                    self.walk.with_queries.push((name.clone(), 1));
                }
                self.walk_over(&mut table.query)?;
                self.walk
                    .with_queries
                    .push((name, self.walk.relation_count - before));
            }
        }
        self.walk.held.push((with, query.order_by.take(), reach));
        Ok(())
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let (with, mut order_by, reach) = self.walk.held.pop().unwrap_or_default();
        let scope = std::mem::take(&mut self.walk.left_scope);
        let is_select = matches!(*query.body, SetExpr::Select(_));
        self.walk
            .scopes
            .push(if is_select { scope } else { Scope::default() });
        self.walk_over(&mut order_by)?;
        self.walk.scopes.pop();
        self.walk.with_queries.truncate(reach);
        (query.with, query.order_by) = (with, order_by);
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        rewrite::select(select)?;
        self.walk.count_relations(1)?;
        let mut scope = Scope::default();
        for from in &mut select.from {
            self.bind_joined(from, &mut scope)?;
        }
        let mut starred = HashSet::new();
        for item in &mut select.projection {
            match item {
                SelectItem::Wildcard(options) => scope.expand(None, options, &mut starred),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let qualifier = name.0.last().and_then(|part| part.as_ident());
                    scope.expand(qualifier, options, &mut starred);
                }
                _ => {}
            }
        }
        self.names.alias(&mut select.projection, &starred);
        // Only where every column in reach is known, so that an alias never hides one.
        if scope.is_known() && self.walk.scopes.iter().all(Scope::is_known) {
            let in_reach = || {
                self.walk
                    .scopes
                    .iter()
                    .chain([&scope])
                    .flat_map(|scope| &scope.columns)
            };
            let columns: HashSet<&str> = in_reach().map(|(_, column)| column.as_str()).collect();
            aliases::substitute(select, |name| columns.contains(name) || is_hidden(name))?;
        }
        self.walk.scopes.push(scope);
        Ok(())
    }

    fn bind_joined(&mut self, from: &mut TableWithJoins, scope: &mut Scope) -> Result<()> {
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        for relation in std::iter::once(&mut from.relation).chain(joined) {
            scope.joined += 1;
            if scope.joined > MAX_JOINED_TABLES {
                return Err(invalid(format!(
                    "a FROM clause joins too many tables; the limit is {MAX_JOINED_TABLES}"
                )));
            }
            rewrite::relation(relation)?;
            match relation {
                TableFactor::NestedJoin {
                    table_with_joins, ..
                } => self.bind_joined(table_with_joins, scope)?,
                TableFactor::Derived {
                    alias: Some(alias), ..
                } => {
                    alias
                        .columns
                        .iter()
                        .for_each(|column| self.names.learn(&column.name.value, false));
                }
                _ => self.bind(relation, scope)?,
            }
        }
        Ok(())
    }

    fn enter_expression(&mut self, expr: &mut Expr) -> Result<()> {
        let (qualifier, column) = match expr {
            Expr::Identifier(column) => (None, column),
            Expr::CompoundIdentifier(parts) => match &mut parts[..] {
                [.., qualifier, column] => (Some(&*qualifier), column),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        if let Some(name) = self.walk.hidden_name(qualifier, column)? {
            *column = Ident::with_quote('"', name);
        }
        Ok(())
    }
}

impl Scope {
    fn is_known(&self) -> bool {
        self.listed == self.joined
    }

    /// Keeps hidden columns out of a `*`, and adds the known names that it stands for to `starred`.
    fn expand(
        &self,
        qualifier: Option<&Ident>,
        options: &mut WildcardAdditionalOptions,
        starred: &mut HashSet<String>,
    ) {
        let covers =
            |relation: &str| qualifier.is_none_or(|given| given.value.to_lowercase() == relation);
        if options.opt_exclude.is_none() && options.opt_except.is_none() {
            let columns = self.columns.iter().filter(|(relation, _)| covers(relation));
            starred.extend(columns.map(|(_, column)| column.clone()));
        }
        for table in self.tables.iter().filter(|table| covers(&table.qualifier)) {
            for name in &table.names {
                let hidden = Ident::with_quote('"', internal_name(name, table.number));
                match &mut options.opt_except {
                    Some(except) => except.additional_elements.push(hidden),
                    none => {
                        *none = Some(ExceptSelectItem {
                            first_element: hidden,
                            additional_elements: Vec::new(),
                        })
                    }
                }
            }
        }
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

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Failure> {
        self.walk.left_scope = self.walk.scopes.pop().unwrap_or_default();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(self.enter_expression(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        flow(rewrite::expression(expr, &self.environment))
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Failure> {
        // The keys of `{'Key': 1}` are data.
        if name.quote_style != Some('\'') {
            name.value = name.value.to_lowercase();
        }
        ControlFlow::Continue(())
    }
}
