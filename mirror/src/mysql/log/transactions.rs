//! Groups events into transactions, and passes on only those that were committed.
//!
//! Events go straight through, unless a savepoint or XA may yet take them back. Those are held.

use std::collections::HashMap;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use tempfile::SpooledTempFile;
use upfuse_storage::{Error, ErrorKind};

use super::event::{self, Event, Opening};
use super::query::Query;
use super::stream::Stream;
use super::table_map::mapped_name;
use crate::mysql::bytes::{Malformed, lossy};
use crate::mysql::place::{Place, Prepared};
use crate::mysql::schema::Scope;
use crate::mysql::server::Server;
use crate::source::{Fault, Result};

/// What a transaction holds beyond this goes to a temporary file.
const HELD_IN_MEMORY_BYTES: usize = 1 << 20;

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
    pub place: Place,
    pub prepared: Vec<Prepared>,
    /// The events of those in `prepared` that have a start.
    waiting: HashMap<String, Held>,
    /// Up to this place, the log is read again only to fill `waiting`.
    skims_until: Option<Place>,
    open: Option<Open>,
    /// Held events that are being passed on, and how many bytes of them are left.
    released: Option<(BufReader<SpooledTempFile>, u64)>,
}

#[derive(Default)]
struct Open {
    opening: Opening,
    /// Whether it goes on until a COMMIT, or is one statement.
    has_begun: bool,
    has_ended: bool,
    held: Option<Held>,
    /// Each name, with the bytes held before it.
    savepoints: Vec<(String, u64)>,
    /// The XA transaction that this one ends.
    settles: Option<String>,
}

struct Held {
    file: SpooledTempFile,
    bytes: u64,
    concerns_us: bool,
}

impl Default for Held {
    fn default() -> Self {
        Self {
            file: SpooledTempFile::new(HELD_IN_MEMORY_BYTES),
            bytes: 0,
            concerns_us: false,
        }
    }
}

impl Transactions {
    pub fn open(server: &Server, place: Place, prepared: Vec<Prepared>) -> Result<Self> {
        let earliest = prepared.iter().find_map(|it| it.start.clone());
        let skims_until = earliest.is_some().then(|| place.clone());
        let place = earliest.unwrap_or(place);
        Ok(Self {
            stream: Stream::open(server, &place)?,
            scope: server.scope.clone(),
            event: Event::default(),
            place,
            prepared,
            waiting: HashMap::new(),
            skims_until,
            open: None,
            released: None,
        })
    }

    /// Where a new reader would go on from.
    pub fn last_boundary(&self) -> &Place {
        self.skims_until.as_ref().unwrap_or(&self.place)
    }

