//! The handle that callers open, and start sessions from.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::CatalogProvider;
use upfuse_storage::{
    BackupReport, Options, PreparedCommit, PreparedWrite, Result, Table, TableName,
};

use crate::catalog_provider::Catalog;
use crate::database_state::DatabaseState;
use crate::plan::ClusterCompiler;
use crate::session::Session;
use crate::view_keeper;

/// A folder or an `s3://` prefix of tables. Clones share caches, metrics and the memory limit.
#[derive(Clone)]
pub struct Database {
    pub(crate) state: Arc<DatabaseState>,
}

impl Database {
    /// Opens the database at `location`, which is created on first use.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, Options::default())
    }

    /// Like [`open`](Self::open), with options such as a memory limit.
    pub fn open_with(location: &str, mut options: Options) -> Result<Self> {
        options.compiler = Some(Arc::new(ClusterCompiler));
        let storage = upfuse_storage::Database::open_with(location, options)?;
        let state = Arc::new(DatabaseState::new(storage));
        view_keeper::install(&state);
        Ok(Self { state })
    }

    /// Starts a session, which has its own settings, current database and transaction.
    pub fn session(&self) -> Session {
        Session::new(self.state.clone())
    }

    /// The tables and views, to register in a DataFusion context of your own.
    ///
    /// Each database is a schema of the catalog. A query reads a table's newest snapshot.
    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(Catalog::new(self.state.clone()))
    }

    /// A table, to write and scan Arrow batches without SQL. A plain name is one in `default`.
    ///
    /// Its calls block.
    pub fn table(&self, name: impl Into<TableName>) -> Result<Table> {
        self.state.storage.table(name)
    }

    /// Publishes writes from [`Table::prepare_replace`] in one commit, each exactly once. It blocks.
    pub fn commit_prepared(&self, writes: &[PreparedWrite]) -> Result<PreparedCommit> {
        self.state.storage.commit_prepared(writes)
    }

    /// Copies the newest state to a folder or `s3://` prefix, which then opens as a database. Only
    /// the files that an earlier backup there lacks are copied. It blocks.
    pub fn backup(&self, destination: &str) -> Result<BackupReport> {
        self.state.storage.backup(destination)
    }

    /// Returns once background upkeep has followed all writes so far. It blocks.
    pub fn finish_upkeep(&self) {
        self.state.storage.finish_upkeep();
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}
