//! Rows as text or files: tables for people, CSV, JSON lines and Parquet for programs.

mod atomic;
mod csv;
mod file;
mod json;
mod table;
mod value;

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

pub use self::atomic::{write_atomically, write_failure};
use self::csv::{CsvEncoder, CsvStyle};
pub use self::file::{OutputOptions, write_file};
use self::json::JsonEncoder;
use self::table::TableEncoder;
pub use self::table::{escape_controls, grouped};
pub use self::value::{JsonColumn, TextColumn, value_text};

/// Rows are encoded this many at a time, so that the text of a large batch is never held whole.
const SLICE_ROWS: usize = 1024;

/// A way to print rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    /// Aligned columns in a box, for people.
    Table,
    /// Commas between fields, and a header.
    Csv,
    /// A JSON object on each line.
    JsonLines,
}

trait Encoder: Send {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String);

    fn finish(&mut self, _text: &mut String) {}
}

/// Writes the batches of one result as text.
pub struct RowWriter<W> {
    out: W,
    encoder: Box<dyn Encoder>,
    /// Encoded and not yet written. A header waits here, so a query that fails at once prints
    /// nothing.
    text: String,
}

impl<W: Write> RowWriter<W> {
    /// For a terminal, CSV gives up being exact, and escapes control characters as a table does.
    pub fn new(out: W, format: TextFormat, schema: &Schema, for_terminal: bool) -> Self {
        match format {
            TextFormat::Table => Self {
                out,
                encoder: Box::new(TableEncoder::new(schema)),
                text: String::new(),
            },
            TextFormat::JsonLines => Self {
                out,
                encoder: Box::new(JsonEncoder::new(schema)),
                text: String::new(),
            },
            TextFormat::Csv => Self::csv(
                out,
                CsvStyle {
                    for_terminal,
                    ..CsvStyle::default()
                },
                schema,
            ),
        }
    }

    fn csv(out: W, style: CsvStyle, schema: &Schema) -> Self {
        let mut text = String::new();
        let encoder = Box::new(CsvEncoder::new(style, schema, &mut text));
        Self { out, encoder, text }
    }

    /// Writes the rows of a batch. A table holds its first rows back, to measure its columns.
    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            self.encoder.rows(
                &batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start)),
                &mut self.text,
            );
            self.out.write_all(self.text.as_bytes())?;
            self.text.clear();
        }
        Ok(())
    }

    /// Writes what is held back, and flushes.
    pub fn finish(mut self) -> io::Result<()> {
        self.encoder.finish(&mut self.text);
        self.out.write_all(self.text.as_bytes())?;
        self.out.flush()
    }
}
