//! Transactions: changes to any tables that become one durable commit, or none.
//!
//! [`Database::begin`](crate::Database::begin) gives a [`Transaction`], which sees the newest commit
//! and its own writes. [`Transaction::table`] gives a [`TableState`] to describe or scan.
//!
//! ```
//! use std::sync::Arc;
//!
//! use upfuse_storage::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
//! use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};
//!
//! # let folder = tempfile::tempdir()?;
//! # let database = Database::open(folder.path().to_str().unwrap())?;
//! let columns = vec![ColumnDefinition::new("id", ColumnType::Int64)];
//! let definition = TableDefinition::new(columns).with_primary_key(&["id"]);
//! let orders = database.create_table("orders", &definition)?;
//! let audit = database.create_table("audit", &definition)?;
//!
//! let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
//! let change = Change::from(RecordBatch::try_from_iter([("id", ids)])?);
//! let request = WriteRequest {
//!     mode: WriteMode::Replace { keys: vec!["id".into()] },
//!     statement: "REPLACE".into(),
//!     ..WriteRequest::default()
//! };
//!
//! let transaction = database.begin()?;
//! for table in [&orders, &audit] {
//!     transaction.write(table.name(), &request, &mut [Ok(change.clone())].into_iter())?;
//! }
//! // The transaction sees its writes, and nobody else does yet.
//! assert_eq!(transaction.table(orders.name())?.row_count(), 2);
//! assert_eq!(orders.row_count()?, 0);
//!
//! let reports = transaction.commit()?;
//! assert_eq!(reports[0].rows_added, 2);
//! assert_eq!((orders.row_count()?, audit.row_count()?), (2, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Concurrency
//!
//! Concurrency control is optimistic. Each statement is kept as a step. If another writer commits
//! first, the steps are replayed on that commit, so two REPLACEs do not conflict.
//!
//! A scan alone is not tracked. If a write depends on rows that were read, scan them through
//! [`Transaction::tracking`]. The commit then fails with [`ErrorKind::Conflict`] if others have
//! changed rows that the scans' keys and predicates allow, and
//! [`Database::retry`](crate::Database::retry) can run all of it again. A [`Turn`] makes sure that
//! this ends, and [`Transaction::redo_difference`] spares a large statement most of it.
//!
//! # What a transaction can do
//!
//! | To | Call |
//! |---|---|
//! | Change rows | [`write`](Transaction::write), [`write_in_group`](Transaction::write_in_group), [`truncate_table`](Transaction::truncate_table) |
//! | Change the catalog | [`create_table`](Transaction::create_table), [`alter_table`](Transaction::alter_table), and the like for views and databases |
//! | Use history | [`table_at`](Transaction::table_at), [`history`](Transaction::history), [`flashback`](Transaction::flashback) |
//! | Follow changes | [`position`](Transaction::position), [`table_at_position`](Transaction::table_at_position), [`TableState::changes_since`] |
//! | Use streams | [`create_stream`](Transaction::create_stream), [`stream_changes`](Transaction::stream_changes), [`advance_stream`](Transaction::advance_stream) |
//! | Reorganize blocks | [`compact`](Transaction::compact), [`recluster`](Transaction::recluster) |
//! | Commit a position with its rows | [`set_property`](Transaction::set_property) |
//! | Undo some statements | [`savepoint`](Transaction::savepoint), [`restore`](Transaction::restore) |

mod alter;
mod auto_increment;
pub(crate) mod background;
mod backup;
pub mod block_map;
mod catalog;
mod changes;
mod column;
mod commit;
mod draft;
mod erase;
mod group_commit;
mod history;
mod loaded_files;
mod long;
mod overlay;
mod ownership;
mod partial;
mod past;
mod prepared;
mod properties;
mod reads;
mod redo;
mod retention;
mod sample;
mod state;
mod streams;
mod tombstones;
mod turn;
mod upkeep;
mod users;
mod vacuum;
mod view_upkeep;
mod views;
mod writes;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub use alter::Alteration;
pub use auto_increment::Series;
pub use backup::BackupReport;
pub(crate) use backup::backup;
pub use catalog::{Entry, Materialized};
pub(crate) use erase::vacuum;
pub(crate) use group_commit::CommitQueue;
pub use history::At;
pub use loaded_files::LoadedFile;
pub use past::{CommitInfo, Rewound};
pub(crate) use past::{known_commit, rewind};
pub use redo::Redo;
pub use sample::Sample;
pub use state::{BlockInfo, ClusteringInfo, SegmentInfo, SnapshotInfo, TableState};
pub(crate) use streams::Offer;
pub use streams::{StreamInfo, StreamLag, StreamStart};
pub use turn::Turn;
pub use views::{Reflects, StoredView, ViewEffort};

use self::draft::{Draft, Effect, Written};
use crate::format::commit::Commit;
use crate::format::paths::TableId;
pub use crate::format::position::Position;
use crate::format::snapshot::Snapshot;
pub use crate::store::Generated;
use crate::store::{Pin, Store, TableFiles, Workspace};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName, delta};

/// One statement's effect on a draft. If it fails, the draft is thrown away.
type Step = Arc<dyn Fn(&mut Draft) -> Result<()> + Send + Sync>;

/// A transaction as it stood at one moment.
#[derive(Clone)]
pub struct Savepoint {
    draft: Draft,
    steps: Vec<Step>,
    runs: long::Runs,
    /// Set while all that the transaction does is one small write.
    candidate: Option<group_commit::Candidate>,
}

