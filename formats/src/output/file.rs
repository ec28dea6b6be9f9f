//! Writes a result to a file, which is complete or absent, or to standard output.

use std::io::{self, IsTerminal, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use parquet::basic::Compression as Codec;
use upfuse_storage::error::Mention;
use upfuse_storage::{Error, ErrorKind, Result};

use super::atomic::{write_atomically, write_failure};
use super::json::distinct_schema;
use super::writer::{RowFormat, RowStyle, RowWriter, WriteError};
use crate::input::{DELIMITER_CHOICES, parse_delimiter, parse_switch};

/// As a path, this is standard output.
pub const STANDARD_OUTPUT: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Compression {
    None,
    Gzip,
    Zstd,
    Snappy,
}

/// How to write a file. Whatever is left unset follows from its name.
#[derive(Clone, Debug, Default)]
pub struct OutputOptions {
    format: Option<RowFormat>,
    compression: Option<Compression>,
    delimiter: Option<u8>,
    header: Option<bool>,
    spreadsheet_safe: Option<bool>,
}

impl OutputOptions {
    /// Sets `format`, `compression`, `delimiter`, `header` or `spreadsheet_safe`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let word = value.to_ascii_lowercase();
        let refusal =
            |choices: &str| invalid(format!("the option {name} takes {choices}, not '{value}'"));
        let switch = || parse_switch(&word).ok_or_else(|| refusal("true or false"));
        match name.to_ascii_lowercase().as_str() {
            "format" => {
                let choices = "parquet, csv, tsv, json, arrow or arrows";
                self.format = Some(format_named(&word).ok_or_else(|| refusal(choices))?)
            }
            "compression" => {
                self.compression = Some(
                    compression_named(&word)
                        .ok_or_else(|| refusal("none, gzip, zstd or snappy"))?,
                )
            }
            "delimiter" => {
                self.delimiter =
                    Some(parse_delimiter(&word).ok_or_else(|| refusal(DELIMITER_CHOICES))?)
            }
            "header" => self.header = Some(switch()?),
            "spreadsheet_safe" => self.spreadsheet_safe = Some(switch()?),
            _ => {
                return Err(invalid(format!(
                    "there is no output option {name}; there are format, compression, delimiter, \
                     header and spreadsheet_safe"
                )));
            }
        }
        Ok(())
    }

    /// The format and the compression, from the options or else from a name such as `a.csv.gz`.
    fn resolve(&self, path: &str) -> Result<(RowFormat, Option<Compression>)> {
        let lower = path.to_lowercase();
        let mut extensions = lower
            .rsplit('.')
            .take(lower.matches('.').count())
            .peekable();
        let by_name = extensions
            .next_if(|last| compression_named(last).is_some())
            .and_then(compression_named);
        let format = self
            .format
            .or_else(|| format_named(extensions.next()?))
            .or((path == STANDARD_OUTPUT).then_some(RowFormat::Csv))
            .ok_or_else(|| {
                invalid(format!(
                    "the name {path} does not tell a format; end it in .parquet, .csv, \
                .tsv, .jsonl or .arrow, or add (FORMAT csv)"
                ))
            })?;
        let compression = self.compression.or(by_name);
        if !matches!(format, RowFormat::Csv | RowFormat::Tsv)
            && (self.delimiter.is_some()
                || self.header.is_some()
                || self.spreadsheet_safe.is_some())
        {
            return Err(invalid(
                "the options delimiter, header and spreadsheet_safe are for CSV and TSV files only",
            ));
        }
        if format != RowFormat::Parquet && compression == Some(Compression::Snappy) {
            return Err(invalid(
                "snappy is for Parquet files only; use gzip or zstd",
            ));
        }
        let is_arrow = matches!(format, RowFormat::Arrow | RowFormat::ArrowStream);
        if is_arrow
            && self
                .compression
                .is_some_and(|asked| asked != Compression::None)
        {
            return Err(invalid(
                "Arrow is written without compression; to pack the whole file, end its name in \
                 .gz or .zst",
            ));
        }
        Ok((format, compression))
    }

    fn style(&self, format: RowFormat, codec: Option<Compression>, for_terminal: bool) -> RowStyle {
        let mut style = RowStyle::new(format, for_terminal, self.spreadsheet_safe);
        style.csv.delimiter = self.delimiter.unwrap_or(style.csv.delimiter);
        style.csv.header = self.header.unwrap_or(true);
        style.csv.marks_null_rows = true;
        style.codec = match codec {
            Some(Compression::None) => Codec::UNCOMPRESSED,
            Some(Compression::Gzip) => Codec::GZIP(Default::default()),
            Some(Compression::Snappy) => Codec::SNAPPY,
            Some(Compression::Zstd) | None => style.codec,
        };
        style
    }
}

