//! Query ids, and the order in which waiting queries run.

use std::collections::BTreeSet;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{Server, rows, wait_until};

/// The ids of the other connections' queries that are in `state`, earliest first.
async fn ids(observer: &mut Conn, state: &str) -> Vec<String> {
    let sql = format!(
        "SELECT query_id FROM information_schema.processlist \
         WHERE id <> connection_id() AND state {state} ORDER BY id"
    );
    rows(observer, &sql).await
}

async fn with_table(flags: &[&str]) -> (Server, Conn) {
    let server = Server::start(flags);
    let mut connection = server.connect().await;
    rows(
        &mut connection,
        "CREATE TABLE t (id INT PRIMARY KEY, seconds DOUBLE)",
    )
    .await;
    rows(&mut connection, "INSERT INTO t VALUES (1, 3600)").await;
    (server, connection)
}

/// Starts a query on a connection of its own.
async fn occupy(server: &Server, sql: &str) -> tokio::task::JoinHandle<mysql_async::Result<()>> {
    let (mut connection, sql) = (server.connect().await, sql.to_owned());
    tokio::spawn(async move { connection.query_drop(sql).await })
}

#[tokio::test]
async fn a_hundred_queries_at_one_time_have_their_own_ids_and_run_in_order() {
    let (server, mut observer) = with_table(&["--max-running-queries", "1"]).await;
    let time = rows(&mut observer, "SELECT now(6)").await.remove(0);
    let query = format!("SELECT sleep(seconds) FROM t AS OF TIMESTAMP '{time}'");
    let mut queries = Vec::new();
    for count in 1..=100 {
        queries.push(occupy(&server, &query).await);
        let has_place =
            async || ids(&mut observer, "IN ('queued', 'running')").await.len() == count;
        wait_until("the query has its place", has_place).await;
    }
    let all = ids(&mut observer, "<> ''").await;
    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), 100);

    // Killing one in the queue, or the one that runs, stops only that one.
    let mut left: Vec<_> = all.into_iter().zip(queries).collect();
    let mut victim = 50;
    while !left.is_empty() {
        assert_eq!(ids(&mut observer, "= 'running'").await, [left[0].0.clone()]);
        let (id, query) = left.remove(std::mem::take(&mut victim));
        rows(&mut observer, &format!("KILL QUERY '{id}'")).await;
        assert!(
            query
                .await
                .unwrap()
                .unwrap_err()
                .to_string()
                .contains("killed")
        );
        let expected: Vec<_> = left.iter().skip(1).map(|(id, _)| id.clone()).collect();
        wait_until("the next one runs", async || {
            ids(&mut observer, "= 'queued'").await == expected
        })
        .await;
        let logged = format!("query {id} ");
        wait_until("the log names it", async || server.log().contains(&logged)).await;
        assert!(left.iter().all(|(_, query)| !query.is_finished()));
    }
}

#[tokio::test]
async fn kill_with_the_id_of_an_ended_query_spares_the_next() {
    let (server, mut observer) = with_table(&[]).await;
    let mut connection = server.connect().await;
    let own = "SELECT query_id FROM information_schema.processlist WHERE id = connection_id()";
    let ended = rows(&mut connection, own).await.remove(0);
    let query = tokio::spawn(async move {
        let outcome = connection.query_drop("SELECT sleep(seconds) FROM t").await;
        (outcome, connection.ping().await)
    });
    wait_until("it runs", async || {
        !ids(&mut observer, "= 'running'").await.is_empty()
    })
    .await;
    let refusal = observer
        .query_drop(format!("KILL '{ended}'"))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("there is no query"),
        "{refusal}"
    );
    let running = ids(&mut observer, "= 'running'").await.remove(0);
    rows(&mut observer, &format!("KILL {running}")).await;
    let (outcome, ping) = query.await.unwrap();
    assert!(outcome.is_err() && ping.is_ok());
}

#[tokio::test]
async fn servers_on_one_database_have_different_ids() {
    let first = Server::start(&[]);
    let second = Server::start_in(first.folder(), &[], &[]);
    let mut servers = BTreeSet::new();
    for server in [&first, &second] {
        let own = "SELECT split_part(query_id, '-', 3) FROM information_schema.processlist";
        servers.extend(rows(&mut server.connect().await, own).await);
    }
    assert_eq!(Vec::from_iter(servers), ["1", "2"]);
}

#[tokio::test]
async fn only_computing_queries_hold_up_others() {
    let (server, mut client) = with_table(&["--max-running-queries", "1"]).await;
    let (mut stalled, mut open) = (server.connect().await, server.connect().await);
    let unread = stalled
        .query_iter("SELECT repeat('x', 100) FROM numbers(1000000000000)")
        .await;
    rows(&mut open, "BEGIN").await;
    rows(&mut open, "CREATE TABLE u (id INT PRIMARY KEY)").await;
    rows(&mut open, "BEGIN").await;
    // One statement with several queries.
    let merge = "MERGE INTO u USING numbers(100000) n ON id = number \
        WHEN NOT MATCHED THEN INSERT VALUES (number)";
    rows(&mut open, merge).await;
    assert_eq!(rows(&mut client, "SELECT count(id) FROM t").await, ["1"]);
    drop(unread);
    rows(&mut client, &format!("KILL {}", stalled.id())).await;

    let _query = occupy(&server, "SELECT sleep(seconds) FROM t").await;
    let sleeps = "= 'running' AND info LIKE '%sleep%'";
    wait_until("it runs", async || {
        !ids(&mut client, sleeps).await.is_empty()
    })
    .await;
    for sql in ["SELECT 1", "SHOW TABLES", "REPLACE INTO t VALUES (2, 0)"] {
        rows(&mut client, sql).await;
    }
    rows(&mut open, "COMMIT").await;
}

#[tokio::test]
async fn queries_that_fit_only_alone_all_end() {
    let (server, _) = with_table(&["--memory-limit", "64MB", "--max-running-queries", "8"]).await;
    // A list cannot spill, and this one takes a good part of the 32 MB that queries share.
    let sql = "SELECT cardinality(array_agg(number)) FROM numbers(1200000)";
    let run = async || rows(&mut server.connect().await, sql).await;
    for counted in futures::future::join_all((0..8).map(|_| run())).await {
        assert_eq!(counted, ["1200000"]);
    }
}
