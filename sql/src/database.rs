//! An open database, shared by its sessions.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::catalog::CatalogProvider;
use datafusion::execution::runtime_env::RuntimeEnv;
use upfuse_storage::mirrors::LiveMirrors;
use upfuse_storage::{Options, PreparedCommit, PreparedWrite, Result, Table, TableName};

use super::catalog_provider::Catalog;
use super::plan::ClusterCompiler;
use super::system::MetricsView;
use super::{Session, error, memory, reads};

/// A folder or an `s3://` prefix of tables. Clones share caches, metrics and the memory limit.
#[derive(Clone)]
pub struct Database {
    pub(crate) storage: upfuse_storage::Database,
    pub(super) metrics: Arc<MetricsView>,
    pub(super) mirrors: Arc<LiveMirrors>,
    pub(super) read_globals: Arc<reads::Globals>,
    resources: Arc<OnceLock<Arc<RuntimeEnv>>>,
}

impl Database {
    /// Opens the database at `location`, which is created on first use.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, Options::default())
    }

    /// Like [`open`](Self::open), with options such as a memory limit.
    pub fn open_with(location: &str, mut options: Options) -> Result<Self> {
        options.compiler = Some(Arc::new(ClusterCompiler));
        Ok(Self {
            storage: upfuse_storage::Database::open_with(location, options)?,
            metrics: Arc::default(),
            mirrors: Arc::default(),
            read_globals: Arc::default(),
            resources: Arc::default(),
        })
    }

    /// Starts a session, which has its own settings, current database and transaction.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// The tables and views, to register in a DataFusion context of your own.
    ///
    /// Each database is a schema of the catalog. A query reads a table's newest snapshot.
    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(Catalog::new(self.clone()))
    }

    /// A table, to write and scan Arrow batches without SQL. A plain name is one in `default`.
    ///
    /// Its calls block.
    pub fn table(&self, name: impl Into<TableName>) -> Result<Table> {
        self.storage.table(name)
    }

    /// Publishes writes from [`Table::prepare_replace`] in one commit, each exactly once. It blocks.
    pub fn commit_prepared(&self, writes: &[PreparedWrite]) -> Result<PreparedCommit> {
        self.storage.commit_prepared(writes)
    }

    /// Whether running queries hold at most half of the memory that they share.
    #[cfg(feature = "server")]
    pub(crate) fn has_memory_for_a_query(&self) -> bool {
        let half = memory::query_bytes(self.storage.memory_limit()) / 2;
        let resources = self.resources.get();
        resources.is_none_or(|resources| resources.memory_pool.reserved() <= half)
    }

    /// The memory pool and spill files of queries; made by the first query.
    pub(super) fn resources(&self) -> error::Result<Arc<RuntimeEnv>> {
        if let Some(resources) = self.resources.get() {
            return Ok(resources.clone());
        }
        let made = memory::query_resources(self.storage.memory_limit())?;
        Ok(self.resources.get_or_init(|| made).clone())
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.storage.fmt(f)
    }
}
