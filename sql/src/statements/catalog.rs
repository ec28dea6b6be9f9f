//! Statements about databases, views and the names of tables.

use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr};
use upfuse_storage::error::Detail;
use upfuse_storage::transaction::Entry;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, TableName};
use upfuse_syntax::{
    CatalogChange, Dialect, Materialize, Name, OnExists, Security, Stored, quote_always,
};

use super::effect::Effect;
use super::materialized;
use super::streams;
use crate::client::Client;
use crate::context::Context;
use crate::error::{Failure, Result, invalid, not_found};
use crate::plan::describe_view;
use crate::resolve::named_tables;
use crate::settings::Settings;
use crate::{resolve, system};

/// See [`Client::imagines_database`].
pub(super) fn is_imagined(settings: &Settings, database: &str) -> bool {
    (settings.client.as_ref()).is_some_and(|client| client.imagines_database(database))
}

/// A database's name as it was created.
pub(super) fn stored_database(context: &Context, name: &str) -> Result<String> {
    let imagined = || is_imagined(context.settings, name).then(|| name.to_owned());
    let found = context.transaction.database(name).or_else(imagined);
    let missing = || not_found(format!("database {name} does not exist"));
    found.ok_or_else(|| missing().naming(&[name]).with_detail(Detail::Database))
}

pub(super) fn changeable(context: &Context, name: &Name) -> Result<TableName> {
    let name = context.resolve(name);
    system::refuse_change(&name.database)?;
    Ok(name)
}

pub(super) fn run(context: &Context, change: &CatalogChange) -> Result<Effect> {
    let transaction = &context.transaction;
    match change {
        CatalogChange::CreateDatabase {
            name,
            on_exists,
            options,
        } => {
            system::refuse_change(name)?;
            match (stored_database(context, name).is_ok(), on_exists) {
                (true, OnExists::Keep) => return Ok(Effect::Done),
                (true, OnExists::Replace) => transaction.drop_database(name)?,
                _ => {}
            }
            transaction.create_database(name)?;
            set_database_options(context, name, options)?;
        }
        CatalogChange::AlterDatabase { name, options } => {
            system::refuse_change(name)?;
            set_database_options(context, &stored_database(context, name)?, options)?;
        }
        CatalogChange::DropDatabase { name, if_exists } => {
            system::refuse_change(name)?;
            if !if_exists || stored_database(context, name).is_ok() {
                transaction.drop_database(name).map_err(nothing_to_drop)?;
            }
        }
        CatalogChange::UndropDatabase(name) => transaction.undrop_database(name)?,
        CatalogChange::CreateView {
            name,
            on_exists,
            sql,
            materialize,
        } => {
            let name = changeable(context, name)?;
            create_view(context, &name, *on_exists, sql, materialize.as_ref())?
        }
        CatalogChange::DropViews { names, if_exists } => {
            for name in names {
                drop_entry(
                    context,
                    &context.resolve(name),
                    *if_exists,
                    Transaction::drop_view,
                )?;
            }
        }
        CatalogChange::DropTables { names, if_exists } => {
            // As in MySQL, whose dumps drop a view's name as both.
            let skips_views = *if_exists && context.settings.dialect() == Dialect::MySql;
            return drop_with_temporary(context, names, |name| match transaction.entry(name) {
                Some(entry) if entry.view.is_some() && skips_views => Ok(()),
                _ => drop_entry(context, name, *if_exists, Transaction::drop_table),
            });
        }
        CatalogChange::DropTemporaryTables { names, if_exists } => {
            return drop_with_temporary(context, names, |name| match if_exists {
                true => Ok(()),
                false => Err(no_table_to_drop(name)),
            });
        }
        CatalogChange::CreateStream(stream) => streams::create(context, stream)?,
        CatalogChange::DropStreams { names, if_exists } => {
            streams::drop_all(context, names, *if_exists)?
        }
        CatalogChange::UndropTable(name) => {
            transaction.undrop_table(&changeable(context, name)?)?
        }
        CatalogChange::Rename(pairs) => {
            for (from, to) in pairs {
                transaction.rename_table(&changeable(context, from)?, &changeable(context, to)?)?;
            }
        }
        CatalogChange::Truncate(name) => {
            match context.resolve(name).to_string().to_lowercase().as_str() {
                "system.metrics" => system::truncate_metrics(context),
                _ => transaction.truncate_table(&changeable(context, name)?)?,
            }
        }
    }
    Ok(Effect::Done)
}

/// Drops the temporary tables among `names`, and calls `drop_other` with each other name.
fn drop_with_temporary(
    context: &Context,
    names: &[Name],
    drop_other: impl Fn(&TableName) -> Result<()>,
) -> Result<Effect> {
    let tables = context.settings.temporary.clone();
    let names = names.iter().map(|name| context.resolve(name));
    let (temporary, others): (Vec<_>, Vec<_>) = names.partition(|name| tables.has(name));
    others.iter().try_for_each(drop_other)?;
    Ok(Effect::Later(Box::new(move || {
        temporary.iter().for_each(|name| tables.remove(name));
        Ok(Effect::Done)
    })))
}

