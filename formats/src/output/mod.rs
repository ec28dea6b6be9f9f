//! Rows as text or files: tables for people; CSV, JSON lines, Parquet and Arrow for programs.

mod atomic;
mod binary;
mod csv;
mod file;
mod formula;
mod json;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod writer;

use arrow::array::RecordBatch;
use upfuse_storage::Result;

pub use self::atomic::{write_atomically, write_failure};
pub use self::file::{OutputOptions, STANDARD_OUTPUT, write_file};
pub use self::table::{escape_controls, grouped};
pub use self::value::{JsonColumn, TextColumn, value_text};
pub use self::writer::{RowFormat, RowStyle, RowWriter, WriteError};

trait Encoder: Send {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()>;

    fn finish(&mut self, _text: &mut String) {}
}