/// Changes to any tables that become one commit, or none. It reads its own writes.
///
/// Clones are handles to the same transaction. Dropping the last rolls it back.
#[derive(Clone)]
pub struct Transaction {
    workspace: Arc<Workspace>,
    /// Never held during I/O, so that a write's input can read the same transaction.
    state: Arc<Mutex<Savepoint>>,
    reads: reads::Reads,
    offers: streams::Offers,
    contender: turn::Contender,
    commit_queue: CommitQueue,
    /// Whether it reads a commit that was chosen from the history, and so cannot write.
    is_past: bool,
}

impl Transaction {
    pub(crate) fn begin(store: &Arc<Store>) -> Result<Self> {
        let transaction = Self::on(store, store.pin_latest()?);
        if !store.has_checked_logs.swap(true, Relaxed) {
            delta::recover(&transaction.workspace, &transaction.draft().base);
        }
        Ok(transaction)
    }

    /// Begins without asking the store for newer commits; a commit still finds them.
    pub(crate) fn at_known_head(store: &Arc<Store>) -> Result<Self> {
        match store.pin_known_head() {
            (Some(head), pin) => Ok(Self::on(store, (head, pin))),
            (None, _) => Self::begin(store),
        }
    }

    fn on(store: &Arc<Store>, (head, pin): (Arc<Commit>, Pin)) -> Self {
        let workspace = Workspace::new(store.clone(), pin);
        let state = Savepoint {
            draft: Draft::new(workspace.clone(), head),
            steps: Vec::new(),
            runs: Default::default(),
            candidate: None,
        };
        Self {
            workspace,
            state: Arc::new(Mutex::new(state)),
            reads: Default::default(),
            offers: Default::default(),
            contender: Default::default(),
            commit_queue: CommitQueue::default(),
            is_past: false,
        }
    }

    /// The database's memory limit, in bytes.
    pub fn memory_limit(&self) -> u64 {
        self.store().memory_limit
    }

    /// The present state, to go back to with [`Self::restore`].
    pub fn savepoint(&self) -> Savepoint {
        lock(&self.state).clone()
    }

    /// Undoes all changes since `savepoint`. What was read since then still counts.
    pub fn restore(&self, savepoint: Savepoint) {
        *lock(&self.state) = savepoint;
    }

    fn store(&self) -> &Arc<Store> {
        &self.workspace.store
    }

    fn draft(&self) -> Draft {
        lock(&self.state).draft.clone()
    }

    /// Applies a step, and keeps it for replay.
    fn run(&self, step: impl Fn(&mut Draft) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        self.leave_group_commit()?;
        if self.is_past {
            return Err(Error::invalid(
                "a transaction at a past commit cannot write",
            ));
        }
        for attempt in 0.. {
            let mut draft = self.draft();
            match step(&mut draft) {
                Ok(()) => {
                    lock(&self.state).draft = draft;
                    break;
                }
                // Another process vacuumed our snapshot; the step may still fit a newer one.
                Err(error) if error.kind() == ErrorKind::Expired && self.catch_up()? => {
                    self.wait(attempt)?
                }
                Err(error) => return Err(error),
            }
        }
        lock(&self.state).steps.push(Arc::new(step));
        Ok(())
    }

    /// Applies a step that turns one table's snapshot into the next, and says whether it did.
    fn change_table(
        &self,
        name: &TableName,
        mut change: impl FnMut(&TableFiles, &mut Snapshot) -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        self.run_on_table(name, None, move |files, snapshot| {
            Ok((change(files, snapshot)?, None))
        })
    }

    /// Like [`Self::change_table`], for a step that may be a write. A replay on the same snapshot
    /// repeats the last effect without running `change`; `known` is the first such effect.
    fn run_on_table(
        &self,
        name: &TableName,
        known: Option<Effect>,
        change: impl FnMut(&TableFiles, &mut Snapshot) -> Result<(bool, Option<Written>)>
        + Send
        + 'static,
    ) -> Result<()> {
        let table = self.draft().table_id(name)?;
        self.run(table_step(name, table, known, change))
    }

    fn wait(&self, attempt: u32) -> Result<()> {
        let pause = self
            .store()
            .backoff(attempt)
            .ok_or_else(too_much_contention)?;
        // The first redo is the winner's change alone, and usually quick enough to win.
        if attempt > 0 {
            self.store().clock.sleep(pause);
        }
        Ok(())
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Transaction({})", self.store().location)
    }
}

/// The step of [`Transaction::run_on_table`].
fn table_step<F>(
    name: &TableName,
    table: TableId,
    known: Option<Effect>,
    change: F,
) -> impl Fn(&mut Draft) -> Result<()> + Send + Sync + use<F>
where
    F: FnMut(&TableFiles, &mut Snapshot) -> Result<(bool, Option<Written>)> + Send,
{
    let (name, step) = (name.clone(), Mutex::new((change, known)));
    move |draft: &mut Draft| {
        if draft.table_id(&name).ok() != Some(table) {
            return Err(Error::conflict(&name));
        }
        let (change, last) = &mut *lock(&step);
        let present = draft.snapshot(table)?;
        let effect = match last.take() {
            Some(effect) if effect.before == present.id => effect,
            _ => {
                let mut next = draft.successor(&present)?;
                let (is_changed, written) = change(&draft.files(table), &mut next)?;
                draft.effect(next, is_changed, written)?
            }
        };
        draft.apply(last.insert(effect));
        Ok(())
    }
}

fn too_much_contention() -> Error {
    let message = "other writers kept committing first, and this one gave up: nothing was changed";
    Error::new(ErrorKind::Conflict, message)
}
