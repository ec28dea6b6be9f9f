//! Lists of databases, tables, views and columns.

use arrow::array::RecordBatch;
use upfuse_storage::transaction::{SnapshotInfo, TableState};
use upfuse_storage::{ClusterTerm, ColumnDefinition, Retention, TableDefinition, TableName};
use upfuse_syntax::Declared;

use super::listing::yes_or_no;
use super::{DdlFormatter, Describer, Listing};
use crate::client::Client;
use crate::context::Context;
use crate::error::Result;
use crate::scan;

thread_local! {
    static IS_PLANNING_VIEW: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub(super) struct Object {
    pub name: TableName,
    pub view: Option<String>,
    is_materialized: bool,
    pub table: Option<Table>,
}

pub(super) struct Table {
    pub state: TableState,
    pub definition: TableDefinition,
    pub info: SnapshotInfo,
}

impl Object {
    pub(super) fn engine(&self) -> &'static str {
        match &self.table {
            Some(table) if scan::is_random(&table.definition) => "RANDOM",
            Some(_) => "FUSE",
            None if self.is_materialized => "MATERIALIZED VIEW",
            None => "VIEW",
        }
    }

    pub(super) fn number(&self, value: impl Fn(&SnapshotInfo) -> u64) -> Option<u64> {
        self.table.as_ref().map(|table| value(&table.info))
    }

    pub(super) fn comment(&self) -> Option<&String> {
        self.table.as_ref()?.definition.options.get("comment")
    }
}

/// The tables and views that the user may see, in order. If `only` is given, those of these names.
pub(crate) fn object_names(context: &Context, only: Option<&[String]>) -> Result<Vec<TableName>> {
    let (transaction, mut names) = (&context.transaction, Vec::new());
    for database in transaction.databases() {
        let entry = |name| transaction.entry(&TableName::new(&database, name));
        let mut entries = match only {
            Some(only) => only.iter().filter_map(entry).collect(),
            None => transaction.entries(&database)?,
        };
        entries.sort_by_cached_key(|entry| entry.name.to_lowercase());
        entries.dedup();
        names.extend(
            entries
                .into_iter()
                .map(|it| TableName::new(&database, it.name)),
        );
    }
    names.retain(|name| context.settings.rights.sees_table(name));
    Ok(names)
}

pub(super) fn objects(context: &Context, names: Vec<TableName>) -> Result<Vec<Object>> {
    let object = |name: TableName| {
        context.cancel().check()?;
        let transaction = &context.transaction;
        let entry = transaction.entry(&name);
        let is_materialized = entry.as_ref().is_some_and(|it| it.materialized.is_some());
        let view = entry.and_then(|entry| entry.view);
        let state = view.is_none().then(|| transaction.table(&name));
        let table = state.transpose()?.map(|state| Table {
            definition: state.definition(),
            info: state.info(),
            state,
        });
        Ok(Object {
            name,
            view,
            is_materialized,
            table,
        })
    };
    names.into_iter().map(object).collect()
}

pub(super) fn database_names(context: &Context) -> Vec<String> {
    let mut names = context.transaction.databases();
    names.retain(|name| context.settings.rights.sees_database(name));
    match (context.settings.client.as_ref()).filter(|client| client.makes_dump) {
        // It knows to leave out only MySQL's own.
        Some(client) => names.extend(
            (client.imagines_database(Client::MYSQL_DATABASE))
                .then(|| Client::MYSQL_DATABASE.into()),
        ),
        None => names.extend(super::DATABASES.map(str::to_owned)),
    }
    names.sort();
    names.dedup();
    names
}

pub(crate) fn databases(context: &Context) -> Result<RecordBatch> {
    Listing::of(&database_names(context))
        .text("name", |name| name)
        .optional_text("retention", |name| {
            let retention = context.transaction.database_retention(name);
            let is_stored = !super::DATABASES.contains(&name.as_str());
            is_stored.then(|| retention.unwrap_or(Retention::DEFAULT).to_string())
        })
        .finish()
}

pub(super) fn tables(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let joined = |parts: Vec<String>| (!parts.is_empty()).then(|| parts.join(", "));
    Listing::of(objects)
        .text("database", |object| &object.name.database)
        .text("name", |object| &object.name.table)
        .text("engine", Object::engine)
        .optional_text("primary_key", |object| {
            joined(object.table.as_ref()?.definition.primary_key.clone())
        })
        .optional_text("cluster_by", |object| {
            joined(
                object
                    .table
                    .as_ref()?
                    .definition
                    .cluster_by
                    .iter()
                    .map(|term| match term {
                        ClusterTerm::Sql { text, .. } => DdlFormatter(context).listed(text),
                        other => other.to_string(),
                    })
                    .collect(),
            )
        })
        .optional_count("num_rows", |object| object.number(|info| info.rows))
        .optional_count("masked_rows", |object| {
            object.number(|info| info.masked_rows)
        })
        .optional_count("number_of_segments", |object| {
            object.number(|info| info.segments)
        })
        .optional_count("number_of_blocks", |object| {
            object.number(|info| info.blocks)
        })
        .optional_count("data_compressed_size", |object| {
            object.number(|info| info.bytes)
        })
        .time("updated_on", |object| {
            Some(object.table.as_ref()?.info.time_us)
        })
        .optional_text("location", |object| {
            let table = object.table.as_ref()?;
            (context.settings.rights.sees_server()).then(|| table.state.location())
        })
        .optional_text("comment", Object::comment)
        .optional_text("publish_error", |object| {
            object.table.as_ref()?.state.publish_error()
        })
        .optional_count("tombstones", |object| {
            Some(object.table.as_ref()?.state.tombstone_count())
        })
        .optional_text("retention", |object| {
            object.table.as_ref()?;
            Some(
                context
                    .transaction
                    .retention(&object.name)
                    .ok()?
                    .to_string(),
            )
        })
        .finish()
}

pub(super) struct Column {
    pub table: TableName,
    pub position: u64,
    pub is_key: bool,
    pub definition: ColumnDefinition,
}

pub(super) fn all_columns(
    context: &Context,
    describer: &dyn Describer,
    objects: &[Object],
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for object in objects {
        let definition = match &object.table {
            Some(table) => table.definition.clone(),
            // Planning a view over this very table comes back here, and needs no rows.
            None if IS_PLANNING_VIEW.replace(true) => continue,
            None => {
                let definition = describer.definition(context, &object.name);
                IS_PLANNING_VIEW.set(false);
                // A view whose tables are gone has no columns.
                definition.unwrap_or_else(|_| TableDefinition::new(Vec::new()))
            }
        };
        for (position, column) in (1..).zip(definition.columns) {
            columns.push(Column {
                table: object.name.clone(),
                position,
                is_key: definition.primary_key.contains(&column.name),
                definition: column,
            });
        }
    }
    Ok(columns)
}

pub(super) fn columns(
    context: &Context,
    describer: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    Listing::of(&all_columns(context, describer, objects)?)
        .text("database", |column| &column.table.database)
        .text("table", |column| &column.table.table)
        .text("name", |column| &column.definition.name)
        .text("type", |column| {
            let (column_type, limit) = (
                column.definition.column_type.clone(),
                column.definition.limit,
            );
            Declared { column_type, limit }.to_sql()
        })
        .text("is_nullable", |column| {
            yes_or_no(column.definition.nullable)
        })
        .optional_text("default_expression", |column| {
            DdlFormatter(context).listed_default(&column.definition)
        })
        .optional_text("comment", |column| column.definition.comment.as_ref())
        .finish()
}
