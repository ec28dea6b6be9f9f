//! The server as a whole: who it is, its clock, and how far its log reaches.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use upfuse_storage::Cancel;

use super::bytes::Malformed;
use super::client::{Answer, Client, Failure, Version, quoted};
use super::gtids::Gtids;
use super::position::BinlogPosition;
use super::schema::Scope;
use crate::source::{Endpoint, Message, Notes, PollResult, Poller, Result, Selection, invalid};

pub(super) const CLOCK: &str = "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)";
const POLL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Server {
    pub endpoint: Endpoint,
    pub cancel: Cancel,
    pub scope: Arc<Scope>,
    pub notes: OnceLock<Notes>,
}

impl Server {
    pub fn reach(endpoint: Endpoint, selection: Selection, cancel: Cancel) -> Result<Self> {
        let mut client = Client::connect(&endpoint, &cancel)?;
        let folding = client.query("SELECT @@lower_case_table_names")?.text(0, 0);
        let scope = Scope {
            database: endpoint.database.clone(),
            selection,
            ignores_case: folding != "0",
            stores_lowercase: folding == "1",
            is_mariadb: client.version.is_mariadb,
            major_version: client.version.number.0,
        };
        Ok(Self {
            endpoint,
            cancel,
            scope: Arc::new(scope),
            notes: OnceLock::new(),
        })
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        Client::connect(&self.endpoint, &self.cancel)
    }

    /// A table of the mirrored database, as SQL.
    pub fn path(&self, table: &str) -> String {
        format!("{}.{}", quoted(&self.scope.database), quoted(table))
    }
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

/// The end of the log, from the answer to `status_statement`.
pub(super) fn log_end(status: &Answer, uses_gtids: bool) -> Result<BinlogPosition> {
    if status.rows.is_empty() {
        return Err(invalid(
            "the source keeps no binary log: start it with --log-bin",
        ));
    }
    let gtids = uses_gtids.then(|| Gtids::parse(&status.text(0, 4)).ok_or(Malformed));
    Ok(BinlogPosition {
        file: status.text(0, 0),
        offset: status.text(0, 1).parse().map_err(|_| Malformed)?,
        gtids: gtids.transpose()?,
        ..BinlogPosition::default()
    })
}

pub(super) fn ask_log_end(client: &mut Client, uses_gtids: bool) -> Result<BinlogPosition> {
    log_end(&client.query(status_statement(client.version))?, uses_gtids)
}

/// The answer to `CLOCK`.
pub(super) fn time_us(clock: &Answer) -> Result<i64> {
    Ok(clock.text(0, 0).parse().map_err(|_| Malformed)?)
}

/// Identifies the source that a mirror is attached to. It is stored with the mirror.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Attachment {
    server: String,
    /// What the source had run, if the mirror goes by GTIDs. Any server that has it can take over.
    gtids: Option<Gtids>,
}

impl Attachment {
    pub fn new(client: &mut Client) -> Result<Self> {
        Ok(Self {
            server: identity(client)?,
            gtids: match has_ordered_gtids(client)? {
                true => ask_log_end(client, true)?.gtids,
                false => None,
            },
        })
    }

    pub fn parse(stored: &str) -> Result<Self> {
        serde_json::from_str(stored).map_err(|_| {
            invalid("this database was mirrored from another kind of server than MySQL")
        })
    }

    pub fn uses_gtids(&self) -> bool {
        self.gtids.is_some()
    }

    /// Fails unless positions mean on this connection's server what they meant to the mirror.
    pub fn check(&self, client: &mut Client) -> Result<()> {
        check_identity(client, &self.server, self.gtids.as_ref()).map(drop)
    }
}

/// Gives the server's identity, if it is `expected` or has taken over with all of `gtids`.
pub(super) fn check_identity(
    client: &mut Client,
    expected: &str,
    gtids: Option<&Gtids>,
) -> Result<String> {
    let found = identity(client)?;
    if found != expected && gtids.is_none_or(|gtids| gtids.count() == 0) {
        return Err(invalid(with_resync_advice(format!(
            "the source is another server ({found}) than the one mirrored ({expected}), so the \
             stored position means nothing there: name the right server, or "
        ))));
    }
    let Some(gtids) = gtids else {
        return Ok(found);
    };
    if !has_ordered_gtids(client)? {
        return Err(invalid(with_resync_advice(
            "this mirror goes by GTIDs, and the source no longer has gtid_mode and \
             binlog_order_commits ON: ",
        )));
    }
    let executed = ask_log_end(client, true)?.gtids.unwrap_or_default();
    if executed.includes(gtids) {
        return Ok(found);
    }
    // The log sends a transaction a moment before the server counts it as run.
    let waited = client.query(&format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{gtids}', 2)"))?;
    match &*waited.text(0, 0) {
        "0" => Ok(found),
        _ => Err(invalid(with_resync_advice(format!(
            "the source ({found}) lacks transactions that the mirror has: it is another server, or \
             was reset or restored. It has run '{executed}', and the mirror '{gtids}'. Name the \
             right server, or "
        )))),
    }
}

/// Only if commits keep the log's order does a count of GTIDs name a position in the log.
fn has_ordered_gtids(client: &mut Client) -> Result<bool> {
    let names = ["gtid_mode", "binlog_order_commits"];
    let settings = Settings::read(client, &names)?;
    Ok(names.iter().all(|name| settings.get(name) == "ON"))
}

pub(super) struct PositionPoller {
    client: Client,
    sql: String,
    uses_gtids: bool,
}

impl PositionPoller {
    pub fn open(server: &Server, attachment: &Attachment) -> Result<Self> {
        let mut client = server.connect()?;
        attachment.check(&mut client)?;
        client.packets.timeout = POLL_TIMEOUT;
        Ok(Self {
            // The clock comes first: what was acknowledged by then is in the log when we look.
            sql: format!("{CLOCK}; {}", status_statement(client.version)),
            client,
            uses_gtids: attachment.uses_gtids(),
        })
    }
}

impl Poller for PositionPoller {
    fn poll(&mut self) -> Result<PollResult> {
        let [clock, status] = &self.client.query_all(&self.sql)?[..] else {
            return Err(Malformed.into());
        };
        Ok(PollResult {
            time_us: time_us(clock)?,
            order: log_end(status, self.uses_gtids)?.order(),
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
