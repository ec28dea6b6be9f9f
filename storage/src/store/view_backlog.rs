//! The catching up of materialized views that writes and reads have asked for.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::JoinHandle;

use super::Store;
use crate::format::paths::TableId;
use crate::{Result, TableName};

/// Brings the table of one view up to date, and commits.
pub(crate) type Keeper = Box<dyn Fn(&Arc<Store>, &TableName) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct ViewBacklog {
    /// Absent without SQL, which alone can compute a view.
    pub keeper: OnceLock<Keeper>,
    pub work: Mutex<ViewWork>,
    /// Work has been asked for or has ended, or the thread must stop.
    pub changed: Condvar,
}

#[derive(Default)]
pub(crate) struct ViewWork {
    pub is_asked: bool,
    /// Written since all views last caught up.
    pub changed_rows: u64,
    /// The views that were dear to read.
    pub urgent: HashSet<TableId>,
    /// After a failure to write, nothing is asked for until then.
    pub paused_until_us: i64,
    pub is_running: bool,
    pub is_stopped: bool,
    pub thread: Option<JoinHandle<()>>,
}
