//! Opening a snapshot beside the application's writes, with no lock or a short one.

use super::super::harness::Running;
use super::super::servers::proxy::Proxy;
use super::super::servers::wait_until;
use super::{Brand, MySqlServer, Pair, numbers, on_both, while_writing};

on_both!(
    busy_tables_are_copied_at_one_position_without_a_lock,
    rows_that_change_in_the_window_arrive_once,
    only_a_table_that_the_log_cannot_reconcile_is_locked,
);

/// Makes the mirror connect through a proxy, which can read what it sends.
fn proxied(pair: &mut Pair, server: &MySqlServer) -> Proxy {
    let proxy = Proxy::to(server.port);
    let [old, new] = [server.port, proxy.port()].map(|port| format!(":{port}/"));
    pair.replica.url = pair.replica.url.replace(&old, &new) + "?sslmode=disable";
    proxy
}

fn busy_tables_are_copied_at_one_position_without_a_lock(brand: Brand) {
    let (server, mut pair) = (MySqlServer::shared(brand), Pair::shared(brand));
    // Transactions write these in both orders, which one LOCK TABLES of all would deadlock with.
    for table in 0..20 {
        pair.run(&format!(
            "CREATE TABLE t{table} (id INT KEY, v INT); INSERT INTO t{table} SELECT n, 0 FROM {}",
            numbers(1)
        ));
    }
    pair.use_least_privileges();
    let name = pair.replica.database.clone();
    let mut idle = server.connect();
    idle.run(&format!("BEGIN; INSERT INTO {name}.t0 VALUES (99, 1000)"));
    let transfer = |id: usize, count: usize| {
        let (from, to) = ((count + id) % 20, (count * 7 + 3) % 20);
        format!(
            "BEGIN; UPDATE t{from} SET v = v - 1 WHERE id = {id}; UPDATE t{to} SET v = v + 1 WHERE id = {id};
             COMMIT; DO SLEEP(0.001)"
        )
    };
    let sums: Vec<_> = (0..20)
        .map(|table| format!("(SELECT sum(v) FROM t{table})"))
        .collect();
    while_writing(server, &name, 3, transfer, || {
        for _ in 0..2 {
            let finished = pair
                .replica
                .mirror(&["--resync", "*", "--workers", "6"])
                .succeeds(&[]);
            assert!(!finished.err.contains("locked for"), "{}", finished.err);
            assert_eq!(
                pair.replica.rows(&format!("SELECT {}", sums.join(" + "))),
                ["0"]
            );
            pair.replica.verify(&[]).succeeds(&[]);
        }
    });
    idle.run("COMMIT");
    pair.expect(&[]);
}

fn rows_that_change_in_the_window_arrive_once(brand: Brand) {
    let (server, mut pair) = (MySqlServer::shared(brand), Pair::shared(brand));
    let keys = [
        (
            "VARCHAR(40) CHARSET latin1",
            "CONCAT(ELT(1 + n % 3, 'a', 'B', 'é'), MD5(n))",
        ),
        ("BINARY(16)", "UNHEX(MD5(n))"),
        ("DATETIME(3)", "'2020-01-01' + INTERVAL n * n SECOND"),
        ("DECIMAL(50, 2)", "n / 4"),
        (
            if brand == Brand::MariaDb {
                "UUID"
            } else {
                "CHAR(32)"
            },
            "CONCAT('1234567812344321A123', LEFT(MD5(n), 12))",
        ),
    ];
    let insert = |at: usize, which: &str| {
        format!(
            "INSERT INTO t{at} SELECT {}, n FROM {} WHERE {which}",
            keys[at].1,
            numbers(3)
        )
    };
    for (at, (key, _)) in keys.iter().enumerate() {
        pair.run(&format!(
            "CREATE TABLE t{at} (k {key} PRIMARY KEY, n INT); {}",
            insert(at, "n % 5 > 0")
        ));
    }
    pair.run(
        "CREATE TABLE p (id INT KEY, v INT); CREATE TABLE c (id INT KEY, p INT,
             FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO p VALUES (1, 1); INSERT INTO c VALUES (1, 1)",
    );
    let proxy = proxied(&mut pair, server);
    proxy.freeze_at("WITH CONSISTENT SNAPSHOT");
    let mirror = pair
        .replica
        .start(&["--until-caught-up", "--chunks-per-table", "6"]);
    wait_until("the window is open", || proxy.is_frozen());
    for at in 0..keys.len() {
        pair.run(&format!(
            "{}; DELETE FROM t{at} WHERE n % 10 < 2; UPDATE t{at} SET n = -n WHERE n % 3 = 0",
            insert(at, "n % 5 = 0")
        ));
    }
    pair.run("UPDATE t0 SET k = UPPER(k) WHERE n > 900; UPDATE p SET v = 2");
    proxy.thaw();
    assert_eq!(super::recopied(&mirror.wait().succeeds(&[])), [""; 0]);
    assert_eq!(pair.replica.rows("SELECT count(*) FROM t0"), ["800"]);
    pair.replica.verify(&[]).succeeds(&[]);

    // The log lacks what an action did to a row that it has, so that window is not used.
    proxy.freeze_at("WITH CONSISTENT SNAPSHOT");
    let mirror = pair.replica.start(&["--until-caught-up", "--resync", "c"]);
    wait_until("the window is open", || proxy.is_frozen());
    pair.run("INSERT INTO c VALUES (2, 1); UPDATE p SET id = 5");
    proxy.thaw();
    mirror.wait().succeeds(&[]);
    assert_eq!(
        pair.replica.rows("SELECT * FROM c ORDER BY id"),
        ["1,5", "2,5"]
    );
}

