//! The blocking side of a session: it runs statements in transactions, and retries after conflicts.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use upfuse_storage::error::Mention;
use upfuse_storage::transaction::{Transaction, Turn};
use upfuse_storage::util::now_us;
use upfuse_storage::{Error, ErrorKind, WriteReport};
use upfuse_syntax::{self as parse, Control, MySqlSubject, Statement, Subject};

use super::savepoints::Marks;
use crate::context::{Context, InsertId, OpenFiles, Sources};
use crate::database_state::DatabaseState;
use crate::error::{Failure, Result, failure, invalid};
use crate::outcome::Outcome;
use crate::reads::{Caller, Reads};
use crate::runtime::{AdmissionControl, Interrupt};
use crate::settings::Settings;
use crate::statements::{self, Needs};

/// A write is retried if another process vacuums its snapshot away. Retries are bounded, because it
/// may be asking for history that is gone for good.
const MAX_EXPIRED_RUNS: u32 = 8;

pub(super) struct State {
    pub database: Arc<DatabaseState>,
    pub settings: Settings,
    /// Set between BEGIN and COMMIT.
    pub transaction: Option<Transaction>,
    /// The privileges that its writes have needed.
    pub uncommitted_needs: RefCell<Needs>,
    pub marks: Marks,
    pub reads: Reads,
    /// Whether the open transaction's commit depends on what a query reads.
    pub tracks_queries: bool,
    /// Of the running statement.
    pub admission: Option<Arc<dyn AdmissionControl>>,
    /// Of the last statement.
    pub insert_id: Cell<Option<InsertId>>,
}

impl State {
    pub(super) fn new(database: Arc<DatabaseState>) -> Self {
        Self {
            database,
            settings: Settings::default(),
            transaction: None,
            uncommitted_needs: RefCell::default(),
            marks: Marks::default(),
            reads: Reads::default(),
            tracks_queries: true,
            admission: None,
            insert_id: Cell::default(),
        }
    }

    pub(super) fn execute(&mut self, text: &str, interrupt: &Interrupt) -> Result<Outcome> {
        let parsed = parse::statement(text).inspect_err(|_| self.settings.notes.begin(false));
        self.run_statement(parsed?, interrupt)
    }

    pub(super) fn run_statement(
        &mut self,
        statement: Statement,
        interrupt: &Interrupt,
    ) -> Result<Outcome> {
        self.settings.notes.begin(matches!(
            statement,
            Statement::Show {
                subject: Subject::MySql(MySqlSubject::Warnings | MySqlSubject::Errors),
                ..
            }
        ));
        self.authorize(&statement)?;
        let caller = Caller {
            database: &self.database,
            settings: &self.settings,
            interrupt,
            admission: self.admission.as_ref(),
        };
        let in_transaction = self.transaction.is_some();
        let statement = self.reads.enter(
            &caller,
            statement,
            in_transaction,
            statements::evaluate_times,
        )?;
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
        if effect.follows_a_change() {
            interrupt.flag().note_change();
        }
        effect.into_outcome(report)
    }

    pub(super) fn control(&mut self, control: &Control, interrupt: &Interrupt) -> Result<Outcome> {
        match control {
            Control::Begin { .. } if self.transaction.is_some() => {
                return Err(invalid(
                    "a transaction is already open; COMMIT or ROLLBACK it first",
                ));
            }
            Control::Begin { .. } => self.transaction = Some(self.database.storage.begin()?),
            Control::Savepoint(name) => self.set_savepoint(name)?,
            Control::RollbackTo(name) => self.roll_back_to(name)?,
            Control::Release(name) => self.release_savepoint(name)?,
            Control::LockForWriting => {}
            Control::LockTables => self.marks.is_lock = true,
            Control::UnlockTables if !self.marks.is_lock => {}
            Control::Commit | Control::UnlockTables => {
                // Stored tables go first, because only their commit can meet a conflict.
                (self.commit_stored(interrupt)).inspect_err(|_| self.roll_back())?;
                self.settings.temporary.commit()?;
            }
            Control::Rollback => self.roll_back(),
            Control::Set(changes) => {
                let work = |context: &Context| statements::changed_settings(context, changes);
                self.settings = self.transact(interrupt, false, work)?.0;
            }
        }
        Ok(Outcome::Done)
    }

    fn commit_stored(&mut self, interrupt: &Interrupt) -> Result<()> {
        let Some(transaction) = self.end_transaction() else {
            return Ok(());
        };
        self.authorize_commit()?;
        match transaction.with_cancel(interrupt.flag()).commit() {
            Err(error) if error.kind() == ErrorKind::Conflict => Err(rolled_back(error)),
            committed => Ok(committed.map(drop)?),
        }
    }

    pub(super) fn roll_back(&mut self) {
        self.end_transaction();
        self.settings.temporary.restore(&Default::default());
    }

    /// Takes the open transaction, which rolls back unless the caller commits it.
    fn end_transaction(&mut self) -> Option<Transaction> {
        self.marks = Marks::default();
        self.transaction.take()
    }

    /// Runs `work` atomically: in the open transaction, or else in its own, which is committed if
    /// it `writes`. Also returns the committed counts of its last write, which a concurrent commit
    /// may have changed.
    pub(super) fn transact<T>(
        &self,
        interrupt: &Interrupt,
        writes: bool,
        work: impl Fn(&Context) -> Result<T>,
    ) -> Result<(T, Option<WriteReport>)> {
        let (files, sources) = (OpenFiles::default(), Sources::default());
        let context = |transaction: Transaction| Context {
            database: &self.database,
            transaction,
            settings: &self.settings,
            interrupt,
            admission: self.admission.as_ref(),
            files: &files,
            given: &[],
            reads: &self.reads,
            sources: &sources,
            insert_id: &self.insert_id,
            stored: None,
            tracks_reads: writes || self.transaction.is_some() && self.tracks_queries,
            commits_next: writes && self.transaction.is_none(),
            started_us: now_us(),
        };
        if let Some(transaction) = &self.transaction {
            let before = transaction.savepoint();
            let result = work(&context(transaction.clone()));
            if result.is_ok() {
                self.note_consumed(sources.consumed.take());
            }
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
        // Loading a user's rights has just asked the store, which on S3 takes a request.
        let is_newest = !writes && !self.settings.rights.is_root();
        let turn = Turn::new(interrupt.flag());
        storage.retry(interrupt.flag(), may_run_again, || {
            let context = context(
                self.reads
                    .begin(&self.database, is_newest)?
                    .with_turn(&turn),
            );
            let value = work(&context)?;
            if !writes {
                return Ok((value, None));
            }
            interrupt.flag().check()?;
            Ok((value, context.transaction.commit()?.pop()))
        })
    }
}

/// Storage advises running the statement again, but here the whole transaction must run again.
pub(super) fn rolled_back(conflict: Error) -> Failure {
    let cause = conflict.without(&Mention::RetryAdvice);
    failure(
        ErrorKind::Conflict,
        format!("{cause}, so the transaction was rolled back: run it again from its start"),
    )
}
