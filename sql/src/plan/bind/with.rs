//! Binds the queries of WITH, and brings them into a form in which DataFusion keeps their meaning.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Cte, CteAsMaterialized, Ident, ObjectName, SetExpr, SetOperator, TableAlias, Visit, With,
};
use upfuse_syntax::{self as parse, quote_always, visit_relations};

use super::{Binder, Columns};
use crate::error::{Result, unsupported};
use crate::internal_names::internal_name;

pub(super) struct WithQuery {
    pub name: String,
    /// DataFusion refuses a name that hides one of an outer WITH.
    pub unique_name: String,
    pub columns: Columns,
    /// How many relations it expands to.
    pub relations: usize,
    /// Whether running it twice might give other rows.
    pub is_nondeterministic: bool,
    pub uses: usize,
}

impl Binder<'_> {
    pub(super) fn enter_with(&mut self, with: &mut With) -> Result<()> {
        let outer = self.with_queries.len();
        for table in &mut with.cte_tables {
            let name = table.alias.name.value.to_lowercase();
            let hides = (self.with_queries[..outer].iter()).any(|query| query.name == name);
            let unique_name = match hides {
                true => internal_name(&name, outer),
                false => name.clone(),
            };
            table.alias.name = Ident::with_quote('"', &unique_name);
            let listed = self.renamed(None, &table.alias);
            let entry = |columns, relations, is_nondeterministic| WithQuery {
                name: name.clone(),
                unique_name: unique_name.clone(),
                columns,
                relations,
                is_nondeterministic,
                uses: 0,
            };
            let before = self.usage;
            let itself = with.recursive.then(|| entry(listed.clone(), 1, false));
            self.with_queries.extend(itself);
            self.visit(table)?;
            let itself = self.with_queries.pop_if(|_| with.recursive);
            if itself.is_some_and(|itself| itself.uses > 0) {
                recursive(table, &unique_name)?;
            }
            self.with_queries.push(entry(
                listed.or(self.last_columns.take()),
                self.usage.relations - before.relations,
                self.usage.nondeterministic > before.nondeterministic,
            ));
        }
        Ok(())
    }

    /// Makes `name` read the WITH query at `position`, and returns that query's columns.
    pub(super) fn use_with_query(
        &mut self,
        position: usize,
        name: &mut ObjectName,
        alias: &mut Option<TableAlias>,
    ) -> Result<Columns> {
        let query = &mut self.with_queries[position];
        query.uses += 1;
        if query.unique_name != query.name {
            *name = vec![Ident::with_quote('"', &query.unique_name)].into();
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: Ident::with_quote('"', &query.name),
                columns: Vec::new(),
                at: None,
            });
        }
        self.usage.nondeterministic += usize::from(query.is_nondeterministic);
        self.usage.add_relations(query.relations)?;
        Ok(query.columns.clone())
    }

    /// All uses of a WITH query must see the same rows. `outer` counts the queries that stay in scope.
    pub(super) fn leave_with(&mut self, with: Option<&mut With>, outer: usize) {
        let tables = with.into_iter().flat_map(|with| &mut with.cte_tables);
        for (table, query) in tables.zip(self.with_queries.split_off(outer)) {
            if query.is_nondeterministic && query.uses > 1 {
                table
                    .materialized
                    .get_or_insert(CteAsMaterialized::Materialized);
            }
        }
    }
}

fn reads(tree: &impl Visit, name: &str) -> bool {
    let found = visit_relations(tree, |relation| match &relation.0[..] {
        [part] if part.as_ident().is_some_and(|part| part.value == name) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// DataFusion plans only the UNION of a query that reads itself. Its other clauses move to a query
/// around that.
fn recursive(table: &mut Cte, name: &str) -> Result<()> {
    if !matches!(table.query.body.as_ref(),
        SetExpr::SetOperation { op: SetOperator::Union, left, .. } if !reads(left, name))
    {
        return Err(unsupported(
            "a recursive WITH query must be a UNION in which only the last SELECT reads the query itself",
        ));
    }
    let given = &mut table.query;
    if given.with.is_none() && given.order_by.is_none() && given.limit_clause.is_none() {
        return Ok(());
    }
    let name = quote_always(name);
    let mut around = parse::query(&format!(
        "WITH RECURSIVE {name} AS (SELECT 1) SELECT * FROM {name}"
    ))?;
    (around.order_by, around.limit_clause) = (given.order_by.take(), given.limit_clause.take());
    if let Some(with) = &mut around.with {
        for inner in &mut with.cte_tables {
            inner.alias = table.alias.clone();
            std::mem::swap(&mut inner.query.body, &mut given.body);
        }
        let earlier = given.with.take().into_iter();
        with.cte_tables
            .splice(..0, earlier.flat_map(|with| with.cte_tables));
    }
    table.query = around;
    Ok(())
}
