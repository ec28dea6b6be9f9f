//! Counts, errors, settings and transactions, as MySQL's clients expect them.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, IsolationLevel, TxOpts};

use super::{Server, code_of, refusal, rows};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 0)";

async fn ids(connection: &mut Conn) -> String {
    rows(connection, "SELECT id FROM t ORDER BY id")
        .await
        .join(" ")
}

#[tokio::test]
async fn affected_rows_are_counted_as_in_mysql() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    for (sql, count) in [
        (TABLE, 0),
        ("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)", 3),
        ("INSERT INTO t SET id = 4, n = 4", 1),
        ("REPLACE INTO t VALUES (1, 10)", 2),
        ("REPLACE INTO t VALUES (1, 11), (5, 5)", 3),
        ("INSERT IGNORE INTO t VALUES (1, 0), (6, 6)", 1),
        (
            "INSERT INTO t VALUES (2, 20), (7, 7) ON DUPLICATE KEY UPDATE n = VALUES(n)",
            3,
        ),
        ("UPDATE t SET n = n + 1 WHERE id < 3", 2),
        ("UPDATE t SET id = id + 100 WHERE id < 3", 2),
        ("DELETE FROM t WHERE id > 6", 3),
        ("DELETE FROM t WHERE false", 0),
        ("CREATE TABLE u AS SELECT * FROM t", 4),
    ] {
        rows(connection, sql).await;
        assert_eq!(connection.affected_rows(), count, "{sql}");
    }
}

#[tokio::test]
async fn errors_have_mysqls_codes_and_states() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    rows(connection, &format!("{TABLE}; INSERT INTO t VALUES (1, 1)")).await;
    for (sql, code, state) in [
        ("SELEC 1", 1064, "42000"),
        ("SELECT 'open", 1064, "42000"),
        ("SELECT ?", 1064, "42000"),
        ("SELECT * FROM nowhere", 1146, "42S02"),
        ("SELECT * FROM `no column x`", 1146, "42S02"),
        ("SELECT * FROM system.nowhere", 1146, "42S02"),
        ("DESCRIBE nowhere", 1146, "42S02"),
        ("USE nowhere", 1049, "42000"),
        ("SELECT nothing FROM t", 1054, "42S22"),
        ("INSERT INTO t (nothing) VALUES (1)", 1054, "42S22"),
        ("UPDATE t SET nothing = 1", 1054, "42S22"),
        ("SELECT id FROM t a, t b", 1052, "23000"),
        ("SELECT nothing(1)", 1305, "42000"),
        ("SELECT @@nothing", 1193, "HY000"),
        ("SET version = 'x'", 1238, "HY000"),
        (TABLE, 1050, "42S01"),
        ("CREATE DATABASE default", 1007, "HY000"),
        ("ALTER TABLE t ADD n INT", 1060, "42S21"),
        ("INSERT INTO t VALUES (1, 2)", 1062, "23000"),
        ("INSERT INTO t VALUES (2, NULL)", 1048, "23000"),
        ("INSERT INTO t VALUES (2, 'two')", 1366, "HY000"),
        ("INSERT INTO t VALUES (2, 2, 2)", 1136, "21S01"),
        ("INSERT INTO t VALUES (2, 2), (3)", 1136, "21S01"),
        ("SELECT id % 0 FROM t", 1365, "22012"),
        ("SELECT 9223372036854775807 + id FROM t", 1690, "22003"),
        ("LOCK TABLES t WRITE", 1235, "42000"),
        ("LOAD DATA INFILE 'a.csv' INTO TABLE t", 1235, "42000"),
        ("CALL p()", 1235, "42000"),
        ("CREATE TABLE u (e ENUM('a'))", 1235, "42000"),
        ("ALTER TABLE t ADD s SET('a', 'b')", 1235, "42000"),
    ] {
        let found = refusal(connection, sql).await;
        assert_eq!((found.0, &found.1[..]), (code, state), "{sql}: {}", found.2);
    }
    let late = "SELECT 1 % (50000 - number) FROM numbers(60000)";
    assert_eq!(refusal(connection, late).await.0, 1365);
    assert_eq!(ids(connection).await, "1");
}

