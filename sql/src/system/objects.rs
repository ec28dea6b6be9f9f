//! Lists of databases, tables, views and columns.

use arrow::array::RecordBatch;
use upfuse_storage::transaction::{SnapshotInfo, TableState};
use upfuse_storage::{
    ClusterTerm, ColumnDefinition, ColumnType, Limit, Retention, TableDefinition, TableName,
};
use upfuse_syntax::Declared;

use super::{DdlFormatter, Describer, Listing};
use crate::context::Context;
use crate::error::Result;
use crate::scan;

const CATALOG: &str = "default";

thread_local! {
    static IS_PLANNING_VIEW: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub(super) struct Object {
    pub name: TableName,
    view: Option<String>,
    is_materialized: bool,
    pub table: Option<Table>,
}

pub(super) struct Table {
    pub state: TableState,
    definition: TableDefinition,
    info: SnapshotInfo,
}

impl Object {
    fn engine(&self) -> &'static str {
        match &self.table {
            Some(table) if scan::is_random(&table.definition) => "RANDOM",
            Some(_) => "FUSE",
            None if self.is_materialized => "MATERIALIZED VIEW",
            None => "VIEW",
        }
    }

    fn number(&self, value: impl Fn(&SnapshotInfo) -> u64) -> Option<u64> {
        self.table.as_ref().map(|table| value(&table.info))
    }

    fn comment(&self) -> Option<&String> {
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

fn database_names(context: &Context) -> Vec<String> {
    let mut names = context.transaction.databases();
    names.retain(|name| context.settings.rights.sees_database(name));
    names.extend(super::DATABASES.map(str::to_owned));
    names.sort();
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

pub(super) fn schemata(context: &Context) -> Result<RecordBatch> {
    Listing::of(&database_names(context))
        .text("catalog_name", |_| CATALOG)
        .text("schema_name", |name| name)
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
            Some(object.table.as_ref()?.state.location())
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

/// The three columns that start most tables of `information_schema`.
fn qualified<'a, T>(rows: &'a [T], name: fn(&T) -> &TableName) -> Listing<'a, T> {
    Listing::of(rows)
        .text("table_catalog", |_| CATALOG)
        .text("table_schema", |row| &name(row).database)
        .text("table_name", |row| &name(row).table)
}

pub(super) fn standard_tables(
    _: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    qualified(objects, |object| &object.name)
        .text("table_type", |object| {
            if object.view.is_some() {
                "VIEW"
            } else {
                "BASE TABLE"
            }
        })
        .text("engine", Object::engine)
        .optional_count("table_rows", |object| object.number(|info| info.rows))
        .optional_count("data_length", |object| object.number(|info| info.bytes))
        .optional_text("table_comment", Object::comment)
        .optional_count("auto_increment", |object| {
            let table = object.table.as_ref()?;
            let has_counter = table
                .definition
                .columns
                .iter()
                .any(|column| column.auto_increment);
            has_counter.then(|| table.state.last_auto_increment().saturating_add(1))
        })
        .finish()
}

pub(super) fn views(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let views: Vec<_> = objects.iter().filter(|it| it.view.is_some()).collect();
    qualified(&views, |view| &view.name)
        .optional_text("view_definition", |view| {
            let is_shown = context.settings.rights.sees_query_of(&view.name);
            Some(DdlFormatter(context).listed(view.view.as_ref().filter(|_| is_shown)?))
        })
        .finish()
}

struct Column {
    table: TableName,
    position: u64,
    key_position: Option<u64>,
    definition: ColumnDefinition,
}

impl Column {
    /// The most characters and bytes in a value.
    fn lengths(&self) -> Option<(u64, u64)> {
        match self.definition.limit? {
            Limit::Chars(most) | Limit::FixedChars(most) => {
                Some((most.into(), 4 * u64::from(most)))
            }
            Limit::Bytes(most) | Limit::FixedBytes(most) => Some((most.into(), most.into())),
            _ => None,
        }
    }

    fn second_digits(&self) -> Option<u64> {
        match (&self.definition.column_type, self.definition.limit) {
            (_, Some(Limit::SecondDigits(digits))) => Some(digits.into()),
            (ColumnType::Timestamp | ColumnType::Time, _) => Some(6),
            _ => None,
        }
    }

    fn decimal(&self) -> Option<(u64, u64)> {
        let ColumnType::Decimal { precision, scale } = self.definition.column_type else {
            return None;
        };
        Some((precision.into(), scale.into()))
    }
}

fn all_columns(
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
            let key = (1..)
                .zip(&definition.primary_key)
                .find(|(_, key)| **key == column.name);
            let key_position = key.map(|(position, _)| position);
            columns.push(Column {
                table: object.name.clone(),
                position,
                key_position,
                definition: column,
            });
        }
    }
    Ok(columns)
}

fn yes_or_no(column: &Column) -> &'static str {
    if column.definition.nullable {
        "YES"
    } else {
        "NO"
    }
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
        .text("is_nullable", yes_or_no)
        .optional_text("default_expression", |column| {
            DdlFormatter(context).listed_default(&column.definition)
        })
        .optional_text("comment", |column| column.definition.comment.as_ref())
        .finish()
}

pub(super) fn standard_columns(
    context: &Context,
    describer: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let formatter = DdlFormatter(context);
    let full_type = |column: &Column| formatter.column_type(&column.definition);
    qualified(&all_columns(context, describer, objects)?, |column| {
        &column.table
    })
    .text("column_name", |column| &column.definition.name)
    .count("ordinal_position", |column| column.position)
    .optional_text("column_default", |column| {
        formatter.listed_default(&column.definition)
    })
    .text("is_nullable", yes_or_no)
    .optional_text("data_type", |column| {
        full_type(column).split('(').next().map(str::to_owned)
    })
    .text("column_type", full_type)
    .optional_count("numeric_precision", |column| Some(column.decimal()?.0))
    .optional_count("numeric_scale", |column| Some(column.decimal()?.1))
    .text("column_key", |column| {
        column.key_position.map_or("", |_| "PRI")
    })
    .optional_text("column_comment", |column| {
        column.definition.comment.as_ref()
    })
    .optional_count("character_maximum_length", |column| {
        Some(column.lengths()?.0)
    })
    .optional_count("character_octet_length", |column| Some(column.lengths()?.1))
    .optional_count("datetime_precision", Column::second_digits)
    .text("extra", |column| {
        if column.definition.auto_increment {
            "auto_increment"
        } else {
            ""
        }
    })
    .finish()
}

pub(super) fn key_columns(
    context: &Context,
    describer: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let mut columns = all_columns(context, describer, objects)?;
    columns.retain(|column| column.key_position.is_some());
    qualified(&columns, |column| &column.table)
        .text("constraint_name", |_| "PRIMARY")
        .text("column_name", |column| &column.definition.name)
        .optional_count("ordinal_position", |column| column.key_position)
        .finish()
}
