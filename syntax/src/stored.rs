//! SQL that is stored: a view, a default or a cluster expression.
//!
//! It means the same in every session, because a comment at its start names its dialect. Text
//! without one is embedded SQL.

use sqlparser::ast::{Expr, Query};
use sqlparser::tokenizer::{Token, Whitespace};
use upfuse_storage::format::FORMAT_1_MARKER;

use crate::ast::{Cell, StoredExpr};
use crate::cursor::Cursor;
use crate::dialect::Dialect;
use crate::error::Result;
use crate::security::Security;

const DIALECTS: [Dialect; 3] = [Dialect::Embedded, Dialect::MySql, Dialect::Format1];

/// What starts such a comment where a MySQL client is shown it.
pub(super) const LATER_VERSION: &str = "!999999";

fn marker(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Embedded => "/* dialect: embedded */ ",
        Dialect::MySql => "/* dialect: mysql */ ",
        Dialect::Format1 => FORMAT_1_MARKER,
    }
}

/// The dialect that a comment names, given the text between its brackets.
pub(super) fn named_by(comment: &str) -> Option<Dialect> {
    let comment = comment.strip_prefix(LATER_VERSION).unwrap_or(comment);
    let names =
        |&dialect: &Dialect| marker(dialect).trim_matches(['/', '*', ' ']) == comment.trim();
    DIALECTS.into_iter().find(names)
}

/// Stored SQL and its dialect.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    /// The dialect that it was written in.
    pub dialect: Dialect,
    /// Without the comment.
    pub text: &'a str,
}

impl<'a> Stored<'a> {
    /// Splits stored SQL at the end of its dialect comment. A view's [`Security`] is left out.
    pub fn read(stored: &'a str) -> Self {
        let (_, stored) = Security::split(stored);
        let marked = |dialect| Some((dialect, stored.strip_prefix(marker(dialect))?));
        let found = DIALECTS.into_iter().find_map(marked);
        let (dialect, text) = found.unwrap_or((Dialect::Embedded, stored));
        Self { dialect, text }
    }

    /// The text to store.
    pub fn marked(self) -> String {
        self.marker_for(Dialect::Embedded).to_owned() + self.text
    }

    /// The comment that a session of the dialect `reader` needs before the text, if any.
    pub fn marker_for(self, reader: Dialect) -> &'static str {
        let is_literal = |expr: Expr| !matches!(expr.into(), Cell::Expression(_));
        match self.dialect == reader || self.parse(Cursor::expression).is_ok_and(is_literal) {
            true => "",
            false => marker(self.dialect),
        }
    }

    /// Parses the text as a view's query.
    pub fn query(self) -> Result<Box<Query>> {
        self.parse(Cursor::query)
    }

    /// Parses the text as a default or a cluster expression.
    pub fn expression(self) -> Result<StoredExpr> {
        self.parse(|cursor| cursor.stored_expression(0))
    }

    fn parse<T>(self, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
        Cursor::new(self.text, self.dialect)?.whole(read)
    }
}

impl StoredExpr {
    /// The text to store.
    pub fn marked(&self) -> String {
        let (dialect, text) = (self.dialect, self.text.as_str());
        Stored { dialect, text }.marked()
    }
}

impl Cursor {
    /// An expression to store, whose operators bind more tightly than `precedence`.
    pub(super) fn stored_expression(&mut self, precedence: u8) -> Result<StoredExpr> {
        let (expr, text, dialect) = self.stored(|cursor| cursor.expression_above(precedence))?;
        Ok(StoredExpr {
            expr,
            text,
            dialect,
        })
    }

    /// Reads SQL in the dialect that a comment at its start names, or else in this cursor's. Also
    /// gives its text and that dialect.
    pub(super) fn stored<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, String, Dialect)> {
        let start = self.parser.index();
        let ahead = || (start..).map(|index| self.parser.token_at(index));
        let mut leading = ahead()
            .map(|next| &next.token)
            .take_while(|token| matches!(token, Token::Whitespace(_) | Token::LParen));
        let named = leading.find_map(|token| match token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) => named_by(comment),
            _ => None,
        });
        let Some(dialect) = named else {
            return Ok((read(self)?, self.text_since(start), self.dialect));
        };
        let rest = ahead().take_while(|next| next.token != Token::EOF);
        let mut inner = Self::over(rest.cloned().collect(), dialect);
        let value = read(&mut inner)?;
        for _ in 0..inner.parser.index() {
            self.parser.next_token_no_skip();
        }
        Ok((value, inner.text_since(0), dialect))
    }
}
