//! A running mirror compares samples with its source.

use std::sync::atomic::{AtomicBool, Ordering};

use super::harness::Replica;
use super::servers::mysql::{Brand, MySqlClient};
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};

fn values(rows: u32, row: impl Fn(u32) -> String) -> String {
    Vec::from_iter((0..rows).map(row)).join(", ")
}

/// Changes the mirror's tables behind its back.
fn damage(replica: &Replica, sql: &str) {
    let database = upfuse_storage::Database::open(&replica.location()).unwrap();
    let transaction = database.begin().unwrap();
    transaction.set_owner(&replica.database, None).unwrap();
    transaction.commit().unwrap();
    replica.sql(sql).succeeds(&[]);
}

fn each_kind_of_difference_is_found_counted_and_repaired(server: &dyn Server, keyless: &str) {
    let pairs = values(90, |n| {
        format!("('Ké{n}', '2024-01-{:02}', {n})", n % 28 + 1)
    });
    server.run(&format!(
        "CREATE TABLE changed (id INT PRIMARY KEY, v INT); INSERT INTO changed VALUES (1, 1);
         CREATE TABLE lacking (id INT PRIMARY KEY); INSERT INTO lacking VALUES (1), (2);
         CREATE TABLE surplus (k VARCHAR(9), day DATE, v INT, PRIMARY KEY (k, day));
         INSERT INTO surplus VALUES {pairs};
         CREATE TABLE twins (v INT); {keyless} INSERT INTO twins VALUES (1), (1)"
    ));
    let replica = Replica::of(server);
    replica.catch_up();
    damage(
        &replica,
        "UPDATE changed SET v = 2; DELETE FROM lacking WHERE id = 1; INSERT INTO twins VALUES (1);
         INSERT INTO surplus VALUES ('gone', '2024-02-02', 0)",
    );
    let mut mirror = replica.start(&[]);
    mirror.says("table changed differs from the source (id=1: differs in v)");
    mirror.says("table lacking differs from the source (id=1: missing from the mirror)");
    mirror.says("table surplus differs from the source (k='gone'");
    mirror.says("table twins differs from the source");
    let counts = "SELECT differences, copying IS NULL FROM system.mirror";
    replica.wait_for(&mut mirror, counts, &["4,true"]);
    mirror.stop().succeeds(&[]);
    replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs MySQL"]
fn differences_from_mysql_are_found_counted_and_repaired() {
    each_kind_of_difference_is_found_counted_and_repaired(&MySql::shared(Brand::MySql), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn differences_from_postgres_are_found_counted_and_repaired() {
    let keyless = "ALTER TABLE twins REPLICA IDENTITY FULL;";
    each_kind_of_difference_is_found_counted_and_repaired(&Postgres::shared(), keyless);
}

/// Rows flip between two values, come and go, and gain a column.
#[cfg(feature = "server")]
fn writes_raise_no_alarm(source: &dyn Server) {
    let rows = values(300, |n| format!("({n}, 0)"));
    source.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES {rows}"
    ));
    let served = crate::server::Server::start(&["--mirror", &source.url(), "--check-rate", "2000"]);
    let mut client = MySqlClient::connect(served.mysql_port).unwrap();
    let is_done = AtomicBool::new(false);
    let write = || {
        let mut session = source.session();
        for turn in (0..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            session.run(&format!(
                "UPDATE t SET v = 1 - v WHERE id % 7 = {}",
                turn % 7
            ));
            session.run(&format!(
                "INSERT INTO t (id, v) VALUES ({}, 0)",
                1000 + turn
            ));
            session.run(&format!("DELETE FROM t WHERE id = {}", 999 + turn));
            if turn == 100 {
                session.run("ALTER TABLE t ADD w INT");
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(write);
        let has_checked = "SELECT rows_checked > 1000 FROM system.mirror";
        wait_until("rows are checked", || client.run(has_checked) == ["1"]);
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(client.run("SELECT differences FROM system.mirror"), ["0"]);
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs MariaDB and PostgreSQL"]
fn concurrent_writes_raise_no_alarm() {
    std::thread::scope(|scope| {
        scope.spawn(|| writes_raise_no_alarm(&MySql::shared(Brand::MariaDb)));
        writes_raise_no_alarm(&Postgres::shared());
    });
}
