//! What all sessions of one open database share.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use datafusion::execution::runtime_env::RuntimeEnv;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::now_us;

use crate::error::Result;
use crate::memory;
use crate::query_log::{LoggedQuery, QueryLog};

pub(crate) struct DatabaseState {
    pub storage: upfuse_storage::Database,
    /// By name and labels: each counter's value when `system.metrics` was last truncated.
    pub metrics_baseline: Mutex<HashMap<(String, String), f64>>,
    /// The global value of `tidb_enable_external_ts_read`.
    pub reads_external: AtomicBool,
    /// Each query holds a clone until its reader is done with it.
    pub open_queries: Arc<()>,
    pub query_log: Arc<QueryLog>,
    /// Shared with upkeep, whose queries count towards the same limit.
    pub resources: Arc<OnceLock<Arc<RuntimeEnv>>>,
}

impl DatabaseState {
    pub(crate) fn new(storage: upfuse_storage::Database) -> Self {
        Self {
            storage,
            metrics_baseline: Mutex::default(),
            reads_external: AtomicBool::new(false),
            open_queries: Arc::default(),
            query_log: Arc::default(),
            resources: Arc::default(),
        }
    }

    /// The query log, from the last erasure on, whichever process ran that.
    pub(crate) fn logged_queries(&self, newest: &Transaction) -> Vec<Arc<LoggedQuery>> {
        if let Some(time_us) = newest.last_erasure_us() {
            self.query_log.erase_until(time_us);
        }
        self.query_log.list(now_us())
    }

    /// The memory pool and spill files of queries; made by the first query.
    pub(crate) fn resources(&self) -> Result<Arc<RuntimeEnv>> {
        if let Some(resources) = self.resources.get() {
            return Ok(resources.clone());
        }
        let made = memory::query_resources(self.storage.memory_limit())?;
        Ok(self.resources.get_or_init(|| made).clone())
    }

    /// How many threads one more query may have, for the blocks and batches that each has in flight.
    /// The pool does not count those, and a query keeps them while its reader is slow.
    pub(crate) fn affordable_threads(&self) -> usize {
        const THREAD_BYTES: usize = 32 << 20;
        let queries = Arc::strong_count(&self.open_queries);
        memory::query_bytes(self.storage.memory_limit()) / queries / THREAD_BYTES
    }

    /// The bytes that running queries hold of their pool.
    pub(crate) fn reserved_query_bytes(&self) -> usize {
        let resources = self.resources.get();
        resources.map_or(0, |resources| resources.memory_pool.reserved())
    }
}

impl fmt::Debug for DatabaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.storage.fmt(f)
    }
}
