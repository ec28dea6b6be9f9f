//! What sets the session of a server's client apart: MySQL's variables, the folder that its files
//! are confined to, and a view of the other connections.

#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

mod files;
mod modes;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::ScalarValue;

pub(crate) use self::files::FileGuard;
pub(crate) use upfuse_syntax::Victim;
use upfuse_syntax::mysql::Quoting;

/// Clients choose their features by the leading number.
pub(crate) const SERVER_VERSION: &str = concat!("8.4.0-upfuse-", env!("CARGO_PKG_VERSION"));

/// What the server says of one connection. It never changes.
pub(crate) struct Peer {
    pub id: u32,
    pub user: &'static str,
    /// The collation that the client named as it logged in.
    pub login_collation: String,
    pub max_packet_bytes: usize,
    pub max_connections: usize,
    pub statement_timeout: Option<Duration>,
    pub files: Arc<FileGuard>,
    pub connections: Arc<dyn Connections>,
}

/// The server's open connections.
pub(crate) trait Connections: Send + Sync {
    fn list(&self) -> Vec<ProcessInfo>;

    /// Stops a connection's statement, and with it the connection unless `only_statement`.
    /// Returns whether there is such a connection or query.
    fn kill(&self, victim: &Victim, only_statement: bool) -> bool;
}

/// A row of SHOW PROCESSLIST.
pub(crate) struct ProcessInfo {
    pub id: u32,
    pub user: &'static str,
    pub host: String,
    pub database: String,
    /// Since the statement began, or since the last one ended.
    pub elapsed: Duration,
    /// Empty while the connection is idle.
    pub state: &'static str,
    /// The start of the running statement.
    pub statement: Option<String>,
    pub query_id: Option<String>,
}

/// The part of a session's settings that only a client has.
#[derive(Clone)]
pub(crate) struct Client {
    pub peer: Arc<Peer>,
    pub autocommit: bool,
    pub quoting: Quoting,
    /// Whether the current or next transaction may not write, if SET TRANSACTION said so.
    pub next_is_read_only: Option<bool>,
    /// The same for its isolation level.
    pub next_isolation: Option<String>,
    /// Whether each statement of the open transaction sees the newest commits.
    pub reads_committed: bool,
    /// Whether BEGIN has left the snapshot to the first statement that reads.
    pub awaits_snapshot: bool,
    /// Of the last statement, as MySQL counts them. `None` if it failed or gave rows.
    pub affected_rows: Option<u64>,
    pub has_run_a_statement: bool,
    /// The variables that were set, as text.
    given: BTreeMap<&'static str, String>,
}

impl Client {
    pub(crate) fn new(peer: Arc<Peer>) -> Self {
        Self {
            peer,
            autocommit: true,
            quoting: Quoting::default(),
            next_is_read_only: None,
            next_isolation: None,
            reads_committed: false,
            awaits_snapshot: false,
            affected_rows: Some(0),
            has_run_a_statement: false,
            given: BTreeMap::new(),
        }
    }

    /// The value of one of MySQL's functions that tell of the connection.
    pub(crate) fn function(&self, name: &str) -> Option<ScalarValue> {
        let text = |text: String| ScalarValue::Utf8View(Some(text));
        Some(match name {
            "version" => text(SERVER_VERSION.to_owned()),
            "user" | "current_user" | "session_user" | "system_user" => {
                text(format!("{}@%", self.peer.user))
            }
            "connection_id" => i64::from(self.peer.id).into(),
            "row_count" => self.affected_rows.map_or(-1, |rows| rows as i64).into(),
            _ => return None,
        })
    }
}
