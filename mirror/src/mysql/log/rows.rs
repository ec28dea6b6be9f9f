//! Decodes row events straight into the mirror's columns.

use std::sync::Arc;

use super::event::Event;
use super::stream::inflate;
use super::table_map::{Layout, TABLE_ID_BYTES};
use crate::mysql::bytes::{Bytes, Malformed, has_bit};
use crate::mysql::catalog::Followed;
use crate::mysql::values::{Cell, DecodeIssue, Field, default_of};
use crate::source::{Changes, Result, RowKind, SourceTable, TableChanges};

const ENDS_STATEMENT: u64 = 1;
const NO_FOREIGN_KEY_CHECKS: u64 = 2;
/// From 9.6 on, MySQL carries out foreign-key actions above InnoDB, and logs their rows.
const ACTIONS_ARE_LOGGED: u64 = 0x10;
const PARTIAL_JSON_UPDATE: u8 = 39;

/// Why the table must be copied again, if it must.
type Invalidation = Option<&'static str>;

pub(super) struct RowsEvent<'a> {
    pub table_id: u64,
    /// Of each row, or of the first of each pair.
    pub kind: RowKind,
    /// Whether foreign keys acted on these changes without that being logged.
    pub cascades: bool,
    pub ends_statement: bool,
    code: u8,
    width: usize,
    /// Which columns the rows have, and which the second of each pair.
    present: &'a [u8],
    present_after: &'a [u8],
    rows: &'a [u8],
}

