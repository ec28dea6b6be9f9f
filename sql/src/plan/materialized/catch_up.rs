//! Stores a view as it is now, so that reads have less to fold in.

use arrow::array::BooleanArray;
use upfuse_storage::replace::Change;
use upfuse_storage::transaction::{Reflects, TableState};

use super::fold::Fold;
use super::scans;
use super::view_plan::{View, ViewPlan};
use crate::context::Context;
use crate::error::Result;
use crate::incremental::{Group, Layout};

const BATCH_GROUPS: usize = 8192;

/// Writes to the transaction, which must not have changed any of the view's tables.
pub(crate) fn catch_up(context: &Context, view: &View) -> Result<()> {
    let transaction = &context.transaction;
    let open = |name: &_| super::table(transaction, name, |it| it.table(name));
    let (plan, states) = ViewPlan::of(view, transaction, &open)?;
    let (stored, layout) = (transaction.stored_view(&view.name)?, &plan.layout);
    let position = |state: &TableState| (state.name().clone(), state.position());
    let reflects = Reflects {
        signature: plan.signature.clone(),
        tables: states.iter().map(position).collect(),
    };
    if stored.reflects.as_ref() == Some(&reflects) {
        return Ok(());
    }
    let store = |anew, input: &mut dyn Iterator<Item = Result<Change>>| {
        let input = &mut input.map(|change| Ok(change?));
        Ok(transaction.store_view(&view.name, anew, input, &reflects, context.cancel())?)
    };
    let fold = Fold {
        context,
        transaction,
        plan: &plan,
        stored: &stored,
        states: &states,
    };
    if let (Some(folded), _) = fold.run()? {
        let changed = folded.held.iter().filter(|(_, held)| held.is_changed);
        let changed: Vec<_> = changed.map(|(key, held)| (&**key, &*held.group)).collect();
        return store(
            None,
            &mut changed.chunks(BATCH_GROUPS).map(|groups| {
                let is_gone = groups.iter().map(|(_, group)| !layout.is_shown(group));
                Ok(Change {
                    delete_when: Some(BooleanArray::from(Vec::from_iter(is_gone))),
                    ..rows(layout, groups)?
                })
            }),
        );
    }
    let mut all = scans::groups(context, &plan, &states, None)?.map(|groups| {
        let groups = groups?;
        rows(
            layout,
            &Vec::from_iter(groups.iter().map(|(key, group)| (&**key, group))),
        )
    });
    store(Some(layout.definition()), &mut all)
}

fn rows(layout: &Layout, groups: &[(&[u8], &Group)]) -> Result<Change> {
    Ok(layout.stored(groups)?.into())
}
