//! A long stretch of log is read by query, and joins the stream without a gap or a repeat.

use super::*;

const BULK_QUERY: &str = "statement: COPY (SELECT data FROM pg_logical_slot_get_binary_changes";

/// The table has no key, so that a row given twice shows.
fn logged_pair(version: u32, settings: &str) -> Pair {
    let settings = format!("log_statement = all\n{settings}");
    let pair = Pair::on(
        Postgres::private_with(version, &settings),
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE TABLE t (n int, m mood); ALTER TABLE t REPLICA IDENTITY FULL",
    );
    pair.replica.catch_up();
    pair
}

/// Commits a row in each of this many segments of a megabyte.
fn spread_rows(pair: &Pair, segments: u32) {
    pair.source.run(&format!(
        "DO $$ BEGIN FOR n IN 1..{segments} LOOP
             INSERT INTO t VALUES (n); COMMIT; PERFORM pg_switch_wal();
         END LOOP; END $$"
    ));
}

fn bulk_queries(pair: &Pair) -> usize {
    pair.source.log().matches(BULK_QUERY).count()
}

fn reads_in_bulk(version: u32, segments: u32, queries: usize) {
    let pair = logged_pair(version, "");
    let [mut across_queries, mut across_the_end] = [(); 2].map(|()| pair.source.session());
    across_queries.run("BEGIN; INSERT INTO t VALUES (-1)");
    across_the_end.run("BEGIN; INSERT INTO t VALUES (-2)");
    spread_rows(&pair, segments);
    across_queries.run("COMMIT");
    pair.run(
        "ALTER TYPE mood ADD VALUE 'glad'
         INSERT INTO t VALUES (-3, 'glad'); DELETE FROM t WHERE n = 7",
    );
    let mut mirror = pair.replica.start(&[]);
    pair.wait_for_same(&mut mirror, "t");
    across_the_end.run("COMMIT; UPDATE t SET n = 0 WHERE n = 8");
    pair.wait_for_same(&mut mirror, "t");
    assert_eq!(bulk_queries(&pair), queries);
    pair.wait_for_source("count(*) = 1 FROM pg_replication_slots");
    assert_eq!(copied(&mirror.stop()), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backlog_of_two_queries_gives_each_transaction_once_on_18() {
    reads_in_bulk(18, 270, 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backlog_gives_each_transaction_once_on_15() {
    reads_in_bulk(15, 20, 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_that_is_behind_the_mirror_repeats_nothing() {
    let pair = logged_pair(18, "");
    let slot = pair.slot();
    pair.wait_for_source("NOT bool_or(active) FROM pg_replication_slots");
    pair.run(&format!(
        "SELECT pg_copy_logical_replication_slot('{slot}', 'earlier')"
    ));
    pair.change("INSERT INTO t VALUES (-1)");
    pair.wait_for_source("NOT bool_or(active) FROM pg_replication_slots");
    pair.run(&format!(
        "SELECT pg_drop_replication_slot('{slot}')
         SELECT pg_copy_logical_replication_slot('earlier', '{slot}')"
    ));
    spread_rows(&pair, 20);
    assert_eq!(copied(&pair.replica.catch_up()), "");
    assert_eq!(bulk_queries(&pair), 1);
    pair.assert_same("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_short_of_slots_or_of_temporary_files_streams_its_backlog() {
    let no_files = "temp_file_limit = 0\nwork_mem = 64kB";
    for (settings, queries) in [("max_replication_slots = 2", 0), (no_files, 1)] {
        let pair = logged_pair(18, settings);
        spread_rows(&pair, 20);
        pair.run("INSERT INTO t SELECT generate_series(1, 5000)");
        assert_eq!(copied(&pair.replica.catch_up()), "");
        assert_eq!(bulk_queries(&pair), queries);
        pair.assert_same("t");
    }
}
