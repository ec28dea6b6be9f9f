//! PostgreSQL as a source.
//!
//! A mirror owns one replication slot, and reads one publication. Tables are copied from exported
//! snapshots and then followed through `pgoutput`. The log holds no DDL, so `compare` works out
//! from the catalog what happened to a table, or invalidates the table. `proof` checks at each
//! connection that the log is still the one that was read.

mod access;
mod attach;
mod attachment;
mod bounds;
mod catalog;
mod codec;
mod compare;
mod connection;
mod cursor;
mod describe;
mod followed;
mod inspect;
mod layout;
mod log;
mod lsn;
mod pgoutput;
mod poll;
mod proof;
mod publication;
mod reader;
mod sample;
mod slot;
mod snapshot;
mod split;
mod standby;
mod watchdog;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use self::attachment::Attachment;
use self::catalog::Catalogs;
use self::connection::{Connection, Purpose};
use self::log::WalLog;
use self::poll::PositionPoller;
use self::proof::Prover;
use self::sample::RowSampler;
use self::slot::{Access, BorrowedSlot};
use super::source::{
    Endpoint, Fault, Inspection, KeyRange, Log, Message, Notes, Poller, Position, Problem, Result,
    Sampler, Selection, Snapshot, Source, SourceTable, invalid,
};

/// Connects only when a call needs the server.
pub(super) fn open(
    endpoint: Endpoint,
    selection: Selection,
    cancel: Cancel,
) -> Result<Arc<dyn Source>> {
    let server = Server {
        endpoint,
        selection,
        cancel,
        run_id: fastrand::u32(..),
        attachment: Mutex::default(),
        catalogs: Mutex::default(),
        notes: Mutex::default(),
        is_taken_for_standby: AtomicBool::new(false),
    };
    Ok(Arc::new(Postgres {
        server: Arc::new(server),
        borrowed: Mutex::default(),
    }))
}

struct Postgres {
    server: Arc<Server>,
    borrowed: Mutex<Option<BorrowedSlot>>,
}

/// What all connections to the source share.
struct Server {
    endpoint: Endpoint,
    selection: Selection,
    cancel: Cancel,
    /// Tells this process's temporary slots from those of an earlier one.
    run_id: u32,
    attachment: Mutex<Attachment>,
    catalogs: Mutex<Catalogs>,
    notes: Mutex<Option<Notes>>,
    /// Whether `synchronous_standby_names` matched the mirror when it was last read.
    is_taken_for_standby: AtomicBool,
}

impl Server {
    fn connect(self: &Arc<Self>) -> Result<Connection> {
        Connection::open(self, Purpose::Queries)
    }

    fn note(&self, sentence: &str) {
        if let Some(notes) = &*lock(&self.notes) {
            notes(sentence);
        }
    }

    fn attachment(&self) -> Attachment {
        lock(&self.attachment).clone()
    }

    /// A mirrored table, as SQL names it.
    fn path(&self, table: &str) -> String {
        let (schema, table) = self.endpoint.schemas.split(table);
        format!("{}.{}", escape_identifier(schema), escape_identifier(table))
    }

    /// The names of the mirrored schemas, in SQL.
    fn schema_array(&self) -> String {
        let names: Vec<_> = self
            .endpoint
            .schemas
            .sources()
            .map(escape_literal)
            .collect();
        format!("ARRAY[{}]::name[]", names.join(", "))
    }
}

impl Source for Postgres {
    fn set_notes(&self, notes: Notes) {
        *lock(&self.server.notes) = Some(notes);
    }

    fn recall(&self, mirror_id: u64, stored: Option<&str>) {
        if let Some(stored) = stored {
            attach::recall(&self.server, mirror_id, stored);
        }
    }

    fn inspect(&self) -> Result<Inspection> {
        inspect::inspect(&self.server)
    }

    fn attach(&self, mirror_id: u64, stored: Option<&str>) -> Result<String> {
        attach::attach(&self.server, mirror_id, stored)
    }

    fn borrow_log(&self, mirror_id: u64, stored: &str) -> Result<()> {
        let mut borrowed = lock(&self.borrowed);
        *borrowed = None;
        *borrowed = Some(attach::borrow(&self.server, mirror_id, stored)?);
        Ok(())
    }

    fn detach(&self, mirror_id: u64) -> Result<Vec<String>> {
        attach::detach(&self.server, mirror_id)
    }

    fn leftovers(&self) -> Option<Message> {
        let attachment = self.server.attachment();
        (attachment.is_owner).then(|| attach::leftovers(&attachment))
    }

    fn split(&self, table: &SourceTable, ranges: usize) -> Result<Vec<KeyRange>> {
        split::split(&self.server, table, ranges)
    }

    /// An inspection may come before the publication is known, or lists the table.
    fn is_as_inspected(&self, inspected: &SourceTable, in_snapshot: &SourceTable) -> bool {
        let unpublished = |table| {
            let mut layout = layout::Layout::of(table).ok()?;
            (layout.entries, layout.publication) = Default::default();
            Some(layout)
        };
        unpublished(inspected).is_some_and(|layout| Some(layout) == unpublished(in_snapshot))
    }

    fn snapshot(&self, tables: &[String], workers: usize) -> Result<Snapshot> {
        snapshot::take(&self.server, tables, workers)
    }

    fn follow(
        &self,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Box<dyn Log>> {
        let borrowed = lock(&self.borrowed);
        let access = Access::of(borrowed.as_ref());
        let log = WalLog::open(&self.server, access, from, tables, until)?;
        Ok(Box::new(log))
    }

    /// The mirror's own slot may be in use meanwhile.
    fn prove(&self, position: &Position) -> Result<()> {
        let slot = self.server.attachment().name;
        Prover::open(&self.server)?.prove(Access::CopyOf(&slot), position)
    }

    fn retained_log_bytes(&self) -> Result<Option<u64>> {
        slot::retained_bytes(&self.server)
    }

    fn sampler(&self) -> Result<Box<dyn Sampler>> {
        Ok(Box::new(RowSampler::open(&self.server)?))
    }

    fn poller(&self) -> Result<Box<dyn Poller>> {
        Ok(Box::new(PositionPoller::open(&self.server)?))
    }
}

#[cold]
fn malformed(what: &str) -> Fault {
    invalid(format!("the source sent a malformed {what}"))
}

/// One that is not of a single table.
fn problem(what: impl Into<String>, fix: impl Into<Message>) -> Problem {
    Problem {
        table: None,
        what: what.into(),
        fix: fix.into(),
    }
}

fn copy_again(table: &str, reason: impl Into<String>) -> Fault {
    Fault::CopyAgain {
        table: table.into(),
        reason: reason.into(),
    }
}
