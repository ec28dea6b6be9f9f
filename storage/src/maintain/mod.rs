//! Keeping a table quick and small without changing its rows: upkeep, COMPACT, RECLUSTER, VACUUM,
//! and CHECK TABLE.
//!
//! Upkeep follows each commit by itself. To ask for the others, call
//! [`Transaction::compact`](crate::transaction::Transaction::compact),
//! [`Transaction::recluster`](crate::transaction::Transaction::recluster),
//! [`Database::vacuum`](crate::Database::vacuum) and
//! [`TableState::check`](crate::transaction::TableState::check).

pub(crate) mod check;
pub(crate) mod garbage;
pub(crate) mod horizon;
pub(crate) mod plan;
pub(crate) mod residue;
pub(crate) mod rewrite;
pub(crate) mod vacuum;

pub use self::check::CheckFinding;
pub(crate) use self::rewrite::Rewrite;
pub use self::vacuum::{VacuumReport, VacuumRequest};

/// What COMPACT or RECLUSTER did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UpkeepReport {
    /// Blocks replaced.
    pub blocks_read: u64,
    /// Blocks that took their place.
    pub blocks_written: u64,
    /// Rows in those.
    pub rows_written: u64,
}
