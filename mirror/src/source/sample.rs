//! Small reads of a table as it is now, by which a running mirror checks itself.

use arrow::array::RecordBatch;

use super::{Result, SourceTable};

/// One connection, outside any snapshot. After a fault it is of no further use.
pub(crate) trait Sampler: Send {
    /// The mirrored columns of some rows, by one short query that goes through the key's index,
    /// gives up rather than wait for a lock, and holds nothing afterwards. `table` may be out of
    /// date; that is a `Fault::CopyAgain` or other rows, which the caller takes for no proof.
    fn read(&mut self, table: &SourceTable, sample: &Sample) -> Result<RecordBatch>;
}

#[derive(Clone, Debug)]
pub(crate) enum Sample {
    /// The first `limit` rows in the source's order of keys, from `start` on. A table with no key
    /// has no `start`, and gives any `limit` rows.
    From { start: Option<Key>, limit: usize },
    /// The rows with these keys, of which there is at least one. Others may come too.
    Keys(Vec<Key>),
}

/// A value for each of `SourceTable::key`, in that order.
pub(crate) type Key = Vec<Literal>;

/// A mirrored value, for a source to write in its SQL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    /// Only digits, a sign, a point and an exponent.
    Number(String),
    /// Also `true`, `2024-01-31`, `12:30:00.5` and `2024-01-31 12:30:00.5`, which is in UTC.
    Text(String),
    Bytes(Vec<u8>),
}
