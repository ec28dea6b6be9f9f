//! Restores and failovers, after which the same place in the log may hold other transactions.

use super::*;
use crate::mirror::servers::proxy::Proxy;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";
/// Takes the log past wherever the mirror stands, with nothing that is published.
const MOVE_ON: &str = "SELECT pg_switch_wal()\nCREATE VIEW v AS SELECT; DROP VIEW v";

/// The mirror stops, stays stopped, and is exact after a new copy.
#[track_caller]
fn assert_stops(pair: &Pair, cause: &str) {
    let before = pair.try_table("t");
    pair.replica.verify(&[]).fails(&[]);
    pair.replica.mirror(&[]).fails(&["was restored", cause]);
    pair.run(MOVE_ON);
    pair.replica.mirror(&[]).fails(&["stays stopped"]);
    assert!(pair.try_table("t").is_none_or(|rows| Some(rows) == before));
    pair.replica.mirror(&["--resync", "*"]).succeeds(&[]);
    pair.assert_same("t");
}

fn notices_restores(version: u32) {
    let pair = Pair::on(Postgres::private_with(version, ""), TABLE);
    pair.replica.catch_up();
    let cases = [
        (
            "INSERT INTO t VALUES (1)\nINSERT INTO t VALUES (2)\nINSERT INTO t VALUES (3)",
            "INSERT INTO t VALUES (11)\nINSERT INTO t SELECT generate_series(12, 15)",
        ),
        // Nothing is written in its place.
        ("DELETE FROM t WHERE id = 11", ""),
        // Neither is in the log, and the catalogs differ only in what the older rows read.
        (
            "ALTER TABLE t ADD c int DEFAULT 5",
            "ALTER TABLE t ADD c int DEFAULT 7",
        ),
    ];
    for (lost, instead) in cases {
        let disk = pair.source.save_disk();
        pair.change(lost);
        pair.source.restore_disk(disk);
        pair.run(&format!("{instead}\n{MOVE_ON}"));
        assert_stops(&pair, "other transactions");
    }

    // A crash loses nothing, although it takes the slot back.
    pair.change("INSERT INTO t VALUES (20)");
    pair.source.restart();
    assert_eq!(copied(&pair.change("INSERT INTO t VALUES (21)")), "");
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_source_that_is_restored_from_a_disk_snapshot_stops_the_mirror_on_18() {
    notices_restores(18);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_source_that_is_restored_from_a_disk_snapshot_stops_the_mirror_on_15() {
    notices_restores(15);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restore_under_a_running_mirror_stops_it_while_the_log_is_still_too_short() {
    let pair = Pair::on(Postgres::private(), TABLE);
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    let disk = pair.source.save_disk();
    pair.run(&format!("{MOVE_ON}\nINSERT INTO t VALUES (1)"));
    pair.wait_for_same(&mut mirror, "t");
    pair.source.restore_disk(disk);
    mirror.wait().fails(&["was restored", "its log ends at"]);
    pair.run(&format!("{MOVE_ON}\n{MOVE_ON}"));
    pair.replica.mirror(&[]).fails(&["stays stopped"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ranges_that_were_copied_from_a_lost_history_are_not_kept() {
    let mut pair = Pair::on(
        Postgres::private(),
        "CREATE TABLE t (id int PRIMARY KEY, n int, v text);
         INSERT INTO t SELECT n, 0, repeat('x', 1500) FROM generate_series(1, 1000) n",
    );
    let proxy = Proxy::to(pair.source.port());
    pair.replica.url = pair.source.url_at(proxy.port());
    proxy.throttle(100_000);
    let copy_a_little = || {
        let mut mirror = pair
            .replica
            .start(&["--workers", "1", "--chunks-per-table", "30"]);
        mirror.says("Copying at");
        let planned = pair.replica.commits();
        wait_until("a range is stored", || pair.replica.commits() > planned);
        mirror.kill();
    };
    copy_a_little();
    let disk = pair.source.save_disk();
    pair.run("UPDATE t SET n = 1");
    copy_a_little();
    proxy.throttle(0);
    pair.source.restore_disk(disk);
    pair.run(MOVE_ON);
    pair.replica.catch_up();
    assert_eq!(pair.rows("SELECT count(*), sum(n) FROM t"), ["1000 0"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_promoted_standby_takes_over_without_a_copy_unless_it_lacks_a_transaction() {
    let mut pair = Pair::on(Postgres::private(), TABLE);
    let [current, lagging] = ["current", "lagging"].map(|name| pair.source.standby(name));
    let wait_for = |standby: &Postgres, primary: &Postgres| {
        let end = primary.run("SELECT pg_current_wal_flush_lsn()").remove(0);
        let query = format!("SELECT pg_last_wal_replay_lsn() >= '{end}'");
        wait_until("a standby catches up", || standby.run(&query) == ["t"]);
    };
    // A standby keeps a slot once that no longer needs anything that the standby has let go.
    wait_until("both standbys have the slot", || {
        pair.change("SELECT pg_log_standby_snapshot()");
        let has_slot = [&current, &lagging].map(|standby| {
            wait_for(standby, &pair.source);
            // This wakes the process that copies slots.
            standby.run("SELECT pg_reload_conf()");
            standby.run("SELECT synced AND NOT temporary FROM pg_replication_slots") == ["t"]
        });
        has_slot == [true; 2]
    });
    pair.change("INSERT INTO t VALUES (1)");
    wait_for(&lagging, &pair.source);
    lagging.run("SELECT pg_promote()");
    pair.change("INSERT INTO t VALUES (2)");
    pair.run("INSERT INTO t VALUES (3)");
    wait_for(&current, &pair.source);

    pair.source = lagging;
    pair.replica.url = pair.source.url();
    pair.run(&format!("INSERT INTO t VALUES (12)\n{MOVE_ON}"));
    pair.replica
        .mirror(&[])
        .fails(&["from timeline 1 to 2", "other transactions"]);
    assert_eq!(pair.rows("SELECT * FROM t ORDER BY id"), ["1", "2"]);

    pair.source = current;
    pair.replica.url = pair.source.url();
    pair.replica.mirror(&[]).fails(&["is a standby"]);
    let run = pair.change("SELECT pg_promote()\nINSERT INTO t VALUES (4)");
    assert_eq!(copied(&run), "");
    assert_eq!(
        pair.rows("SELECT * FROM t ORDER BY id"),
        ["1", "2", "3", "4"]
    );
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_running_mirror_waits_while_its_address_leads_to_a_standby() {
    let pair = Pair::on(Postgres::private_with(18, "log_connections = on"), TABLE);
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    pair.source.write_file("standby.signal", b"");
    pair.source.restart_in_order();
    let attaches = || {
        pair.source
            .log()
            .matches("replication connection authorized")
            .count()
    };
    let before = attaches();
    wait_until("the mirror has tried twice", || {
        mirror.assert_alive();
        attaches() >= before + 2
    });
    pair.run("SELECT pg_promote()\nINSERT INTO t VALUES (1)");
    pair.wait_for_same(&mut mirror, "t");
    assert_eq!(mirror.errors().matches("Copying at").count(), 1);
}
