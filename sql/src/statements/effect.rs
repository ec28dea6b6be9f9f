//! The result of a statement that has run, and is not yet committed.

use arrow::array::RecordBatch;
use upfuse_storage::WriteReport;

use super::funnel::funnel;
use crate::error::Result;
use crate::outcome::{Outcome, RowStream};

pub(crate) enum Effect {
    Done,
    Rows(RowStream),
    Written(WriteReport),
    /// Several writes and the sum of their reports, which the commit cannot change.
    WrittenInParts(WriteReport),
    /// A write whose report is shown as rows.
    Analyzed(WriteReport),
    /// Work with commits of its own, which the statement's snapshot must not hold up.
    Later(Box<dyn FnOnce() -> Result<Effect>>),
}

impl Effect {
    /// Whether it is rows about a write, which stays if they are never sent.
    pub(crate) fn follows_a_change(&self) -> bool {
        matches!(self, Self::Analyzed(_))
    }

    /// `committed` is the report of the last write, once it is final.
    pub(crate) fn into_outcome(self, committed: Option<WriteReport>) -> Result<Outcome> {
        Ok(match self {
            Self::Done => Outcome::Done,
            Self::Later(work) => work()?.into_outcome(None)?,
            Self::Rows(rows) => Outcome::Rows(rows),
            Self::Written(report) => Outcome::Written(Box::new(committed.unwrap_or(report))),
            Self::WrittenInParts(report) => Outcome::Written(Box::new(report)),
            Self::Analyzed(report) => {
                Outcome::Rows(RowStream::of(funnel(&committed.unwrap_or(report), true)?))
            }
        })
    }
}

impl From<RecordBatch> for Effect {
    fn from(rows: RecordBatch) -> Self {
        Self::Rows(RowStream::of(rows))
    }
}
