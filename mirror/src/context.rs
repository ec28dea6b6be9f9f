//! What the user asked of a mirror, and what all its threads share.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, Database, Error, ErrorKind, Result};

use super::blocks::Blocks;
use super::live::Live;
use super::source::{Endpoint, Message, Notes, Problem, Schemas, Selection};
use super::state::{Fence, database_name};

/// In a list of tables, all of them.
pub(super) const ALL_TABLES: &str = "*";

/// What to mirror, and how.
#[derive(Clone)]
pub struct MirrorOptions {
    /// The tables to mirror. In this list and the next four, `*` stands for any characters, and
    /// `None` keeps the last run's.
    pub tables: Option<Vec<String>>,
    /// Each `table` or `table.column` to leave out.
    pub excluded: Option<Vec<String>>,
    /// Each `table.column` to mirror as the source prints it.
    pub as_text: Option<Vec<String>>,
    /// Each `table` or `table.column` to mirror although it may hold excluded values.
    pub included: Option<Vec<String>>,
    /// Tables to copy again; `*` restarts the whole mirror.
    pub resync: Vec<String>,
    /// Connections that copy at the same time.
    pub workers: usize,
    /// Key ranges to cut each table into. `None` goes by its size.
    pub chunks_per_table: Option<usize>,
    /// A batch closes with the transaction that brings it to this many logged rows.
    pub batch_size: u64,
    /// A batch closes once its first change is this old.
    pub batch_age: Duration,
    /// Rows a second that a running mirror compares with its source; 0 for none.
    pub check_rate: u64,
    /// End once all that the source had at the start is applied.
    pub until_caught_up: bool,
    /// Receives progress messages and warnings.
    pub notes: Notes,
    /// Whether a failure goes to `notes` too, for a caller that does not wait for the mirror's end.
    pub notes_failure: bool,
    /// Puts the options that a message names in the caller's words. It is applied to notes, to the
    /// status and to stored reasons; errors that are returned keep their typed mentions.
    pub reword: fn(Error) -> Error,
}

impl Default for MirrorOptions {
    fn default() -> Self {
        Self {
            tables: None,
            excluded: None,
            as_text: None,
            included: None,
            resync: Vec::new(),
            workers: 4,
            chunks_per_table: None,
            batch_size: 1_000_000,
            batch_age: Duration::from_millis(250),
            check_rate: 200,
            until_caught_up: false,
            notes: Arc::new(|_| {}),
            notes_failure: false,
            reword: std::convert::identity,
        }
    }
}

pub(super) struct Context {
    pub storage: Database,
    pub endpoint: Endpoint,
    /// The first visible database, which names the mirror.
    pub database: String,
    /// A hidden database for tables while they are copied.
    pub staging: String,
    /// A hidden database for tables that are no longer followed, whose copies take their layout.
    pub retired: String,
    pub options: MirrorOptions,
    pub fence: Fence,
    pub live: Arc<Live>,
    pub blocks: Blocks,
    /// That of this run, once it has claimed the mirror. The source shares what it withholds.
    pub selection: OnceLock<Selection>,
    /// The tables that were found to differ from the source, until the driver has hidden them.
    pub differing: Mutex<Vec<String>>,
    pub cancel: Cancel,
}

impl Context {
    pub fn new(
        storage: Database,
        endpoint: Endpoint,
        options: MirrorOptions,
        cancel: Cancel,
    ) -> Self {
        let database = database_name(&endpoint).to_owned();
        let [staging, retired] = hidden_databases(&database);
        Self {
            live: Arc::new(Live::new(&endpoint.schemas)),
            storage,
            endpoint,
            staging,
            retired,
            options,
            fence: Fence::new(&database),
            selection: OnceLock::new(),
            differing: Mutex::default(),
            blocks: Blocks::default(),
            database,
            cancel,
        }
    }

    pub fn schemas(&self) -> &Schemas {
        &self.endpoint.schemas
    }

    /// Where tables are while they are copied: all in one database, under their whole names.
    pub fn staged(&self) -> Schemas {
        Schemas::one(&self.staging)
    }

    /// Tells of the tables and columns that were withheld since the last call.
    pub fn warn_of_withheld(&self) {
        let warnings = self.selection.get().map(Selection::take_warnings);
        warnings.iter().flatten().for_each(|it| self.warn(it));
    }

    /// A transaction that commits only while this run is the database's mirror.
    pub fn begin(&self) -> Result<Transaction> {
        let transaction = self.storage.begin()?;
        transaction.act_as_owner();
        self.fence.renew(&transaction)?;
        Ok(transaction)
    }

    pub fn note(&self, sentence: &str) {
        (self.options.notes)(sentence);
    }

    pub fn note_message(&self, message: Message) {
        self.note(&self.text_of(message));
    }

    pub fn warn(&self, Problem { what, fix, .. }: &Problem) {
        self.note_message(Message::from(format!("warning: {what}\n  fix: ")).then(fix.clone()));
    }

    /// A message in the caller's words.
    pub fn text_of(&self, message: Message) -> String {
        self.error_text(message.into_error(ErrorKind::Invalid))
    }

    pub fn error_text(&self, error: Error) -> String {
        (self.options.reword)(error).to_string()
    }

    /// Fails as soon as the mirror is told to stop.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        sleep(duration, &self.cancel)
    }
}

pub(super) fn sleep(duration: Duration, cancel: &Cancel) -> Result<()> {
    let started = Instant::now();
    while let Some(left) = duration.checked_sub(started.elapsed()) {
        cancel.check()?;
        std::thread::sleep(left.min(Duration::from_millis(20)));
    }
    cancel.check()
}

pub(super) fn hidden_databases(database: &str) -> [String; 2] {
    // These names are stored: the second is the database of retired tables.
    ["staging", "attic"].map(|part| format!("{database}/{part}"))
}

/// The pause before trying again, after this many failures in a row.
pub(super) fn backoff(failures: u32) -> Duration {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(5);
    match failures {
        0 => Duration::ZERO,
        _ => LONGEST.min(FIRST * (1 << (failures - 1).min(10))),
    }
}
