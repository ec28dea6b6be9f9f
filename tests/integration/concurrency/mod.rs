//! Writers that meet: what conflicts, what must not, and that every statement finishes.

mod overtaken;
mod serial;
mod streams;

use upfuse::{Database, ErrorKind};

use crate::support::{Client, temporary_database};

const TABLE: &str = "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, n INT, s STRING)";
const ROWS: &str = "INSERT INTO t SELECT number * 2, 0, 'a' FROM numbers(100)";

/// A counter of `fuse_commit_`.
fn commits(client: &mut Client, what: &str) -> u64 {
    let query = format!("SELECT value FROM system.metrics WHERE metric = 'fuse_commit_{what}'");
    let rows = client.run(&query);
    rows.first()
        .map_or(0, |value| value.parse::<f64>().unwrap() as u64)
}

fn in_parallel(database: &Database, writers: usize, work: impl Fn(&mut Client, usize) + Sync) {
    std::thread::scope(|threads| {
        for writer in 0..writers {
            let (mut client, work) = (Client::of(database), &work);
            threads.spawn(move || work(&mut client, writer));
        }
    });
}

#[test]
fn a_transaction_conflicts_only_if_a_row_that_it_asked_for_changed() {
    let (database, _folder) = temporary_database();
    let (mut own, mut other) = (Client::of(&database), Client::of(&database));
    own.run("CREATE TABLE u AS SELECT 4 AS id");
    let by_merge = "MERGE INTO t USING u ON t.id = u.id + 1 WHEN MATCHED THEN DELETE";
    let by_join = "SELECT * FROM u JOIN t ON t.id = u.id WHERE t.id < 9";
    // A read, a write that it would not have seen, and one that it would.
    let cases = [
        (
            "SELECT n FROM t WHERE id = 4",
            "UPDATE t SET n = 1 WHERE id = 6",
            "UPDATE t SET n = 1 WHERE id = 4",
        ),
        (
            "SELECT n FROM t WHERE id = 5",
            "INSERT INTO t VALUES (7, 0, '')",
            "INSERT INTO t VALUES (5, 0, '')",
        ),
        (
            "SELECT n FROM t WHERE id IN (2, 8)",
            "DELETE FROM t WHERE id = 4",
            "DELETE FROM t WHERE id = 8",
        ),
        (
            "SELECT count(*) FROM t WHERE id BETWEEN 3 AND 9",
            "DELETE FROM t WHERE id = 10",
            "INSERT INTO t VALUES (9, 0, '')",
        ),
        (
            "SELECT id FROM t WHERE n > 5",
            "UPDATE t SET n = 5 WHERE id = 2",
            "UPDATE t SET n = 6 WHERE id = 50",
        ),
        (
            "SELECT id FROM t WHERE s IS NULL",
            "UPDATE t SET s = '' WHERE id = 2",
            "UPDATE t SET s = NULL WHERE id = 50",
        ),
        (
            "SELECT id FROM t WHERE s LIKE 'b%'",
            "UPDATE t SET s = 'c' WHERE id = 2",
            "UPDATE t SET s = 'bb' WHERE id = 2",
        ),
        (
            "SELECT count(*) FROM t",
            "OPTIMIZE TABLE t COMPACT",
            "INSERT INTO t VALUES (1001, 0, '')",
        ),
        (
            "SELECT id FROM t WHERE n % 2 = 1",
            "ALTER TABLE t RECLUSTER",
            "UPDATE t SET n = 1 WHERE id = 2",
        ),
        (
            "SELECT (SELECT max(n) FROM t WHERE id < 9)",
            "DELETE FROM t WHERE id = 10",
            "DELETE FROM t WHERE id = 8",
        ),
        (
            "UPDATE t SET n = 1 WHERE id = 4",
            "REPLACE INTO t VALUES (4, 0, 'a')",
            "REPLACE INTO t VALUES (4, 0, 'b')",
        ),
        (
            "DELETE FROM t WHERE id < 7",
            "INSERT INTO t VALUES (7, 0, '')",
            "INSERT INTO t VALUES (3, 0, '')",
        ),
        (
            "SELECT n FROM t WHERE id = 4",
            "DELETE FROM u WHERE id = 0",
            "ALTER TABLE t ADD COLUMN more INT",
        ),
        (
            by_merge,
            "INSERT INTO t VALUES (7, 0, '')",
            "INSERT INTO t VALUES (5, 0, '')",
        ),
        (
            by_join,
            "UPDATE t SET n = 1 WHERE id = 10",
            "UPDATE t SET n = 1 WHERE id = 4",
        ),
    ];
    for (read, unseen, seen) in cases {
        for (write, conflicts) in [(unseen, false), (seen, true)] {
            for statement in [
                TABLE,
                ROWS,
                "BEGIN",
                read,
                "REPLACE INTO t VALUES (999, 0, '')",
            ] {
                own.run(statement);
            }
            other.run(write);
            other.run("OPTIMIZE TABLE t COMPACT");
            let outcome = futures::executor::block_on(own.0.query("COMMIT"));
            let kind = outcome.err().map(|error| error.kind());
            assert_eq!(
                kind,
                conflicts.then_some(ErrorKind::Conflict),
                "{read}; {write}"
            );
        }
    }
}

