//! Turns a source's values into cells. The copy, the log and a column's default each write a value
//! in their own way, and all three must end in the same cell.

mod arrays;
mod copied;
mod decimal;
mod default;
mod json;
mod logged;
mod network;
mod temporal;

use upfuse_storage::ColumnType;

pub(super) use self::arrays::{Appendable, cell_to_sql, to_sql};
pub(super) use self::copied::{copied_width, select_expression};
pub(super) use self::default::default_of;
pub(super) use self::temporal::DateTimeParts;
use super::bytes::Malformed;
use super::charset::Charset;
use super::schema::{Column, Definition, Kind, Size};
use crate::source::{
    Block, ColumnBuilder, Fault, Message, Result, SourceColumn, SourceTable, invalid,
};

/// Why a cell is not simply its value. A cell was appended, unless the value is malformed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DecodeIssue {
    Malformed,
    /// No day of the calendar, so the cell is NULL.
    NoDate,
    /// Bytes that are no character became U+FFFD.
    NoText,
    /// A character is not in its usual code, so other bytes give the same cell.
    Alias,
    /// The cell is wrong: the value has a label that we do not know.
    UnknownLabel,
}

impl From<Malformed> for DecodeIssue {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// A mirrored column, with its type on the source.
pub(super) struct Field {
    pub column: Column,
    /// Its position among all of the source's columns.
    pub position: usize,
    pub is_key: bool,
    /// Its character set, if it is in the key and that set has aliases.
    aliasing: Option<Charset>,
}

impl Field {
    pub fn all_of(table: &SourceTable, definition: &Definition) -> Result<Vec<Self>> {
        let field = |(index, mirrored): (usize, &SourceColumn)| {
            let position = definition.position(&mirrored.name)?;
            let mut column = definition.columns[position].clone();
            if column.kind.has_zero_dates() && mirrored.column_type == ColumnType::String {
                column.kind = Kind::Printed(Box::new(column.kind));
            }
            let is_key = table.key.contains(&index);
            Some(Self {
                aliasing: match column.kind {
                    Kind::Text { charset, .. } if is_key && charset.has_aliases() => Some(charset),
                    _ => None,
                },
                column,
                position,
                is_key,
            })
        };
        let fields: Option<_> = table.columns.iter().enumerate().map(field).collect();
        let name = &table.name;
        fields.ok_or_else(|| invalid(format!("the stored definition of table {name} is damaged")))
    }

    #[inline]
    pub fn refuse_alias(&self, bytes: &[u8], table: &str) -> Result<(), Fault> {
        match self.aliasing {
            Some(charset) if !bytes.is_ascii() && charset.has_alias_in(bytes) => {
                self.tolerate(DecodeIssue::Alias, table)
            }
            _ => Ok(()),
        }
    }

    /// Blocks the table for an issue that the mirror cannot tolerate. In a key, two values would become one.
    #[cold]
    pub fn tolerate(&self, issue: DecodeIssue, table: &str) -> Result<(), Fault> {
        let path = format!("{table}.{}", self.column.name);
        let mut fix =
            Message::from("correct the row on the source, or ").then(Message::exclude(table));
        let what = match issue {
            DecodeIssue::NoDate | DecodeIssue::NoText if !self.is_key => return Ok(()),
            DecodeIssue::NoDate => {
                fix = Message::option("as_text", &path);
                "is in the key and holds a zero or invalid date"
            }
            DecodeIssue::NoText => {
                "is in the key and holds bytes that are not in its character set"
            }
            DecodeIssue::Alias => {
                "is in the key and holds a character in the rarer of two codes, which are the same \
                 in Unicode"
            }
            DecodeIssue::Malformed | DecodeIssue::UnknownLabel => {
                "holds a value that upfuse cannot read"
            }
        };
        Err(Fault::Block(Block {
            table: table.into(),
            what: format!("column {path} {what}"),
            fix,
            needs_resync: false,
        }))
    }
}

/// Where one value goes.
pub(super) struct Cell<'a> {
    pub out: &'a mut ColumnBuilder,
    /// Room to build a text in, kept from one value to the next.
    pub scratch: &'a mut Vec<u8>,
}

