//! INSERT, REPLACE and COPY FROM.

use sqlparser::ast::{Expr, Query};

use super::cell::Cell;
use super::load_data::LoadData;
use super::mutation::Clause;
use super::{Name, Options};

/// INSERT, REPLACE, COPY FROM or LOAD DATA.
pub struct Write {
    /// What happens to the stored rows.
    pub kind: WriteKind,
    /// The table to write.
    pub table: Name,
    /// Which of its columns the input fills.
    pub columns: Columns,
    /// The input.
    pub source: Source,
}

/// What a write does to the stored rows.
pub enum WriteKind {
    /// Keeps them all.
    Insert,
    /// INSERT with IGNORE, ON CONFLICT or ON DUPLICATE KEY UPDATE.
    Upsert(Box<OnConflict>),
    /// Removes them all.
    Overwrite,
    /// Removes those whose keys are in the input.
    Replace {
        /// The conflict key; empty for the primary key.
        keys: Vec<String>,
        /// Picks the input rows that only delete their key.
        delete_when: Option<Box<Expr>>,
    },
}

/// What an INSERT does with a row whose key exists.
pub struct OnConflict {
    /// Empty for the primary key.
    pub keys: Vec<String>,
    /// What expressions call the row that was to be inserted.
    pub incoming: String,
    /// The WHEN MATCHED clause that has the same effect.
    pub clause: Clause,
}

/// Which table columns the input fills.
pub enum Columns {
    /// Every column, in the table's order.
    All,
    /// These columns, in this order.
    Listed(Vec<String>),
    /// Those that have the names of the input's columns.
    ByName,
}

/// Where a write gets its rows.
pub enum Source {
    /// Rows of equal length.
    Values(Vec<Vec<Cell>>),
    /// Files, read without a query.
    File(FileRead),
    /// The file of LOAD DATA LOCAL.
    Local(Box<LoadData>),
    /// The result of a query.
    Query(Box<Query>),
}

/// Columns of files, read as they are.
pub struct FileRead {
    /// A path or a glob.
    pub pattern: String,
    /// `None` is all of them.
    pub columns: Option<Vec<String>>,
    /// The input options.
    pub options: Options,
}
