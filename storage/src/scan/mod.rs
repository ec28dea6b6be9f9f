//! Reading rows: pruning by segment, block, key index and page, then applying masks.
//!
//! [`TableState::plan_scan`](crate::transaction::TableState::plan_scan) turns a [`ScanRequest`] into
//! a [`ScanPlan`], whose parts can be read on any threads. A [`Predicate`] only prunes, so the
//! caller still filters the rows. It may do so on a [`Stretch`], before the other columns are read.

mod batches;
mod block;
mod by_value;
mod changes;
mod codes;
mod decoded;
mod difference;
mod lookup;
mod plan;
mod row_set;
mod rows;
mod selection;
mod source;
mod stretch;

pub use batches::BlockBatches;
pub use block::BlockScan;
pub(crate) use by_value::{RowHasher, relocate, take_equal_rows, unless_vacuumed};
pub(crate) use changes::Endpoint;
pub use changes::{Action, ChangeBatch, ChangeBatches, Changes, NetChanges};
pub(crate) use difference::{BlockRows, Difference, Followed, count_rows, follow};
pub(crate) use lookup::{Found, LookupKeys};
pub use plan::{ScanPlan, ScanRequest};
pub(crate) use rows::{read_rows, rows_except};
pub(crate) use selection::Selection;
pub use source::{Pruning, ScanColumn};
pub use stretch::Stretch;

pub use crate::prune::{Comparison, Predicate};
