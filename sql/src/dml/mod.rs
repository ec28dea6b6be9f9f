//! DELETE, UPDATE and MERGE.
//!
//! Each finds stored rows with their addresses, and hands storage one write that removes those
//! addresses and adds the new rows. Until that write ends, everything reads the snapshot from
//! before the statement.
//!
//! - [`filtered`] finds the rows of a DELETE or UPDATE with one query.
//! - [`merge`] takes a [`source`] a chunk at a time, and finds the stored rows of each chunk by
//!   its [`keys`]. A DELETE or UPDATE that names its rows by another relation runs as a MERGE.
//! - [`clauses`] turns the rows found into changes, with the [`values`] of their columns.
//!
//! If others change rows that a large statement has read, it runs once more on just those rows.

mod address_set;
mod clauses;
mod conditions;
mod evaluator;
mod filtered;
mod keys;
mod lookup;
mod merge;
mod on_update;
mod scope;
mod select;
mod small;
mod source;
mod target;
mod values;

use upfuse_storage::WriteReport;
use upfuse_storage::transaction::Redo;

use upfuse_syntax::{Mutation, MutationKind};

use self::address_set::RepeatedMatch;
use self::target::Target;
use crate::context::{Context, Sources};
use crate::error::Result;
use crate::write::RunMode;

type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

pub(crate) fn run(context: &Context, mutation: &Mutation, run: RunMode) -> Result<WriteReport> {
    let target = Target::new(context, mutation, run, None)?;
    let report = run_on(&target, mutation)?;
    if run == RunMode::Explain || !context.commits_next {
        return Ok(report);
    }
    let redo = |redo: &Redo| {
        let part = Target::new(context, mutation, run, Some(redo))?;
        // Otherwise what becomes of a row may depend on more than that row.
        let Sources {
            tables, may_vary, ..
        } = context.sources;
        part.redo_only_if(!may_vary.get() && !tables.borrow().contains(&part.state.id()))?;
        Ok(run_on(&part, mutation).map(drop)?)
    };
    let redone = (context.transaction).redo_difference(target.state.name(), redo)?;
    Ok(redone.unwrap_or(report))
}

fn run_on(target: &Target, mutation: &Mutation) -> Result<WriteReport> {
    match &mutation.kind {
        MutationKind::Filtered(statement) => filtered::run(target, statement),
        MutationKind::Merge(statement) => {
            merge::run(target, statement, RepeatedMatch::of(&statement.clauses))
        }
    }
}

/// The items, or the failure to make them as the only item.
fn flatten<'a, T: 'a>(items: Result<impl Iterator<Item = Result<T>> + 'a>) -> Stream<'a, T> {
    match items {
        Ok(items) => Box::new(items),
        Err(failure) => Box::new(std::iter::once(Err(failure))),
    }
}
