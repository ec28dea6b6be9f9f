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

mod address_set;
mod clauses;
mod conditions;
mod evaluator;
mod fill;
mod filtered;
mod keys;
mod lookup;
mod merge;
mod scope;
mod select;
mod source;
mod target;
mod values;

use upfuse_storage::WriteReport;

pub(crate) use fill::with_stored_columns;

use upfuse_syntax::{Mutation, MutationKind};

use self::address_set::RepeatedMatch;
use self::target::Target;
use crate::context::Context;
use crate::error::Result;
use crate::write::RunMode;

type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

pub(crate) fn run(context: &Context, mutation: &Mutation, run: RunMode) -> Result<WriteReport> {
    let target = Target::new(context, mutation, run)?;
    match &mutation.kind {
        MutationKind::Filtered(statement) => filtered::run(&target, statement),
        MutationKind::Merge(statement) => {
            merge::run(&target, statement, RepeatedMatch::of(&statement.clauses))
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
