//! A table for people to read.

use std::borrow::Cow;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;
use upfuse_storage::Result;

use super::Encoder;
use super::value::TextColumn;

/// Column widths come from this many rows. Later rows stream, and a longer value sticks out.
const MEASURED_ROWS: usize = 10_000;
/// One huge value should not pad every other row to its width.
const MAX_WIDTH: usize = 400;

pub(super) struct TableEncoder {
    names: Vec<String>,
    right_aligned: Vec<bool>,
    waiting: Vec<Vec<String>>,
    widths: Option<Vec<usize>>,
}

impl TableEncoder {
    pub fn new(schema: &Schema) -> Self {
        Self {
            names: schema
                .fields()
                .iter()
                .map(|field| escape_controls(field.name()).into_owned())
                .collect(),
            right_aligned: schema
                .fields()
                .iter()
                .map(|field| field.data_type().is_numeric())
                .collect(),
            waiting: Vec::new(),
            widths: None,
        }
    }

    /// Prints the rows that wait, after the header if they are the first.
    fn flush(&mut self, text: &mut String) {
        if self.widths.is_none() {
            let width = |column: usize| {
                self.waiting
                    .iter()
                    .chain([&self.names])
                    .map(|row| row[column].width())
                    .max()
                    .unwrap_or(0)
            };
            self.widths = Some(
                (0..self.names.len())
                    .map(|column| width(column).min(MAX_WIDTH))
                    .collect(),
            );
            self.rule(['┌', '┬', '┐'], text);
            self.line(&self.names, text);
            if !self.waiting.is_empty() {
                self.rule(['├', '┼', '┤'], text);
            }
        }
        for row in std::mem::take(&mut self.waiting) {
            self.line(&row, text);
        }
    }

    fn rule(&self, [left, middle, right]: [char; 3], text: &mut String) {
        for (column, width) in self.widths.iter().flatten().enumerate() {
            text.push(if column == 0 { left } else { middle });
            text.extend(std::iter::repeat_n('─', width + 2));
        }
        text.extend([right, '\n']);
    }

    fn line(&self, cells: &[String], text: &mut String) {
        for ((cell, width), right_aligned) in cells
            .iter()
            .zip(self.widths.iter().flatten())
            .zip(&self.right_aligned)
        {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            text.extend(if *right_aligned {
                ["│ ", &padding, cell, " "]
            } else {
                ["│ ", cell, &padding, " "]
            });
        }
        text.push_str("│\n");
    }
}

impl Encoder for TableEncoder {
    fn rows(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| TextColumn::new(array))
            .collect();
        for row in 0..batch.num_rows() {
            let cell = |column: &TextColumn<'_>| {
                let mut value = String::new();
                if column.write(row, &mut value) {
                    escape_controls(&value).into_owned()
                } else {
                    "NULL".to_owned()
                }
            };
            self.waiting.push(columns.iter().map(cell).collect());
        }
        if self.widths.is_some() || self.waiting.len() >= MEASURED_ROWS {
            self.flush(text);
        }
        Ok(())
    }

    fn finish(&mut self, text: &mut String) {
        self.flush(text);
        self.rule(['└', '┴', '┘'], text);
    }
}

/// Shows as escapes the characters that would move a terminal's cursor, restyle it or reorder its
/// text.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let acts = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if acts(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// A count with its thousands apart: `1,234,567`.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}
