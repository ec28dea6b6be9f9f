//! SHOW, DESCRIBE, KILL and the maintenance statements.

use sqlparser::tokenizer::Token;

use crate::ast::{Filter, Maintenance, MySqlSubject, Name, Statement, Subject, Victim};
use crate::cursor::Cursor;
use crate::error::Result;
use crate::quote::quote_string;

pub(super) fn show(cursor: &mut Cursor) -> Result<Statement> {
    let full = cursor.take("FULL");
    cursor.take_any(&["SESSION", "GLOBAL"]);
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
        Subject::Columns {
            table: table_in_database(cursor)?,
            full,
        }
    } else if let Some(subject) = mysql_subject(cursor, full)? {
        Subject::MySql(subject)
    } else if cursor.take_any(&["CREATE TABLE", "CREATE VIEW", "CREATE MATERIALIZED VIEW"]) {
        Subject::Create(cursor.name()?)
    } else if cursor.take_any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
        Subject::CreateDatabase {
            if_missing: cursor.take("IF NOT EXISTS"),
            name: cursor.identifier()?,
        }
    } else if cursor.take_any(&["SETTINGS", "VARIABLES"]) {
        Subject::Settings
    } else if cursor.take("STREAMS") {
        Subject::Streams(database(cursor)?)
    } else if cursor.take("CREATE STREAM") {
        Subject::CreateStream(cursor.name()?)
    } else if cursor.take("FUNCTIONS") {
        Subject::Functions
    } else if cursor.take("METRICS") {
        Subject::Metrics
    } else {
        return Err(cursor.expected(
            "DATABASES, TABLES, VIEWS, COLUMNS FROM, CREATE TABLE, SETTINGS, FUNCTIONS, METRICS or PROCESSLIST",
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

fn database(cursor: &mut Cursor) -> Result<Option<String>> {
    cursor
        .take_any(&["FROM", "IN"])
        .then(|| cursor.identifier())
        .transpose()
}

fn table_in_database(cursor: &mut Cursor) -> Result<Name> {
    let mut name = cursor.name()?;
    name.database = database(cursor)?.or(name.database);
    Ok(name)
}

fn mysql_subject(cursor: &mut Cursor, full: bool) -> Result<Option<MySqlSubject>> {
    Ok(Some(if cursor.is_mysql && cursor.take("VARIABLES") {
        MySqlSubject::Variables
    } else if cursor.take("STATUS") {
        MySqlSubject::Status
    } else if cursor.take("WARNINGS") {
        MySqlSubject::Warnings
    } else if cursor.take("ERRORS") {
        MySqlSubject::Errors
    } else if cursor.take("PROCESSLIST") {
        MySqlSubject::Processes { full }
    } else if cursor.take_any(&["INDEX", "INDEXES", "KEYS"]) {
        cursor.take_any(&["FROM", "IN"]);
        MySqlSubject::Indexes(table_in_database(cursor)?)
    } else if cursor.take_any(&["CHARACTER SET", "CHARSET"]) {
        MySqlSubject::Charsets
    } else if cursor.take("COLLATION") {
        MySqlSubject::Collations
    } else if cursor.take("TABLE STATUS") {
        MySqlSubject::TableStatus(database(cursor)?)
    } else if cursor.take_any(&["ENGINES", "STORAGE ENGINES"]) {
        MySqlSubject::Engines
    } else if cursor.take("PRIVILEGES") {
        MySqlSubject::Privileges
    } else if cursor.take("PLUGINS") {
        MySqlSubject::Plugins
    } else if cursor.take("TRIGGERS") {
        database(cursor).map(|_| MySqlSubject::Triggers)?
    } else if cursor.take("EVENTS") {
        database(cursor).map(|_| MySqlSubject::Events)?
    } else if cursor.take_any(&["PROCEDURE STATUS", "FUNCTION STATUS"]) {
        MySqlSubject::Routines
    } else {
        return Ok(None);
    }))
}

pub(super) fn describe(cursor: &mut Cursor) -> Result<Statement> {
    // STREAM is not reserved, so it may be the name itself.
    if !cursor.take_any(&["TABLE", "VIEW"]) && matches!(cursor.peek(1), Token::Word(_)) {
        cursor.take("STREAM");
    }
    let subject = if cursor.sees_query(0) {
        Subject::QueryColumns(cursor.query()?)
    } else if matches!(cursor.peek(0), Token::SingleQuotedString(_)) {
        let file = quote_string(&cursor.string()?);
        Subject::QueryColumns(crate::query(&format!("SELECT * FROM {file}"))?)
    } else {
        Subject::Columns {
            table: cursor.name()?,
            full: false,
        }
    };
    Ok(Statement::Show {
        subject,
        filter: None,
    })
}

pub(super) fn kill(cursor: &mut Cursor) -> Result<Statement> {
    let (says_query, says_connection) = (cursor.take("QUERY"), cursor.take("CONNECTION"));
    if !matches!(
        cursor.peek(0),
        Token::Number(..) | Token::SingleQuotedString(_)
    ) {
        return Err(cursor.expected("the id of a connection or a query"));
    }
    let mut id = cursor.option_value()?;
    while cursor.take_token(Token::Minus) {
        id.push('-');
        id += &cursor.option_value()?;
    }
    let (victim, only_statement) = match id.parse() {
        Ok(connection) => (Victim::Connection(connection), says_query),
        Err(_) => (Victim::Query(id), !says_connection),
    };
    Ok(Statement::Kill {
        victim,
        only_statement,
    })
}

pub(super) fn optimize(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("TABLE")?;
    let table = cursor.name()?;
    if cursor.take("PURGE") {
        let vacuum = Maintenance::Vacuum {
            table: Some(table),
            retain_seconds: None,
            force: false,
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
    let force = retain_seconds.is_some() && cursor.take("FORCE");
    let dry_run = cursor.take("DRY RUN");
    Ok(Statement::Maintain(Maintenance::Vacuum {
        table,
        retain_seconds,
        force,
        dry_run,
    }))
}
