//! Copies that are cut short, and links that break.
//!
//! Each MySQL is private, or other tests' changes would come through the slow link too.

use super::harness::{Replica, Running};
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::proxy::Proxy;
use super::servers::{Server, wait_until};

/// At this rate the table `big` takes minutes, and one of its 100 ranges a second or two.
const BYTES_PER_SECOND: u64 = 40_000;
const SLOWLY: [&str; 4] = ["--workers", "1", "--chunks-per-table", "100"];
const TOTALS: &str = "SELECT concat(count(*), ' ', sum(id), ' ', sum(n)) FROM big";

/// A source with the tables `big` and `small`, behind a proxy.
fn behind_proxy(server: &dyn Server) -> (Proxy, Replica) {
    server.run(
        "CREATE TABLE big (id INT PRIMARY KEY, n INT, body TEXT);
         CREATE TABLE small (id INT PRIMARY KEY, n INT);
         INSERT INTO small VALUES (1, 0);
         INSERT INTO big WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
             SELECT i, 0, repeat(md5(concat(i)), 160) FROM n",
    );
    server.run(match server.url().starts_with("mysql") {
        true => "ANALYZE TABLE big",
        false => "ANALYZE big",
    });
    let proxy = Proxy::to(server.port());
    let replica = Replica::new(&server.url_at(proxy.port()), server.database());
    (proxy, replica)
}

/// Starts a slow copy, and waits until it has stored two ranges.
fn copy_a_little(proxy: &Proxy, replica: &Replica) -> Running {
    proxy.throttle(BYTES_PER_SECOND);
    let mut mirror = replica.start(&SLOWLY);
    mirror.says("Copying at");
    let planned = replica.commits();
    wait_until("ranges are stored", || replica.commits() >= planned + 2);
    mirror
}

