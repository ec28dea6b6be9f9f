//! SHOW, DESCRIBE, SET and the statements of upkeep.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::statement::{Cell, Control, Filter, Maintenance, SessionChange, Statement, Subject};
use super::{Cursor, quote_string, write};
use crate::sql::error::{Result, unsupported};

pub(super) fn show(cursor: &mut Cursor) -> Result<Statement> {
    let full = cursor.take("FULL");
    cursor.take("SESSION");
    let database = |cursor: &mut Cursor| {
        cursor
            .take_any(&["FROM", "IN"])
            .then(|| cursor.identifier())
            .transpose()
    };
    let subject = if cursor.take_any(&["DATABASES", "SCHEMAS"]) {
        Subject::Databases
    } else if cursor.sees(&["TABLES", "VIEWS"]) {
        let only_views = cursor.identifier()?.eq_ignore_ascii_case("VIEWS");
        Subject::Tables {
            database: database(cursor)?,
            full,
            only_views,
        }
    } else if cursor.take_any(&["COLUMNS FROM", "COLUMNS IN", "FIELDS FROM", "FIELDS IN"]) {
        let mut name = cursor.name()?;
        name.database = database(cursor)?.or(name.database);
        Subject::Columns(name)
    } else if cursor.take_any(&["CREATE TABLE", "CREATE VIEW"]) {
        Subject::Create(cursor.name()?)
    } else if cursor.take("CREATE DATABASE") {
        Subject::CreateDatabase(cursor.identifier()?)
    } else if cursor.take_any(&["SETTINGS", "VARIABLES"]) {
        Subject::Settings
    } else if cursor.take("FUNCTIONS") {
        Subject::Functions
    } else if cursor.take("METRICS") {
        Subject::Metrics
    } else {
        return Err(cursor.expected(
            "DATABASES, TABLES, VIEWS, COLUMNS FROM, CREATE TABLE, SETTINGS, FUNCTIONS or METRICS",
        ));
    };
    let filter = if cursor.take("LIKE") {
        Some(Filter::Like(cursor.string()?))
    } else if cursor.take("WHERE") {
        Some(Filter::Where(Box::new(cursor.expression()?)))
    } else {
        None
    };
    Ok(Statement::Show { subject, filter })
}

pub(super) fn describe(cursor: &mut Cursor) -> Result<Statement> {
    cursor.take_any(&["TABLE", "VIEW"]);
    let subject = if cursor.sees_query(0) {
        Subject::QueryColumns(cursor.query()?)
    } else if matches!(cursor.peek(0), Token::SingleQuotedString(_)) {
        let file = quote_string(&cursor.string()?);
        Subject::QueryColumns(super::query(&format!("SELECT * FROM {file}"))?)
    } else {
        Subject::Columns(cursor.name()?)
    };
    Ok(Statement::Show {
        subject,
        filter: None,
    })
}

pub(super) fn set(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.sees(&["GLOBAL"]) {
        return Err(unsupported(
            "settings last for one session; leave out GLOBAL",
        ));
    }
    let are_variables = cursor.take("VARIABLE");
    let changes = cursor.list(|cursor| {
        if cursor.take("TIME ZONE") {
            return setting("time_zone".to_owned(), cursor);
        }
        cursor.take_any(&["SESSION", "LOCAL"]);
        let mut name = cursor.identifier()?.to_lowercase();
        if name == "@@session" && cursor.take_token(Token::Period) {
            name = cursor.identifier()?;
        }
        if !cursor.take_token(Token::Assignment) && !cursor.take("TO") {
            cursor.expect_token(Token::Eq)?;
        }
        let bare = name.trim_start_matches('@').to_owned();
        match are_variables || name.len() == bare.len() + 1 {
            true => Ok(SessionChange::Variable(bare, write::cell(cursor)?)),
            false => setting(bare, cursor),
        }
    })?;
    Ok(Statement::Control(Control::Set(changes)))
}

fn setting(name: String, cursor: &mut Cursor) -> Result<SessionChange> {
    let is_last = matches!(cursor.peek(1), Token::Comma | Token::SemiColon | Token::EOF);
    let value = match cursor.peek(0) {
        Token::Word(_) if cursor.sees(&["DEFAULT"]) => cursor.identifier().map(|_| None)?,
        Token::Word(word) if is_last && !word.value.starts_with('@') => {
            Some(Cell::Text(cursor.identifier()?))
        }
        _ => Some(write::cell(cursor)?),
    };
    Ok(SessionChange::Setting(name, value))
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

pub(super) fn optimize(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("TABLE")?;
    let table = cursor.name()?;
    if cursor.take("PURGE") {
        let vacuum = Maintenance::Vacuum {
            table: Some(table),
            retain_seconds: None,
            dry_run: false,
        };
        return Ok(Statement::Maintain(vacuum));
    }
    cursor.take_any(&["COMPACT SEGMENT", "COMPACT", "ALL"]);
    // Databend's LIMIT bounds the work, not the result.
    if cursor.take("LIMIT") {
        cursor.parser.parse_literal_uint()?;
    }
    Ok(Statement::Maintain(Maintenance::Compact(table)))
}

pub(super) fn vacuum(cursor: &mut Cursor) -> Result<Statement> {
    let names_table = cursor.take("TABLE") || !(cursor.at_end() || cursor.sees(&["RETAIN", "DRY"]));
    let table = names_table.then(|| cursor.name()).transpose()?;
    let mut retain_seconds = None;
    if cursor.take("RETAIN") {
        let count = cursor.parser.parse_literal_uint()?;
        let units = [
            ("DAY", 86_400),
            ("HOUR", 3600),
            ("MINUTE", 60),
            ("SECOND", 1),
        ];
        let unit = units
            .into_iter()
            .find(|(unit, _)| cursor.take_any(&[unit, &format!("{unit}S")]));
        let (_, seconds) = unit.ok_or_else(|| cursor.expected("HOURS"))?;
        retain_seconds = Some(count.saturating_mul(seconds));
    }
    let dry_run = cursor.take("DRY RUN");
    Ok(Statement::Maintain(Maintenance::Vacuum {
        table,
        retain_seconds,
        dry_run,
    }))
}
