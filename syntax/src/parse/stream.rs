//! CREATE STREAM.

use sqlparser::tokenizer::Token;

use crate::ast::{CatalogChange, CreateStream, OnExists, Point, Statement, StreamStart};
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};

/// Reads from the stream's name on.
pub(super) fn create(cursor: &mut Cursor, on_exists: OnExists) -> Result<Statement> {
    let name = cursor.name()?;
    cursor.expect("ON TABLE")?;
    let mut stream = CreateStream {
        name,
        on_exists,
        table: cursor.name()?,
        start: StreamStart::Now,
        comment: None,
    };
    while !cursor.at_end() {
        let start = if cursor.take("AT") {
            point(cursor)?
        } else if cursor.take("SHOW_INITIAL_ROWS") {
            match flag(cursor)? {
                true => StreamStart::Empty,
                false => continue,
            }
        } else if cursor.take("APPEND_ONLY") {
            match flag(cursor)? {
                true => return Err(no_append_only()),
                false => continue,
            }
        } else if cursor.take("COMMENT") {
            cursor.take_token(Token::Eq);
            stream.comment = Some(cursor.string()?);
            continue;
        } else {
            return Err(cursor.expected("AT, SHOW_INITIAL_ROWS or COMMENT"));
        };
        if !matches!(
            std::mem::replace(&mut stream.start, start),
            StreamStart::Now
        ) {
            return Err(invalid(
                "a stream has one start: give AT or SHOW_INITIAL_ROWS = TRUE, once",
            ));
        }
    }
    Ok(Statement::Catalog(CatalogChange::CreateStream(Box::new(
        stream,
    ))))
}

fn point(cursor: &mut Cursor) -> Result<StreamStart> {
    cursor.expect_token(Token::LParen)?;
    let kind = cursor.identifier()?;
    cursor.expect_token(Token::RArrow)?;
    let start = match kind.eq_ignore_ascii_case("STREAM") {
        true => StreamStart::Stream(cursor.name()?),
        false => {
            let value = cursor.expression()?;
            StreamStart::At(Box::new(Point { kind, value }))
        }
    };
    cursor.expect_token(Token::RParen).map(|()| start)
}

fn flag(cursor: &mut Cursor) -> Result<bool> {
    cursor.take_token(Token::Eq);
    match ["FALSE", "TRUE"].iter().position(|word| cursor.take(word)) {
        Some(position) => Ok(position == 1),
        None => Err(cursor.expected("TRUE or FALSE")),
    }
}

fn no_append_only() -> crate::error::Error {
    unsupported(
        "a stream gives all changes; for new keys alone, read it WHERE change$action = 'INSERT' \
         AND NOT change$is_update",
    )
}
