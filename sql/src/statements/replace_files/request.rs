//! What a front end asks for, and what it gets back.

use std::sync::Arc;

use upfuse_formats::input::InputOptions;
use upfuse_storage::{PreparedWrite, WriteReport};

/// Called with the number of rows read so far, and the total if it is known.
pub type Progress = Arc<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// A request to upsert files into a table, matching columns by name.
///
/// An error that advises about a field mentions it as an option of that name.
#[derive(Default)]
pub struct ReplaceFiles {
    /// `table` or `database.table`, without quotes.
    pub table: String,
    /// Paths or patterns; `-` is standard input.
    pub files: Vec<String>,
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
    /// Called after each batch of the input.
    pub progress: Option<Progress>,
}

/// What a [`ReplaceFiles`] did.
pub struct ReplacedFiles {
    /// The counts of each stage; all zero for a write that was only prepared.
    pub report: WriteReport,
    /// The CREATE TABLE statement, if the table was missing.
    pub created: Option<String>,
    /// The columns that were added to the table.
    pub added_columns: Vec<String>,
    /// The write to commit, if [`ReplaceFiles::prepare`] asked for it.
    pub prepared: Option<PreparedWrite>,
}
