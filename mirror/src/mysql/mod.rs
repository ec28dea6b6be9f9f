//! MySQL and MariaDB as a mirror's source.
//!
//! `survey` checks the server, `copy` reads tables at one position, and `log` follows the binary
//! log from there. The log names neither columns nor labels, so each table's definition (`schema`)
//! is stored with the mirror, and changes only by the statements that `ddl` parses. `values` turns
//! both forms of a value, the copy's and the log's, into the same cell.

mod bytes;
mod charset;
mod client;
mod copy;
mod ddl;
mod gtids;
mod log;
mod place;
mod schema;
mod server;
mod survey;
mod values;

use std::sync::{Arc, Mutex};

use upfuse_storage::util::lock;
use upfuse_storage::{Cancel, Error, ErrorKind};

use self::server::{PositionProber, Server, Tie};
use super::source::{
    Endpoint, Fault, KeyRange, Log, Notes, Position, Prober, Result, Selection, Snapshot, Source,
    SourceTable, Survey,
};

pub(super) fn open(
    endpoint: Endpoint,
    selection: Selection,
    cancel: Cancel,
) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(MySql {
        server: Arc::new(Server::reach(endpoint, selection, cancel)?),
        tie: Mutex::new(None),
    }))
}

struct MySql {
    server: Arc<Server>,
    tie: Mutex<Option<Tie>>,
}

impl MySql {
    fn tie_to(&self, stored: Option<&str>) -> Result<Tie> {
        let mut client = self.server.connect()?;
        let tie = match stored {
            Some(stored) => Tie::parse(stored)?,
            None => Tie::new(&mut client)?,
        };
        tie.check(&mut client)?;
        *lock(&self.tie) = Some(tie.clone());
        Ok(tie)
    }

    fn tie(&self) -> Result<Tie> {
        let tie = lock(&self.tie);
        let message = "internal error: the source is read before it is attached";
        Ok((tie.clone()).ok_or_else(|| Error::new(ErrorKind::Internal, message))?)
    }
}

impl Source for MySql {
    fn set_notes(&self, notes: Notes) {
        self.server.notes.get_or_init(|| notes);
    }

    fn survey(&self) -> Result<Survey> {
        survey::survey(&self.server)
    }

    fn attach(&self, _mirror_id: u64, stored: Option<&str>) -> Result<String> {
        Ok(serde_json::json!(self.tie_to(stored)?).to_string())
    }

    fn borrow_log(&self, _mirror_id: u64, stored: &str) -> Result<()> {
        self.tie_to(Some(stored)).map(drop)
    }

    /// A mirror makes nothing on this kind of server.
    fn detach(&self, _mirror_id: u64) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn leftovers(&self) -> Option<String> {
        None
    }

    fn split(&self, table: &SourceTable, ranges: usize) -> Result<Vec<KeyRange>> {
        copy::split(&self.server, table, ranges)
    }

    fn snapshot(&self, tables: &[String], workers: usize) -> Result<Snapshot> {
        copy::snapshot(&self.server, &self.tie()?, tables, workers)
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

    fn prober(&self) -> Result<Box<dyn Prober>> {
        Ok(Box::new(PositionProber::open(&self.server, &self.tie()?)?))
    }
}

fn invalid(message: impl Into<String>) -> Fault {
    Error::new(ErrorKind::Invalid, message).into()
}
