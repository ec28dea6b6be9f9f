//! Reads ranges and partitions of tables inside a snapshot.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use upfuse_storage::Error;
use upfuse_storage::util::lock;

use super::TABLE_CHANGED;
use super::keys::SortedKey;
use super::rows::{Sink, read_rows};
use super::watchdog::DdlWatchdog;
use super::window::Overlay;
use crate::mysql::bytes::Malformed;
use crate::mysql::client::{
    Client, Failure, LOCK_WAIT_TIMEOUT, NO_SUCH_DATABASE, NO_SUCH_TABLE, quoted,
};
use crate::mysql::log::DdlTracker;
use crate::mysql::schema::Definition;
use crate::mysql::server::{Server, log_end, status_statement};
use crate::source::{Fault, KeyRange, RangeReader, Region, Result, SourceTable};

pub(super) const START_READING: &str =
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SAVEPOINT between_ranges";
/// Lets DDL at the tables that were read, and keeps the snapshot.
const RELEASE_TABLES: &str = "ROLLBACK TO SAVEPOINT between_ranges; SET wait_timeout = 604800";
/// A reader that is cut off cannot be ended for DDL, so the server must end it while it has a
/// table.
const LIMIT_HOLD: &str = "SET wait_timeout = @@net_write_timeout";

/// What the readers of one snapshot have in common.
pub(super) struct Shared {
    pub server: Arc<Server>,
    pub order: u64,
    pub overlays: BTreeMap<String, Overlay>,
    pub tracker: Mutex<DdlTracker>,
    pub watchdog: DdlWatchdog,
}

pub(in crate::mysql) struct Reader {
    pub(super) shared: Arc<Shared>,
    pub(super) client: Client,
    /// Of its connection.
    pub(super) id: u64,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Range(&'a KeyRange),
    Partition(&'a str, &'a Region),
}

impl Reader {
    /// A connection, and its id.
    pub(super) fn connect(server: &Server) -> Result<(Client, u64)> {
        let mut client = server.connect_to_current()?;
        let id = client.query(
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT CONNECTION_ID()",
        )?;
        Ok((client, id.text(0, 0).parse().map_err(|_| Malformed)?))
    }

    /// As `read`, for a partition whose bounds give `region`.
    pub fn read_partition(
        &mut self,
        table: &SourceTable,
        partition: &str,
        region: &Region,
        sink: Sink,
    ) -> Result<()> {
        // WITHOUT VALIDATION lets in any row.
        let mut checked = |rows: RecordBatch| match inside(region, &rows)?.true_count() {
            count if count == rows.num_rows() => sink(rows),
            _ => Err(again(table, "a partition has rows outside its bounds")),
        };
        self.read_part(table, Part::Partition(partition, region), &mut checked)
    }

    fn read_part(&mut self, table: &SourceTable, part: Part, sink: Sink) -> Result<()> {
        self.shared.watchdog.enter(self.id, &table.name);
        let outcome = self.copy(table, part, sink);
        let was_ended = self.shared.watchdog.leave(self.id);
        let changed = [
            NO_SUCH_TABLE,
            NO_SUCH_DATABASE,
            TABLE_CHANGED,
            LOCK_WAIT_TIMEOUT,
        ];
        let fault = match outcome {
            Err(Failure::Broken(fatal @ Fault::Fatal(_))) => fatal,
            _ if was_ended => again(table, "the copy gave way to a statement that waited for it"),
            Ok(true) => return Ok(()),
            Err(failure) if !failure.is_any_of(&changed) => failure.into(),
            _ => again(table, "its definition changed during the copy"),
        };
        // The reader may be kept for a while, and must not keep the table.
        self.client.packets.close();
        Err(fault)
    }

    /// Once we hold the table no DDL can change it, so any that did is in the log by now.
    fn hold(&mut self, table: &str) -> Result<bool, Failure> {
        let Shared {
            server,
            order,
            tracker,
            ..
        } = &*self.shared;
        let (path, status) = (server.path(table), status_statement(self.client.version));
        let status = self.client.query(&format!(
            "{LIMIT_HOLD}; SELECT 1 FROM {path} LIMIT 0; {status}"
        ))?;
        let mut tracker = lock(tracker);
        tracker.read_until(log_end(&status)?.order())?;
        Ok(!tracker.has_changed(&server.scope.locate(table), *order))
    }

    /// Returns whether the table was still the snapshot's.
    fn copy(&mut self, table: &SourceTable, part: Part, sink: Sink) -> Result<bool, Failure> {
        if !self.hold(&table.name)? {
            return Ok(false);
        }
        let (server, definition) = (&self.shared.server, Definition::of(table)?);
        let key = SortedKey::of(server, &table.name, &definition);
        let from = match part {
            Part::Range(range) => key.rows_in(range)?,
            Part::Partition(name, _) => {
                format!("{} PARTITION ({})", server.path(&table.name), quoted(name))
            }
        };
        let Some(overlay) = self.shared.overlays.get(&table.name) else {
            read_rows(&mut self.client, table, &definition, &from, sink)?;
            return self.client.query(RELEASE_TABLES).map(|_| true);
        };
        let own = match part {
            Part::Range(range) => key.which_in(&mut self.client, range, table, &overlay.rows)?,
            Part::Partition(_, region) => inside(region, &overlay.rows)?,
        };
        let mut give = |rows: RecordBatch| {
            if rows.num_rows() > 0 {
                sink(rows)
            } else {
                Ok(())
            }
        };
        let mut give_unchanged = |rows| give(overlay.unchanged(&rows)?);
        read_rows(
            &mut self.client,
            table,
            &definition,
            &from,
            &mut give_unchanged,
        )?;
        self.client.query(RELEASE_TABLES)?;
        let changed = filter_record_batch(&overlay.rows, &own).map_err(Error::from);
        give(changed.map_err(Fault::from)?)?;
        Ok(true)
    }
}

impl RangeReader for Reader {
    fn read(&mut self, table: &SourceTable, range: &KeyRange, sink: Sink) -> Result<()> {
        self.read_part(table, Part::Range(range), sink)
    }
}

fn inside(region: &Region, rows: &RecordBatch) -> Result<BooleanArray> {
    Ok(region
        .contains(rows.num_rows(), &|column| rows.column(column))?
        .into())
}

fn again(table: &SourceTable, reason: &str) -> Fault {
    Fault::CopyAgain {
        table: table.name.clone(),
        reason: reason.into(),
    }
}
