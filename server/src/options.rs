//! How a server is set up.

use std::path::PathBuf;
use std::time::Duration;

use upfuse_storage::Error;

use crate::files::FileGuard;
use crate::password::Password;

/// Where a server listens, whom it lets in, and what they may use.
pub struct ServerOptions {
    /// The host and port for the MySQL protocol.
    pub mysql: String,
    /// The host and port for the dashboard and the metrics.
    pub http: String,
    /// Further names that a request's Host header may hold.
    pub http_hosts: Vec<String>,
    /// That of root. `None` lets everybody in as root, and is allowed on loopback only.
    pub password: Option<Password>,
    /// The PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Lets the ports listen beyond loopback without `tls`.
    pub allow_plaintext: bool,
    /// The files that clients may read and write.
    pub files: FileGuard,
    /// Bounds on what clients may use.
    pub limits: Limits,
    /// Spells the options that an error mentions, before it goes to a client.
    pub reword: fn(Error) -> Error,
}

/// Bounds on connections, queries, sizes and times.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Open connections, on each port.
    pub max_connections: usize,
    /// Admission permits. Further queries wait.
    pub max_running_queries: usize,
    /// The largest statement, or set of parameters.
    pub max_packet_bytes: usize,
    /// From connecting until the client has logged in, or has sent its HTTP request.
    pub login_timeout: Duration,
    /// How long a client may stall in the middle of a packet or a result.
    pub network_timeout: Duration,
    /// A statement that takes longer is stopped and undone.
    pub statement_timeout: Option<Duration>,
    /// A statement that takes longer is logged.
    pub log_slow: Duration,
    /// How long running statements get to finish at shutdown.
    pub drain_timeout: Duration,
}
