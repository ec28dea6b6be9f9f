//! The publication, which decides what the log gives.
//!
//! A published table without a replica identity refuses updates and deletes. So the mirror's own
//! publication lists only what is mirrored and has one, and the mirror changes no other.

use postgres_protocol::escape::escape_literal;

use super::Server;
use super::attachment::{Attachment, Publication};
use super::catalog::{Catalog, Table};
use super::connection::Connection;
use crate::source::Result;

/// A new mirror reads the publication of this name, if there is one.
pub(super) const DEFAULT_NAME: &str = "upfuse";
/// The first version whose log can carry stored generated columns.
pub(super) const GENERATED_VERSION: u32 = 180_000;

/// For a mirror that has none yet.
pub(super) fn choose(server: &Server, connection: &mut Connection) -> Result<Publication> {
    if let Some(name) = &server.endpoint.publication {
        return Ok(Publication::Given(name.clone()));
    }
    let sql = format!("SELECT FROM pg_publication WHERE pubname = '{DEFAULT_NAME}'");
    Ok(match connection.query(&sql)?.is_empty() {
        true => Publication::Own,
        false => Publication::Given(DEFAULT_NAME.into()),
    })
}

/// What follows `CREATE PUBLICATION` and its tables.
pub(super) fn options(version: u32) -> &'static str {
    match version {
        GENERATED_VERSION.. => " WITH (publish_generated_columns = stored)",
        _ => "",
    }
}

/// Adds what the mirror's own publication lacks for a table. Each relation is a transaction of its
/// own, so that no lock is held while another is waited for.
pub(super) fn add(server: &Server, connection: &mut Connection, table: &Table) -> Result<()> {
    let attachment = server.attachment();
    for path in table.unpublished.values() {
        // A migration may have dropped the key while the lock was waited for. The division then
        // fails, and takes the table off the list before anyone sees it there.
        let added = connection.query(&format!(
            "ALTER PUBLICATION {} ADD TABLE ONLY {path};
             SELECT 1 / (count(*) = 0)::int FROM pg_class c
             WHERE oid IN (SELECT relid FROM pg_partition_tree({text}) UNION SELECT {text}::regclass)
               AND relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
                 SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
                   AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)",
            attachment.name,
            text = escape_literal(path),
        ));
        if connection.failed_with(&["42704"]) {
            return Err(attachment.publication_is_gone());
        }
        // Gone, listed already, keyless or unlogged. The next catalog shows which.
        if !connection.failed_with(&["3F000", "42P01", "42710", "22012", "22023"]) {
            added?;
        }
    }
    Ok(())
}

/// Stops publishing what is not mirrored. False if some table is left, as one that is locked is.
pub(super) fn drop_unwanted(
    server: &Server,
    connection: &mut Connection,
    catalog: &Catalog,
) -> Result<bool> {
    let Attachment { name, is_owner, .. } = server.attachment();
    let mut is_done = true;
    for path in catalog.unwanted.iter().filter(|_| is_owner) {
        let dropped = connection.query(&format!("ALTER PUBLICATION {name} DROP TABLE ONLY {path}"));
        is_done &= dropped.is_ok();
        if !connection.failed_with(&["3F", "40", "42", "55P03", "XX"]) {
            dropped?;
        }
    }
    Ok(is_done)
}
