//! CSV that reads back to the same values: NULL is an empty field, and the empty string is `""`.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};

use super::value::TextColumn;
use super::{Encoder, escape_controls};

#[derive(Clone, Copy)]
pub(super) struct CsvStyle {
    pub delimiter: u8,
    pub header: bool,
    /// Puts an apostrophe before text that a spreadsheet would run as a formula.
    pub spreadsheet_safe: bool,
    /// Starts a row of nothing but NULLs with `\N`, since readers skip blank rows.
    pub marks_null_rows: bool,
    pub for_terminal: bool,
}

impl Default for CsvStyle {
    fn default() -> Self {
        Self {
            delimiter: b',',
            header: true,
            spreadsheet_safe: false,
            marks_null_rows: false,
            for_terminal: false,
        }
    }
}

pub(super) struct CsvEncoder {
    style: CsvStyle,
}

impl CsvEncoder {
    /// Appends the header to `text`.
    pub fn new(style: CsvStyle, schema: &Schema, text: &mut String) -> Self {
        let encoder = Self { style };
        if style.header {
            for (position, field) in schema.fields().iter().enumerate() {
                text.extend((position > 0).then_some(char::from(style.delimiter)));
                let start = text.len();
                text.push_str(field.name());
                encoder.protect(text, start, true, true);
            }
            text.push('\n');
        }
        encoder
    }

    /// Quotes the field at the end of `text` if it needs that. With `any_delimiter`, it also
    /// does for a character that a reader might take for the delimiter.
    fn protect(&self, text: &mut String, start: usize, is_text: bool, any_delimiter: bool) {
        let CsvStyle {
            delimiter,
            spreadsheet_safe,
            for_terminal,
            ..
        } = self.style;
        if spreadsheet_safe && is_text && is_formula(&text[start..]) {
            text.insert(start, '\'');
        }
        if for_terminal {
            let value = text.split_off(start);
            text.push_str(&escape_controls(&value));
        }
        let value = &text[start..];
        // A spreadsheet splits at the delimiter of its own locale, which could start a new cell
        // with `=`.
        let any_delimiter = any_delimiter || spreadsheet_safe;
        let is_special = |byte: u8| {
            byte == delimiter
                || matches!(byte, b'"' | b'\n' | b'\r' | 0x1a)
                || any_delimiter && matches!(byte, b',' | b';' | b'\t' | b'|')
        };
        if value.bytes().any(is_special) || value.trim_ascii().is_empty() || value == "\\N" {
            let value = text.split_off(start);
            text.extend(["\"", &value.replace('"', "\"\""), "\""]);
        }
    }
}

fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r', '\n'])
        || text
            .trim_start()
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Whether users choose the characters of a type's values. A negative number is no formula.
fn holds_text(data_type: &DataType) -> bool {
    !data_type.is_numeric() && !data_type.is_temporal()
}

impl Encoder for CsvEncoder {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| (TextColumn::new(array), holds_text(array.data_type())))
            .collect();
        // With one column, the header shows no delimiter, so a reader would look for one in the
        // values.
        let any_delimiter = columns.len() == 1 && self.style.marks_null_rows;
        for row in 0..batch.num_rows() {
            let (row_start, mut all_null) = (text.len(), true);
            for (position, (column, is_text)) in columns.iter().enumerate() {
                if position > 0 {
                    text.push(char::from(self.style.delimiter));
                }
                let start = text.len();
                if column.write(row, text) {
                    all_null = false;
                    self.protect(text, start, *is_text, any_delimiter);
                }
            }
            if all_null && self.style.marks_null_rows {
                text.insert_str(row_start, "\\N");
            }
            text.push('\n');
        }
    }
}
