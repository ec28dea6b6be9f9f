//! The point at which a statement reads: fresh by default, in the past on request.
//!
//! The session calls [`Reads::enter`] before a statement, which picks a [`Point`] by the
//! statement's clauses, the open transaction and the settings. The planner then asks
//! [`Reads::transaction_for`] for each table and view that it binds, so no read bypasses it.
//!
//! Each mirror has a timeline of its own, on its source's clock, and all other databases share
//! one. A time means one commit on each ([`past`]).

mod caller;
mod external;
mod fresh;
mod past;
mod point;
#[cfg(test)]
mod tests;
mod time;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use upfuse_storage::TableName;
use upfuse_storage::error::Detail;
use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_syntax::{Control, Source, Statement};

pub(crate) use self::caller::{Caller, Reader};
pub(crate) use self::external::{EXTERNAL_TIME, advance_external_time};
pub(crate) use self::past::Clocks;
pub use self::point::ReadInfo;
pub(crate) use self::time::{Span, from_tso, literal_text};

use self::past::Past;
use self::point::Point;
use crate::database_state::DatabaseState;
use crate::error::{Result, invalid};

/// Evaluates a statement's `AS OF` times to one span, given the newest commit and the value of
/// `now()`. That may take the planner, so the session supplies it.
pub(crate) type EvaluateTimes = fn(&Caller, &Transaction, i64, &[Expr]) -> Result<Span>;

/// How one session reads. Outside a statement it only describes what is stored.
#[derive(Default)]
pub(crate) struct Reads {
    running: Option<Running>,
    /// The point of the open transaction, if all its statements share one.
    pinned: Option<Arc<Point>>,
    /// What SET TRANSACTION has chosen for the next transaction.
    pending: Option<Arc<Point>>,
    has_written: bool,
    /// Set while a query is planned only to learn its columns.
    is_describing: Cell<bool>,
    last: Vec<ReadInfo>,
}

#[derive(Default)]
struct Running {
    point: Arc<Point>,
    has_clause: bool,
    begins: bool,
    writes: bool,
    /// The newest commit, if choosing the point has already asked the store for it.
    head: Option<Transaction>,
    /// Whether it has looked up a table, found or not.
    has_looked_up: Cell<bool>,
    used: RefCell<Vec<ReadInfo>>,
}

impl Reads {
    /// For a statement that reads the present, whatever its session has chosen.
    pub(crate) fn fresh() -> Self {
        Self {
            running: Some(Running::default()),
            ..Self::default()
        }
    }

    /// Picks the statement's point, and gives the statement that is left to run.
    pub(crate) fn enter(
        &mut self,
        caller: &Caller,
        statement: Statement,
        in_transaction: bool,
        evaluate: EvaluateTimes,
    ) -> Result<Statement> {
        self.forget_ended_transaction(in_transaction);
        let (times, statement) = match statement {
            Statement::AsOf { times, statement } => (times, *statement),
            Statement::TransactionAsOf { begins, time } => {
                return self.choose_for_transaction(caller, begins, &time, evaluate);
            }
            statement => (Vec::new(), statement),
        };
        let mut running = Running {
            has_clause: !times.is_empty(),
            begins: matches!(statement, Statement::Control(Control::Begin { .. })),
            writes: caller.settings.changes_stored(&statement),
            ..Running::default()
        };
        if running.writes {
            self.require_writable(caller, running.has_clause)?;
        }
        match self.pinned.as_ref().or(self.pending.as_ref()) {
            Some(_) if running.has_clause => {
                return Err(invalid(
                    "AS OF TIMESTAMP cannot be used inside a transaction, or after SET \
                     TRANSACTION has chosen a time: a transaction reads at one point",
                ));
            }
            _ if running.begins => running.point = self.point_of_begin(caller, &statement)?,
            Some(point) => running.point = point.clone(),
            None if running.writes => {}
            None => {
                self.choose_for_statement(caller, &statement, &times, evaluate, &mut running)?
            }
        }
        self.is_describing
            .set(matches!(statement, Statement::Show { .. }));
        self.running = Some(running);
        Ok(statement)
    }

