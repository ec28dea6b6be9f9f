//! Checks the server's settings, the user's privileges and each table, before anything is made.

use std::sync::Arc;

use postgres_protocol::escape::escape_identifier;
use upfuse_storage::util::lock;

use super::access::{self, Rights};
use super::catalog::{Catalog, Table};
use super::connection::Connection;
use super::{Server, problem, publication, standby};
use crate::source::{Inspection, Problem, Result};

/// The oldest and the newest major version that are tested. A newer one may change rows in ways
/// that neither its log nor the parts of the catalog that are read would show.
const VERSIONS: (u32, u32) = (15, 18);
/// The mirror's own, and a temporary one for each snapshot.
const SLOTS: i64 = 2;
const RESTART: &str = "then restart the server";

pub(super) fn inspect(server: &Arc<Server>) -> Result<Inspection> {
    let mut connection = server.connect()?;
    let mut inspection = Inspection::default();
    if let Some(problem) = version_problem(connection.version, server.endpoint.allows_untested) {
        inspection.problems.push(problem);
        return Ok(inspection);
    }
    if server.attachment().publication.is_none() {
        let chosen = publication::choose(server, &mut connection)?;
        lock(&server.attachment).publication = Some(chosen);
    }
    check_settings(&mut connection, &mut inspection)?;
    access::check_role(server, &mut connection, &mut inspection)?;
    let catalog = Catalog::read(server, &mut connection)?;
    let rights = Rights::read(server, &mut connection, &catalog)?;
    let mut tables: Vec<_> = catalog.selected().collect();
    tables.sort_by_key(|table| &table.name);
    for table in &tables {
        let problems = [
            table.problems.clone(),
            table.inexact.clone(),
            rights.problems(table),
        ];
        let problems = problems.concat();
        if problems.is_empty() {
            let described = table.layout.to_table(&table.name);
            inspection.tables.push((described, rights.rows(table)));
            inspection.warnings.extend(own_rows_only(table));
        }
        inspection.problems.extend(problems);
    }
    // Last, because a table must have its replica identity before it is published.
    (inspection.problems).extend(rights.publication_problem(&tables));
    Ok(inspection)
}

fn version_problem(version: u32, allows_untested: bool) -> Option<Problem> {
    let (major, (oldest, newest)) = (version / 10_000, VERSIONS);
    let what = format!("the source is PostgreSQL {major}, and {oldest} to {newest} are supported");
    match major {
        _ if major < oldest => Some(problem(what, "upgrade the source")),
        _ if major > newest && !allows_untested => Some(problem(
            what,
            "upgrade upfuse, or add untested=allow to the URL and run `upfuse verify` regularly",
        )),
        _ => None,
    }
}

fn own_rows_only(table: &Table) -> Option<Problem> {
    table.has_children.then(|| {
        problem(
            format!(
                "table {} is mirrored without the rows of the tables that inherit from it",
                escape_identifier(&table.name)
            ),
            "mirror those too, and read them together with UNION ALL",
        )
    })
}

fn check_settings(connection: &mut Connection, inspection: &mut Inspection) -> Result<()> {
    let row = connection.row(
        "SELECT pg_is_in_recovery(), current_setting('wal_level'),
             current_setting('synchronous_standby_names'),
             EXISTS (SELECT FROM pg_replication_slots
                     WHERE starts_with(slot_name, 'upfuse_') AND database = current_database()),
             current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots),
             current_setting('max_wal_senders'), (SELECT count(*) FROM pg_stat_replication),
             current_setting('server_encoding') = 'SQL_ASCII',
             current_setting('max_slot_wal_keep_size') = '-1'",
    )?;
    if row.is_true(0) {
        let what = "the source is a standby";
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
    if standby::matches(row.optional(2).unwrap_or_default()) {
        (inspection.problems).push(problem(standby::WHAT, standby::FIX));
    }
    if row.is_true(9) {
        inspection.warnings.push(problem(
            "max_slot_wal_keep_size has no limit, so the WAL of a mirror that is stopped or \
             behind can fill the source's disk",
            "ALTER SYSTEM SET max_slot_wal_keep_size to what that disk can spare, such as \
             '100GB', then SELECT pg_reload_conf()",
        ));
    }
    if row.is_true(8) {
        inspection.warnings.push(problem(
            "the database's encoding is SQL_ASCII, so it accepts text that is not UTF-8, which \
             would block its table",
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

#[cfg(test)]
mod tests {
    use super::version_problem;

    #[test]
    fn versions_that_are_older_or_newer_than_the_tested_ones_are_refused() {
        let versions = [140_020, 150_000, 180_099, 190_000];
        let refused = |allows| versions.map(|it| version_problem(it, allows).is_some());
        assert_eq!(refused(false), [true, false, false, true]);
        assert_eq!(refused(true), [true, false, false, false]);
    }
}
