//! Groups events into transactions, and passes on only those that were committed.
//!
//! Events go straight through, unless a savepoint or XA may yet take them back. Those are buffered.

use std::collections::HashMap;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use tempfile::SpooledTempFile;
use upfuse_storage::{Error, ErrorKind};

use super::event::{self, Event, TransactionStart};
use super::query::Query;
use super::stream::Stream;
use super::table_map::mapped_name;
use crate::mysql::bytes::{Malformed, lossy};
use crate::mysql::position::{BinlogPosition, PendingXa};
use crate::mysql::schema::Scope;
use crate::mysql::server::Server;
use crate::source::{Fault, Result};

/// What a transaction buffers beyond this goes to a temporary file.
const MEMORY_BUFFER_BYTES: usize = 1 << 20;

pub(super) enum Step {
    /// `Transactions::event` changes something.
    Event,
    /// A transaction ended, or something between transactions.
    Boundary {
        committed_us: Option<i64>,
    },
    /// The events since the last boundary were not committed after all.
    Undone,
    /// Changes were made that the log does not hold, for this reason.
    Gap(&'static str),
    Idle,
}

pub(super) struct Transactions {
    stream: Stream,
    scope: Arc<Scope>,
    pub event: Event,
    /// Of the last boundary.
    pub position: BinlogPosition,
    pub pending_xa: Vec<PendingXa>,
    /// The events of those in `pending_xa` that have a start.
    waiting: HashMap<String, Buffered>,
    /// Up to this position, the log is read again only to fill `waiting`.
    rereads_until: Option<BinlogPosition>,
    open: Option<Open>,
    /// Buffered events that are being passed on, and how many bytes of them are left.
    released: Option<(BufReader<SpooledTempFile>, u64)>,
}

#[derive(Default)]
struct Open {
    start: TransactionStart,
    /// Whether it goes on until a COMMIT, or is one statement.
    has_begun: bool,
    has_ended: bool,
    buffered: Option<Buffered>,
    /// Each name, with the bytes buffered before it.
    savepoints: Vec<(String, u64)>,
    /// The XA transaction that this one ends.
    ends_xa: Option<String>,
}

struct Buffered {
    file: SpooledTempFile,
    bytes: u64,
    is_relevant: bool,
}

impl Default for Buffered {
    fn default() -> Self {
        Self {
            file: SpooledTempFile::new(MEMORY_BUFFER_BYTES),
            bytes: 0,
            is_relevant: false,
        }
    }
}

impl Transactions {
    pub fn open(
        server: &Server,
        position: BinlogPosition,
        pending_xa: Vec<PendingXa>,
    ) -> Result<Self> {
        let earliest = pending_xa.iter().find_map(|it| it.start.clone());
        let rereads_until = earliest.is_some().then(|| position.clone());
        let position = earliest.unwrap_or(position);
        Ok(Self {
            stream: Stream::open(server, &position)?,
            scope: server.scope.clone(),
            event: Event::default(),
            position,
            pending_xa,
            waiting: HashMap::new(),
            rereads_until,
            open: None,
            released: None,
        })
    }

    /// Where a new reader would go on from.
    pub fn last_boundary(&self) -> &BinlogPosition {
        self.rereads_until.as_ref().unwrap_or(&self.position)
    }

    /// Takes one event. Gives `None` if that left nothing to tell.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Step>> {
        let step = self.step(wait)?;
        let Some(until) = &self.rereads_until else {
            return Ok(step);
        };
        if self.open.is_none() && self.position.order() >= until.order() {
            self.rereads_until = None;
        }
        Ok(step.filter(|step| matches!(step, Step::Idle)))
    }

    fn step(&mut self, wait: Duration) -> Result<Option<Step>> {
        if let Some((reader, bytes @ 1..)) = &mut self.released {
            self.event.read_from(reader).map_err(cannot_buffer)?;
            *bytes = bytes.saturating_sub(self.event.bytes().len() as u64);
            return Ok(Some(Step::Event));
        }
        self.released = None;
        if let Some(ended) = self.open.take_if(|open| open.has_ended) {
            return Ok(Some(self.boundary(ended)));
        }
        if !self.stream.next(&mut self.event, wait)? {
            return Ok(Some(Step::Idle));
        }
        match self.event.code() {
            event::GTID | event::ANONYMOUS_GTID | event::TAGGED_GTID => {
                let start = self.event.start()?;
                if self.position.gtids.is_some() && start.gtid.is_none() {
                    let message = "the source logged a transaction without a GTID";
                    return Err(Fault::Unreachable(message.into()));
                }
                Ok(self.begin(Open {
                    start,
                    ..Open::default()
                }))
            }
            event::MARIADB_GTID => {
                let (is_single, is_xa) = self.event.is_single_and_is_xa()?;
                Ok(self.begin(Open {
                    has_begun: !is_single,
                    buffered: is_xa.then(Buffered::default),
                    ..Open::default()
                }))
            }
            event::COMMIT => self.commit(),
            event::XA_PREPARE => match self.event.xa_id()? {
                Some(id) => Ok(self.prepare_xa(id)),
                None => self.commit(),
            },
            event::INCIDENT => {
                let open = self.open.get_or_insert_default();
                open.has_ended = !open.has_begun;
                Ok(Some(Step::Gap(
                    "the source says that its log lacks changes",
                )))
            }
            _ if Query::is(&self.event) => self.query(),
            event::ANNOTATION => self.forward(),
            _ if !self.event.is_no_op() => self.forward(),
            _ => {
                let (reached, position) = (&self.stream.reached, &self.position);
                let has_moved =
                    (&reached.file, reached.offset) != (&position.file, position.offset);
                Ok((self.open.is_none() && has_moved).then(|| self.boundary(Open::default())))
            }
        }
    }

