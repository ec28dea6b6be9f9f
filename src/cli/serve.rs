//! `upfuse serve`.

use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

use super::console::say;
use super::flag_values::{parse_seconds, parse_size};
use super::hints::with_flags;
use super::huge_pages;
use upfuse::{Database, Error, ErrorKind, Options, Result};
use upfuse_server::{FileGuard, Limits, Password, Server, ServerOptions, Shutdown};
use upfuse_sql::frontend::storage;

/// More than one, so that a few long queries leave room for short ones.
const QUERIES_PER_CORE: usize = 4;
/// The most that the protocol allows.
const MAX_PACKET_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub(super) struct ServeArguments {
    /// A folder, created on first use, or s3://bucket/prefix
    #[arg(value_name = "DB")]
    database: String,
    /// Where to serve the MySQL protocol; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3307")]
    mysql: String,
    /// Where to serve the dashboard, /metrics and /health
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000")]
    http: String,
    /// A host name that HTTP answers to, besides localhost and IP addresses; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_host)]
    http_host: Vec<String>,
    /// The one folder in which clients may read and write files, or a prefix such as
    /// s3://bucket/in; may be repeated [default: none]
    #[arg(long, value_name = "DIR")]
    files: Vec<PathBuf>,
    /// A file that holds root's password [default: the variable UPFUSE_PASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A PEM certificate chain; both ports then require TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS; passwords and data can then be read on the network
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
    /// A MySQL or PostgreSQL source to mirror while serving; may be given several times
    #[cfg(feature = "mirror")]
    #[arg(long, value_name = "URL")]
    mirror: Vec<String>,
    #[command(flatten)]
    limits: LimitArguments,
    #[cfg(feature = "mirror")]
    #[command(flatten)]
    mirroring: super::mirror::MirrorFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct LimitArguments {
    /// Open connections on each port
    #[arg(long, value_name = "N", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// Queries that compute at once; the others wait, earliest first [default: 4 per core]
    #[arg(long, value_name = "N")]
    max_running_queries: Option<NonZeroUsize>,
    /// The largest statement, or set of parameters, that a client may send; at most 1GB
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = parse_packet_size)]
    max_packet: usize,
    /// Seconds that a client has to log in
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    login_timeout: Duration,
    /// Seconds that a client may stall while it sends a packet or reads a result
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    network_timeout: Duration,
    /// Seconds after which a statement is stopped and rolled back [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    statement_timeout: Option<Duration>,
    /// Seconds after which a statement gets a line in the log
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    log_slow: Duration,
    /// Seconds that running statements and open transactions get to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = parse_seconds)]
    drain_timeout: Duration,
}

impl ServeArguments {
    fn options(&self) -> Result<ServerOptions> {
        let secrets = [&self.password_file, &self.tls_key].into_iter().flatten();
        let mut private: Vec<&Path> = secrets.map(PathBuf::as_path).collect();
        let folder = self.database.strip_prefix("file://");
        private.push(Path::new(folder.unwrap_or(&self.database)));
        Ok(ServerOptions {
            mysql: self.mysql.clone(),
            http: self.http.clone(),
            http_hosts: self.http_host.clone(),
            password: Password::load(self.password_file.as_deref())?,
            tls: self.tls_cert.clone().zip(self.tls_key.clone()),
            allow_plaintext: self.allow_plaintext,
            files: FileGuard::new(self.files.iter().map(PathBuf::as_path), &private)?,
            reword: with_flags,
            limits: Limits {
                max_connections: self.limits.max_connections.into(),
                max_running_queries: self.limits.max_running_queries.map_or_else(
                    || {
                        QUERIES_PER_CORE
                            * std::thread::available_parallelism().map_or(1, usize::from)
                    },
                    usize::from,
                ),
                log_slow: self.limits.log_slow,
                max_packet_bytes: self.limits.max_packet,
                login_timeout: self.limits.login_timeout,
                network_timeout: self.limits.network_timeout,
                statement_timeout: self.limits.statement_timeout,
                drain_timeout: self.limits.drain_timeout,
            },
        })
    }
}

pub(super) fn run(arguments: &ServeArguments, options: Options) -> Result<()> {
    let server_options = arguments.options()?;
    // Each of many threads would round its few bytes up, and memory would swing by gigabytes.
    huge_pages::disable();
    let database = Database::open_with(&arguments.database, options)?;
    let cannot_start =
        |error: io::Error| Error::new(ErrorKind::Io, format!("cannot start the server: {error}"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("upfuse-server")
        .enable_all()
        .build()
        .map_err(cannot_start)?;
    let shutdown = Shutdown::default();
    let outcome = runtime.block_on(async {
        stop_on_signals(shutdown.clone()).map_err(cannot_start)?;
        let scheme = match server_options.tls {
            Some(_) => "https",
            None => "http",
        };
        let server = Server::bind(database.clone(), server_options, shutdown.clone()).await?;
        #[cfg(feature = "mirror")]
        let _mirrors = tokio::task::block_in_place(|| {
            super::mirror::start_all(&database, &arguments.mirror, &arguments.mirroring)
        })?;
        let (mysql, http) = server.addresses()?;
        say(&format!("MySQL protocol: {mysql}"));
        say(&format!("Dashboard: {scheme}://{http}"));
        storage(&database).start_upkeep();
        server.run().await;
        Ok(())
    });
    // While the runtime lives, a second signal still ends the process.
    storage(&database).stop_upkeep();
    runtime.shutdown_background();
    outcome
}

/// The first SIGTERM or Ctrl-C drains. A second ends the process, which is safe: a commit is whole
/// or absent.
fn stop_on_signals(shutdown: Shutdown) -> io::Result<()> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        super::interrupt::survive_file_size_limit();
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = (
        tokio::signal::windows::ctrl_shutdown()?,
        tokio::signal::windows::ctrl_c()?,
    );
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if shutdown.has_begun() {
                super::interrupt::exit_cancelled();
            }
            shutdown.begin();
            say("Stopping: no new connections; running statements may finish.");
        }
    });
    Ok(())
}

fn parse_host(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match !text.is_empty() && text.bytes().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("give a name such as db.example.com, with no scheme, port or wildcard".into()),
    }
}

fn parse_packet_size(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        bytes @ ..=MAX_PACKET_BYTES => Ok(bytes as usize),
        _ => Err("the most is 1GB".into()),
    }
}
