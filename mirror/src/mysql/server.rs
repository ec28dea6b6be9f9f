//! The server as a whole: who it is, its clock, and how far its log reaches.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use super::bytes::Malformed;
use super::client::{Answer, Client, Failure, Version};
use super::gtids::Gtids;
use super::position::BinlogPosition;
use super::schema::Scope;
use crate::source::{
    Endpoint, Fault, Message, Notes, PollResult, Poller, Result, Selection, invalid,
};
use crate::transport::TICK;

pub(super) const CLOCK: &str = "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)";
const GTID_WAIT: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Server {
    pub endpoint: Endpoint,
    pub cancel: Cancel,
    pub scope: Arc<Scope>,
    pub notes: OnceLock<Notes>,
    /// The identity of the server that the address last led to, and how often that has changed.
    current: Mutex<String>,
    moves: AtomicU32,
    /// An end of the log that a poll saw, until the log's reader gets there.
    pub polled: Mutex<Option<BinlogPosition>>,
}

impl Server {
    pub fn reach(endpoint: Endpoint, mut selection: Selection, cancel: Cancel) -> Result<Self> {
        selection.schemas = endpoint.schemas.clone();
        let mut client = Client::connect(&endpoint, &cancel)?;
        let folding = client.query("SELECT @@lower_case_table_names")?.text(0, 0);
        let scope = Scope {
            selection,
            ignores_case: folding != "0",
            stores_lowercase: folding == "1",
            is_mariadb: client.version.is_mariadb,
            version: client.version.number,
        };
        Ok(Self {
            endpoint,
            cancel,
            scope: Arc::new(scope),
            notes: OnceLock::new(),
            current: Mutex::default(),
            moves: AtomicU32::new(0),
            polled: Mutex::default(),
        })
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        Client::connect(&self.endpoint, &self.cancel)
    }

    /// A connection to the server that all others lead to, whose identity `current` then gives.
    pub fn connect_to_current(&self) -> Result<Client> {
        let mut client = self.connect()?;
        if let Some(problem) = self.version_problem(client.version) {
            return Err(invalid(format!("{}: {}", problem.0, problem.1)));
        }
        match self.move_to(identity(&mut client)?) {
            true => Err(moved()),
            false => Ok(client),
        }
    }

    /// What is wrong with this version, and the fix.
    pub fn version_problem(&self, version: Version) -> Option<(String, String)> {
        version.problem(self.endpoint.allows_untested)
    }

    /// Returns whether it was another server until now.
    pub fn move_to(&self, identity: String) -> bool {
        let mut current = lock(&self.current);
        let has_moved = !current.is_empty() && *current != identity;
        self.moves.fetch_add(has_moved.into(), Ordering::Relaxed);
        *current = identity;
        has_moved
    }

    pub fn current(&self) -> String {
        lock(&self.current).clone()
    }

    pub fn moves(&self) -> u32 {
        self.moves.load(Ordering::Relaxed)
    }

    /// Fails for a connection from before the last move, whose positions are another server's.
    pub fn check_moves(&self, moves: u32) -> Result<()> {
        (self.moves() == moves).then_some(()).ok_or_else(moved)
    }

    pub fn note(&self, sentence: &str) {
        self.notes.get().into_iter().for_each(|note| note(sentence));
    }

    /// Fails as soon as the mirror is told to stop.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let began = Instant::now();
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            self.cancel.check()?;
            std::thread::sleep(left.min(TICK));
        }
        Ok(())
    }

    /// A table of the mirror, as SQL.
    pub fn path(&self, table: &str) -> String {
        self.scope.locate(table).path()
    }
}

pub(super) fn moved() -> Fault {
    Fault::Unreachable("the source's address now leads to another server".into())
}

/// Global settings by name. One that this server lacks is empty.
pub(super) struct Settings(HashMap<String, String>);

impl Settings {
    pub fn read(client: &mut Client, names: &[&str]) -> Result<Self> {
        let names = names.join("', '");
        let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{names}')");
        Ok(Self(client.query(&sql)?.pairs().collect()))
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

/// The name that tells this server from others.
pub(super) fn identity(client: &mut Client) -> Result<String> {
    let sql = match client.version.is_mariadb {
        true => "SELECT CONCAT('server_id ', @@server_id)",
        false => "SELECT @@server_uuid",
    };
    Ok(client.query(sql)?.text(0, 0))
}

pub(super) fn status_statement(version: Version) -> &'static str {
    match version.is_mariadb || version.number < (8, 2) {
        true => "SHOW MASTER STATUS",
        false => "SHOW BINARY LOG STATUS",
    }
}

/// The end of the log, without GTIDs, from the answer to `status_statement`.
pub(super) fn log_end(status: &Answer) -> Result<BinlogPosition> {
    if status.rows.is_empty() {
        return Err(invalid(
            "the source keeps no binary log: start it with --log-bin",
        ));
    }
    Ok(BinlogPosition {
        file: status.text(0, 0),
        offset: status.text(0, 1).parse().map_err(|_| Malformed)?,
        is_exact: true,
        ..BinlogPosition::default()
    })
}

pub(super) fn ask_log_end(client: &mut Client) -> Result<BinlogPosition> {
    log_end(&client.query(status_statement(client.version))?)
}

/// A query of the GTIDs at the end of the log, or of NULL if the server gives out none.
pub(super) fn gtids_query(version: Version) -> &'static str {
    match version.is_mariadb {
        true => "SELECT @@gtid_binlog_pos",
        false => "SELECT IF(@@gtid_mode = 'ON', @@global.gtid_executed, NULL)",
    }
}

