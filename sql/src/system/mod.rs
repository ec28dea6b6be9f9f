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
pub(crate) mod standard;
mod streams;

use arrow::array::RecordBatch;
use upfuse_storage::error::Detail;
use upfuse_storage::{TableDefinition, TableName};

pub(crate) use ddl_formatter::DdlFormatter;
pub(crate) use history::{FUNCTIONS, TOMBSTONES, function};
pub(crate) use listing::{Listing, empty, milliseconds};
pub(crate) use metrics::{metrics, truncate_metrics};
pub(crate) use objects::{databases, object_names};
pub(crate) use processes::processes;
pub(crate) use readers::require_read;
pub(crate) use streams::streams;

use self::Source::{Described, Empty, PerTable, Plain};
use self::objects::Object;
use crate::batches::ignoring_case;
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
    /// It never has any. These are its columns.
    Empty(&'static str),
    Plain(fn(&Context) -> Result<RecordBatch>),
    Described(fn(&Context, &dyn Describer) -> Result<RecordBatch>),
    /// It has rows for each of the given tables and views, and their databases and names in these
    /// two columns.
    PerTable(
        [&'static str; 2],
        fn(&Context, &dyn Describer, &[Object]) -> Result<RecordBatch>,
    ),
}

const OWN: [&str; 2] = ["database", "table"];

pub(crate) const DATABASES: [&str; 2] = ["information_schema", "system"];

/// Those of `system`.
const TABLES: &[(&str, Source)] = &[
    ("columns", PerTable(OWN, objects::columns)),
    ("databases", Plain(objects::databases)),
    ("functions", Described(function_names)),
    ("last_read", Plain(mirror::last_read)),
    ("loaded_files", PerTable(OWN, loaded_files::loaded_files)),
    ("metrics", Plain(metrics)),
    ("mirror", Plain(mirror::mirrors)),
    ("query_log", Plain(query_log::query_log)),
    ("replace_log", PerTable(OWN, history::replace_log)),
    ("settings", Plain(settings)),
    ("streams", Plain(|context| streams(context, None))),
    ("tables", PerTable(["database", "name"], objects::tables)),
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

fn tables_of(database: &str) -> &'static [(&'static str, Source)] {
    let mut databases = DATABASES.into_iter().zip([standard::TABLES, TABLES]);
    let found = databases.find(|(name, _)| name.eq_ignore_ascii_case(database));
    found.map_or(&[], |(_, tables)| tables)
}

pub(crate) fn table_names(database: &str) -> impl Iterator<Item = &'static str> + use<> {
    tables_of(database).iter().map(|(name, _)| *name)
}

/// Whether a table of this name, in some database, has rows for each table.
pub(crate) fn may_list_tables(table: &str) -> bool {
    let mut tables = TABLES.iter().chain(standard::TABLES);
    tables.any(|(name, source)| matches!(source, PerTable(..)) && name.eq_ignore_ascii_case(table))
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
    let mut tables = tables_of(&name.database).iter();
    let found = tables.find(|(table, _)| table.eq_ignore_ascii_case(&name.table));
    let (.., source) = found.ok_or_else(|| {
        let names: Vec<_> = table_names(&name.database).collect();
        not_found(format!(
            "table {name} does not exist; there are {}",
            names.join(", ")
        ))
        .with_detail(Detail::Table)
    })?;
    let rows = match source {
        Empty(columns) => empty(columns),
        Plain(rows) => rows(context),
        Described(rows) => rows(context, describer),
        PerTable(columns, rows) => {
            let objects = objects::objects(context, wanted(*columns)?)?;
            rows(context, describer, &objects)
        }
    }?;
    match name.database.eq_ignore_ascii_case(DATABASES[0]) {
        true => ignoring_case(rows).map(Some),
        false => Ok(Some(rows)),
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
