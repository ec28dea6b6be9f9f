//! Tables that describe the database: `system`, `information_schema`, and functions such as
//! `fuse_snapshot`. Each is computed when a statement names it.

mod ddl_formatter;
mod history;
mod listing;
mod loaded_files;
mod metrics;
mod mirror;
mod objects;
mod processes;
mod query_log;
mod readers;
mod streams;

use arrow::array::RecordBatch;
use upfuse_storage::error::Detail;
use upfuse_storage::{TableDefinition, TableName};

pub(crate) use ddl_formatter::DdlFormatter;
pub(crate) use history::{FUNCTIONS, TOMBSTONES, function};
pub(crate) use listing::{Listing, milliseconds};
pub(crate) use metrics::{metrics, truncate_metrics};
pub(crate) use objects::{databases, object_names};
pub(crate) use processes::processes;
pub(crate) use readers::require_read;
pub(crate) use streams::streams;

use self::Source::{Described, PerTable, Plain};
use self::objects::Object;
use crate::context::Context;
use crate::error::{Result, invalid, not_found};
use crate::{functions, semantics};

/// What only the planner knows. It passes this in, because it is also what reads these tables.
pub(crate) trait Describer {
    /// The columns of a table or a view.
    fn definition(&self, context: &Context, name: &TableName) -> Result<TableDefinition>;

    /// The names of the functions that come from DataFusion.
    fn datafusion_functions(&self) -> Vec<&'static str>;
}

/// Computes the rows of a table.
enum Source {
    Plain(fn(&Context) -> Result<RecordBatch>),
    Described(fn(&Context, &dyn Describer) -> Result<RecordBatch>),
    /// It has rows for each of the given tables and views, and their databases and names in these
    /// two columns.
    PerTable(
        [&'static str; 2],
        fn(&Context, &dyn Describer, &[Object]) -> Result<RecordBatch>,
    ),
}

const STANDARD: [&str; 2] = ["table_schema", "table_name"];
const OWN: [&str; 2] = ["database", "table"];

pub(crate) const DATABASES: [&str; 2] = ["information_schema", "system"];

const TABLES: &[(&str, &str, Source)] = &[
    (
        "information_schema",
        "columns",
        PerTable(STANDARD, objects::standard_columns),
    ),
    (
        "information_schema",
        "key_column_usage",
        PerTable(STANDARD, objects::key_columns),
    ),
    (
        "information_schema",
        "processlist",
        Plain(|context| processes(context, true)),
    ),
    ("information_schema", "schemata", Plain(objects::schemata)),
    (
        "information_schema",
        "tables",
        PerTable(STANDARD, objects::standard_tables),
    ),
    (
        "information_schema",
        "views",
        PerTable(STANDARD, objects::views),
    ),
    ("system", "columns", PerTable(OWN, objects::columns)),
    ("system", "databases", Plain(objects::databases)),
    ("system", "functions", Described(function_names)),
    ("system", "last_read", Plain(mirror::last_read)),
    (
        "system",
        "loaded_files",
        PerTable(OWN, loaded_files::loaded_files),
    ),
    ("system", "metrics", Plain(metrics)),
    ("system", "mirror", Plain(mirror::mirrors)),
    ("system", "query_log", Plain(query_log::query_log)),
    ("system", "replace_log", PerTable(OWN, history::replace_log)),
    ("system", "settings", Plain(settings)),
    ("system", "streams", Plain(|context| streams(context, None))),
    (
        "system",
        "tables",
        PerTable(["database", "name"], objects::tables),
    ),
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

/// Whether a table of this name, in some database, has rows for each table.
pub(crate) fn may_list_tables(table: &str) -> bool {
    let mut listings = TABLES.iter().filter(|(.., it)| matches!(it, PerTable(..)));
    listings.any(|(_, name, _)| name.eq_ignore_ascii_case(table))
}

/// The rows of a table, if it is in one of [`DATABASES`]. If it has rows for each table, `wanted`
/// says for which, given the columns that name them.
pub(crate) fn table(
    context: &Context,
    name: &TableName,
    describer: &dyn Describer,
    wanted: impl FnOnce([&str; 2]) -> Result<Vec<TableName>>,
) -> Result<Option<RecordBatch>> {
    if !is_system(&name.database) {
        return Ok(None);
    }
    let found = TABLES.iter().find(|(database, table, _)| {
        database.eq_ignore_ascii_case(&name.database) && table.eq_ignore_ascii_case(&name.table)
    });
    let (.., source) = found.ok_or_else(|| {
        let names: Vec<_> = table_names(&name.database).collect();
        not_found(format!(
            "table {name} does not exist; there are {}",
            names.join(", ")
        ))
        .with_detail(Detail::Table)
    })?;
    match source {
        Plain(rows) => rows(context).map(Some),
        Described(rows) => rows(context, describer).map(Some),
        PerTable(columns, rows) => {
            let objects = objects::objects(context, wanted(*columns)?)?;
            rows(context, describer, &objects).map(Some)
        }
    }
}

pub(crate) fn settings(context: &Context) -> Result<RecordBatch> {
    Listing::of(&context.settings.list())
        .text("name", |setting| &setting.name)
        .text("value", |setting| &setting.value)
        .text("default", |setting| setting.default)
        .text("description", |setting| setting.description)
        .finish()
}

pub(crate) fn function_names(_: &Context, describer: &dyn Describer) -> Result<RecordBatch> {
    let mut names: Vec<&str> = describer
        .datafusion_functions()
        .into_iter()
        .chain(functions::names())
        .chain(semantics::aggregate_names())
        .chain(semantics::names())
        .collect();
    names.sort_unstable();
    names.dedup();
    Listing::of(&names).text("name", |name| name).finish()
}
