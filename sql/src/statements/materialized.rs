//! Creating materialized views, and keeping other statements from breaking them.

use upfuse_storage::TableName;
use upfuse_syntax::Materialize;

use crate::access::Rights;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::materialized::{View, catch_up, tables_of};
use crate::settings::Settings;

pub(super) fn create(
    context: &Context,
    name: &TableName,
    sql: &str,
    how: &Materialize,
) -> Result<()> {
    let mut zone = context.settings.zone.clone();
    if let Some(given) = &how.time_zone {
        let mut settings = Settings::default();
        settings.set("time_zone", given)?;
        zone = settings.zone;
    }
    let transaction = &context.transaction;
    transaction.create_materialized_view(name, sql, zone.as_deref())?;
    let Some(view) = View::named(transaction, name) else {
        return Ok(());
    };
    tables_of(transaction, &view, &context.settings.rights)?;
    // Only committed rows can be stored. Upkeep fills a view that a longer transaction makes.
    match context.commits_next {
        true => catch_up(context, &view),
        false => Ok(()),
    }
}

/// OPTIMIZE: stores the view as it is now.
pub(super) fn optimize(context: &Context, view: &View) -> Result<()> {
    if !context.commits_next {
        let name = &view.name;
        return Err(invalid(format!(
            "the materialized view {name} cannot be optimized inside a transaction"
        )));
    }
    catch_up(context, view)?;
    context
        .transaction
        .compact_view(&view.name, context.cancel())?;
    Ok(())
}

/// Makes a `change` to the catalog, unless a view that could be read before could not afterwards.
pub(super) fn without_breaking_views<T>(
    context: &Context,
    change: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let transaction = &context.transaction;
    let views = || {
        let names = transaction.materialized_views().into_iter();
        names.filter_map(|name| View::named(transaction, &name))
    };
    let is_whole = |view: &View| tables_of(transaction, view, &Rights::ALL).is_ok();
    let whole: Vec<_> = views().filter(is_whole).map(|view| view.own.id).collect();
    let value = change()?;
    let broken = views().find(|view| whole.contains(&view.own.id) && !is_whole(view));
    context.cancel().check()?;
    match broken {
        None => Ok(value),
        Some(view) if !context.settings.rights.sees_table(&view.name) => Err(invalid(
            "this would break the query of a materialized view that you have no grant on",
        )),
        Some(View { name, .. }) => Err(invalid(format!(
            "this would break the query of the materialized view {name}: replace or drop that view \
             first"
        ))),
    }
}
