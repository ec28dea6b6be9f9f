//! Makes the records of a delimited file into rows of the header's width.

use std::ops::Range;

use upfuse_storage::{Error, Result};

use super::header::Header;
use super::records::{Dialect, Records, with_escape_advice};
use super::{blank_row_in_list, read_text};
use crate::input::hints::WithOption;
use crate::input::source::{PASS_BYTES, Source};
use crate::input::values::{Cell, Cells, Kind};

/// A delimited file whose dialect and header are known.
pub(super) struct Delimited {
    pub dialect: Dialect,
    pub header: Header,
    /// Text that means NULL in every column, unless it is quoted.
    pub null: Option<String>,
    /// Whether a space follows every delimiter, and so is no part of the values.
    pub spaced: bool,
    pub keep_blank_rows: Option<bool>,
}

impl Delimited {
    /// The rows of a chunk, and how many rows without values it left out.
    pub fn cells(&self, source: &Source, range: Range<u64>) -> Result<(Cells, usize)> {
        let mut text = read_text(source, range.clone())?;
        let width = self.header.names.len();
        let expected_rows = memchr::memchr_iter(b'\n', text.as_bytes())
            .count()
            .min(text.len() / width)
            + 1;
        let mut columns: Vec<Vec<Cell>> = (0..width)
            .map(|_| Vec::with_capacity(expected_rows))
            .collect();
        let mut places = Vec::with_capacity(expected_rows);
        let mut records = Records::new(&text, self.dialect);
        let mut fields = Vec::with_capacity(width);
        let mut blank_rows = 0;
        while !records.at_end() {
            let start = records.offset;
            records
                .read(&mut fields, width)
                .map_err(|quote| quote.into_error(source, range.start))?;
            let is_marker = |cell: Cell, marker: &str| {
                cell.kind == Kind::Bare && &text.as_bytes()[cell.range()] == marker.as_bytes()
            };
            let rest_is_blank = || fields[1..].iter().all(|&cell| records.is_blank(cell));
            if is_marker(fields[0], "\x1a") && records.at_end() && rest_is_blank() {
                continue;
            }
            if records.is_blank(fields[0]) && rest_is_blank() {
                let is_row = fields.len() >= self.header.required;
                if !is_row || self.keep_blank_rows != Some(true) {
                    if width == 1 && self.keep_blank_rows.is_none() && blank_rows == 0 {
                        check_only_blanks_follow(source, range.start + start as u64)?;
                    }
                    blank_rows += usize::from(is_row);
                    continue;
                }
            }
            // A row of nothing but NULLs would pass for a blank one, so it is written as a lone \N.
            if is_marker(fields[0], "\\N") && rest_is_blank() {
                fields[0] = Cell::NULL;
            }
            if fields.len() != width {
                if fields.len() < self.header.required
                    || fields
                        .iter()
                        .skip(width)
                        .any(|&cell| !records.is_blank(cell))
                {
                    let offset = range.start + start as u64;
                    return Err(self.wrong_width(source, offset, &text[start..], fields.len()));
                }
                fields.resize(width, Cell::NULL);
            }
            if self.spaced {
                for cell in fields[1..]
                    .iter_mut()
                    .filter(|cell| cell.kind == Kind::Bare)
                {
                    let (value, end) =
                        (text[cell.range()].trim_start_matches(' '), cell.range().end);
                    *cell = if value.is_empty() {
                        Cell::NULL
                    } else {
                        Cell::new(end - value.len()..end, Kind::Bare)
                    };
                }
            }
            if let Some(null) = &self.null {
                fields
                    .iter_mut()
                    .filter(|cell| is_marker(**cell, null))
                    .for_each(|cell| *cell = Cell::NULL);
            }
            columns
                .iter_mut()
                .zip(&fields)
                .for_each(|(column, &cell)| column.push(cell));
            places.push(start as u32);
        }
        let unescaped = records.unescaped;
        text.push_str(&unescaped);
        let cells = Cells {
            text,
            names: self.header.names.clone(),
            columns,
            places,
        };
        Ok((cells, blank_rows))
    }

    fn wrong_width(&self, source: &Source, offset: u64, record: &str, fields: usize) -> Error {
        let Header {
            names, required, ..
        } = &self.header;
        let found = if fields == 1 {
            "1 field".to_owned()
        } else {
            format!("{fields} fields")
        };
        let detail = match names.get(fields) {
            Some(missing) => format!("it ends before the column {missing}"),
            None => format!(
                "a value that contains {:?} must be in quotes",
                char::from(self.dialect.delimiter)
            ),
        };
        let what = format!("the row has {found} but the header has {required}");
        let error = source.error_at(offset, what);
        if let Some(choices) = self.dialect.escapes_for(record) {
            return with_escape_advice(error, choices);
        }
        error
            .with_text(format!("; {detail} ("))
            .with_option("delimiter", &[])
            .with_text(" and ")
            .with_option("skip_rows", &[])
            .with_text(" say how the file is laid out)")
    }
}

/// In a file of one column, a blank line is no doubt only at the end.
fn check_only_blanks_follow(source: &Source, offset: u64) -> Result<()> {
    for start in (offset..source.size()).step_by(PASS_BYTES as usize) {
        let bytes = source.read(start..start + PASS_BYTES)?;
        if !bytes
            .iter()
            .all(|&byte| byte.is_ascii_whitespace() || byte == 0x1a)
        {
            return Err(blank_row_in_list(&source.line_at(offset)));
        }
    }
    Ok(())
}
