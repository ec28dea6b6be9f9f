//! The values at `/metrics`.

use std::fs;

use mysql_async::prelude::Queryable;
use upfuse::WriteReport;

use super::{get, get_json, sample};
use crate::server::{Server, rows, wait_until};

const LOAD: [&str; 3] = [
    "CREATE TABLE t (id BIGINT PRIMARY KEY, v STRING) row_per_block = 100",
    "INSERT INTO t SELECT number, 'old' FROM numbers(1000)",
    "SET replace_strategy = 'mask'",
];

fn scrape(server: &Server) -> String {
    let response = get(server.http_port, "/metrics");
    assert_eq!(response.status, 200, "{}", response.body);
    response.body
}

#[tokio::test]
async fn counters_start_at_zero_match_system_metrics_and_survive_its_truncation() {
    let server = Server::start(&[]);
    let names = WriteReport::default()
        .counters()
        .into_iter()
        .map(|(name, _)| format!("fuse_replace_into_{name}"));
    let names: Vec<_> = names.collect();
    let counters = || {
        let metrics = scrape(&server);
        names
            .iter()
            .map(|name| sample(&metrics, &format!("{name}_total")))
            .collect::<Vec<_>>()
    };
    assert_eq!(counters(), [0.0; 14]);
    for name in ["versions", "checkpoints", "failures"] {
        assert_eq!(
            sample(&scrape(&server), &format!("fuse_delta_{name}_total")),
            0.0
        );
    }
    let commits_at_start = sample(&scrape(&server), "fuse_commit_published_total");

    let mut connection = server.connect().await;
    for sql in LOAD {
        rows(&mut connection, sql).await;
    }
    let loaded = counters();
    rows(&mut connection, "TRUNCATE TABLE system.metrics").await;
    assert_eq!((counters(), loaded[0]), (loaded.clone(), 1000.0));

    rows(
        &mut connection,
        "REPLACE INTO t SELECT number + 150, 'new' FROM numbers(200)",
    )
    .await;
    for ((name, before), after) in names.iter().zip(loaded).zip(counters()) {
        let sql = format!("SELECT value::BIGINT FROM system.metrics WHERE metric = '{name}'");
        assert_eq!(
            rows(&mut connection, &sql).await,
            [(after - before).to_string()],
            "{name}"
        );
    }
    let metrics = scrape(&server);
    let of_table = |name| format!(r#"fuse_table_{name}{{database="default",table="t"}}"#);
    for (series, value) in [
        (of_table("rows"), 1000.0),
        (of_table("blocks"), 11.0),
        (of_table("masked_rows"), 100.0),
        (of_table("masked_ratio"), 100.0 / 1100.0),
        (of_table("average_overlaps"), 4.0 / 11.0),
        (of_table("max_depth"), 2.0),
        (r#"fuse_write_rows_total{outcome="added"}"#.into(), 1000.0),
        (r#"fuse_write_rows_total{outcome="replaced"}"#.into(), 200.0),
        ("fuse_write_table_blocks_total".into(), 10.0),
        ("fuse_write_duration_seconds_count".into(), 2.0),
        (
            r#"fuse_write_stage_duration_seconds_count{stage="commit"}"#.into(),
            2.0,
        ),
        (
            r#"fuse_statement_duration_seconds_count{kind="write"}"#.into(),
            2.0,
        ),
        ("fuse_commit_published_total".into(), commits_at_start + 3.0),
        ("fuse_connections_open".into(), 1.0),
    ] {
        assert_eq!(sample(&metrics, &series), value, "{series}");
    }
    rows(&mut connection, "DROP TABLE t").await;
    assert!(!scrape(&server).contains("fuse_table_rows"));
}

#[tokio::test]
async fn a_query_is_timed_once_and_an_error_is_counted_by_its_kind() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    let queries = || {
        sample(
            &scrape(&server),
            r#"fuse_statement_duration_seconds_count{kind="query"}"#,
        )
    };
    // Once this has ended, so have the client's own first queries.
    assert!(
        connection
            .query_drop("SELECT * FROM missing")
            .await
            .is_err()
    );
    let before = queries();
    rows(&mut connection, "SELECT number FROM numbers(20000)").await;
    assert!(
        connection
            .query_drop("SELECT * FROM missing")
            .await
            .is_err()
    );
    assert_eq!(queries(), before + 1.0);
    assert_eq!(
        sample(
            &scrape(&server),
            r#"fuse_statement_errors_total{error="not_found"}"#
        ),
        2.0
    );
}

#[tokio::test]
async fn what_is_open_to_all_holds_no_value_key_column_or_sql() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    rows(
        &mut connection,
        "CREATE TABLE t (secret_column STRING PRIMARY KEY)",
    )
    .await;
    rows(
        &mut connection,
        "REPLACE INTO t VALUES ('secret a'), ('secret z')",
    )
    .await;
    assert!(
        connection
            .query_drop("INSERT INTO t VALUES ('secret a')")
            .await
            .is_err()
    );
    let slow = "SELECT count(*) AS secret FROM numbers(1000000000000) WHERE number % 7 = 9";
    let _running = tokio::spawn(async move { connection.query_drop(slow).await });
    wait_until("the dashboard shows the query", async || {
        get_json(server.http_port, "/api/overview")["queries"][0]["sql"] == slow
    })
    .await;
    let open = scrape(&server) + &get(server.http_port, "/health").body;
    let folder = server
        .folder()
        .path()
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        !open.contains("secret") && !open.contains(&folder),
        "{open}"
    );
}

