//! The state that only a MySQL client's session has: MySQL's variables, and what the server
//! supplies for its connection.

mod connection;
mod modes;
mod upload;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use upfuse_syntax::mysql::Quoting;

pub use self::connection::{Connections, FileAccess, FileRequest, Peer, ProcessInfo};
pub(crate) use self::upload::Upload;
use crate::query_log::Profile;

/// The version that MySQL clients are told. They choose their features by the leading number.
pub const SERVER_VERSION: &str = concat!("8.4.0-upfuse-", env!("CARGO_PKG_VERSION"));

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
    /// Whether it is `mysqldump`.
    pub makes_dump: bool,
    /// Whether UNLOCK TABLES must commit.
    pub holds_write_lock: bool,
    /// Of the running statement.
    pub profile: Option<Arc<Profile>>,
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
            makes_dump: false,
            holds_write_lock: false,
            profile: None,
            given: BTreeMap::new(),
        }
    }

    /// The value of one of MySQL's functions that describe the connection.
    pub(crate) fn function(&self, name: &str) -> Option<ScalarValue> {
        let text = |text: String| ScalarValue::Utf8View(Some(text));
        Some(match name {
            "version" => text(SERVER_VERSION.to_owned()),
            "user" | "current_user" | "session_user" | "system_user" => {
                text(format!("{}@%", self.peer.login.user()))
            }
            "connection_id" => i64::from(self.peer.id).into(),
            "row_count" => self.affected_rows.map_or(-1, |rows| rows as i64).into(),
            _ => return None,
        })
    }
}
