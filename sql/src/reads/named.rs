//! The databases that a query names, found before it is planned.
//!
//! This is a forecast, to wait and pick a clock by. Whatever it misses, the planner still asks for.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Ident, Query, TableFactor, Visit, Visitor};
use upfuse_formats::input::Input;
use upfuse_storage::TableName;
use upfuse_storage::transaction::Transaction;
use upfuse_syntax as parse;

/// In lower case. Views are followed as `catalog` has them.
pub(super) fn databases(query: &Query, current: &str, catalog: &Transaction) -> BTreeSet<String> {
    let (mut databases, mut seen) = (BTreeSet::new(), HashSet::new());
    let mut names = tables(query, current);
    while let Some(name) = names.pop() {
        if !seen.insert(name.to_string().to_lowercase()) {
            continue;
        }
        if let Some(sql) = catalog.entry(&name).and_then(|entry| entry.view)
            && let Ok(view) = parse::Stored::read(&sql).query()
        {
            names.extend(tables(&view, &name.database));
        }
        databases.insert(name.database.to_lowercase());
    }
    databases
}

fn tables(query: &Query, current: &str) -> Vec<TableName> {
    let mut finder = Finder {
        current,
        with_queries: HashSet::new(),
        tables: Vec::new(),
    };
    _ = query.visit(&mut finder);
    finder.tables
}

struct Finder<'a> {
    current: &'a str,
    with_queries: HashSet<String>,
    tables: Vec<TableName>,
}

impl Finder<'_> {
    fn is_table(&self, name: &Ident) -> bool {
        let lower = name.value.to_lowercase();
        name.quote_style != Some('\'')
            && lower != "dual"
            && !Input::is_file_name(&name.value)
            && !self.with_queries.contains(&lower)
    }
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.with_queries
            .extend(defined.map(|table| table.alias.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table {
            name,
            args: None,
            version,
            ..
        } = relation
            && version.as_ref().is_none_or(parse::is_as_of)
        {
            let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
            let found = match parts[..] {
                [database, table] => Some((database.value.as_str(), table)),
                [table] if self.is_table(table) => Some((self.current, table)),
                _ => None,
            };
            self.tables
                .extend(found.map(|(database, table)| TableName::new(database, &table.value)));
        }
        ControlFlow::Continue(())
    }
}
