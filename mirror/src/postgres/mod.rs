//! PostgreSQL as a source.
//!
//! A mirror owns one replication slot and one publication, both named after its id. Tables are
//! copied from exported snapshots and then followed through `pgoutput`. The log holds no DDL, so
//! `compare` works out from the catalog what happened to a table, or invalidates the table.

mod backlog;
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
mod reader;
mod slot;
mod snapshot;
mod split;
mod watchdog;

use std::sync::{Arc, Mutex};

use postgres_protocol::escape::escape_identifier;
use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use self::backlog::Backlog;
use self::catalog::Catalogs;
use self::connection::{Connection, Purpose};
use self::log::WalLog;
use self::poll::PositionPoller;
use self::slot::BorrowedSlot;
use super::source::{
    Endpoint, Fault, Inspection, KeyRange, Log, Message, Notes, Poller, Position, Result,
    Selection, Snapshot, Source, SourceTable, invalid,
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
}

/// The mirror that the source is attached to.
#[derive(Clone, Default)]
struct Attachment {
    /// Of its slot and its publication. Empty until it is known.
    name: String,
    /// False for `verify`, which changes neither.
    is_owner: bool,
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

    /// A table of the mirrored schema, as SQL names it.
    fn path(&self, table: &str) -> String {
        let schema = escape_identifier(&self.endpoint.schema);
        format!("{schema}.{}", escape_identifier(table))
    }
}

impl Source for Postgres {
    fn set_notes(&self, notes: Notes) {
        *lock(&self.server.notes) = Some(notes);
    }

    fn inspect(&self) -> Result<Inspection> {
        inspect::inspect(&self.server)
    }

    fn attach(&self, mirror_id: u64, stored: Option<&str>) -> Result<String> {
        slot::attach(&self.server, mirror_id, stored)
    }

    fn borrow_log(&self, mirror_id: u64, stored: &str) -> Result<()> {
        let mut borrowed = lock(&self.borrowed);
        *borrowed = None;
        *borrowed = Some(slot::borrow(&self.server, mirror_id, stored)?);
        Ok(())
    }

    fn detach(&self, mirror_id: u64) -> Result<Vec<String>> {
        slot::detach(&self.server, mirror_id)
    }

    fn leftovers(&self) -> Option<Message> {
        let Attachment { name, is_owner } = self.server.attachment();
        is_owner.then(|| {
            let what = format!(
                "The replication slot {name} stays on the source, and keeps its WAL until the \
                 mirror runs again. To remove it, run the mirror with "
            );
            let by_hand = format!(
                ", or on the source: SELECT pg_drop_replication_slot('{name}'); \
                 DROP PUBLICATION {name};"
            );
            Message::from(what)
                .then(Message::option_name("detach"))
                .then(by_hand)
        })
    }

    fn split(&self, table: &SourceTable, ranges: usize) -> Result<Vec<KeyRange>> {
        split::split(&self.server, table, ranges)
    }

    /// An inspection may come before the publication is known, or lists the table.
    fn is_as_inspected(&self, inspected: &SourceTable, in_snapshot: &SourceTable) -> bool {
        let unpublished = |table| {
            let mut layout = layout::Layout::of(table).ok()?;
            layout.entries.clear();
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
        let backlog = match borrowed.is_none() && until.is_none() {
            true => Backlog::open(&self.server, lsn::Lsn(from.order))?,
            false => None,
        };
        let start = backlog.as_ref().map(|backlog| backlog.end.position());
        let start = start.as_ref().unwrap_or(from);
        let stream = slot::stream(&self.server, borrowed.as_ref(), start)?;
        let log = WalLog::new(&self.server, (backlog, stream), from, tables, until)?;
        Ok(Box::new(log))
    }

    fn poller(&self) -> Result<Box<dyn Poller>> {
        Ok(Box::new(PositionPoller::open(&self.server)?))
    }
}

#[cold]
fn malformed(what: &str) -> Fault {
    invalid(format!("the source sent a malformed {what}"))
}

fn copy_again(table: &str, reason: impl Into<String>) -> Fault {
    Fault::CopyAgain {
        table: table.into(),
        reason: reason.into(),
    }
}
