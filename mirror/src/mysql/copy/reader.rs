//! Reads ranges of rows inside a snapshot, straight from packets into columns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use upfuse_storage::util::lock;

use super::TABLE_CHANGED;
use super::keys::SortedKey;
use super::watchdog::DdlWatchdog;
use crate::mysql::bytes::{Bytes, Malformed, has_bit};
use crate::mysql::client::{Client, Failure, LOCK_WAIT_TIMEOUT, NO_SUCH_DATABASE, NO_SUCH_TABLE};
use crate::mysql::log::DdlTracker;
use crate::mysql::schema::Definition;
use crate::mysql::server::{Server, identity, log_end, status_statement};
use crate::mysql::values::{Cell, Field, copied_width, select_expression};
use crate::source::{Fault, KeyRange, RangeReader, Result, RowsBuilder, SourceTable};

pub(super) const START_READING: &str =
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SAVEPOINT between_ranges";
/// Lets DDL at the tables that were read, and keeps the snapshot.
pub(super) const RELEASE_TABLES: &str =
    "ROLLBACK TO SAVEPOINT between_ranges; SET wait_timeout = 604800";
/// A reader that is cut off cannot be ended for DDL, so the server must end it while it has a
/// table.
const LIMIT_HOLD: &str = "SET wait_timeout = @@net_write_timeout";
const BATCH_BYTES: usize = 2 << 20;
const ROWS_PER_SIZE_CHECK: usize = 256;
/// The server sends nothing while it passes over deleted rows.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Reader {
    pub server: Arc<Server>,
    pub client: Client,
    /// Of its connection.
    pub id: u64,
    pub uses_gtids: bool,
    pub tracker: Arc<Mutex<DdlTracker>>,
    pub watchdog: DdlWatchdog,
}

impl Reader {
    /// A connection to the server of this identity, and its id.
    pub fn connect(server: &Server, expected: &str) -> Result<(Client, u64)> {
        let mut client = server.connect()?;
        if identity(&mut client)? != expected {
            let message = "the source's address leads to more than one server";
            return Err(Fault::Unreachable(message.into()));
        }
        let id = client.query(
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT CONNECTION_ID()",
        )?;
        Ok((client, id.text(0, 0).parse().map_err(|_| Malformed)?))
    }

    /// Once we hold the table no DDL can change it, so any that did is in the log by now.
    fn hold(&mut self, table: &str) -> Result<bool, Failure> {
        let (path, status) = (
            self.server.path(table),
            status_statement(self.client.version),
        );
        let status = self.client.query(&format!(
            "{LIMIT_HOLD}; SELECT 1 FROM {path} LIMIT 0; {status}"
        ))?;
        let order = log_end(&status, self.uses_gtids)?.order();
        let mut tracker = lock(&self.tracker);
        Ok(!tracker.has_changed(table, order)?)
    }

    /// Returns whether the table was still the snapshot's.
    fn copy(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<bool, Failure> {
        if !self.hold(&table.name)? {
            return Ok(false);
        }
        let definition = Definition::of(table)?;
        let fields = Field::all_of(table, &definition)?;
        let columns = fields.iter().map(|field| select_expression(&field.column));
        let columns = columns.collect::<Vec<_>>().join(", ");
        let rows = SortedKey::of(&self.server, &table.name, &definition).rows_in(range)?;
        let timeout = std::mem::replace(&mut self.client.packets.timeout, READ_TIMEOUT);
        let codes = self
            .client
            .start_rows(&format!("SELECT {columns} FROM {rows}"))?;
        if codes.len() != fields.len() {
            return Err(Malformed.into());
        }
        let mut decoder = Decoder {
            table: &table.name,
            fields: codes.into_iter().map(copied_width).zip(fields).collect(),
            rows: RowsBuilder::new(&table.columns).map_err(Fault::from)?,
            scratch: Vec::new(),
        };
        let (mut count, mut unchecked_bytes) = (0, 0);
        while let Some(row) = self.client.next_row()? {
            decoder.append(row)?;
            (count, unchecked_bytes) = (count + 1, unchecked_bytes + row.len());
            if count % ROWS_PER_SIZE_CHECK == 0 || unchecked_bytes > BATCH_BYTES / 8 {
                unchecked_bytes = 0;
                if decoder.rows.bytes() >= BATCH_BYTES {
                    sink(decoder.finish()?)?;
                    count = 0;
                }
            }
        }
        self.client.packets.timeout = timeout;
        self.client.query(RELEASE_TABLES)?;
        if count > 0 {
            sink(decoder.finish()?)?;
        }
        Ok(true)
    }
}

impl RangeReader for Reader {
    fn read(
        &mut self,
        table: &SourceTable,
        range: &KeyRange,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.watchdog.enter(self.id, &table.name);
        let outcome = self.copy(table, range, sink);
        let was_ended = self.watchdog.leave(self.id);
        let changed = [
            NO_SUCH_TABLE,
            NO_SUCH_DATABASE,
            TABLE_CHANGED,
            LOCK_WAIT_TIMEOUT,
        ];
        let reason = match outcome {
            Err(Failure::Broken(fatal @ Fault::Fatal(_))) => return Err(fatal),
            _ if was_ended => "the copy gave way to a statement that waited for it",
            Ok(true) => return Ok(()),
            Err(failure) if !failure.is_any_of(&changed) => return Err(failure.into()),
            _ => "its definition changed during the copy",
        };
        // The reader may be kept for a while, and must not keep the table.
        self.client.packets.close();
        Err(Fault::CopyAgain {
            table: table.name.clone(),
            reason: reason.into(),
        })
    }
}

struct Decoder<'a> {
    table: &'a str,
    /// Each with the width of its values.
    fields: Vec<(usize, Field)>,
    rows: RowsBuilder,
    scratch: Vec<u8>,
}

impl Decoder<'_> {
    #[inline]
    fn append(&mut self, row: &[u8]) -> Result<()> {
        // The first two bits are unused.
        let mut row = Bytes(row);
        let nulls = row.take((self.fields.len() + 2).div_ceil(8))?;
        let columns = self.fields.iter().zip(&mut self.rows.columns);
        for (index, ((width, field), out)) in columns.enumerate() {
            let bytes = match width {
                _ if has_bit(nulls, index + 2) => {
                    out.append_null();
                    continue;
                }
                0 => row.string()?,
                _ => row.take(*width)?,
            };
            let scratch = &mut self.scratch;
            field.refuse_alias(bytes, self.table)?;
            if let Err(issue) = (Cell { out, scratch }).copied(&field.column.kind, bytes) {
                field.tolerate(issue, self.table)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        Ok(self.rows.finish()?)
    }
}
