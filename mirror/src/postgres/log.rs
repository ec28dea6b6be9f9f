//! Reads the replication stream, and tells the server how far the mirror has stored it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use upfuse_storage::util::lock;

use super::backlog::{Backlog, Step};
use super::catalog::Catalog;
use super::codec::EPOCH_US;
use super::connection::{Connection, SILENCE};
use super::cursor::Cursor;
use super::followed::{Followed, RowOutcome};
use super::lsn::{Lsn, Visibility};
use super::pgoutput::{Relation, RowChange};
use super::poll::{PositionPoller, catalog_of};
use super::{Server, malformed, slot};
use crate::source::{
    Changes, Event, Fault, Log, PollResult, Position, Result, SchemaChange, SourceTable,
};

/// After this long without a message, the server is asked for one.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(3);
/// A tag, two positions and a clock.
const STREAM_HEADER_BYTES: usize = 25;

pub(super) struct WalLog {
    server: Arc<Server>,
    /// What comes before the stream.
    backlog: Option<Backlog>,
    stream: Connection,
    followed: Followed,
    row: RowChange,
    events: VecDeque<Event>,
    /// The transaction whose rows are arriving.
    transaction: Option<u32>,
    start: u64,
    order: u64,
    confirmed: u64,
    until: Option<u64>,
    /// The catalog at `until`, if that is a snapshot's position.
    final_catalog: Option<Arc<Catalog>>,
    has_ended: bool,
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
    pub fn new(
        server: &Arc<Server>,
        (backlog, stream): (Option<Backlog>, Connection),
        from: &Position,
        tables: &[Arc<SourceTable>],
        until: Option<&Position>,
    ) -> Result<Self> {
        let until = until.map(|until| until.order);
        let snapshot = lock(&server.catalogs).of_snapshot.clone();
        let snapshot = snapshot.filter(|(order, _)| Some(*order) == until);
        let mut log = Self {
            server: server.clone(),
            backlog,
            stream,
            followed: Followed::new(tables)?,
            row: RowChange::default(),
            events: VecDeque::new(),
            transaction: None,
            start: from.order,
            order: from.order,
            confirmed: 0,
            until,
            final_catalog: snapshot.map(|(_, catalog)| catalog),
            has_ended: false,
            poller: None,
            catalog: None,
            reconciled: None,
            awaits_answer: false,
            urgent_requests: (0, Instant::now()),
        };
        log.reach(from.order, None);
        Ok(log)
    }

    /// Takes in the next message, if it is here already. Returns whether it added rows.
    fn read_buffered(&mut self, changes: &mut Changes) -> Result<Option<bool>> {
        let Some(backlog) = &mut self.backlog else {
            return match self.stream.buffered_message()? {
                Some(b'd') => self.read_streamed(changes).map(Some),
                Some(_) => Err(self.stream.messages.lost("the server ended the log")),
                None => Ok(None),
            };
        };
        match backlog.step()? {
            Step::Message => return self.read_change(changes).map(Some),
            Step::Waiting => return Ok(None),
            Step::Reached(place) => self.reach(place.0, None),
            Step::Ended => self.backlog = None,
            Step::GaveUp(place) => {
                self.backlog = None;
                self.stream = slot::stream(&self.server, None, &place.position())?;
            }
        }
        Ok(Some(false))
    }

