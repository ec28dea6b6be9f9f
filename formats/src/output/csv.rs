//! CSV that reads back to the same values: NULL is an empty field, and the empty string is `""`.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use upfuse_storage::error::Mention;
use upfuse_storage::{Error, ErrorKind, Result};

use super::formula::is_formula;
use super::value::TextColumn;
use super::{Encoder, escape_controls};

#[derive(Clone, Copy, Debug)]
pub(super) struct CsvStyle {
    pub delimiter: u8,
    pub header: bool,
    /// Whether to put an apostrophe before text that a spreadsheet would run as a formula. While
    /// that is not chosen, such text is an error.
    pub spreadsheet_safe: Option<bool>,
    /// Starts a row of nothing but NULLs with `\N`, since readers skip blank rows.
    pub marks_null_rows: bool,
    pub for_terminal: bool,
}

pub(super) struct CsvEncoder {
    style: CsvStyle,
    names: Vec<String>,
    rows_written: u64,
}

/// A field that a spreadsheet would run, and the user has not said what to do with.
struct Formula(String);

impl Formula {
    fn at(self, place: impl std::fmt::Display) -> Error {
        let Self(text) = self;
        let message = format!(
            "{place}: a spreadsheet would run '{:.60}' as a formula; to put an apostrophe before \
             such text, or to write it as it is, use ",
            escape_controls(&text)
        );
        Error::new(ErrorKind::Invalid, message).with_mention(
            Mention::option("spreadsheet_safe", &["true", "false"]),
            "SPREADSHEET_SAFE true or SPREADSHEET_SAFE false",
        )
    }
}

impl CsvEncoder {
    /// Appends the header to `text`.
    pub fn new(style: CsvStyle, schema: &Schema, text: &mut String) -> Result<Self> {
        let encoder = Self {
            style,
            names: Vec::from_iter(schema.fields().iter().map(|field| field.name().clone())),
            rows_written: 0,
        };
        if style.header {
            for (position, field) in schema.fields().iter().enumerate() {
                text.extend((position > 0).then_some(char::from(style.delimiter)));
                let start = text.len();
                text.push_str(field.name());
                encoder
                    .protect(text, start, true, true)
                    .map_err(|formula| formula.at("the header"))?;
            }
            text.push('\n');
        }
        Ok(encoder)
    }

    /// Quotes the field at the end of `text` if it needs that. With `any_delimiter`, it also
    /// does for a character that a reader might take for the delimiter.
    fn protect(
        &self,
        text: &mut String,
        start: usize,
        is_text: bool,
        any_delimiter: bool,
    ) -> Result<(), Formula> {
        let CsvStyle {
            delimiter,
            spreadsheet_safe,
            for_terminal,
            ..
        } = self.style;
        if spreadsheet_safe != Some(false) && is_text && is_formula(&text[start..]) {
            if spreadsheet_safe.is_none() {
                return Err(Formula(text.split_off(start)));
            }
            text.insert(start, '\'');
        }
        if for_terminal {
            let value = text.split_off(start);
            text.push_str(&escape_controls(&value));
        }
        let value = &text[start..];
        // A spreadsheet splits at the delimiter of its own locale, which could start a new cell
        // with `=`.
        let any_delimiter = any_delimiter || spreadsheet_safe == Some(true);
        let is_special = |byte: u8| {
            byte == delimiter
                || matches!(byte, b'"' | b'\n' | b'\r' | 0x1a)
                || any_delimiter && matches!(byte, b',' | b';' | b'\t' | b'|')
        };
        if value.bytes().any(is_special) || value.trim_ascii().is_empty() || value == "\\N" {
            let value = text.split_off(start);
            text.extend(["\"", &value.replace('"', "\"\""), "\""]);
        }
        Ok(())
    }
}

/// Whether users choose the characters of a type's values. A negative number is no formula.
fn holds_text(data_type: &DataType) -> bool {
    !data_type.is_numeric() && !data_type.is_temporal()
}

impl Encoder for CsvEncoder {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| (TextColumn::new(array), holds_text(array.data_type())))
            .collect();
        // With one column, the header shows no delimiter, so a reader would look for one in the
        // values.
        let any_delimiter = columns.len() == 1 && self.style.marks_null_rows;
        for row in 0..batch.num_rows() {
            self.rows_written += 1;
            let (row_start, mut all_null) = (text.len(), true);
            for (position, (column, is_text)) in columns.iter().enumerate() {
                if position > 0 {
                    text.push(char::from(self.style.delimiter));
                }
                let start = text.len();
                if column.write(row, text) {
                    all_null = false;
                    self.protect(text, start, *is_text, any_delimiter)
                        .map_err(|formula| {
                            let (row, column) = (self.rows_written, &self.names[position]);
                            formula.at(format_args!("row {row}, column {column}"))
                        })?;
                }
            }
            if all_null && self.style.marks_null_rows {
                text.insert_str(row_start, "\\N");
            }
            text.push('\n');
        }
        Ok(())
    }
}
