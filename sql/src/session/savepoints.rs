//! The points that an open transaction can go back to.

use upfuse_storage::transaction::Savepoint;

use crate::temporary::TemporarySavepoint;

/// What lasts as long as the open transaction.
#[derive(Default)]
pub(super) struct Marks {
    /// By lower-case name, oldest first.
    pub savepoints: Vec<(String, (Savepoint, TemporarySavepoint))>,
    /// Whether the transaction stands for LOCK TABLES, and so ends at UNLOCK TABLES.
    pub is_lock: bool,
}
