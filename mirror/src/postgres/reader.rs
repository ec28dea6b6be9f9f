//! Reads ranges of tables inside a snapshot.
//!
//! A snapshot does not protect against DDL: a table that was rewritten since reads as empty, and a
//! name may lead to another table. So each read locks its table and checks that it is the one
//! that the snapshot saw. It holds the lock no longer than it reads.

use std::sync::Arc;

use arrow::array::RecordBatch;
use postgres_protocol::IsNull;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::message::frontend;

use super::codec::Codec;
use super::connection::Connection;
use super::cursor::Cursor;
use super::layout::{Layout, unrepresentable};
use super::split::{condition, rows_of};
use super::watchdog::DdlWatchdog;
use super::{Server, copy_again, malformed};
use crate::source::{
    Block, Fault, KeyRange, Message, RangeReader, Result, RowsBuilder, SourceTable,
};

pub(super) const BATCH_BYTES: usize = 2 << 20;
const CHANGED: &str = "it was altered, truncated or replaced during its copy";

pub(super) struct Reader {
    server: Arc<Server>,
    pub connection: Connection,
    /// Not needed for reads that are short.
    watchdog: Option<Arc<DdlWatchdog>>,
    /// Of the columns last asked for.
    codecs: Vec<Codec>,
}

impl Reader {
    pub fn new(
        server: &Arc<Server>,
        connection: Connection,
        watchdog: Option<Arc<DdlWatchdog>>,
    ) -> Self {
        if let Some(watchdog) = &watchdog {
            watchdog.add(connection.process);
        }
        Self {
            server: server.clone(),
            connection,
            watchdog,
            codecs: Vec::new(),
        }
    }

    /// Asks for the rows of `table` for which `condition` holds.
    pub fn ask(&mut self, table: &SourceTable, layout: &Layout, condition: &str) -> Result<()> {
        let rows = rows_of(&self.server, table, layout);
        self.check_files(table, layout, &format!("SELECT FROM {rows} LIMIT 0;"))?;
        let names: Vec<_>;
        (names, self.codecs) = (layout.mirrored())
            .map(|(column, codec)| (escape_identifier(&column.name), codec))
            .unzip();
        let sql = format!("SELECT {} FROM {rows} WHERE {condition}", names.join(", "));
        let formats = self.codecs.iter().map(|codec| codec.copies_binary().into());
        self.connection.send(|out| {
            frontend::parse("", &sql, [], out)?;
            let no_value = |(), _: &mut _| Ok(IsNull::Yes);
            frontend::bind("", "", [], [], no_value, formats, out)
                .map_err(|_| std::io::ErrorKind::InvalidInput)?;
            frontend::describe(b'P', "", out)?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })?;
        while self.connection.next_message()? != b'T' {}
        match has_columns(self.connection.messages.body(), layout)? {
            true => Ok(()),
            false => Err(copy_again(&table.name, CHANGED)),
        }
    }

    /// Waits for the next row. False at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            match self.connection.next_message()? {
                b'D' => return Ok(true),
                b'Z' => return Ok(false),
                _ => {}
            }
        }
    }

    /// Appends the current row, and gives about how much memory it takes.
    #[inline]
    pub fn append(&self, table: &SourceTable, out: &mut RowsBuilder) -> Result<usize> {
        let row = self.connection.messages.body();
        let mut cursor = Cursor(row);
        if usize::from(cursor.u16()?) != out.columns.len() {
            return Err(malformed("row"));
        }
        let checks_text = self.connection.is_text_unchecked;
        for (position, (codec, column)) in self.codecs.iter().zip(&mut out.columns).enumerate() {
            let appended = match cursor.value()? {
                None => {
                    column.append_null();
                    continue;
                }
                Some(value) if checks_text && codec.is_bad_text(value) => None,
                Some(value) => codec.append_copied(value, column),
            };
            appended.ok_or_else(|| unrepresentable(table, position, *codec))?;
        }
        Ok(row.len() + self.codecs.len() * 8)
    }

    /// What a fault of this reader means for `table`.
    pub fn explain(&self, table: &str, fault: Fault) -> Fault {
        let connection = &self.connection;
        match fault {
            Fault::Unreachable(_)
                if self
                    .watchdog
                    .iter()
                    .any(|it| it.has_ended(connection.process)) =>
            {
                copy_again(table, "its copy gave way to DDL that waited for it")
            }
            _ if connection.failed_with(&["3F000", "42P01", "42703"]) => copy_again(table, CHANGED),
            _ if connection.failed_with(&["22021", "22P05"]) => Fault::Block(Block {
                table: table.into(),
                what: format!("table {table} holds text that has no form in UTF-8"),
                fix: Message::from("correct that value, or use ").then(Message::exclude(table)),
                needs_resync: false,
            }),
            Fault::Fatal(error) if connection.failed_with(&[""]) => {
                error.at(format!("cannot copy table {table}")).into()
            }
            fault => fault,
        }
    }

    fn read_range(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let layout = Layout::of(table)?;
        self.ask(table, &layout, &condition(&layout, range)?)?;
        let (mut builder, mut bytes) = (RowsBuilder::new(&table.columns)?, 0);
        while self.advance()? {
            bytes += self.append(table, &mut builder)?;
            if bytes >= BATCH_BYTES {
                sink(builder.finish()?)?;
                bytes = 0;
            }
        }
        // The lock does not keep partitions from being attached or detached.
        if layout.is_partitioned {
            self.check_files(table, &layout, "")?;
        }
        self.connection.query("ROLLBACK TO unlocked")?;
        match bytes {
            0 => Ok(()),
            _ => sink(builder.finish()?),
        }
    }

    /// These functions give the present state, not the snapshot's. A partition that is newer than
    /// the snapshot has no rows in it.
    fn check_files(&mut self, table: &SourceTable, layout: &Layout, first: &str) -> Result<()> {
        let path = escape_literal(&self.server.path(&table.name));
        let parts = match layout.is_partitioned {
            true => format!(
                "SELECT relid::oid FROM pg_partition_tree({path})
                 WHERE isleaf AND EXISTS (SELECT FROM pg_class WHERE oid = relid)"
            ),
            false => format!("SELECT {path}::regclass::oid"),
        };
        let rows = self.connection.query(&format!(
            "{first} SELECT id, pg_relation_filenode(id) FROM ({parts}) parts (id) ORDER BY id"
        ))?;
        let found = rows.iter().map(|row| (row.get(0).ok(), row.get(1).ok()));
        let expected = layout.parts.iter();
        match found.eq(expected.map(|(&id, part)| (Some(id), Some(part.file)))) {
            true => Ok(()),
            false => Err(copy_again(&table.name, CHANGED)),
        }
    }
}

impl RangeReader for Reader {
    fn read(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let outcome = self.read_range(table, range, sink);
        outcome.map_err(|fault| self.explain(&table.name, fault))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.remove(self.connection.process);
        }
    }
}

/// Whether the names in the query still led to the snapshot's columns.
fn has_columns(description: &[u8], layout: &Layout) -> Result<bool> {
    let mut cursor = Cursor(description);
    cursor.u16()?;
    for (column, _) in layout.mirrored() {
        cursor.text()?;
        let found = (cursor.u32()?, cursor.u16()? as i16, cursor.u32()?);
        if found != (layout.id, column.number, column.base_id) {
            return Ok(false);
        }
        let _size_modifier_and_format = cursor.take(8)?;
    }
    Ok(true)
}
