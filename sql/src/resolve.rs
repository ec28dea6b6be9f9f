//! What a name in FROM stands for. These are the only rules for it.
//!
//! The binder resolves each name at the statement's read point. With mirrors, that point depends
//! on the databases that the query reads, so [`named_tables`] first looks ahead in an older catalog.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Ident, ObjectName, Query, TableFactor, Visitor};
use upfuse_formats::input::Input;
use upfuse_storage::TableName;
use upfuse_storage::transaction::Transaction;
use upfuse_syntax::{self as parse, Name};

use crate::error::{Result, invalid};

/// A name in FROM, as it was written.
pub(crate) struct RelationName {
    pub written: Name,
    /// Its last part, in lower case.
    pub lower: String,
    /// Whether it is in single quotes.
    is_string: bool,
    has_arguments: bool,
}

/// What a name stands for, if no WITH query has it.
pub(crate) enum Relation {
    Function,
    File,
    /// MySQL's table of one row and no columns.
    Dual,
    /// A table, a view or a system table. It may not exist.
    Table(TableName),
}

impl RelationName {
    pub(crate) fn new(name: &ObjectName, has_arguments: bool) -> Result<Self> {
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (database, last) = match parts[..] {
            [last] => (None, last),
            [database, last] => (Some(database.value.clone()), last),
            _ => {
                return Err(invalid(format!(
                    "{name} has too many parts; write database.table"
                )));
            }
        };
        let table = last.value.clone();
        Ok(Self {
            lower: table.to_lowercase(),
            written: Name { database, table },
            is_string: last.quote_style == Some('\''),
            has_arguments,
        })
    }

    /// Whether it means what the statement itself has defined as `local`, such as a WITH query.
    pub(crate) fn refers_to(&self, local: &str) -> bool {
        self.written.database.is_none() && self.is_plain() && self.lower == local
    }

    /// Whether it means a file unless a table has that name.
    pub(crate) fn may_be_file(&self) -> bool {
        self.written.database.is_none()
            && (self.is_string || Input::is_file_name(&self.written.table))
    }

    /// Whether it is neither a string nor a call.
    pub(crate) fn is_plain(&self) -> bool {
        !self.has_arguments && !self.is_string
    }

    /// `database` is where a name without one is looked up.
    pub(crate) fn resolve(&self, database: &str, catalog: &Transaction) -> Relation {
        if self.has_arguments {
            return Relation::Function;
        }
        let table = self.written.within(database);
        let is_missing = || catalog.entry(&table).is_none();
        match (self.is_string, Input::is_file_name(&table.table)) {
            _ if self.written.database.is_some() => Relation::Table(table),
            (true, true) => Relation::File,
            (true, false) | (false, true) if is_missing() => Relation::File,
            _ if self.refers_to("dual") && is_missing() => Relation::Dual,
            _ => Relation::Table(table),
        }
    }
}

/// What a query calls files that have no alias. It is never empty, even for `out/` or `./`.
pub(crate) fn file_stem(path: &str) -> &str {
    let names = path.rsplit(['/', '\\']);
    let mut stems = names.filter_map(|name| name.split('.').next());
    stems.find(|stem| !stem.is_empty()).unwrap_or(path)
}

/// The tables and views that `query` reads at the statement's read point. Views are
/// followed as `catalog` has them; if one has changed since, the binder finds the rest.
pub(crate) fn named_tables(query: &Query, current: &str, catalog: &Transaction) -> Vec<TableName> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut names = tables(query, current, catalog);
    while let Some(name) = names.pop() {
        if !seen.insert(name.to_string().to_lowercase()) {
            continue;
        }
        if let Some(sql) = catalog.entry(&name).and_then(|entry| entry.view)
            && let Ok(view) = parse::Stored::read(&sql).query()
        {
            names.extend(tables(&view, &name.database, catalog));
        }
        found.push(name);
    }
    found
}

/// The same without following views.
pub(crate) fn tables(query: &Query, current: &str, catalog: &Transaction) -> Vec<TableName> {
    let mut finder = TableFinder {
        current,
        catalog,
        with_clauses: Vec::new(),
        tables: Vec::new(),
    };
    _ = parse::walk(query, &mut finder);
    finder.tables
}

struct TableFinder<'a> {
    current: &'a str,
    catalog: &'a Transaction,
    /// One for each enclosing query, innermost last.
    with_clauses: Vec<WithClause>,
    tables: Vec<TableName>,
}

struct WithClause {
    names: Vec<String>,
    /// How many of them are in scope. A name enters after its query, or before it if recursive.
    visible: usize,
}

impl TableFinder<'_> {
    fn is_with_query(&self, name: &RelationName) -> bool {
        let clauses = self.with_clauses.iter();
        let mut visible = clauses.flat_map(|with| with.names.iter().take(with.visible));
        visible.any(|local| name.refers_to(local))
    }
}

impl Visitor for TableFinder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = defined.map(|table| table.alias.name.value.to_lowercase());
        self.with_clauses.push(WithClause {
            names: names.collect(),
            visible: usize::from(query.with.as_ref().is_some_and(|with| with.recursive)),
        });
        ControlFlow::Continue(())
    }

    /// The first queries that are visited inside a query are those of its WITH, in order.
    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.with_clauses.pop();
        if let Some(outer) = self.with_clauses.last_mut() {
            outer.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table {
            name,
            args,
            version,
            ..
        } = relation
            && version.as_ref().is_none_or(parse::is_as_of)
            && let Ok(name) = RelationName::new(name, args.is_some())
            && !self.is_with_query(&name)
            && let Relation::Table(table) = name.resolve(self.current, self.catalog)
        {
            self.tables.push(table);
        }
        ControlFlow::Continue(())
    }
}
