//! MySQL and MariaDB as sources. What the mirror holds is compared with stated values, or with
//! what the server's own client reads.

mod checks;
mod copy;
mod databases;
mod ddl;
mod failover;
mod foreign_keys;
mod generated;
mod log;
mod partitions;
mod positions;
mod random;
mod snapshots;
mod statements;
mod types;
mod unlogged;

use std::sync::atomic::{AtomicBool, Ordering};

use upfuse::Database;

use super::harness::{Finished, Replica};
use super::servers::Server;
use super::servers::mysql::{Brand, MySqlClient, MySqlServer};
use super::servers::mysql_database::MySql;
use crate::support::Client;

/// Declares a test for each of the two servers, which calls the function of that name.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                super::$name(super::Brand::MySql);
            }

            #[test]
            #[ignore = "needs MariaDB"]
            fn on_mariadb() {
                super::$name(super::Brand::MariaDb);
            }
        }
    )*};
}
use on_both;

/// The same, and one for the newest MySQL.
macro_rules! on_all {
    ($($name:ident),* $(,)?) => {
        super::on_both!($($name),*);

        mod on_mysql_9 {$(
            #[test]
            #[ignore = "needs MySQL 9"]
            fn $name() {
                super::$name(super::Brand::MySql9);
            }
        )*}
    };
}
use on_all;

const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

/// A database on a server, and its mirror.
struct Pair {
    source: MySqlClient,
    replica: Replica,
}

impl Pair {
    fn shared(brand: Brand) -> Self {
        let database = MySql::shared(brand);
        let mut source = database.server().connect();
        let name = database.database();
        source.run(&format!(
            "ALTER DATABASE {name} CHARSET utf8mb4; USE {name}"
        ));
        let replica = Replica::of(&database);
        Self { source, replica }
    }

    /// The database `shop`.
    fn on(server: &MySqlServer) -> Self {
        Self {
            source: server.create_database("shop"),
            replica: Replica::new(&server.url("shop"), "shop"),
        }
    }

    /// Makes the mirror log in as a new user, who has only the privileges that the manual lists.
    fn use_least_privileges(&mut self) {
        let name = self.replica.database.clone();
        self.run(&format!(
            "CREATE USER {name}@localhost; GRANT SELECT ON {name}.* TO {name}@localhost;
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}@localhost"
        ));
        self.replica.url = self.replica.url.replace("root@", &format!("{name}@"));
    }

    #[track_caller]
    fn run(&mut self, sql: &str) -> Vec<String> {
        self.source.run(sql)
    }

    fn mirrored(&self) -> Client {
        let mut client = Client::of(&Database::open(&self.replica.location()).unwrap());
        client.run(&format!("USE {}", self.replica.database));
        client
    }

    /// Catches up, and fails unless exactly `copied_again` were copied again and all is equal.
    #[track_caller]
    fn expect(&mut self, copied_again: &[&str]) {
        assert_eq!(recopied(&self.replica.catch_up()), copied_again);
        self.assert_equal();
    }

    /// Runs `sql`, and then does as `expect`.
    #[track_caller]
    fn step(&mut self, sql: &str, copied_again: &[&str]) {
        println!("{sql}");
        self.run(sql);
        self.expect(copied_again);
    }

    /// For tables whose values both sides print alike.
    #[track_caller]
    fn assert_equal(&mut self) {
        let mut mirrored = self.mirrored();
        let tables = sorted(self.run(
            "SELECT table_name FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'",
        ));
        assert_eq!(sorted(mirrored.run("SHOW TABLES")), tables);
        for table in tables {
            let columns = self.run(&format!(
                "SELECT column_name FROM information_schema.columns WHERE table_schema = \
                 DATABASE() AND table_name = '{table}' ORDER BY ordinal_position"
            ));
            let by_name = format!("SELECT `{}` FROM `{table}`", columns.join("`, `"));
            let expected = sorted(self.run(&by_name));
            for query in [by_name, format!("SELECT * FROM `{table}`")] {
                assert_eq!(sorted(mirrored.run(&query)), expected, "{query}");
            }
        }
    }
}

/// The tables that a mirror said it copies again.
fn recopied(finished: &Finished) -> Vec<String> {
    println!("{}", finished.err);
    let table = |line: &str| {
        let (_, rest) = line.split_once("Copying table ")?;
        Some(rest.split_once(" again")?.0.to_string())
    };
    let mut tables = sorted(finished.err.lines().filter_map(table).collect());
    tables.dedup();
    tables
}

/// Runs `work` while each of `writers` connections runs one statement after the other, given its
/// own number and the statement's. None of them may fail.
fn while_writing(
    server: &MySqlServer,
    database: &str,
    writers: usize,
    statement: impl Fn(usize, usize) -> String + Sync,
    work: impl FnOnce() + Send,
) {
    let is_done = AtomicBool::new(false);
    let write = |writer| {
        let mut client = server.connect();
        client.run(&format!("USE {database}"));
        for count in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            client.run(&statement(writer, count));
        }
    };
    std::thread::scope(|scope| {
        for writer in 0..writers {
            scope.spawn(move || write(writer));
        }
        let outcome = scope.spawn(work).join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// A table expression with the numbers `n` from 0 to 10^`digits` - 1.
fn numbers(digits: u32) -> String {
    let ten = (0..10).map(|digit| format!("SELECT {digit} d"));
    let ten = ten.collect::<Vec<_>>().join(" UNION ALL ");
    let terms = (0..digits).map(|place| format!("t{place}.d * {}", 10u64.pow(place)));
    let tables = (0..digits).map(|place| format!("({ten}) t{place}"));
    let (terms, tables): (Vec<_>, Vec<_>) = (terms.collect(), tables.collect());
    format!(
        "(SELECT {} n FROM {}) numbers",
        terms.join(" + "),
        tables.join(", ")
    )
}
