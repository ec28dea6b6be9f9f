//! Reading rows: pruning by segment, block, key index and page, then applying masks.
//!
//! [`TableState::plan_scan`](crate::transaction::TableState::plan_scan) turns a [`ScanRequest`] into
//! a [`ScanPlan`], whose parts can be read on any threads. A [`Predicate`] only prunes, so the
//! caller still filters the rows.

mod batches;
mod by_value;
mod difference;
mod lookup;
mod plan;
mod selection;

pub use batches::{BlockBatches, ScanColumn};
pub(crate) use batches::{read_rows, rows_except};
pub(crate) use by_value::{RowHasher, relocate, take_equal_rows, unless_vacuumed};
pub(crate) use difference::{BlockRows, Difference, Followed, count_rows, follow};
pub(crate) use lookup::{Found, LookupKeys};
pub use plan::{ScanPlan, ScanRequest};
pub(crate) use selection::Selection;

pub use crate::prune::{Comparison, Predicate};
