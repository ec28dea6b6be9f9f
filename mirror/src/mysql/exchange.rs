//! Reads a partition that got its rows by EXCHANGE, so that the rest of its table is not copied.
//!
//! The log does not hold those rows, and the source can be read only as it is now. So a snapshot is
//! taken, and all of the log up to it counts as one transaction. At its end the partition's rows
//! are replaced by the snapshot's, whatever the log did to them in between.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::RecordBatch;

use super::copy::{self, Reader};
use super::log::Binlog;
use super::server::Server;
use super::values::Appendable;
use crate::source::{
    Changes, Event, Fault, Log, PollResult, Position, Region, Result, RowKind, SchemaChange,
    Snapshot, SourceTable, TableChanges,
};

/// No table moves on meanwhile, so a longer wait is left to a copy in the background.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);
/// Each further one is for tables that were exchanged or renamed before the last.
const MAX_SNAPSHOTS: u32 = 4;
const REASON: &str = "a partition of it was exchanged, and could not be read alone";

pub(super) struct Exchanges {
    server: Arc<Server>,
    log: Binlog,
    /// A log that has to end at some position cannot go on to a snapshot.
    may_read: bool,
    /// How many were taken since the last boundary that was given.
    snapshots: u32,
    awaited: Option<(Snapshot, Vec<Reader>)>,
    loading: Option<Receiver<Result<Piece>>>,
}

struct Job {
    table: Arc<SourceTable>,
    partition: String,
    region: Region,
}

enum Piece {
    Clear(SchemaChange),
    Rows(Arc<SourceTable>, RecordBatch),
    End,
}

impl Exchanges {
    pub fn new(server: Arc<Server>, log: Binlog, may_read: bool) -> Self {
        Self {
            server,
            log,
            may_read,
            snapshots: 0,
            awaited: None,
            loading: None,
        }
    }

    /// At a boundary that is held back. Unless a later one is awaited, the log gives it again.
    fn advance(&mut self, order: u64) -> Result<()> {
        let is_ahead = |(snapshot, _): &(Snapshot, _)| snapshot.position.order > order;
        if self.awaited.as_ref().is_some_and(is_ahead) {
            return Ok(());
        }
        self.log.repeat_boundary();
        if let Some((snapshot, readers)) = self.awaited.take() {
            let jobs = self.jobs(&snapshot, order);
            let (give, take) = sync_channel(1);
            crate::spawn("upfuse-partition", move || load(readers, jobs, &give))?;
            self.loading = Some(take);
            return Ok(());
        }
        let tables = self
            .log
            .catalog
            .with_unread()
            .map(|it| it.table.name.clone());
        let tables: Vec<_> = tables.collect();
        self.snapshots += 1;
        if self.may_read && self.snapshots <= MAX_SNAPSHOTS {
            self.awaited = match copy::open(&self.server, &tables, 1, Some(SNAPSHOT_TIMEOUT)) {
                Err(Fault::CopyAgain { .. }) => None,
                opened => opened?.ok(),
            };
        }
        if self.awaited.is_none() {
            tables.iter().for_each(|table| self.give_up(table));
        }
        Ok(())
    }

    /// The partitions that the snapshot can give, which then count as read.
    fn jobs(&mut self, snapshot: &Snapshot, order: u64) -> Vec<Job> {
        let mut jobs = Vec::new();
        for followed in self.log.catalog.with_unread().cloned().collect::<Vec<_>>() {
            let table = &followed.table;
            let Some(seen) = snapshot.tables.iter().find(|it| it.name == table.name) else {
                continue;
            };
            let job = |partition: &String| {
                let region = followed.definition.region_of(table, partition)?;
                Some(Job {
                    table: table.clone(),
                    partition: partition.clone(),
                    region,
                })
            };
            let is_alike = (&seen.columns, &seen.key) == (&table.columns, &table.key);
            match followed.unread.iter().map(job).collect::<Option<Vec<_>>>() {
                Some(own) if is_alike && snapshot.position.order == order => jobs.extend(own),
                _ => self.give_up(&table.name),
            }
            self.log
                .catalog
                .mark_read(&self.server.scope.locate(&table.name));
        }
        jobs
    }

    fn give_up(&mut self, table: &str) {
        (self.log.catalog).invalidate_followed(&self.server.scope.locate(table), REASON);
    }

    fn take(&mut self, piece: Result<Piece>, changes: &mut Changes) -> Result<Event> {
        match piece {
            Ok(Piece::Clear(change)) => return Ok(Event::Schema(change)),
            Ok(Piece::Rows(table, rows)) => insert(changes, &table, &rows)?,
            Ok(Piece::End) => self.loading = None,
            Err(Fault::CopyAgain { table, .. }) => self.give_up(&table),
            Err(fault) => return Err(fault),
        }
        Ok(Event::Rows)
    }
}

fn load(mut readers: Vec<Reader>, jobs: Vec<Job>, pieces: &SyncSender<Result<Piece>>) {
    let give =
        |piece| (pieces.send(piece)).map_err(|_| Fault::Unreachable("the log was closed".into()));
    for Job {
        table,
        partition,
        region,
    } in jobs
    {
        let name = table.name.clone();
        let clear = SchemaChange::DeleteRows {
            table: name.clone(),
            region: region.clone(),
        };
        let mut sink = |rows| give(Ok(Piece::Rows(table.clone(), rows)));
        let outcome = match readers.first_mut() {
            Some(reader) => give(Ok(Piece::Clear(clear)))
                .and_then(|()| reader.read_partition(&table, &partition, &region, &mut sink)),
            None => Err(Fault::CopyAgain {
                table: name,
                reason: REASON.into(),
            }),
        };
        if let Err(fault) = outcome {
            readers.clear();
            give(Err(fault)).ok();
        }
    }
    give(Ok(Piece::End)).ok();
}

fn insert(changes: &mut Changes, table: &Arc<SourceTable>, rows: &RecordBatch) -> Result<()> {
    let columns: Result<Vec<_>, _> = rows.columns().iter().map(Appendable::new).collect();
    let columns = columns?;
    for row in 0..rows.num_rows() {
        changes.push(
            table,
            RowKind::Insert,
            false,
            |out: &mut TableChanges| -> Result<()> {
                let pairs = columns.iter().zip(&mut out.rows.columns);
                pairs.for_each(|(column, out)| column.append(row, out));
                Ok(())
            },
        )?;
    }
    Ok(())
}

impl Log for Exchanges {
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event> {
        if let Some(loading) = &self.loading {
            return match loading.recv_timeout(wait) {
                Ok(piece) => self.take(piece, changes),
                Err(RecvTimeoutError::Timeout) => Ok(Event::Idle),
                Err(RecvTimeoutError::Disconnected) => Err(crate::panicked().into()),
            };
        }
        match self.log.next(changes, wait)? {
            Event::Boundary { order, .. } if self.log.catalog.has_unread() => {
                self.advance(order).map(|()| Event::Rows)
            }
            // It ends many transactions, and the time of the last says nothing of the first.
            Event::Boundary { order, .. } if self.snapshots > 0 => {
                (self.snapshots, self.awaited) = (0, None);
                Ok(Event::Boundary {
                    order,
                    committed_us: None,
                })
            }
            event => Ok(event),
        }
    }

    fn position(&self) -> Position {
        self.log.position()
    }

    fn reconcile(&mut self, poll: &PollResult) -> Result<Vec<SchemaChange>> {
        self.log.reconcile(poll)
    }

    fn confirm(&mut self, position: &Position) -> Result<()> {
        self.log.confirm(position)
    }
}
