//! Bringing staged tables from the positions of their copies to one later position.

use std::sync::Arc;

use upfuse_storage::transaction::Transaction;

use super::staged::{Staged, StagedTables, remove_orphans};
use crate::apply::{Applier, Followed, Invalidated};
use crate::context::Context;
use crate::follow::{Feed, Goal, Step};
use crate::polls::Answer;
use crate::source::{Fault, Position, Result, SchemaChange, Source};
use crate::visible::drop_hidden;

/// Each table joins at its own position, so that the log is read by the schema that it had there.
/// A table that cannot be brought along exactly is dropped from staging, or left behind.
pub(crate) fn replay(
    context: &Arc<Context>,
    source: &dyn Source,
    target: &Position,
    answer: Option<&Arc<Answer>>,
) -> Result<()> {
    let staged = Staged::all(context, &context.begin()?)?;
    let mut stops: Vec<_> = staged.into_values().map(|table| table.plan.since).collect();
    stops.retain(|position| position.order < target.order);
    stops.push(target.clone());
    stops.sort_by_key(|position| position.order);
    stops.dedup_by_key(|position| position.order);
    for [from, until] in stops.array_windows() {
        let transaction = context.begin()?;
        let mut tables = Staged::all(context, &transaction)?;
        tables.retain(|_, table| table.is_complete() && table.plan.since.order == from.order);
        remove_orphans(&mut tables, |tables, _, parent| {
            !tables.contains_key(parent)
        });
        if tables.is_empty() {
            continue;
        }
        let answer = answer.filter(|_| until.order == target.order).cloned();
        let goal = Goal::Until(until.clone(), answer);
        for Invalidated { table, reason } in
            read(context, source, &transaction, &tables, from, goal)?
        {
            if let Some(invalidated) = tables.remove(&table) {
                context.note(&format!("Copying table {table} again: {reason}"));
                drop_hidden(context, &transaction, &invalidated.name)?;
            }
        }
        for table in tables.values_mut() {
            (table.plan.since, table.plan.newest) = (until.clone(), None);
            table.store_plan(&transaction)?;
        }
        transaction.commit()?;
    }
    Ok(())
}

/// Applies the log to `tables`, and gives those that were invalidated on the way.
fn read(
    context: &Arc<Context>,
    source: &dyn Source,
    transaction: &Transaction,
    tables: &StagedTables,
    from: &Position,
    goal: Goal,
) -> Result<Vec<Invalidated>> {
    let mut followed = Followed::new(&context.staged(), Vec::new());
    for staged in tables.values() {
        followed.add(staged.table.clone(), staged.is_mixed());
    }
    // The log of an interrupted copy may be gone by now, and a new copy does not need it.
    let invalidate_all = |fault: Fault| match fault {
        Fault::Unreachable(_) => Err(fault),
        _ if context.cancel.is_cancelled() => Err(fault),
        _ => {
            let cause = context.error_text(fault.into_error());
            Ok(Vec::from_iter(tables.keys().map(|table| Invalidated {
                table: table.clone(),
                reason: format!("the log since its copy cannot be read: {cause}"),
            })))
        }
    };
    let mut feed = match Feed::open(context, source, from, &followed, goal) {
        Ok(feed) => feed,
        Err(fault) => return invalidate_all(fault),
    };
    let mut applier = Applier::new(transaction.clone(), followed, context.cancel.clone());
    let mut invalidated = Vec::new();
    while !applier.followed.tables.is_empty() {
        context.cancel.check()?;
        let piece = match feed.next(None) {
            Ok(Some(piece)) => piece,
            Ok(None) => continue,
            Err(fault) => return invalidate_all(fault),
        };
        for step in piece.steps {
            match step {
                Step::Rows(changes) => applier.apply(changes)?,
                Step::Schema(change) => {
                    invalidated.extend(invalidate_changed(&mut applier.followed, change))
                }
            }
            invalidated.extend(applier.take_invalidated());
        }
        if piece.end.is_some_and(|end| end.is_last) {
            break;
        }
    }
    Ok(invalidated)
}

/// New tables are ignored here: an inspection or the visible tables' log finds them.
fn invalidate_changed(followed: &mut Followed, change: SchemaChange) -> Vec<Invalidated> {
    let changed = "its definition changed during the copy".to_owned();
    let (table, reason) = match change {
        SchemaChange::Create(table) => (table.name.clone(), changed),
        SchemaChange::Drop(table) | SchemaChange::Alter { from: table, .. } => (table, changed),
        SchemaChange::Truncate(table) => (table, "it was truncated during the copy".to_owned()),
        SchemaChange::Invalidated { table, reason } => (table, reason),
        SchemaChange::DeleteRows { table, .. } => {
            (table, "a partition left it during the copy".into())
        }
        SchemaChange::Block(block) => (block.table, block.what),
    };
    match followed.tables.contains_key(&table) {
        true => followed.invalidate(&table, &reason),
        false => Vec::new(),
    }
}