#[tokio::test]
async fn like_has_no_escape_character_under_no_backslash_escapes() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let view = r"CREATE VIEW v AS SELECT concat('a\b' LIKE 'a\b', 'a_' LIKE 'a\_',
        'a\x' LIKE concat('a\', if('\' LIKE '\', '_', '')) AND 1, 'a_' LIKE 'a\_' ESCAPE '\') AS answers";
    let mode = "SET sql_mode = 'NO_BACKSLASH_ESCAPES'";
    let others = [
        "CREATE TABLE u LIKE t",
        "SHOW TABLES LIKE 'u'",
        "SET sql_mode = ''",
    ];
    for statement in [TABLE, mode, view].into_iter().chain(others) {
        connection.query_drop(statement).await.unwrap();
    }
    let answers: Vec<String> = connection.query("SELECT * FROM v").await.unwrap();
    assert_eq!(answers, ["1011"]);
}

#[tokio::test]
async fn several_statements_give_several_results_and_stop_at_an_error() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let script = r"SELECT ';\''; SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT '\'; -- end";
    let mut results = connection.query_iter(script).await.unwrap();
    for expected in [&[";'"][..], &[], &["\\"]] {
        assert_eq!(results.collect::<String>().await.unwrap(), expected);
    }
    assert!(results.is_empty());
    let script = format!("{TABLE}; INSERT INTO t VALUES (1, 1); oops; INSERT INTO t VALUES (2, 2)");
    assert_eq!(refusal(connection, &script).await.0, 1064);
    assert_eq!(ids(connection).await, "1");
}

#[tokio::test]
async fn each_connection_has_its_own_database_and_settings_until_it_is_reset() {
    let server = Server::start(&[]);
    let first = &mut server.connect().await;
    rows(first, "CREATE DATABASE shop DEFAULT CHARACTER SET utf8mb4").await;
    let second = &mut Conn::new(server.options().db_name(Some("shop")))
        .await
        .unwrap();
    let set = "SET NAMES utf8mb4 COLLATE utf8mb4_bin, @@session.autocommit = OFF, \
        SESSION replace_strategy = 'mask'";
    rows(
        second,
        &format!("{TABLE}; {set}; INSERT INTO t VALUES (1, 1)"),
    )
    .await;
    let query = "SELECT database(), @@SESSION.autocommit, @@replace_strategy";
    assert_eq!(rows(first, query).await, ["default 1 auto"]);
    assert_eq!(rows(second, query).await, ["shop 0 mask"]);
    assert_eq!(
        rows(second, "SHOW VARIABLES LIKE 'autoc%'").await,
        ["autocommit OFF"]
    );
    assert_eq!(
        rows(second, "SELECT connection_id()").await,
        [second.id().to_string()]
    );
    assert!(second.reset().await.unwrap());
    assert_eq!(rows(second, query).await, ["shop 1 auto"]);
    assert_eq!(ids(second).await, "");
}

#[tokio::test]
async fn without_autocommit_work_waits_for_commit_begin_or_a_definition() {
    let server = Server::start(&[]);
    let (other, manual) = (&mut server.connect().await, &mut server.connect().await);
    rows(manual, &format!("{TABLE}; SET autocommit = 0")).await;
    rows(manual, "INSERT INTO t VALUES (0, 0); ROLLBACK").await;
    let endings = [
        "COMMIT",
        "BEGIN",
        "CREATE TABLE u (n INT)",
        "SET autocommit = 1",
    ];
    for (id, ending) in (1..).zip(endings) {
        let count = async |connection: &mut Conn| {
            connection
                .query_first("SELECT count(*) FROM t")
                .await
                .unwrap()
        };
        rows(manual, &format!("INSERT INTO t VALUES ({id}, 0)")).await;
        assert_eq!(
            (count(manual).await, count(other).await),
            (Some(id), Some(id - 1))
        );
        rows(manual, &format!("{ending}; ROLLBACK")).await;
        assert_eq!(count(other).await, Some(id), "{ending}");
    }
    // The snapshot is that of the first statement that reads a table.
    rows(manual, "SET autocommit = 0; SELECT 1; SHOW TABLES").await;
    rows(other, "DELETE FROM t WHERE id > 2").await;
    assert_eq!(ids(manual).await, "1 2");
    rows(other, "DELETE FROM t WHERE id = 2").await;
    assert_eq!(ids(manual).await, "1 2");
    rows(manual, "UPDATE t SET n = n + 1").await;
    let (code, state, message) = refusal(manual, "COMMIT").await;
    assert_eq!((code, &state[..]), (1213, "40001"));
    assert!(message.ends_with("rolled back: run it again from its start"));
    assert_eq!(message.matches("again").count(), 1, "{message}");
    assert_eq!(rows(manual, "FROM t").await, ["1 0"]);
}

