//! LOAD DATA.

use sqlparser::tokenizer::Token;

use super::assignments::{column, value};
use crate::ast::{Columns, FieldTarget, LoadData, OnConflict, Source, Statement, Write, WriteKind};
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};

pub(super) fn load_data(cursor: &mut Cursor) -> Result<Statement> {
    cursor.take_any(&["LOW_PRIORITY", "CONCURRENT"]);
    if !cursor.take("LOCAL") {
        return Err(unsupported(
            "LOAD DATA needs LOCAL; read a file of the server with COPY t FROM 'file'",
        ));
    }
    cursor.expect("INFILE")?;
    let mut load = LoadData {
        path: cursor.string()?,
        charset: None,
        field_end: b"\t".to_vec(),
        quote: None,
        escape: Some(b'\\'),
        line_start: Vec::new(),
        line_end: None,
        skipped_lines: 0,
        fields: Vec::new(),
        assignments: Vec::new(),
    };
    let kind = if cursor.take("REPLACE") {
        WriteKind::Replace {
            keys: Vec::new(),
            delete_when: None,
        }
    } else if cursor.take("IGNORE") {
        WriteKind::Upsert(Box::new(OnConflict::keep_stored()))
    } else {
        WriteKind::Insert
    };
    cursor.expect("INTO TABLE")?;
    let table = cursor.name()?;
    if cursor.take_any(&["CHARACTER SET", "CHARSET"]) {
        load.charset = Some(cursor.option_value()?.to_lowercase());
    }
    layout(cursor, &mut load)?;
    let is_empty = (cursor.parser).consume_tokens(&[Token::LParen, Token::RParen]);
    let qualifier = table.table.to_lowercase();
    if !is_empty && *cursor.peek(0) == Token::LParen {
        load.fields = cursor.enclosed(|cursor| field_target(cursor, &qualifier))?;
    }
    if cursor.take("SET") {
        load.assignments = cursor.list(|cursor| {
            let column = column(cursor, &qualifier)?;
            cursor.expect_token(Token::Eq)?;
            Ok((column, value(cursor)?))
        })?;
    }
    Ok(Statement::Write(Box::new(Write {
        kind,
        table,
        columns: Columns::All,
        source: Source::Local(Box::new(load)),
    })))
}

fn layout(cursor: &mut Cursor, load: &mut LoadData) -> Result<()> {
    if cursor.take_any(&["FIELDS", "COLUMNS"]) {
        loop {
            if cursor.take("TERMINATED BY") {
                load.field_end = bytes(cursor)?;
            } else if cursor.take_any(&["ENCLOSED BY", "OPTIONALLY ENCLOSED BY"]) {
                load.quote = one_byte(cursor, "ENCLOSED BY")?;
            } else if cursor.take("ESCAPED BY") {
                load.escape = one_byte(cursor, "ESCAPED BY")?;
            } else {
                break;
            }
        }
    }
    if cursor.take("LINES") {
        loop {
            if cursor.take("TERMINATED BY") {
                load.line_end = Some(bytes(cursor)?);
            } else if cursor.take("STARTING BY") {
                load.line_start = bytes(cursor)?;
            } else {
                break;
            }
        }
    }
    if cursor.take("IGNORE") {
        load.skipped_lines = cursor.parser.parse_literal_uint()?;
        if !cursor.take_any(&["LINES", "ROWS"]) {
            return Err(cursor.expected("LINES"));
        }
    }
    Ok(())
}

fn bytes(cursor: &mut Cursor) -> Result<Vec<u8>> {
    let bytes = match cursor.peek(0) {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => {
            Some(text.clone().into_bytes())
        }
        Token::HexStringLiteral(digits) => hex::decode(digits).ok(),
        _ => None,
    };
    let bytes = bytes.ok_or_else(|| cursor.expected("a quoted string"))?;
    // Embedded, a backslash is itself, so MySQL's spelling would never match.
    if !cursor.is_mysql && matches!(bytes[..], [b'\\', b't' | b'n' | b'r', ..]) {
        return Err(invalid(
            "a backslash escapes only in a string such as E'\\t'",
        ));
    }
    cursor.parser.advance_token();
    Ok(bytes)
}

fn one_byte(cursor: &mut Cursor, clause: &str) -> Result<Option<u8>> {
    match bytes(cursor)?[..] {
        [] => Ok(None),
        [byte] => Ok(Some(byte)),
        _ => Err(invalid(format!("{clause} takes one byte, or ''"))),
    }
}

fn field_target(cursor: &mut Cursor, qualifier: &str) -> Result<FieldTarget> {
    let variable = match cursor.peek(0) {
        Token::Word(word) if word.quote_style.is_none() && word.value.starts_with('@') => {
            word.value.clone()
        }
        Token::AtSign => "@".to_owned(),
        _ => return Ok(FieldTarget::Column(column(cursor, qualifier)?)),
    };
    cursor.parser.advance_token();
    Ok(FieldTarget::Variable(variable))
}