fn format_named(word: &str) -> Option<RowFormat> {
    match word {
        "parquet" => Some(RowFormat::Parquet),
        "csv" => Some(RowFormat::Csv),
        "tsv" => Some(RowFormat::Tsv),
        "json" | "jsonl" | "ndjson" => Some(RowFormat::JsonLines),
        "arrow" | "feather" | "ipc" => Some(RowFormat::Arrow),
        "arrows" => Some(RowFormat::ArrowStream),
        _ => None,
    }
}

fn compression_named(word: &str) -> Option<Compression> {
    match word {
        "none" | "uncompressed" => Some(Compression::None),
        "gzip" | "gz" => Some(Compression::Gzip),
        "zstd" | "zst" => Some(Compression::Zstd),
        "snappy" => Some(Compression::Snappy),
        _ => None,
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message.into())
}

type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

/// Writes all batches to `path` and returns the number of rows. After a failure, `path` is as it
/// was.
pub fn write_file(
    path: &str,
    options: &OutputOptions,
    schema: SchemaRef,
    batches: Batches<'_>,
) -> Result<u64> {
    let (format, compression) = options.resolve(path)?;
    let for_terminal = path == STANDARD_OUTPUT && io::stdout().is_terminal();
    let style = options.style(format, compression, for_terminal);
    // Parquet compresses its own pages.
    let packing = compression.filter(|_| format != RowFormat::Parquet);
    let schema = distinct_schema(&schema);
    let mut fill = |name: &str, out: &mut dyn Write| {
        write_packed(out, packing, style, &schema, batches).map_err(|error| match error {
            WriteError::Stream(error) => write_failure(name, error),
            // These options belong to the statement, so no front end is to spell them as its own.
            WriteError::Rows(error) => error.reworded(|mention, words| {
                matches!(
                    mention,
                    Mention::Option {
                        name: "spreadsheet_safe",
                        ..
                    }
                )
                .then(|| words.to_owned())
            }),
        })
    };
    match path {
        STANDARD_OUTPUT => fill("standard output", &mut io::stdout().lock()),
        _ => write_atomically(path, |file| fill(path, file)),
    }
}

fn write_packed(
    out: &mut dyn Write,
    packing: Option<Compression>,
    style: RowStyle,
    schema: &Schema,
    batches: Batches<'_>,
) -> Result<u64, WriteError> {
    let mut write_rows = |out: &mut dyn Write| {
        let (mut writer, mut rows) = (RowWriter::new(out, style, schema)?, 0);
        for batch in &mut *batches {
            let batch = batch?;
            writer.write(&batch)?;
            rows += batch.num_rows() as u64;
        }
        writer.finish().map(|()| rows)
    };
    match packing {
        Some(Compression::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
            let rows = write_rows(&mut encoder)?;
            encoder.finish()?.flush()?;
            Ok(rows)
        }
        Some(Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(out, 0)?;
            encoder.include_checksum(true)?;
            let rows = write_rows(&mut encoder)?;
            encoder.finish()?.flush()?;
            Ok(rows)
        }
        _ => write_rows(out),
    }
}
