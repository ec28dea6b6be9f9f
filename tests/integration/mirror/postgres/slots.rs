//! The slot and the publication, and what happens when they are not as the mirror left them.

use std::process::Command;

use super::*;
use crate::mirror::servers::proxy::Proxy;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const RESYNC: [&str; 2] = ["--resync", "*"];

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_advances_while_only_other_tables_are_written() {
    let pair = Pair::mirrored(TABLE);
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    pair.run("CREATE SCHEMA other; CREATE TABLE other.busy AS SELECT generate_series(1, 1000)");
    let (slot, end) = (pair.slot(), pair.source.run("SELECT pg_current_wal_lsn()"));
    let mut session = pair.source.session();
    wait_until("the slot frees the WAL", || {
        // The server moves a slot's start only to where it has logged the running transactions.
        session.run("SELECT pg_log_standby_snapshot(); INSERT INTO other.busy VALUES (0)");
        let freed = format!(
            "SELECT restart_lsn >= '{}' FROM pg_replication_slots WHERE slot_name = '{slot}'",
            end[0]
        );
        session.run(&freed) == ["t"]
    });
    let stopped = mirror.stop();
    assert!(
        stopped
            .err
            .contains(&format!("pg_drop_replication_slot('{slot}')"))
    );

    let mut detach = pair
        .replica
        .command("mirror", &[&pair.replica.url, "--detach"]);
    pair.replica.spawn(&mut detach).wait().succeeds(&[&slot]);
    let left = "SELECT pubname FROM pg_publication UNION ALL
                SELECT slot_name FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(pair.source.run(left), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_mirror_takes_its_slot_back_from_a_sender_that_has_not_noticed() {
    let mut pair = Pair::on(Postgres::shared(), TABLE);
    let proxy = Proxy::to(pair.source.port());
    pair.replica.url = pair.source.url_at(proxy.port());
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    proxy.freeze();
    mirror.kill();
    pair.wait_for_source(
        "bool_or(active) FROM pg_replication_slots WHERE database = current_database()",
    );
    pair.replica.url = pair.source.url();
    assert_eq!(copied(&pair.change("INSERT INTO t VALUES (2)")), "");
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restored_folder_is_refused_because_the_slot_is_ahead() {
    let pair = Pair::mirrored(TABLE);
    let restored = Replica::of(&pair.source);
    let mut copy = Command::new("cp");
    copy.args(["-a", &pair.replica.location(), &restored.location()]);
    assert!(copy.status().unwrap().success());
    let mirror = pair.replica.start(&[]);
    let inside = pair
        .source
        .run("INSERT INTO t VALUES (2); SELECT pg_current_wal_insert_lsn()");
    pair.wait_for_source(&format!(
        "confirmed_flush_lsn > '{}' FROM pg_replication_slots WHERE database = current_database()",
        inside[0]
    ));
    mirror.stop();
    restored
        .mirror(&[])
        .fails(&["ahead of the mirror", "--resync"]);
    assert_eq!(restored.rows("SELECT * FROM t"), ["1"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_log_that_is_gone_or_another_servers_stops_the_mirror_until_it_is_resynced() {
    let mut pair = Pair::on(
        Postgres::private_with(18, "max_slot_wal_keep_size = 1MB"),
        TABLE,
    );
    let run = pair.replica.catch_up();
    assert!(!run.err.contains("max_slot_wal_keep_size"), "{}", run.err);
    let recovers = |pair: &Pair, words: &str| {
        pair.run("UPDATE t SET id = id + 1");
        pair.replica.mirror(&[]).fails(&[words, "--resync '*'"]);
        pair.replica.mirror(&RESYNC).succeeds(&[]);
        pair.assert_same("t");
    };
    let wait_for_release = "NOT bool_or(active) FROM pg_replication_slots";

    pair.wait_for_source(wait_for_release);
    pair.run("SELECT pg_logical_emit_message(true, 'test', repeat('x', 5000000))\nCHECKPOINT");
    recovers(&pair, "was invalidated");

    pair.wait_for_source(wait_for_release);
    pair.run(&format!(
        "SELECT pg_drop_replication_slot('{}')",
        pair.slot()
    ));
    recovers(&pair, "no longer exists");

    pair.run(&format!(
        "DROP PUBLICATION {0}; CREATE PUBLICATION {0}",
        pair.slot()
    ));
    recovers(&pair, "was dropped or renamed");

    pair.source = Postgres::private_with(15, "");
    pair.run(TABLE);
    pair.replica.url = pair.source.url();
    pair.replica.mirror(&[]).fails(&["is not the server"]);
}
