//! The rights with which a view reads.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use upfuse_storage::error::Detail;
use upfuse_storage::{ErrorKind, Scope, TableName};
use upfuse_syntax::{Privileges, Security};

use super::optimizer::barrier;
use crate::access::{ROOT, Rights, denied};
use crate::context::Context;
use crate::error::{Failure, Result, failure, invalid};
use crate::scan::StoredTable;

/// Calls `plan` with the rights of the view `name`, whose stored query is `sql`.
pub(super) fn with_rights_of_view<T>(
    context: &Context,
    name: &TableName,
    sql: &str,
    plan: impl FnOnce(&Context) -> Result<T>,
) -> Result<T> {
    let reader = &context.settings.rights;
    let planned = match lent_rights(context, name, sql)? {
        None if reader.sees_query_of(name) => return plan(context),
        None if !reader.views_lend => {
            let scope = Scope::Table(name.clone());
            return Err(denied(reader.user(), Privileges::SHOW_VIEW, &scope));
        }
        None => plan(context),
        Some(rights) => {
            if let Some(profile) =
                (context.settings.client.iter()).find_map(|it| it.profile.as_ref())
            {
                profile.note_borrowed_rights();
            }
            let mut settings = context.settings.clone();
            settings.rights = rights.lent_to(reader, name);
            let consumed = &context.sources.consumed;
            let before = consumed.borrow().len();
            let planned = plan(&Context {
                settings: &settings,
                transaction: context.transaction.clone(),
                ..*context
            });
            // The reader's right to advance the view's streams is that on the view.
            if consumed.borrow().len() > before {
                consumed.borrow_mut().splice(before.., [name.clone()]);
            }
            planned
        }
    };
    // The cause would name tables and columns that the reader may not know of.
    planned.map_err(|cause| match (cause.0.kind(), cause.0.detail()) {
        (kind @ ErrorKind::Expired, _) | (kind @ ErrorKind::NotFound, None) => failure(
            kind,
            format!("view {name} has no history at that point: it never had, or VACUUM removed it"),
        ),
        (ErrorKind::NotFound, _)
        | (_, Some(Detail::TableDenied | Detail::ServerDenied | Detail::BrokenView)) => {
            broken(name)
        }
        _ => cause,
    })
}

/// The plan of a view, behind a [`barrier`] if it may leave out rows that `reader` cannot read.
pub(super) fn shielded(reader: &Rights, view: LogicalPlan) -> Result<LogicalPlan> {
    if reader.is_root() {
        return Ok(view);
    }
    let (mut drops_rows, mut borrows) = (false, false);
    view.apply_with_subqueries(|step| {
        drops_rows |= !matches!(
            step,
            LogicalPlan::TableScan(_)
                | LogicalPlan::Projection(_)
                | LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Union(_)
                | LogicalPlan::Aggregate(_)
        );
        if let LogicalPlan::TableScan(scan) = step {
            let source = source_as_provider(&scan.source).ok();
            let table = (source.as_ref()).and_then(|source| source.downcast_ref::<StoredTable>());
            borrows |= table.is_none_or(|table| !reader.may_read(table.name()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(match drops_rows && borrows {
        true => barrier::around(view),
        false => view,
    })
}

/// `None` if the view reads with the rights of its reader.
fn lent_rights(context: &Context, name: &TableName, sql: &str) -> Result<Option<Rights>> {
    if !context.settings.rights.views_lend {
        return Ok(None);
    }
    // A grant is for the view as it is. An earlier query of it may show what was since taken out.
    let newest = context.database.storage.begin_at_known_commit()?;
    if newest.entry(name).and_then(|entry| entry.view).as_deref() != Some(sql) {
        return Ok(None);
    }
    Ok(match Security::split(sql).0 {
        Some(Security::Invoker) => None,
        Some(Security::Definer(user)) if user != ROOT => {
            Some(Rights::of(newest.user(&user).ok_or_else(|| broken(name))?))
        }
        Some(Security::Definer(_)) | None => Some(Rights::ALL),
    })
}

fn broken(name: &TableName) -> Failure {
    invalid(format!(
        "View '{name}' references invalid tables, columns or functions, or its definer or reader \
         lacks rights to use them"
    ))
    .with_detail(Detail::BrokenView)
}
