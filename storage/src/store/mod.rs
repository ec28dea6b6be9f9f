//! All I/O: the backends, the commit protocol, checked reads, caches and spill files.

mod backend;
mod backlog;
mod block_reader;
mod cache;
mod checked_reads;
mod edit;
mod generators;
mod hot_columns;
mod key_reader;
mod local;
mod log;
mod packing;
mod pieces;
mod pins;
#[cfg(feature = "s3")]
mod s3;
mod scratch;
mod spill;
mod staged;
mod table_files;
mod transfer;
mod turns;
mod view_backlog;
mod workspace;
mod zone_bounds;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;

pub use backend::{Backend, Listed};
pub(crate) use backlog::{Backlog, Owed, Work};
pub(crate) use block_reader::ColumnBatches;
pub(crate) use edit::Edit;
pub use generators::Generated;
pub(crate) use pins::Pin;
pub(crate) use scratch::ScratchFiles;
pub use spill::{SpillFile, Spilled};
pub(crate) use staged::Staged;
pub(crate) use table_files::{Place, Placed, TableFiles, files_used_by};
pub(crate) use transfer::Transfer;
pub(crate) use turns::{Footprint, QueuedTurn, StoredTurn};
pub(crate) use view_backlog::ViewWork;
pub(crate) use workspace::Workspace;

use crate::clock::{Clock, SystemClock};
use crate::format::commit::Commit;
use crate::format::paths::{Id, TableId};
use crate::metrics::{Metrics, Request};
use crate::options::{ExpressionCompiler, default_memory_limit};
use crate::pool::Pool;
use crate::util::lock;
use crate::{Error, ErrorKind, Options, Result};

const MIN_MEMORY_LIMIT: u64 = 1 << 20;
/// Enough for a block, a mask file, their folder, the commit, and a Delta log's entry and folder to
/// be synced side by side.
const SYNC_THREADS: usize = 6;
const REMOTE_THREADS: usize = 16;
const MAX_ATTEMPTS: u32 = 1000;

/// One open database: its backend, and what all of its readers and writers share.
pub(crate) struct Store {
    backend: Arc<dyn Backend>,
    pub location: String,
    pub pool: Pool,
    sync_pool: Pool,
    pub clock: Arc<dyn Clock>,
    random: Mutex<fastrand::Rng>,
    pub compiler: Option<Arc<dyn ExpressionCompiler>>,
    pub memory_limit: u64,
    pub thresholds: packing::Thresholds,
    pub metrics: Metrics,
    cache: Arc<cache::Cache>,
    /// Whether it is for a temporary table, and borrows its cache from another store.
    is_scratch: bool,
    /// Where this store's scratch stores keep their files, while there are any.
    scratch_file: Mutex<Weak<scratch::SharedFile>>,
    pub pins: Arc<pins::Pins>,
    /// The newest commit that this process has seen.
    head: Mutex<Option<Arc<Commit>>>,
    last_search: Mutex<Option<log::Search>>,
    /// The newest commit whose name is known to be synced.
    durable_commit: AtomicU64,
    /// Writers of one process commit one at a time, so only separate processes race.
    pub commit_lock: Mutex<()>,
    pub turns: turns::Turns,
    pub backlog: Backlog,
    pub views: view_backlog::ViewBacklog,
    /// Folders whose own entry is known to be durable.
    durable_folders: Mutex<HashSet<String>>,
    /// Tables whose Delta logs this process failed to write, and why.
    pub lagging_logs: Mutex<BTreeMap<TableId, Error>>,
    /// Whether this process has looked for Delta logs that a crash left behind.
    pub has_checked_logs: AtomicBool,
    generators: generators::Generators,
}

