//! The request and the report of VACUUM.

use std::time::Duration;

use crate::TableName;
use crate::cancel::Cancel;

/// What to vacuum.
#[derive(Clone, Debug, Default)]
pub struct VacuumRequest {
    /// One table, or all.
    pub table: Option<TableName>,
    /// Every state that was current within this time stays readable. Unless given, each table's
    /// retention holds. Zero also erases: no file then holds a value that the tables no longer have.
    pub retain: Option<Duration>,
    /// Lets `retain` be shorter than a stored retention. With a `retain` of zero it also removes
    /// the files that no commit names, and so fails the writes that are under way.
    pub force: bool,
    /// Only list the files.
    pub dry_run: bool,
    /// Stops it. What it has removed by then stays removed.
    pub cancel: Cancel,
}

impl VacuumRequest {
    /// For all tables.
    pub fn retaining(retain: Duration) -> Self {
        Self {
            retain: Some(retain),
            ..Self::default()
        }
    }
}

/// What VACUUM removed, or would.
#[derive(Clone, Debug, Default)]
pub struct VacuumReport {
    /// Each file's path within the database, and its size.
    pub files: Vec<(String, u64)>,
    /// How many of those are commits.
    pub commits: u64,
}

impl VacuumReport {
    pub(crate) fn add(&mut self, other: Self) {
        self.commits += other.commits;
        self.files.extend(other.files);
        self.files.sort_unstable();
        self.files.dedup_by(|next, kept| next.0 == kept.0);
    }
}
