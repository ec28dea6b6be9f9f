//! How a server is set up.

use std::path::PathBuf;
use std::time::Duration;

use crate::files::FileGuard;

use super::Password;

pub(crate) struct ServerOptions {
    /// Host and port.
    pub mysql: String,
    pub http: String,
    /// Further names that a request's Host header may hold.
    pub http_hosts: Vec<String>,
    pub password: Option<Password>,
    /// The PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub files: FileGuard,
    pub limits: Limits,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Open connections, on each port.
    pub max_connections: usize,
    pub max_running_queries: usize,
    pub max_packet_bytes: usize,
    /// From connecting until the client has logged in, or has sent its HTTP request.
    pub login_timeout: Duration,
    /// How long a client may stall in the middle of a packet or a result.
    pub network_timeout: Duration,
    pub statement_timeout: Option<Duration>,
    /// A statement that takes longer is logged.
    pub log_slow: Duration,
    /// How long running statements get to finish at shutdown.
    pub drain_timeout: Duration,
}