impl<'a> RowsEvent<'a> {
    /// `None` for any other kind of event.
    pub fn read(event: &'a Event) -> Result<Option<Self>, Malformed> {
        let code = event.code();
        let kind = match code {
            23 | 30 | 166 | 169 => RowKind::Insert,
            24 | 31 | 167 | 170 | PARTIAL_JSON_UPDATE => RowKind::Before,
            25 | 32 | 168 | 171 => RowKind::Delete,
            _ => return Ok(None),
        };
        let mut body = Bytes(event.body());
        let (table_id, flags) = (body.integer(TABLE_ID_BYTES)?, body.integer(2)?);
        if matches!(code, 30..=39 | 169..) {
            let extra = body.integer(2)?.checked_sub(2).ok_or(Malformed)?;
            body.take(extra as usize)?;
        }
        let width = body.packed()? as usize;
        let present = body.take(width.div_ceil(8))?;
        Ok(Some(Self {
            table_id,
            kind,
            cascades: flags & (NO_FOREIGN_KEY_CHECKS | ACTIONS_ARE_LOGGED) == 0,
            ends_statement: flags & ENDS_STATEMENT != 0,
            code,
            width,
            present,
            present_after: body.take(if kind == RowKind::Before {
                present.len()
            } else {
                0
            })?,
            rows: body.0,
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// Room that is kept from one event to the next.
#[derive(Default)]
pub(super) struct Buffers {
    text: Vec<u8>,
    rows: Vec<u8>,
    value: Vec<u8>,
}

/// Reads the rows of one table.
pub(super) struct Decoder {
    table: Arc<SourceTable>,
    fields: Vec<Field>,
    /// For each logged column, also its position in `fields` if it is mirrored.
    columns: Vec<(Layout, Option<usize>)>,
}

/// One of the two halves of an event's rows.
#[derive(Clone, Copy)]
struct Image<'a> {
    kind: RowKind,
    present: &'a [u8],
    count: usize,
}

impl Decoder {
    pub fn new(followed: &Followed, layouts: Vec<Layout>) -> Result<Self> {
        let fields = Field::all_of(&followed.table, &followed.definition)?;
        let mut columns: Vec<_> = layouts.into_iter().map(|layout| (layout, None)).collect();
        for (index, field) in fields.iter().enumerate() {
            columns.get_mut(field.position).ok_or(Malformed)?.1 = Some(index);
        }
        Ok(Self {
            table: followed.table.clone(),
            fields,
            columns,
        })
    }

    pub fn table(&self) -> &Arc<SourceTable> {
        &self.table
    }

    /// Whether the event is an update that leaves out some of the new row.
    pub fn lacks_new_values(&self, event: &RowsEvent) -> bool {
        let is_absent = |field: &Field| !has_bit(event.present_after, field.position);
        event.kind == RowKind::Before && self.fields.iter().any(is_absent)
    }

    pub fn decode(
        &self,
        event: &RowsEvent,
        changes: &mut Changes,
        buffers: &mut Buffers,
    ) -> Result<Invalidation> {
        if event.code == PARTIAL_JSON_UPDATE {
            return Ok(Some(
                "a client logged part of a JSON value (binlog_row_value_options)",
            ));
        }
        if event.width != self.columns.len() {
            return Err(Malformed.into());
        }
        let image = |kind, present| Image {
            kind,
            present,
            count: (0..event.width).filter(|&at| has_bit(present, at)).count(),
        };
        let both = [
            image(event.kind, event.present),
            image(RowKind::After, event.present_after),
        ];
        let images = &both[..if event.kind == RowKind::Before { 2 } else { 1 }];
        if both[0].count == 0 || !images.iter().all(|&image| self.can_complete(image)) {
            return Ok(Some(
                "a client logged too few of its columns (binlog_row_image)",
            ));
        }
        let mut rows = Bytes(event.rows);
        if event.code >= 166 {
            inflate(event.rows, &mut buffers.rows)?;
            rows = Bytes(&buffers.rows);
        }
        let (mut invalidation, text, value) = (None, &mut buffers.text, &mut buffers.value);
        while !rows.0.is_empty() {
            for &image in images {
                changes.push(&self.table, image.kind, event.cascades, |out| {
                    self.row(image, &mut rows, out, (text, value), &mut invalidation)
                })?;
            }
        }
        Ok(invalidation)
    }

    /// Whether the mirror can know or do without the columns that such rows lack.
    fn can_complete(&self, image: Image) -> bool {
        let is_absent = |field: &&Field| !has_bit(image.present, field.position);
        self.fields
            .iter()
            .filter(is_absent)
            .all(|field| match image.kind {
                RowKind::Insert => default_of(&field.column).is_some() && !field.is_key,
                RowKind::After => !field.column.is_generated,
                RowKind::Before | RowKind::Delete => !field.is_key && !self.table.key.is_empty(),
            })
    }

    #[inline]
    fn row(
        &self,
        image: Image,
        row: &mut Bytes,
        out: &mut TableChanges,
        (scratch, plain): (&mut Vec<u8>, &mut Vec<u8>),
        invalidation: &mut Invalidation,
    ) -> Result<()> {
        let nulls = row.take(image.count.div_ceil(8))?;
        let mut seen = 0;
        for (position, &(layout, index)) in self.columns.iter().enumerate() {
            if image.count < self.columns.len() && !has_bit(image.present, position) {
                if let Some(index) = index {
                    self.absent(image.kind, index, out, scratch)?;
                }
                continue;
            }
            let value = match has_bit(nulls, seen) {
                true => None,
                false => Some(layout.take(row)?),
            };
            seen += 1;
            let Some(index) = index else { continue };
            let (field, out) = (&self.fields[index], &mut out.rows.columns[index]);
            let bytes = match value {
                None => {
                    out.append_null();
                    continue;
                }
                Some([0, stored @ ..]) if layout.is_compressed => stored,
                Some(packed @ [_, ..]) if layout.is_compressed => {
                    inflate(packed, plain)?;
                    &plain[..]
                }
                Some(bytes) => bytes,
            };
            field.refuse_alias(bytes, &self.table.name)?;
            match (Cell { out, scratch }).logged(&field.column.kind, bytes) {
                Ok(()) => {}
                Err(DecodeIssue::UnknownLabel) => {
                    *invalidation = Some("a row has a label that was not known")
                }
                Err(issue) => field.tolerate(issue, &self.table.name)?,
            }
        }
        Ok(())
    }

    fn absent(
        &self,
        kind: RowKind,
        index: usize,
        out: &mut TableChanges,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        match kind {
            RowKind::After => out.append_unchanged(index),
            RowKind::Before | RowKind::Delete => out.append_unknown(index),
            RowKind::Insert => {
                let out = &mut out.rows.columns[index];
                (Cell { out, scratch }.default(&self.fields[index].column)).ok_or(Malformed)?;
            }
        }
        Ok(())
    }
}
