//! Everything that one run of one statement works with.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use upfuse_formats::input::{Input, InputOptions, ListedFile, Unconfined, find_files};
use upfuse_storage::replace::{WriteMode, WriteRequest};
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::{Cancel, MissingValues, Scope, TableName};
use upfuse_syntax::{Name, Privileges};

use crate::client::Upload;
use crate::database_state::DatabaseState;
use crate::error::{Result, invalid};
use crate::reads::{Caller, Reader, Reads};
use crate::runtime::{AdmissionControl, Interrupt};
use crate::settings::Settings;

pub(crate) struct Context<'a> {
    pub database: &'a DatabaseState,
    pub transaction: Transaction,
    pub settings: &'a Settings,
    pub interrupt: &'a Interrupt,
    /// Absent if queries never have to queue.
    pub admission: Option<&'a Arc<dyn AdmissionControl>>,
    pub files: &'a OpenFiles,
    /// In-memory tables that the statement has made for its own queries, by name.
    pub given: &'a [(String, Arc<dyn TableProvider>)],
    pub reads: &'a Reads,
    pub sources: &'a Sources,
    pub insert_id: &'a Cell<Option<InsertId>>,
    /// Set if `transaction` is that of a temporary table: the context for all other tables.
    pub stored: Option<&'a Context<'a>>,
    /// Whether a commit may depend on the rows that this statement reads.
    pub tracks_reads: bool,
    /// Whether the transaction holds this statement alone, and commits when it ends.
    pub commits_next: bool,
    /// What `now()` returns.
    pub started_us: i64,
}

/// What a write into a table with an AUTO_INCREMENT column reports to its session.
#[derive(Clone, Copy)]
pub(crate) enum InsertId {
    /// The first value that it generated.
    Generated(u64),
    /// It generated none, and this is the value of its last row.
    Given(u64),
}

/// What the queries and expressions of a statement have been bound to.
#[derive(Default)]
pub(crate) struct Sources {
    /// The ids of the stored tables that they name.
    pub tables: RefCell<HashSet<u64>>,
    /// Whether they may give other rows from the same rows of those tables.
    pub may_vary: Cell<bool>,
    /// Whether the streams that they name are advanced.
    pub consumes_streams: Cell<bool>,
    /// The streams, and the views of streams, on which that has needed DELETE.
    pub consumed: RefCell<Vec<TableName>>,
}

/// The files that a statement has opened. It keeps them when it runs again, because standard
/// input can be read only once.
#[derive(Default)]
pub(crate) struct OpenFiles {
    inputs: RefCell<HashMap<String, Arc<Input>>>,
    listings: RefCell<HashMap<String, Arc<[ListedFile]>>>,
    upload: RefCell<Option<Rc<Upload>>>,
}

impl OpenFiles {
    /// Counts `input`, which is a choice among the files of a pattern, as opened.
    pub(crate) fn keep(&self, input: Input) -> Arc<Input> {
        let (key, input) = (format!("{input:?}"), Arc::new(input));
        self.inputs.borrow_mut().insert(key, input.clone());
        input
    }

    pub(crate) fn opened(&self) -> Vec<Arc<Input>> {
        self.inputs.borrow().values().cloned().collect()
    }
}

