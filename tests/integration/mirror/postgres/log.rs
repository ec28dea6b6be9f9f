//! Row changes, and the position that a poll gives.

use super::*;

const TOASTED: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

fn follows_rows(source: Postgres) {
    let pair = Pair::on(
        source,
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE TABLE two (v int, b text, a int, PRIMARY KEY (a, b) INCLUDE (v));
         CREATE TABLE indexed (code text NOT NULL UNIQUE, v int);
         ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key;
         CREATE TABLE bare (a int, b text); ALTER TABLE bare REPLICA IDENTITY FULL;
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int);
         ALTER TABLE deferred REPLICA IDENTITY FULL;
         CREATE TABLE \"odd \"\"name'\" (\"a\\b $1\" int PRIMARY KEY);
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
         INSERT INTO two VALUES (0, 'bc', 1), (0, 'c', 1); INSERT INTO indexed VALUES ('x', 1);
         INSERT INTO bare VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'b');
         INSERT INTO deferred VALUES (1, 10), (2, 20), (3, 30)",
    );
    pair.replica.catch_up();
    let run = pair.change(
        "UPDATE t SET id = 10 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (1, 'n')
         BEGIN; INSERT INTO t VALUES (4, 'kept'); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT
         BEGIN; DELETE FROM t; ROLLBACK
         UPDATE two SET b = 'd', v = 1 WHERE b = 'c'; UPDATE indexed SET code = 'y'
         DELETE FROM bare WHERE ctid = (SELECT min(ctid) FROM bare); UPDATE bare SET a = 3 WHERE a = 2
         UPDATE deferred SET id = id + 1
         INSERT INTO \"odd \"\"name'\" VALUES (7)",
    );
    assert_eq!(copied(&run), "");
    assert_eq!(
        pair.rows("SELECT id FROM t ORDER BY id"),
        ["1", "3", "4", "10"]
    );
    assert_eq!(pair.rows("SELECT * FROM `odd \"name'`"), ["7"]);
    pair.assert_same("t two indexed bare deferred");

    let run = pair.change(
        "INSERT INTO t VALUES (5, 'gone'); TRUNCATE t, bare; INSERT INTO t VALUES (6, 'after')
         VACUUM FULL two
         UPDATE two SET v = 2",
    );
    assert_eq!(copied(&run), "");
    assert_eq!(pair.rows("SELECT * FROM t"), ["6 after"]);
    pair.assert_same("two bare");
    pair.replica.verify(&[]).succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_key_follows_changes_and_truncation_in_order_on_18() {
    follows_rows(Postgres::shared());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_key_follows_changes_and_truncation_in_order_on_15() {
    follows_rows(Postgres::shared_with(15));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_value_that_an_update_leaves_alone_is_kept() {
    let pair = Pair::mirrored(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text);
         CREATE TABLE whole (LIKE t INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE bare (LIKE t); ALTER TABLE bare REPLICA IDENTITY FULL;
         CREATE TABLE long (id text PRIMARY KEY, n int); ALTER TABLE long ALTER id SET STORAGE EXTERNAL;
         INSERT INTO long VALUES (left({TOASTED}, 2400), 0);
         INSERT INTO t SELECT n, 0, {TOASTED} || n FROM generate_series(1, 2) n;
         INSERT INTO whole TABLE t; INSERT INTO bare TABLE t"
    ));
    for table in ["t", "whole", "bare"] {
        pair.run(&format!(
            "INSERT INTO {table} VALUES (3, 0, {TOASTED}); UPDATE {table} SET n = 1
             UPDATE {table} SET id = 20 WHERE id = 2"
        ));
    }
    assert_eq!(copied(&pair.change("UPDATE long SET n = 1")), "");
    let lengths = pair.rows("SELECT id, n, length(big) FROM t ORDER BY id");
    assert_eq!(lengths, ["1 1 12801", "3 1 12800", "20 1 12801"]);
    pair.assert_same("t whole bare long");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_is_acknowledged_and_not_flushed_is_caught_up_with() {
    let settings = "synchronous_commit = off\nwal_writer_delay = 10s\nlog_statement = all";
    let source = Postgres::private_with(18, settings);
    let pair = Pair::on(source, "CREATE TABLE t (id int PRIMARY KEY)");
    pair.replica.catch_up();
    let mut open = pair.source.session();
    open.run("BEGIN; INSERT INTO t VALUES (0)");
    for id in 1..4 {
        pair.change(&format!("INSERT INTO t VALUES ({id})"));
        assert_eq!(pair.rows("SELECT count(*) FROM t"), [id.to_string()]);
    }

    // The open transaction keeps unflushed WAL around, and still polls soon stop writing.
    let mut mirror = pair.replica.start(&[]);
    let polls = || pair.source.log().matches("EXECUTE poll").count();
    let transactions = || pair.source.run("SELECT pg_current_snapshot()");
    wait_until("three polls in a row write nothing", || {
        let (before, enough) = (transactions(), polls() + 4);
        open.run("SELECT pg_logical_emit_message(true, 'test', 'unflushed')");
        wait_until("the mirror polls", || polls() >= enough);
        transactions() == before
    });
    open.run("COMMIT");
    pair.wait_for_same(&mut mirror, "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mirror_that_pauses_keeps_its_connection_and_lets_the_server_shut_down() {
    let source = Postgres::private_with(18, "wal_sender_timeout = 200ms");
    let pair = Pair::on(source, "CREATE TABLE t (id int PRIMARY KEY)");
    let mut mirror = pair.replica.start(&[]);
    mirror.says("Following the log");
    let sender = || {
        pair.source
            .run("SELECT active_pid FROM pg_replication_slots")
    };
    let before = sender();
    mirror.signal(libc::SIGSTOP);
    pair.run("INSERT INTO t VALUES (1); SELECT pg_sleep(1)");
    mirror.signal(libc::SIGCONT);
    pair.wait_for_same(&mut mirror, "t");
    assert_eq!(sender(), before);

    pair.source.restart_in_order();
    pair.run("INSERT INTO t VALUES (2)");
    pair.wait_for_same(&mut mirror, "t");
}
