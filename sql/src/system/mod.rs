//! Tables that describe the database: `system`, `information_schema`, and functions such as
//! `fuse_snapshot`. Each is computed when a statement names it.

mod history;
mod listing;
mod metrics;
mod mirror;
mod objects;

use arrow::array::RecordBatch;
use upfuse_storage::TableName;

pub(crate) use history::{FUNCTIONS, function};
pub(crate) use listing::{Listing, milliseconds};
pub(crate) use metrics::{metrics, truncate_metrics};
pub(crate) use objects::databases;

use super::context::Context;
use super::error::{Result, invalid, not_found};
use super::{functions, plan};

type Rows = fn(&Context) -> Result<RecordBatch>;

pub(crate) const DATABASES: [&str; 2] = ["information_schema", "system"];

const TABLES: &[(&str, &str, Rows)] = &[
    ("information_schema", "columns", objects::standard_columns),
    (
        "information_schema",
        "key_column_usage",
        objects::key_columns,
    ),
    ("information_schema", "processlist", |context| {
        super::statements::processes(context, true)
    }),
    ("information_schema", "schemata", objects::schemata),
    ("information_schema", "tables", objects::standard_tables),
    ("information_schema", "views", objects::views),
    ("system", "columns", objects::columns),
    ("system", "databases", objects::databases),
    ("system", "functions", function_names),
    ("system", "last_read", mirror::last_read),
    ("system", "metrics", metrics),
    ("system", "mirror", mirror::mirrors),
    ("system", "replace_log", history::replace_log),
    ("system", "settings", settings),
    ("system", "tables", objects::tables),
];

pub(crate) fn is_system(database: &str) -> bool {
    DATABASES
        .iter()
        .any(|name| name.eq_ignore_ascii_case(database))
}

pub(crate) fn refuse_change(database: &str) -> Result<()> {
    if is_system(database) {
        Err(invalid(format!(
            "the database {database} cannot be changed"
        )))
    } else {
        Ok(())
    }
}

pub(crate) fn table_names(database: &str) -> impl Iterator<Item = &'static str> {
    TABLES
        .iter()
        .filter(move |(owner, ..)| owner.eq_ignore_ascii_case(database))
        .map(|(_, name, _)| *name)
}

/// The rows of a table, if it is in one of [`DATABASES`].
pub(crate) fn table(context: &Context, name: &TableName) -> Result<Option<RecordBatch>> {
    if !is_system(&name.database) {
        return Ok(None);
    }
    let found = TABLES.iter().find(|(database, table, _)| {
        database.eq_ignore_ascii_case(&name.database) && table.eq_ignore_ascii_case(&name.table)
    });
    let (.., rows) = found.ok_or_else(|| {
        let names: Vec<_> = table_names(&name.database).collect();
        not_found(format!(
            "table {name} does not exist; there are {}",
            names.join(", ")
        ))
    })?;
    rows(context).map(Some)
}

pub(crate) fn settings(context: &Context) -> Result<RecordBatch> {
    Listing::of(&context.settings.list())
        .text("name", |setting| &setting.name)
        .text("value", |setting| &setting.value)
        .text("default", |setting| setting.default)
        .text("description", |setting| setting.description)
        .finish()
}

pub(crate) fn function_names(_: &Context) -> Result<RecordBatch> {
    let state = plan::base_state();
    let theirs = state
        .scalar_functions()
        .keys()
        .chain(state.window_functions().keys())
        .map(String::as_str);
    let mut names: Vec<&str> = theirs
        .chain(functions::names())
        .chain(super::meaning::aggregate_names())
        .chain(super::meaning::names())
        .collect();
    names.sort_unstable();
    names.dedup();
    Listing::of(&names).text("name", |name| name).finish()
}
