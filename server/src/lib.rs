//! Serves a database: the MySQL protocol on one port, metrics and the dashboard on another.
//!
//! [`Server::bind`] checks the options and binds the ports. [`Server::run`] serves both until its
//! [`Shutdown`] begins, and then waits for the statements that are still running.

mod accounts;
mod admission;
mod files;
mod hints;
mod http;
mod mysql;
mod options;
mod password;
mod processes;
mod query_id;
mod shutdown;
mod timing;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use upfuse_sql::Database;
use upfuse_sql::frontend::DatabaseExt;
use upfuse_storage::{Error, ErrorKind, Result};

use self::accounts::Accounts;
use self::admission::Admission;
pub use self::files::FileGuard;
use self::hints::WithOption;
pub use self::options::{Limits, ServerOptions};
pub use self::password::Password;
use self::processes::Processes;
use self::query_id::QueryIds;
pub use self::shutdown::Shutdown;
use self::timing::StatementMetrics;

/// What all connections of both ports share.
struct Shared {
    database: Database,
    /// That of root. `None` lets everybody in as root, and is allowed on loopback only.
    password: Option<Password>,
    accounts: Accounts,
    /// Whether others may be able to read what a MySQL client sends.
    is_exposed: bool,
    tls: Option<TlsAcceptor>,
    files: Arc<FileGuard>,
    processes: Processes,
    query_ids: QueryIds,
    admission: Arc<Admission>,
    shutdown: Shutdown,
    limits: Limits,
    statements: StatementMetrics,
    /// The names that HTTP answers to, besides `localhost` and addresses.
    http_hosts: Vec<String>,
    reword: fn(Error) -> Error,
}

impl Shared {
    fn text_for_client(&self, error: Error) -> String {
        self.files.without_root(&(self.reword)(error).to_string())
    }
}

/// A server that has bound its ports.
pub struct Server {
    mysql: TcpListener,
    http: TcpListener,
    shared: Arc<Shared>,
}

impl Server {
    /// Checks the options, binds both ports, and takes a server id by a commit.
    pub async fn bind(
        database: Database,
        options: ServerOptions,
        shutdown: Shutdown,
    ) -> Result<Self> {
        let tls = options.tls.as_ref();
        let tls = tls
            .map(|(chain, key)| tls::acceptor(chain, key))
            .transpose()?;
        let exposure = Exposure {
            has_password: options.password.is_some(),
            may_leave_host: tls.is_some() || options.allow_plaintext,
        };
        // Starts tracing now, so that every metric is there at the first scrape.
        database.trace();
        let statements = StatementMetrics::register(database.registry())?;
        let mut http_hosts = options.http_hosts;
        http_hosts.extend(options.http.rsplit_once(':').map(|(host, _)| host.into()));
        let mysql = listen("mysql", &options.mysql, exposure).await?;
        let is_exposed = tls.is_none() && !mysql.local_addr().is_ok_and(|it| is_local(&it));
        Ok(Self {
            mysql,
            http: listen("http", &options.http, exposure).await?,
            shared: Arc::new(Shared {
                query_ids: QueryIds::claim(&database)?,
                admission: Admission::new(options.limits.max_running_queries, {
                    let database = database.clone();
                    move || database.has_memory_for_a_query()
                }),
                accounts: Accounts::new(database.clone()),
                is_exposed,
                database,
                password: options.password,
                tls,
                files: Arc::new(options.files),
                processes: Processes::default(),
                shutdown,
                limits: options.limits,
                statements,
                http_hosts,
                reword: options.reword,
            }),
        })
    }

    /// Where the MySQL protocol and HTTP are served.
    pub fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        let address = |listener: &TcpListener| {
            listener
                .local_addr()
                .map_err(|error| Error::new(ErrorKind::Io, format!("cannot read a port: {error}")))
        };
        Ok((address(&self.mysql)?, address(&self.http)?))
    }

    /// Serves until shutdown begins, and returns when the connections have drained.
    pub async fn run(self) {
        // HTTP outlasts the drain, so that it can be watched.
        let drained = Shutdown::default();
        let mysql_port = self.mysql.local_addr().map_or(0, |address| address.port());
        let http = http::serve(self.http, self.shared.clone(), mysql_port, drained.clone());
        let http = tokio::spawn(http);
        mysql::serve(self.mysql, self.shared).await;
        drained.begin();
        let _ = http.await;
    }
}

/// What a port needs before it may listen beyond loopback.
#[derive(Clone, Copy)]
struct Exposure {
    has_password: bool,
    /// Whether it speaks TLS, or plain text is allowed.
    may_leave_host: bool,
}

fn is_local(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

async fn listen(option: &'static str, address: &str, exposure: Exposure) -> Result<TcpListener> {
    let cannot_listen = |kind, cause: &dyn std::fmt::Display| {
        Error::new(kind, "cannot listen on ")
            .with_option(option)
            .with_text(format_args!(" {address}: {cause}"))
    };
    let addresses: Vec<SocketAddr> = tokio::net::lookup_host(address)
        .await
        .map_err(|error| {
            let cause = format!("{error}; give a host and a port, such as 127.0.0.1:3307");
            cannot_listen(ErrorKind::Invalid, &cause)
        })?
        .collect();
    let is_loopback = addresses.iter().all(is_local);
    if !is_loopback && !exposure.has_password {
        let cause = "with no password, anyone who reaches the port could read and change all data, \
            so only loopback addresses are allowed; set UPFUSE_PASSWORD or give ";
        return Err(cannot_listen(ErrorKind::Invalid, &cause).with_option("password_file"));
    }
    if !is_loopback && !exposure.may_leave_host {
        let cause = "without TLS, passwords, statements and rows would cross the network in plain \
            text; give ";
        return Err(cannot_listen(ErrorKind::Invalid, &cause)
            .with_option("tls_cert")
            .with_text(" and ")
            .with_option("tls_key")
            .with_text(", or on a network that you trust ")
            .with_option("allow_plaintext"));
    }
    TcpListener::bind(&addresses[..])
        .await
        .map_err(|error| cannot_listen(ErrorKind::Io, &error))
}
