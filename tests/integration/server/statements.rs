//! Statements and variables that have MySQL's meaning over the wire, or are refused.

use upfuse::Database;

use super::raw::{QUERY, Raw, error_code};
use super::{Server, refusal, rows};
use crate::support::Client;

#[tokio::test]
async fn assignments_go_from_left_to_right() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT, d DECIMAL(5, 2), s TEXT);
        INSERT INTO t VALUES (1, 1, 0, '')";
    rows(connection, setup).await;
    for (sql, row) in [
        ("UPDATE t SET n = n + 1, d = n, s = d", "1 2 2.00 2.00"),
        ("UPDATE t SET n = n + 1, n = n * 2", "1 6 2.00 2.00"),
        (
            "UPDATE t SET n = 7, d = (SELECT max(id) * 0.5 FROM t) * n WHERE id IN (SELECT 1)",
            "1 7 3.50 2.00",
        ),
        (
            "INSERT INTO t (id, n) VALUES (1, 2) ON DUPLICATE KEY UPDATE n = n + VALUES(n), s = n",
            "1 9 3.50 9",
        ),
        ("UPDATE t SET (n, s) = (0, n + 1)", "1 0 3.50 10"),
    ] {
        rows(connection, sql).await;
        assert_eq!(rows(connection, "FROM t").await, [row], "{sql}");
    }
}

#[tokio::test]
async fn a_new_table_takes_the_columns_of_its_query_by_name() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let create = "CREATE TABLE z (a INT, b INT, q INT DEFAULT 5) SELECT 1 b, 3 c, 2 a";
    rows(connection, create).await;
    assert_eq!(rows(connection, "SELECT a, b FROM z").await, ["2 1"]);
    assert_eq!(rows(connection, "FROM z").await, ["5 1 3 2"]);
}

#[tokio::test]
async fn a_view_keeps_the_columns_that_its_star_stood_for() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let setup = "CREATE TABLE t SELECT 1 AS Id; CREATE VIEW v AS SELECT *, id + 1 FROM t;
        ALTER TABLE t ADD secret INT";
    rows(connection, setup).await;
    assert_eq!(rows(connection, "FROM v").await, ["1 2"]);
}

#[tokio::test]
async fn types_have_mysqls_meaning() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let setup = "CREATE TABLE t (c CHAR(3), b BINARY(3), v VARCHAR(2), r REAL, i INT8, d DECIMAL,
        ts DATETIME(3) DEFAULT now()); INSERT INTO t (c, b, v) VALUES ('a    ', 'a', true)";
    rows(connection, setup).await;
    let types = "SELECT column_type FROM information_schema.columns ORDER BY ordinal_position";
    assert_eq!(
        rows(connection, types).await.join(" "),
        "char(3) binary(3) varchar(2) double bigint decimal(10,0) datetime(3)"
    );
    assert_eq!(
        rows(connection, "SELECT c, hex(b), v FROM t").await,
        ["a 610000 1"]
    );
    assert_eq!(refusal(connection, "UPDATE t SET v = 'abc'").await.0, 1406);
}

#[tokio::test]
async fn stored_sql_means_the_same_in_every_session() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let setup = "CREATE VIEW wire AS SELECT length('é') AS n;
        CREATE TABLE t (id INT, n INT DEFAULT (length('é') + floor(rand())))";
    rows(connection, setup).await;
    let database = Database::open(server.path("db").to_str().unwrap()).unwrap();
    let shown = std::thread::spawn(move || {
        let mut embedded = Client::of(&database);
        embedded.run("CREATE VIEW own AS SELECT length('é') AS n");
        embedded.run("INSERT INTO t (id) VALUES (1)");
        assert_eq!(
            embedded.run("SELECT wire.n, own.n, t.n FROM wire, own, t"),
            ["2 1 2"]
        );
        embedded.run("SHOW CREATE VIEW wire").remove(0)
    });
    assert!(
        shown
            .join()
            .unwrap()
            .contains("AS /* dialect: mysql */ SELECT")
    );
    let shown = rows(connection, "SHOW CREATE VIEW own").await.remove(0);
    let shown = shown.trim_end_matches(" utf8mb4 utf8mb4_bin");
    rows(connection, &shown.replacen("own ", "DROP VIEW own;", 1)).await;
    assert_eq!(
        rows(connection, "SELECT wire.n, own.n FROM wire, own").await,
        ["2 1"]
    );
}

