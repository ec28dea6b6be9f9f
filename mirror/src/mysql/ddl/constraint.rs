//! Parses keys, indexes and foreign keys, in CREATE TABLE and ALTER TABLE alike.

use super::tokens::{Token, Tokens};
use super::{Dialect, table_name};
use crate::mysql::schema::{PRIMARY, Reference, Unique};
use crate::source::Action;

const CONSTRAINT_WORDS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];

const INDEX_WORDS: &[&str] = &[
    "KEY",
    "INDEX",
    "FULLTEXT",
    "SPATIAL",
    "VECTOR KEY",
    "VECTOR INDEX",
];

#[derive(Clone, Debug)]
pub(in crate::mysql) enum Constraint {
    Unique(Unique),
    /// Its name is empty if the server chose it.
    Reference(Reference),
    /// An index on an expression.
    OnExpression,
}

pub(super) fn starts_constraint(tokens: Tokens) -> bool {
    tokens.sees_any(&["CONSTRAINT", "PERIOD FOR"])
        || tokens.sees_any(CONSTRAINT_WORDS)
        || tokens.sees_any(INDEX_WORDS)
}

/// Gives nothing for an index or check that does not affect the mirror.
pub(super) fn constraint(mut tokens: Tokens, dialect: &Dialect) -> Option<Option<Constraint>> {
    let mut symbol = None;
    if tokens.eat("CONSTRAINT") && !tokens.sees_any(CONSTRAINT_WORDS) {
        symbol = Some(tokens.name()?);
    }
    if tokens.sees_any(&["CHECK", "PERIOD FOR"]) {
        return Some(None);
    }
    let is_primary = tokens.eat("PRIMARY");
    let (is_unique, is_foreign) = (is_primary || tokens.eat("UNIQUE"), tokens.eat("FOREIGN"));
    let mut is_known = is_unique || is_foreign;
    while tokens.eat_any(INDEX_WORDS) {
        is_known = true;
    }
    // Whether such a key was added depends on names that we may not know.
    if !is_known || (tokens.eat("IF NOT EXISTS") && (is_unique || is_foreign)) {
        return None;
    }
    let name = match tokens.sees_any(&["USING"]) {
        true => None,
        false => tokens.name(),
    };
    if tokens.eat_any(&["USING", "TYPE"]) {
        tokens.take();
    }
    if is_foreign {
        let name = symbol.or(name.filter(|_| dialect.is_mariadb));
        let columns = names(&mut tokens)?;
        return references(&mut tokens, name.unwrap_or_default(), columns, dialect).map(Some);
    }
    let name = if is_primary {
        Some(PRIMARY.into())
    } else {
        name.or(symbol)
    };
    index(tokens, name, is_unique)
}

/// Reads from an index's list of parts.
pub(super) fn index(
    mut tokens: Tokens,
    name: Option<String>,
    is_unique: bool,
) -> Option<Option<Constraint>> {
    let parts = tokens.group()?.items();
    if (parts.iter()).any(|part| part.0.first() == Some(&Token::Symbol('('))) {
        return Some(Some(Constraint::OnExpression));
    }
    if !is_unique || parts.iter().any(|part| part.has("WITHOUT OVERLAPS")) {
        return Some(None);
    }
    let descends = parts.first()?.has("DESC");
    let is_whole = |part: &Tokens| part.0.get(1) != Some(&Token::Symbol('('));
    let sorted = (parts.iter()).take_while(|part| is_whole(part) && part.has("DESC") == descends);
    let sorted_columns = if tokens.has("USING HASH") {
        0
    } else {
        sorted.count()
    };
    let columns = parts.into_iter().map(|mut part| part.name());
    let columns: Vec<_> = columns.collect::<Option<_>>()?;
    Some(Some(Constraint::Unique(Unique {
        name: name.or(columns.first().cloned())?,
        columns,
        sorted_columns,
    })))
}

/// Reads from the word REFERENCES.
pub(super) fn references(
    tokens: &mut Tokens,
    name: String,
    columns: Vec<String>,
    dialect: &Dialect,
) -> Option<Constraint> {
    tokens.expect("REFERENCES")?;
    let mut reference = Reference {
        name,
        columns,
        parent: table_name(tokens, dialect)?,
        parent_columns: names(tokens)?,
        on_delete: Action::Nothing,
        on_update: Action::Nothing,
    };
    if tokens.eat("MATCH") {
        // MySQL says that this clause makes it ignore the actions.
        tokens.take();
        if tokens.sees_any(&["ON"]) {
            return None;
        }
    }
    loop {
        if tokens.eat("ON DELETE") {
            reference.on_delete = action(tokens)?;
        } else if tokens.eat("ON UPDATE") {
            reference.on_update = action(tokens)?;
        } else {
            return Some(Constraint::Reference(reference));
        }
    }
}

fn action(tokens: &mut Tokens) -> Option<Action> {
    let actions = [
        ("CASCADE", Action::Cascade),
        ("SET NULL", Action::SetNull),
        ("RESTRICT", Action::Nothing),
        ("NO ACTION", Action::Nothing),
        // InnoDB treats it as RESTRICT.
        ("SET DEFAULT", Action::Nothing),
    ];
    let found = actions.into_iter().find(|(words, _)| tokens.eat(words));
    found.map(|(_, action)| action)
}

fn names(tokens: &mut Tokens) -> Option<Vec<String>> {
    let items = tokens.group()?.items().into_iter();
    items.map(|mut item| item.name()).collect()
}