#[test]
fn a_new_tombstone_is_a_change_of_its_key() {
    let (database, _folder) = temporary_database();
    let (mut own, mut other) = (Client::of(&database), Client::of(&database));
    for (deleted, conflicts) in [(2, false), (1, true)] {
        own.run("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, v INT) version_column = 'v'");
        own.run("BEGIN");
        own.run("REPLACE INTO t VALUES (1, 5)");
        own.run("INSERT INTO t SELECT 9, v FROM t WHERE id = 1");
        other.run(&format!(
            "REPLACE INTO t DELETE WHEN v > 0 VALUES ({deleted}, 7)"
        ));
        let outcome = futures::executor::block_on(own.0.query("COMMIT"));
        assert_eq!(outcome.is_err(), conflicts);
    }
}

#[test]
fn eight_transactions_on_different_rows_all_commit() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run(TABLE);
    client.run(ROWS);
    in_parallel(&database, 8, |client, writer| {
        for round in 0..6 {
            let [first, second] = [4 * writer, 4 * writer + 2];
            client.run("BEGIN");
            let seen = client.run(&format!("SELECT n FROM t WHERE id = {first}"));
            assert_eq!(seen, [round.to_string()]);
            client.run(&format!("UPDATE t SET n = n + 1 WHERE id = {first}"));
            client.run(&format!("UPDATE t SET n = n + 1 WHERE id = {second}"));
            client.run("COMMIT");
        }
    });
    assert_eq!(client.run("SELECT count(*), sum(n) FROM t"), ["100 96"]);
}

#[test]
fn statements_on_different_rows_share_commits_and_never_run_again() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run(TABLE);
    client.run(ROWS);
    in_parallel(&database, 16, |client, writer| {
        for _ in 0..8 {
            let report = client.write(&format!("UPDATE t SET n = n + 1 WHERE id = {}", 4 * writer));
            assert_eq!(
                [report.rows_added, report.rows_replaced, report.rows_deleted],
                [0, 1, 0]
            );
        }
        let report = client.write(&format!("DELETE FROM t WHERE id = {}", 4 * writer + 2));
        assert_eq!(
            [report.rows_added, report.rows_replaced, report.rows_deleted],
            [0, 0, 1]
        );
    });
    assert_eq!(client.run("SELECT count(*), sum(n) FROM t"), ["84 128"]);
    assert_eq!(commits(&mut client, "retries"), 0);
    assert!(commits(&mut client, "shared_writes") > 0);
}

#[test]
fn writers_of_one_row_take_turns() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    for condition in ["id = 0", "id < 1"] {
        client.run(TABLE);
        client.run(ROWS);
        let before = commits(&mut client, "retries");
        in_parallel(&database, 16, |client, _| {
            for _ in 0..4 {
                client.write(&format!("UPDATE t SET n = n + 1 WHERE {condition}"));
            }
        });
        assert_eq!(client.run("SELECT sum(n) FROM t"), ["64"]);
        // Without turns, each commit would send all the others back.
        assert!(commits(&mut client, "retries") - before <= 2 * 64);
    }
}
