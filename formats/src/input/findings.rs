//! What the first pass over a text file learns, besides the evidence for types.

use std::collections::{BTreeSet, HashMap};

use upfuse_storage::{ColumnType, Gap};

use super::log_span::LogSpan;
use super::names::name_key;
use super::values::Cells;

/// The name of the column that tells what a change does: `c`, `u`, `d`, or `r` for a first copy.
pub const OP_COLUMN: &str = "_op";
/// The name of the column of text that sorts changes as their source made them.
pub const POSITION_COLUMN: &str = "_position";

/// The name of the column in which a table notes the position of each value that is older than its
/// row.
pub const UNCHANGED_COLUMN: &str = "_unchanged";

/// The point at which the source's table was emptied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Truncation {
    /// Its position, if the changes have them.
    pub position: Option<String>,
    /// How many input rows come before it.
    pub rows_before: u64,
}

#[derive(Default)]
pub(super) struct Findings {
    /// Rows without values, which are left out.
    pub blank_rows: usize,
    /// This and all below are only for JSON.
    pub rows: u64,
    /// The rows that are not deletes, and how many of them give each column, by its key.
    pub value_rows: u64,
    pub given: HashMap<String, u64>,
    /// Whether some row says that a value is unchanged.
    pub has_unchanged: bool,
    /// The columns that schemas in the file declare.
    pub declared: Vec<(String, Option<ColumnType>)>,
    pub source_tables: BTreeSet<String>,
    pub truncation: Option<Truncation>,
    pub span: LogSpan,
    /// Events that say what they do, and records that do not.
    pub marked_events: u64,
    pub unmarked_events: u64,
    pub tombstones: u64,
    pub events_without_schema: u64,
    pub events_without_position: u64,
}

impl Findings {
    /// Counts the values of a chunk.
    pub fn count(&mut self, cells: &Cells, is_delete: impl Fn(usize) -> bool) {
        let rows = || (0..cells.places.len()).filter(|&row| !is_delete(row));
        self.rows = cells.places.len() as u64;
        self.value_rows = rows().count() as u64;
        for (name, column) in cells.names.iter().zip(&cells.columns) {
            let mut given = 0;
            for gap in rows().map(|row| column[row].gap) {
                given += u64::from(gap.is_none());
                self.has_unchanged |= gap.is_some_and(|gap| gap != Gap::Missing);
            }
            self.given.insert(name_key(name), given);
        }
    }

    /// Whether some row that needs a value for this column has none.
    pub fn has_gaps(&self, key: &str) -> bool {
        self.given.get(key).copied().unwrap_or(0) < self.value_rows
    }

    /// Adds what was found further on.
    pub fn merge(&mut self, later: &Self) {
        let truncation = later.truncation.clone().map(|truncation| Truncation {
            rows_before: self.rows + truncation.rows_before,
            ..truncation
        });
        self.truncation = self.truncation.take().max(truncation);
        self.span.merge(&later.span);
        self.blank_rows += later.blank_rows;
        self.rows += later.rows;
        self.value_rows += later.value_rows;
        for (key, given) in &later.given {
            *self.given.entry(key.clone()).or_default() += given;
        }
        self.has_unchanged |= later.has_unchanged;
        if !self.declared.ends_with(&later.declared) {
            self.declared.extend_from_slice(&later.declared);
        }
        self.source_tables
            .extend(later.source_tables.iter().cloned());
        self.marked_events += later.marked_events;
        self.unmarked_events += later.unmarked_events;
        self.tombstones += later.tombstones;
        self.events_without_schema += later.events_without_schema;
        self.events_without_position += later.events_without_position;
    }
}