    /// A crash of the source can leave a transaction in the log without its end.
    fn begin(&mut self, open: Open) -> Option<Step> {
        self.open.replace(open).map(|_| Step::Undone)
    }

    fn boundary(&mut self, ended: Open) -> Step {
        let (position, reached) = (&mut self.position, &self.stream.reached);
        position.server.clone_from(&reached.server);
        position.file.clone_from(&reached.file);
        (position.created, position.offset) = (reached.created, reached.offset);
        if let (Some(gtids), Some((origin, number))) = (&mut position.gtids, ended.start.gtid) {
            gtids.add(origin, number, number);
        }
        if let Some(id) = ended.ends_xa {
            self.pending_xa.retain(|pending_xa| pending_xa.id != id);
        }
        Step::Boundary {
            committed_us: ended.start.committed_us,
        }
    }

    /// The server writes the statements that frame a transaction itself, always in one form.
    fn query(&mut self) -> Result<Option<Step>> {
        let query = Query::read(&self.event)?;
        let open = self.open.get_or_insert_default();
        let after = |verb: &str| {
            let rest = query.text.strip_prefix(verb.as_bytes());
            rest.map(|rest| lossy(rest).to_lowercase())
        };
        if *query.text == *b"BEGIN" {
            open.has_begun = true;
        } else if *query.text == *b"COMMIT" {
            return self.commit();
        } else if *query.text == *b"ROLLBACK" {
            open.has_ended = true;
            return Ok(Some(Step::Undone));
        } else if let Some(name) = after("SAVEPOINT ") {
            let bytes = open.buffered.get_or_insert_default().bytes;
            open.savepoints.push((unquoted(&name), bytes));
        } else if let Some(name) = after("ROLLBACK TO ") {
            let name = unquoted(&name);
            let found = open
                .savepoints
                .iter()
                .rposition(|(other, _)| *other == name);
            let (Some(found), Some(buffered)) = (found, &mut open.buffered) else {
                return Ok(Some(Step::Gap("the log went back to an unknown savepoint")));
            };
            open.savepoints.truncate(found + 1);
            buffered.bytes = open.savepoints[found].1;
            (buffered.file.seek(SeekFrom::Start(buffered.bytes))).map_err(cannot_buffer)?;
        } else if after("XA START ").is_some() {
            (open.has_begun, open.buffered) = (true, Some(Buffered::default()));
        } else if let Some(id) = after("XA COMMIT ") {
            return match id.ends_with(" one phase") {
                true => self.commit(),
                false => self.end_xa(id, true),
            };
        } else if let Some(id) = after("XA ROLLBACK ") {
            return self.end_xa(id, false);
        } else if after("XA END ").is_none() {
            open.has_ended = !open.has_begun;
            return self.forward();
        }
        Ok(None)
    }

    fn forward(&mut self) -> Result<Option<Step>> {
        let Some(buffered) = &mut self.open.as_mut().ok_or(Malformed)?.buffered else {
            return Ok(Some(Step::Event));
        };
        let event = &self.event;
        buffered.is_relevant |= match event.code() {
            event::TABLE_MAP => self.scope.is_ours(&mapped_name(event)?.database),
            _ => Query::is(event),
        };
        buffered
            .file
            .write_all(event.bytes())
            .map_err(cannot_buffer)?;
        buffered.bytes += event.bytes().len() as u64;
        Ok(None)
    }

    fn commit(&mut self) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let buffered = open.buffered.take();
        buffered.map_or(Ok(None), |buffered| self.release(buffered))
    }

    fn release(&mut self, mut buffered: Buffered) -> Result<Option<Step>> {
        buffered.file.rewind().map_err(cannot_buffer)?;
        self.released = Some((BufReader::new(buffered.file), buffered.bytes));
        Ok(None)
    }

    fn prepare_xa(&mut self, id: String) -> Option<Step> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let Some(buffered) = open.buffered.take() else {
            return Some(Step::Gap("an XA transaction has no start in the log"));
        };
        if self.rereads_until.is_none() {
            self.pending_xa.push(PendingXa {
                id: id.clone(),
                start: buffered.is_relevant.then(|| self.position.clone()),
            });
        }
        // An id can be used again, and then the later transaction is the one that is waiting.
        if (self.pending_xa.iter()).any(|it| it.id == id && it.start.is_some()) {
            self.waiting.insert(id, buffered);
        }
        None
    }

    fn end_xa(&mut self, id: String, commits: bool) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        if self.rereads_until.is_some() {
            return Ok(None);
        }
        let is_foreign = (self.pending_xa.iter()).any(|it| it.id == id && it.start.is_none());
        let buffered = self.waiting.remove(&id);
        open.ends_xa = Some(id);
        match buffered {
            _ if !commits || is_foreign => Ok(None),
            Some(buffered) => self.release(buffered),
            None => Ok(Some(Step::Gap(
                "an XA transaction from before the copy was committed",
            ))),
        }
    }
}

/// The server quotes a savepoint's name as the client's settings say.
fn unquoted(name: &str) -> String {
    match name.chars().next() {
        Some(quote @ ('`' | '"')) => {
            let inside = name[1..].strip_suffix(quote).unwrap_or(name);
            inside.replace(&format!("{quote}{quote}"), &quote.to_string())
        }
        _ => name.into(),
    }
}

fn cannot_buffer(error: io::Error) -> Fault {
    let message = format!("cannot hold a transaction in a temporary file: {error}. Set TMPDIR");
    Error::new(ErrorKind::Io, message).into()
}
