//! Reads the replication stream, and tells the server how far the mirror has stored it.

mod backlog;
mod catalogs;
mod hold;
mod keepalive;
mod refill;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::util::lock;

use self::backlog::{Backlog, Step};
use self::hold::Hold;
use super::catalog::Catalog;
use super::codec::EPOCH_US;
use super::cursor::Cursor;
use super::followed::{Followed, Repartitioning, RowOutcome};
use super::lsn::{Lsn, Visibility};
use super::pgoutput::{Begin, Relation, RowChange, STREAM_HEADER_BYTES};
use super::poll::PositionPoller;
use super::proof::{Evidence, Prover, Witness};
use super::slot::{Access, Stream};
use super::{Server, malformed, standby};
use crate::source::{Changes, Event, Log, PollResult, Position, Result, SchemaChange, SourceTable};

pub(super) struct WalLog {
    server: Arc<Server>,
    /// What comes before the stream.
    backlog: Option<Backlog>,
    stream: Stream,
    followed: Followed,
    row: RowChange,
    events: VecDeque<Event>,
    /// The transaction whose rows are arriving.
    transaction: Option<Begin>,
    /// For the last boundary.
    witness: Option<Witness>,
    /// The last whole transaction, until a boundary after it is given.
    newest_transaction: Option<Begin>,
    session: u64,
    start: u64,
    order: u64,
    confirmed: u64,
    until: Option<u64>,
    /// The catalog at `until`, if that is a snapshot's position.
    final_catalog: Option<Arc<Catalog>>,
    has_ended: bool,
    hold: Option<Hold>,
    /// What the catalog that ended the last hold saw, until a poll has seen as much.
    settled: Option<Visibility>,
    poller: Option<PositionPoller>,
    /// The newest catalog read for Relation messages.
    catalog: Option<(Arc<Catalog>, Visibility)>,
    /// The position of the last poll that was reconciled, and the number of its catalog if that
    /// has nothing more to tell.
    reconciled: Option<(u64, Option<u64>)>,
    awaits_answer: bool,
    /// How often in a row the server has asked for an answer at once after getting one.
    urgent_requests: (u32, Instant),
}

