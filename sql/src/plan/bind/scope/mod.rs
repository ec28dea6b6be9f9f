//! What the names in one SELECT can mean: the columns of its FROM clause.
//!
//! DataFusion has no hidden columns. So a table only gets them if the statement names one, each
//! under a name unique to that table, which every `*` beside it then excludes.

mod joins;
mod outer;
mod wildcards;

use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName};

pub(super) use self::outer::{resolve, split_outer_field};
use crate::error::{Result, invalid, not_found};
use crate::internal_names::internal_name;

/// All names in here are in lower case.
#[derive(Default)]
pub(super) struct Scope {
    pub hidden: Vec<HiddenColumns>,
    pub relations: usize,
    /// The database and name of each table that was named with both, and has no alias.
    pub full_names: Vec<[String; 2]>,
    columns: Vec<Column>,
    /// Whether some relation's columns are known only to DataFusion.
    has_unknown: bool,
    /// Whether a LEFT join with USING was left to DataFusion, whose `*` may show the wrong side.
    has_unresolved_left_join: bool,
    /// The names that the select list gives, other than by `*`, and what a subquery may read for each.
    outputs: Vec<(String, Option<Expr>)>,
    /// In ORDER BY, those come first.
    pub in_order_by: bool,
    /// A derived table without LATERAL does not see the tables beside it.
    pub is_invisible: bool,
    /// The terms of WHERE that may narrow a listing of tables or files.
    pub conditions: Vec<Expr>,
    /// If there are such terms: the columns that the SELECT names, with their qualifiers.
    pub named_columns: Vec<(Option<String>, String)>,
}

pub(super) struct HiddenColumns {
    /// The table's name or alias.
    pub qualifier: String,
    pub number: usize,
    pub names: Vec<&'static str>,
}

struct Column {
    qualifier: String,
    name: String,
    /// Its place in its table.
    position: usize,
    role: UsingRole,
}

/// A column's part in USING.
enum UsingRole {
    Unshared,
    /// Stands for itself and the columns that it was joined with; this is their common value.
    Representative(Box<Expr>),
    /// Stood for by another column.
    Merged,
}

impl Column {
    fn value(&self) -> Expr {
        match &self.role {
            UsingRole::Representative(value) => value.as_ref().clone(),
            _ => Expr::CompoundIdentifier(vec![quoted(&self.qualifier), quoted(&self.name)]),
        }
    }

    fn is_in_wildcard(&self) -> bool {
        !matches!(self.role, UsingRole::Merged)
    }
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn last_part(name: &ObjectName) -> String {
    name.0
        .last()
        .and_then(|part| part.as_ident())
        .map(|part| part.value.to_lowercase())
        .unwrap_or_default()
}

impl Scope {
    /// Adds a relation; `None` if its columns are not known.
    pub(super) fn add(&mut self, qualifier: &str, names: Option<Vec<String>>) {
        let is_taken = self
            .columns
            .iter()
            .any(|column| column.qualifier == qualifier);
        self.has_unknown |= names.is_none() || is_taken;
        let column = |(position, name)| Column {
            qualifier: qualifier.to_owned(),
            name,
            position,
            role: UsingRole::Unshared,
        };
        self.columns
            .extend(names.into_iter().flatten().enumerate().map(column));
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    /// Every column's name, if all are known.
    pub(super) fn names(&self) -> Option<impl Iterator<Item = &str>> {
        (!self.has_unknown).then(|| self.columns.iter().map(|column| column.name.as_str()))
    }

    /// The value of a bare name, if USING shares it.
    pub(super) fn shared(&self, name: &str) -> Option<Expr> {
        let mut named = self
            .columns
            .iter()
            .filter(|column| column.name == name && column.is_in_wildcard());
        let only = named.next().filter(|_| named.next().is_none())?;
        matches!(only.role, UsingRole::Representative(_)).then(|| only.value())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    fn find(&self, name: &str, side: std::ops::Range<usize>) -> Result<usize> {
        let mut found = side.filter(|&position| {
            self.columns[position].name == name && self.columns[position].is_in_wildcard()
        });
        match (found.next(), found.next()) {
            (Some(position), None) => Ok(position),
            (None, _) => Err(not_found(format!(
                "USING ({name}): one side of the join has no such column"
            ))),
            _ => Err(invalid(format!(
                "one side of the join has two columns called {name}; join with ON"
            ))),
        }
    }

    /// The unique name of the hidden column `name`, if one of these tables has it.
    pub(super) fn hidden_name(
        &self,
        qualifier: Option<&str>,
        name: &str,
    ) -> Result<Option<String>> {
        let mut owners = self.hidden.iter().filter(|table| {
            table.names.contains(&name) && qualifier.is_none_or(|given| given == table.qualifier)
        });
        match (owners.next(), owners.next()) {
            (Some(table), Some(_)) => Err(invalid(format!(
                "{name} is ambiguous; write {}.{name}",
                table.qualifier
            ))),
            (table, _) => Ok(table.map(|table| internal_name(name, table.number))),
        }
    }
}
