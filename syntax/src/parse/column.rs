//! The definition of one column.

use sqlparser::tokenizer::Token;

use crate::ast::Column;
use crate::charsets::{check_charset, check_collation};
use crate::cursor::Cursor;
use crate::error::{Error, Result, unsupported};
use crate::words::is_word;
use crate::{grammar, types};

pub(super) fn column(cursor: &mut Cursor) -> Result<Column> {
    let name = cursor.identifier()?;
    let mut column = Column {
        name,
        nullable: is_word(cursor.peek(0), "NULLABLE").then_some(true),
        declared: types::declared(&mut cursor.parser, cursor.dialect)?,
        auto_increment: false,
        primary_key: false,
        default: None,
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
            column.default = Some(cursor.stored_expression(grammar::default_precedence())?);
        } else if cursor.take("COMMENT") {
            column.comment = Some(cursor.string()?);
        } else if cursor.take("AUTO_INCREMENT") {
            column.auto_increment = true;
        } else if cursor.is_mysql && take_text_options(cursor)? {
        } else if cursor.take("ON UPDATE") {
            return Err(unsupported(format!(
                "ON UPDATE is not supported; set column {} in each UPDATE",
                column.name
            )));
        } else if cursor.sees(&[
            "UNIQUE",
            "CHECK",
            "REFERENCES",
            "AUTOINCREMENT",
            "GENERATED",
            "COLLATE",
            "ZEROFILL",
            "INVISIBLE",
        ]) {
            return Err(no_such_constraint(cursor));
        } else {
            return Ok(column);
        }
    }
}

pub(super) fn no_such_constraint(cursor: &Cursor) -> Error {
    unsupported(format!(
        "{} is not supported; a column can have NOT NULL, DEFAULT, AUTO_INCREMENT, COMMENT and PRIMARY KEY",
        cursor.peek(0).to_string().to_uppercase()
    ))
}

/// Takes a character set or collation, if it is UTF-8 compared by bytes, as all text here is.
pub(super) fn take_text_options(cursor: &mut Cursor) -> Result<bool> {
    let charset = [
        "DEFAULT CHARACTER SET",
        "DEFAULT CHARSET",
        "CHARACTER SET",
        "CHARSET",
    ];
    let check = if cursor.take_any(&["DEFAULT COLLATE", "COLLATE"]) {
        check_collation
    } else if cursor.take_any(&charset) {
        check_charset
    } else {
        return Ok(false);
    };
    cursor.take_token(Token::Eq);
    check(&cursor.option_value()?).map(|()| true)
}
