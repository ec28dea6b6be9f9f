//! Where the mirror stands in the log: rotation, restarts, purges, resets and restores.

use std::fs;

use super::super::harness::Replica;
use super::super::servers::wait_until;
use super::{Brand, GTIDS, MySqlServer, Pair, on_both, recopied};

on_both!(
    the_log_is_followed_through_rotations_and_restarts,
    a_log_that_is_gone_damaged_or_another_stops_the_mirror,
);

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
    assert_eq!(recopied(&mirror.stop()), [""; 0]);
}

fn reset_log(pair: &mut Pair, brand: Brand) {
    pair.run(match brand {
        Brand::MySql | Brand::MySql9 => "RESET BINARY LOGS AND GTIDS",
        Brand::MariaDb => "RESET MASTER",
    });
}

fn purge_log(pair: &mut Pair) {
    pair.run(&format!("{INSERT}; FLUSH BINARY LOGS"));
    keep_only_the_newest_file(pair);
}

fn keep_only_the_newest_file(pair: &mut Pair) {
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
    pair.replica.url = server.url("shop");
    pair.step(INSERT, &[]);
    a_restore_stops_the_mirrors_that_were_past_it(&server, pair);
}

fn a_restore_stops_the_mirrors_that_were_past_it(server: &MySqlServer, mut pair: Pair) {
    let insert = |pair: &mut Pair, ids: &[u32]| {
        for id in ids {
            pair.run(&format!("INSERT INTO shop.t (id) VALUES (100 + {id})"));
        }
    };
    let [followed, copied, rotated] = [(); 3].map(|()| Replica::new(&server.url("shop"), "shop"));
    followed.catch_up();
    server.snapshot_disk();
    insert(&mut pair, &[1, 2, 3]);
    followed.catch_up();
    copied.catch_up();
    // The restored server begins a file of this name too, and writes as much into it.
    pair.run("FLUSH BINARY LOGS");
    insert(&mut pair, &[4]);
    rotated.catch_up();
    server.restore_disk();
    pair.source = server.connect();
    insert(&mut pair, &[11, 12, 13, 14, 15]);
    for replica in [&followed, &copied, &rotated] {
        replica.verify(&[]).fails(&["was reset or restored"]);
        replica
            .mirror(&[])
            .fails(&["was reset or restored", "--resync '*'"]);
    }
    pair.step("USE shop", &[]);
    // Nothing on the source shows the restore any more.
    purge_log(&mut pair);
    followed.mirror(&[]).fails(&["stays stopped"]);
    pair.replica = followed;
    start_anew(&mut pair);
}

#[test]
#[ignore = "needs MySQL"]
fn gtids_that_are_given_out_again_stop_the_mirror() {
    let server = MySqlServer::start(Brand::MySql, &GTIDS);
    let mut pair = Pair::on(&server);
    pair.step(TABLE, &[]);
    purge_log(&mut pair);
    pair.replica.mirror(&[]).fails(&["is gone from the source"]);
    reset_log(&mut pair, Brand::MySql);
    pair.run(INSERT);
    start_anew(&mut pair);
    reset_log(&mut pair, Brand::MySql);
    pair.run(&format!("{INSERT}; {INSERT}"));
    pair.replica.mirror(&[]).fails(&["was reset"]);
    start_anew(&mut pair);

    // GTIDs get past a purged file of which the mirror has all.
    pair.step(INSERT, &[]);
    pair.run("FLUSH BINARY LOGS");
    keep_only_the_newest_file(&mut pair);
    pair.step(INSERT, &[]);
    a_restore_stops_the_mirrors_that_were_past_it(&server, pair);
}

#[test]
#[ignore = "needs MariaDB"]
fn events_without_a_position_are_placed_by_their_commit() {
    let server = MySqlServer::start(Brand::MariaDb, &["--binlog-checksum=NONE"]);
    let mut pair = Pair::on(&server);
    pair.step(TABLE, &[]);
    let earlier = pair.run("SHOW BINLOG EVENTS").len();
    pair.run(&format!(
        "{INSERT}; UPDATE t SET v = 'x'; DELETE FROM t WHERE id = 1"
    ));
    // From 11.4 on, MariaDB logs the events inside a transaction so.
    let file = server.data_folder().join("binlog.000001");
    let (mut bytes, mut changed) = (fs::read(&file).unwrap(), 0);
    for event in &pair.run("SHOW BINLOG EVENTS")[earlier..] {
        if event.contains("_rows") || event.contains("Table_map") {
            let start: usize = event.split(' ').nth(1).unwrap().parse().unwrap();
            bytes[start + 13..start + 17].fill(0);
            changed += 1;
        }
    }
    assert!(changed >= 6);
    let overwrite = |bytes: &[u8]| {
        let mut in_place = fs::File::options().write(true).open(&file).unwrap();
        std::io::Write::write_all(&mut in_place, bytes).unwrap();
    };
    overwrite(&bytes);
    pair.expect(&[]);

    // A machine that goes back to a snapshot of its memory writes on in the same file.
    pair.step("INSERT INTO t (v) VALUES ('as written')", &[]);
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(10).rposition(|it| it == b"as written");
    bytes[at.unwrap()] = b'i';
    overwrite(&bytes);
    pair.replica
        .mirror(&[])
        .fails(&["its last transaction there is another one"]);
}
