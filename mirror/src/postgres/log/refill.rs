//! Reads the rows of partitions that have joined a followed table, and gives them as inserts.
//!
//! An ordinary snapshot serves, which waits for nobody. The log's changes to those partitions are
//! then applied only for the transactions that the snapshot did not see.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_formats::output::grouped;

use crate::postgres::catalog::{Catalog, Table};
use crate::postgres::connection::{Connection, Purpose};
use crate::postgres::lsn::Visibility;
use crate::postgres::reader::{BATCH_BYTES, Reader};
use crate::postgres::watchdog::DdlWatchdog;
use crate::postgres::{Server, copy_again, malformed, publication};
use crate::source::{Changes, Fault, Result, RowKind, SourceTable};

/// All tables wait meanwhile. Past this, the table is copied beside the log instead.
const PATIENCE: Duration = Duration::from_secs(5);
/// So it is if the partitions are most of their table, and larger than this.
const LARGE_BYTES: u64 = 128 << 20;

pub(super) struct Refill {
    server: Arc<Server>,
    reader: Reader,
    /// As it is followed, without these partitions.
    table: Arc<SourceTable>,
    pub described: Arc<Table>,
    pub seen: Visibility,
    rows: u64,
}

impl Refill {
    /// Reads `parts` at a snapshot that sees the transactions `passed`. `None` if the table is no
    /// longer as `described`.
    pub fn start(
        server: &Arc<Server>,
        table: Arc<SourceTable>,
        described: &Arc<Table>,
        parts: &BTreeSet<u32>,
        passed: &[u32],
    ) -> Result<Option<Self>> {
        let mut connection = Connection::open(server, Purpose::Rows)?;
        let (seen, condition) = match begin(server, &mut connection, described, parts, passed) {
            Ok(Some(begun)) => begun,
            Ok(None) => return Ok(None),
            Err(fault) if connection.failed_with(&[""]) => return Err(refused(&table, fault)),
            Err(fault) => return Err(fault),
        };
        let watchdog = DdlWatchdog::start(server, server.connect()?)?;
        let mut reader = Reader::new(server, connection, Some(watchdog));
        let present = described.layout.to_table(&described.name);
        let asked = reader.ask(&present, &described.layout, &condition);
        match asked.map_err(|fault| reader.explain(&table.name, fault)) {
            Ok(()) => {}
            Err(Fault::CopyAgain { .. }) => return Ok(None),
            Err(fault) if reader.connection.failed_with(&[""]) => {
                return Err(refused(&table, fault));
            }
            Err(fault) => return Err(fault),
        }
        Ok(Some(Self {
            server: server.clone(),
            reader,
            table,
            described: described.clone(),
            seen,
            rows: 0,
        }))
    }

    /// Returns whether there are more.
    pub fn read_some(&mut self, changes: &mut Changes) -> Result<bool> {
        let (reader, table) = (&mut self.reader, &self.table);
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            let has_row = reader.advance();
            if !has_row.map_err(|fault| reader.explain(&table.name, fault))? {
                let (name, rows) = (&table.name, grouped(self.rows));
                (self.server).note(&format!("Copied partitions of table {name}; rows: {rows}"));
                return Ok(false);
            }
            changes.push(table, RowKind::Insert, false, |out| {
                reader
                    .append(table, &mut out.rows)
                    .map(|size| bytes += size)
            })?;
            self.rows += 1;
        }
        Ok(true)
    }
}

fn refused(table: &SourceTable, fault: Fault) -> Fault {
    let reason = format!("its new partition could not be read alone: {fault}");
    copy_again(&table.name, reason)
}

/// Opens the snapshot. Gives what it sees, and the condition that the rows of `parts` meet.
fn begin(
    server: &Server,
    connection: &mut Connection,
    table: &Table,
    parts: &BTreeSet<u32>,
    passed: &[u32],
) -> Result<Option<(Visibility, String)>> {
    connection.query(&format!("SET lock_timeout = {}", PATIENCE.as_millis()))?;
    if !table.unpublished.is_empty() {
        return publication::add(server, connection, table).map(|()| None);
    }
    let layout = &table.layout;
    let (wanted, all) = (array(parts.iter()), array(layout.parts.keys()));
    let is_most = connection.row(&format!(
        "SELECT sum(size) FILTER (WHERE id = ANY ({wanted})) > greatest(sum(size) / 2, {LARGE_BYTES})
         FROM unnest({all}) id, pg_relation_size(id) size"
    ))?;
    if is_most.is_true(0) {
        return Err(copy_again(&table.name, "most of it is in new partitions"));
    }
    // The log lacks what a transaction wrote before the publication listed the partition.
    let listed = array(parts.iter().filter(|id| layout.entries.contains_key(id)));
    let writers = format!(
        "SELECT virtualtransaction FROM pg_locks
         WHERE relation = ANY ({listed}) AND mode = 'RowExclusiveLock'
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    );
    let mut earlier = connection.query(&writers)?;
    wait_for(server, table, || {
        if !earlier.is_empty() {
            let present = connection.query(&writers)?;
            earlier.retain(|one| present.iter().any(|other| one.0 == other.0));
        }
        Ok(earlier.is_empty().then_some(()))
    })?;
    // The log is ahead of queries while a commit waits for a standby.
    let seen = wait_for(server, table, || {
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_current_snapshot()";
        let seen: Visibility = connection.row(begin)?.get(0)?;
        match passed.iter().all(|&transaction| seen.sees(transaction)) {
            true => Ok(Some(seen)),
            false => connection.query("ROLLBACK").map(|_| None),
        }
    })?;
    let present = Catalog::read(server, connection)?;
    if present.tables.get(&layout.id).map(Arc::as_ref) != Some(table) {
        return Ok(None);
    }
    // Read through the table, whose privileges serve. The constraints let the server skip the rest.
    let constraints = connection.row(&format!(
        "SELECT string_agg(coalesce(pg_get_partition_constraintdef(id), 'true'), ' OR ')
         FROM unnest({wanted}) id"
    ))?;
    let constraints = constraints.optional(0).ok_or_else(|| malformed("result"))?;
    let condition = format!("tableoid = ANY ({wanted}) AND ({constraints})");
    Ok(Some((seen, condition)))
}

fn wait_for<T>(
    server: &Server,
    table: &Table,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        server.cancel.check()?;
        std::thread::sleep((start.elapsed() / 2).min(Duration::from_millis(100)));
    }
    let reason = "a transaction that wrote to its new partition stays open";
    Err(copy_again(&table.name, reason))
}

fn array<'a>(ids: impl Iterator<Item = &'a u32>) -> String {
    let ids: Vec<_> = ids.map(u32::to_string).collect();
    format!("'{{{}}}'::oid[]", ids.join(","))
}
