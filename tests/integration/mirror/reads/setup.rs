//! Sources with two accounts, and servers that mirror them.

use std::sync::Arc;

use tempfile::TempDir;

use crate::mirror::servers::mysql::{Brand, MySqlClient};
use crate::mirror::servers::mysql_database::MySql;
use crate::mirror::servers::postgres::Postgres;
use crate::mirror::servers::proxy::Proxy;
use crate::mirror::servers::{Server, tool, wait_until};

pub const TABLES: &str = "CREATE TABLE debits (id INT PRIMARY KEY, cents BIGINT, serial BIGINT);
    CREATE TABLE credits (id INT PRIMARY KEY, cents BIGINT);
    CREATE TABLE other (id INT PRIMARY KEY);
    INSERT INTO debits VALUES (1, 1000000, 0); INSERT INTO credits VALUES (1, 0)";

/// A source with [`TABLES`], and what differs between the kinds.
pub struct Source {
    pub server: Arc<dyn Server>,
    /// A query for its clock, as a datetime in UTC.
    pub clock: &'static str,
    /// How often it has been asked for its position, by its own count.
    pub position_requests: Box<dyn Fn() -> i64 + Send + Sync>,
}

impl Source {
    pub fn mysql(brand: Brand) -> Self {
        let server = Arc::new(MySql::private(brand));
        server.run(TABLES);
        let counted = server.clone();
        let position_requests = move || {
            let row = counted.run("SHOW GLOBAL STATUS LIKE 'Com_show_binary_log_status'");
            row[0].split(' ').nth(1).unwrap().parse().unwrap()
        };
        Self {
            server,
            clock: "SELECT UTC_TIMESTAMP(6)",
            position_requests: Box::new(position_requests),
        }
    }

    /// It acknowledges commits before it has written them, the harder case.
    pub fn postgres() -> Self {
        let settings = "synchronous_commit = off\nwal_writer_delay = 10s\n\
            shared_preload_libraries = 'pg_stat_statements'";
        let server = Arc::new(Postgres::private_with(18, settings));
        server.run(TABLES);
        server.run("CREATE SCHEMA stats; CREATE EXTENSION pg_stat_statements SCHEMA stats");
        let counted = server.clone();
        let position_requests = move || {
            let calls = "SELECT coalesce(sum(calls), 0) FROM stats.pg_stat_statements \
                WHERE query LIKE '%pg_current_wal' || '_insert_lsn%'";
            counted.run(calls)[0].parse().unwrap()
        };
        Self {
            server,
            clock: "SELECT to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS.US')",
            position_requests: Box::new(position_requests),
        }
    }

    pub fn now(&self) -> String {
        self.server.run(self.clock).remove(0)
    }
}

/// A server that mirrors a source through a proxy.
pub struct Served {
    server: crate::server::Server,
    pub link: Proxy,
    database: String,
}

impl Served {
    /// Returns once the first copy can be read. The server's clock is off by `skew`, such as `+2h`.
    pub fn start(source: &Source, skew: Option<&str>) -> Self {
        let link = Proxy::to(source.server.port());
        let url = source.server.url_at(link.port());
        let folder = format!("root/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let library = tool("faketime")
            .join(folder)
            .join("faketime/libfaketimeMT.so.1");
        let variables = skew.map(|skew| {
            [
                ("LD_PRELOAD", library.to_str().unwrap()),
                ("FAKETIME", skew),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ]
        });
        let served = Self {
            server: crate::server::Server::start_in(
                Arc::new(TempDir::new().unwrap()),
                &["--mirror", &url, "--max-running-queries", "2"],
                variables.as_ref().map_or(&[], |variables| variables),
            ),
            link,
            database: source.server.database().to_owned(),
        };
        let mut client = MySqlClient::connect(served.server.mysql_port).unwrap();
        let query = format!("SELECT count(*) FROM {}.debits", served.database);
        wait_until("the first copy ends", || client.try_run(&query).is_ok());
        wait_until("the mirror's history has begun", || {
            let present = format!("{query} AS OF TIMESTAMP '{}'", source.now());
            client.try_run(&present).is_ok()
        });
        served
    }

    /// With limits that a slow machine does not reach.
    pub fn client(&self) -> MySqlClient {
        let mut client = MySqlClient::connect(self.server.mysql_port).unwrap();
        client.run(&format!("USE {}", self.database));
        client.run("SET fresh_read_timeout = 120, stale_read_grain = 600");
        client
    }
}
