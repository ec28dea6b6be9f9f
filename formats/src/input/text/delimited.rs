//! Splits delimited text into records and fields.
//!
//! This is not left to a CSV library, because we must tell `""` from an empty field, refuse a
//! quote that is never closed, and find the ends of records without splitting their fields.

use std::ops::Range;

use memchr::{memchr, memrchr2};
use upfuse_storage::{Error, Result};

use super::header::Header;
use super::{read_text, record_too_long};
use crate::input::MAX_RECORD_BYTES;
use crate::input::hints::WithOption;
use crate::input::source::Source;
use crate::input::values::{Cell, Cells, Kind};

/// As a delimiter, this leaves each line one field.
pub(super) const NO_DELIMITER: u8 = b'\n';

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
}

/// A delimited file whose dialect and header are known.
pub(super) struct Delimited {
    pub dialect: Dialect,
    pub header: Header,
    /// Text that means NULL in every column, unless it is quoted.
    pub null: Option<String>,
    /// Whether a space follows every delimiter, and so is no part of the values.
    pub spaced: bool,
}

impl Dialect {
    /// The end of the last record within `bytes` of `offset`, or else of the first record.
    pub fn end_of_records(self, source: &Source, offset: u64, bytes: u64) -> Result<u64> {
        let mut window = bytes;
        while offset + window < source.size() {
            if let Some(length) = self.whole_records(&source.read(offset..offset + window)?) {
                return Ok(offset + length as u64);
            }
            if window >= MAX_RECORD_BYTES {
                return Err(source.error_at(
                    offset,
                    format!("{}; is a quote never closed?", record_too_long()),
                ));
            }
            window = MAX_RECORD_BYTES.min(window * 4);
        }
        Ok(source.size())
    }

    /// The length up to the last line break outside quotes. This hops from quote to quote.
    fn whole_records(self, bytes: &[u8]) -> Option<usize> {
        let (mut length, mut at) = (None, 0);
        loop {
            let quote = if self.quotes {
                memchr(b'"', &bytes[at..]).map(|found| at + found)
            } else {
                None
            };
            let outside = &bytes[at..quote.unwrap_or(bytes.len())];
            length = memrchr2(b'\n', b'\r', outside)
                .map(|found| at + found + 1)
                .or(length);
            let Some(quote) = quote else { return length };
            let before = bytes[..quote].iter().rfind(|&&byte| !self.is_padding(byte));
            at = quote + 1;
            if before.is_none_or(|&byte| self.ends_field(byte)) {
                let Some((closing, _)) = closing_quote(bytes, at) else {
                    return length;
                };
                at = closing + 1;
            }
        }
    }

    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// The end of the unquoted field at `at`. Fields are short, so this looks at a word at a time
    /// rather than paying to set up a vector search.
    #[inline]
    fn field_end(self, bytes: &[u8], mut at: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        while let Some(word) = bytes[at..].first_chunk::<8>() {
            let word = u64::from_le_bytes(*word);
            // The lowest bit set marks the first byte equal to `byte`; higher ones may be false.
            let equal = |byte: u8| {
                let differences = word ^ (ONES * u64::from(byte));
                differences.wrapping_sub(ONES) & !differences & (ONES << 7)
            };
            let hits = equal(self.delimiter) | equal(b'\n') | equal(b'\r');
            if hits != 0 {
                return at + hits.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        bytes[at..]
            .iter()
            .position(|&byte| self.ends_field(byte))
            .map_or(bytes.len(), |found| at + found)
    }
}

/// The quote that closes a field whose text starts at `at`, and whether doubled quotes came before
/// it.
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some((at, doubled));
        }
        (at, doubled) = (at + 2, true);
    }
}

