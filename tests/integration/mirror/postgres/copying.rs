//! Key ranges, and what happens on the source while they are read.

use super::*;
use crate::mirror::servers::proxy::Proxy;

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_key_splits_into_even_index_scans() {
    const ROWS: u32 = 2000;
    let keys = [
        (
            "skewed",
            "k bigint",
            "CASE WHEN n < 1990 THEN n ELSE n * 4000000000000000 END",
        ),
        (
            "cased",
            "k text COLLATE \"und-x-icu\"",
            "chr(65 + n % 26 + n % 2 * 32) || '\\''' || n",
        ),
        ("caseless", "k citext", "chr(65 + n % 26 + n % 2 * 32) || n"),
        ("bytes", "k bytea", "decode(md5(n::text), 'hex')"),
        (
            "floats",
            "k float8",
            "1 + n * 2.220446049250313e-16::float8",
        ),
        ("composite", "k int, l text", "n / 1900, md5(n::text)"),
    ];
    let source = Postgres::private_with(18, "log_statement = all");
    let pair = Pair::on(source, "CREATE EXTENSION citext");
    for (table, columns, values) in keys {
        let key = if columns.contains(',') { "k, l" } else { "k" };
        pair.run(&format!(
            "CREATE TABLE {table} (n int, {columns}, PRIMARY KEY ({key}))
             INSERT INTO {table} SELECT n, {values} FROM generate_series(1, {ROWS}) n"
        ));
    }
    pair.run("CREATE TABLE empty (k int PRIMARY KEY); CREATE TABLE few (k int PRIMARY KEY)");
    pair.run("INSERT INTO few VALUES (1), (2)");
    pair.replica
        .mirror(&["--chunks-per-table", "8"])
        .succeeds(&[]);
    pair.assert_same("empty few skewed cased caseless composite");

    let (log, mut session) = (pair.source.log(), pair.source.session());
    session.run("SET enable_seqscan = off");
    for (table, ..) in keys {
        let totals = pair.rows(&format!("SELECT count(*), count(DISTINCT n) FROM {table}"));
        assert_eq!(totals, [format!("{ROWS} {ROWS}")]);
        let reads = log
            .lines()
            .filter_map(|line| line.split_once("execute <unnamed>: "));
        let reads = reads.filter(|(_, sql)| sql.contains(&format!("\"{table}\" WHERE")));
        let reads: Vec<_> = reads.map(|(_, sql)| sql).collect();
        assert_eq!(reads.len(), 8, "{table}");
        for sql in reads {
            assert_eq!(session.run(sql).len(), ROWS as usize / 8, "{sql}");
            let plan = session.run(&format!("EXPLAIN {sql}")).concat();
            assert!(
                plan.contains("Index Cond") && !plan.contains("Filter"),
                "{plan}"
            );
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_with_random_keys_or_none_is_split_so_that_each_page_is_read_once() {
    let pair = Pair::on(
        Postgres::shared(),
        "CREATE TABLE random (id uuid PRIMARY KEY, n int, v text);
         INSERT INTO random SELECT md5(n::text)::uuid, n, repeat('x', 200) FROM generate_series(1, 20000) n;
         CREATE TABLE bare (LIKE random); ALTER TABLE bare REPLICA IDENTITY FULL;
         CREATE TABLE parted (LIKE random INCLUDING ALL) PARTITION BY HASH (id);
         CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO bare TABLE random; INSERT INTO parted TABLE random",
    );
    let wait_for_counts = || {
        pair.wait_for_source(
            "count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()",
        )
    };
    wait_for_counts();
    pair.run("SELECT pg_stat_reset()");
    let run = pair.replica.mirror(&["--chunks-per-table", "16"]);
    run.succeeds(&["tables: 3, ranges: 48"]);
    wait_for_counts();
    // Once for the sample, which takes all of so small a table, and once for the copy.
    let touches = pair.source.run(
        "SELECT round((heap_blks_read + heap_blks_hit) * 8192.0 / pg_relation_size(relid))
         FROM pg_statio_user_tables WHERE pg_relation_size(relid) > 0",
    );
    assert_eq!(touches, ["2"; 4]);
    pair.replica.verify(&[]).succeeds(&["60,000 rows"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_move_between_pages_while_a_copy_is_interrupted_end_up_once() {
    let mut pair = Pair::on(
        Postgres::shared(),
        "CREATE TABLE t (id uuid PRIMARY KEY, n int, v text);
         INSERT INTO t SELECT md5(n::text)::uuid, n, repeat('x', 200) FROM generate_series(1, 20000) n",
    );
    let proxy = Proxy::to(pair.source.port());
    proxy.throttle(1_000_000);
    pair.replica.url = pair.source.url_at(proxy.port());
    let mut mirror = pair
        .replica
        .start(&["--workers", "1", "--chunks-per-table", "30"]);
    mirror.says("Copying at");
    proxy.throttle(200_000);
    let planned = pair.replica.commits();
    wait_until("ranges are stored", || {
        pair.replica.commits() >= planned + 2
    });
    mirror.kill();
    proxy.throttle(0);
    // The first rows move to the end, and some of the last into the room that they leave.
    pair.run("UPDATE t SET n = -n WHERE n <= 300; DELETE FROM t WHERE n = -7");
    let mut last = 20000;
    wait_until("VACUUM has made that room", || {
        last -= 40;
        pair.run(&format!("VACUUM t\nUPDATE t SET n = -n WHERE n > {last}"));
        pair.source
            .run("SELECT count(*) > 0 FROM t WHERE n < -300 AND ctid < '(10,0)'")
            == ["t"]
    });
    let resumed = pair
        .replica
        .catch_up()
        .succeeds(&["ranges kept from before"]);
    assert!(!resumed.err.contains(" again: "), "{}", resumed.err);
    pair.assert_same("t");
}

/// A mirror whose one worker is stuck reading table `big`, with `others` still to come.
fn stuck_in_a_copy(others: &str) -> (Pair, Proxy, Running) {
    let mut pair = Pair::on(
        Postgres::shared(),
        &format!(
            "CREATE TABLE big (id int PRIMARY KEY, v text);
             INSERT INTO big SELECT n, repeat('x', 1500) FROM generate_series(1, 4000) n; {others}"
        ),
    );
    let proxy = Proxy::to(pair.source.port());
    proxy.throttle(40_000);
    pair.replica.url = pair.source.url_at(proxy.port());
    let flags = [
        "--until-caught-up",
        "--workers",
        "1",
        "--chunks-per-table",
        "1",
    ];
    let mirror = pair.replica.start(&flags);
    pair.wait_for_source(
        "count(*) > 0 FROM pg_stat_activity
         WHERE datname = current_database() AND query LIKE 'SELECT \"id\"%\"big\"%'",
    );
    (pair, proxy, mirror)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_worker_yields_to_ddl_that_waits_for_it() {
    let (pair, proxy, mirror) = stuck_in_a_copy("");
    pair.run("SET lock_timeout = '60s'; ALTER TABLE big ADD c int DEFAULT 11");
    proxy.throttle(0);
    mirror.wait().succeeds(&["gave way"]);
    assert_eq!(
        pair.rows("SELECT count(*), sum(c) FROM big"),
        ["4000 44000"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_changes_between_the_snapshot_and_its_first_read_is_copied_again() {
    let plain = "CREATE TABLE t (id int PRIMARY KEY, a int, b int)";
    let split = format!("{plain} PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT");
    let cases = [
        (plain, "ALTER TABLE t ALTER a TYPE int USING a + 1"),
        (
            plain,
            &format!("DROP TABLE t; {plain}; INSERT INTO t VALUES (9)"),
        ),
        (
            plain,
            "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
        ),
        (&split, "TRUNCATE part; INSERT INTO part VALUES (8)"),
    ];
    for (table, change) in cases {
        let (pair, proxy, mirror) =
            stuck_in_a_copy(&format!("{table}; INSERT INTO t VALUES (1, 2, 3)"));
        pair.run(change);
        proxy.throttle(0);
        let note = "table t again: it was altered, truncated or replaced";
        mirror.wait().succeeds(&[note]);
        pair.assert_same("t");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_mirror_says_which_open_transaction_its_snapshot_waits_for() {
    let pair = Pair::on(Postgres::private(), "CREATE TABLE t (id int PRIMARY KEY)");
    let mut open = pair.source.session();
    let process = open.run("BEGIN; INSERT INTO t VALUES (1); SELECT pg_backend_pid()");
    let words = format!(
        "open transaction on the source to end (process {})",
        process[0]
    );
    let mut killed = pair.replica.start(&[]);
    killed.says(&words);
    killed.kill();
    let mut mirror = pair.replica.start(&["--until-caught-up"]);
    mirror.says(&words);
    open.run("COMMIT");
    mirror.wait().succeeds(&[]);
    assert_eq!(pair.rows("SELECT * FROM t"), ["1"]);
    pair.wait_for_source("count(*) = 1 FROM pg_replication_slots");
}