/// The GTIDs in an answer's first cell, unless that is NULL.
pub(super) fn gtids_in(answer: &Answer) -> Result<Option<Gtids>> {
    let cell = answer.rows.first().and_then(|row| row.first()?.as_ref());
    let parse = |_| Gtids::parse(&answer.text(0, 0)).ok_or(Malformed);
    Ok(cell.map(parse).transpose()?)
}

/// The transactions that the server has, if they come to include `wanted` within a moment. The
/// log sends a transaction just before the server counts it, and a replica may be about to get it.
pub(super) fn await_gtids(client: &mut Client, wanted: &Gtids) -> Result<Result<(), Gtids>> {
    let sql = match client.version.is_mariadb {
        true => "SELECT @@gtid_binlog_state",
        false => gtids_query(client.version),
    };
    let began = Instant::now();
    loop {
        let found = gtids_in(&client.query(sql)?)?.unwrap_or_default();
        if found.includes(wanted) {
            return Ok(Ok(()));
        } else if began.elapsed() > GTID_WAIT {
            return Ok(Err(found));
        }
        std::thread::sleep(GTID_WAIT / 20);
    }
}

/// The answer to `CLOCK`.
pub(super) fn time_us(clock: &Answer) -> Result<i64> {
    Ok(clock.text(0, 0).parse().map_err(|_| Malformed)?)
}

/// Identifies the source that a mirror is attached to. It is stored with the mirror.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Attachment {
    server: String,
    /// What the source had run, if it has GTIDs. Only a server that has it can take over.
    gtids: Option<Gtids>,
}

impl Attachment {
    /// Fails for a server that is neither the `stored` one nor one of its replicas. Whether it has
    /// all that the mirror has is proved when its log is opened.
    pub fn to(server: &Server, stored: Option<&str>) -> Result<Self> {
        let stored = stored.map(serde_json::from_str::<Self>).transpose();
        let stored = stored.map_err(|_| {
            invalid("this database was mirrored from another kind of server than MySQL")
        })?;
        let mut client = server.connect()?;
        let (found, mut gtids) = (identity(&mut client)?, None);
        if let Some(stored) = stored {
            if stored.server != found {
                check_successor(&mut client, &found, &stored.server, stored.gtids.as_ref())?;
            }
            gtids = stored.gtids.filter(|gtids| !gtids.is_empty());
        }
        if gtids.is_none() {
            gtids = gtids_in(&client.query(gtids_query(client.version))?)?;
        }
        server.move_to(found.clone());
        Ok(Self {
            server: found,
            gtids,
        })
    }
}

/// Fails unless the server `found` can take over from `expected`, which had run `gtids`. This is
/// no stored stop: a replica may yet catch up, and the right server may come back.
pub(super) fn check_successor(
    client: &mut Client,
    found: &str,
    expected: &str,
    gtids: Option<&Gtids>,
) -> Result<()> {
    let what = match gtids.filter(|gtids| !gtids.is_empty()) {
        None => "and without GTIDs the stored position means nothing there".into(),
        Some(gtids) => match await_gtids(client, gtids)? {
            Ok(()) => return Ok(()),
            Err(has) => format!(
                "and lacks transactions that the mirror has: it has '{has}', and the mirror '{gtids}'"
            ),
        },
    };
    Err(invalid(with_resync_advice(format!(
        "the source is another server ({found}) than the one mirrored ({expected}), {what}. Name \
         the right server, or "
    ))))
}

pub(super) struct PositionPoller {
    server: Arc<Server>,
    client: Client,
    moves: u32,
    sql: String,
}

impl PositionPoller {
    pub fn open(server: &Arc<Server>) -> Result<Self> {
        let moves = server.moves();
        let mut client = server.connect_to_current()?;
        client.packets.timeout = POLL_TIMEOUT;
        Ok(Self {
            server: server.clone(),
            // The clock comes first: what was acknowledged by then is in the log when we look.
            sql: format!("{CLOCK}; {}", status_statement(client.version)),
            client,
            moves,
        })
    }
}

impl Poller for PositionPoller {
    fn poll(&mut self) -> Result<PollResult> {
        let [clock, status] = &self.client.query_all(&self.sql)?[..] else {
            return Err(Malformed.into());
        };
        self.server.check_moves(self.moves)?;
        let mut end = log_end(status)?;
        let order = end.order();
        let mut polled = lock(&self.server.polled);
        if polled
            .as_ref()
            .is_none_or(|earlier| earlier.order() >= order)
        {
            (end.server, end.gtids) = (self.server.current(), Gtids::parse(&status.text(0, 4)));
            *polled = Some(end);
        }
        Ok(PollResult {
            time_us: time_us(clock)?,
            order,
            ..PollResult::default()
        })
    }
}

/// `what`, and then the advice to copy everything again.
pub(super) fn with_resync_advice(what: impl Into<Message>) -> Message {
    what.into()
        .then("copy every table again with ")
        .with_option("resync", "*")
}