impl WalLog {
    pub fn open(
        server: &Arc<Server>,
        access: Access,
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Self> {
        let mut prover = Prover::open(server)?;
        standby::check(server)?;
        prover.prove(access, from)?;
        if let Some(until) = until.filter(|it| it.order > from.order && !it.resume.is_empty()) {
            prover.prove(access, until)?;
        }
        let (control, start) = (&mut prover.control, Lsn(from.order));
        let backlog = match (access, until) {
            (Access::Own, None) => Backlog::open(server, control, start)?,
            _ => None,
        };
        let start = backlog.as_ref().map_or(start, |backlog| backlog.end);
        let stream = Stream::open(server, control, access, start)?;

        let until = until.map(|until| until.order);
        let snapshot = lock(&server.catalogs).of_snapshot.clone();
        let snapshot = snapshot.filter(|(order, _)| Some(*order) == until);
        let repartitioning = match (until, &snapshot) {
            (None, _) => Repartitioning::Follow,
            (Some(_), Some(_)) => Repartitioning::RemoveOnly,
            (Some(_), None) => Repartitioning::CopyAgain,
        };
        let checks_text = stream.connection.is_text_unchecked;
        let mut log = Self {
            server: server.clone(),
            backlog,
            stream,
            followed: Followed::new(tables, repartitioning, checks_text)?,
            row: RowChange::default(),
            events: VecDeque::new(),
            transaction: None,
            witness: Witness::of(from),
            newest_transaction: None,
            session: prover.session,
            start: from.order,
            order: from.order,
            confirmed: 0,
            until,
            final_catalog: snapshot.map(|(_, catalog)| catalog),
            has_ended: false,
            hold: None,
            settled: None,
            poller: None,
            catalog: None,
            reconciled: None,
            awaits_answer: false,
            urgent_requests: (0, Instant::now()),
        };
        log.reach(from.order, None)?;
        Ok(log)
    }

    /// Takes in the next message, if it is here already. Returns whether it added rows.
    fn read_buffered(&mut self, changes: &mut Changes) -> Result<Option<bool>> {
        let Some(backlog) = &mut self.backlog else {
            return match self.stream.connection.buffered_message()? {
                Some(b'd') => self.read_streamed(changes).map(Some),
                Some(_) => Err(self
                    .stream
                    .connection
                    .messages
                    .lost("the server ended the log")),
                None => Ok(None),
            };
        };
        match backlog.step()? {
            Step::Message => return self.read_change(changes).map(Some),
            Step::Waiting => return Ok(None),
            Step::Reached(place) => self.reach(place.0, None)?,
            Step::Ended => self.backlog = None,
            Step::GaveUp(place) => {
                self.backlog = None;
                let mut control = self.server.connect()?;
                self.stream = Stream::open(&self.server, &mut control, Access::Own, place)?;
            }
        }
        Ok(Some(false))
    }

    fn read_streamed(&mut self, changes: &mut Changes) -> Result<bool> {
        let mut cursor = Cursor(self.stream.connection.messages.body());
        if cursor.u8()? != b'k' {
            return self.read_change(changes);
        }
        let (sent, _clock, wants_answer) = (cursor.u64()?, cursor.u64()?, cursor.u8()? == 1);
        if self.transaction.is_none() {
            self.reach(sent, None)?;
        }
        if wants_answer {
            self.answer()?;
        }
        Ok(false)
    }

    /// Takes in the current message, which is pgoutput's.
    fn read_change(&mut self, changes: &mut Changes) -> Result<bool> {
        let mut cursor = Cursor(match &self.backlog {
            Some(backlog) => backlog.message()?,
            None => (self
                .stream
                .connection
                .messages
                .body()
                .get(STREAM_HEADER_BYTES..))
            .unwrap_or_default(),
        });
        match cursor.u8()? {
            tag @ (b'I' | b'U' | b'D') => {
                let transaction = self.transaction.ok_or_else(|| malformed("log message"))?;
                let (id, message) = ((cursor.u32()?, transaction.id), (tag, cursor.0));
                match self.followed.add_row(id, message, &mut self.row, changes)? {
                    RowOutcome::Added => return Ok(true),
                    RowOutcome::Skipped => {}
                    RowOutcome::NewLabel(id, number, label) => {
                        let (transaction, catalog) = self.catalog_for_transaction()?;
                        (self.followed).learn_label((id, number, label), transaction, &catalog);
                        let backlog = self.backlog.as_mut().map(|it| &mut it.connection);
                        backlog
                            .unwrap_or(&mut self.stream.connection)
                            .messages
                            .step_back();
                    }
                }
            }
            b'B' => {
                let begin = Begin::read(cursor)?;
                match self.until {
                    Some(until) if begin.commit >= until => self.reach(until, None)?,
                    _ => self.transaction = Some(begin),
                }
                if let Some(hold) = &mut self.hold {
                    hold.pass(begin.id);
                }
            }
            b'C' => {
                let (_flags, _commit, end) = (cursor.u8()?, cursor.u64()?, cursor.u64()?);
                let time = (cursor.u64()? as i64).saturating_add(EPOCH_US);
                self.newest_transaction = self.transaction.take();
                self.reach(end, Some(time))?;
            }
            b'R' => {
                let relation = Relation::read(cursor)?;
                let (transaction, catalog) = self.catalog_for_transaction()?;
                self.followed.describe(&relation, transaction, &catalog);
                if std::mem::take(&mut self.followed.is_ahead) {
                    self.hold_past_catalog()?;
                }
            }
            b'T' => {
                let (count, _options) = (cursor.u32()?, cursor.u8()?);
                let relations = (0..count).map(|_| cursor.u32()).collect::<Result<_>>()?;
                let transaction = self.transaction.ok_or_else(|| malformed("log message"))?;
                self.followed.truncate(&relations, transaction.id);
            }
            // The name of a type, the origin of a transaction, and anyone's logical message.
            b'Y' | b'O' | b'M' => {}
            _ => return Err(malformed("log message")),
        }
        self.queue_schema_changes();
        Ok(false)
    }

    fn note_boundary(&mut self, order: u64) {
        self.order = order;
        if let Some(begin) = self.newest_transaction.take() {
            self.witness = Some(Witness {
                session: self.session,
                evidence: Evidence::Transaction(begin),
            });
        }
    }

    fn queue_schema_changes(&mut self) {
        let changes = self.followed.changes.drain(..);
        self.events.extend(changes.map(Event::Schema));
    }

    /// Notes that every transaction before `order` has been given.
    fn reach(&mut self, order: u64, mut committed_us: Option<i64>) -> Result<()> {
        let end = self.until.filter(|&until| order >= until);
        if self.hold.is_some() {
            if end.is_none() && !self.settle(order)? {
                return Ok(());
            }
            // The boundary ends many transactions.
            (self.hold, committed_us) = (None, None);
        }
        if let (Some(_), Some(catalog)) = (end, &self.final_catalog)
            && Some(self.start) <= end
        {
            self.followed.reconcile(catalog, None);
            self.queue_schema_changes();
        }
        let order = end.unwrap_or(order);
        if order > self.order {
            self.events.push_back(Event::Boundary {
                order,
                committed_us,
            });
        }
        self.has_ended = end.is_some();
        Ok(())
    }
}

impl Log for WalLog {
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event> {
        standby::check(&self.server)?;
        let (mut has_rows, mut waiting_since) = (false, None);
        loop {
            if let Some(event) = self.events.pop_front() {
                if let Event::Boundary { order, .. } = event {
                    self.note_boundary(order);
                }
                return Ok(event);
            }
            if self.has_ended {
                return Ok(Event::End);
            }
            if self.hold.as_ref().is_some_and(Hold::is_reading) {
                return self.read_partitions(changes).map(|()| Event::Rows);
            }
            match self.read_buffered(changes)? {
                Some(has_added) => has_rows |= has_added,
                None if has_rows => return Ok(Event::Rows),
                None => match waiting_since.map(|since: Instant| since.elapsed()) {
                    Some(waited) if waited >= wait => return Ok(Event::Idle),
                    waited => {
                        waiting_since.get_or_insert_with(Instant::now);
                        self.receive(wait - waited.unwrap_or_default())?;
                    }
                },
            }
        }
    }

    fn position(&self) -> Position {
        match &self.witness {
            Some(witness) => witness.at(self.order),
            None => Lsn(self.order).position(),
        }
    }

    fn reconcile(&mut self, poll: &PollResult) -> Result<Vec<SchemaChange>> {
        self.catch_up_with(poll)
    }

    fn is_mid_change(&self) -> bool {
        self.hold.is_some()
    }

    fn confirm(&mut self, position: &Position) -> Result<()> {
        standby::check(&self.server)?;
        self.confirmed = self.confirmed.max(position.order);
        self.send_status(false)
    }
}
