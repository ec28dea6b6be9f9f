//! KILL, timeouts, dropped connections, slow readers and SIGTERM.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::raw::{QUERY, Raw, error_code};
use super::{Server, code_of, refusal, rows, wait_until};

const ENDLESS_WRITE: &str = "INSERT INTO t SELECT number + sleep(number) FROM numbers(1000)";
const ENDLESS_ROWS: &str = "SELECT number, repeat('x', 100) FROM numbers(1000000000000)";

async fn with_table(server: &Server) -> Conn {
    let mut connection = server.connect().await;
    rows(&mut connection, "CREATE TABLE t (n BIGINT PRIMARY KEY)").await;
    connection
}

/// Waits until the process list has `count` rows of this id that meet `condition`.
async fn await_listed(watcher: &mut Conn, id: u32, condition: &str, count: usize) {
    let sql = format!("SHOW FULL PROCESSLIST WHERE Id = {id} AND {condition}");
    wait_until(&sql, async || rows(watcher, &sql).await.len() == count).await;
}

/// A connection in the middle of a write that would take days, after `before`.
async fn busy(server: &Server, watcher: &mut Conn, before: &[&str]) -> Raw {
    let mut raw = Raw::logged_in(server);
    for sql in before {
        assert_eq!(raw.ask(QUERY, sql)[0], 0, "{sql}");
    }
    raw.command(QUERY, ENDLESS_WRITE);
    await_listed(watcher, raw.id, &format!("Info = '{ENDLESS_WRITE}'"), 1).await;
    raw
}

#[tokio::test]
async fn kill_query_undoes_the_statement_and_keeps_the_transaction() {
    let server = Server::start(&[]);
    let watcher = &mut with_table(&server).await;
    let mut raw = busy(&server, watcher, &["BEGIN", "INSERT INTO t VALUES (-1)"]).await;
    rows(watcher, &format!("KILL QUERY {}", raw.id)).await;
    assert_eq!(error_code(&raw.receive().unwrap()), Some(1317));
    await_listed(watcher, raw.id, "Command = 'Sleep'", 1).await;
    // A kill that finds no statement must not wait for the next one.
    rows(watcher, &format!("KILL QUERY {}", raw.id)).await;
    assert_eq!(
        raw.ask(QUERY, "INSERT INTO t SELECT -2 + sleep(0.05)")[0],
        0
    );
    assert_eq!(raw.ask(QUERY, "COMMIT")[0], 0);
    assert_eq!(
        rows(watcher, "SELECT * FROM t ORDER BY n").await,
        ["-2", "-1"]
    );
    assert_eq!(refusal(watcher, "KILL 999999").await.0, 1094);
}

