//! The session of a server's client, with MySQL's rules for transactions and for counting rows.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Value};
use upfuse_storage::error::Detail;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::lock;
use upfuse_storage::{Error, ErrorKind, WriteReport};
use upfuse_syntax::mysql::{self, Parameter, Quoting};
use upfuse_syntax::{
    self as parse, Action, CatalogChange, Control, MutationKind, SessionChange, Source, Statement,
    WriteKind, visit_relations,
};

use super::state::{State, rolled_back};
use super::{Canceller, Session, dump};
use crate::client::{Client, Peer};
use crate::context::{Context, InsertId};
use crate::error::{Result, invalid, unsupported};
use crate::outcome::Outcome;
use crate::plan::Planner;
use crate::query_log::Profile;
use crate::runtime::{AdmissionControl, Interrupt};

/// A token and its share of the parsed statement take about a quarter of this.
const MEMORY_PER_TOKEN: u64 = 512;

/// What a server needs to know of a session between two statements.
pub struct Status {
    /// Whether a transaction is open.
    pub in_transaction: bool,
    /// The variable `autocommit`.
    pub autocommit: bool,
    /// How `sql_mode` says to read quotes.
    pub quoting: Quoting,
    /// The current database.
    pub database: String,
    /// The lesser of the server's limit and `max_execution_time`.
    pub statement_timeout: Option<Duration>,
    /// The variable `wait_timeout`.
    pub idle_timeout: Duration,
    /// Of the last statement, as MySQL counts them.
    pub affected_rows: u64,
    /// The AUTO_INCREMENT value that the last statement reports, or 0.
    pub insert_id: u64,
    /// How many notes the last statement left for SHOW WARNINGS.
    pub warnings: u16,
}

/// A session that speaks MySQL's dialect, and has its variables and its rules for transactions.
#[derive(Debug)]
pub struct ClientSession(Session);

impl ClientSession {
    /// Makes a new session that of the connection `peer`.
    pub fn new(session: Session, peer: Arc<Peer>) -> Self {
        lock(&session.state).settings.client = Some(Client::new(peer));
        Self(session)
    }

    /// A handle that cancels whichever statement is running at the time.
    pub fn canceller(&self) -> Canceller {
        self.0.canceller()
    }

    /// Blocks while a statement runs, so ask only between two.
    pub fn status(&self) -> Status {
        let state = lock(&self.0.state);
        let client = state.settings.client.as_ref();
        Status {
            in_transaction: state.transaction.is_some(),
            autocommit: client.is_none_or(|client| client.autocommit),
            quoting: state.quoting(),
            database: state.settings.database.clone(),
            statement_timeout: client.and_then(Client::statement_timeout),
            idle_timeout: client.map_or(Duration::MAX, Client::idle_timeout),
            affected_rows: client.and_then(|client| client.affected_rows).unwrap_or(0),
            warnings: state.settings.notes.made().len() as u16,
            insert_id: match state.insert_id.get() {
                Some(InsertId::Generated(id) | InsertId::Given(id)) => id,
                None => 0,
            },
        }
    }

    /// Makes each query of the next statement wait for a permit.
    pub fn set_admission(&mut self, admission: Arc<dyn AdmissionControl>) {
        self.0.admission = Some(admission);
    }

    /// Starts the profile of the next statement. Like [`Self::status`], it is for between two.
    pub fn start_profile(&mut self) -> Arc<Profile> {
        let profile = Arc::<Profile>::default();
        if let Some(client) = &mut lock(&self.0.state).settings.client {
            client.profile = Some(profile.clone());
        }
        profile
    }

    /// Like [`Session::execute`], with values for the statement's placeholders.
    pub async fn execute(
        &mut self,
        text: Bytes,
        parameters: Vec<Parameter>,
    ) -> upfuse_storage::Result<Outcome> {
        self.0
            .run(move |state, interrupt| {
                let parsed = state.parse_mysql(&text, &parameters);
                let (statement, notes) =
                    parsed.inspect_err(|_| state.settings.notes.begin(false))?;
                if let Some(client) = &mut state.settings.client {
                    client.makes_dump |= dump::is_greeting(&text);
                }
                drop((text, parameters));
                let outcome = state.answer(statement, interrupt)?;
                notes
                    .into_iter()
                    .for_each(|it| state.settings.notes.add(it));
                Ok(outcome)
            })
            .await
    }

