//! Checks the server's settings, the user's privileges and each table, before anything is made.

use std::collections::BTreeMap;
use std::sync::Arc;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Server;
use super::catalog::{Catalog, Table};
use super::connection::{Connection, Row};
use crate::source::{Inspection, Message, Problem, Result};

const OLDEST_VERSION: u32 = 150_000;
/// The mirror's own, and a temporary one for each snapshot.
const SLOTS: i64 = 2;
const RESTART: &str = "then restart the server";

pub(super) fn inspect(server: &Arc<Server>) -> Result<Inspection> {
    let mut connection = server.connect()?;
    let mut inspection = Inspection::default();
    let version: u32 = connection.row("SHOW server_version_num")?.get(0)?;
    if version < OLDEST_VERSION {
        let what = format!("the source is PostgreSQL {}", version / 10_000);
        let fix = "upgrade it to PostgreSQL 15 or later";
        inspection.problems.push(problem(what, fix));
        return Ok(inspection);
    }
    check_settings(&mut connection, &mut inspection)?;
    check_privileges(server, &mut connection, &mut inspection)?;
    let catalog = Catalog::read(server, &mut connection)?;
    let access = table_access(&mut connection, &catalog)?;
    let mut tables: Vec<_> = catalog.selected().collect();
    tables.sort_by_key(|table| &table.name);
    for table in tables {
        let mut problems = table.problems.clone();
        if let Some(access) = access.get(&table.layout.id) {
            problems.extend(access_problems(server, table, access));
        }
        if problems.is_empty() {
            let parts = table.layout.parts.keys();
            let rows = parts.filter_map(|id| access.get(id)?.get::<u64>(4).ok());
            let table = table.layout.to_table(&table.name);
            inspection.tables.push((table, rows.sum()));
        }
        inspection.problems.extend(problems);
    }
    Ok(inspection)
}

fn problem(what: impl Into<String>, fix: impl Into<Message>) -> Problem {
    Problem {
        table: None,
        what: what.into(),
        fix: fix.into(),
    }
}

fn check_settings(connection: &mut Connection, inspection: &mut Inspection) -> Result<()> {
    let row = connection.row(
        "SELECT pg_is_in_recovery(), current_setting('wal_level'),
             current_setting('synchronous_standby_names') ~* '\\*|upfuse',
             EXISTS (SELECT FROM pg_replication_slots
                     WHERE starts_with(slot_name, 'upfuse_') AND database = current_database()),
             current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots),
             current_setting('max_wal_senders'), (SELECT count(*) FROM pg_stat_replication),
             current_setting('server_encoding') = 'SQL_ASCII'",
    )?;
    if row.is_true(0) {
        let what = "the source is a standby, where no publication can be made";
        inspection
            .problems
            .push(problem(what, "mirror its primary"));
    }
    let level: String = row.get(1)?;
    if level != "logical" {
        inspection.problems.push(problem(
            format!("wal_level is {level}, so the log holds no rows"),
            format!("ALTER SYSTEM SET wal_level = logical; {RESTART}"),
        ));
    }
    if row.is_true(2) {
        inspection.warnings.push(problem(
            "synchronous_standby_names matches the mirror, so commits may wait for it",
            "ALTER SYSTEM SET synchronous_standby_names to the names of the real standbys",
        ));
    }
    if row.is_true(8) {
        inspection.warnings.push(problem(
            "the database's encoding is SQL_ASCII, so it accepts text that is not UTF-8, which \
             would stop the mirror",
            "write only UTF-8, or move the data to a database with ENCODING 'UTF8'",
        ));
    }
    for (setting, column) in [("max_replication_slots", 4), ("max_wal_senders", 6)] {
        let (limit, used): (i64, i64) = (row.get(column)?, row.get(column + 1)?);
        // A mirror that has its slot can follow the log, and copies once another is free.
        let (needed, list) = match row.is_true(3) {
            true => (1, &mut inspection.warnings),
            false => (SLOTS, &mut inspection.problems),
        };
        if limit - used < needed {
            let enough = (used + 2 * SLOTS).max(10);
            list.push(problem(
                format!("{setting} is {limit} with {used} in use, and a copy needs {needed} more"),
                format!("ALTER SYSTEM SET {setting} = {enough}; {RESTART}"),
            ));
        }
    }
    Ok(())
}

