//! AUTO_INCREMENT, as drivers and racing writers meet it.

use mysql_async::Conn;

use super::{Server, refusal, rows};

const TABLE: &str = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)";

async fn insert_id(connection: &mut Conn, sql: &str) -> Option<u64> {
    rows(connection, sql).await;
    connection.last_insert_id()
}

#[tokio::test]
async fn the_answer_tells_the_first_generated_value() {
    let server = Server::start(&[]);
    let connection = &mut server.connect().await;
    rows(connection, TABLE).await;
    let upsert = "INSERT INTO t VALUES (1, 0), (0, 0) ON DUPLICATE KEY UPDATE n = t.n + 1";
    let series = "SET auto_increment_increment = 10, auto_increment_offset = 3";
    for (sql, id) in [
        ("INSERT INTO t VALUES (0, 0), (0, 0)", Some(1)),
        ("INSERT INTO t () VALUES ()", Some(3)),
        (upsert, Some(4)),
        ("UPDATE t SET n = 1", None),
        (series, None),
        ("INSERT INTO t (n) VALUES (0), (0)", Some(13)),
        ("INSERT INTO t VALUES (9, 0)", Some(9)),
        ("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'", None),
        ("INSERT INTO t VALUES (0, 0)", None),
    ] {
        assert_eq!(insert_id(connection, sql).await, id, "{sql}");
    }
    let ids = "SELECT id FROM t ORDER BY id";
    assert_eq!(rows(connection, ids).await.join(" "), "0 1 2 3 4 9 13 23");
    assert_eq!(rows(connection, "SELECT last_insert_id()").await, ["13"]);
    let other = &mut server.connect().await;
    assert_eq!(rows(other, "SELECT last_insert_id()").await, ["0"]);
}

#[tokio::test]
async fn open_transactions_get_different_values_and_both_commit() {
    let server = Server::start(&[]);
    let (first, second) = (&mut server.connect().await, &mut server.connect().await);
    rows(first, &format!("{TABLE}; BEGIN")).await;
    rows(second, "BEGIN").await;
    assert_eq!(insert_id(first, "INSERT INTO t SET n = 1").await, Some(1));
    assert_eq!(insert_id(second, "INSERT INTO t SET n = 2").await, Some(2));
    rows(second, "COMMIT").await;
    rows(first, "COMMIT").await;
    assert_eq!(rows(first, "FROM t ORDER BY id").await, ["1 1", "2 2"]);
}

#[tokio::test]
async fn two_processes_never_commit_the_same_value() {
    let one = Server::start(&[]);
    let servers = [Server::start_in(one.folder(), &[], &[]), one];
    let (first, second) = (
        &mut servers[0].connect().await,
        &mut servers[1].connect().await,
    );
    rows(first, &format!("{TABLE}; BEGIN; REPLACE INTO t SET n = 1")).await;
    rows(second, "REPLACE INTO t SET n = 2").await;
    assert_eq!(refusal(first, "COMMIT").await.0, 1213);
    let writer = async |number: usize| {
        let (connection, mut told) = (&mut servers[number % 2].connect().await, Vec::new());
        for _ in 0..10 {
            let verb = if number < 14 { "INSERT" } else { "REPLACE" };
            let id = insert_id(connection, &format!("{verb} INTO t SET n = {number}")).await;
            told.push((id.unwrap(), number));
        }
        told
    };
    let mut told = futures::future::join_all((10..18).map(writer))
        .await
        .concat();
    told.sort_unstable();
    let told: Vec<_> = told.iter().map(|(id, n)| format!("{id} {n}")).collect();
    assert_eq!(
        rows(first, "SELECT * FROM t WHERE n >= 10 ORDER BY id").await,
        told
    );
}
