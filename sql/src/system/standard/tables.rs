//! Databases, tables and views.

use arrow::array::RecordBatch;
use upfuse_storage::TableName;
use upfuse_syntax::Security;

use super::{CHARSET, COLLATION, catalog, comment, is_client, qualified};
use crate::access::ROOT;
use crate::context::Context;
use crate::error::Result;
use crate::system::objects::{self, Object};
use crate::system::{DdlFormatter, Describer, Listing};

pub(super) fn schemata(context: &Context) -> Result<RecordBatch> {
    Listing::of(&objects::database_names(context))
        .text("catalog_name", |_| catalog(context))
        .text("schema_name", |name| name)
        .text("default_character_set_name", |_| CHARSET)
        .text("default_collation_name", |_| COLLATION)
        .nulls("sql_path")
        .text("default_encryption", |_| "NO")
        .finish()
}

pub(super) fn tables(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let listing = qualified(context, Listing::of(objects), |object| &object.name);
    let listing = listing.text("table_type", |object| match object.view {
        Some(_) => "VIEW",
        None => "BASE TABLE",
    });
    status(context, listing).finish()
}

/// The name of each table, and then the columns of `tables` from the engine on.
pub(crate) fn table_status(context: &Context, names: Vec<TableName>) -> Result<RecordBatch> {
    let objects = objects::objects(context, names)?;
    let listing = Listing::of(&objects).text("table_name", |object| &object.name.table);
    status(context, listing).finish()
}

fn status<'a>(context: &Context, listing: Listing<'a, Object>) -> Listing<'a, Object> {
    // `mysqldump` knows a view by its having no engine.
    let is_view = |object: &Object| object.view.is_some() && is_client(context);
    let of_table = |text| move |object: &Object| object.table.as_ref().map(|_| text);
    let listing = listing
        .optional_text("engine", |it| (!is_view(it)).then(|| it.engine()))
        .nulls("version:count")
        .optional_text("row_format", of_table("Compressed"));
    let listing = sizes(listing).optional_count("auto_increment", |object| {
        let table = object.table.as_ref()?;
        let has_counter = table.definition.columns.iter().any(|it| it.auto_increment);
        has_counter.then(|| table.state.last_auto_increment().saturating_add(1))
    });
    times(listing)
        .optional_text("table_collation", of_table(COLLATION))
        .nulls("checksum:count")
        .optional_text("create_options", of_table(""))
        .optional_text("table_comment", |object| match is_view(object) {
            true => Some("VIEW"),
            false => comment(context, object.comment()),
        })
}

/// The index of a key lies inside the blocks, so it counts as data.
fn sizes(listing: Listing<'_, Object>) -> Listing<'_, Object> {
    listing
        .optional_count("table_rows", |object| object.number(|info| info.rows))
        .optional_count("avg_row_length", |object| {
            object.number(|info| info.bytes.checked_div(info.rows).unwrap_or(0))
        })
        .optional_count("data_length", |object| object.number(|info| info.bytes))
        .optional_count("max_data_length", |object| object.number(|_| 0))
        .optional_count("index_length", |object| object.number(|_| 0))
        .optional_count("data_free", |object| object.number(|_| 0))
}

fn times(listing: Listing<'_, Object>) -> Listing<'_, Object> {
    listing
        .nulls("create_time:time")
        .time("update_time", |it| Some(it.table.as_ref()?.info.time_us))
        .nulls("check_time:time")
}

/// As in MySQL, a table without partitions has one row.
pub(super) fn partitions(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let listing = qualified(context, Listing::of(objects), |object| &object.name)
        .nulls("partition_name, subpartition_name")
        .nulls("partition_ordinal_position:count, subpartition_ordinal_position:count")
        .nulls("partition_method, subpartition_method")
        .nulls("partition_expression, subpartition_expression, partition_description");
    times(sizes(listing))
        .nulls("checksum:count")
        .text("partition_comment", |_| "")
        .text("nodegroup", |_| "")
        .nulls("tablespace_name")
        .finish()
}

pub(super) fn views(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let views = objects.iter();
    let views: Vec<_> = views
        .filter_map(|object| Some((&object.name, object.view.as_ref()?)))
        .collect();
    qualified(context, Listing::of(&views), |(name, _)| name)
        .optional_text("view_definition", |(name, sql)| {
            let is_shown = context.settings.rights.sees_query_of(name);
            is_shown.then(|| DdlFormatter(context).listed(sql))
        })
        .text("check_option", |_| "NONE")
        .text("is_updatable", |_| "NO")
        .text("definer", |(_, sql)| match Security::split(sql).0 {
            Some(Security::Definer(user)) => format!("{user}@%"),
            _ => format!("{ROOT}@%"),
        })
        .text("security_type", |(_, sql)| match Security::split(sql).0 {
            Some(Security::Invoker) => "INVOKER",
            _ => "DEFINER",
        })
        .text("character_set_client", |_| CHARSET)
        .text("collation_connection", |_| COLLATION)
        .finish()
}