    /// Changes the current database, as USE does.
    pub async fn use_database(&mut self, name: String) -> upfuse_storage::Result<()> {
        let change = Statement::Control(Control::Set(vec![SessionChange::Use(name)]));
        self.0
            .run(move |state, interrupt| state.run_statement(change, interrupt).map(drop))
            .await
    }

    /// Checks a statement without running it. Returns the columns of its rows, if it has any that
    /// are known before its `parameters` have values.
    pub async fn describe(
        &mut self,
        text: Bytes,
        parameters: usize,
    ) -> upfuse_storage::Result<Option<SchemaRef>> {
        self.0
            .run(move |state, interrupt| {
                // No one value fits every place: LIMIT wants a number, and LIKE a string.
                let samples = [
                    Parameter::Text(b"1".to_vec()),
                    Parameter::Number("1".to_owned()),
                    Parameter::Null,
                ];
                let tries = if parameters == 0 { 1 } else { samples.len() };
                let (mut last_failure, mut has_parsed) = (None, false);
                for sample in samples.into_iter().take(tries) {
                    let parsed = state.parse_mysql(&text, &vec![sample; parameters]);
                    has_parsed |= parsed.is_ok();
                    match parsed.and_then(|(statement, _)| state.columns(statement, interrupt)) {
                        Ok(columns) => return Ok(columns),
                        Err(failure) => last_failure = Some(failure),
                    }
                }
                // Any other failure may be the fault of the sample values.
                let is_certain = |error: &Error| match error.kind() {
                    ErrorKind::NotFound => matches!(
                        error.detail(),
                        Some(Detail::Column | Detail::Table | Detail::Database)
                    ),
                    ErrorKind::Invalid => error.detail() == Some(Detail::TableDenied),
                    kind => kind == ErrorKind::Cancelled,
                };
                match last_failure {
                    Some(failure) if parameters == 0 || !has_parsed || is_certain(&failure.0) => {
                        Err(failure)
                    }
                    _ => Ok(None),
                }
            })
            .await
    }
}

impl State {
    fn quoting(&self) -> Quoting {
        let client = self.settings.client.as_ref();
        client.map(|client| client.quoting).unwrap_or_default()
    }

    fn autocommits(&self) -> bool {
        let client = self.settings.client.as_ref();
        client.is_none_or(|client| client.autocommit)
    }

    fn parse_mysql(
        &self,
        text: &[u8],
        parameters: &[Parameter],
    ) -> Result<(Statement, Vec<String>)> {
        let client = self.settings.client.as_ref();
        client.map_or(Ok(()), |client| client.check_encoding(text))?;
        let max_tokens = self.database.storage.memory_limit() / MEMORY_PER_TOKEN;
        let max_tokens = usize::try_from(max_tokens).unwrap_or(usize::MAX);
        Ok(mysql::statement(
            text,
            self.quoting(),
            client.map(Client::checks).unwrap_or_default(),
            parameters,
            max_tokens,
        )?)
    }

