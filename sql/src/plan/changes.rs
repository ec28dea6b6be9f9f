//! The changes that a stream, or a table with CHANGES, stands for in FROM.

use datafusion::sql::sqlparser::ast::{Expr, TableVersion};
use upfuse_storage::scan::Changes;
use upfuse_storage::{Scope, TableName};
use upfuse_syntax::{Point, Privileges};

use super::history::{history_point, named_argument, point_of};
use crate::context::Context;
use crate::error::{Result, unsupported};

/// `CHANGES AT (start) [END (end)]`.
pub(super) struct Span {
    start: Point,
    end: Option<Point>,
}

impl Span {
    pub(super) fn new(clause: Expr, start: Expr, end: Option<Expr>) -> Result<Self> {
        let is_default = named_argument(clause, "CHANGES").is_some_and(|it| {
            it.kind.eq_ignore_ascii_case("INFORMATION")
                && it.value.to_string().eq_ignore_ascii_case("DEFAULT")
        });
        if !is_default {
            return Err(unsupported(
                "CHANGES gives all changes, as INFORMATION => DEFAULT does; for new keys alone, add \
                 WHERE change$action = 'INSERT' AND NOT change$is_update",
            ));
        }
        let refusal = || {
            unsupported(
                "write END (SNAPSHOT => id), END (TIMESTAMP => time) or END (OFFSET => -seconds)",
            )
        };
        Ok(Self {
            start: point_of(TableVersion::Function(start))?,
            end: (end.map(|end| named_argument(end, "END").ok_or_else(refusal))).transpose()?,
        })
    }

    /// Without an end, they reach to the table as the statement would read it.
    pub(super) fn changes(&self, context: &Context, name: &TableName) -> Result<Changes> {
        let own = &context.transaction;
        let end = match &self.end {
            Some(end) => own.table_at(name, &history_point(context, end)?)?,
            None => match context.transaction_for(name)? {
                Some(other) => other.table(name)?,
                None => {
                    let table = own.table(name)?;
                    if context.tracks_reads {
                        own.note_read(&table);
                    }
                    table
                }
            },
        };
        let start = own.table_at(name, &history_point(context, &self.start)?)?;
        context.sources.may_vary.set(true);
        Ok(end.changes_since(&start, None)?)
    }
}

/// Whether `name` is a stream. A table that a mirror has made under that name hides it.
pub(super) fn is_stream(context: &Context, name: &TableName) -> bool {
    context.transaction.has_stream(name) && context.transaction.entry(name).is_none()
}

/// A stream's changes, which a statement that writes rows also consumes.
pub(super) fn stream_changes(context: &Context, name: &TableName) -> Result<Changes> {
    let (transaction, rights) = (&context.transaction, &context.settings.rights);
    rights.require_read(&transaction.stream(name)?.table)?;
    let changes = transaction.stream_changes(name)?;
    if context.sources.consumes_streams.get() && !context.reads.is_describing() {
        rights.require(Privileges::DELETE, &Scope::Table(name.clone()))?;
        context.sources.consumed.borrow_mut().push(name.clone());
        transaction.advance_stream(name)?;
    }
    context.sources.may_vary.set(true);
    Ok(changes)
}