    fn read_streamed(&mut self, changes: &mut Changes) -> Result<bool> {
        let mut cursor = Cursor(self.stream.messages.body());
        if cursor.u8()? != b'k' {
            return self.read_change(changes);
        }
        let (sent, _clock, wants_answer) = (cursor.u64()?, cursor.u64()?, cursor.u8()? == 1);
        if self.transaction.is_none() {
            self.reach(sent, None);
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
            None => (self.stream.messages.body().get(STREAM_HEADER_BYTES..)).unwrap_or_default(),
        });
        match cursor.u8()? {
            tag @ (b'I' | b'U' | b'D') => {
                let (id, message) = (cursor.u32()?, (tag, cursor.0));
                match self.followed.add_row(id, message, &mut self.row, changes)? {
                    RowOutcome::Added => return Ok(true),
                    RowOutcome::Skipped => {}
                    RowOutcome::NewLabel(id, number, label) => {
                        let (transaction, catalog) = self.catalog_for_transaction()?;
                        (self.followed).learn_label((id, number, label), transaction, &catalog);
                        let backlog = self.backlog.as_mut().map(|it| &mut it.connection);
                        backlog.unwrap_or(&mut self.stream).messages.step_back();
                    }
                }
            }
            b'B' => {
                let (commit, _time, id) = (cursor.u64()?, cursor.u64()?, cursor.u32()?);
                match self.until {
                    Some(until) if commit >= until => self.reach(until, None),
                    _ => self.transaction = Some(id),
                }
            }
            b'C' => {
                let (_flags, _commit, end) = (cursor.u8()?, cursor.u64()?, cursor.u64()?);
                let time = (cursor.u64()? as i64).saturating_add(EPOCH_US);
                self.transaction = None;
                self.reach(end, Some(time));
            }
            b'R' => {
                let relation = Relation::read(cursor)?;
                let (transaction, catalog) = self.catalog_for_transaction()?;
                self.followed.describe(&relation, transaction, &catalog);
            }
            b'T' => {
                let (count, _options) = (cursor.u32()?, cursor.u8()?);
                let relations = (0..count).map(|_| cursor.u32()).collect::<Result<_>>()?;
                self.followed.truncate(&relations);
            }
            // The name of a type, and the origin of a transaction.
            b'Y' | b'O' => {}
            _ => return Err(malformed("log message")),
        }
        self.queue_schema_changes();
        Ok(false)
    }

    fn queue_schema_changes(&mut self) {
        let changes = self.followed.changes.drain(..);
        self.events.extend(changes.map(Event::Schema));
    }

    /// Notes that every transaction before `order` has been given.
    fn reach(&mut self, order: u64, committed_us: Option<i64>) {
        let end = self.until.filter(|&until| order >= until);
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
    }

    /// A catalog that includes the open transaction. The log can be ahead of what queries see,
    /// for an instant or for as long as a commit waits for a synchronous standby.
    fn catalog_for_transaction(&mut self) -> Result<(u32, Arc<Catalog>)> {
        let transaction = self.transaction.ok_or_else(|| malformed("log message"))?;
        if let Some(catalog) = &self.final_catalog {
            return Ok((transaction, catalog.clone()));
        }
        let start = Instant::now();
        loop {
            if let Some((catalog, seen)) = &self.catalog
                && seen.sees(transaction)
            {
                return Ok((transaction, catalog.clone()));
            }
            if start.elapsed() > SILENCE {
                return Err(Fault::Unreachable(format!(
                    "transaction {transaction} on the source is logged and not yet visible: \
                     it may be waiting for a synchronous standby"
                )));
            }
            self.server.cancel.check()?;
            if !self.read_catalog()?.1.sees(transaction) {
                std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(100)));
            }
        }
    }

    fn read_catalog(&mut self) -> Result<&(Arc<Catalog>, Visibility)> {
        let poller = match &mut self.poller {
            Some(poller) => poller,
            none => none.insert(PositionPoller::open(&self.server)?),
        };
        Ok(self.catalog.insert(poller.catalog()?))
    }

    /// A server that is shutting down keeps asking until all it has sent is confirmed, and would
    /// not stop meanwhile.
    fn answer(&mut self) -> Result<()> {
        let (count, last) = self.urgent_requests;
        let count = if last.elapsed() < KEEPALIVE_AFTER {
            count + 1
        } else {
            0
        };
        self.urgent_requests = (count, Instant::now());
        if count > 3 {
            return Err(self.stream.messages.lost("the server is shutting down"));
        }
        self.send_status(false)
    }

    /// Claims to have received no more than is confirmed. That makes the server report its own
    /// position whenever it has read all its log.
    fn send_status(&mut self, wants_answer: bool) -> Result<()> {
        let mut message = b"d\0\0\0\x26r".to_vec();
        let now = chrono::Utc::now().timestamp_micros() - EPOCH_US;
        for field in [self.confirmed, self.confirmed, self.confirmed, now as u64] {
            message.extend(field.to_be_bytes());
        }
        message.push(wants_answer.into());
        self.stream.messages.send(&message)
    }

    fn receive(&mut self, wait: Duration) -> Result<()> {
        if let Some(backlog) = &mut self.backlog {
            backlog.connection.receive(wait)?;
            // The stream is not read yet, and must know that the mirror lives.
            if self.stream.messages.received_at.elapsed() > KEEPALIVE_AFTER {
                self.send_status(false)?;
                self.stream.messages.received_at = Instant::now();
            }
            return Ok(());
        }
        if !self.awaits_answer && self.stream.messages.received_at.elapsed() > KEEPALIVE_AFTER {
            self.send_status(true)?;
            self.stream.messages.received_at = Instant::now();
            self.awaits_answer = true;
        }
        if self.stream.receive(wait)? {
            self.awaits_answer = false;
        }
        Ok(())
    }
}

impl Log for WalLog {
    fn next(&mut self, changes: &mut Changes, wait: Duration) -> Result<Event> {
        let (mut has_rows, mut waiting_since) = (false, None);
        loop {
            if let Some(event) = self.events.pop_front() {
                if let Event::Boundary { order, .. } = event {
                    self.order = order;
                }
                return Ok(event);
            }
            if self.has_ended {
                return Ok(Event::End);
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
        Lsn(self.order).position()
    }

    fn reconcile(&mut self, poll: &PollResult) -> Result<Vec<SchemaChange>> {
        let (last_order, last_number) = self.reconciled.unwrap_or_default();
        let is_final = self.has_ended && self.final_catalog.is_some();
        let Some((number, seen)) = catalog_of(poll) else {
            return Ok(Vec::new());
        };
        if is_final || poll.order < last_order || Some(number) == last_number {
            return Ok(Vec::new());
        }
        let polled = lock(&self.server.catalogs).get(number);
        let catalog = match polled {
            Some(catalog) if poll.order >= self.start => {
                let is_complete = self.followed.reconcile(&catalog, Some(&seen));
                self.reconciled = Some((poll.order, is_complete.then_some(number)));
                catalog
            }
            past => {
                let present = self.read_catalog()?.0.clone();
                self.followed
                    .reconcile_conservatively(past.as_deref(), &present);
                present
            }
        };
        if self.until.is_none() {
            self.followed.report_others(&catalog);
        }
        Ok(std::mem::take(&mut self.followed.changes))
    }

    fn confirm(&mut self, position: &Position) -> Result<()> {
        self.confirmed = self.confirmed.max(position.order);
        self.send_status(false)
    }
}
