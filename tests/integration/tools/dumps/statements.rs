//! The statements that dumps consist of, one by one.

use crate::server::{Server, refusal, rows};

#[tokio::test]
async fn what_cannot_be_enforced_is_refused_until_its_check_is_off() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    const BOTH: &str = "unique_checks = 0, foreign_key_checks = 0";
    for (elements, variables, note) in [
        ("a INT UNIQUE", "unique_checks = 0", "a unique key"),
        (
            "a INT, CONSTRAINT u UNIQUE KEY u (a)",
            "unique_checks = 0",
            "a unique key",
        ),
        (
            "a TEXT, PRIMARY KEY (a(9))",
            "unique_checks = 0",
            "all of column a",
        ),
        (
            "a INT REFERENCES p (id)",
            "foreign_key_checks = 0",
            "foreign key to p",
        ),
        (
            "a INT, FOREIGN KEY (a) REFERENCES p (id) ON DELETE SET NULL",
            "foreign_key_checks = 0",
            "nothing cascades",
        ),
        (
            "a INT CHECK (a > (0))",
            BOTH,
            "CHECK (a > (0)) was left out",
        ),
        (
            "a ENUM('x', 'yé')",
            BOTH,
            "a is VARCHAR(2) in place of ENUM",
        ),
        ("a SET('x', 'yé')", BOTH, "a is VARCHAR(4) in place of SET"),
    ] {
        let create = format!("CREATE OR REPLACE TABLE t ({elements})");
        rows(connection, "SET unique_checks = 1, foreign_key_checks = 1").await;
        let (code, _, message) = refusal(connection, &create).await;
        assert_eq!(code, 1235, "{message}");
        assert!(message.ends_with(&format!("SET {variables}")), "{message}");
        rows(connection, &format!("SET {variables}; {create}")).await;
        let notes = rows(connection, "SHOW WARNINGS").await;
        assert!(
            matches!(&notes[..], [only] if only.contains(note)),
            "{notes:?}"
        );
    }

    let added =
        "CREATE TABLE u (id INT NOT NULL, day DATE NOT NULL DEFAULT '0000-00-00', bits BIT(9));
        ALTER TABLE u ADD PRIMARY KEY (id), ADD UNIQUE KEY d (day), ADD KEY (bits),
            ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES t (a);
        CREATE TABLE k (a INT, b INT NOT NULL, UNIQUE (a), UNIQUE (b))";
    rows(connection, added).await;
    let keys = "SELECT table_name, column_name FROM information_schema.statistics ORDER BY 1";
    assert_eq!(rows(connection, keys).await, ["k b", "u id"]);
    for (values, code) in [
        ("(id) VALUES (1)", 1048),
        ("VALUES (1, '2024-01-01', 512)", 1366),
    ] {
        let (found, _, message) = refusal(connection, &format!("INSERT INTO u {values}")).await;
        assert!(found == code || found == 1364, "{found} {message}");
    }

    rows(
        connection,
        "SET sql_mode = NO_AUTO_VALUE_ON_ZERO, character_set_client = latin1",
    )
    .await;
    assert_eq!(refusal(connection, "SELECT 'é'").await.0, 1115);
    rows(connection, "SET character_set_client = utf8mb4").await;
    assert_eq!(rows(connection, "SELECT 'é'").await, ["é"]);
}

#[tokio::test]
async fn a_read_lock_is_a_snapshot_that_holds_up_nobody() {
    let server = Server::start(&[]);
    let (holder, other) = (&mut server.connect().await, &mut server.connect().await);
    rows(holder, "CREATE TABLE t AS SELECT 0 AS n").await;
    rows(
        holder,
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    )
    .await;
    for (lock, before, after) in [
        ("LOCK TABLES t AS x READ LOCAL, t READ", "0", "1"),
        ("FLUSH TABLES WITH READ LOCK", "1", "2"),
    ] {
        rows(holder, lock).await;
        rows(other, "UPDATE t SET n = n + 1").await;
        rows(holder, "COMMIT").await;
        assert_eq!(rows(holder, "FROM t").await, [before]);
        assert_eq!(refusal(holder, "DELETE FROM t").await.0, 1792);
        rows(holder, "UNLOCK TABLES").await;
        assert_eq!(rows(holder, "FROM t").await, [after]);
    }
    rows(holder, "BEGIN; DELETE FROM t; UNLOCK TABLES; ROLLBACK").await;
    assert_eq!(rows(holder, "FROM t").await, ["2"]);
    assert_eq!(refusal(holder, "LOCK TABLES t WRITE").await.0, 1235);
    rows(holder, "BEGIN").await;
    assert_eq!(refusal(holder, "SAVEPOINT a").await.0, 1235);
}

#[tokio::test]
async fn a_dumps_write_lock_commits_as_it_starts_and_as_it_ends() {
    let server = Server::start(&[]);
    let (loader, other) = (&mut server.connect().await, &mut server.connect().await);
    let start = "CREATE TABLE t (n INT); SET autocommit = 0, foreign_key_checks = 0;
        INSERT INTO t VALUES (1); LOCK TABLES t WRITE;
        INSERT INTO t VALUES (2); ROLLBACK; INSERT INTO t VALUES (3)";
    rows(loader, start).await;
    assert_eq!(rows(other, "FROM t").await, ["1"]);
    rows(loader, "SET foreign_key_checks = 1; UNLOCK TABLES").await;
    rows(loader, "INSERT INTO t VALUES (4); UNLOCK TABLES; ROLLBACK").await;
    assert_eq!(rows(other, "FROM t ORDER BY n").await, ["1", "3"]);
}
