//! What a caller asks of the write path.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{BooleanArray, RecordBatch, UInt64Array};

use crate::WriteSettings;
use crate::cancel::Cancel;
use crate::store::Generated;

/// What becomes of a stored row whose key is in the input.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WriteMode {
    /// It is an error, on a table with a primary key; any other table has no key to compare. So is
    /// a key that was deleted at the row's version or a higher one.
    #[default]
    Insert,
    /// The caller knows that there is none, and that no key is repeated. Nothing is compared,
    /// unless the table has a version column.
    Load,
    /// It is removed. With a version column the higher version stays, and a delete leaves a
    /// tombstone, which keeps out the rows of its version and of lower ones.
    Replace {
        /// The conflict key; empty for the primary key.
        keys: Vec<String>,
    },
}

/// One write.
#[derive(Clone, Debug, Default)]
pub struct WriteRequest {
    /// Insert or replace.
    pub mode: WriteMode,
    /// The session's settings.
    pub settings: WriteSettings,
    /// Stops the write.
    pub cancel: Cancel,
    /// The kind of statement, for the log.
    pub statement: String,
    /// How many removed rows came back as added ones. Read once the input has ended.
    pub updated_rows: Arc<AtomicU64>,
    /// The AUTO_INCREMENT values that were generated for the input. Read once it has ended.
    pub generated: Generated,
    /// Whether the input was made from the stored rows that it replaces. A prepared write is then
    /// refused if others change those before its commit.
    pub depends_on_rows: bool,
}

/// A piece of a write's input.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Rows to add: all of the table's columns, by position.
    pub rows: Option<RecordBatch>,
    /// In a replace, the rows that only delete their key.
    pub delete_when: Option<BooleanArray>,
    /// In an insert, stored rows to remove, by their address in the transaction's present snapshot.
    pub remove: Option<UInt64Array>,
}

impl From<RecordBatch> for Change {
    fn from(rows: RecordBatch) -> Self {
        Self {
            rows: Some(rows),
            ..Self::default()
        }
    }
}
