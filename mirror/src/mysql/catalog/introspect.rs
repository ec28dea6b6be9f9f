//! Reads definitions from the server's catalog, as they are now.

use std::time::Duration;

use crate::mysql::bytes::Malformed;
use crate::mysql::client::{Client, Failure, NO_SUCH_DATABASE, quoted};
use crate::mysql::ddl::{self, Body, Dialect, Statement};
use crate::mysql::schema::{DefaultValue, Definition, Kind, problem};
use crate::mysql::server::Server;
use crate::source::{Message, Problem, Result};

const TABLES_PER_TRIP: usize = 200;
const SCAN_TIMEOUT: Duration = Duration::from_secs(3600);

/// The mirror's names for a database's tables, without its views and sequences.
pub(in crate::mysql) fn list_tables(
    client: &mut Client,
    server: &Server,
    database: &str,
) -> Result<Vec<String>, Failure> {
    let listed = match client.query(&format!("SHOW FULL TABLES FROM {}", quoted(database))) {
        Err(failure) if failure.is_any_of(&[NO_SUCH_DATABASE]) => return Ok(Vec::new()),
        listed => listed?,
    };
    let is_table = |kind: &str| matches!(kind, "BASE TABLE" | "SYSTEM VERSIONED");
    let tables = listed.pairs().filter(|(_, kind)| is_table(kind));
    let schemas = &server.scope.selection.schemas;
    Ok(tables
        .map(|(table, _)| schemas.name_of(database, &table))
        .collect())
}

pub(in crate::mysql) fn read_definitions(
    client: &mut Client,
    server: &Server,
    tables: &[String],
) -> Result<Vec<Result<Definition, Problem>>, Failure> {
    let mut definitions = Vec::new();
    for tables in tables.chunks(TABLES_PER_TRIP) {
        let show = |table: &String| format!("SHOW CREATE TABLE {}", server.path(table));
        let answers = client.query_all(&tables.iter().map(show).collect::<Vec<_>>().join(";"))?;
        if answers.len() != tables.len() {
            return Err(Malformed.into());
        }
        let read = tables.iter().zip(answers);
        definitions.extend(read.map(|(table, answer)| parse(server, table, &answer.text(0, 1))));
    }
    Ok(definitions)
}

fn parse(server: &Server, table: &str, sql: &str) -> Result<Definition, Problem> {
    let located = server.scope.locate(table);
    let dialect = Dialect::plain(&server.scope, &located.database);
    let refusal = |what: &str, clause: &str| {
        let fix = match clause {
            "" => Message::exclude(table),
            _ => Message::from(format!("ALTER TABLE {} {clause}; or ", server.path(table)))
                .then(Message::exclude(table)),
        };
        problem(table, format!("table {table} {what}"), fix)
    };
    if sql.contains("/* mariadb-5.3 */") || sql.contains("/* 5.5 binary format */") {
        return Err(refusal("stores times in an old format", "FORCE"));
    }
    let Statement::Create {
        body: Body::Defined(draft),
        ..
    } = ddl::parse(sql, &dialect)
    else {
        return Err(refusal("has a definition that upfuse cannot read", ""));
    };
    if let Some((what, clause)) = draft.obstacle() {
        return Err(refusal(&what, clause));
    }
    let mut definition = Definition::create(&located.table, draft, "", &dialect);
    forget_inexact_values(&mut definition);
    Ok(definition)
}

/// The catalog prints `?` for characters beyond U+FFFF, and only six digits of a FLOAT.
fn forget_inexact_values(definition: &mut Definition) {
    for column in &mut definition.columns {
        if let Kind::Labels {
            charset, labels, ..
        } = &mut column.kind
            && charset.holds_all_of_unicode()
        {
            for label in labels {
                label.take_if(|label| label.contains('?'));
            }
        }
        if let DefaultValue::Text(text) | DefaultValue::Number(text) = &column.default {
            let is_rounded = matches!(column.kind, Kind::Float { is_double, .. } if !is_double);
            if text.contains('?') || (is_rounded && text != "0") {
                column.default = DefaultValue::Unknown;
            }
        }
    }
}

/// Learns the labels that the catalog does not print faithfully, from rows that hold them.
pub(in crate::mysql) fn complete_labels(
    client: &mut Client,
    server: &Server,
    table: &str,
    definition: &mut Definition,
) -> Result<(), Failure> {
    for column in &mut definition.columns {
        let Kind::Labels {
            is_set,
            charset,
            labels,
        } = &mut column.kind
        else {
            continue;
        };
        if !server.scope.selection.has_column(table, &column.name) {
            continue;
        }
        let (name, path) = (quoted(&column.name), server.path(table));
        for (index, label) in labels.iter_mut().enumerate().filter(|it| it.1.is_none()) {
            // A set prints only the labels that it has, so ours comes after those of lower bits.
            let (rank, test) = match is_set {
                true => (
                    format!("BIT_COUNT(({name} + 0) & ((1 << {index}) - 1))"),
                    format!("({name} + 0) >> {index} & 1"),
                ),
                false => ("0".into(), format!("{name} + 0 = {index} + 1")),
            };
            let timeout = std::mem::replace(&mut client.packets.timeout, SCAN_TIMEOUT);
            let sql = format!("SELECT {name}, {rank} FROM {path} WHERE {test} LIMIT 1");
            let found = client.query(&sql)?;
            client.packets.timeout = timeout;
            let Some(Some(value)) = found.rows.first().and_then(|row| row.first()) else {
                continue;
            };
            let (text, rank) = (charset.to_text(value), found.text(0, 1).parse());
            *label = match is_set {
                true => (rank.ok()).and_then(|rank| text.split(',').nth(rank).map(String::from)),
                false => Some(text),
            };
        }
    }
    Ok(())
}
