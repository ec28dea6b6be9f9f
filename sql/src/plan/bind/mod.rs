//! Finds what each name in a query means, and rewrites the query so that DataFusion agrees.
//!
//! The [`visitor`] makes one pass over the syntax tree. Each name in FROM becomes a plan
//! ([`relations`]), and is replaced by that plan's position. Column names are looked up in the
//! [`scope`] of their SELECT.

mod aliases;
mod clauses;
mod conditions;
mod derived_tables;
mod expr_tree;
mod files;
mod frames;
mod listed_tables;
mod materialized_views;
mod relations;
mod scope;
mod table_functions;
mod visitor;
mod with;

use std::ops::ControlFlow;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Expr, OrderBy, TableAlias, TableWithJoins, Visit, VisitMut, With,
};
use upfuse_syntax::{visit_expressions, walk_mut};

pub(crate) use expr_tree::has_subquery;
pub(super) use relations::relation_position;

use self::scope::Scope;
use self::with::WithQuery;
use super::Planner;
use super::output_names::OutputNames;
use crate::error::{Result, invalid};
use crate::scan::is_hidden_column;

/// Counted with every use of a view or WITH query expanded, which can double at each level.
const MAX_RELATIONS: usize = 5000;

/// Binds a query or an expression, in place.
pub(super) fn bind(planner: &Planner, tree: &mut (impl Visit + VisitMut)) -> Result<Bound> {
    let mut binder = Binder {
        planner,
        relations: Vec::new(),
        names: OutputNames::default(),
        usage: planner.outer_usage,
        wants_hidden: names_hidden_column(tree),
        with_queries: Vec::new(),
        scopes: Vec::new(),
        from_clauses: Vec::new(),
        queries: Vec::new(),
        last_scope: Scope::default(),
        last_columns: None,
    };
    binder.visit(tree)?;
    if let Some(context) = planner.context
        && (binder.usage.nondeterministic > 0 || binder.wants_hidden)
    {
        context.sources.may_vary.set(true);
    }
    Ok(Bound {
        relations: binder.relations,
        names: binder.names,
        usage: binder.usage,
    })
}

/// What the later steps need besides the rewritten tree.
pub(super) struct Bound {
    /// The tree names them by position.
    pub relations: Vec<LogicalPlan>,
    pub names: OutputNames,
    pub usage: Usage,
}

/// Running totals over a statement, its views included.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    relations: usize,
    /// The LIMITs, random values and the like, by which two runs may give other rows.
    nondeterministic: usize,
}

impl Usage {
    pub(super) fn may_vary(self) -> bool {
        self.nondeterministic > 0
    }

    fn add_relations(&mut self, count: usize) -> Result<()> {
        self.relations += count;
        if self.relations > MAX_RELATIONS {
            return Err(invalid(format!(
                "the query reads too many tables, counting each use of a view or WITH query; the limit is {MAX_RELATIONS}"
            )));
        }
        Ok(())
    }
}

/// The lower-case names of a relation's columns, if they are known before planning.
type Columns = Option<Vec<String>>;

struct Binder<'a> {
    planner: &'a Planner<'a>,
    relations: Vec<LogicalPlan>,
    names: OutputNames,
    usage: Usage,
    /// Whether the statement names a hidden column.
    wants_hidden: bool,
    /// Those in scope. In this and the next three lists, the innermost comes last.
    with_queries: Vec<WithQuery>,
    scopes: Vec<Scope>,
    /// Bound already, and kept from the visitor until their SELECT ends.
    from_clauses: Vec<Vec<TableWithJoins>>,
    queries: Vec<OpenQuery>,
    /// The scope of the SELECT that ended last, which its ORDER BY still sees.
    last_scope: Scope,
    /// The columns of the query that ended last.
    last_columns: Columns,
}

/// A query that the visitor is inside.
#[derive(Default)]
struct OpenQuery {
    with: Option<With>,
    order_by: Option<OrderBy>,
    outer_with_queries: usize,
    /// Its first SELECT names its columns.
    awaits_columns: bool,
    columns: Columns,
}

impl Binder<'_> {
    fn visit(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        walk_mut(tree, self).break_value().map_or(Ok(()), Err)
    }

    /// The scope of the innermost SELECT.
    fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    /// The columns of a relation once `alias` has named them.
    fn renamed(&mut self, columns: Columns, alias: &TableAlias) -> Columns {
        alias
            .columns
            .iter()
            .for_each(|column| self.names.record(&column.name.value));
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
}

fn names_hidden_column(tree: &impl Visit) -> bool {
    let found = visit_expressions(tree, |expr| {
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => &[],
        };
        match parts.iter().any(|name| is_hidden_column(&name.value)) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    found.is_break()
}