#[tokio::test]
async fn a_damaged_table_hides_no_other_and_a_damaged_commit_fails_health() {
    let writer = Server::start(&[]);
    let mut connection = writer.connect().await;
    for sql in LOAD.into_iter().chain(["CREATE TABLE sound (a INT)"]) {
        rows(&mut connection, sql).await;
    }
    let segment = rows(
        &mut connection,
        "SELECT file_location FROM fuse_segment('default', 't')",
    )
    .await;
    fs::write(writer.path("db").join(&segment[0]), "damage").unwrap();

    let server = Server::start_in(writer.folder(), &[], &[]);
    let metrics = scrape(&server);
    let up = |table| {
        sample(
            &metrics,
            &format!(r#"fuse_table_up{{database="default",table="{table}"}}"#),
        )
    };
    assert_eq!((up("t"), up("sound")), (0.0, 1.0));
    let tables = &get_json(server.http_port, "/api/overview")["tables"];
    assert!(
        tables[1]["error"].as_str().unwrap().contains(&segment[0]),
        "{tables}"
    );

    let commits = fs::read_dir(server.path("db/commits")).unwrap();
    let numbers = commits.filter_map(|file| file.ok()?.file_name().to_str()?.parse::<u64>().ok());
    let next = format!("db/commits/{:020}", numbers.max().unwrap() + 1);
    fs::write(server.path(&next), "damage").unwrap();
    let health = get(server.http_port, "/health");
    assert_eq!(
        (health.status, &*health.body),
        (503, "the newest commit cannot be read\n")
    );
    assert_eq!(sample(&scrape(&server), "fuse_storage_up"), 0.0);
    assert_eq!(get(server.http_port, "/api/overview").status, 500);
}

#[tokio::test]
async fn a_stream_shows_its_lag_until_it_is_consumed() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    for sql in [
        &LOAD[..],
        &["CREATE STREAM s ON TABLE t", "TRUNCATE TABLE t"],
    ]
    .concat()
    {
        rows(&mut connection, sql).await;
    }
    let are_positive = || {
        let (metrics, labels) = (scrape(&server), r#"{database="default",stream="s"}"#);
        ["up", "lag_seconds", "lag_commits", "held_bytes"]
            .map(|name| sample(&metrics, &format!("fuse_stream_{name}{labels}")) > 0.0)
    };
    assert_eq!(are_positive(), [true; 4]);
    rows(&mut connection, "CREATE TABLE gone AS SELECT id FROM s").await;
    assert_eq!(are_positive(), [true, false, false, false]);
}
