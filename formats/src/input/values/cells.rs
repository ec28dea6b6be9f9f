//! A chunk of a text file, split into columns of cells that point into one string.

use std::ops::Range;

use upfuse_storage::Gap;

/// What the file's own syntax says of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::input) enum Kind {
    Null,
    /// A field without quotes: any type, in any notation.
    Bare,
    /// A field in quotes, or text in a sheet. It too may be any type: some programs quote
    /// everything.
    Quoted,
    /// A JSON string: text, or a date or time, for which JSON has no syntax.
    Text,
    /// A number with a decimal point and no grouping.
    Number,
    Boolean,
    /// A JSON array or object.
    Nested,
}

/// Offsets fit 32 bits because chunks and records are limited in size.
#[derive(Clone, Copy, Debug)]
pub(in crate::input) struct Cell {
    start: u32,
    end: u32,
    pub kind: Kind,
    /// Why the row gives no value, if the kind is `Null` for that reason.
    pub gap: Option<Gap>,
}

impl Cell {
    pub const NULL: Self = Self {
        start: 0,
        end: 0,
        kind: Kind::Null,
        gap: None,
    };

    pub const fn gap(gap: Gap) -> Self {
        Self {
            gap: Some(gap),
            ..Self::NULL
        }
    }

    #[inline]
    pub fn new(range: Range<usize>, kind: Kind) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
            kind,
            gap: None,
        }
    }

    /// Adds `value` to the text of a chunk.
    pub fn append(text: &mut String, value: &str, kind: Kind) -> Self {
        text.push_str(value);
        Self::new(text.len() - value.len()..text.len(), kind)
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

#[derive(Clone, Default)]
pub(in crate::input) struct Cells {
    pub text: String,
    pub names: Vec<String>,
    pub columns: Vec<Vec<Cell>>,
    /// For each row, its byte offset in the chunk, or its number in a sheet.
    pub places: Vec<u32>,
}

impl Cells {
    pub fn column(&self, index: usize) -> Values<'_> {
        Values {
            text: &self.text,
            cells: &self.columns[index],
        }
    }
}

/// The cells of one column.
#[derive(Clone, Copy)]
pub(in crate::input) struct Values<'a> {
    pub text: &'a str,
    pub cells: &'a [Cell],
}

impl<'a> Values<'a> {
    #[inline]
    pub fn text(self, cell: Cell) -> &'a str {
        &self.text[cell.range()]
    }

    /// The text of a cell in a column that is not text: trimmed, and `None` if it means NULL.
    #[inline]
    pub fn value(self, cell: Cell) -> Option<&'a str> {
        let text = self.text(cell);
        if let [first, .., last] | [first @ last] = text.as_bytes()
            && first.is_ascii_digit()
            && last.is_ascii_digit()
        {
            return Some(text);
        }
        Some(text.trim()).filter(|text| !super::is_null_word(text))
    }
}
