//! SHOW and DESCRIBE.

mod create;
mod mysql;

use arrow::array::{AsArray, RecordBatch, StringViewArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use upfuse_storage::{Scope, TableDefinition, TableName};
use upfuse_syntax::{Filter, Privileges, Subject};

pub(super) use self::create::create_table_text;

use super::{account, catalog, streams};
use crate::access::denied;
use crate::batches::ignoring_case;
use crate::context::Context;
use crate::error::Result;
use crate::plan::{PlanDescriber, Planner, definition_of};
use crate::system::{self, DdlFormatter, Listing, standard};

pub(super) fn run(
    context: &Context,
    subject: &Subject,
    filter: Option<&Filter>,
) -> Result<RecordBatch> {
    let rows = match subject {
        Subject::Databases if context.settings.client.is_some() => {
            let names = system::databases(context)?.column(0).clone();
            RecordBatch::try_from_iter([("Database", names)])?
        }
        Subject::Databases => system::databases(context)?.project(&[0])?,
        Subject::Tables {
            database,
            full,
            only_views,
        } => tables(
            context,
            database.as_ref().unwrap_or(&context.settings.database),
            *full,
            *only_views,
        )?,
        Subject::Columns { table, full } => {
            let table = context.resolve(table);
            mysql::columns(
                context,
                &definition_of(context, &table)?,
                full.then_some(&table),
            )?
        }
        Subject::QueryColumns(query) => {
            let columns = Planner::new(context).shown_query(query)?.columns(context)?;
            mysql::columns(context, &TableDefinition::new(columns), None)?
        }
        Subject::MySql(subject) => mysql::run(context, subject, filter)?,
        Subject::Create(name) => creation(context, &context.resolve(name))?,
        Subject::CreateDatabase { name, if_missing } => {
            Listing::of(&[catalog::stored_database(context, name)?])
                .text("Database", |name| name)
                .text("Create Database", |name| {
                    let retention = context.transaction.database_retention(name);
                    let option =
                        retention.map_or(String::new(), |it| format!(" retention = '{it}'"));
                    format!(
                        "CREATE DATABASE {}{}{option}",
                        if *if_missing { "IF NOT EXISTS " } else { "" },
                        DdlFormatter(context).name(name)
                    )
                })
                .finish()?
        }
        Subject::Grants(user) => account::show_grants(context, user)?,
        Subject::Users => account::show_users(context)?,
        Subject::Streams(database) => {
            let database = database.as_ref().unwrap_or(&context.settings.database);
            system::streams(context, Some(&catalog::stored_database(context, database)?))?
        }
        Subject::CreateStream(name) => streams::creation(context, &context.resolve(name))?,
        Subject::Settings => system::settings(context)?,
        Subject::Functions => system::function_names(context, &PlanDescriber)?,
        Subject::Metrics => system::metrics(context)?.project(&[1, 2, 3, 4])?,
    };
    let kept = match filter {
        None => return Ok(rows),
        Some(Filter::Like(pattern)) => {
            ilike(rows.column(0), &StringViewArray::new_scalar(pattern))?
        }
        Some(Filter::Where(condition)) => {
            let rows = ignoring_case(rows.clone())?;
            let flags = Planner::new(context)
                .compile(condition, &rows.schema())?
                .evaluate(&rows)?;
            cast(&flags, &DataType::Boolean)?.as_boolean().clone()
        }
    };
    Ok(filter_record_batch(&rows, &kept)?)
}

fn tables(context: &Context, database: &str, full: bool, only_views: bool) -> Result<RecordBatch> {
    let mut entries: Vec<(String, &str)> = system::table_names(database)
        .map(|name| (name.to_owned(), "SYSTEM VIEW"))
        .collect();
    let is_imagined = catalog::is_imagined(context.settings, database)
        && context.transaction.database(database).is_none();
    if entries.is_empty() && !is_imagined {
        let stored = context.transaction.entries(database)?.into_iter();
        let rights = &context.settings.rights;
        let stored = stored.filter(|it| rights.sees_table(&TableName::new(database, &it.name)));
        entries
            .extend(stored.map(|entry| (entry.name, entry.view.map_or("BASE TABLE", |_| "VIEW"))));
    }
    entries.retain(|(_, kind)| !only_views || *kind == "VIEW");
    let listing = Listing::of(&entries).text(&format!("Tables_in_{database}"), |(name, _)| name);
    if full {
        listing.text("Table_type", |(_, kind)| kind).finish()
    } else {
        listing.finish()
    }
}

fn creation(context: &Context, name: &TableName) -> Result<RecordBatch> {
    let (formatter, rights) = (DdlFormatter(context), &context.settings.rights);
    let is_view = (context.transaction.entry(name)).is_some_and(|entry| entry.view.is_some());
    let (name, text) = match context
        .transaction
        .entry(name)
        .and_then(|entry| Some((entry.name, entry.view?, entry.materialized)))
    {
        Some(_) if !rights.sees_query_of(name) => {
            let scope = Scope::Table(name.clone());
            return Err(denied(rights.user(), Privileges::SHOW_VIEW, &scope));
        }
        Some((name, sql, Some(own))) => {
            let zone = own
                .time_zone
                .map(|zone| format!(" TIME_ZONE = {}", formatter.string(&zone)));
            let (view, query) = (formatter.name(&name), formatter.stored(&sql));
            let (zone, security) = (zone.unwrap_or_default(), formatter.security(&sql));
            (
                name,
                format!("CREATE {security}MATERIALIZED VIEW {view}{zone} AS {query}"),
            )
        }
        Some((name, sql, None)) => (
            name.clone(),
            format!(
                "CREATE {}VIEW {} AS {}",
                formatter.security(&sql),
                formatter.name(&name),
                formatter.stored(&sql)
            ),
        ),
        None => {
            let table = context.transaction.table(name)?;
            (
                table.name().table.clone(),
                create_table_text(context, &table),
            )
        }
    };
    // `mysqldump` tells a view by these headings.
    if is_view && context.settings.client.is_some() {
        return Listing::of(&[()])
            .text("View", |()| &name)
            .text("Create View", |()| &text)
            .text("character_set_client", |()| standard::CHARSET)
            .text("collation_connection", |()| standard::COLLATION)
            .finish();
    }
    Listing::of(&[()])
        .text("Table", |()| &name)
        .text("Create Table", |()| &text)
        .finish()
}
