//! Reading rows: pruning by segment, block, key index and page, then applying masks.

mod batches;
mod lookup;
mod plan;

pub use batches::{BlockBatches, ScanColumn};
pub(crate) use batches::{read_rows, rows_except};
pub(crate) use lookup::{Found, LookupKeys};
pub use plan::{ScanPlan, ScanRequest};

pub use crate::prune::{Comparison, Predicate};
