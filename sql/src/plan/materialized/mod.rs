//! Materialized views. A read takes these steps, and so always equals the view's query:
//!
//! 1. [`view_plan`] plans the query, if the [`rules`] allow it, and [`compile`]s its lower part.
//! 2. [`fold`] adds the [`changes`] of the tables to the stored groups. It [`scans`] for those that
//!    have lost an extreme.
//! 3. The rest of the query runs over those groups. If there are none to be had, all of it runs.
//!
//! [`catch_up`](mod@catch_up) stores the result of step 2. Storage decides when.

mod catch_up;
mod changes;
mod compile;
mod fold;
mod rules;
mod scans;
mod slots;
mod view_plan;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use upfuse_storage::TableName;
use upfuse_storage::transaction::{TableState, Transaction};

pub(crate) use catch_up::catch_up;
pub(super) use rules::refusal;
pub(crate) use view_plan::View;
pub(super) use view_plan::ViewTables;

use self::fold::Fold;
use self::view_plan::{OpenTable, ViewPlan, over_tables};
use super::planned::Planned;
use crate::access::Rights;
use crate::context::Context;
use crate::error::Result;
use crate::scan::FoldedView;
use crate::system;

/// The plan that gives a view's rows, at the states of its tables that `open` gives. The view is
/// that of `transaction`. If it `is_present`, a dear read asks for a catch-up.
pub(super) fn read(
    context: &Context,
    transaction: &Transaction,
    view: &View,
    open: &OpenTable,
    is_present: bool,
) -> Result<Planned> {
    let (plan, states) = ViewPlan::of(view, transaction, open)?;
    let planned = |rows: LogicalPlan| Planned {
        plan: rows,
        names: plan.names.clone(),
    };
    let is_wanted = context.settings.has_shortcuts && !context.reads.is_describing();
    let Some(Ok(stored)) = is_wanted.then(|| transaction.stored_view(&view.name)) else {
        return over_tables(&plan.query, &states).map(planned);
    };
    let fold = Fold {
        context,
        transaction,
        plan: &plan,
        stored: &stored,
        states: &states,
    };
    let (folded, effort) = fold.run()?;
    if is_present && context.settings.write.auto_upkeep {
        transaction.after_reading_view(view.own.id, effort);
    }
    let Some(folded) = folded else {
        return over_tables(&plan.query, &states).map(planned);
    };
    let groups = Arc::new(FoldedView {
        name: view.name.clone(),
        layout: plan.layout.clone(),
        recent: folded.recent.clone(),
        stored: (!folded.is_whole).then_some(stored.table),
    });
    slots::filled(&plan.over_groups, |_| groups.clone()).map(planned)
}

/// The tables that a view reads. Fails unless its query can be planned with these `rights`, and kept.
pub(crate) fn tables_of(
    transaction: &Transaction,
    view: &View,
    rights: &Rights,
) -> Result<Vec<TableName>> {
    let open = |name: &_| {
        rights.require_read(name)?;
        table(transaction, name, |it| it.table(name))
    };
    let (plan, _) = ViewPlan::of(view, transaction, &open)?;
    Ok(plan.tables.iter().map(|(name, _)| name.clone()).collect())
}

/// Calls `open`, unless the name is not that of a stored table.
pub(super) fn table(
    transaction: &Transaction,
    name: &TableName,
    open: impl FnOnce(&Transaction) -> upfuse_storage::Result<TableState>,
) -> Result<TableState> {
    if system::is_system(&name.database) {
        return Err(refusal(format_args!("read the system table {name}")));
    }
    if transaction.entry(name).is_some_and(|it| it.view.is_some()) {
        return Err(refusal(format_args!(
            "read the view {name}; name its tables"
        )));
    }
    Ok(open(transaction)?)
}
