//! Groups events into transactions, and passes on only those that were committed.
//!
//! Events go straight through, unless a savepoint or XA may yet take them back. Those are buffered.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::buffered::{Buffered, Released};
use super::event::{self, Event, TransactionStart};
use super::head::Head;
use super::query::Query;
use super::stream::Stream;
use super::table_map::mapped_name;
use crate::mysql::bytes::{Malformed, lossy};
use crate::mysql::position::{BinlogPosition, Mark, PendingXa};
use crate::mysql::schema::Scope;
use crate::mysql::server::{Server, ask_log_end};
use crate::source::Result;

/// For a caller that has nothing else to do. A silent server fails a read by itself.
pub(super) const PATIENTLY: Duration = Duration::from_secs(1);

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
    /// From this order on, no transaction that the position had at the start is left to skip.
    exact_from: u64,
    /// How many transactions have ended.
    pub count: u64,
    open: Option<Open>,
    released: Option<Released>,
}

#[derive(Default)]
struct Open {
    start: TransactionStart,
    head: Option<Head>,
    /// Whether it goes on until a COMMIT, or is one statement.
    has_begun: bool,
    has_ended: bool,
    buffered: Option<Buffered>,
    /// Each name, with the bytes buffered before it.
    savepoints: Vec<(String, u64)>,
    /// The XA transaction that this one ends.
    ends_xa: Option<String>,
}

impl Transactions {
    /// `position` must be one of the current server, as `locate` gives it.
    pub fn open(server: &Server, position: BinlogPosition) -> Result<Self> {
        let mut client = server.connect_to_current()?;
        let exact_from = match position.only_gtids() {
            Some(_) => ask_log_end(&mut client)?.order(),
            None => 0,
        };
        Ok(Self {
            stream: Stream::request(client, &position)?,
            scope: server.scope.clone(),
            event: Event::default(),
            position,
            pending_xa: Vec::new(),
            waiting: HashMap::new(),
            exact_from,
            count: 0,
            open: None,
            released: None,
        })
    }

    /// Takes on a transaction that was prepared before the position. Its start is one of `server`.
    pub fn resume_xa(&mut self, server: &Server, pending: PendingXa) -> Result<()> {
        if let Some(start) = &pending.start {
            let end = ask_log_end(&mut server.connect()?)?.order();
            let mut earlier = Self::open(server, start.clone())?;
            while !earlier.waiting.contains_key(&pending.id) && earlier.position.order() < end {
                earlier.next(PATIENTLY)?;
            }
            self.waiting
                .extend(earlier.waiting.remove_entry(&pending.id));
        }
        self.pending_xa.push(pending);
        Ok(())
    }

    /// The mark of the next transaction, if one starts before `order`. It may be left unfinished.
    pub fn next_mark(&mut self, order: u64) -> Result<Option<Mark>> {
        let count = self.count;
        while self.open.is_some() || self.position.order() < order {
            self.next(PATIENTLY)?;
            if self.count > count {
                return Ok(self.position.last.clone());
            }
            if let Some(open) = &mut self.open
                && let Some(head) = open.head.take_if(|head| head.is_full())
            {
                return Ok(Some(head.into_mark(open.start.gtid.clone(), None)));
            }
        }
        Ok(None)
    }

    /// Reads to the end of the transaction that is open, if one is.
    pub fn skip_transaction(&mut self) -> Result<()> {
        while self.open.is_some() {
            self.next(PATIENTLY)?;
        }
        Ok(())
    }

    /// Takes one event. Gives `None` if that left nothing to tell.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Step>> {
        if let Some(released) = &mut self.released
            && released.next(&mut self.event)?
        {
            return Ok(Some(Step::Event));
        }
        self.released = None;
        if let Some(ended) = self.open.take_if(|open| open.has_ended) {
            return Ok(Some(self.boundary(ended)));
        }
        if !self.stream.next(&mut self.event, wait)? {
            return Ok(Some(Step::Idle));
        }
        if let Some(head) = self.open.as_mut().and_then(|open| open.head.as_mut()) {
            head.add(&self.event);
        }
        match self.event.code() {
            event::GTID | event::ANONYMOUS_GTID | event::TAGGED_GTID => self.begin(Open::default()),
            event::MARIADB_GTID => {
                let (is_single, is_xa) = self.event.is_single_and_is_xa()?;
                self.begin(Open {
                    has_begun: !is_single,
                    buffered: is_xa.then(Buffered::default),
                    ..Open::default()
                })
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
    fn begin(&mut self, mut open: Open) -> Result<Option<Step>> {
        open.start = self.event.start()?;
        let start = self.stream.event_start();
        open.head = Some(Head::new(&self.event, start, &open.start));
        Ok(self.open.replace(open).map(|_| Step::Undone))
    }

    fn boundary(&mut self, ended: Open) -> Step {
        let (position, reached) = (&mut self.position, &self.stream.reached);
        position.file.clone_from(&reached.file);
        (position.created, position.offset) = (reached.created, reached.offset);
        position.is_exact = position.is_exact || position.order() >= self.exact_from;
        if let Some(head) = ended.head {
            let gtid = ended.start.gtid;
            // After a transaction without a GTID, only the offset tells where we are.
            position.gtids.take_if(|_| gtid.is_none());
            let added = position.gtids.as_mut().zip(gtid.as_ref());
            let follows = added.and_then(|(gtids, gtid)| gtids.add(gtid));
            position.last = Some(head.into_mark(gtid, follows));
            self.count += 1;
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
            let bytes = open.buffered.get_or_insert_default().len();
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
            buffered.truncate(open.savepoints[found].1)?;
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
        buffered.push(event)?;
        Ok(None)
    }

    fn commit(&mut self) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let buffered = open.buffered.take();
        buffered.map_or(Ok(None), |buffered| self.release(buffered))
    }

    fn release(&mut self, buffered: Buffered) -> Result<Option<Step>> {
        self.released = Some(buffered.release()?);
        Ok(None)
    }

    fn prepare_xa(&mut self, id: String) -> Option<Step> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
        let Some(buffered) = open.buffered.take() else {
            return Some(Step::Gap("an XA transaction has no start in the log"));
        };
        self.pending_xa.push(PendingXa {
            id: id.clone(),
            start: buffered.is_relevant.then(|| self.position.clone()),
        });
        if buffered.is_relevant {
            self.waiting.insert(id, buffered);
        }
        None
    }

    fn end_xa(&mut self, id: String, commits: bool) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_default();
        open.has_ended = true;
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
