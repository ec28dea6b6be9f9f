//! Where the rows and fields of a file begin and end, by MySQL's rules.

use std::ops::Range;

use memchr::{memchr2, memmem};
use upfuse_storage::{Error, ErrorKind, Result};

/// The clauses of LOAD DATA that describe its file.
#[derive(Clone)]
pub struct Layout {
    /// FIELDS TERMINATED BY.
    pub field_end: Vec<u8>,
    /// FIELDS ENCLOSED BY.
    pub quote: Option<u8>,
    /// FIELDS ESCAPED BY.
    pub escape: Option<u8>,
    /// LINES STARTING BY. Whatever comes before it is skipped.
    pub line_start: Vec<u8>,
    /// LINES TERMINATED BY. Without it lines end in `\n`, and one that ends in `\r\n` is an error.
    pub line_end: Option<Vec<u8>>,
    /// IGNORE n LINES.
    pub skipped_lines: u64,
}

/// One row, as found in a buffer.
#[derive(Default)]
pub(super) struct Record {
    /// The first of its fields.
    pub fields: Vec<Field>,
    pub count: usize,
    /// After its terminator.
    pub end: usize,
    /// Whether the last field has no bytes, not even quotes.
    pub ends_with_nothing: bool,
    pub has_open_quote: bool,
    pub has_return_after_quote: bool,
}

pub(super) struct Field {
    /// Without its quotes.
    bytes: Range<usize>,
    is_quoted: bool,
    has_escapes: bool,
}

/// What follows a field.
enum Next {
    Field(usize),
    Row(usize),
}

/// Takes the end of a buffer for the end of the file.
pub(super) struct Scanner {
    layout: Layout,
    line_end: Vec<u8>,
    /// The bytes at which a field without quotes may end, or have an escape.
    is_special: [bool; 256],
}

