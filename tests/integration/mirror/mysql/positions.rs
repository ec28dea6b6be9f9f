//! Where the mirror stands in the log: rotation, restarts, purges, resets and failover.

use std::fs;

use super::super::servers::wait_until;
use super::{Brand, MySqlServer, Pair, on_both};

on_both!(
    the_log_is_followed_through_rotations_and_restarts,
    a_log_that_is_gone_damaged_or_another_stops_the_mirror,
);

const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];
const TABLE: &str = "CREATE TABLE t (id INT KEY AUTO_INCREMENT, v TEXT); INSERT INTO t VALUES ()";
const INSERT: &str = "INSERT INTO shop.t VALUES ()";

fn the_log_is_followed_through_rotations_and_restarts(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    pair.step(TABLE, &[]);
    // Each of these moves the position, with no row for the mirror.
    pair.step("FLUSH BINARY LOGS", &[]);
    pair.step(
        "CREATE DATABASE other; CREATE TABLE other.t (id INT); INSERT INTO other.t VALUES (1)",
        &[],
    );
    let mut mirror = pair.replica.start(&[]);
    for (count, end) in [
        ("2", MySqlServer::stop as fn(&MySqlServer)),
        ("3", MySqlServer::kill),
    ] {
        end(&server);
        server.start_again();
        server.connect().run(INSERT);
        pair.replica
            .wait_for(&mut mirror, "SELECT count(*) FROM t", &[count]);
    }
    assert_eq!(super::recopied(&mirror.stop()), [""; 0]);
}

fn reset_log(pair: &mut Pair, brand: Brand) {
    // A file is told from its namesake by the second at which it began.
    let now = pair.run("SELECT NOW()");
    wait_until("a second has passed", || pair.run("SELECT NOW()") != now);
    pair.run(match brand {
        Brand::MySql => "RESET BINARY LOGS AND GTIDS",
        Brand::MariaDb => "RESET MASTER",
    });
}

fn purge_log(pair: &mut Pair) {
    pair.run(&format!("{INSERT}; FLUSH BINARY LOGS"));
    wait_until("only the newest file is left", || {
        let files = pair.run("SHOW BINARY LOGS");
        let newest = files.last().unwrap().split(' ').next().unwrap();
        pair.run(&format!("PURGE BINARY LOGS TO '{newest}'"));
        files.len() == 1
    });
}

fn start_anew(pair: &mut Pair) {
    pair.replica.mirror(&["--resync", "*"]).succeeds(&[]);
    pair.assert_equal();
}

fn a_log_that_is_gone_damaged_or_another_stops_the_mirror(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    pair.step(TABLE, &[]);

    reset_log(&mut pair, brand);
    pair.replica
        .mirror(&[])
        .fails(&["was reset", "--resync '*'"]);
    pair.run(&format!("{INSERT};").repeat(20));
    pair.replica.mirror(&[]).fails(&["was reset"]);
    start_anew(&mut pair);

    pair.run("INSERT INTO t (v) VALUES ('as written')");
    let file = server.data_folder().join("binlog.000001");
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes
        .windows(10)
        .rposition(|it| it == b"as written")
        .unwrap();
    bytes[at] = b'i';
    fs::write(file, bytes).unwrap();
    pair.replica.mirror(&[]).fails(&["fails its checksum"]);
    start_anew(&mut pair);

    purge_log(&mut pair);
    pair.replica
        .mirror(&[])
        .fails(&["is gone from the source", "--resync '*'"]);
    start_anew(&mut pair);

    let other = MySqlServer::start(brand, &["--server-id=2"]);
    other.create_database("shop").run(TABLE);
    pair.replica.url = other.url("shop");
    pair.replica.mirror(&[]).fails(&["another server"]);
}

#[test]
#[ignore = "needs MySQL"]
fn with_gtids_a_replica_can_take_over() {
    let first = MySqlServer::start(Brand::MySql, &GTIDS);
    let second = MySqlServer::start(Brand::MySql, &[GTIDS[0], GTIDS[1], "--server-id=2"]);
    let mut pair = Pair::on(&first);
    pair.step(TABLE, &[]);
    pair.step(
        &format!("SET gtid_next = 'AUTOMATIC:tagged'; {INSERT}; SET gtid_next = AUTOMATIC"),
        &[],
    );
    pair.step(
        "XA START 'x'; INSERT INTO t VALUES (); XA END 'x'; XA PREPARE 'x'",
        &[],
    );
    pair.step(&format!("FLUSH BINARY LOGS; {INSERT}"), &[]);

    second
        .connect()
        .run("SET sql_log_bin = 0; CREATE DATABASE shop");
    pair.replica.url = second.url("shop");
    pair.replica.mirror(&[]).fails(&["lacks transactions"]);
    pair.run(INSERT);
    let executed = pair.run("SELECT @@gtid_executed").remove(0);
    pair.source = second.connect();
    pair.run(&format!(
        "SET sql_log_bin = 0; DROP DATABASE shop; SET sql_log_bin = 1; FLUSH BINARY LOGS;
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {},
             SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1;
         START REPLICA",
        first.port
    ));
    let waited = pair.run(&format!(
        "SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 120)"
    ));
    assert_eq!(waited, ["0"]);
    drop(first);
    pair.step(
        &format!("STOP REPLICA; USE shop; XA COMMIT 'x'; {INSERT}"),
        &[],
    );
    assert_eq!(pair.mirrored().run("SELECT count(*) FROM t"), ["6"]);

    purge_log(&mut pair);
    pair.replica.mirror(&[]).fails(&["is gone from the source"]);
    reset_log(&mut pair, Brand::MySql);
    pair.run(INSERT);
    start_anew(&mut pair);
    // The same GTIDs now name other transactions.
    reset_log(&mut pair, Brand::MySql);
    pair.run(&format!("{INSERT}; {INSERT}"));
    pair.replica.mirror(&[]).fails(&["was reset"]);
}

#[test]
#[ignore = "needs MariaDB"]
fn events_without_a_position_are_placed_by_their_commit() {
    let server = MySqlServer::start(Brand::MariaDb, &["--binlog-checksum=NONE"]);
    let mut pair = Pair::on(&server);
    pair.step(TABLE, &[]);
    pair.run(&format!(
        "{INSERT}; UPDATE t SET v = 'x'; DELETE FROM t WHERE id = 1"
    ));
    // From 11.4 on, MariaDB logs the events inside a transaction so.
    let file = server.data_folder().join("binlog.000001");
    let (mut bytes, mut changed) = (fs::read(&file).unwrap(), 0);
    for event in pair.run("SHOW BINLOG EVENTS") {
        if event.contains("_rows") || event.contains("Table_map") {
            let start: usize = event.split(' ').nth(1).unwrap().parse().unwrap();
            bytes[start + 13..start + 17].fill(0);
            changed += 1;
        }
    }
    assert!(changed >= 6);
    let mut in_place = fs::File::options().write(true).open(file).unwrap();
    std::io::Write::write_all(&mut in_place, &bytes).unwrap();
    pair.expect(&[]);
    pair.step(INSERT, &[]);
}
