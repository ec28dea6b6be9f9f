//! SET and UNSET.

use sqlparser::tokenizer::Token;

use super::write;
use crate::ast::{
    Cell, Control, NEXT_TRANSACTION_ISOLATION, NEXT_TRANSACTION_READ_ONLY, SessionChange, Statement,
};
use crate::cursor::Cursor;
use crate::error::Result;

pub(super) fn set(cursor: &mut Cursor) -> Result<Statement> {
    let changes = if cursor.take("SESSION TRANSACTION") {
        cursor.list(|cursor| {
            transaction_mode(cursor, "transaction_read_only", "transaction_isolation")
        })?
    } else if cursor.take("TRANSACTION") {
        cursor.list(|cursor| {
            transaction_mode(
                cursor,
                NEXT_TRANSACTION_READ_ONLY,
                NEXT_TRANSACTION_ISOLATION,
            )
        })?
    } else {
        let are_variables = cursor.take("VARIABLE");
        let lists = cursor.list(|cursor| {
            match !are_variables && cursor.take_any(&["NAMES", "CHARACTER SET", "CHARSET"]) {
                true => names(cursor),
                false => Ok(vec![change(cursor, are_variables)?]),
            }
        })?;
        lists.into_iter().flatten().collect()
    };
    Ok(Statement::Control(Control::Set(changes)))
}

fn transaction_mode(
    cursor: &mut Cursor,
    read_only: &str,
    isolation: &str,
) -> Result<SessionChange> {
    const LEVELS: [&str; 4] = [
        "READ UNCOMMITTED",
        "READ COMMITTED",
        "REPEATABLE READ",
        "SERIALIZABLE",
    ];
    let (name, value) = if cursor.take("READ ONLY") {
        (read_only, "1".to_owned())
    } else if cursor.take("READ WRITE") {
        (read_only, "0".to_owned())
    } else {
        cursor.expect("ISOLATION LEVEL")?;
        let level = LEVELS.into_iter().find(|level| cursor.take(level));
        let level = level.ok_or_else(|| cursor.expected("an isolation level"))?;
        (isolation, level.replace(' ', "-"))
    };
    Ok(SessionChange::Setting(
        name.to_owned(),
        Some(Cell::Text(value)),
    ))
}

/// What follows SET NAMES.
fn names(cursor: &mut Cursor) -> Result<Vec<SessionChange>> {
    let setting = |cursor: &mut Cursor, name: &str| -> Result<_> {
        let value = (!cursor.take("DEFAULT")).then(|| cursor.option_value());
        Ok(SessionChange::Setting(
            name.into(),
            value.transpose()?.map(Cell::Text),
        ))
    };
    let mut changes = vec![setting(cursor, "names")?];
    if cursor.take("COLLATE") {
        changes.push(setting(cursor, "collation_connection")?);
    }
    Ok(changes)
}

fn change(cursor: &mut Cursor, is_variable: bool) -> Result<SessionChange> {
    if cursor.take("TIME ZONE") {
        return Ok(SessionChange::Setting("time_zone".into(), value(cursor)?));
    }
    let is_global = cursor.take("GLOBAL");
    cursor.take_any(&["SESSION", "LOCAL"]);
    let name = cursor.identifier()?.to_lowercase();
    if !cursor.take_token(Token::Assignment) && !cursor.take("TO") {
        cursor.expect_token(Token::Eq)?;
    }
    let bare = name.trim_start_matches('@');
    if is_variable || name.len() == bare.len() + 1 {
        return Ok(SessionChange::Variable(bare.into(), write::cell(cursor)?));
    }
    Ok(match bare.strip_prefix("global.") {
        Some(bare) => SessionChange::Global(bare.into(), value(cursor)?),
        None if is_global => SessionChange::Global(bare.into(), value(cursor)?),
        None => SessionChange::Setting(bare.into(), value(cursor)?),
    })
}

/// `None` is DEFAULT.
fn value(cursor: &mut Cursor) -> Result<Option<Cell>> {
    let is_last = matches!(cursor.peek(1), Token::Comma | Token::SemiColon | Token::EOF);
    Ok(match cursor.peek(0) {
        Token::Word(_) if cursor.sees(&["DEFAULT"]) => cursor.identifier().map(|_| None)?,
        Token::Word(word) if is_last && !word.value.starts_with('@') => {
            Some(Cell::Text(cursor.identifier()?))
        }
        _ => Some(write::cell(cursor)?),
    })
}

pub(super) fn unset(cursor: &mut Cursor) -> Result<Statement> {
    let are_variables = cursor.take("VARIABLE");
    cursor.take("SESSION");
    let names = match cursor.peek(0) {
        Token::LParen => cursor.enclosed(Cursor::identifier)?,
        _ => cursor.list(Cursor::identifier)?,
    };
    let changes = names.into_iter().map(|name| match are_variables {
        true => SessionChange::Variable(name.to_lowercase(), Cell::Null),
        false => SessionChange::Setting(name, None),
    });
    Ok(Statement::Control(Control::Set(changes.collect())))
}