#[test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
fn an_interrupted_copy_keeps_its_ranges_shows_none_of_them_and_ends_exact() {
    let servers: [&dyn Server; 3] = [
        &MySql::private(Brand::MySql),
        &MySql::private(Brand::MariaDb),
        &Postgres::shared(),
    ];
    for server in servers {
        let (proxy, replica) = behind_proxy(server);
        copy_a_little(&proxy, &replica).kill();
        replica.sql("SELECT count(*) FROM big").fails(&[]);
        // Rows change in copied ranges and in the others, and move between them both ways.
        server.run(
            "UPDATE big SET n = id WHERE id % 7 = 0; DELETE FROM big WHERE id % 5 = 0;
             UPDATE big SET id = 5000, body = 'x' WHERE id = 1;
             UPDATE big SET id = 5, body = 'y' WHERE id = 999;
             INSERT INTO big VALUES (-1, 1, 'new')",
        );
        proxy.throttle(0);
        let resumed = replica.catch_up().succeeds(&["ranges kept from before"]);
        assert!(!resumed.err.contains(" again: "), "{}", resumed.err);
        assert_eq!(replica.rows(TOTALS), server.run(TOTALS));
        replica.verify(&[]).succeeds(&[]);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn what_cannot_be_replayed_over_kept_ranges_starts_the_table_again() {
    for change in [
        "ALTER TABLE big ADD COLUMN c INT; ALTER TABLE big DROP COLUMN n;
         ALTER TABLE big RENAME COLUMN c TO n; ALTER TABLE big MODIFY n INT AFTER id;
         UPDATE big SET n = 1 WHERE id = 900",
        "SET binlog_row_image = MINIMAL; UPDATE big SET id = 0 WHERE id = 900;
         INSERT INTO big VALUES (900, 5, 'another')",
    ] {
        let server = MySql::private(Brand::MySql);
        let (proxy, replica) = behind_proxy(&server);
        copy_a_little(&proxy, &replica).kill();
        server.run(change);
        proxy.throttle(0);
        replica.catch_up();
        assert_eq!(replica.rows(TOTALS), server.run(TOTALS));
        replica.verify(&[]).succeeds(&[]);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_foreign_key_action_between_two_parts_of_a_copy_is_not_missed() {
    let server = MySql::private(Brand::MySql);
    let (proxy, replica) = behind_proxy(&server);
    server.run(
        "INSERT INTO small VALUES (0, 0); UPDATE big SET n = id % 2;
         ALTER TABLE big ADD FOREIGN KEY (n) REFERENCES small (id) ON DELETE CASCADE",
    );
    copy_a_little(&proxy, &replica).kill();
    server.run(
        "DELETE FROM small WHERE id = 1; INSERT INTO small VALUES (1, 1);
         INSERT INTO big VALUES (999, 1, 'kept')",
    );
    proxy.throttle(0);
    replica.catch_up();
    assert_eq!(replica.rows(TOTALS), server.run(TOTALS));
    replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn other_tables_go_on_while_one_is_copied_again() {
    let servers: [&dyn Server; 2] = [&MySql::private(Brand::MySql), &Postgres::shared()];
    for server in servers {
        let (proxy, replica) = behind_proxy(server);
        replica.catch_up();
        proxy.throttle(BYTES_PER_SECOND);
        let mut mirror = replica.start(&[&SLOWLY[..], &["--resync", "big"]].concat());
        mirror.says("Copying at");
        server.run("UPDATE small SET n = 1; UPDATE big SET n = 1 WHERE id IN (1, 1000)");
        replica.wait_for(&mut mirror, "SELECT n FROM small", &["1"]);
        assert_eq!(replica.rows(TOTALS), ["1000 500500 0"]);
        let copying = replica.rows("SELECT copying FROM system.mirror");
        assert_eq!(copying, ["big (--resync asked for it)"]);
        proxy.throttle(0);
        replica.wait_for(&mut mirror, TOTALS, &["1000 500500 2"]);
        server.run("DELETE FROM big WHERE id = 1");
        replica.wait_for(&mut mirror, TOTALS, &["999 500499 1"]);
        replica.verify(&[]).succeeds(&[]);
    }
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_mirror_reconnects_by_itself_during_the_copy_and_after() {
    let servers: [&dyn Server; 2] = [&MySql::private(Brand::MySql), &Postgres::shared()];
    for server in servers {
        let (proxy, replica) = behind_proxy(server);
        let mut mirror = copy_a_little(&proxy, &replica);
        proxy.cut();
        proxy.throttle(0);
        replica.wait_for(&mut mirror, TOTALS, &["1000 500500 0"]);
        proxy.cut();
        server.run("UPDATE big SET n = 1 WHERE id < 3");
        replica.wait_for(&mut mirror, TOTALS, &["1000 500500 2"]);
        let stopped = mirror.stop();
        stopped.succeeds(&["Reconnecting", "ranges kept from before"]);
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn only_a_source_that_was_mirrored_before_is_waited_for() {
    let server = MySql::private(Brand::MariaDb);
    server.run("CREATE TABLE t (id INT PRIMARY KEY)");
    let (known, new) = (Replica::of(&server), Replica::of(&server));
    known.catch_up();
    server.server().stop();
    new.start(&[]).wait().fails(&[&server.port().to_string()]);
    let mut mirror = known.start(&[]);
    mirror.says("Reconnecting");
    server.server().start_again();
    server.run("INSERT INTO t VALUES (1)");
    known.wait_for(&mut mirror, "SELECT * FROM t", &["1"]);

    mirror.stop().succeeds(&[]);
    server.server().stop();
    let refused = known.start(&["--detach"]).wait();
    refused.fails(&["--source-is-gone"]);
    let detached = known.start(&["--detach", "--source-is-gone"]).wait();
    detached.succeeds(&["Detached"]);
    known.sql("INSERT INTO t VALUES (2)").succeeds(&[]);
}

#[cfg(feature = "server")]
#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_answers_while_its_mirror_copies_and_outlives_it() {
    use crate::server::{self, rows};

    let source = Postgres::shared();
    let (proxy, replica) = behind_proxy(&source);
    proxy.throttle(BYTES_PER_SECOND);
    let served = server::Server::start(&[&["--mirror", &replica.url][..], &SLOWLY].concat());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut connection = runtime.block_on(served.connect());
    let mut query = |sql| runtime.block_on(rows(&mut connection, sql));
    let state = "SELECT phase, rows_copied > 0 FROM system.mirror";
    wait_until("it copies", || query(state) == ["copying 1"]);
    proxy.throttle(0);
    wait_until("it follows", || query(state) == ["following 1"]);
    source.run("UPDATE small SET n = 5");
    assert_eq!(query("SELECT n FROM public.small"), ["5"]);

    let mut rival = std::process::Command::new(env!("CARGO_BIN_EXE_upfuse"));
    rival.arg("mirror").arg(served.path("db"));
    rival.args([&replica.url, "--until-caught-up"]);
    replica.spawn(&mut rival).wait().succeeds(&[]);
    wait_until("it stops", || query(state) == ["stopped 1"]);
    assert!(query("SELECT error FROM system.mirror")[0].contains("taken over"));
}
