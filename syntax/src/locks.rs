//! FOR UPDATE and FOR SHARE. Nothing is locked: the transaction's commit checks what they read.

use std::ops::ControlFlow;

use sqlparser::ast::{LockClause, Query, Visit, Visitor};

use crate::error::{Result, unsupported};
use crate::walk::walk;

/// Whether any part of `query` asks for locks.
pub fn asks_for_locks(query: &Query) -> bool {
    walk(query, &mut Finder(|_| true)).is_break()
}

pub(super) fn refuse_skipping(tree: &impl Visit) -> Result<()> {
    match walk(tree, &mut Finder(|lock| lock.nonblock.is_some())) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(unsupported(
            "no row is ever locked, so SKIP LOCKED and NOWAIT cannot be honoured; leave them out, \
             and run the transaction again if its COMMIT fails",
        )),
    }
}

struct Finder(fn(&LockClause) -> bool);

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        match query.locks.iter().any(self.0) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }
}
