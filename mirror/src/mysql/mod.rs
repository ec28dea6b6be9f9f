//! MySQL and MariaDB as a mirror's source.
//!
//! `inspect` checks the server, `copy` reads tables at one position, and `log` follows the binary
//! log from there. The log names neither columns nor labels, so each table's definition (`schema`)
//! is stored with the mirror, and `catalog` changes it only by the statements that `ddl` parses.
//! `exchange` reads the partitions whose rows the log lacks.
//! `values` turns both forms of a value, the copy's and the log's, into the same cell.

mod bytes;
mod catalog;
mod charset;
mod client;
mod copy;
mod ddl;
mod exchange;
mod gtids;
mod inspect;
mod log;
mod position;
mod schema;
mod server;
mod values;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use self::exchange::Exchanges;
use self::inspect::VaryingColumn;
use self::position::Bookmark;
use self::server::{Attachment, PositionPoller, Server};
use super::source::{
    Endpoint, Inspection, KeyRange, Log, Message, Notes, Poller, Position, Result, Sampler,
    Selection, Snapshot, Source, SourceTable, invalid,
};

pub(super) fn open(
    endpoint: Endpoint,
    selection: Selection,
    cancel: Cancel,
) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(MySql {
        server: Arc::new(Server::reach(endpoint, selection, cancel)?),
        is_mirrored: AtomicBool::new(false),
        varying: Mutex::default(),
    }))
}

struct MySql {
    server: Arc<Server>,
    /// Whether a mirror depends on this source's log already.
    is_mirrored: AtomicBool,
    /// As of the last inspection. Definitions that earlier releases stored do not show them.
    varying: Mutex<Vec<VaryingColumn>>,
}

impl Source for MySql {
    fn set_notes(&self, notes: Notes) {
        self.server.notes.get_or_init(|| notes);
    }

    fn recall(&self, _mirror_id: u64, attachment: Option<&str>) {
        self.is_mirrored
            .store(attachment.is_some(), Ordering::Relaxed);
    }

    /// A snapshot's order means nothing on another server, whatever that one has.
    fn prove(&self, position: &Position) -> Result<()> {
        let stored = Bookmark::of(position)?.position;
        let is_exact = stored.is_exact;
        match is_exact && log::locate(&self.server, stored)?.is_exact {
            true => Ok(()),
            false => Err(invalid(format!(
                "the source's log no longer has {}",
                position.text
            ))),
        }
    }

    fn sampler(&self) -> Result<Box<dyn Sampler>> {
        Ok(Box::new(copy::TableSampler::open(&self.server)?))
    }

    fn inspect(&self) -> Result<Inspection> {
        let (inspection, varying) =
            inspect::inspect(&self.server, self.is_mirrored.load(Ordering::Relaxed))?;
        *lock(&self.varying) = varying;
        Ok(inspection)
    }

    fn attach(&self, _mirror_id: u64, stored: Option<&str>) -> Result<String> {
        let attachment = Attachment::to(&self.server, stored)?;
        self.is_mirrored.store(true, Ordering::Relaxed);
        Ok(serde_json::json!(attachment).to_string())
    }

    fn borrow_log(&self, mirror_id: u64, stored: &str) -> Result<()> {
        self.attach(mirror_id, Some(stored)).map(drop)
    }

    /// A mirror makes nothing on this kind of server.
    fn detach(&self, _mirror_id: u64) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn leftovers(&self) -> Option<Message> {
        None
    }

    fn split(&self, table: &SourceTable, ranges: usize) -> Result<Vec<KeyRange>> {
        copy::split(&self.server, table, ranges)
    }

    fn snapshot(&self, tables: &[String], workers: usize) -> Result<Snapshot> {
        copy::snapshot(&self.server, tables, workers)
    }

    fn follow(
        &self,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Box<dyn Log>> {
        let mut log = log::Binlog::open(&self.server, from, tables, until)?;
        for varying in lock(&self.varying).iter() {
            varying.teach(&mut log.catalog, &self.server.scope);
        }
        Ok(Box::new(Exchanges::new(
            self.server.clone(),
            log,
            until.is_none(),
        )))
    }

    fn poller(&self) -> Result<Box<dyn Poller>> {
        Ok(Box::new(PositionPoller::open(&self.server)?))
    }
}
