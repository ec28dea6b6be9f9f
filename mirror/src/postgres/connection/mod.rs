//! A blocking client for queries and replication alike. Rows are read where they were received.

mod login;
mod messages;

use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use self::login::log_in;
use self::messages::MessageStream;
pub(super) use self::messages::SILENCE;
use super::cursor::Cursor;
use super::{Server, malformed};
use crate::source::{Fault, Message, Result, invalid};
use crate::transport::TICK;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Queries,
    /// Reads tables' rows.
    Rows,
    /// Takes replication commands as well as queries.
    Replication,
}

pub(super) struct Connection {
    pub messages: MessageStream,
    /// The id of the server's process, once logged in.
    pub process: u32,
    /// As `server_version_num` gives it.
    pub version: u32,
    pub is_standby: bool,
    /// Whether the server sends text as it is stored, which need not be UTF-8.
    pub is_text_unchecked: bool,
    server: Arc<Server>,
    /// Whether the process may stay silent for as long as it is seen to be working.
    waits_while_working: bool,
    /// The SQLSTATE of the error that ended the last statement, if one did.
    error_code: Option<String>,
}

/// One row of a result, as text.
pub(super) struct Row(pub Vec<Option<String>>);

impl Connection {
    pub fn open(server: &Arc<Server>, purpose: Purpose) -> Result<Self> {
        let mut connection = Self {
            messages: MessageStream::open(&server.endpoint, &server.cancel)?,
            process: 0,
            version: 0,
            is_standby: false,
            is_text_unchecked: false,
            server: server.clone(),
            waits_while_working: false,
            error_code: None,
        };
        log_in(&mut connection, &server.endpoint, purpose)?;
        connection.waits_while_working = true;
        Ok(connection)
    }

    /// During a failover the address may lead to a server that is about to be promoted.
    pub fn refuse_standby(&self) -> Result<()> {
        let endpoint = &self.server.endpoint;
        match self.is_standby {
            true => Err(Fault::Unreachable(format!(
                "{endpoint} is a standby, until it is promoted"
            ))),
            false => Ok(()),
        }
    }

    /// Runs `;`-separated statements, and gives the rows of all of them.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.start(sql)?;
        self.rows()
    }

    /// The last row of statements that give at least one.
    pub fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.pop().ok_or_else(|| malformed("result"))
    }

    pub fn start(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out))
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|_| invalid("a name for the source holds a zero byte"))?;
        self.error_code = None;
        self.messages.received_at = Instant::now();
        self.messages.send(&out)
    }

    /// The rows up to where the server is ready again. After an error of the server's the
    /// connection can still be used.
    pub fn rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.next_message() {
                Ok(b'D') => rows.push(Row::read(self.messages.body())?),
                Ok(b'Z') => return Ok(rows),
                Ok(_) => {}
                Err(fault) => {
                    if self.error_code.is_some() {
                        while self.next_message().is_ok_and(|tag| tag != b'Z') {}
                    }
                    return Err(fault);
                }
            }
        }
    }

    /// Whether the server ended the last statement with one of these errors or classes of error.
    pub fn failed_with(&self, codes: &[&str]) -> bool {
        let code = self.error_code.as_deref();
        code.is_some_and(|code| codes.iter().any(|start| code.starts_with(start)))
    }

    /// Waits for a message and gives its tag.
    #[inline]
    pub fn next_message(&mut self) -> Result<u8> {
        loop {
            match self.buffered_message()? {
                Some(tag) => return Ok(tag),
                None => self.receive(TICK)?,
            };
        }
    }

    /// The tag of the next message, if it is here already.
    #[inline]
    pub fn buffered_message(&mut self) -> Result<Option<u8>> {
        loop {
            match self.messages.advance() {
                Some(b'E') => return Err(self.read_error()?),
                Some(b'N' | b'S') => {}
                tag => return Ok(tag),
            }
        }
    }

    /// Waits for more bytes. False if none came.
    pub fn receive(&mut self, wait: Duration) -> Result<bool> {
        let has_more = self.messages.receive(wait)?;
        if has_more || self.messages.received_at.elapsed() < SILENCE {
            return Ok(has_more);
        }
        let is_working = self.waits_while_working && self.is_working()?;
        // It may have finished while it was being looked at.
        let has_more = self.messages.receive(TICK)?;
        if !is_working && !has_more {
            let cause = format!("no answer for {} seconds", SILENCE.as_secs());
            return Err(self.messages.lost(cause));
        }
        self.messages.received_at = Instant::now();
        Ok(has_more)
    }

    /// Tells a process that computes or waits for a lock from one that the network has cut off.
    fn is_working(&self) -> Result<bool> {
        let mut monitor = Self::open(&self.server, Purpose::Queries)?;
        monitor.waits_while_working = false;
        let rows = monitor.query(&format!(
            "SELECT FROM pg_stat_activity WHERE pid = {} AND state IN ('active', 'disabled')
             AND wait_event_type IS DISTINCT FROM 'Client'",
            self.process
        ))?;
        Ok(!rows.is_empty())
    }

    fn read_error(&mut self) -> Result<Fault> {
        let mut fields = Cursor(self.messages.body());
        let (mut code, mut routine) = (String::new(), String::new());
        let mut message = format!("{} says", self.server.endpoint);
        while let field @ 1.. = fields.u8()? {
            let text = fields.text()?;
            match field {
                b'C' => code = text,
                b'R' => routine = text,
                b'M' => message += &format!(": {text}"),
                b'D' | b'H' => message += &format!(" ({text})"),
                _ => {}
            }
        }
        self.error_code = Some(code);
        if self.failed_with(&["22021", "22P05"]) {
            let advice = "; the source holds text that has no form in UTF-8: correct that value, \
                        then run the mirror with ";
            return Ok(invalid(
                Message::from(message + advice).with_option("resync", "*"),
            ));
        }
        // The log of a time when the publication had another name, or did not exist.
        if self.failed_with(&["42704"]) && routine == "get_publication_oid" {
            return Ok(self.server.attachment().publication_is_gone());
        }
        // Connection, rollback, resources, object in use, lock, and shutdown or cancel.
        let is_transient = self.failed_with(&["08", "40", "53", "55006", "55P03", "57"]);
        Ok(match is_transient {
            true => Fault::Unreachable(message),
            false => invalid(message),
        })
    }
}

impl Drop for Connection {
    /// Spares the server's log a complaint.
    fn drop(&mut self) {
        let _ = self.messages.send(b"X\0\0\0\x04");
    }
}

impl Row {
    fn read(body: &[u8]) -> Result<Self> {
        let mut cursor = Cursor(body);
        let count = cursor.u16()?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let values = (0..count).map(|_| Ok(cursor.value()?.map(text)));
        Ok(Self(values.collect::<Result<_>>()?))
    }

    pub fn optional(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub fn get<T: FromStr>(&self, column: usize) -> Result<T> {
        let value = self.optional(column).and_then(|text| text.parse().ok());
        value.ok_or_else(|| malformed("result"))
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.optional(column) == Some("t")
    }
}
