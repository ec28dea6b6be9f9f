//! MySQL and MariaDB as a mirror's source.
//!
//! `inspect` checks the server, `copy` reads tables at one position, and `log` follows the binary
//! log from there. The log names neither columns nor labels, so each table's definition (`schema`)
//! is stored with the mirror, and `catalog` changes it only by the statements that `ddl` parses.
//! `values` turns both forms of a value, the copy's and the log's, into the same cell.

mod bytes;
mod catalog;
mod charset;
mod client;
mod copy;
mod ddl;
mod gtids;
mod inspect;
mod log;
mod position;
mod schema;
mod server;
mod values;

use std::sync::{Arc, Mutex};

use upfuse_storage::util::lock;
use upfuse_storage::{Cancel, Error, ErrorKind};

use self::server::{Attachment, PositionPoller, Server};
use super::source::{
    Endpoint, Inspection, KeyRange, Log, Message, Notes, Poller, Position, Result, Selection,
    Snapshot, Source, SourceTable,
};

pub(super) fn open(
    endpoint: Endpoint,
    selection: Selection,
    cancel: Cancel,
) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(MySql {
        server: Arc::new(Server::reach(endpoint, selection, cancel)?),
        attachment: Mutex::new(None),
    }))
}

struct MySql {
    server: Arc<Server>,
    attachment: Mutex<Option<Attachment>>,
}

impl MySql {
    fn attach_to(&self, stored: Option<&str>) -> Result<Attachment> {
        let mut client = self.server.connect()?;
        let attachment = match stored {
            Some(stored) => Attachment::parse(stored)?,
            None => Attachment::new(&mut client)?,
        };
        attachment.check(&mut client)?;
        *lock(&self.attachment) = Some(attachment.clone());
        Ok(attachment)
    }

    fn attachment(&self) -> Result<Attachment> {
        let attachment = lock(&self.attachment);
        let message = "internal error: the source is read before it is attached";
        Ok((attachment.clone()).ok_or_else(|| Error::new(ErrorKind::Internal, message))?)
    }
}

impl Source for MySql {
    fn set_notes(&self, notes: Notes) {
        self.server.notes.get_or_init(|| notes);
    }

    fn inspect(&self) -> Result<Inspection> {
        inspect::inspect(&self.server)
    }

    fn attach(&self, _mirror_id: u64, stored: Option<&str>) -> Result<String> {
        Ok(serde_json::json!(self.attach_to(stored)?).to_string())
    }

    fn borrow_log(&self, _mirror_id: u64, stored: &str) -> Result<()> {
        self.attach_to(Some(stored)).map(drop)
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
        copy::snapshot(&self.server, &self.attachment()?, tables, workers)
    }

    fn follow(
        &self,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Box<dyn Log>> {
        let log = log::Binlog::open(&self.server, from, tables, until)?;
        Ok(Box::new(log))
    }

    fn poller(&self) -> Result<Box<dyn Poller>> {
        Ok(Box::new(PositionPoller::open(
            &self.server,
            &self.attachment()?,
        )?))
    }
}