impl Scanner {
    pub fn new(layout: Layout) -> Result<Self> {
        let line_end = layout.line_end.clone().unwrap_or_else(|| b"\n".to_vec());
        let (Some(&of_field), Some(&of_line), false) = (
            layout.field_end.first(),
            line_end.first(),
            layout.field_end == line_end,
        ) else {
            let message = "the terminators of fields and of lines must differ, and cannot be empty";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let mut is_special = [false; 256];
        for byte in [of_field, of_line].into_iter().chain(layout.escape) {
            is_special[usize::from(byte)] = true;
        }
        Ok(Self {
            layout,
            line_end,
            is_special,
        })
    }

    /// How far it may look beyond the end of what it finds.
    pub fn lookahead(&self) -> usize {
        self.line_end.len().max(self.layout.field_end.len()) + 1
    }

    /// After the next terminator of lines that is not escaped. Quotes do not count.
    pub fn end_of_line(&self, text: &[u8], mut at: usize) -> Option<usize> {
        while at < text.len() && !has_at(text, at, &self.line_end) {
            at += 1 + usize::from(self.is_escape(text, at));
        }
        (at < text.len()).then_some(at + self.line_end.len())
    }

    /// Where the next row starts, and where its first field does.
    pub fn find_row(&self, text: &[u8], at: usize) -> Option<(usize, usize)> {
        let prefix = &self.layout.line_start;
        let start = match prefix.is_empty() {
            true => at,
            false => at + memmem::find(&text[at..], prefix)?,
        };
        Some((start, start + prefix.len()))
    }

    pub fn line_breaks_in(&self, text: &[u8]) -> u64 {
        match self.line_end.last() {
            Some(last @ (b'\n' | b'\r')) => memchr::memchr_iter(*last, text).count() as u64,
            _ => 0,
        }
    }

    /// The lines that a row takes. Each is one if rows do not end in line breaks.
    pub fn lines_in(&self, row: &[u8]) -> u64 {
        self.line_breaks_in(row).max(1)
    }

    /// MySQL would store the `\r`, which is rarely meant.
    pub fn has_unstated_return(&self, row: &[u8]) -> bool {
        self.layout.line_end.is_none() && row.ends_with(b"\r\n")
    }

    /// Finds the row whose first field starts `at`, and keeps `width` of its fields at most.
    pub fn scan(&self, text: &[u8], mut at: usize, width: usize, record: &mut Record) {
        record.fields.clear();
        (
            record.count,
            record.has_open_quote,
            record.has_return_after_quote,
        ) = (0, false, false);
        loop {
            let (field, next) = match self.layout.quote {
                Some(quote) if text.get(at) == Some(&quote) => {
                    self.quoted(text, at + 1, quote, record)
                }
                _ => self.plain(text, at),
            };
            record.ends_with_nothing = field.bytes.is_empty() && !field.is_quoted;
            record.count += 1;
            if record.count <= width {
                record.fields.push(field);
            }
            match next {
                Next::Field(start) => at = start,
                Next::Row(end) => return record.end = end,
            }
        }
    }

    fn plain(&self, text: &[u8], start: usize) -> (Field, Next) {
        let (mut at, mut has_escapes) = (start, false);
        let next = loop {
            let rest = &text[at..];
            let special = rest
                .iter()
                .position(|&byte| self.is_special[usize::from(byte)]);
            at += special.unwrap_or(rest.len());
            if self.is_escape(text, at) {
                (at, has_escapes) = (at + 2, true);
            } else if let Some(next) = self.terminator(text, at) {
                break next;
            } else {
                at += 1;
            }
        };
        let field = Field {
            bytes: start..at,
            is_quoted: false,
            has_escapes,
        };
        (field, next)
    }

    /// Only a quote before a terminator closes the field.
    fn quoted(&self, text: &[u8], start: usize, quote: u8, record: &mut Record) -> (Field, Next) {
        let (mut at, mut has_escapes) = (start, false);
        let next = loop {
            let Some(skipped) = memchr2(quote, self.layout.escape.unwrap_or(quote), &text[at..])
            else {
                (at, record.has_open_quote) = (text.len(), true);
                break Next::Row(at);
            };
            at += skipped;
            if self.is_escape(text, at) || has_at(text, at, &[quote, quote]) {
                (at, has_escapes) = (at + 2, true);
            } else if let Some(next) = self.terminator(text, at + 1).filter(|_| text[at] == quote) {
                break next;
            } else if self.layout.line_end.is_none() && has_at(text, at, &[quote, b'\r', b'\n']) {
                record.has_return_after_quote = true;
                break Next::Row(at + 3);
            } else {
                at += 1;
            }
        };
        let field = Field {
            bytes: start..at,
            is_quoted: true,
            has_escapes,
        };
        (field, next)
    }

    fn terminator(&self, text: &[u8], at: usize) -> Option<Next> {
        if at == text.len() {
            Some(Next::Row(at))
        } else if has_at(text, at, &self.line_end) {
            Some(Next::Row(at + self.line_end.len()))
        } else {
            let field_end = &self.layout.field_end;
            has_at(text, at, field_end).then_some(Next::Field(at + field_end.len()))
        }
    }

    /// An escape that is also the quote escapes only itself.
    fn is_escape(&self, text: &[u8], at: usize) -> bool {
        let Layout { escape, quote, .. } = self.layout;
        matches!(text.get(at..at + 2), Some(&[byte, next])
            if Some(byte) == escape && (escape != quote || next == byte))
    }

    /// What a field stands for; `None` is NULL. It is built in `value` if it has escapes.
    pub fn value<'a>(
        &self,
        text: &'a [u8],
        field: &Field,
        value: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let (bytes, quote) = (&text[field.bytes.clone()], self.layout.quote);
        if !field.has_escapes {
            let is_null = bytes == b"NULL" && quote.is_some() && !field.is_quoted;
            return (!is_null).then_some(bytes);
        }
        if matches!(bytes, [_, b'N']) {
            return None;
        }
        value.clear();
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let is_doubled =
                field.is_quoted && Some(byte) == quote && has_at(bytes, at + 1, &[byte]);
            let is_escape = self.is_escape(bytes, at);
            value.push(if is_escape {
                unescaped(bytes[at + 1])
            } else {
                byte
            });
            at += 1 + usize::from(is_escape || is_doubled);
        }
        Some(value)
    }
}

/// Terminators are mostly one byte, for which a call of `memcmp` would cost more than the scan.
fn has_at(text: &[u8], at: usize, wanted: &[u8]) -> bool {
    (at..)
        .zip(wanted)
        .all(|(at, byte)| text.get(at) == Some(byte))
}

fn unescaped(byte: u8) -> u8 {
    match byte {
        b'0' => 0,
        b'b' => 8,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'Z' => 26,
        other => other,
    }
}
