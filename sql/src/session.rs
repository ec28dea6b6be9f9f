//! Sessions: settings, transactions, cancellation, and running a statement again after a conflict.

#[cfg(feature = "server")]
mod client;

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::lock;
use upfuse_storage::{ErrorKind, WriteReport};

#[cfg(feature = "server")]
pub(crate) use self::client::Status;
use upfuse_syntax::{self as parse, Control, Statement};

use super::context::{Context, InsertId, OpenFiles};
use super::error::{Failure, Result, failure, invalid};
use super::reads::{Caller, Reads, Used};
use super::runtime::{Interrupt, Turns};
use super::settings::Settings;
use super::statements::{self, ReplaceFiles, ReplacedFiles};
use super::threads::blocking;
use super::{Database, Outcome};

/// A write starts again if another process vacuums its snapshot away. Not for long, because it may
/// be asking for history that is gone for good.
const MAX_EXPIRED_RUNS: u32 = 8;

/// Runs statements one after another. Dropping it rolls back an open transaction.
///
/// Statements run on upfuse's own threads, so any async executor can await them.
pub struct Session {
    state: Arc<Mutex<State>>,
    canceller: Canceller,
    /// As of the last statement that ended. A running one holds the state's lock.
    in_transaction: bool,
    /// For the next statement.
    turns: Option<Arc<dyn Turns>>,
}

/// Stops the statement that a [`Session`] is running, from any thread.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<Interrupt>>);

struct State {
    database: Database,
    settings: Settings,
    /// Set between BEGIN and COMMIT.
    transaction: Option<Transaction>,
    reads: Reads,
    /// Whether the open transaction's commit depends on what a query reads.
    tracks_queries: bool,
    /// Of the last statement.
    insert_id: Cell<Option<InsertId>>,
}

