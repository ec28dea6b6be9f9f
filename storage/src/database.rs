//! A database: a folder or bucket prefix that holds tables.

mod scratch;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::scratch::Scratch;
use crate::cancel::Cancel;
use crate::maintain::vacuum::{VacuumReport, VacuumRequest};
use crate::metrics::Trace;
use crate::mirrors::LiveMirrors;
use crate::replace::WriteRequest;
use crate::store::{SpillFile, Store};
use crate::transaction::background::{self, Background};
use crate::transaction::{self, BackupReport, CommitInfo, CommitQueue, Rewound, Transaction, Turn};
use crate::{Error, ErrorKind, Options, PreparedCommit, PreparedWrite, Result, TableName};

/// An open database. Clones share caches, and any number of threads and processes may write.
///
/// Calls block, and do their work on all cores. From async code, use `spawn_blocking`.
///
/// From its first write on, upkeep runs on two background threads. Dropping the last clone
/// finishes the upkeep that is owed, and ends them.
#[derive(Clone)]
pub struct Database {
    store: Arc<Store>,
    commit_queue: CommitQueue,
    live_mirrors: Arc<LiveMirrors>,
    /// Absent in the handles that upkeep itself works with.
    _background: Option<Arc<Background>>,
}

impl Database {
    /// Opens a folder, which is created if needed, or `s3://bucket/prefix`.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, Options::default())
    }

    /// Opens a database with options.
    pub fn open_with(location: &str, options: Options) -> Result<Self> {
        Ok(Self::on(Store::open(location, options)?))
    }

    fn on(store: Store) -> Self {
        let store = Arc::new(store);
        Self {
            _background: Some(Arc::new(Background(store.clone()))),
            store,
            commit_queue: CommitQueue::default(),
            live_mirrors: Arc::default(),
        }
    }

    /// The names of all tables.
    pub fn table_names(&self) -> Result<Vec<TableName>> {
        let (transaction, mut names) = (self.begin()?, Vec::new());
        for database in transaction.databases() {
            let tables = transaction
                .entries(&database)?
                .into_iter()
                .filter(|entry| entry.view.is_none());
            names.extend(tables.map(|entry| TableName::new(&database, entry.name)));
        }
        Ok(names)
    }

    /// Drops a table. Its files go when its history expires.
    pub fn drop_table(&self, name: impl Into<TableName>) -> Result<()> {
        let name = name.into();
        self.commit_with_retries(|transaction| transaction.drop_table(&name))
    }

    /// Publishes prepared writes, for any tables, in one durable commit.
    ///
    /// The result is that of one REPLACE of all their rows, at this moment: commits since they were
    /// prepared are taken into account. A write that is given twice, or was committed before, is
    /// applied once. If two have a key in common, or a table was altered, nothing is committed.
    pub fn commit_prepared(&self, writes: &[PreparedWrite]) -> Result<PreparedCommit> {
        let request = WriteRequest::default();
        self.retry(
            &request.cancel,
            |error: &Error| error.kind() == ErrorKind::Conflict,
            || self.begin()?.commit_prepared(writes, &request),
        )
    }

    /// Deletes what only history older than `retain` needs, and gives the bytes freed. Upkeep does
    /// this by itself, by each table's retention. With zero it also erases deleted values.
    pub fn remove_history(&self, retain: Duration) -> Result<u64> {
        let report = self.vacuum(&VacuumRequest::retaining(retain))?;
        Ok(report.files.iter().map(|(_, bytes)| bytes).sum())
    }

    /// Copies the newest state to a folder or `s3://bucket/prefix`, which then opens as a database.
    ///
    /// Writers and VACUUM may go on meanwhile. The destination must be empty, or an earlier backup
    /// of this database that has not been written since; only the files that it lacks are copied.
    pub fn backup(&self, destination: &str) -> Result<BackupReport> {
        let options = Options::default().with_memory_limit(self.memory_limit());
        self.backup_into(&Self::open_with(destination, options)?, &Cancel::default())
    }

    /// The database's folder as an absolute path, or its URL.
    pub fn location(&self) -> &str {
        &self.store.location
    }

    /// A place for batches that do not fit in memory.
    #[doc(hidden)]
    pub fn spill_file(&self) -> Result<SpillFile> {
        SpillFile::new(&self.store)
    }

    /// The memory limit in force, in bytes.
    pub fn memory_limit(&self) -> u64 {
        self.store.memory_limit
    }

    pub(crate) fn commit_with_retries(
        &self,
        change: impl Fn(&Transaction) -> Result<()>,
    ) -> Result<()> {
        let turn = Turn::new(&Cancel::default());
        self.retry(
            &Cancel::default(),
            |error: &Error| error.kind() == ErrorKind::Conflict,
            || {
                let transaction = self.begin()?.with_turn(&turn);
                change(&transaction)?;
                transaction.commit().map(drop)
            },
        )
    }
}

