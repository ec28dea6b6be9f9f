//! INSERT, REPLACE and COPY.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::{conflict, define};
use crate::ast::{
    Cell, Columns, FileRead, OnConflict, Options, Source, Statement, Write, WriteKind,
};
use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::quote::quote_always;
use crate::words::is_word;

pub(super) fn insert(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.take("OR REPLACE") {
        return replace(cursor);
    }
    let kind = if cursor.take_any(&["IGNORE", "OR IGNORE"]) {
        WriteKind::Upsert(Box::new(OnConflict::keep_stored()))
    } else if cursor.take("OVERWRITE") {
        WriteKind::Overwrite
    } else {
        WriteKind::Insert
    };
    write(cursor, |_| Ok(kind))
}

pub(super) fn replace(cursor: &mut Cursor) -> Result<Statement> {
    write(cursor, |cursor| {
        let has_keys = cursor.take_any(&["ON CONFLICT", "ON"]);
        let keys = if has_keys {
            cursor.enclosed(Cursor::identifier)?
        } else {
            Vec::new()
        };
        let delete_when = match cursor.take("DELETE WHEN") {
            true => Some(Box::new(condition_before_source(cursor)?)),
            false => None,
        };
        Ok(WriteKind::Replace { keys, delete_when })
    })
}

fn write(
    cursor: &mut Cursor,
    kind: impl FnOnce(&mut Cursor) -> Result<WriteKind>,
) -> Result<Statement> {
    cursor.take("INTO");
    cursor.take("TABLE");
    let table = cursor.name()?;
    let mut columns = column_list(cursor)?;
    let mut kind = kind(cursor)?;
    let source = if matches!(columns, Columns::All) && cursor.is_mysql && cursor.take("SET") {
        let pairs = cursor.list(|cursor| {
            let name = cursor.identifier()?;
            cursor.expect_token(Token::Eq)?;
            Ok((name, cell(cursor)?))
        })?;
        let (names, row) = pairs.into_iter().unzip();
        columns = Columns::Listed(names);
        Source::Values(vec![row])
    } else {
        source(cursor)?
    };
    if matches!(kind, WriteKind::Insert)
        && let Some(conflict) = conflict::on_conflict(cursor, &table)?
    {
        kind = WriteKind::Upsert(Box::new(conflict));
    }
    Ok(Statement::Write(Box::new(Write {
        kind,
        table,
        columns,
        source,
    })))
}

/// Cuts the condition out before parsing it: `gone (SELECT ...)` would read as a function call.
fn condition_before_source(cursor: &mut Cursor) -> Result<Expr> {
    const TAKES_OPERAND: &[&str] = &["IN", "EXISTS", "AND", "OR", "NOT", "ANY", "ALL"];
    let (mut tokens, mut depth, mut after_operand) = (Vec::new(), 0, false);
    while !cursor.at_end() {
        let starts_source = match cursor.peek(0) {
            Token::LParen => after_operand && cursor.sees_query(0),
            _ => after_operand && cursor.sees(&["SELECT", "WITH", "VALUES"]),
        };
        if depth == 0 && starts_source {
            break;
        }
        let next = cursor.parser.next_token();
        depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
        after_operand = match &next.token {
            Token::Word(_) => !TAKES_OPERAND.iter().any(|word| is_word(&next.token, word)),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => true,
            token => matches!(token, Token::RParen | Token::RBracket),
        };
        tokens.push(next);
    }
    let mut condition = Cursor::over(tokens, cursor.dialect);
    let expr = condition.expression()?;
    condition.finish()?;
    Ok(expr)
}

fn source(cursor: &mut Cursor) -> Result<Source> {
    if cursor.take("DEFAULT VALUES") {
        return Ok(Source::Values(vec![Vec::new()]));
    }
    if !cursor.take_any(&["VALUES", "VALUE"]) {
        return match cursor.sees_query(0) {
            true => Ok(Source::Query(cursor.query()?)),
            false => Err(cursor.expected("VALUES or a query")),
        };
    }
    let mut rows = vec![row(cursor)?];
    while cursor.take_token(Token::Comma) && !cursor.at_end() {
        let row = row(cursor)?;
        if row.len() != rows[0].len() {
            return Err(Error::ValueCount(format!(
                "row {} of VALUES has {} values, but the first has {}",
                rows.len() + 1,
                row.len(),
                rows[0].len()
            )));
        }
        rows.push(row);
    }
    Ok(Source::Values(rows))
}

/// A row without values takes every default.
fn row(cursor: &mut Cursor) -> Result<Vec<Cell>> {
    match takes_empty_list(cursor) {
        true => Ok(Vec::new()),
        false => cursor.enclosed(cell),
    }
}

fn takes_empty_list(cursor: &mut Cursor) -> bool {
    cursor
        .parser
        .consume_tokens(&[Token::LParen, Token::RParen])
}

pub(super) fn cell(cursor: &mut Cursor) -> Result<Cell> {
    // Lone literals are most of a long list, and need no expression tree.
    if matches!(
        cursor.peek(1),
        Token::Comma | Token::RParen | Token::EOF | Token::SemiColon
    ) {
        let literal = match cursor.peek(0) {
            Token::Number(digits, _) => Some(Cell::Number(digits.replace('_', ""))),
            Token::SingleQuotedString(text) => Some(Cell::Text(text.clone())),
            token if is_word(token, "DEFAULT") => Some(Cell::Default),
            _ => None,
        };
        if let Some(literal) = literal {
            cursor.parser.advance_token();
            return Ok(literal);
        }
    }
    Ok(cursor.expression()?.into())
}

pub(super) fn copy(cursor: &mut Cursor) -> Result<Statement> {
    let query = if cursor.sees_query(0) {
        cursor.query()?
    } else {
        cursor.take("INTO");
        let table = cursor.name()?;
        let columns = column_list(cursor)?;
        if cursor.take("FROM") {
            let (pattern, options) = file_and_options(cursor)?;
            let source = Source::File(FileRead {
                pattern,
                columns: None,
                options,
            });
            return Ok(Statement::Write(Box::new(Write {
                kind: WriteKind::Insert,
                table,
                columns,
                source,
            })));
        }
        let quoted = |names: Vec<&String>, separator| {
            names
                .into_iter()
                .map(|name| quote_always(name))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let list = match &columns {
            Columns::Listed(names) => quoted(names.iter().collect(), ", "),
            _ => "*".to_owned(),
        };
        let table = quoted(table.database.iter().chain([&table.table]).collect(), ".");
        crate::query(&format!("SELECT {list} FROM {table}"))?
    };
    cursor.expect("TO")?;
    let (path, options) = file_and_options(cursor)?;
    Ok(Statement::Copy {
        query,
        path,
        options,
    })
}

fn file_and_options(cursor: &mut Cursor) -> Result<(String, Options)> {
    let path = cursor.string()?;
    cursor.take_any(&["WITH", "OPTIONS"]);
    Ok((
        path,
        if cursor.at_end() {
            Vec::new()
        } else {
            cursor.enclosed(define::option)?
        },
    ))
}

fn column_list(cursor: &mut Cursor) -> Result<Columns> {
    Ok(if takes_empty_list(cursor) {
        Columns::All
    } else if *cursor.peek(0) == Token::LParen && !cursor.sees_query(0) {
        Columns::Listed(cursor.enclosed(Cursor::identifier)?)
    } else if cursor.take("BY NAME") {
        Columns::ByName
    } else {
        Columns::All
    })
}