impl Cell<'_> {
    #[inline]
    fn integer(self, value: i64) -> Result<(), DecodeIssue> {
        self.out.append_integer(value);
        Ok(())
    }

    #[inline]
    fn float(self, bytes: &[u8]) -> Result<(), DecodeIssue> {
        self.out.append_float(match bytes.try_into() {
            Ok(single) => f32::from_le_bytes(single).into(),
            Err(_) => f64::from_le_bytes(bytes.try_into().map_err(|_| Malformed)?),
        });
        Ok(())
    }

    #[inline]
    fn bytes(self, value: &[u8]) -> Result<(), DecodeIssue> {
        self.out.append_bytes(value);
        Ok(())
    }

    /// Appends what `write` builds.
    fn build(
        self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Malformed>,
    ) -> Result<(), DecodeIssue> {
        self.scratch.clear();
        write(self.scratch)?;
        self.out.append_bytes(self.scratch);
        Ok(())
    }

    #[inline]
    fn text(self, bytes: &[u8], charset: Charset, size: Size) -> Result<(), DecodeIssue> {
        let (mut text, is_valid) = charset.decode(bytes, self.scratch);
        while let (Size::Fixed(_), [rest @ .., b' ']) = (size, text) {
            text = rest;
        }
        self.out.append_bytes(text);
        if is_valid {
            Ok(())
        } else {
            Err(DecodeIssue::NoText)
        }
    }

    /// The log leaves out the zeros that fill a BINARY.
    #[inline]
    fn binary(self, bytes: &[u8], size: Size) -> Result<(), DecodeIssue> {
        match size {
            Size::Fixed(length) if (bytes.len() as u64) < length => self.build(|padded| {
                padded.extend_from_slice(bytes);
                padded.resize(length.min(255) as usize, 0);
                Ok(())
            }),
            _ => self.bytes(bytes),
        }
    }

    /// Days or microseconds since 1970.
    #[inline]
    fn date_or_null(self, value: Option<i64>) -> Result<(), DecodeIssue> {
        match value {
            Some(value) => self.integer(value),
            None => {
                self.out.append_null();
                Err(DecodeIssue::NoDate)
            }
        }
    }

    fn printed(self, datetime: DateTimeParts, kind: &Kind) -> Result<(), DecodeIssue> {
        let digits = match *kind {
            Kind::DateTime(digits) | Kind::Timestamp(digits) => Some(digits),
            _ => None,
        };
        self.build(|text| datetime.write(digits, text))
    }

    /// An ENUM by its number from 1, or a SET by its bits.
    fn labels(
        self,
        value: u64,
        labels: &[Option<String>],
        is_set: bool,
    ) -> Result<(), DecodeIssue> {
        let mut outcome = Ok(());
        let mut label = |index: u64| {
            let known = labels.get(index as usize).and_then(Option::as_deref);
            known.map(str::as_bytes).unwrap_or_else(|| {
                outcome = Err(DecodeIssue::UnknownLabel);
                &[]
            })
        };
        match value {
            0 => self.bytes(&[])?,
            _ if !is_set => self.bytes(label(value - 1))?,
            _ => self.build(|text| {
                for bit in (0..64).filter(|bit| value >> bit & 1 == 1) {
                    if !text.is_empty() {
                        text.push(b',');
                    }
                    text.extend_from_slice(label(bit));
                }
                Ok(())
            })?,
        }
        outcome
    }
}

/// An integer of one to eight little-endian bytes.
#[inline]
fn integer(bytes: &[u8], is_unsigned: bool) -> i64 {
    let bits = super::bytes::little_endian(bytes) as i64;
    let unused = 64u32.saturating_sub(8 * bytes.len() as u32) % 64;
    if is_unsigned {
        bits
    } else {
        bits << unused >> unused
    }
}

/// `write!` for a vector, which cannot fail.
fn put(text: &mut Vec<u8>, arguments: std::fmt::Arguments) {
    std::io::Write::write_fmt(text, arguments).ok();
}
