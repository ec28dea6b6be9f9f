//! What a front end asks for, and what it gets back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use upfuse_formats::input::{InputOptions, ListedFile};
use upfuse_storage::{PreparedWrite, TableName, WriteReport};

/// Called with the number of rows read so far, and the total if it is known.
pub type Progress = Arc<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// A request to upsert files into a table, matching columns by name.
///
/// An error that advises about a field mentions it as an option of that name.
#[derive(Clone, Default)]
pub struct ReplaceFiles {
    /// `table` or `database.table`, without quotes.
    pub table: String,
    /// Paths or patterns; `-` is standard input.
    pub files: Vec<String>,
    /// Frames to read in their place. `files` then only names them in messages.
    pub frames: Vec<ListedFile>,
    /// How to read the files.
    pub input: InputOptions,
    /// The conflict key. If empty, it is the primary key.
    pub on: Vec<String>,
    /// The cluster key of a new table, as SQL. An existing table must have the same.
    pub cluster_by: Option<String>,
    /// Whether to find the matches and write nothing.
    pub dry_run: bool,
    /// Whether to stop before the commit, and return a [`PreparedWrite`].
    pub prepare: bool,
    /// An SQL condition. Input rows that meet it delete their match.
    pub delete_when: Option<String>,
    /// Whether the last row of a repeated key wins. Otherwise a repeat is an error.
    pub last_wins: bool,
    /// Whether to add the columns that the table lacks. Otherwise they are an error.
    pub add_columns: bool,
    /// Whether a value that a row leaves out keeps what is stored.
    pub update_only_given: bool,
    /// Whether it gets its default. With neither, losing a stored value is an error.
    pub reset_missing: bool,
    /// The version column of a new table. An existing table must have the same.
    pub version_column: Option<String>,
    /// Set to apply only the files that the table has no record of, and to record them.
    pub new_only: Option<NewOnly>,
    /// Called after each batch of the input.
    pub progress: Option<Progress>,
}

/// What a [`ReplaceFiles`] did.
#[derive(Default)]
pub struct ReplacedFiles {
    /// The counts of each stage; all zero for a write that was only prepared.
    pub report: WriteReport,
    /// The CREATE TABLE statement, if the table was missing.
    pub created: Option<String>,
    /// The columns that were added to the table.
    pub added_columns: Vec<String>,
    /// The write to commit, if [`ReplaceFiles::prepare`] asked for it.
    pub prepared: Option<PreparedWrite>,
    /// What became of the listed files, with [`ReplaceFiles::new_only`].
    pub files: Option<FileCounts>,
}

/// How to treat the files that a table has a record of, and those that it has none of.
#[derive(Clone, Default)]
pub struct NewOnly {
    /// Whether a recorded file that has changed is applied again. Otherwise it is an error.
    pub allow_changed: bool,
    /// Whether a file may undo one that follows it by name. Otherwise that is an error.
    pub allow_late: bool,
    /// Set if the request is run again and again.
    pub watch: Option<Watch>,
}

/// What the runs of one request remember of new files, to tell when those are complete.
#[derive(Clone)]
pub struct Watch {
    /// How long a new file on a disk has to stay unchanged.
    pub quiet: Duration,
    pub(super) sightings: Arc<Mutex<HashMap<String, Sighting>>>,
}

impl Watch {
    /// A watch that has seen no file yet.
    pub fn new(quiet: Duration) -> Self {
        let sightings = Arc::default();
        Self { quiet, sightings }
    }
}

pub(super) struct Sighting {
    pub first: Instant,
    pub unchanged_since: Instant,
    /// The file's size and time.
    pub state: (u64, Option<SystemTime>),
}

/// The files that one run listed.
#[derive(Debug, Default)]
pub struct FileCounts {
    /// Those that it applied.
    pub new: u64,
    /// Those that had been applied before.
    pub known: u64,
    /// The names of those that are still being written, or that follow one which is.
    pub waiting: Vec<String>,
}

impl ReplaceFiles {
    /// The table's full name, for a session in the database `current`.
    pub(crate) fn table_name(&self, current: &str) -> TableName {
        let (database, table) = self.table.split_once('.').unwrap_or((current, &self.table));
        TableName::new(database, table)
    }
}
