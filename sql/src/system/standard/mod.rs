//! `information_schema`, with MySQL's tables and columns. A client also gets MySQL's spelling of
//! their values, which its tools match.

mod absent;
mod columns;
mod grants;
mod keys;
mod server;
mod tables;

use upfuse_storage::TableName;

pub(crate) use self::columns::{extra, privileges};
pub(crate) use self::server::{CHARSET, COLLATION, character_sets, collations, engines};
pub(crate) use self::tables::table_status;

use super::Source::{self, Empty, PerTable, Plain};
use super::{Listing, processes};
use crate::context::Context;

/// The columns that name a table.
pub(crate) const NAMES: [&str; 2] = ["table_schema", "table_name"];

pub(super) const TABLES: &[(&str, Source)] = &[
    ("character_sets", Plain(character_sets)),
    ("check_constraints", Empty(absent::CHECK_CONSTRAINTS)),
    (
        "collation_character_set_applicability",
        Plain(|context| Ok(collations(context)?.project(&[0, 1])?)),
    ),
    ("collations", Plain(collations)),
    ("column_privileges", Empty(absent::COLUMN_PRIVILEGES)),
    ("column_statistics", Empty(absent::COLUMN_STATISTICS)),
    ("columns", PerTable(NAMES, columns::columns)),
    ("engines", Plain(engines)),
    ("events", Empty(absent::EVENTS)),
    ("files", Empty(absent::FILES)),
    ("key_column_usage", PerTable(NAMES, keys::key_columns)),
    ("keywords", Plain(server::keywords)),
    ("parameters", Empty(absent::PARAMETERS)),
    ("partitions", PerTable(NAMES, tables::partitions)),
    ("plugins", Empty(absent::PLUGINS)),
    ("processlist", Plain(|context| processes(context, true))),
    ("referential_constraints", Empty(absent::FOREIGN_KEYS)),
    ("routines", Empty(absent::ROUTINES)),
    ("schema_privileges", Plain(grants::of_databases)),
    ("schemata", Plain(tables::schemata)),
    ("statistics", PerTable(NAMES, keys::statistics)),
    ("table_constraints", PerTable(NAMES, keys::constraints)),
    ("table_privileges", Plain(grants::of_tables)),
    ("tables", PerTable(NAMES, tables::tables)),
    ("triggers", Empty(absent::TRIGGERS)),
    ("user_privileges", Plain(grants::of_everything)),
    ("views", PerTable(NAMES, tables::views)),
];

fn is_client(context: &Context) -> bool {
    context.settings.client.is_some()
}

fn catalog(context: &Context) -> &'static str {
    if is_client(context) { "def" } else { "default" }
}

/// To a client, no comment is an empty one.
fn comment<'a>(context: &Context, comment: Option<&'a String>) -> Option<&'a str> {
    (comment.map(String::as_str)).or(is_client(context).then_some(""))
}

/// Adds the three columns that most of the tables start with.
fn qualified<'a, T>(
    context: &Context,
    listing: Listing<'a, T>,
    name: fn(&T) -> &TableName,
) -> Listing<'a, T> {
    listing
        .text("table_catalog", |_| catalog(context))
        .text("table_schema", |row| &name(row).database)
        .text("table_name", |row| &name(row).table)
}