#[tokio::test]
async fn read_committed_sees_the_newest_commits_and_its_own_writes() {
    let server = Server::start(&[]);
    let (poller, other) = (&mut server.connect().await, &mut server.connect().await);
    let all = "SELECT id FROM t ORDER BY id";
    rows(other, "CREATE TABLE t (id INT PRIMARY KEY)").await;
    rows(
        poller,
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 0",
    )
    .await;
    assert!(rows(poller, all).await.is_empty());
    rows(poller, "INSERT INTO t VALUES (1)").await;
    rows(other, "INSERT INTO t VALUES (2)").await;
    assert_eq!(rows(poller, all).await, ["1", "2"]);
    assert_eq!(rows(other, all).await, ["2"]);

    // Without SESSION, the level is that of one transaction.
    rows(poller, "COMMIT").await;
    assert_eq!(rows(poller, all).await, ["1", "2"]);
    rows(other, "DELETE FROM t WHERE id = 2").await;
    assert_eq!(rows(poller, all).await, ["1", "2"]);

    rows(
        poller,
        "COMMIT; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    )
    .await;
    assert_eq!(rows(poller, &format!("{all} FOR UPDATE")).await, ["1"]);
    rows(other, "INSERT INTO t VALUES (3)").await;
    assert_eq!(refusal(poller, "INSERT INTO t VALUES (4)").await.0, 1213);
    assert_eq!(rows(poller, all).await, ["1", "3"]);
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    for (sql, words) in [
        (
            "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci",
            "utf8mb4_bin",
        ),
        (
            "SET collation_connection = 'utf8mb4_0900_ai_ci'",
            "utf8mb4_bin",
        ),
        ("SET sql_mode = 'HIGH_NOT_PRECEDENCE'", "not supported"),
        ("SET sql_mode = 'ORACLE'", "no sql_mode ORACLE"),
        ("SET transaction_isolation = 'CHAOS'", "a level such as"),
        ("SET auto_increment_increment = 0", "1 to 65535"),
        ("SELECT * FROM t FOR UPDATE SKIP LOCKED", "SKIP LOCKED"),
        ("SELECT /*+ SET_VAR(time_zone = '+01:00') */ 1", "use SET"),
        ("SELECT 0b11", "no bit strings"),
        ("CREATE TABLE t (s TEXT CHARACTER SET latin1)", "utf8mb4"),
        ("CREATE TABLE t (s TEXT) CHARSET = latin1", "utf8mb4"),
    ] {
        let (_, _, message) = refusal(connection, sql).await;
        assert!(message.contains(words), "{sql}: {message}");
    }
}

#[test]
fn a_driver_may_repeat_the_collation_of_its_login_as_it_connects() {
    let server = Server::start(&[]);
    let mut raw = Raw::logged_in(&server);
    let set = "SET NAMES 'utf8mb4' COLLATE 'utf8mb4_general_ci'";
    assert_eq!(error_code(&raw.ask(QUERY, set)), None);
    assert_eq!(error_code(&raw.ask(QUERY, set)), Some(1235));
}

#[tokio::test]
async fn a_transaction_takes_its_snapshot_at_its_first_read() {
    let server = Server::start(&[]);
    let (reader, other) = (&mut server.connect().await, &mut server.connect().await);
    rows(other, "CREATE TABLE t (id INT)").await;
    for (begin, seen) in [
        ("BEGIN", "1"),
        ("START TRANSACTION WITH CONSISTENT SNAPSHOT", "0"),
    ] {
        rows(reader, &format!("TRUNCATE t; {begin}")).await;
        for _ in 0..2 {
            rows(other, "INSERT INTO t VALUES (1)").await;
            assert_eq!(rows(reader, "SELECT count(*) FROM t").await, [seen]);
        }
    }
}
