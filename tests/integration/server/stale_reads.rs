//! Stale reads, as MySQL's clients ask for them.

use mysql_async::Value;
use mysql_async::prelude::Queryable;

use super::{Server, refusal, rows};

#[tokio::test]
async fn prepared_statements_and_implicit_transactions_keep_their_read_time() {
    let server = Server::start(&[]);
    let client = &mut server.connect().await;
    rows(client, "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)").await;
    let time: Value = client
        .exec_first("SELECT now(6)", ())
        .await
        .unwrap()
        .unwrap();
    let tso: Value = client
        .exec_first("SELECT @@tidb_current_ts", ())
        .await
        .unwrap()
        .unwrap();
    rows(client, "UPDATE t SET n = 2").await;

    let query = "SELECT n FROM t AS OF TIMESTAMP ? WHERE n > ?";
    for time in [&time, &tso] {
        assert_eq!(
            client.exec::<i32, _, _>(query, (time, 0)).await.unwrap(),
            [1]
        );
    }
    let query = "SELECT n FROM t AS OF TIMESTAMP now() - INTERVAL ? SECOND";
    assert_eq!(client.exec::<i32, _, _>(query, (0,)).await.unwrap(), [2]);
    assert!(client.exec_drop(query, (3600,)).await.is_err());

    rows(client, "SET autocommit = 0").await;
    let next = "SET TRANSACTION READ ONLY AS OF TIMESTAMP ?";
    client.exec_drop(next, (&time,)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rows(client, "SELECT n FROM t").await, ["1"]);
    }
    assert_eq!(refusal(client, "DELETE FROM t").await.0, 1792);
    rows(client, "COMMIT").await;

    // A transaction that has written goes on seeing its writes.
    rows(
        client,
        "SET @@tidb_read_staleness = \"-5\"; UPDATE t SET n = 3",
    )
    .await;
    assert_eq!(rows(client, "SELECT n FROM t").await, ["3"]);
    rows(client, "ROLLBACK; SET tidb_enable_external_ts_read = ON").await;
    assert_eq!(refusal(client, "DELETE FROM t").await.0, 1836);
}
