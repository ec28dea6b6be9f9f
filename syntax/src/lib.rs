//! The parser of upfuse's SQL: from text to a [`Statement`].
//!
//! ```
//! use upfuse_syntax::Statement;
//!
//! let statement = upfuse_syntax::statement("REPLACE INTO stock ON (item) VALUES ('nut', 9)")?;
//! assert!(matches!(statement, Statement::Write(_)));
//! # Ok::<(), upfuse_syntax::Error>(())
//! ```
//!
//! `sqlparser` makes the tokens, and reads queries and expressions as `grammar` tells it. It does
//! not know Databend's statements, so `parse` reads those through a `cursor`, into the types of
//! `ast`. [`mysql`] is the way in for the bytes that a MySQL client sends.

mod as_of;
mod ast;
mod calls;
mod changes;
mod charsets;
mod checks;
mod cursor;
mod dialect;
mod error;
mod grammar;
mod interval;
mod limits;
mod locks;
pub mod mysql;
mod parameters;
mod parse;
mod privileges;
mod quote;
mod security;
mod splitter;
mod stored;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod types;
mod walk;
mod words;

use sqlparser::ast::{Expr, Query};
use upfuse_storage::ColumnType;

pub use self::as_of::is_as_of;
pub use self::ast::*;
pub use self::calls::{call, fill, string_literal, unnamed};
pub use self::charsets::{check_charset, check_collation};
pub use self::checks::Checks;
use self::cursor::Cursor;
pub use self::dialect::Dialect;
pub use self::error::{Error, Result};
pub use self::limits::{bound_depth, check_size};
pub use self::locks::asks_for_locks;
pub use self::mysql::redact::redact;
pub use self::parameters::{Literal, Parameters};
pub use self::privileges::Privileges;
pub use self::quote::{quote_always, quote_name, quote_string};
pub use self::security::Security;
pub use self::splitter::StatementSplitter;
pub use self::stored::Stored;
pub use self::types::{Declared, type_to_sql};
pub use self::walk::{visit_expressions, visit_expressions_mut, visit_relations, walk, walk_mut};

/// Parses one statement of embedded SQL.
pub fn statement(text: &str) -> Result<Statement> {
    whole(text, parse::statement)
}

/// Like [`statement`], with `parameters` in the places of its placeholders.
pub fn statement_with(text: &str, parameters: &Parameters) -> Result<Statement> {
    parameters.statement(cursor::tokens(text, Dialect::Embedded)?)
}

/// Parses a text that must be one query.
pub fn query(text: &str) -> Result<Box<Query>> {
    whole(text, Cursor::query)
}

/// Parses a text that must be one expression.
pub fn expression(text: &str) -> Result<Expr> {
    whole(text, Cursor::expression)
}

/// Expressions with commas between them, and perhaps parentheses around them all.
pub fn expression_list(text: &str) -> Result<Vec<StoredExpr>> {
    whole(text, |cursor| {
        cursor.enclosed(|cursor| cursor.stored_expression(0))
    })
    .or_else(|_| {
        whole(text, |cursor| {
            cursor.list(|cursor| cursor.stored_expression(0))
        })
    })
}

/// Parses the name of a type, and drops any limit that it declares.
pub fn column_type(text: &str) -> Result<ColumnType> {
    Ok(declared_type(text)?.column_type)
}

/// Parses the name of a type, such as `VARCHAR(20)`.
pub fn declared_type(text: &str) -> Result<Declared> {
    whole(text, |cursor| {
        types::declared(&mut cursor.parser, cursor.dialect)
    })
}

fn whole<T>(text: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    Cursor::new(text, Dialect::Embedded)?.whole(read)
}
