//! From text to [`Statement`]. Statements about tables are read here, from `sqlparser`'s tokens,
//! because it does not know Databend's forms; queries and expressions are left to it.

mod absent;
mod admin;
mod as_of;
mod assignments;
mod calls;
mod charsets;
mod column;
mod conflict;
mod cursor;
mod define;
mod dialect;
mod interval;
mod limits;
mod locks;
mod mutate;
pub(crate) mod mysql;
mod set;
mod splitter;
mod statement;
mod stored;
mod types;
mod write;

use sqlparser::ast::{Expr, Query};
use sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER,
};
use upfuse_storage::ColumnType;

pub(crate) use absent::NOT_SUPPORTED;
pub(crate) use as_of::is_as_of;
pub(crate) use calls::{call, fill, unnamed};
pub(crate) use charsets::{check_charset, check_collation};
pub(crate) use cursor::Cursor;
pub(crate) use dialect::Dialect;
pub(crate) use limits::{bound_depth, check_size, too_deep};
#[cfg(feature = "server")]
pub(crate) use locks::asks_for_locks;
pub(crate) use mutate::{Action, Assigned, Case, Clause, Filtered, Merge, Mutation, MutationKind};
pub(crate) use set::{NEXT_TRANSACTION_ISOLATION, NEXT_TRANSACTION_READ_ONLY};
pub(crate) use splitter::StatementSplitter;
pub(crate) use statement::*;
pub(crate) use stored::Stored;
pub(crate) use types::{Declared, spell as spell_type};

use crate::error::Result;

/// Parses one statement without running it. For fuzzing; not part of the stable interface.
#[doc(hidden)]
pub fn check_syntax(text: &str) -> crate::Result<()> {
    statement(text)?;
    Ok(())
}

pub(crate) fn statement(text: &str) -> Result<Statement> {
    whole(text, any_statement)
}

fn any_statement(cursor: &mut Cursor) -> Result<Statement> {
    if let Some(statement) = as_of::transaction(cursor)? {
        return Ok(statement);
    }
    let statement = perhaps_explained(cursor)?;
    Ok(match std::mem::take(&mut cursor.read_times) {
        times if times.is_empty() => statement,
        times => Statement::AsOf {
            times,
            statement: Box::new(statement),
        },
    })
}

fn perhaps_explained(cursor: &mut Cursor) -> Result<Statement> {
    if !cursor.take("EXPLAIN") {
        return plain_statement(cursor);
    }
    let analyze = cursor.take("ANALYZE");
    Ok(Statement::Explain {
        analyze,
        statement: Box::new(plain_statement(cursor)?),
    })
}

pub(crate) fn query(text: &str) -> Result<Box<Query>> {
    whole(text, Cursor::query)
}

pub(crate) fn expression(text: &str) -> Result<Expr> {
    whole(text, Cursor::expression)
}

/// Expressions with commas between them, and perhaps parentheses around them all.
pub(crate) fn expression_list(text: &str) -> Result<Vec<Spelled>> {
    whole(text, |cursor| cursor.enclosed(|cursor| cursor.spelled(0)))
        .or_else(|_| whole(text, |cursor| cursor.list(|cursor| cursor.spelled(0))))
}

pub(crate) fn column_type(text: &str) -> Result<ColumnType> {
    Ok(declared_type(text)?.column_type)
}

pub(crate) fn declared_type(text: &str) -> Result<Declared> {
    whole(text, |cursor| {
        Ok(types::declared(&mut cursor.parser, cursor.dialect)?)
    })
}

fn whole<T>(text: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    Cursor::new(text, Dialect::Embedded)?.whole(read)
}

fn plain_statement(cursor: &mut Cursor) -> Result<Statement> {
    type Reader = fn(&mut Cursor) -> Result<Statement>;
    const READERS: &[(&str, Reader)] = &[
        ("REPLACE", write::replace),
        ("INSERT", write::insert),
        ("COPY", write::copy),
        ("CREATE", define::create),
        ("DROP", define::drop_object),
        ("ALTER", define::alter),
        ("SHOW", admin::show),
        ("DESCRIBE", admin::describe),
        ("DESC", admin::describe),
        ("SET", set::set),
        ("UNSET", set::unset),
        ("RESET", set::unset),
        ("KILL", admin::kill),
        ("OPTIMIZE", admin::optimize),
        ("VACUUM", admin::vacuum),
    ];
    if let Some(mutation) = mutate::mutation(cursor)? {
        return Ok(Statement::Mutation(Box::new(mutation)));
    }
    if cursor.sees_query(0) {
        return Ok(Statement::Query(cursor.query()?));
    }
    absent::refuse_statement(cursor)?;
    match READERS.iter().find(|(word, _)| cursor.take(word)) {
        Some((_, read)) => read(cursor),
        None => short_statement(cursor),
    }
}

fn short_statement(cursor: &mut Cursor) -> Result<Statement> {
    let control = |cursor: &mut Cursor, control| {
        cursor.take_any(&["TRANSACTION", "WORK"]);
        Statement::Control(control)
    };
    Ok(if cursor.take_any(&["BEGIN", "START TRANSACTION"]) {
        cursor.take_any(&["TRANSACTION", "WORK"]);
        as_of::begin(cursor)?
    } else if cursor.take("COMMIT") {
        control(cursor, Control::Commit)
    } else if cursor.take_any(&["ROLLBACK", "ABORT"]) {
        control(cursor, Control::Rollback)
    } else if cursor.take_any(&["USE DATABASE", "USE"]) {
        Statement::Control(Control::Set(vec![SessionChange::Use(cursor.identifier()?)]))
    } else if cursor.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        Statement::Catalog(CatalogChange::Truncate(cursor.name()?))
    } else if cursor.take("RENAME TABLE") {
        Statement::Catalog(CatalogChange::Rename(cursor.list(define::rename)?))
    } else if cursor.take("UNDROP TABLE") {
        Statement::Catalog(CatalogChange::UndropTable(cursor.name()?))
    } else if cursor.take("UNDROP DATABASE") {
        Statement::Catalog(CatalogChange::UndropDatabase(cursor.identifier()?))
    } else if cursor.take("CHECK TABLE") {
        Statement::Maintain(Maintenance::Check(cursor.name()?))
    } else if cursor.take_any(&["ANALYZE TABLE", "ANALYZE"]) {
        Statement::Maintain(Maintenance::Analyze(cursor.name()?))
    } else {
        return Err(cursor.expected("a statement"));
    })
}

pub(crate) fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) fn quote_always(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as SQL, in quotes only if it needs them.
pub(crate) fn quote_name(name: &str) -> String {
    const ALSO_RESERVED: &[&str] = &[
        "CASE",
        "CHECK",
        "CONSTRAINT",
        "CURRENT_DATE",
        "CURRENT_TIME",
        "CURRENT_TIMESTAMP",
        "DEFAULT",
        "FALSE",
        "NOT",
        "NULL",
        "PRIMARY",
        "TABLE",
        "TRUE",
        "UNSIGNED",
    ];
    let upper = name.to_ascii_uppercase();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name
            .chars()
            .all(|part| part.is_ascii_alphanumeric() || part == '_');
    let is_reserved = ALSO_RESERVED.contains(&upper.as_str())
        || ALL_KEYWORDS
            .binary_search(&upper.as_str())
            .is_ok_and(|index| {
                let keyword = &ALL_KEYWORDS_INDEX[index];
                RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
                    || RESERVED_FOR_IDENTIFIER.contains(keyword)
            });
    if is_plain && !is_reserved {
        name.to_owned()
    } else {
        quote_always(name)
    }
}
