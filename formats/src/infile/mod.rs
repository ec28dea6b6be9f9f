//! The text files of MySQL's LOAD DATA, whose statement says how they are laid out.
//!
//! Unlike CSV, such a file has escapes and terminators of any length, and it arrives as a stream.
//! Nothing about it is guessed. A [`Reader`] cuts it into fields, which stay bytes.

mod layout;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BinaryViewBuilder, StringViewArray};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use upfuse_storage::error::Detail;
use upfuse_storage::{Error, ErrorKind, Result};

pub use self::layout::Layout;
use self::layout::{Record, Scanner};

/// A quote that is never closed would otherwise make the whole file one row.
const MAX_ROW_BYTES: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const CRLF: &str =
    "the line ends in \\r\\n; write LINES TERMINATED BY '\\r\\n', or BY '\\n' to keep the \\r";

/// The character set of a file's text.
#[derive(Clone, Copy, PartialEq)]
pub struct Charset(&'static Encoding);

impl Charset {
    /// The default.
    pub const UTF_8: Self = Self(UTF_8);

    /// A character set of one byte a character. In most others, the second byte of a character can
    /// look like an escape.
    pub fn single_byte(name: &str) -> Option<Self> {
        let encoding = Encoding::for_label(name.as_bytes());
        encoding.filter(|it| it.is_single_byte()).map(Self)
    }

    /// The fields as text, unless one has bytes that are no text in this character set.
    pub fn decode(self, fields: &BinaryViewArray) -> Option<ArrayRef> {
        if self == Self::UTF_8 || fields.iter().flatten().all(<[u8]>::is_ascii) {
            return Some(Arc::new(fields.clone().to_string_view().ok()?));
        }
        let text = |bytes| (self.0).decode_without_bom_handling_and_without_replacement(bytes);
        let texts = fields
            .iter()
            .map(|it| it.map_or(Some(None), |it| text(it).map(Some)));
        Some(Arc::new(texts.collect::<Option<StringViewArray>>()?))
    }
}

/// Some consecutive rows of a file.
pub struct Rows {
    /// An array for each field of a row.
    pub fields: Vec<BinaryViewArray>,
    /// The line on which each row starts, counted from 1.
    pub lines: Vec<u64>,
}

/// Gives the rows of a file, about as many at a time as a chunk of its input has.
pub struct Reader<I> {
    input: I,
    scanner: Scanner,
    width: usize,
    /// What is read and not yet given out.
    buffer: Vec<u8>,
    has_all_input: bool,
    /// The line on which the buffer starts.
    line: u64,
    lines_to_skip: u64,
    has_begun: bool,
}

impl<I: Iterator<Item = Result<Bytes>>> Reader<I> {
    /// Every row must have `width` fields. The chunks of `input` may end anywhere.
    pub fn new(input: I, layout: Layout, width: usize) -> Result<Self> {
        Ok(Self {
            input,
            width,
            buffer: Vec::new(),
            has_all_input: false,
            line: 1,
            lines_to_skip: layout.skipped_lines,
            has_begun: false,
            scanner: Scanner::new(layout)?,
        })
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        while !(self.has_all_input && self.buffer.is_empty()) {
            if self.buffer.len() > MAX_ROW_BYTES {
                return Err(self
                    .fault("the row has no end within 256 MiB; check the terminators and quotes"));
            }
            // Doubling keeps the scans of one long row linear.
            let wanted = (2 * self.buffer.len()).max(BYTE_ORDER_MARK.len());
            while !self.has_all_input && self.buffer.len() < wanted {
                match self.input.next().transpose()? {
                    Some(chunk) => self.buffer.extend_from_slice(&chunk),
                    None => self.has_all_input = true,
                }
            }
            if !std::mem::replace(&mut self.has_begun, true)
                && self.buffer.starts_with(BYTE_ORDER_MARK)
            {
                self.buffer.drain(..BYTE_ORDER_MARK.len());
            }
            self.skip_lines()?;
            if self.lines_to_skip == 0
                && let Some(rows) = self.whole_rows()?
            {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// Whether no further input can change what the scanner found up to `end`.
    fn is_settled(&self, end: usize) -> bool {
        self.has_all_input || end + self.scanner.lookahead() <= self.buffer.len()
    }

    fn skip_lines(&mut self) -> Result<()> {
        let mut start = 0;
        while self.lines_to_skip > 0 && start < self.buffer.len() {
            let found = self.scanner.end_of_line(&self.buffer, start);
            let end = found.unwrap_or(self.buffer.len());
            if !self.is_settled(end) {
                break;
            }
            let line = &self.buffer[start..end];
            if found.is_none() && memchr::memchr2(b'\n', b'\r', line).is_some() {
                return Err(self.fault(
                    "the line to ignore goes on to the end of the file; check LINES TERMINATED BY",
                ));
            }
            if self.scanner.has_unstated_return(line) {
                return Err(self.fault(CRLF));
            }
            self.line += self.scanner.lines_in(line);
            (start, self.lines_to_skip) = (end, self.lines_to_skip - 1);
        }
        self.buffer.drain(..start);
        Ok(())
    }

    /// Takes the rows that are whole. A bad one fails only after those before it were given out.
    fn whole_rows(&mut self) -> Result<Option<Rows>> {
        let builder = |_| BinaryViewBuilder::with_capacity(self.buffer.len() / self.width / 8);
        let mut fields: Vec<_> = (0..self.width).map(builder).collect();
        let (mut lines, mut record, mut value) = (Vec::new(), Record::default(), Vec::new());
        let mut taken = 0;
        while taken < self.buffer.len() {
            let Some((start, first_field)) = self.scanner.find_row(&self.buffer, taken) else {
                taken = if self.has_all_input {
                    self.buffer.len()
                } else {
                    taken
                };
                break;
            };
            (self.scanner).scan(&self.buffer, first_field, self.width, &mut record);
            if !self.is_settled(record.end) {
                break;
            }
            if start > taken {
                self.line += self.scanner.line_breaks_in(&self.buffer[taken..start]);
                taken = start;
            }
            let row = &self.buffer[start..record.end];
            match self.check(&record, row) {
                Err(error) if lines.is_empty() => return Err(error),
                Err(_) => break,
                Ok(()) => {}
            }
            for (column, field) in fields.iter_mut().zip(&record.fields) {
                column.append_option(self.scanner.value(&self.buffer, field, &mut value));
            }
            lines.push(self.line);
            self.line += self.scanner.lines_in(row);
            taken = record.end;
        }
        self.buffer.drain(..taken);
        let fields = fields.iter_mut().map(BinaryViewBuilder::finish).collect();
        Ok((!lines.is_empty()).then_some(Rows { fields, lines }))
    }

    fn check(&self, record: &Record, row: &[u8]) -> Result<()> {
        if self.scanner.has_unstated_return(row) || record.has_return_after_quote {
            return Err(self.fault(CRLF));
        }
        if record.has_open_quote {
            return Err(self
                .fault("a quoted field is not closed; check ENCLOSED BY and LINES TERMINATED BY"));
        }
        // A terminator may follow the last field too.
        let (count, width) = (record.count, self.width);
        if count == width || count == width + 1 && record.ends_with_nothing {
            return Ok(());
        }
        let message = match count == 1 && record.ends_with_nothing {
            true => format!("the line is empty, but a row needs {width} fields"),
            false => format!(
                "expected {width} fields, found {count}; check FIELDS TERMINATED BY, and list each field's column or @variable"
            ),
        };
        Err(self.fault(&message).with_detail(Detail::ValueCount))
    }

    fn fault(&self, what: &str) -> Error {
        Error::new(ErrorKind::Invalid, format!("line {}: {what}", self.line))
    }
}

impl<I: Iterator<Item = Result<Bytes>>> Iterator for Reader<I> {
    type Item = Result<Rows>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_rows().transpose()
    }
}