/// Transactions, and what a query engine or a server builds on.
impl Database {
    /// Opens a database whose files are kept by `backend`.
    #[cfg(feature = "testing")]
    pub fn open_on(backend: Arc<dyn crate::store::Backend>, options: Options) -> Result<Self> {
        Ok(Self::on(Store::new(backend, "db".into(), options)?))
    }

    /// Begins a transaction at the newest commit.
    pub fn begin(&self) -> Result<Transaction> {
        Ok(Transaction::begin(&self.store)?.with_group_commit(&self.commit_queue))
    }

    /// Begins a transaction at the newest commit that this process has seen.
    pub fn begin_at_known_commit(&self) -> Result<Transaction> {
        Transaction::at_known_head(&self.store)
    }

    /// The newest commit that this process has seen.
    pub fn known_commit(&self) -> Result<CommitInfo> {
        transaction::known_commit(&self.store)
    }

    /// Finds the newest known commit that `is_early`, to read from it. Once `is_early` is false for
    /// a commit, it must be false for all later ones.
    pub fn rewind(&self, is_early: impl Fn(&CommitInfo) -> Result<bool>) -> Result<Rewound> {
        transaction::rewind(&self.store, is_early)
    }

    /// Deletes the files that only expired history needs.
    pub fn vacuum(&self, request: &VacuumRequest) -> Result<VacuumReport> {
        transaction::vacuum(&self.store, request)
    }

    /// As [`Self::backup`], into a destination that is already open.
    pub fn backup_into(&self, destination: &Self, cancel: &Cancel) -> Result<BackupReport> {
        cancel.scope(|| transaction::backup(&self.store, &destination.store, cancel))
    }

    /// Starts background upkeep without waiting for a write, so that history expires even if none
    /// comes.
    pub fn start_upkeep(&self) {
        background::start(&self.store);
    }

    /// Lets upkeep call `keeper` for each materialized view that should catch up. That must
    /// [store](Transaction::store_view) the view and commit, and keep no handle of the database.
    pub fn keep_views_with(
        &self,
        keeper: impl Fn(Self, &TableName) -> Result<()> + Send + Sync + 'static,
    ) {
        _ = self.store.views.keeper.set(Box::new(move |store, name| {
            let database = Self {
                store: store.clone(),
                commit_queue: CommitQueue::default(),
                live_mirrors: Arc::default(),
                _background: None,
            };
            keeper(database, name)
        }));
    }

    /// Returns once upkeep has followed all writes so far.
    pub fn finish_upkeep(&self) {
        background::finish(&self.store);
    }

    /// Finishes upkeep and ends its threads, as dropping the last clone does. Any later write does
    /// its own upkeep.
    pub fn stop_upkeep(&self) {
        background::stop(&self.store);
    }

    /// The mirrors that run in this process and write to this database.
    pub fn live_mirrors(&self) -> &LiveMirrors {
        &self.live_mirrors
    }

    /// This database's metrics. Other layers register theirs here too.
    pub fn registry(&self) -> &prometheus::Registry {
        &self.store.metrics.registry
    }

    /// The times of recent commits. From the first call on, commits are traced and every metric is
    /// in the registry.
    pub fn watch(&self) -> &Trace {
        self.store.metrics.watch()
    }

    /// The bytes in the cache, and the most that it may hold.
    pub fn cache_bytes(&self) -> (u64, u64) {
        self.store.cache_bytes()
    }

    /// How long to wait after this attempt, counted from 0, met a conflict; `None` to give up.
    pub fn backoff(&self, attempt: u32) -> Option<Duration> {
        self.store.backoff(attempt)
    }

    /// Calls `attempt` until it ends in anything but a conflict, or the attempts run out.
    pub fn retry<T, E>(
        &self,
        cancel: &Cancel,
        is_conflict: impl Fn(&E) -> bool,
        mut attempt: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut failures = 0;
        loop {
            let result = attempt();
            let is_due = result.as_ref().is_err_and(&is_conflict) && !cancel.is_cancelled();
            match is_due.then(|| self.backoff(failures)).flatten() {
                Some(pause) => self.store.clock.sleep(pause),
                None => return result,
            }
            self.store.metrics.commit().retries.inc();
            failures += 1;
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Database({})", self.location())
    }
}
