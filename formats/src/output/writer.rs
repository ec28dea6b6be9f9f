//! Writes the batches of one result to a stream, in any format.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use parquet::basic::Compression as Codec;
use upfuse_storage::{Error, ErrorKind, Result};

use super::Encoder;
use super::binary::BinaryEncoder;
use super::csv::{CsvEncoder, CsvStyle};
use super::json::JsonEncoder;
use super::table::TableEncoder;

/// Rows are encoded this many at a time, so that the text of a large batch is never held whole.
const SLICE_ROWS: usize = 1024;

/// A way to write rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    /// Aligned columns in a box, for people.
    Table,
    /// Commas between fields, and a header.
    Csv,
    /// The same with tabs.
    Tsv,
    /// A JSON object on each line.
    JsonLines,
    /// A Parquet file.
    Parquet,
    /// An Arrow IPC file, also called Feather.
    Arrow,
    /// An Arrow IPC stream, which can be read as it arrives.
    ArrowStream,
}

impl RowFormat {
    /// Whether it is no text. One stream cannot hold two results in such a format.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::ArrowStream)
    }
}

/// A format, and how to write it.
#[derive(Clone, Copy, Debug)]
pub struct RowStyle {
    pub(super) format: RowFormat,
    pub(super) csv: CsvStyle,
    pub(super) codec: Codec,
}

impl RowStyle {
    /// For a terminal, CSV gives up being exact, and escapes control characters as a table does.
    /// Elsewhere it stops at a formula, unless `spreadsheet_safe` says whether to disarm it.
    pub fn new(format: RowFormat, for_terminal: bool, spreadsheet_safe: Option<bool>) -> Self {
        let csv = CsvStyle {
            delimiter: if format == RowFormat::Tsv {
                b'\t'
            } else {
                b','
            },
            header: true,
            spreadsheet_safe: spreadsheet_safe.or(for_terminal.then_some(false)),
            marks_null_rows: false,
            for_terminal,
        };
        let codec = Codec::ZSTD(Default::default());
        Self { format, csv, codec }
    }
}

/// Why rows were not written.
#[derive(Debug)]
pub enum WriteError {
    /// The format does not take them.
    Rows(Error),
    /// The stream does not take the bytes.
    Stream(io::Error),
}

impl From<Error> for WriteError {
    fn from(error: Error) -> Self {
        Self::Rows(error)
    }
}

impl From<io::Error> for WriteError {
    fn from(error: io::Error) -> Self {
        Self::Stream(error)
    }
}

/// Writes the batches of one result. A header waits for the first, so that a query that fails at
/// once writes nothing.
pub struct RowWriter<W> {
    out: W,
    body: Body,
}

enum Body {
    /// With the text that is encoded and not yet written.
    Text(Box<dyn Encoder>, String),
    Binary(BinaryEncoder),
}

impl<W: Write> RowWriter<W> {
    /// Fails if the format cannot take these columns, or is not for a terminal.
    pub fn new(out: W, style: RowStyle, schema: &Schema) -> Result<Self> {
        if style.format.is_binary() && style.csv.for_terminal {
            let message =
                "Parquet and Arrow are not text; send standard output to a file or a pipe";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut text = String::new();
        let body = match style.format {
            RowFormat::Table => Body::Text(Box::new(TableEncoder::new(schema)), text),
            RowFormat::JsonLines => Body::Text(Box::new(JsonEncoder::new(schema)), text),
            RowFormat::Csv | RowFormat::Tsv => Body::Text(
                Box::new(CsvEncoder::new(style.csv, schema, &mut text)?),
                text,
            ),
            RowFormat::Parquet => Body::Binary(BinaryEncoder::parquet(schema, style.codec)?),
            RowFormat::Arrow => Body::Binary(BinaryEncoder::arrow_file(schema)?),
            RowFormat::ArrowStream => Body::Binary(BinaryEncoder::arrow_stream(schema)?),
        };
        Ok(Self { out, body })
    }

    /// Writes the rows of a batch. A table holds its first rows back, to measure its columns, and
    /// Parquet a row group.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        match &mut self.body {
            Body::Text(encoder, text) => {
                for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
                    let rows = SLICE_ROWS.min(batch.num_rows() - start);
                    encoder.rows(&batch.slice(start, rows), text)?;
                    self.out.write_all(text.as_bytes())?;
                    text.clear();
                }
            }
            Body::Binary(encoder) => self.out.write_all(&encoder.rows(batch)?)?,
        }
        Ok(())
    }

    /// Writes what is held back, and flushes.
    pub fn finish(mut self) -> Result<(), WriteError> {
        let rest = match self.body {
            Body::Text(mut encoder, mut text) => {
                encoder.finish(&mut text);
                text.into_bytes()
            }
            Body::Binary(encoder) => encoder.finish()?,
        };
        self.out.write_all(&rest)?;
        Ok(self.out.flush()?)
    }
}