fn check_privileges(
    server: &Server,
    connection: &mut Connection,
    out: &mut Inspection,
) -> Result<()> {
    let endpoint = &server.endpoint;
    let row = connection.row(&format!(
        "SELECT rolsuper OR rolreplication OR EXISTS (
                 SELECT FROM pg_roles r
                 WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')),
             has_database_privilege(current_database(), 'CREATE')
                 OR EXISTS (SELECT FROM pg_publication WHERE starts_with(pubname, 'upfuse_')),
             (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = {})
         FROM pg_roles WHERE rolname = current_user",
        escape_literal(&endpoint.schema)
    ))?;
    let [user, database, schema] =
        [&endpoint.user, &endpoint.database, &endpoint.schema].map(|name| escape_identifier(name));
    if !row.is_true(0) {
        out.problems.push(problem(
            format!("user {user} may not read the log"),
            format!("ALTER ROLE {user} REPLICATION;"),
        ));
    }
    if !row.is_true(1) {
        out.problems.push(problem(
            format!("user {user} may not create a publication"),
            format!("GRANT CREATE ON DATABASE {database} TO {user};"),
        ));
    }
    match row.optional(2) {
        Some("t") => {}
        Some(_) => out.problems.push(problem(
            format!("user {user} may not use schema {schema}"),
            format!("GRANT USAGE ON SCHEMA {schema} TO {user};"),
        )),
        None => out.problems.push(problem(
            format!("database {database} has no schema {schema}"),
            "name another with ?schema=NAME in the URL",
        )),
    }
    Ok(())
}

/// For each selected table and partition: the owner whose rights the user lacks and needs, whether
/// policies hide rows, the numbers of the columns that may not be read, and the estimated rows.
fn table_access(connection: &mut Connection, catalog: &Catalog) -> Result<BTreeMap<u32, Row>> {
    let layouts = catalog.selected().map(|table| &table.layout);
    let ids = layouts.flat_map(|layout| layout.parts.keys().chain([&layout.id]));
    let ids = ids.map(u32::to_string).collect::<Vec<_>>().join(",");
    let rows = connection.query(&format!(
        "SELECT c.oid,
             CASE WHEN NOT pg_has_role(relowner, 'USAGE') AND NOT EXISTS (
                 SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                 WHERE prrelid = c.oid AND starts_with(pubname, 'upfuse_')
             ) THEN relowner::regrole END,
             row_security_active(c.oid),
             (SELECT string_agg(attnum::text, ' ') FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0
                AND NOT has_column_privilege(c.oid, attnum, 'SELECT')),
             -- Asking for the size would wait for DDL to end.
             (CASE WHEN c.oid IN (SELECT relation FROM pg_locks
                                  WHERE mode = 'AccessExclusiveLock')
                  THEN greatest(relpages, 0)
                  ELSE pg_relation_size(c.oid) / current_setting('block_size')::int END
                 * CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages ELSE 100 END
             )::bigint
         FROM pg_class c WHERE c.oid = ANY ('{{{ids}}}'::oid[])"
    ))?;
    rows.into_iter().map(|row| Ok((row.get(0)?, row))).collect()
}

fn access_problems(server: &Server, table: &Table, access: &Row) -> Vec<Problem> {
    let (path, name) = (server.path(&table.name), &table.name);
    let user = escape_identifier(&server.endpoint.user);
    let mut problems = Vec::new();
    let mut add = |what: String, fix: String| {
        problems.push(Problem {
            table: Some(name.clone()),
            what,
            fix: Message::from(fix).then(" or ").then(Message::exclude(name)),
        });
    };
    if let Some(owner) = access.optional(1) {
        add(
            format!("only the owner of table {path} may publish it"),
            format!("GRANT {owner} TO {user}; or ALTER TABLE {path} OWNER TO {user};"),
        );
    }
    if access.is_true(2) {
        add(
            format!("row-level security would hide rows of table {path} from the copy"),
            format!("ALTER ROLE {user} BYPASSRLS;"),
        );
    }
    let hidden = access.optional(3).unwrap_or_default().split(' ');
    let mut hidden = hidden.filter_map(|number| number.parse().ok());
    if hidden.any(|number| table.layout.position(number).is_some()) {
        add(
            format!("user {user} may not read table {path}"),
            format!("GRANT SELECT ON {path} TO {user};"),
        );
    }
    problems
}
