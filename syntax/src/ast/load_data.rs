//! What LOAD DATA says of its file.

use super::cell::Cell;

/// The clauses of LOAD DATA LOCAL INFILE, with MySQL's defaults for those that are left out.
pub struct LoadData {
    /// The file, on the client's machine.
    pub path: String,
    /// CHARACTER SET, in lower case.
    pub charset: Option<String>,
    /// FIELDS TERMINATED BY.
    pub field_end: Vec<u8>,
    /// FIELDS ENCLOSED BY.
    pub quote: Option<u8>,
    /// FIELDS ESCAPED BY.
    pub escape: Option<u8>,
    /// LINES STARTING BY.
    pub line_start: Vec<u8>,
    /// LINES TERMINATED BY, if it is given.
    pub line_end: Option<Vec<u8>>,
    /// IGNORE n LINES.
    pub skipped_lines: u64,
    /// Where each field goes. Empty for the table's columns.
    pub fields: Vec<FieldTarget>,
    /// The columns of SET and their values, which are computed in this order.
    pub assignments: Vec<(String, Cell)>,
}

/// What takes a field of a row.
#[derive(Clone)]
pub enum FieldTarget {
    /// This column.
    Column(String),
    /// This variable, with its `@`, for SET to read.
    Variable(String),
}
