//! The definition of one column.

use sqlparser::ast::{Expr, Value};
use sqlparser::tokenizer::Token;
use upfuse_storage::Limit;

use super::{constraint, dump};
use crate::ast::{Column, StoredExpr};
use crate::checks::Check;
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};
use crate::grammar;
use crate::words::is_word;

pub(super) fn column(cursor: &mut Cursor) -> Result<Column> {
    let name = cursor.identifier()?;
    let mut column = Column {
        nullable: is_word(cursor.peek(0), "NULLABLE").then_some(true),
        declared: dump::column_type(cursor, &name)?,
        name,
        auto_increment: false,
        primary_key: false,
        default: None,
        on_update: None,
        comment: None,
    };
    loop {
        if cursor.take("NOT NULL") {
            column.nullable = Some(false);
        } else if cursor.take("NULL") {
            column.nullable = Some(true);
        } else if cursor.take("PRIMARY KEY") {
            column.primary_key = true;
        } else if cursor.take("DEFAULT") {
            column.default = default(cursor, &column)?;
        } else if cursor.take("COMMENT") {
            column.comment = Some(cursor.string()?);
        } else if cursor.take("AUTO_INCREMENT") {
            column.auto_increment = true;
        } else if cursor.take("ON UPDATE") {
            column.on_update = Some(digits_of_now(cursor)?);
        } else if cursor.is_mysql && dump::take_text_options(cursor)?
            || constraint::take_of_column(cursor)?
        {
        } else if cursor.take("ZEROFILL") {
            cursor.require_off(Check::All, &constraint::refusal("ZEROFILL"))?;
        } else if cursor.checks.are_off() && cursor.take("SRID") {
            cursor.parser.parse_literal_uint()?;
        } else if cursor.sees(&["GENERATED"]) {
            return Err(unsupported(format!(
                "GENERATED is not supported; make {} a plain column, or compute it in a view",
                column.name
            )));
        } else if cursor.sees(&["AUTOINCREMENT", "COLLATE", "INVISIBLE"]) {
            let word = cursor.peek(0).to_string().to_uppercase();
            return Err(unsupported(constraint::refusal(&word)));
        } else {
            return Ok(column);
        }
    }
}

fn default(cursor: &mut Cursor, column: &Column) -> Result<Option<StoredExpr>> {
    let is_time = column.declared.column_type.to_arrow().is_temporal();
    let default = match (cursor.peek(0), column.declared.limit) {
        (Token::SingleQuotedString(text), _)
            if is_time && cursor.checks.are_off() && text.starts_with("0000-00-00") =>
        {
            let note = format!("column {} has no default in place of {text}", column.name);
            cursor.notes.push(note);
            None
        }
        (Token::SingleQuotedByteStringLiteral(bits), Some(Limit::Bits(_))) => {
            let number = u64::from_str_radix(bits, 2);
            let text = number.map_err(|_| cursor.expected("bits"))?.to_string();
            Some(StoredExpr {
                expr: Expr::value(Value::Number(text.clone(), false)),
                text,
                dialect: cursor.dialect,
            })
        }
        _ => return (cursor.stored_expression(grammar::default_precedence())).map(Some),
    };
    cursor.parser.advance_token();
    Ok(default)
}

/// How many digits of a second `CURRENT_TIMESTAMP [(n)]` has.
fn digits_of_now(cursor: &mut Cursor) -> Result<u8> {
    if !cursor.take_any(&["CURRENT_TIMESTAMP", "NOW", "LOCALTIMESTAMP"]) {
        return Err(cursor.expected("CURRENT_TIMESTAMP"));
    }
    let mut digits = if cursor.is_mysql { 0 } else { 6 };
    if cursor.take_token(Token::LParen) && !cursor.take_token(Token::RParen) {
        digits = cursor.parser.parse_literal_uint()?;
        cursor.expect_token(Token::RParen)?;
    }
    match digits {
        0..=6 => Ok(digits as u8),
        _ => Err(invalid("CURRENT_TIMESTAMP takes a number from 0 to 6")),
    }
}