#[test]
#[ignore = "needs MySQL"]
fn a_transaction_that_is_logged_and_not_yet_visible_is_not_lost() {
    let server = MySqlServer::start(Brand::MySql, &[]);
    let mut pair = Pair::on(&server);
    pair.run("CREATE TABLE t (id INT KEY); SET GLOBAL binlog_group_commit_sync_delay = 100000");
    // Some commit is always between its two steps.
    let insert =
        |writer: usize, count: usize| format!("INSERT INTO t VALUES ({count} * 10 + {writer})");
    while_writing(&server, "shop", 3, insert, || {
        pair.replica.catch_up();
        pair.replica.verify(&[]).succeeds(&[]);
    });
    pair.expect(&[]);
}

fn only_a_table_that_the_log_cannot_reconcile_is_locked(brand: Brand) {
    let server = MySqlServer::start(brand, &["--log-output=TABLE"]);
    let mut pair = Pair::on(&server);
    pair.run("CREATE TABLE bare (v INT); CREATE TABLE also_bare LIKE bare; CREATE TABLE keyed (id SERIAL)");
    pair.use_least_privileges();
    let proxy = proxied(&mut pair, &server);
    let mut idle = server.connect();
    let id = idle
        .run("BEGIN; INSERT INTO shop.bare VALUES (2); SELECT CONNECTION_ID()")
        .remove(0);
    let next_window = || {
        proxy.freeze_at("WITH CONSISTENT SNAPSHOT");
        proxy.thaw();
        wait_until("a window is open", || proxy.is_frozen());
    };
    let write = "INSERT INTO bare VALUES (1); INSERT INTO also_bare VALUES (1); INSERT INTO keyed VALUES ()";
    let spoil_windows_until = |pair: &mut Pair, mirror: &Running, words: &str| {
        while !mirror.errors().contains(words) {
            pair.run(write);
            next_window();
        }
    };
    let locks = |pair: &mut Pair, table: &str| {
        pair.run(&format!(
            "SELECT 1 FROM mysql.general_log WHERE argument LIKE 'LOCK TABLES%`{table}`%'"
        ))
        .len()
    };
    proxy.freeze_at("WITH CONSISTENT SNAPSHOT");
    let mirror = pair.replica.start(&["--until-caught-up", "--workers", "1"]);
    wait_until("a window is open", || proxy.is_frozen());
    spoil_windows_until(&mut pair, &mirror, "GRANT LOCK TABLES ON `shop`.*");
    drop(mirror);
    pair.run(
        "GRANT LOCK TABLES ON shop.* TO shop@localhost; GRANT PROCESS ON *.* TO shop@localhost;
         SET GLOBAL general_log = ON",
    );
    let mirror = pair.replica.start(&["--until-caught-up", "--workers", "1"]);
    next_window();
    spoil_windows_until(&mut pair, &mirror, &format!("connection {id} (root@"));
    assert!(
        mirror
            .errors()
            .contains("`shop`.`bare` always has an open write transaction")
    );
    pair.run(write);
    next_window();
    // While the table in the way is busy, no other is held.
    assert!(locks(&mut pair, "bare") >= 2 && locks(&mut pair, "also_bare") <= 1);
    assert_eq!(locks(&mut pair, "keyed"), 0);

    // A mirror that is cut off while it has its locks loses them, and takes them again.
    idle.run("COMMIT");
    pair.run(write);
    next_window();
    pair.run(&format!("SET lock_wait_timeout = 150; {write}"));
    proxy.thaw();
    mirror.wait().succeeds(&["locked for"]);
    pair.expect(&[]);
}
