//! Grants, with a row for each privilege. As in SHOW GRANTS, those of others take CREATE USER.

use arrow::array::RecordBatch;
use upfuse_storage::{Scope, TableName};
use upfuse_syntax::Privileges;

use super::catalog;
use crate::access::ROOT;
use crate::context::Context;
use crate::error::Result;
use crate::system::Listing;
use crate::system::listing::yes_or_no;

struct Row<T> {
    user: String,
    on: T,
    privilege: &'static str,
    is_grantable: bool,
}

/// The grants for whose scope `on` has a value.
fn rows<T: Clone>(context: &Context, on: fn(Scope) -> Option<T>) -> Vec<Row<T>> {
    let mut grants = vec![(ROOT.to_owned(), Scope::All, Privileges::EVERY)];
    for user in context.transaction.users() {
        let own = user.grants.into_iter();
        grants.extend(own.map(|it| (user.name.clone(), it.scope, Privileges(it.privileges))));
    }
    let rights = &context.settings.rights;
    let sees_all = rights.holds(Privileges::CREATE_USER, &Scope::All);
    let mut rows = Vec::new();
    for (user, scope, held) in grants {
        let Some(on) = on(scope).filter(|_| sees_all || user == rights.user()) else {
            continue;
        };
        let names = (held - Privileges::GRANT_OPTION).names();
        rows.extend(names.map(|privilege| Row {
            user: user.clone(),
            on: on.clone(),
            privilege,
            is_grantable: held.contains(Privileges::GRANT_OPTION),
        }));
    }
    rows
}

fn listed<'a, T>(
    context: &Context,
    rows: &'a [Row<T>],
    scope: impl FnOnce(Listing<'a, Row<T>>) -> Listing<'a, Row<T>>,
) -> Result<RecordBatch> {
    let listing = Listing::of(rows)
        .text("grantee", |row| format!("'{}'@'%'", row.user))
        .text("table_catalog", |_| catalog(context));
    scope(listing)
        .text("privilege_type", |row| row.privilege)
        .text("is_grantable", |row| yes_or_no(row.is_grantable))
        .finish()
}

pub(super) fn of_everything(context: &Context) -> Result<RecordBatch> {
    let rows = rows(context, |scope| (scope == Scope::All).then_some(()));
    listed(context, &rows, |listing| listing)
}

pub(super) fn of_databases(context: &Context) -> Result<RecordBatch> {
    let rows = rows::<String>(context, |scope| match scope {
        Scope::Database(name) => Some(name),
        _ => None,
    });
    listed(context, &rows, |it| it.text("table_schema", |row| &row.on))
}

pub(super) fn of_tables(context: &Context) -> Result<RecordBatch> {
    let rows = rows::<TableName>(context, |scope| match scope {
        Scope::Table(name) => Some(name),
        _ => None,
    });
    listed(context, &rows, |listing| {
        listing
            .text("table_schema", |row| &row.on.database)
            .text("table_name", |row| &row.on.table)
    })
}
