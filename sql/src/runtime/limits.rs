//! What the planner and the operators of a query know of its limits.

use std::sync::Arc;

use datafusion::prelude::SessionConfig;
use upfuse_storage::Cancel;

/// An extension of DataFusion's configuration.
#[derive(Clone)]
pub(crate) struct QueryLimits {
    pub cancel: Cancel,
    /// The size of the pool that it shares with other queries.
    pub memory_bytes: usize,
    /// Whether there is memory for reading blocks and computing batches before they are needed.
    pub may_run_ahead: bool,
    /// Whether it has run out of memory before, and now prefers what can spill to what is fast.
    pub is_frugal: bool,
    /// The setting `enable_shortcuts`.
    pub has_shortcuts: bool,
}

impl QueryLimits {
    /// Another program's DataFusion may read our tables, and sets no limits.
    pub(crate) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_else(|| {
            Arc::new(Self {
                cancel: Cancel::default(),
                memory_bytes: usize::MAX,
                may_run_ahead: true,
                is_frugal: false,
                has_shortcuts: true,
            })
        })
    }
}
