//! Sessions. This is the async side, which hands each statement to a thread and can cancel it.
//! [`state`] is the blocking side, with settings and transactions, and [`client`] adds MySQL's rules.

mod client;
mod dump;
mod embedded;
mod partial_rollback;
mod rights;
mod savepoints;
mod state;

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use upfuse_storage::util::lock;
use upfuse_syntax as parse;

pub use self::client::{ClientSession, Status};

use self::state::State;
use crate::context::Context;
use crate::database_state::DatabaseState;
use crate::error::{Failure, Result, invalid};
use crate::outcome::Outcome;
use crate::reads::ReadInfo;
use crate::runtime::{AdmissionControl, Interrupt, blocking};
use crate::statements::{self, ReplaceFiles, ReplacedFiles};

/// Runs statements one after another. Dropping it rolls back an open transaction.
///
/// Statements run on upfuse's own threads, so any async executor can await them.
pub struct Session {
    state: Arc<Mutex<State>>,
    canceller: Canceller,
    /// As of the last statement that ended. A running one holds the state's lock.
    in_transaction: bool,
    /// For the next statement.
    admission: Option<Arc<dyn AdmissionControl>>,
}

/// Stops the statement that a [`Session`] is running, from any thread.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<Interrupt>>);

impl Session {
    pub(crate) fn new(database: Arc<DatabaseState>) -> Self {
        Self {
            state: Arc::new(Mutex::new(State::new(database))),
            canceller: Canceller::default(),
            in_transaction: false,
            admission: None,
        }
    }

    /// Runs one statement. Outside a transaction, a write is durable when this returns.
    ///
    /// Dropping the future cancels the statement.
    pub async fn execute(&mut self, statement: &str) -> upfuse_storage::Result<Outcome> {
        parse::check_size(statement).map_err(Failure::from)?;
        let text = statement.to_owned();
        self.run(move |state, interrupt| state.execute(&text, interrupt))
            .await
    }

    /// Runs one statement and collects its rows; a write has none.
    pub async fn query(&mut self, statement: &str) -> upfuse_storage::Result<Vec<RecordBatch>> {
        match self.execute(statement).await? {
            Outcome::Rows(rows) => rows.try_collect().await,
            _ => Ok(Vec::new()),
        }
    }

    /// A handle that cancels whichever statement this session is running at the time.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Whether BEGIN has opened a transaction that is still waiting for COMMIT or ROLLBACK.
    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// What the last statement decided about its files that a person may want to check, such as a
    /// skipped title. SHOW WARNINGS lists the same.
    pub fn notes(&self) -> Vec<String> {
        lock(&self.state).settings.notes.made()
    }

    /// What the last statement that read tables saw of each database.
    pub(crate) fn last_read(&self) -> Vec<ReadInfo> {
        lock(&self.state).reads.last().to_vec()
    }

    /// Upserts files in one commit, matching columns by name. Creates the table if it is missing.
    pub(crate) async fn replace_files(
        &mut self,
        request: ReplaceFiles,
    ) -> upfuse_storage::Result<ReplacedFiles> {
        self.run(move |state, interrupt| {
            let work = |context: &Context| statements::replace_files(context, &request);
            let name = request.table_name(&state.settings.database);
            if state.settings.temporary.has(&name) {
                if request.prepare {
                    return Err(invalid(format!(
                        "a write to the temporary table {name} cannot be prepared"
                    )));
                }
                let work = |context: &Context| statements::change_temporary(context, &name, work);
                let (replaced, finish) = state.transact(interrupt, !request.dry_run, work)?.0;
                return (!request.dry_run)
                    .then(finish)
                    .transpose()
                    .map(|_| replaced);
            }
            let (mut replaced, report) = state.transact(interrupt, !request.dry_run, work)?;
            replaced.report = report.unwrap_or(replaced.report);
            Ok(replaced)
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut State, &Interrupt) -> Result<T> + Send + 'static,
    ) -> upfuse_storage::Result<T> {
        let interrupt = Interrupt::default();
        *lock(&self.canceller.0) = interrupt.clone();
        let mut abandoned = RaiseOnDrop(Some(interrupt.clone()));
        let (state, admission) = (self.state.clone(), self.admission.take());
        let running = blocking(move || {
            let mut state = lock(&state);
            state.admission = admission;
            state.load_rights()?;
            interrupt.flag().scope(|| work(&mut state, &interrupt))
        });
        let result = running.await;
        abandoned.0 = None;
        self.in_transaction = lock(&self.state).transaction.is_some();
        Ok(result?)
    }
}

impl Canceller {
    /// Stops the running statement and its rows with [`ErrorKind::Cancelled`]. A write that has
    /// not committed yet changes nothing. Later statements run as usual.
    pub fn cancel(&self) {
        lock(&self.0).raise();
    }

    /// What the statement leaves if it stops now, to follow "the statement was stopped, and".
    #[doc(hidden)]
    pub fn outcome(&self) -> &'static str {
        lock(&self.0).flag().outcome()
    }
}

struct RaiseOnDrop(Option<Interrupt>);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        if let Some(interrupt) = &self.0 {
            interrupt.raise();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}
