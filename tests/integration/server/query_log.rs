//! `system.query_log`.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{Server, refusal, rows, wait_until};

/// These columns of the newest statement with this text.
async fn logged(connection: &mut Conn, columns: &str, sql: &str) -> Vec<String> {
    let text = sql.replace('\'', "''");
    let query = format!(
        "SELECT {columns} FROM system.query_log WHERE query = '{text}' \
         ORDER BY start_time DESC LIMIT 1"
    );
    rows(connection, &query).await
}

async fn load(connection: &mut Conn) {
    let create = "CREATE TABLE t (id BIGINT PRIMARY KEY, v STRING) row_per_block = 100";
    rows(connection, create).await;
    rows(
        connection,
        "INSERT INTO t SELECT number, 'v' FROM numbers(1000)",
    )
    .await;
}

#[tokio::test]
async fn a_statement_is_logged_with_its_rows_and_blocks() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    load(&mut connection).await;
    rows(&mut connection, "SET max_threads = 1").await;
    let columns = "rows_returned, rows_written, table_blocks, blocks_read, blocks_skipped";
    let cases = [
        ("SELECT 1", "1 NULL NULL NULL NULL"),
        ("SELECT max(v) FROM t", "1 NULL 10 10 0"),
        ("SELECT v FROM t WHERE id < 0", "0 NULL 10 0 10"),
        ("SELECT id FROM t ORDER BY id DESC LIMIT 3", "3 NULL 10 1 9"),
        ("SELECT v FROM t LIMIT 1", "1 NULL 10 1 0"),
        (
            "SELECT v FROM t WHERE id = 5 UNION ALL SELECT v FROM t WHERE id >= 800",
            "201 NULL 20 3 17",
        ),
        (
            "REPLACE INTO t SELECT id, v FROM t WHERE id < 200",
            "NULL 200 10 2 8",
        ),
        ("SET enable_shortcuts = 0", "NULL NULL NULL NULL NULL"),
        ("SELECT v FROM t WHERE id > 850", "149 NULL 10 2 8"),
    ];
    for (sql, expected) in cases {
        rows(&mut connection, sql).await;
        assert_eq!(
            logged(&mut connection, columns, sql).await,
            [expected],
            "{sql}"
        );
    }
    let columns = "user, `database`, status, error_code, connection_id = connection_id()";
    let found = logged(&mut connection, columns, "SELECT 1").await;
    assert_eq!(found, ["root default finished NULL 1"]);
    let wasted = "SELECT query FROM system.query_log WHERE elapsed_ms < 10 AND plan IS NOT NULL";
    assert_eq!(rows(&mut connection, wasted).await, [""; 0]);
}

#[tokio::test]
async fn a_statement_is_logged_however_it_ends() {
    let server = Server::start(&["--max-running-queries", "1"]);
    let mut connection = server.connect().await;
    load(&mut connection).await;
    let ending = "status, error_code, error";
    for sql in [
        "SELEC 1",
        "SELECT no FROM t",
        "SELECT CAST(v AS JSON) FROM t",
    ] {
        let (code, _, message) = refusal(&mut connection, sql).await;
        let found = logged(&mut connection, ending, sql).await;
        assert_eq!(found, [format!("failed {code} {message}")]);
    }
    let prepared = "SELECT * FROM missing WHERE id = ?";
    connection.prep(prepared).await.unwrap_err();
    assert_eq!(
        logged(&mut connection, "error_code", prepared).await,
        ["1146"]
    );

    let (slow, queued) = ("SELECT sleep(600) FROM t WHERE id = 1", "SELECT v FROM t");
    let mut other = server.connect().await;
    let killed = tokio::spawn(async move { refusal(&mut other, slow).await });
    let running = "SELECT query_id FROM information_schema.processlist WHERE state = 'running'";
    let mut ids = Vec::new();
    wait_until("it runs", async || {
        ids = rows(&mut connection, running).await;
        !ids.is_empty()
    })
    .await;
    let mut hasty = server.connect().await;
    rows(&mut hasty, "SET max_execution_time = 300").await;
    refusal(&mut hasty, queued).await;
    rows(&mut connection, &format!("KILL '{}'", ids[0])).await;
    killed.await.unwrap();
    let found = logged(&mut connection, "status, error_code, query_id", slow).await;
    assert_eq!(found, [format!("cancelled 1317 {}", ids[0])]);
    let found = logged(&mut connection, "status, error_code", queued).await;
    assert_eq!(found, ["timed out 3024"]);
    wait_until("the stopped query has its plan", async || {
        logged(&mut connection, "plan LIKE '%blocks_skipped=9%'", slow).await == ["1"]
    })
    .await;
}

#[tokio::test]
async fn small_statements_push_out_no_slow_or_failed_one_and_text_is_cut() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    let long = "é".repeat(100_000);
    rows(&mut connection, &format!("SELECT sleep(1), '{long}'")).await;
    refusal(&mut connection, &format!("SELECT CAST('{long}' AS JSON)")).await;
    for _ in 0..1200 {
        rows(&mut connection, "ROLLBACK").await;
    }
    let kept = "SELECT status, right(query, 2), octet_length(query) <= 4099, \
                octet_length(coalesce(error, plan)) <= 1027 FROM system.query_log \
                WHERE query <> 'ROLLBACK' AND query LIKE '%é%' ORDER BY start_time";
    let expected = ["finished é… 1 1", "failed é… 1 1"];
    assert_eq!(rows(&mut connection, kept).await, expected);
    // On a busy machine, some more count among the slowest, of this hour and of the last.
    let count = "SELECT count(*) BETWEEN 1002 AND 1042 FROM system.query_log";
    assert_eq!(rows(&mut connection, count).await, ["1"]);
}

#[tokio::test]
async fn an_erasure_by_any_process_leaves_no_value_in_the_log() {
    let server = Server::start(&[]);
    let other = Server::start_in(server.folder(), &[], &[]);
    let (mut connection, mut elsewhere) = (server.connect().await, other.connect().await);
    let mut in_transaction = server.connect().await;
    let mentions = "SELECT count(*) FROM system.query_log \
                    WHERE concat_ws(' ', query, error, plan) LIKE concat('%sec', 'ret%')";
    load(&mut connection).await;
    rows(&mut connection, "INSERT INTO t VALUES (-1, 'secret')").await;
    rows(
        &mut connection,
        "SELECT sleep(0.02) FROM t WHERE v = 'secret'",
    )
    .await;
    refusal(&mut connection, "SELECT CAST('secret' AS JSON)").await;
    rows(&mut connection, "DELETE FROM t WHERE id = -1").await;
    rows(&mut connection, "VACUUM RETAIN 1 HOURS").await;
    rows(&mut connection, "VACUUM RETAIN 0 HOURS DRY RUN").await;
    rows(&mut in_transaction, "BEGIN").await;
    assert_eq!(rows(&mut in_transaction, mentions).await, ["3"]);
    rows(&mut elsewhere, "VACUUM TABLE t RETAIN 0 HOURS").await;
    assert_eq!(rows(&mut in_transaction, mentions).await, ["0"]);
    rows(&mut in_transaction, "ROLLBACK").await;

    // This one finds no file to erase.
    rows(&mut connection, "SELECT * FROM t WHERE v = 'secret'").await;
    assert_eq!(rows(&mut connection, mentions).await, ["1"]);
    rows(&mut connection, "VACUUM TABLE t RETAIN 0 HOURS").await;
    assert_eq!(rows(&mut connection, mentions).await, ["0"]);
}
