//! Splits delimited text into records and fields.
//!
//! This is not left to a CSV library, because we must tell `""` from an empty field, refuse a
//! quote that is never closed, and find the ends of records without splitting their fields.

use memchr::{memchr, memchr2, memrchr2};
use upfuse_storage::{Error, Result};

use super::record_too_long;
use crate::input::MAX_RECORD_BYTES;
use crate::input::hints::WithOption;
use crate::input::options::Escape;
use crate::input::source::Source;
use crate::input::values::{Cell, Kind};

/// As a delimiter, this leaves each line one field.
pub(super) const NO_DELIMITER: u8 = b'\n';

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    pub escape: Escape,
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
        // The other half of a CRLF may follow.
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let (mut length, mut at) = (None, 0);
        loop {
            let quote = if self.quotes {
                memchr(b'"', &bytes[at..]).map(|found| at + found)
            } else {
                None
            };
            let mut end = quote.unwrap_or(bytes.len());
            while let Some(found) = memrchr2(b'\n', b'\r', &bytes[at..end]) {
                end = at + found;
                if !self.is_escaped(bytes, end) {
                    length = Some(end + 1);
                    break;
                }
            }
            let Some(quote) = quote else { return length };
            let mut before = bytes[..quote].iter();
            let before = before.rposition(|&byte| !self.is_padding(byte));
            at = quote + 1;
            if before.is_none_or(|at| self.ends_field(bytes[at]) && !self.is_escaped(bytes, at)) {
                let Some((closing, _)) = self.closing_quote(bytes, at) else {
                    return length;
                };
                at = closing + 1;
            }
        }
    }

    /// Whether a backslash takes the meaning from the byte at `at`, which is outside quotes.
    fn is_escaped(self, bytes: &[u8], at: usize) -> bool {
        let backslashes = bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\');
        self.escape == Escape::BackslashAnywhere && backslashes.count() % 2 == 1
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

    /// The quote that closes a field whose text starts at `at`, and whether escapes came before it.
    fn closing_quote(self, bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
        let mut has_escapes = false;
        loop {
            at += match self.escape {
                Escape::Quote => memchr(b'"', &bytes[at..])?,
                _ => memchr2(b'"', b'\\', bytes.get(at..)?)?,
            };
            if bytes[at] == b'"' && bytes.get(at + 1) != Some(&b'"') {
                return Some((at, has_escapes));
            }
            (at, has_escapes) = (at + 2, true);
        }
    }

    /// Appends what the text of a field stands for. Any other backslash is itself, as in a path.
    fn unescape(self, mut text: &str, is_quoted: bool, out: &mut String) {
        let is_escape = |first: u8, second: u8| match (first, self.escape) {
            (b'"', _) => is_quoted && second == b'"',
            (_, Escape::Quote) => false,
            (_, Escape::Backslash) => matches!(second, b'"' | b'\\'),
            _ => matches!(second, b'"' | b'\\') || self.ends_field(second),
        };
        while let Some(at) = memchr2(b'"', b'\\', text.as_bytes()) {
            let (skipped, end) = match text.as_bytes()[at..] {
                [first, second, ..] if is_escape(first, second) => (1, at + 2),
                _ => (0, at + 1),
            };
            out.extend([&text[..at], &text[at + skipped..end]]);
            text = &text[end..];
        }
        out.push_str(text);
    }

    /// The other escapes that the first line of `text` shows signs of.
    pub fn escapes_for(self, text: &str) -> Option<&'static [&'static str]> {
        let line = text.lines().next().unwrap_or_default().as_bytes();
        let escapes = |byte: u8| line.windows(2).any(|pair| pair == [b'\\', byte]);
        match self.escape {
            Escape::Quote if escapes(b'"') => Some(&["backslash", "backslash-anywhere"]),
            Escape::Quote | Escape::Backslash if escapes(self.delimiter) => {
                Some(&["backslash-anywhere"])
            }
            _ => None,
        }
    }
}

/// Bad quoting.
pub(super) struct QuoteError {
    /// The offset of its field.
    offset: usize,
    what: &'static str,
    /// The escapes under which it may be good.
    escapes: Option<&'static [&'static str]>,
}

impl QuoteError {
    /// `base` is the offset of the text that was being read.
    pub fn into_error(self, source: &Source, base: u64) -> Error {
        let error = source.error_at(base + self.offset as u64, self.what);
        match self.escapes {
            Some(choices) => with_escape_advice(error, choices),
            None => error
                .with_text("; if quotes are plain text in this file, use ")
                .with_option("quotes", &["no"]),
        }
    }
}

pub(super) fn with_escape_advice(error: Error, choices: &[&str]) -> Error {
    error
        .with_text("; if a backslash escapes the next character, use ")
        .with_option("escape", choices)
}

/// A cursor over the records of some text.
pub(super) struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    pub offset: usize,
    /// Fields that had escapes. Their cells point here, as if this followed `text`.
    pub unescaped: String,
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
            } else if dialect.escape == Escape::BackslashAnywhere {
                self.escaped_field(at)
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

    fn escaped_field(&mut self, start: usize) -> (Cell, usize) {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let mut end = dialect.field_end(bytes, start);
        while end < bytes.len() && dialect.is_escaped(bytes, end) {
            end = dialect.field_end(bytes, end + 1);
        }
        let cell = match &self.text[start..end] {
            "" => Cell::new(start..end, Kind::Null),
            text if text == "\\N" || !text.contains('\\') => Cell::new(start..end, Kind::Bare),
            text => self.unescaped_cell(text, false),
        };
        (cell, end)
    }

    fn unescaped_cell(&mut self, text: &str, is_quoted: bool) -> Cell {
        let start = self.text.len() + self.unescaped.len();
        self.dialect.unescape(text, is_quoted, &mut self.unescaped);
        Cell::new(start..self.text.len() + self.unescaped.len(), Kind::Quoted)
    }

    fn quoted_field(&mut self, opening: usize) -> Result<(Cell, usize), QuoteError> {
        let (text, dialect) = (self.text, self.dialect);
        let bytes = text.as_bytes();
        let fault = |what| {
            // The first quote within the field, which may be on a later line, is what misled us.
            let inner = memchr(b'"', &bytes[opening + 1..]).map_or(opening, |at| opening + at);
            QuoteError {
                offset: opening,
                what,
                escapes: text.get(inner..).and_then(|rest| dialect.escapes_for(rest)),
            }
        };
        let (closing, has_escapes) = dialect
            .closing_quote(bytes, opening + 1)
            .ok_or_else(|| fault("a quote is never closed"))?;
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
            return Err(fault(
                "text follows a closing quote (a quote inside a quoted field must be doubled)",
            ));
        }
        let cell = match has_escapes {
            true => self.unescaped_cell(&text[opening + 1..closing], true),
            false => Cell::new(opening + 1..closing, Kind::Quoted),
        };
        Ok((cell, end))
    }

    /// Whether a field is empty or only unquoted spaces.
    #[inline]
    pub fn is_blank(&self, cell: Cell) -> bool {
        cell.kind == Kind::Null
            || cell.kind == Kind::Bare
                && self.text.as_bytes()[cell.range()]
                    .iter()
                    .all(u8::is_ascii_whitespace)
    }
}