impl Store {
    pub fn open(location: &str, options: Options) -> Result<Self> {
        let (backend, location): (Arc<dyn Backend>, _) = match location.split_once("://") {
            None | Some(("file", _)) => {
                let folder = location.strip_prefix("file://").unwrap_or(location);
                let local = local::Local::open(folder)?;
                let location = local.root().display().to_string();
                (Arc::new(local), location)
            }
            #[cfg(feature = "s3")]
            Some(("s3", path)) => {
                #[cfg(feature = "testing")]
                let variables = options.aws_variables.clone();
                #[cfg(not(feature = "testing"))]
                let variables = None;
                let bucket = s3::Bucket::open(path, variables)?;
                let (location, requests) = (bucket.location.clone(), bucket.requests.clone());
                let store = Self::new(Arc::new(bucket), location, options)?;
                let registered = store.metrics.registry.register(Box::new(requests));
                return registered.map(|()| store).map_err(Error::internal);
            }
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => {
                let message = "this upfuse was built without the feature s3";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Some((scheme, _)) => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!(
                        "a database is a folder or s3://bucket/prefix, and cannot be at {scheme}://"
                    ),
                ));
            }
        };
        Self::new(backend, location, options)
    }

    pub fn new(backend: Arc<dyn Backend>, location: String, options: Options) -> Result<Self> {
        let memory_limit = options.memory_limit.unwrap_or_else(default_memory_limit);
        if memory_limit < MIN_MEMORY_LIMIT {
            return Err(Error::invalid(format!(
                "a memory limit of {memory_limit} bytes is too small: give at least {MIN_MEMORY_LIMIT}"
            )));
        }
        #[cfg(feature = "testing")]
        let (seed, clock) = (options.seed, options.clock);
        #[cfg(not(feature = "testing"))]
        let (seed, clock) = (None::<u64>, None::<Arc<dyn Clock>>);
        let is_inline = options.inline_upkeep || seed.is_some();
        let (pool, sync_pool) = match seed {
            Some(_) => (Pool::Inline, Pool::Inline),
            None if backend.is_remote() => (Pool::waiting(REMOTE_THREADS), Pool::Inline),
            None => (Pool::Shared, Pool::waiting(SYNC_THREADS)),
        };
        let thresholds = match seed {
            Some(_) => packing::Thresholds::SIMULATED,
            None => packing::Thresholds::USUAL,
        };
        let seed = seed.unwrap_or_else(|| {
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            high ^ low
        });
        Ok(Self {
            backend,
            location,
            pool,
            sync_pool,
            clock: clock.unwrap_or_else(|| Arc::new(SystemClock)),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            compiler: options.compiler,
            memory_limit,
            thresholds,
            metrics: Metrics::default(),
            cache: Arc::new(cache::Cache::new(memory_limit / 4)),
            is_scratch: false,
            scratch_file: Mutex::default(),
            pins: Arc::default(),
            head: Mutex::default(),
            last_search: Mutex::default(),
            durable_commit: AtomicU64::new(0),
            commit_lock: Mutex::default(),
            turns: Default::default(),
            backlog: Backlog::new(is_inline),
            views: Default::default(),
            durable_folders: Mutex::default(),
            lagging_logs: Mutex::default(),
            generators: Default::default(),
            has_checked_logs: AtomicBool::new(false),
        })
    }

    /// An id is never older than the newest commit, so a clock that once ran ahead does not make
    /// every later file look like an old orphan.
    pub fn new_id(&self) -> Id {
        let newest_us = lock(&self.head).as_ref().map_or(0, |head| head.time_us);
        let time_us = self.clock.now_us().max(newest_us);
        Id::new(time_us, lock(&self.random).u128(..))
    }

    /// How long to wait before this attempt, counted from 0, is made again; `None` to give up.
    pub fn backoff(&self, attempt: u32) -> Option<Duration> {
        let longest_us = (250 << attempt.min(7)) as u64;
        (attempt < MAX_ATTEMPTS)
            .then(|| Duration::from_micros(lock(&self.random).u64(..longest_us)))
    }

    /// A path as messages and other programs need it.
    pub fn full_path(&self, path: &str) -> String {
        format!("{}/{path}", self.location)
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.metrics.count_request(Request::Read);
        let bytes = self.backend.read(path, range)?;
        let length = bytes.as_ref().map_or(0, Bytes::len);
        self.metrics.storage().bytes_read.inc_by(length as u64);
        Ok(bytes)
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.metrics.count_request(Request::Write);
        self.metrics
            .storage()
            .bytes_written
            .inc_by(bytes.len() as u64);
        self.backend.write(path, bytes)
    }

    pub fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.metrics.count_request(Request::List);
        self.backend.list(folder)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.metrics.count_request(Request::Delete);
        self.backend.delete(path)
    }

    pub fn delete_empty_folder(&self, folder: &str) {
        self.backend.delete_empty_folder(folder);
    }

    /// The system's temporary folder may be memory, so a local database spills beside its data.
    fn spill_folder(&self) -> PathBuf {
        let folder = PathBuf::from(&self.location);
        if std::env::var_os("TMPDIR").is_none() && folder.is_absolute() && folder.is_dir() {
            return folder;
        }
        std::env::temp_dir()
    }
}
