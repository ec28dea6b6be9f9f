//! Reads a long stretch of log by query. The stream makes a system call for each row, which costs
//! the server several times what decoding does; a query's result is sent in bulk.
//!
//! A temporary copy of the mirror's slot is used up on the way. The slot itself is held by the
//! stream, which starts where the backlog ends.

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;

use crate::postgres::connection::{Connection, Purpose};
use crate::postgres::cursor::Cursor;
use crate::postgres::lsn::Lsn;
use crate::postgres::{Server, slot};
use crate::source::Result;

/// A shorter backlog is not worth a second reading of the log.
const LEAST_BYTES: u64 = 16 << 20;
/// The server keeps one query's result in a temporary file.
const BYTES_PER_QUERY: u64 = 256 << 20;
/// Each query reads again from before the oldest open transaction. Past this, the stream is
/// cheaper.
const MOST_REREAD_BYTES: u64 = 1 << 30;
const COPY_SIGNATURE: &[u8] = b"PGCOPY";
const COPY_HEADER_BYTES: usize = 19;
/// Lack of a resource, such as slots or disk, or of a right.
const REFUSALS: &[&str] = &["53", "42501"];

pub(super) struct Backlog {
    pub connection: Connection,
    /// Where the stream takes over.
    pub end: Lsn,
    slot: String,
    /// As a literal.
    publication: String,
    /// Every transaction before it has been given.
    reached: Lsn,
    restart: Lsn,
    is_asking: bool,
    /// Whether some of the answer has been given.
    has_given: bool,
}

pub(super) enum Step {
    /// One of pgoutput's, which [`Backlog::message`] gives.
    Message,
    Waiting,
    Reached(Lsn),
    /// The stream has to go on from here, which is short of the end.
    GaveUp(Lsn),
    Ended,
}

impl Backlog {
    /// `None` if the stream had better read it all.
    pub fn open(server: &Arc<Server>, control: &mut Connection, from: Lsn) -> Result<Option<Self>> {
        let attachment = server.attachment();
        let name = &attachment.name;
        // One more slot must stay free for a snapshot. A slot's copy does not wait for the
        // standbys that may take over, so the backlog ends where they are.
        let found = control.query(&format!(
            "SELECT least(pg_current_wal_flush_lsn(), (
                     SELECT min(restart_lsn) FROM pg_replication_slots
                     WHERE slot_name = ANY (regexp_split_to_array(
                         lower(current_setting('synchronized_standby_slots', true)), '\\W+')))),
                 restart_lsn
             FROM pg_replication_slots
             WHERE slot_name = '{name}' AND confirmed_flush_lsn <= '{from}'
               AND restart_lsn IS NOT NULL AND current_setting('max_replication_slots')::int
                   >= (SELECT count(*) + 2 FROM pg_replication_slots)"
        ))?;
        let Some(row) = found.first() else {
            return Ok(None);
        };
        let (end, restart): (Lsn, Lsn) = (row.get(0)?, row.get(1)?);
        if end.0.saturating_sub(from.0) < LEAST_BYTES || rereads_too_much(restart, from) {
            return Ok(None);
        }
        let mut connection = Connection::open(server, Purpose::Rows)?;
        // Whatever is wrong with the slot, starting the stream says best.
        let Ok(slot) = slot::copy(server, &mut connection, name) else {
            return Ok(None);
        };
        let mut backlog = Self {
            connection,
            end,
            slot,
            publication: escape_literal(&attachment.publication_list()),
            reached: from,
            restart,
            is_asking: false,
            has_given: false,
        };
        let (confirmed, _) = backlog.slot_positions()?;
        if confirmed < from {
            let slot = &backlog.slot;
            let advance = format!("SELECT pg_replication_slot_advance('{slot}', '{from}')");
            backlog.connection.query(&advance)?;
        }
        Ok((confirmed <= from).then_some(backlog))
    }

    /// Waits for nothing but short queries.
    pub fn step(&mut self) -> Result<Step> {
        if !self.is_asking {
            return self.ask();
        }
        loop {
            match self.connection.buffered_message() {
                Ok(Some(b'd')) if !self.message()?.is_empty() => {
                    self.has_given = true;
                    return Ok(Step::Message);
                }
                Ok(Some(b'Z')) => break,
                Ok(Some(_)) => {}
                Ok(None) => return Ok(Step::Waiting),
                Err(_) if !self.has_given && self.connection.failed_with(REFUSALS) => {
                    return Ok(Step::GaveUp(self.reached));
                }
                Err(fault) => return Err(fault),
            }
        }
        self.is_asking = false;
        (self.reached, self.restart) = self.slot_positions()?;
        Ok(Step::Reached(self.reached))
    }

    /// The one value of a row of a binary COPY. Its trailer gives none.
    pub fn message(&self) -> Result<&[u8]> {
        let mut row = Cursor(self.connection.messages.body());
        if row.0.starts_with(COPY_SIGNATURE) {
            row.take(COPY_HEADER_BYTES)?;
        }
        Ok(match row.u16()? {
            1 => row.value()?.unwrap_or_default(),
            _ => &[],
        })
    }

    fn ask(&mut self) -> Result<Step> {
        if self.reached >= self.end {
            return Ok(Step::Ended);
        }
        if rereads_too_much(self.restart, self.reached) {
            return Ok(Step::GaveUp(self.reached));
        }
        // This gives the transactions whose commit starts before `until`; a stream, the others.
        let until = Lsn(self.end.0.min(self.reached.0 + BYTES_PER_QUERY));
        self.connection.start(&format!(
            "COPY (SELECT data FROM pg_logical_slot_get_binary_changes('{}', '{until}', NULL,
                 'proto_version', '1', 'messages', 'true', 'publication_names', {}))
             TO STDOUT (FORMAT binary)",
            self.slot, self.publication
        ))?;
        (self.is_asking, self.has_given) = (true, false);
        Ok(Step::Waiting)
    }

    /// How far the slot's copy is used up, and where its next reading starts.
    fn slot_positions(&mut self) -> Result<(Lsn, Lsn)> {
        let row = self.connection.row(&format!(
            "SELECT confirmed_flush_lsn, restart_lsn FROM pg_replication_slots
             WHERE slot_name = '{}'",
            self.slot
        ))?;
        Ok((row.get(0)?, row.get(1)?))
    }
}

fn rereads_too_much(restart: Lsn, from: Lsn) -> bool {
    from.0.saturating_sub(restart.0) > MOST_REREAD_BYTES
}
