//! Parses CREATE TABLE.

use super::column::{ColumnDraft, column, eat_charset};
use super::constraint::{Constraint, constraint, starts_constraint};
use super::partition::partitioning;
use super::tokens::Tokens;
use super::{Access, Body, Dialect, Statement, table_name};
use crate::mysql::schema::Partitioning;

#[derive(Debug, Default)]
pub(in crate::mysql) struct TableDraft {
    pub columns: Vec<ColumnDraft>,
    pub constraints: Vec<Constraint>,
    pub charset: Option<String>,
    pub partitioning: Option<Partitioning>,
    engine: Option<String>,
    is_versioned: bool,
}

impl TableDraft {
    /// Why such a table cannot be mirrored, and the ALTER TABLE that changes that.
    pub fn obstacle(&self) -> Option<(String, &'static str)> {
        if self.is_versioned {
            return Some(("is system-versioned".into(), "DROP SYSTEM VERSIONING"));
        }
        let engine = self.engine.as_ref().filter(|engine| *engine != "innodb")?;
        let what = format!("uses the engine {engine}, and only InnoDB gives a snapshot");
        Some((what, "ENGINE = InnoDB"))
    }
}

/// Reads from after the word TABLE.
pub(super) fn create_table(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    let may_exist = tokens.eat("IF NOT EXISTS");
    let name = table_name(&mut tokens, dialect)?;
    // A parent's name without a database is in the child's.
    let own = Dialect {
        database: name.database.clone(),
        ..dialect.clone()
    };
    let mut inside = tokens.clone().group().unwrap_or(tokens);
    let body = match inside.eat("LIKE") {
        true => table_name(&mut inside, dialect).map(Body::Like),
        false => definition(tokens, &own).map(Body::Defined),
    };
    let filled = || Access::of_query(tokens, dialect).map(Body::Filled);
    Some(Statement::Create {
        name,
        body: body.or_else(filled).unwrap_or(Body::Unclear),
        may_exist,
    })
}

fn definition(mut tokens: Tokens, dialect: &Dialect) -> Option<TableDraft> {
    // These fill the table with rows that are not logged.
    if ["SELECT", "TABLE", "VALUES ROW"]
        .iter()
        .any(|it| tokens.has(it))
    {
        return None;
    }
    let mut draft = TableDraft {
        is_versioned: tokens.has("WITH SYSTEM VERSIONING"),
        partitioning: partitioning(tokens, dialect),
        ..TableDraft::default()
    };
    for mut item in tokens.group()?.items() {
        if starts_constraint(item) {
            draft.constraints.extend(constraint(item, dialect)?);
        } else {
            (draft.columns).push(column(&mut item, &mut draft.constraints, dialect)?);
            item.is_empty().then_some(())?;
        }
    }
    while !tokens.is_empty() {
        if tokens.eat("ENGINE") {
            draft.engine = Some(tokens.value()?);
        } else if tokens.sees_any(&["AS", "VALUES"]) {
            return None;
        } else if !eat_charset(&mut tokens, &mut draft.charset)? {
            tokens.skip();
        }
    }
    Some(draft)
}