#[tokio::test]
async fn a_drivers_transactions_commit_roll_back_and_stay_read_only() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    rows(connection, TABLE).await;
    let insert = "INSERT INTO t (id) VALUES (?)";
    let mut options = TxOpts::new();
    options
        .with_isolation_level(IsolationLevel::ReadCommitted)
        .with_consistent_snapshot(true);
    let mut kept = connection.start_transaction(options.clone()).await.unwrap();
    kept.exec_batch(insert, [(1,), (2,)]).await.unwrap();
    assert!(kept.exec_drop(insert, (2,)).await.is_err());
    kept.commit().await.unwrap();
    let mut undone = connection.start_transaction(options.clone()).await.unwrap();
    undone.exec_drop(insert, (3,)).await.unwrap();
    undone.rollback().await.unwrap();
    options.with_readonly(true);
    let mut reading = connection.start_transaction(options).await.unwrap();
    assert_eq!(
        code_of(reading.exec_drop(insert, (4,)).await.unwrap_err()).0,
        1792
    );
    reading.commit().await.unwrap();
    connection.exec_drop(insert, (5,)).await.unwrap();
    assert_eq!(ids(connection).await, "1 2 5");
}

#[tokio::test]
async fn a_shown_definition_creates_the_same_table() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    let create = r"CREATE TABLE `a``b` (id BIGINT UNSIGNED, ts TIMESTAMP DEFAULT now(), ok BOOL,
        s VARCHAR(9) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT 'a\\b\n''' COMMENT 'c\\',
        d DECIMAL(9, 2) DEFAULT -1.5, p TUPLE(`x y` INT), PRIMARY KEY (id))
        ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 CLUSTER BY (to_yyyymmdd(ts), id)";
    rows(connection, create).await;
    let show = "SHOW CREATE TABLE `a``b`";
    let shown = rows(connection, show).await;
    assert!(
        shown[0].contains(r"  `s` varchar(9) DEFAULT 'a\\b\n''' COMMENT 'c\\',"),
        "{shown:?}"
    );
    rows(
        connection,
        &format!("DROP TABLE {}", shown[0].replacen("a`b", "`a``b`;", 1)),
    )
    .await;
    assert_eq!(rows(connection, show).await, shown);
    let columns = rows(connection, "SHOW FULL COLUMNS FROM `a``b` LIKE 'id'").await;
    assert_eq!(
        columns,
        ["id bigint unsigned NULL NO PRI NULL  select,insert,update "]
    );
    assert!(rows(connection, "SHOW INDEX FROM `a``b`").await[0].starts_with("a`b 0 PRIMARY 1 id"));
    assert!(rows(connection, "SHOW WARNINGS").await.is_empty());
}

#[tokio::test]
async fn acknowledged_upserts_of_many_connections_outlive_the_server() {
    let server = Server::start(&[]);
    rows(&mut server.connect().await, TABLE).await;
    let writer = async |id: i32| {
        let mut connection = server.connect().await;
        for n in 1..=5 {
            connection
                .exec_drop("REPLACE INTO t VALUES (?, ?)", (id, n))
                .await
                .unwrap();
            assert_eq!(connection.affected_rows(), if n == 1 { 1 } else { 2 });
        }
    };
    futures::future::join_all((0..16).map(writer)).await;
    let folder = server.folder();
    drop(server);
    let server = Server::start_in(folder, &[], &[]);
    let totals = rows(
        &mut server.connect().await,
        "SELECT count(*), min(n) FROM t",
    )
    .await;
    assert_eq!(totals, ["16 5"]);
}