/// MySQL has codes of their own for dropping what does not exist.
fn nothing_to_drop(error: Error) -> Failure {
    Failure(match (error.kind(), error.detail()) {
        (ErrorKind::NotFound, Some(Detail::Table)) => error.with_detail(Detail::TableToDrop),
        (ErrorKind::NotFound, Some(Detail::Database)) => error.with_detail(Detail::DatabaseToDrop),
        _ => error,
    })
}

fn drop_entry(
    context: &Context,
    name: &TableName,
    if_exists: bool,
    drop: fn(&Transaction, &TableName) -> upfuse_storage::Result<()>,
) -> Result<()> {
    system::refuse_change(&name.database)?;
    let transaction = &context.transaction;
    match transaction.entry(name) {
        None if if_exists => Ok(()),
        None if transaction.database(&name.database).is_none() => Err(no_table_to_drop(name)),
        _ => drop(transaction, name).map_err(nothing_to_drop),
    }
}

fn no_table_to_drop(name: &TableName) -> Failure {
    not_found(format!("there is no table {name}"))
        .naming(&[&name.database, &name.table])
        .with_detail(Detail::TableToDrop)
}

fn set_database_options(
    context: &Context,
    database: &str,
    options: &[(String, String)],
) -> Result<()> {
    for (name, value) in options {
        if name != "retention" {
            return Err(invalid(format!(
                "unknown database option {name}; there is retention"
            )));
        }
        let retention = (!value.is_empty()).then(|| value.parse()).transpose()?;
        (context.transaction).set_database_retention(database, retention)?;
    }
    Ok(())
}

fn create_view(
    context: &Context,
    name: &TableName,
    on_exists: OnExists,
    sql: &str,
    materialize: Option<&Materialize>,
) -> Result<()> {
    match (context.transaction.entry(name), on_exists) {
        (Some(_), OnExists::Keep) => return Ok(()),
        (Some(_), OnExists::Replace) => context.transaction.drop_view(name)?,
        _ => {}
    }
    let rights = &context.settings.rights;
    let creator = (!rights.is_root()).then(|| Security::Definer(rights.user().to_owned()));
    let security = Security::split(sql).0.or(creator);
    let store = |sql: &str| {
        let marked = security.as_ref().map(|security| security.mark(sql));
        let sql = marked.as_deref().unwrap_or(sql);
        match materialize {
            Some(how) => materialized::create(context, name, sql, how),
            None => Ok(context.transaction.create_view(name, sql)?),
        }
    };
    let named = resolve::tables(
        &*Stored::read(sql).query()?,
        &name.database,
        &context.transaction,
    );
    if let Some(table) = named.iter().find(|it| context.settings.temporary.has(it)) {
        let message = format!("view {name} cannot read the temporary table {table}");
        return Err(invalid(message).with_detail(Detail::TemporaryInView));
    }
    // Planned while the name is free, so that a view can never come to read itself.
    let planned = match describe_view(context, name, sql) {
        Err(_) if materialize.is_none() && awaits_other_view(context, name, sql)? => {
            return store(sql);
        }
        planned => planned?,
    };
    if let Some(column) = planned.repeated_name() {
        return Err(invalid(format!(
            "view {name} has two columns called {column}; give one another name with AS"
        )));
    }
    let (view, columns) = (Stored::read(sql), planned.schema(context)?);
    if view.dialect != Dialect::MySql || !selects_all(&view.query()?.body) {
        return store(sql);
    }
    // To MySQL, `*` means the columns at the time of CREATE VIEW.
    let names = columns
        .fields()
        .iter()
        .map(|field| quote_always(field.name()));
    let text = &format!(
        "SELECT {} FROM ({}) AS {}",
        names.collect::<Vec<_>>().join(", "),
        view.text,
        quote_always(&name.table)
    );
    let listed = Stored { text, ..view }.marked();
    describe_view(context, name, &listed)?;
    store(&listed)
}

/// A dump first makes each view as `SELECT 1 AS a, 1 AS b`, and then replaces them in the order of
/// their names. A view that reads such a placeholder may be wrong only until that is replaced.
fn awaits_other_view(context: &Context, name: &TableName, sql: &str) -> Result<bool> {
    if !(context.settings.client.as_ref()).is_some_and(Client::loads_dump) {
        return Ok(false);
    }
    let catalog = &context.transaction;
    let read = named_tables(&*Stored::read(sql).query()?, &name.database, catalog);
    // Nothing else checks the creator's rights, if the view is stored without being planned.
    if !read.iter().all(|it| context.settings.rights.may_read(it)) {
        return Ok(false);
    }
    let is_placeholder = |entry: &Entry| {
        let query = (entry.view.as_ref()).and_then(|sql| Stored::read(sql).query().ok());
        query.is_some_and(|query| query.body.as_select().is_some_and(|it| it.from.is_empty()))
    };
    // The view itself is among the names that do not exist.
    let entries: Option<Vec<_>> = read.iter().map(|name| catalog.entry(name)).collect();
    Ok(entries.is_some_and(|entries| entries.iter().any(is_placeholder)))
}

fn selects_all(body: &SetExpr) -> bool {
    let is_star = |item: &SelectItem| {
        matches!(
            item,
            SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
        )
    };
    let select = body.as_select();
    select.is_some_and(|select| select.projection.iter().any(is_star))
}