    /// Ends what [`Self::enter`] began.
    pub(crate) fn leave(&mut self, succeeded: bool, in_transaction: bool) {
        let running = self.running.take().unwrap_or_default();
        if running.begins && succeeded {
            (self.pinned, self.pending) = (Some(running.point), None);
        } else if running.has_looked_up.get() {
            self.pinned = self.pending.take().or(self.pinned.take());
            self.last = running.used.into_inner();
        }
        self.has_written |= running.writes && succeeded;
        self.forget_ended_transaction(in_transaction);
    }

    fn forget_ended_transaction(&mut self, in_transaction: bool) {
        if !in_transaction {
            (self.pinned, self.has_written) = (None, false);
        }
    }

    /// Lets the open transaction's next statement read mirrors afresh, unless it reads the past.
    pub(crate) fn refresh(&mut self) {
        if let Some(point) = self.pinned.as_mut().filter(|point| point.past().is_none()) {
            *point = Point::of_fresh_transaction(point.is_read_only());
        }
    }

    /// The transaction for a statement that runs in none. If the known commit `is_newest`, the store
    /// is not asked for a later one.
    pub(crate) fn begin(&self, database: &DatabaseState, is_newest: bool) -> Result<Transaction> {
        let head = self.running.as_ref().and_then(|it| it.head.clone());
        Ok(match head {
            Some(head) => head,
            None if is_newest => database.storage.begin_at_known_commit()?,
            None => database.storage.begin()?,
        })
    }

    /// What the last statement that read tables saw of each database.
    pub(crate) fn last(&self) -> &[ReadInfo] {
        &self.last
    }

    /// Where the statement must look up a table or view. `None` is its own transaction.
    pub(crate) fn transaction_for(
        &self,
        reader: &Reader,
        name: &TableName,
    ) -> Result<Option<Transaction>> {
        match &self.running {
            Some(running) if running.has_clause || !self.is_describing.get() => {
                running.has_looked_up.set(true);
                let (transaction, used) = running.point.read(reader, name)?;
                let mut all = running.used.borrow_mut();
                if all.iter().all(|other| other.database != used.database) {
                    all.push(used);
                }
                Ok(transaction)
            }
            _ => fresh::describe(reader, name),
        }
    }

    /// The value of `@@name`, if it describes read times and no setting holds it.
    pub(crate) fn variable(&self, reader: &Reader, name: &str) -> Result<Option<ScalarValue>> {
        let point = self.running.as_ref().map(|running| &*running.point);
        external::variable(reader, point, name)
    }

    /// Fails unless the running statement reads at the time of its `AS OF TIMESTAMP` clauses.
    pub(crate) fn require_clause(&self) -> Result<()> {
        match &self.running {
            Some(running) if !running.has_clause => {
                Err(invalid("AS OF TIMESTAMP cannot be used here"))
            }
            _ => Ok(()),
        }
    }

    /// Runs planning that reads no rows, and so need not wait for a source.
    pub(crate) fn describing<T>(&self, plan: impl FnOnce() -> T) -> T {
        let before = self.is_describing.replace(true);
        let planned = plan();
        self.is_describing.set(before);
        planned
    }

    /// Whether a view is being planned only for its columns.
    pub(crate) fn is_describing(&self) -> bool {
        self.is_describing.get()
    }

    fn require_writable(&mut self, caller: &Caller, has_clause: bool) -> Result<()> {
        if has_clause {
            return Err(invalid(
                "AS OF TIMESTAMP is for statements that only read; in a write or a view, read one \
                 table's past with AT (TIMESTAMP => time)",
            ));
        }
        if external::is_enabled(caller) {
            let reason =
                "this connection is in read-only mode while tidb_enable_external_ts_read is on";
            return Err(invalid(reason).with_detail(Detail::ReadOnlyServer));
        }
        let reason = if self
            .pinned
            .as_ref()
            .is_some_and(|point| point.is_read_only())
        {
            "a READ ONLY transaction cannot write; COMMIT it first"
        } else if self.pending.take().is_some() {
            "a READ ONLY transaction cannot write, and SET TRANSACTION had made this one so"
        } else {
            return Ok(());
        };
        Err(invalid(reason).with_detail(Detail::ReadOnlyTransaction))
    }