impl Context<'_> {
    /// For work that no session has asked for, under the default settings.
    pub(crate) fn without_session<T>(
        database: &DatabaseState,
        transaction: Transaction,
        work: impl FnOnce(&Context) -> T,
    ) -> T {
        work(&Context {
            database,
            transaction,
            settings: &Settings::default(),
            interrupt: &Interrupt::default(),
            admission: None,
            files: &OpenFiles::default(),
            given: &[],
            reads: &Reads::default(),
            sources: &Default::default(),
            insert_id: &Default::default(),
            stored: None,
            tracks_reads: false,
            commits_next: false,
            started_us: chrono::Utc::now().timestamp_micros(),
        })
    }

    pub(crate) fn cancel(&self) -> &Cancel {
        self.interrupt.flag()
    }

    pub(crate) fn resolve(&self, name: &Name) -> TableName {
        name.within(&self.settings.database)
    }

    pub(crate) fn table(&self, name: &Name) -> Result<TableState> {
        Ok(self.transaction.table(&self.resolve(name))?)
    }

    /// For work on the temporary table that `transaction` holds.
    pub(crate) fn of_temporary(&self, transaction: Transaction) -> Context<'_> {
        Context {
            transaction,
            stored: Some(self.for_reading()),
            commits_next: false,
            ..*self
        }
    }

    /// The context whose transaction has the stored tables.
    pub(crate) fn for_reading(&self) -> &Context<'_> {
        self.stored.unwrap_or(self)
    }

    /// The transaction that has the session's temporary table of this name, if there is one.
    pub(crate) fn temporary(&self, name: &TableName) -> Result<Option<Transaction>> {
        let table = self.settings.temporary.get(name);
        table.map(|table| table.transaction()).transpose()
    }

    /// A table that the statement only reads, whether temporary or stored.
    pub(crate) fn other_table(&self, name: &TableName) -> Result<TableState> {
        let (temporary, stored) = (self.temporary(name)?, &self.for_reading().transaction);
        Ok(temporary.as_ref().unwrap_or(stored).table(name)?)
    }

    /// Asks the client for its file, once for the whole statement.
    pub(crate) fn upload(&self, path: &str) -> Result<Rc<Upload>> {
        let peer = self.settings.client.as_ref().map(|client| &*client.peer);
        Ok(match &mut *self.files.upload.borrow_mut() {
            Some(upload) => upload.clone(),
            none => {
                let upload = Upload::open(&self.database.storage, peer, path)?;
                none.insert(Rc::new(upload)).clone()
            }
        })
    }

    /// Where to look up a table or view. `None` is the statement's own transaction.
    pub(crate) fn transaction_for(&self, name: &TableName) -> Result<Option<Transaction>> {
        self.reads.transaction_for(&self.reader(), name)
    }

    /// The value of `@@name`, if it describes read times and no setting holds it.
    pub(crate) fn read_variable(&self, name: &str) -> Result<Option<ScalarValue>> {
        self.reads.variable(&self.reader(), name)
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            caller: Caller {
                database: self.database,
                settings: self.settings,
                interrupt: self.interrupt,
                admission: self.admission,
            },
            transaction: &self.transaction,
            started_us: self.started_us,
        }
    }

    /// A write under this session's settings. `statement` is what `system.replace_log` shows.
    pub(crate) fn write_request(&self, statement: &str, mode: WriteMode) -> WriteRequest {
        WriteRequest {
            mode,
            settings: self.settings.write.clone(),
            cancel: self.cancel().clone(),
            statement: statement.to_owned(),
            ..WriteRequest::default()
        }
    }

    /// A query reads a value that a file leaves out as NULL, so a write of its rows could blank
    /// stored ones. Call it once the files are open.
    pub(crate) fn refuse_uneven_files(&self) -> Result<()> {
        let cause = |input: &Arc<Input>| match input.lacking_file() {
            Some((file, column)) => Some(format!(
                "{file} has no column {column}, but other files have"
            )),
            None => (input.changes()?.has_unchanged)
                .then(|| "some changes leave out values that are unchanged".to_owned()),
        };
        let cause = self.files.inputs.borrow().values().find_map(cause);
        match cause.filter(|_| self.settings.write.missing_values != MissingValues::Reset) {
            None => Ok(()),
            Some(cause) => Err(invalid(format!(
                "{cause}, and this statement would take those values for NULL. REPLACE … BY NAME \
                 SELECT * straight from the files can keep stored values; or allow NULL with \
                 SET replace_missing_values = 'reset'"
            ))),
        }
    }

    /// Opens files once for the whole statement. `overrides` change `options` for these files.
    pub(crate) fn open_files(
        &self,
        patterns: &[String],
        options: &InputOptions,
        overrides: &[(String, String)],
        target: Option<&Schema>,
    ) -> Result<Arc<Input>> {
        self.require_files()?;
        let key = format!("{patterns:?} {overrides:?} {target:?}");
        if let Some(input) = self.files.inputs.borrow().get(&key) {
            return Ok(input.clone());
        }
        let options = self.input_options(options, overrides)?;
        let listed = self.find_files(patterns, &options, overrides)?;
        let input = Arc::new(Input::open_listed(&listed, &options, target)?);
        self.files.inputs.borrow_mut().insert(key, input.clone());
        Ok(input)
    }

    /// Even for files that are open already, as a view may have opened them with other rights.
    fn require_files(&self) -> Result<()> {
        self.settings.rights.require(Privileges::FILE, &Scope::All)
    }

    pub(crate) fn input_options(
        &self,
        options: &InputOptions,
        overrides: &[(String, String)],
    ) -> Result<InputOptions> {
        let mut options = options.clone();
        options.cancel = self.cancel().clone();
        for (name, value) in overrides {
            options.set(name, value)?;
        }
        Ok(options)
    }

    /// Every file that a statement reads is found here, and each pattern is listed once. `options`
    /// have the `overrides` applied.
    pub(crate) fn find_files(
        &self,
        patterns: &[String],
        options: &InputOptions,
        overrides: &[(String, String)],
    ) -> Result<Arc<[ListedFile]>> {
        self.require_files()?;
        let key = format!("{patterns:?} {overrides:?}");
        if let Some(listed) = self.files.listings.borrow().get(&key) {
            return Ok(listed.clone());
        }
        let listed: Arc<[_]> = Arc::from(match &self.settings.client {
            Some(client) => client.peer.files.readable(patterns, options)?,
            None => find_files(patterns, options, &Unconfined)?,
        });
        self.files.listings.borrow_mut().insert(key, listed.clone());
        Ok(listed)
    }
}
