//! Writes a result to a file, which is complete or absent.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression as Codec;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use upfuse_storage::{Error, ErrorKind, Result};

use super::atomic::{write_atomically, write_failure};
use super::csv::CsvStyle;
use super::json::distinct_names;
use super::{RowWriter, TextFormat};
use crate::input::{DELIMITER_CHOICES, parse_delimiter, parse_switch};

/// A row group is held in memory until it is full.
const ROW_GROUP_ROWS: usize = 128 * 1024;
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Parquet,
    Csv,
    Tsv,
    JsonLines,
}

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
    format: Option<Format>,
    compression: Option<Compression>,
    delimiter: Option<u8>,
    header: Option<bool>,
    spreadsheet_safe: bool,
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
                self.format =
                    Some(format_named(&word).ok_or_else(|| refusal("parquet, csv, tsv or json"))?)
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
            "spreadsheet_safe" => self.spreadsheet_safe = switch()?,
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
    fn resolve(&self, path: &str) -> Result<(Format, Option<Compression>)> {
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
            .ok_or_else(|| {
                invalid(format!(
                    "the name {path} does not tell a format; end it in .parquet, .csv, \
                .tsv or .jsonl, or add (FORMAT csv)"
                ))
            })?;
        let compression = self.compression.or(by_name);
        if !matches!(format, Format::Csv | Format::Tsv)
            && (self.delimiter.is_some() || self.header.is_some() || self.spreadsheet_safe)
        {
            return Err(invalid(
                "the options delimiter, header and spreadsheet_safe are for CSV and TSV files only",
            ));
        }
        if format != Format::Parquet && compression == Some(Compression::Snappy) {
            return Err(invalid(
                "snappy is for Parquet files only; use gzip or zstd",
            ));
        }
        Ok((format, compression))
    }
}

fn format_named(word: &str) -> Option<Format> {
    match word {
        "parquet" => Some(Format::Parquet),
        "csv" => Some(Format::Csv),
        "tsv" => Some(Format::Tsv),
        "json" | "jsonl" | "ndjson" => Some(Format::JsonLines),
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
    if path.contains("://") {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("cannot write {path}: only local files can be written"),
        ));
    }
    let (format, compression) = options.resolve(path)?;
    let mut job = Job {
        path,
        options,
        format,
        compression,
        schema,
        batches,
        rows: 0,
    };
    write_atomically(path, |file| job.write(file))?;
    Ok(job.rows)
}

struct Job<'a, 'b> {
    path: &'a str,
    options: &'a OutputOptions,
    format: Format,
    compression: Option<Compression>,
    schema: SchemaRef,
    batches: Batches<'b>,
    rows: u64,
}

impl Job<'_, '_> {
    fn failure(&self, error: io::Error) -> Error {
        write_failure(self.path, error)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.batches.next().transpose()?;
        self.rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        Ok(batch)
    }

    fn write(&mut self, file: &mut File) -> Result<()> {
        match self.compression {
            _ if self.format == Format::Parquet => self.write_parquet(file),
            Some(Compression::Gzip) => {
                let mut encoder =
                    flate2::write::GzEncoder::new(file, flate2::Compression::default());
                self.write_text(&mut encoder)?;
                encoder.try_finish().map_err(|error| self.failure(error))
            }
            Some(Compression::Zstd) => {
                let mut encoder =
                    zstd::Encoder::new(file, 0).map_err(|error| self.failure(error))?;
                encoder
                    .include_checksum(true)
                    .map_err(|error| self.failure(error))?;
                self.write_text(&mut encoder)?;
                encoder.do_finish().map_err(|error| self.failure(error))
            }
            _ => self.write_text(file),
        }
    }

    fn write_text(&mut self, out: &mut dyn Write) -> Result<()> {
        let style = CsvStyle {
            delimiter: self
                .options
                .delimiter
                .unwrap_or(if self.format == Format::Tsv {
                    b'\t'
                } else {
                    b','
                }),
            header: self.options.header.unwrap_or(true),
            spreadsheet_safe: self.options.spreadsheet_safe,
            marks_null_rows: true,
            for_terminal: false,
        };
        let mut writer = match self.format {
            Format::JsonLines => RowWriter::new(out, TextFormat::JsonLines, &self.schema, false),
            _ => RowWriter::csv(out, style, &self.distinct_schema()),
        };
        while let Some(batch) = self.next_batch()? {
            writer.write(&batch).map_err(|error| self.failure(error))?;
        }
        writer.finish().map_err(|error| self.failure(error))
    }

    fn write_parquet(&mut self, file: &mut File) -> Result<()> {
        let path = self.path;
        let failure = |error: ParquetError| {
            Error::new(ErrorKind::Io, format!("cannot write {path}: {error}"))
        };
        let codec = match self.compression.unwrap_or(Compression::Zstd) {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Gzip => Codec::GZIP(Default::default()),
            Compression::Zstd => Codec::ZSTD(Default::default()),
            Compression::Snappy => Codec::SNAPPY,
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        // An embedded Arrow schema would hand other programs string views, which many cannot use.
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(file, self.distinct_schema(), options)
            .map_err(failure)?;
        while let Some(batch) = self.next_batch()? {
            writer.write(&batch).map_err(failure)?;
        }
        writer.close().map(drop).map_err(failure)
    }

    /// A file with a name twice could not be read back.
    fn distinct_schema(&self) -> SchemaRef {
        let fields = self
            .schema
            .fields()
            .iter()
            .zip(distinct_names(&self.schema));
        Arc::new(Schema::new(
            fields
                .map(|(field, name)| Field::clone(field).with_name(name))
                .collect::<Vec<_>>(),
        ))
    }
}