/// Bad quoting, and the offset of its field.
pub(super) struct QuoteError(usize, &'static str);

impl QuoteError {
    /// `base` is the offset of the text that was being read.
    pub fn into_error(self, source: &Source, base: u64) -> Error {
        let what = format!("{}; if quotes are plain text in this file, use ", self.1);
        source
            .error_at(base + self.0 as u64, what)
            .with_option("quotes", &["no"])
    }
}

/// A cursor over the records of some text.
pub(super) struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    pub offset: usize,
    /// Fields that had doubled quotes. Their cells point here, as if this followed `text`.
    unescaped: String,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self {
            text,
            dialect,
            offset: 0,
            unescaped: String::new(),
        }
    }

    pub fn at_end(&self) -> bool {
        self.offset >= self.text.len()
    }

    pub fn text_of(&self, cell: Cell) -> &str {
        match cell.range().start.checked_sub(self.text.len()) {
            Some(start) => &self.unescaped[start..start + cell.len()],
            None => &self.text[cell.range()],
        }
    }

    /// Reads the next record. Fields past the first `most` are kept only if they hold text.
    pub fn read(&mut self, fields: &mut Vec<Cell>, most: usize) -> Result<(), QuoteError> {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let mut at = self.offset;
        fields.clear();
        loop {
            let mut first = at;
            while bytes
                .get(first)
                .is_some_and(|&byte| dialect.is_padding(byte))
            {
                first += 1;
            }
            let (cell, end) = if dialect.quotes && bytes.get(first) == Some(&b'"') {
                self.quoted_field(first)?
            } else {
                let end = dialect.field_end(bytes, first);
                (
                    Cell::new(at..end, if at == end { Kind::Null } else { Kind::Bare }),
                    end,
                )
            };
            if fields.len() < most || cell.len() > 0 {
                fields.push(cell);
            }
            at = end + 1;
            match bytes.get(end) {
                Some(b'\r') => at += usize::from(bytes.get(at) == Some(&b'\n')),
                Some(b'\n') | None => {}
                Some(_) => continue,
            }
            self.offset = at.min(bytes.len());
            return Ok(());
        }
    }

    fn quoted_field(&mut self, opening: usize) -> Result<(Cell, usize), QuoteError> {
        let bytes = self.text.as_bytes();
        let (closing, doubled) = closing_quote(bytes, opening + 1)
            .ok_or(QuoteError(opening, "a quote is never closed"))?;
        let end = closing
            + 1
            + bytes[closing + 1..]
                .iter()
                .take_while(|&&byte| self.dialect.is_padding(byte))
                .count();
        if bytes
            .get(end)
            .is_some_and(|&byte| !self.dialect.ends_field(byte))
        {
            return Err(QuoteError(
                opening,
                "text follows a closing quote (a quote inside a quoted field must be doubled)",
            ));
        }
        let mut range = opening + 1..closing;
        if doubled {
            let start = bytes.len() + self.unescaped.len();
            self.unescaped
                .push_str(&self.text[range].replace("\"\"", "\""));
            range = start..bytes.len() + self.unescaped.len();
        }
        Ok((Cell::new(range, Kind::Quoted), end))
    }

    /// Whether a field is empty or only unquoted spaces.
    #[inline]
    fn is_blank(&self, cell: Cell) -> bool {
        cell.kind == Kind::Null
            || cell.kind == Kind::Bare
                && self.text.as_bytes()[cell.range()]
                    .iter()
                    .all(u8::is_ascii_whitespace)
    }
}

impl Delimited {
    pub fn cells(&self, source: &Source, range: Range<u64>) -> Result<Cells> {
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
        while !records.at_end() {
            let start = records.offset;
            records
                .read(&mut fields, width)
                .map_err(|quote| quote.into_error(source, range.start))?;
            let is_marker = |cell: Cell, marker: &str| {
                cell.kind == Kind::Bare && &text.as_bytes()[cell.range()] == marker.as_bytes()
            };
            let rest_is_blank = || fields[1..].iter().all(|&cell| records.is_blank(cell));
            if records.is_blank(fields[0]) && rest_is_blank()
                || is_marker(fields[0], "\x1a") && records.at_end()
            {
                continue;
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
                    return Err(self.wrong_width(source, range.start + start as u64, fields.len()));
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
        Ok(Cells {
            text,
            names: self.header.names.clone(),
            columns,
            places,
        })
    }

    fn wrong_width(&self, source: &Source, offset: u64, fields: usize) -> Error {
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
        let what = format!("the row has {found} but the header has {required}; {detail} (");
        source
            .error_at(offset, what)
            .with_option("delimiter", &[])
            .with_text(" and ")
            .with_option("skip_rows", &[])
            .with_text(" say how the file is laid out)")
    }
}