    /// Takes one event. Gives `None` if that left nothing to tell.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Step>> {
        let step = self.step(wait)?;
        let Some(until) = &self.skims_until else {
            return Ok(step);
        };
        if self.open.is_none() && self.place.order() >= until.order() {
            self.skims_until = None;
        }
        Ok(step.filter(|step| matches!(step, Step::Idle)))
    }

    fn step(&mut self, wait: Duration) -> Result<Option<Step>> {
        if let Some((reader, bytes @ 1..)) = &mut self.released {
            self.event.read_from(reader).map_err(cannot_hold)?;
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
                let opening = self.event.opening()?;
                if self.place.gtids.is_some() && opening.gtid.is_none() {
                    let message = "the source logged a transaction without a GTID";
                    return Err(Fault::Unreachable(message.into()));
                }
                Ok(self.begin(Open {
                    opening,
                    ..Open::default()
                }))
            }
            event::MARIADB_GTID => {
                let (is_single, is_xa) = self.event.is_single_and_is_xa()?;
                Ok(self.begin(Open {
                    has_begun: !is_single,
                    held: is_xa.then(Held::default),
                    ..Open::default()
                }))
            }
            event::COMMIT => self.commit(),
            event::XA_PREPARE => match self.event.prepared_id()? {
                Some(id) => Ok(self.prepare(id)),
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
            event::ANNOTATION => self.pass(),
            _ if !self.event.is_idle() => self.pass(),
            _ => {
                let (reached, place) = (&self.stream.reached, &self.place);
                let has_moved = (&reached.file, reached.offset) != (&place.file, place.offset);
                Ok((self.open.is_none() && has_moved).then(|| self.boundary(Open::default())))
            }
        }
    }

    /// A crash of the source can leave a transaction in the log without its end.
    fn begin(&mut self, open: Open) -> Option<Step> {
        self.open.replace(open).map(|_| Step::Undone)
    }

    fn boundary(&mut self, ended: Open) -> Step {
        let (place, reached) = (&mut self.place, &self.stream.reached);
        place.server.clone_from(&reached.server);
        place.file.clone_from(&reached.file);
        (place.created, place.offset) = (reached.created, reached.offset);
        if let (Some(gtids), Some((origin, number))) = (&mut place.gtids, ended.opening.gtid) {
            gtids.add(origin, number, number);
        }
        if let Some(id) = ended.settles {
            self.prepared.retain(|prepared| prepared.id != id);
        }
        Step::Boundary {
            committed_us: ended.opening.committed_us,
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
            let bytes = open.held.get_or_insert_default().bytes;
            open.savepoints.push((unquoted(&name), bytes));
        } else if let Some(name) = after("ROLLBACK TO ") {
            let name = unquoted(&name);
            let found = open
                .savepoints
                .iter()
                .rposition(|(other, _)| *other == name);
            let (Some(found), Some(held)) = (found, &mut open.held) else {
                return Ok(Some(Step::Gap("the log went back to an unknown savepoint")));
            };
            open.savepoints.truncate(found + 1);
            held.bytes = open.savepoints[found].1;
            (held.file.seek(SeekFrom::Start(held.bytes))).map_err(cannot_hold)?;
        } else if after("XA START ").is_some() {
            (open.has_begun, open.held) = (true, Some(Held::default()));
        } else if let Some(id) = after("XA COMMIT ") {
            return match id.ends_with(" one phase") {
                true => self.commit(),
                false => self.settle(id, true),
            };
        } else if let Some(id) = after("XA ROLLBACK ") {
            return self.settle(id, false);
        } else if after("XA END ").is_none() {
            open.has_ended = !open.has_begun;
            return self.pass();
        }
        Ok(None)
    }

    fn pass(&mut self) -> Result<Option<Step>> {
        let Some(held) = &mut self.open.as_mut().ok_or(Malformed)?.held else {
            return Ok(Some(Step::Event));
        };
        let event = &self.event;
        held.concerns_us |= match event.code() {
            event::TABLE_MAP => self.scope.is_ours(&mapped_name(event)?.database),
            _ => Query::is(event),
        };
        held.file.write_all(event.bytes()).map_err(cannot_hold)?;
        held.bytes += event.bytes().len() as u64;
        Ok(None)
    }

    fn commit(&mut self) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let held = open.held.take();
        held.map_or(Ok(None), |held| self.release(held))
    }

    fn release(&mut self, mut held: Held) -> Result<Option<Step>> {
        held.file.rewind().map_err(cannot_hold)?;
        self.released = Some((BufReader::new(held.file), held.bytes));
        Ok(None)
    }

    fn prepare(&mut self, id: String) -> Option<Step> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let Some(held) = open.held.take() else {
            return Some(Step::Gap("an XA transaction has no start in the log"));
        };
        if self.skims_until.is_none() {
            self.prepared.push(Prepared {
                id: id.clone(),
                start: held.concerns_us.then(|| self.place.clone()),
            });
        }
        // An id can be used again, and then the later transaction is the one that is waiting.
        if (self.prepared.iter()).any(|it| it.id == id && it.start.is_some()) {
            self.waiting.insert(id, held);
        }
        None
    }

    fn settle(&mut self, id: String, commits: bool) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        if self.skims_until.is_some() {
            return Ok(None);
        }
        let is_foreign = (self.prepared.iter()).any(|it| it.id == id && it.start.is_none());
        let held = self.waiting.remove(&id);
        open.settles = Some(id);
        match held {
            _ if !commits || is_foreign => Ok(None),
            Some(held) => self.release(held),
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

fn cannot_hold(error: io::Error) -> Fault {
    let message = format!("cannot hold a transaction in a temporary file: {error}. Set TMPDIR");
    Error::new(ErrorKind::Io, message).into()
}
