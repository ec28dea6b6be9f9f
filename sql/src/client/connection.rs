//! What a server supplies to the session of one connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use upfuse_formats::input::{InputOptions, ListedFile};
use upfuse_storage::Result;
use upfuse_syntax::Victim;

use crate::access::Login;

/// The facts of one connection, which change only with its user.
pub struct Peer {
    /// What `connection_id()` returns.
    pub id: u32,
    /// Who the client is.
    pub login: Login,
    /// The collation that the client named as it logged in.
    pub login_collation: String,
    /// The variable `max_allowed_packet`.
    pub max_packet_bytes: usize,
    /// The variable `max_connections`.
    pub max_connections: usize,
    /// The server's limit, which a session can only shorten.
    pub statement_timeout: Option<Duration>,
    /// The files that statements may use.
    pub files: Arc<dyn FileAccess>,
    /// Where LOAD DATA LOCAL asks for its file. `None` if the client sends none.
    pub file_requests: Option<mpsc::UnboundedSender<FileRequest>>,
    /// For SHOW PROCESSLIST and KILL.
    pub connections: Arc<dyn Connections>,
}

/// A statement's request that the server fetch a file from its client.
pub struct FileRequest {
    /// As the statement names it.
    pub path: String,
    /// Takes the file's bytes, and then an empty chunk. Dropping it sooner fails the statement.
    pub chunks: mpsc::Sender<Bytes>,
}

impl FileRequest {
    /// About the best size of a chunk.
    pub const CHUNK_BYTES: usize = 1 << 20;
}

/// Checks and resolves every path that a client's statement names.
pub trait FileAccess: Send + Sync {
    /// The regular files and the objects that `patterns` name.
    fn readable(&self, patterns: &[String], options: &InputOptions) -> Result<Vec<ListedFile>>;

    /// The real path of a regular file, or of one that does not exist yet; or a URL.
    fn writable(&self, path: &str) -> Result<String>;
}

/// The server's open connections.
pub trait Connections: Send + Sync {
    /// One row for each connection.
    fn list(&self) -> Vec<ProcessInfo>;

    /// Stops a connection's statement, and with it the connection unless `only_statement`.
    /// Returns whether there is such a connection or query.
    fn kill(&self, victim: &Victim, only_statement: bool) -> bool;
}

/// A row of SHOW PROCESSLIST.
pub struct ProcessInfo {
    /// The connection's id.
    pub id: u32,
    /// The name that the client logged in with.
    pub user: String,
    /// The client's address.
    pub host: String,
    /// The session's current database.
    pub database: String,
    /// Since the statement began, or since the last one ended.
    pub elapsed: Duration,
    /// Empty while the connection is idle.
    pub state: &'static str,
    /// The start of the running statement.
    pub statement: Option<String>,
    /// The id by which KILL can name the running statement.
    pub query_id: Option<String>,
}