    fn columns(
        &mut self,
        statement: Statement,
        interrupt: &Interrupt,
    ) -> Result<Option<SchemaRef>> {
        match &statement {
            Statement::Query(query) => {
                let work =
                    |context: &Context| Planner::new(context).shown_query(query)?.schema(context);
                Ok(Some(self.transact(interrupt, false, work)?.0))
            }
            // The tables may have been others at that time.
            Statement::AsOf { statement, .. } => match statement.as_ref() {
                Statement::Query(query) => Ok(self
                    .columns(Statement::Query(query.clone()), interrupt)
                    .unwrap_or(None)),
                _ => Ok(None),
            },
            // The client could not tell from its own text which file it will be asked for.
            Statement::Write(write) if matches!(write.source, Source::Local(_)) => Err(
                unsupported("LOAD DATA cannot be prepared; send it as a text query"),
            ),
            Statement::Show { .. } => match self.run_statement(statement, interrupt)? {
                Outcome::Rows(rows) => Ok(Some(rows.schema())),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    /// Runs a statement with what the client has asked of all its results.
    fn answer(&mut self, mut statement: Statement, interrupt: &Interrupt) -> Result<Outcome> {
        let client = self.settings.client.as_ref();
        let makes_dump = client.is_some_and(|client| client.makes_dump);
        if makes_dump {
            dump::ungroup_files(&mut statement);
        }
        if makes_dump && self.reads_random_table(&statement)? {
            limit_rows(&mut statement, 0);
        } else if let Some(rows) = client.and_then(Client::select_limit) {
            limit_rows(&mut statement, rows);
        }
        if let Statement::Control(control) = &mut statement {
            self.follow_locks(control, interrupt)?;
        }
        Ok(match self.run_for_client(statement, interrupt)? {
            Outcome::Rows(rows) if makes_dump => Outcome::Rows(dump::exact(rows)),
            outcome => outcome,
        })
    }

    /// Starts and ends transactions where MySQL's table locks do.
    fn follow_locks(&mut self, control: &mut Control, interrupt: &Interrupt) -> Result<()> {
        let held = (self.settings.client.as_ref()).is_some_and(|client| client.holds_write_lock);
        let holds = match control {
            Control::LockTables => self.take_snapshot(interrupt).map(|()| false)?,
            Control::LockForWriting => {
                *control = Control::Commit;
                true
            }
            Control::UnlockTables if held => {
                *control = Control::Commit;
                false
            }
            Control::Begin { .. } => false,
            // A read lock outlasts them, and nothing was written under it.
            Control::Commit | Control::Rollback if self.marks.is_lock => {
                *control = Control::Set(Vec::new());
                held
            }
            _ => held,
        };
        if let Some(client) = &mut self.settings.client {
            client.holds_write_lock = holds;
        }
        Ok(())
    }

    /// In place of a read lock: no table changes for this session, and it cannot write.
    fn take_snapshot(&mut self, interrupt: &Interrupt) -> Result<()> {
        if let Some(client) = &mut self.settings.client {
            client.next_isolation = Some("REPEATABLE-READ".to_owned());
        }
        let begin = Statement::Control(Control::Begin {
            is_read_only: true,
            takes_snapshot: true,
        });
        self.run_for_client(begin, interrupt).map(drop)
    }

    fn run_for_client(&mut self, statement: Statement, interrupt: &Interrupt) -> Result<Outcome> {
        let client = self.settings.client.as_ref();
        if client.is_some_and(Client::is_read_only) && self.settings.changes_stored(&statement) {
            return Err(invalid("a READ ONLY transaction cannot write")
                .with_detail(Detail::ReadOnlyTransaction));
        }
        let effect = TransactionEffect::of(&statement);
        let (did_autocommit, count) = (self.autocommits(), row_counter(&statement));
        if effect == TransactionEffect::CommitsFirst && self.transaction.is_some() {
            self.control(&Control::Commit, interrupt)?;
        }
        let reads_committed = self.choose_snapshot(&statement, effect)?;
        if effect == TransactionEffect::Opens && !did_autocommit && self.transaction.is_none() {
            // Not as a statement: only an explicit BEGIN holds mirrors at one point.
            self.transaction = Some(self.database.storage.begin()?);
        }
        self.tracks_queries = !reads_committed
            || matches!(&statement, Statement::Query(query) if parse::asks_for_locks(query));
        let outcome = self.run_statement(statement, interrupt);
        self.tracks_queries = !reads_committed;
        if let Some(client) = &mut self.settings.client {
            client.has_run_a_statement = true;
            client.affected_rows = match &outcome {
                Ok(Outcome::Written(report)) => Some(count(report)),
                Ok(Outcome::Done) => Some(0),
                _ => None,
            };
            if self.transaction.is_none() && effect != TransactionEffect::None {
                (client.next_is_read_only, client.next_isolation) = (None, None);
            }
        }
        if self.autocommits() && !did_autocommit {
            self.control(&Control::Commit, interrupt)?;
        }
        outcome
    }

    /// Moves an open transaction onto the newest commit, if `statement` must read there. Returns
    /// whether the isolation level is READ COMMITTED.
    fn choose_snapshot(
        &mut self,
        statement: &Statement,
        effect: TransactionEffect,
    ) -> Result<bool> {
        let Some(client) = &mut self.settings.client else {
            return Ok(false);
        };
        if self.transaction.is_none() {
            client.choose_isolation();
            client.awaits_snapshot = matches!(
                statement,
                Statement::Control(Control::Begin {
                    takes_snapshot: false,
                    ..
                })
            );
            return Ok(client.reads_committed);
        }
        let reads_committed = client.reads_committed;
        if may_read(statement, effect)
            && (std::mem::take(&mut client.awaits_snapshot) || reads_committed)
        {
            if reads_committed {
                self.reads.refresh();
            }
            self.refresh()?;
        }
        Ok(reads_committed)
    }

    /// If the transaction's writes no longer fit the newest commit, it could never commit, and is
    /// rolled back.
    fn refresh(&mut self) -> Result<()> {
        match self
            .transaction
            .as_ref()
            .map_or(Ok(()), Transaction::refresh)
        {
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::DuplicateKey) => {
                self.roll_back();
                Err(rolled_back(error))
            }
            refreshed => Ok(refreshed?),
        }
    }
}

/// A query's own LIMIT comes first.
fn limit_rows(statement: &mut Statement, rows: i64) {
    match statement {
        Statement::AsOf { statement, .. } => limit_rows(statement, rows),
        Statement::Query(query) if query.limit_clause.is_none() && query.fetch.is_none() => {
            query.limit_clause = Some(LimitClause::LimitOffset {
                limit: Some(Expr::value(Value::Number(rows.to_string(), false))),
                offset: None,
                limit_by: Vec::new(),
            });
        }
        _ => {}
    }
}

fn may_read(statement: &Statement, effect: TransactionEffect) -> bool {
    let is_variable = |change: &SessionChange| matches!(change, SessionChange::Variable(..));
    match statement {
        Statement::Show { .. } => true,
        Statement::Control(Control::Set(changes)) => changes.iter().any(is_variable),
        _ => effect == TransactionEffect::Opens,
    }
}

/// What a statement does to the transaction implicitly.
#[derive(Clone, Copy, PartialEq)]
enum TransactionEffect {
    None,
    /// With `autocommit = 0`, it opens one.
    Opens,
    CommitsFirst,
    Ends,
}

impl TransactionEffect {
    fn of(statement: &Statement) -> Self {
        match statement {
            // A client's queries without tables, such as pings, must not pin a snapshot.
            Statement::Query(query) => match visit_relations(query, |_| ControlFlow::Break(())) {
                ControlFlow::Break(()) => Self::Opens,
                ControlFlow::Continue(()) => Self::None,
            },
            Statement::Write(_) | Statement::Mutation(_) | Statement::Copy { .. } => Self::Opens,
            Statement::Explain { statement, .. } => match Self::of(statement) {
                Self::None => Self::None,
                _ => Self::Opens,
            },
            Statement::CreateTable(table) if table.is_temporary => match table.query {
                Some(_) => Self::Opens,
                None => Self::None,
            },
            Statement::Catalog(CatalogChange::DropTemporaryTables { .. }) => Self::None,
            Statement::CreateTable(_)
            | Statement::Alter { .. }
            | Statement::Catalog(_)
            | Statement::Account(_)
            | Statement::Maintain(_)
            | Statement::TransactionAsOf { begins: true, .. }
            | Statement::Control(Control::Begin { .. }) => Self::CommitsFirst,
            Statement::Control(Control::Savepoint(_)) => Self::Opens,
            Statement::Control(Control::Commit | Control::Rollback | Control::UnlockTables) => {
                Self::Ends
            }
            _ => Self::None,
        }
    }
}

/// MySQL counts a row that an upsert replaces twice: once deleted, and once inserted.
fn row_counter(statement: &Statement) -> fn(&WriteReport) -> u64 {
    match statement {
        Statement::Write(write) if matches!(write.kind, WriteKind::Overwrite) => {
            |report| report.rows_added + report.rows_replaced
        }
        Statement::Write(_) => {
            |report| report.rows_added + 2 * report.rows_replaced + report.rows_deleted
        }
        Statement::Mutation(mutation)
            if matches!(&mutation.kind, MutationKind::Filtered(filtered)
                if matches!(filtered.action, Action::Update(_))) =>
        {
            |report| report.rows_added + report.rows_replaced
        }
        _ => |report| report.rows_added + report.rows_replaced + report.rows_deleted,
    }
}