impl Session {
    pub(super) fn new(database: Database) -> Self {
        let state = State {
            database,
            settings: Settings::default(),
            transaction: None,
            reads: Reads::default(),
            tracks_queries: true,
            insert_id: Cell::default(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            canceller: Canceller::default(),
            in_transaction: false,
            turns: None,
        }
    }

    /// Runs one statement. Outside a transaction, a write is durable when this returns.
    ///
    /// Dropping the future cancels the statement.
    pub async fn execute(&mut self, statement: &str) -> crate::Result<Outcome> {
        parse::check_size(statement)?;
        let text = statement.to_owned();
        self.run(move |state, interrupt| state.execute(&text, interrupt))
            .await
    }

    /// Runs one statement and collects its rows; a write has none.
    pub async fn query(&mut self, statement: &str) -> crate::Result<Vec<RecordBatch>> {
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

    /// What the last statement that read tables saw of each database.
    pub(crate) fn last_read(&self) -> Vec<Used> {
        lock(&self.state).reads.last().to_vec()
    }

    /// Upserts files in one commit, matching columns by name. Creates the table if it is missing.
    pub(crate) async fn replace_files(
        &mut self,
        request: ReplaceFiles,
    ) -> crate::Result<ReplacedFiles> {
        self.run(move |state, interrupt| {
            let work = |context: &Context| statements::replace_files(context, &request);
            let (mut replaced, report) = state.transact(interrupt, !request.dry_run, work)?;
            replaced.report = report.unwrap_or(replaced.report);
            Ok(replaced)
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut State, &Interrupt) -> Result<T> + Send + 'static,
    ) -> crate::Result<T> {
        let interrupt = Interrupt::taking(self.turns.take());
        *lock(&self.canceller.0) = interrupt.clone();
        let mut abandoned = RaiseOnDrop(Some(interrupt.clone()));
        let state = self.state.clone();
        let result = blocking(move || work(&mut lock(&state), &interrupt)).await;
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
}

impl State {
    fn execute(&mut self, text: &str, interrupt: &Interrupt) -> Result<Outcome> {
        self.run_statement(parse::statement(text)?, interrupt)
    }

    fn run_statement(&mut self, statement: Statement, interrupt: &Interrupt) -> Result<Outcome> {
        let caller = Caller {
            database: &self.database,
            settings: &self.settings,
            interrupt,
        };
        let in_transaction = self.transaction.is_some();
        let statement = self.reads.enter(&caller, statement, in_transaction)?;
        self.insert_id.set(None);
        let outcome = self.run_at_read_point(statement, interrupt);
        if let (Ok(_), Some(InsertId::Generated(first))) = (&outcome, self.insert_id.get()) {
            self.settings.last_insert_id = first;
        }
        self.reads
            .leave(outcome.is_ok(), self.transaction.is_some());
        outcome
    }

    fn run_at_read_point(
        &mut self,
        statement: Statement,
        interrupt: &Interrupt,
    ) -> Result<Outcome> {
        let statement = match statement {
            Statement::Control(control) => return self.control(&control, interrupt),
            statement => statement,
        };
        let work = |context: &Context| statements::run(context, &statement);
        let (effect, report) = self.transact(interrupt, statement.writes(), work)?;
        effect.into_outcome(report)
    }

    fn control(&mut self, control: &Control, interrupt: &Interrupt) -> Result<Outcome> {
        match control {
            Control::Begin { .. } if self.transaction.is_some() => {
                return Err(invalid(
                    "a transaction is already open; COMMIT or ROLLBACK it first",
                ));
            }
            Control::Begin { .. } => self.transaction = Some(self.database.storage.begin()?),
            Control::Commit => {
                if let Some(transaction) = self.transaction.take() {
                    transaction.commit().map_err(|error| match error.kind() {
                        ErrorKind::Conflict => rolled_back(&error),
                        _ => error.into(),
                    })?;
                }
            }
            Control::Rollback => self.transaction = None,
            Control::Set(changes) => {
                let work = |context: &Context| statements::changed_settings(context, changes);
                self.settings = self.transact(interrupt, false, work)?.0;
            }
        }
        Ok(Outcome::Done)
    }

    /// Runs `work` as a whole or not at all: in the open transaction, or else in its own, which is
    /// committed if it `writes`. Also returns the committed counts of its last write, which a
    /// lost race may have changed.
    fn transact<T>(
        &self,
        interrupt: &Interrupt,
        writes: bool,
        work: impl Fn(&Context) -> Result<T>,
    ) -> Result<(T, Option<WriteReport>)> {
        let files = OpenFiles::default();
        let context = |transaction: Transaction| Context {
            database: &self.database,
            transaction,
            settings: &self.settings,
            interrupt,
            files: &files,
            given: &[],
            reads: &self.reads,
            insert_id: &self.insert_id,
            tracks_reads: writes || self.transaction.is_some() && self.tracks_queries,
            commits_next: writes && self.transaction.is_none(),
            started_us: chrono::Utc::now().timestamp_micros(),
        };
        if let Some(transaction) = &self.transaction {
            let before = transaction.savepoint();
            let result = work(&context(transaction.clone()));
            return result
                .map(|value| (value, None))
                .inspect_err(|_| transaction.restore(before));
        }
        let storage = &self.database.storage;
        let expired = Cell::new(0);
        let may_run_again = |failure: &Failure| match failure.0.kind() {
            ErrorKind::Conflict => true,
            ErrorKind::Expired if writes => expired.replace(expired.get() + 1) < MAX_EXPIRED_RUNS,
            _ => false,
        };
        storage.retry(interrupt.flag(), may_run_again, || {
            let context = context(self.reads.begin(&self.database)?);
            let value = work(&context)?;
            if !writes {
                return Ok((value, None));
            }
            interrupt.flag().check()?;
            Ok((value, context.transaction.commit()?.pop()))
        })
    }
}

/// Storage advises to run the statement again, but here that is only the COMMIT.
fn rolled_back(conflict: &crate::Error) -> Failure {
    let message = conflict.to_string();
    let cause = message.trim_end_matches(": run the statement again");
    failure(
        ErrorKind::Conflict,
        format!("{cause}, so the transaction was rolled back: run it again from its start"),
    )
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
