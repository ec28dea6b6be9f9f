//! The messages of `pgoutput`, version 1, and their rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::cursor::Cursor;
use super::layout::{Layout, unrepresentable};
use super::malformed;
use crate::source::{Changes, Result, RowKind, SourceTable, TableChanges};

/// What a stream puts before each message: a tag, two positions and a clock.
pub(super) const STREAM_HEADER_BYTES: usize = 25;

/// Opens a transaction, and tells it from any other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Begin {
    /// Where its commit starts in the log.
    pub commit: u64,
    pub time: u64,
    pub id: u32,
}

/// Describes a table or partition as of the row that follows. It does not number the columns.
#[derive(Clone, Debug)]
pub(super) struct Relation {
    pub id: u32,
    /// Whether old rows are logged whole.
    pub is_full: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug)]
pub(super) struct RelationColumn {
    pub name: String,
    pub is_identity: bool,
    pub type_id: u32,
    pub modifier: i32,
}

/// One insert, update or delete. It is reused, and points into the message it was read from.
#[derive(Default)]
pub(super) struct RowChange {
    old: Vec<Cell>,
    new: Vec<Cell>,
    /// Whether `old` has more than the key.
    is_full: bool,
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    /// A large value that is stored apart, and that an update left alone.
    Unchanged,
    Text(usize, usize),
}

/// How one relation's rows become rows of a mirrored table.
pub(super) struct Decoder {
    table: Arc<SourceTable>,
    width: usize,
    /// One for each mirrored column.
    fields: Vec<Field>,
    /// The cells of enums, with their column numbers.
    enums: Vec<(usize, i16)>,
    /// Whether the server may send text that is not UTF-8.
    checks_text: bool,
}

struct Field {
    cell: usize,
    codec: Codec,
    /// Whether it is needed to find the old row.
    identifies: bool,
}

impl Begin {
    pub fn read(mut cursor: Cursor) -> Result<Self> {
        Ok(Self {
            commit: cursor.u64()?,
            time: cursor.u64()?,
            id: cursor.u32()?,
        })
    }
}

impl Relation {
    pub fn read(mut cursor: Cursor) -> Result<Self> {
        let id = cursor.u32()?;
        let (_schema, _name) = (cursor.text()?, cursor.text()?);
        let is_full = cursor.u8()? == b'f';
        let count = cursor.u16()?;
        let column = |_| {
            Ok(RelationColumn {
                is_identity: cursor.u8()? & 1 == 1,
                name: cursor.text()?,
                type_id: cursor.u32()?,
                modifier: cursor.u32()? as i32,
            })
        };
        let columns = (0..count).map(column).collect::<Result<_>>()?;
        Ok(Self {
            id,
            is_full,
            columns,
        })
    }
}

impl RowChange {
    /// Reads what follows the relation's id.
    pub fn read(&mut self, body: &[u8]) -> Result<()> {
        self.old.clear();
        self.new.clear();
        self.is_full = body.first() == Some(&b'O');
        let mut cursor = Cursor(body);
        while !cursor.0.is_empty() {
            let cells = match cursor.u8()? {
                b'K' | b'O' => &mut self.old,
                b'N' => &mut self.new,
                _ => return Err(malformed("row")),
            };
            for _ in 0..cursor.u16()? {
                cells.push(match cursor.u8()? {
                    b'n' => Cell::Null,
                    b'u' => Cell::Unchanged,
                    b't' => {
                        let length = cursor.u32()? as usize;
                        let start = body.len() - cursor.0.len();
                        Cell::Text(start, start + cursor.take(length)?.len())
                    }
                    _ => return Err(malformed("row")),
                });
            }
        }
        Ok(())
    }
}

impl Cell {
    #[inline]
    fn text(self, body: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Text(start, end) => body.get(start..end),
            _ => None,
        }
    }
}

impl Decoder {
    /// `numbers` are those of the relation's columns. `None` if it lacks a mirrored column.
    pub fn new(
        table: &Arc<SourceTable>,
        layout: &Layout,
        numbers: &[i16],
        checks_text: bool,
    ) -> Option<Self> {
        let (mut fields, mut enums) = (Vec::new(), Vec::new());
        for (column, codec) in layout.mirrored() {
            let cell = numbers.iter().position(|&number| number == column.number)?;
            fields.push(Field {
                cell,
                codec,
                identifies: layout.key.is_empty() || layout.key.contains(&column.number),
            });
            enums.extend(column.labels.is_some().then_some((cell, column.number)));
        }
        (fields.len() == table.columns.len()).then(|| Self {
            table: table.clone(),
            width: numbers.len(),
            fields,
            enums,
            checks_text,
        })
    }