#[tokio::test]
async fn kill_and_a_dropped_connection_stop_the_work_and_roll_back() {
    let server = Server::start(&[]);
    let watcher = &mut with_table(&server).await;
    let opening = ["SET autocommit = 0", "INSERT INTO t VALUES (-1)"];
    let mut killed = busy(&server, watcher, &opening).await;
    rows(watcher, &format!("KILL {}", killed.id)).await;
    while killed.receive().is_some() {}
    let mut idle = Raw::logged_in(&server);
    await_listed(watcher, idle.id, "true", 1).await;
    rows(watcher, &format!("KILL CONNECTION {}", idle.id)).await;
    assert_eq!(idle.receive(), None);
    for before in [&opening[..], &[]] {
        let id = busy(&server, watcher, before).await.id;
        await_listed(watcher, id, "true", 0).await;
    }
    assert_eq!(rows(watcher, "SELECT count(*) FROM t").await, ["0"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn abandoned_work_gives_the_processor_back() {
    let server = Server::start(&[]);
    let watcher = &mut with_table(&server).await;
    for sql in [
        "SELECT max(number % 7) FROM numbers(1000000000000)",
        "SELECT max(a.number + b.number) FROM numbers(100000) a, numbers(1000000000) b",
        "SELECT max(a.number) FROM numbers(2000) a JOIN numbers(1000000000) b
            ON a.number + b.number < 0",
        "SELECT max(a.number + b.number) FROM numbers(1000000) a JOIN numbers(1000000000) b
            ON a.number % 2 = b.number % 2",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
        "INSERT INTO t SELECT * FROM numbers(1000000000000) WHERE number % 7 = 7",
    ] {
        let (mut raw, before) = (Raw::logged_in(&server), server.busy_ticks());
        raw.command(QUERY, sql);
        wait_until(sql, async || server.busy_ticks() > before + 30).await;
        let id = raw.id;
        drop(raw);
        await_listed(watcher, id, "true", 0).await;
        wait_until("the server rests", async || {
            let before = server.busy_ticks();
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            server.busy_ticks() <= before + 1
        })
        .await;
    }
}

#[tokio::test]
async fn a_timeout_stops_reads_and_writes_and_a_session_cannot_lift_the_servers() {
    let server = Server::start(&[]);
    let (other, connection) = (&mut with_table(&server).await, &mut server.connect().await);
    rows(connection, "SET max_execution_time = 50").await;
    for sql in [ENDLESS_WRITE, "SELECT sleep(100000)", ENDLESS_ROWS] {
        assert_eq!(
            code_of(connection.query_drop(sql).await.unwrap_err()).0,
            3024,
            "{sql}"
        );
    }
    assert_eq!(rows(other, "SELECT count(*) FROM t").await, ["0"]);

    let server = Server::start(&["--statement-timeout", "0.2"]);
    let mut raw = Raw::logged_in(&server);
    wait_until("the setting is made in time", async || {
        raw.ask(QUERY, "SET max_execution_time = 100000000")[0] == 0
    })
    .await;
    assert_eq!(
        error_code(&raw.ask(QUERY, "SELECT sleep(100000)")),
        Some(3024)
    );
}

#[tokio::test]
async fn an_endless_result_waits_for_its_reader_and_can_be_killed_meanwhile() {
    let server = Server::start(&[]);
    let watcher = &mut server.connect().await;
    let mut reader = Raw::logged_in(&server);
    assert_eq!(reader.ask(QUERY, ENDLESS_ROWS), [2]);
    await_listed(watcher, reader.id, "State = 'sending' AND Time >= 2", 1).await;
    rows(watcher, &format!("KILL QUERY {}", reader.id)).await;
    reader.receive_list();
    let sent = reader.receive_list();
    assert_eq!(error_code(sent.last().unwrap()), Some(1317));
    // No more than the sockets hold.
    assert!(sent.len() < 400_000, "{}", sent.len());
    assert_eq!(reader.ask(0x0e, [])[0], 0);

    let server = Server::start(&["--network-timeout", "3"]);
    let mut reader = Raw::logged_in(&server);
    assert_eq!(reader.ask(QUERY, ENDLESS_ROWS), [2]);
    await_listed(&mut server.connect().await, reader.id, "true", 0).await;
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_lets_work_finish_and_takes_no_more() {
    let mut server = Server::start(&["--drain-timeout", "3000"]);
    let watcher = &mut with_table(&server).await;
    let [mut idle, mut writer, mut reader] = [(); 3].map(|()| Raw::logged_in(&server));
    for sql in ["BEGIN", "INSERT INTO t VALUES (1)"] {
        assert_eq!(writer.ask(QUERY, sql)[0], 0);
    }
    let many = "SELECT repeat('x', 1000) FROM numbers(50000)";
    assert_eq!(reader.ask(QUERY, many), [1]);
    server.send_sigterm();
    assert_eq!(idle.receive(), None);
    assert!(watcher.query_drop("SELECT 1").await.is_err());
    assert!(Conn::new(server.options()).await.is_err());
    for sql in ["INSERT INTO t VALUES (2)", "COMMIT"] {
        assert_eq!(writer.ask(QUERY, sql)[0], 0);
    }
    reader.receive_list();
    assert_eq!(reader.receive_list().len(), 50_001);
    assert!(server.exit_status().await.success());

    let mut server = Server::start_in(server.folder(), &["--drain-timeout", "0.1"], &[]);
    let watcher = &mut server.connect().await;
    let mut stuck = busy(&server, watcher, &["BEGIN", "INSERT INTO t VALUES (-1)"]).await;
    server.send_sigterm();
    assert_eq!(error_code(&stuck.receive().unwrap()), Some(1053));
    assert!(server.exit_status().await.success());

    let server = Server::start_in(server.folder(), &[], &[]);
    assert_eq!(
        rows(&mut server.connect().await, "FROM t ORDER BY n").await,
        ["1", "2"]
    );
}

#[tokio::test]
async fn a_vacuum_that_is_stopped_after_its_commit_says_that_its_changes_stay() {
    let server = Server::start(&[]);
    let (watcher, reader) = (&mut with_table(&server).await, &mut server.connect().await);
    rows(watcher, "INSERT INTO t VALUES (1), (2)").await;
    // Erasure waits for this transaction, once it has removed the history before it.
    rows(reader, "BEGIN").await;
    rows(reader, "SELECT * FROM t").await;
    rows(watcher, "DELETE FROM t WHERE n = 1").await;
    let mut raw = Raw::logged_in(&server);
    raw.command(QUERY, "VACUUM RETAIN 0 HOURS");
    let history = "SELECT count(*) FROM fuse_snapshot('t')";
    wait_until(history, async || rows(watcher, history).await == ["2"]).await;
    rows(watcher, &format!("KILL QUERY {}", raw.id)).await;
    let packet = raw.receive().unwrap();
    let message = String::from_utf8_lossy(&packet);
    assert_eq!(error_code(&packet), Some(1317), "{message}");
    assert!(message.contains("had already made stay"), "{message}");
    rows(reader, "COMMIT").await;
    rows(watcher, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(rows(watcher, history).await, ["1"]);
}