    fn choose_for_transaction(
        &mut self,
        caller: &Caller,
        begins: bool,
        time: &Expr,
        evaluate: EvaluateTimes,
    ) -> Result<Statement> {
        if self.pinned.is_some() || self.has_written {
            return Err(invalid(
                "a transaction is already open; COMMIT or ROLLBACK it first",
            ));
        }
        if begins && self.pending.is_some() {
            return Err(invalid(
                "SET TRANSACTION has already chosen this transaction's time; write BEGIN",
            ));
        }
        let nothing = Statement::Control(Control::Set(Vec::new()));
        if !begins && literal_text(time) == Some("") {
            self.pending = None;
            return Ok(nothing);
        }
        let head = caller.database.storage.begin()?;
        let clocks = Clocks::of(caller.database, &head, None)?;
        let span = evaluate(caller, &head, clocks.now_us, std::slice::from_ref(time))?;
        let point = Point::of_transaction(caller, Past::new(caller, "as of", clocks, span)?)?;
        if !begins {
            self.pending = Some(point);
            return Ok(nothing);
        }
        self.running = Some(Running {
            point,
            begins,
            ..Running::default()
        });
        Ok(Statement::Control(Control::Begin {
            is_read_only: true,
            takes_snapshot: true,
        }))
    }

    /// As in TiDB, `tidb_read_staleness` does not reach into a transaction.
    fn point_of_begin(&self, caller: &Caller, begin: &Statement) -> Result<Arc<Point>> {
        if let Some(point) = &self.pending {
            return Ok(point.clone());
        }
        if external::is_enabled(caller)
            && let Some(past) = external::past(caller, &caller.database.storage.begin()?)?
        {
            return Point::of_transaction(caller, past);
        }
        let is_read_only = matches!(
            begin,
            Statement::Control(Control::Begin {
                is_read_only: true,
                ..
            })
        );
        Ok(Point::of_fresh_transaction(is_read_only))
    }

    fn choose_for_statement(
        &self,
        caller: &Caller,
        statement: &Statement,
        times: &[Expr],
        evaluate: EvaluateTimes,
        running: &mut Running,
    ) -> Result<()> {
        let query = query_of(statement);
        // A write gets here only if its table is temporary.
        let may_read = query.is_some()
            || statement.writes()
            || matches!(statement, Statement::Control(Control::Set(_)));
        // A transaction that has written must go on seeing its writes.
        let takes_settings = may_read && !self.has_written;
        let staleness = caller.settings.reads.staleness_us;
        let is_external = external::is_enabled(caller);
        if running.has_clause || takes_settings && (staleness.is_some() || is_external) {
            let head = caller.database.storage.begin()?;
            let past = if running.has_clause || staleness.is_some() {
                let named = query.map(|query| (query, caller.settings.database.as_str()));
                let clocks = Clocks::of(caller.database, &head, named)?;
                let (form, span) = match staleness.filter(|_| !running.has_clause) {
                    Some(back_us) => ("staleness", Span::since(clocks.now_us - back_us)),
                    None => ("as of", evaluate(caller, &head, clocks.now_us, times)?),
                };
                Some(Past::new(caller, form, clocks, span)?)
            } else {
                external::past(caller, &head)?
            };
            if let Some(past) = past {
                (running.point, running.head) = (Point::of_statement(past), Some(head));
                return Ok(());
            }
        }
        if let Some(query) = query
            && let Some(caught_up) = fresh::catch_up_for(caller, query)?
        {
            running.head = Some(caught_up.head.clone());
            running.point = Point::after(caught_up);
        }
        let storage = &caller.database.storage;
        if let Some(query) = query.filter(|_| takes_settings)
            && MirrorRecord::is_any_at(&storage.known_commit()?)
        {
            let head = running.head.take().map_or_else(|| storage.begin(), Ok)?;
            let states = past::last_exact_states(caller, &head, query)?;
            (running.point, running.head) =
                (running.point.clone().holding_back(states), Some(head));
        }
        Ok(())
    }
}

fn query_of(statement: &Statement) -> Option<&Query> {
    match statement {
        Statement::Query(query) | Statement::Copy { query, .. } => Some(query),
        Statement::CreateTable(table) => table.query.as_deref(),
        Statement::Write(write) => match &write.source {
            Source::Query(query) => Some(query),
            _ => None,
        },
        Statement::Explain { statement, .. } => query_of(statement),
        _ => None,
    }
}