    /// The enum values in the new row, with their column numbers.
    pub fn labels<'a>(
        &'a self,
        change: &'a RowChange,
        body: &'a [u8],
    ) -> impl Iterator<Item = (i16, &'a [u8])> {
        let label =
            |&(cell, number): &(usize, i16)| Some((number, change.new.get(cell)?.text(body)?));
        self.enums.iter().filter_map(label)
    }

    /// Adds the change that a message with this tag made.
    pub fn push(&self, tag: u8, row: &RowChange, body: &[u8], changes: &mut Changes) -> Result<()> {
        let (old, new) = (row.old.len() == self.width, row.new.len() == self.width);
        let has_key = !self.table.key.is_empty();
        let finds_old = old && (has_key || row.is_full);
        let mut push = |kind| {
            changes.push(&self.table, kind, false, |out| match kind {
                RowKind::Delete | RowKind::Before => self.append_old(row, body, out),
                RowKind::Insert | RowKind::After => self.append_new(row, body, out),
            })
        };
        match tag {
            b'I' if new => push(RowKind::Insert),
            b'D' if finds_old => push(RowKind::Delete),
            b'U' if new && has_key && (!old || self.keeps_key(row, body)) => push(RowKind::After),
            b'U' if new && finds_old => push(RowKind::Before).and_then(|()| push(RowKind::After)),
            _ => Err(malformed("row")),
        }
    }

    fn keeps_key(&self, row: &RowChange, body: &[u8]) -> bool {
        let mut key = self.fields.iter().filter(|field| field.identifies);
        key.all(|field| match row.new[field.cell] {
            Cell::Unchanged => true,
            new => new.text(body) == row.old[field.cell].text(body),
        })
    }

    fn append_old(&self, row: &RowChange, body: &[u8], out: &mut TableChanges) -> Result<()> {
        for (column, field) in self.fields.iter().enumerate() {
            match row.old[field.cell] {
                _ if !field.identifies => out.append_unknown(column),
                Cell::Unchanged => return Err(malformed("old row")),
                cell => self.append(column, field, cell.text(body), out)?,
            }
        }
        Ok(())
    }

    fn append_new(&self, row: &RowChange, body: &[u8], out: &mut TableChanges) -> Result<()> {
        for (column, field) in self.fields.iter().enumerate() {
            match row.new[field.cell] {
                Cell::Unchanged => match row.old.get(field.cell).and_then(|old| old.text(body)) {
                    None if field.identifies => return Err(malformed("key")),
                    None => out.append_unchanged(column),
                    old => self.append(column, field, old, out)?,
                },
                cell => self.append(column, field, cell.text(body), out)?,
            }
        }
        Ok(())
    }

    #[inline]
    fn append(
        &self,
        column: usize,
        field: &Field,
        text: Option<&[u8]>,
        out: &mut TableChanges,
    ) -> Result<()> {
        let builder = &mut out.rows.columns[column];
        let Some(text) = text else {
            builder.append_null();
            return Ok(());
        };
        let appended = match self.checks_text && field.codec.is_bad_text(text) {
            true => None,
            false => field.codec.append_text(text, builder),
        };
        appended.ok_or_else(|| unrepresentable(&self.table, column, field.codec))
    }
}

#[cfg(test)]
mod tests {
    use upfuse_storage::testing::seeds;

    use super::super::layout::Column;
    use super::*;

    #[test]
    fn a_damaged_message_never_panics() {
        let decimal = Codec::Decimal {
            precision: 5,
            scale: 2,
        };
        let cells = [
            (Codec::Int64, "-12"),
            (Codec::Timestamp, "2020-01-02 03:04:05.6+00"),
            (decimal, "-1.50"),
            (Codec::Bytes, "\\x00ff"),
        ];
        let (mut layout, mut tuple) = (Layout::default(), vec![0, cells.len() as u8]);
        for (number, (codec, text)) in (1..).zip(cells) {
            layout.columns.push(Column {
                number,
                codec: Some(codec),
                ..Column::default()
            });
            tuple.extend([b't', 0, 0, 0, text.len() as u8]);
            tuple.extend(text.bytes());
        }
        let table = Arc::new(layout.to_table("t"));
        let decoder = Decoder::new(&table, &layout, &[1, 2, 3, 4], true).unwrap();
        let decode = |body: &[u8]| {
            let _ = Relation::read(Cursor(body));
            let mut row = RowChange::default();
            row.read(body)?;
            decoder.push(b'U', &row, body, &mut Changes::default())
        };
        let update = [&b"O"[..], &tuple, b"N", &tuple].concat();
        decode(&update).unwrap();
        for seed in seeds(1..2) {
            println!("seed {seed}");
            let mut random = fastrand::Rng::with_seed(seed);
            for length in 0..update.len() {
                assert!(decode(&update[..length]).is_err());
                for _ in 0..50 {
                    let mut damaged = update.clone();
                    damaged[length] = random.u8(..);
                    let _ = decode(&damaged);
                }
            }
        }
    }
}
