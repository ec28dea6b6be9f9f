//! The role's privileges, and the least SQL that gives those it lacks.

use std::collections::BTreeMap;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::attachment::Attachment;
use super::catalog::{Catalog, Table};
use super::connection::{Connection, Row};
use super::{Server, problem, publication};
use crate::source::{Inspection, Message, Problem, Result};

/// What the role may do with the publication and the selected tables.
pub(super) struct Rights<'a> {
    server: &'a Server,
    attachment: Attachment,
    version: u32,
    has_publication: bool,
    /// Whether it may change the publication, or make one if there is none.
    may_publish: bool,
    /// For each table and partition: whether the role has its owner's rights, whether policies
    /// hide rows, the numbers of the columns that may not be read, and the estimated rows.
    relations: BTreeMap<u32, Row>,
}

pub(super) fn check_role(
    server: &Server,
    connection: &mut Connection,
    out: &mut Inspection,
) -> Result<()> {
    let row = connection.row(
        "SELECT rolsuper OR rolreplication,
             (SELECT pg_has_role(oid, 'USAGE') FROM pg_roles WHERE rolname = 'rds_replication'),
             (SELECT min(oid::regprocedure::text) FROM pg_proc
              WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype
                AND oid < 10000 AND NOT has_function_privilege(oid, 'EXECUTE'))
         FROM pg_roles WHERE rolname = current_user",
    )?;
    let endpoint = &server.endpoint;
    let [user, database] = [&endpoint.user, &endpoint.database].map(|it| escape_identifier(it));
    if !row.is_true(0) && !row.is_true(1) {
        let fix = match row.optional(1) {
            Some(_) => format!("GRANT rds_replication TO {user};"),
            None => format!("ALTER ROLE {user} REPLICATION;"),
        };
        let what = format!("user {user} may not read the log");
        out.problems.push(problem(what, fix));
    }
    if let Some(function) = row.optional(2) {
        out.problems.push(problem(
            format!("user {user} may not mark a place in the log"),
            format!("GRANT EXECUTE ON FUNCTION {function} TO {user};"),
        ));
    }
    let schemas = connection.query(&format!(
        "SELECT has_schema_privilege(oid, 'USAGE')
         FROM unnest({}) WITH ORDINALITY AS asked (name, place)
         LEFT JOIN pg_namespace ON nspname = name ORDER BY place",
        server.schema_array()
    ))?;
    for (schema, row) in endpoint.schemas.sources().zip(schemas) {
        let schema = escape_identifier(schema);
        match row.optional(0) {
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
    }
    Ok(())
}

impl<'a> Rights<'a> {
    pub fn read(
        server: &'a Server,
        connection: &mut Connection,
        catalog: &Catalog,
    ) -> Result<Self> {
        let attachment = server.attachment();
        let publication = connection.row(&format!(
            "SELECT (SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = {}),
                 has_database_privilege(current_database(), 'CREATE')",
            escape_literal(attachment.publication_name())
        ))?;
        let has_publication = publication.optional(0).is_some();
        let layouts = catalog.selected().map(|table| &table.layout);
        let ids = layouts.flat_map(|layout| layout.parts.keys().chain([&layout.id]));
        let ids = ids.map(u32::to_string).collect::<Vec<_>>().join(",");
        let rows = connection.query(&format!(
            "SELECT c.oid, pg_has_role(relowner, 'USAGE'), row_security_active(c.oid),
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
        let relations = rows.into_iter().map(|row| Ok((row.get(0)?, row)));
        Ok(Self {
            server,
            may_publish: attachment.has_own_publication()
                && publication.is_true(usize::from(!has_publication)),
            attachment,
            version: connection.version,
            has_publication,
            relations: relations.collect::<Result<_>>()?,
        })
    }

    pub fn rows(&self, table: &Table) -> u64 {
        let parts = table.layout.parts.keys();
        let rows = parts.filter_map(|id| self.relations.get(id)?.get::<u64>(4).ok());
        rows.sum()
    }

    pub fn problems(&self, table: &Table) -> Vec<Problem> {
        let (path, name) = (self.server.path(&table.name), &table.name);
        let user = escape_identifier(&self.server.endpoint.user);
        let mut problems = Vec::new();
        let mut add = |what: String, fix: String| {
            problems.push(Problem {
                table: Some(name.clone()),
                what,
                fix: Message::from(fix).then(" or ").then(Message::exclude(name)),
            });
        };
        if self.has_publication && self.cannot_publish(table) {
            add(
                format!("user {user} may not publish table {path}, which a superuser may"),
                format!(
                    "ALTER PUBLICATION {} ADD TABLE {};",
                    self.attachment.name,
                    table.to_publish()
                ),
            );
        }
        let Some(access) = self.relations.get(&table.layout.id) else {
            return problems;
        };
        if access.is_true(2) {
            add(
                format!("row-level security would hide rows of table {path} from the copy"),
                format!("ALTER ROLE {user} BYPASSRLS;"),
            );
        }
        let hidden = access.optional(3).unwrap_or_default().split(' ');
        let hidden = hidden.filter_map(|number| number.parse().ok());
        let (needed, left_out): (Vec<i16>, Vec<_>) =
            hidden.partition(|&number| table.layout.position(number).is_some());
        if !needed.is_empty() {
            let columns = needed.iter().filter_map(|&n| table.layout.column(n));
            let names: Vec<_> = columns.map(|it| escape_identifier(&it.name)).collect();
            // The last two let a copy read single pages and partitions.
            let columns = match left_out.is_empty() {
                true => String::new(),
                false => format!(" ({}, ctid, tableoid)", names.join(", ")),
            };
            add(
                format!("user {user} may not read table {path}"),
                format!("GRANT SELECT{columns} ON {path} TO {user};"),
            );
        }
        problems
    }

    /// Publishing a table that has a problem could make its updates fail.
    fn cannot_publish(&self, table: &Table) -> bool {
        let owns = |id| self.relations.get(id).is_none_or(|row| row.is_true(1));
        table.problems.is_empty()
            && !table
                .unpublished
                .keys()
                .all(|id| self.may_publish && owns(id))
    }

    /// For a publication that does not exist, and that the role cannot make. The owner's rights
    /// would let it do that, and drop the tables too.
    pub fn publication_problem(&self, tables: &[&Table]) -> Option<Problem> {
        let can_make = self.may_publish && !tables.iter().any(|it| self.cannot_publish(it));
        if self.has_publication || can_make {
            return None;
        }
        let (name, cause) = match self.attachment.has_own_publication() {
            true => (publication::DEFAULT_NAME, "which this user may not make"),
            false => (self.attachment.publication_name(), "and there is none"),
        };
        let valid = tables
            .iter()
            .filter(|it| it.problems.is_empty() && !it.unpublished.is_empty());
        let list: Vec<_> = valid.map(|table| table.to_publish()).collect();
        Some(problem(
            format!("the mirror needs the publication {name}, {cause}"),
            format!(
                "CREATE PUBLICATION {}{}{}{};",
                escape_identifier(name),
                if list.is_empty() { "" } else { " FOR TABLE " },
                list.join(", "),
                publication::options(self.version),
            ),
        ))
    }
}
