//! The writes and block maps that the dashboard is given.

use serde_json::{Value, json};

use super::{HOSTILE_NAME, get, get_json, percent_encoded};
use crate::server::{Server, rows};
use crate::support::seeded_random;

fn map_of(server: &Server, table: &str, more: &str) -> Value {
    let table = percent_encoded(table);
    get_json(
        server.http_port,
        &format!("/api/map?database=default&table={table}{more}"),
    )
}

fn writes(server: &Server, parameters: &str) -> Vec<Value> {
    let overview = get_json(server.http_port, &format!("/api/overview?{parameters}"));
    overview["writes"].as_array().unwrap().clone()
}

#[tokio::test]
async fn the_map_of_any_write_agrees_with_its_counts() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    rows(
        &mut connection,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT) row_per_block = 20",
    )
    .await;
    rows(
        &mut connection,
        "INSERT INTO t SELECT number, 0 FROM numbers(600)",
    )
    .await;
    let mut random = seeded_random(6);
    for round in 0..30 {
        let strategy = ["auto", "mask", "rewrite"][random.usize(..3)];
        rows(
            &mut connection,
            &format!("SET replace_strategy = '{strategy}'"),
        )
        .await;
        let (start, step, count) = (random.u32(..600), random.u32(1..4), random.u32(1..80));
        let sql = match random.u8(..4) {
            0 => format!("DELETE FROM t WHERE id BETWEEN {start} AND {start} + {count}"),
            _ => format!(
                "REPLACE INTO t SELECT {start} + number * {step}, {round} FROM numbers({count})"
            ),
        };
        rows(&mut connection, &sql).await;
    }
    // Another process reads the same from the snapshots, but for the time of the commit.
    let other = Server::start_in(server.folder(), &[], &[]);
    let (own, stored) = (writes(&server, ""), writes(&other, ""));
    let logged = "SELECT commit_number FROM system.replace_log ORDER BY 1 DESC";
    let commits: Vec<_> = stored
        .iter()
        .map(|write| write["commit"].to_string())
        .collect();
    assert_eq!(commits, rows(&mut connection, logged).await);
    let mut totals = [0; 5];
    for (own, write) in own.iter().zip(&stored) {
        assert_eq!(own["counts"], write["counts"]);
        assert!(own["stage_ms"]["commit"].is_f64() && write["stage_ms"]["commit"].is_null());
        let map = map_of(&other, "t", &format!("&commit={}", write["commit"]));
        let blocks = map["blocks"].as_array().unwrap();
        let outcomes = [
            ("dropped", "whole_block_deletion"),
            ("rewritten", "block_number_totally_loaded"),
            ("survivors", "block_number_write"),
            ("masked", "block_number_masked"),
            ("appended", "blocks_appended"),
        ];
        for ((outcome, counter), total) in outcomes.into_iter().zip(&mut totals) {
            let found = blocks.iter().filter(|block| block[6] == outcome).count();
            assert_eq!(found, write["counts"][counter], "{outcome} in {write}");
            *total += found;
        }
    }
    assert!(!totals.contains(&0), "{totals:?}");

    let slowest = writes(&server, "slowest=true");
    assert_eq!(slowest.len(), own.len());
    assert!(slowest.is_sorted_by_key(|write| -write["elapsed_ms"].as_f64().unwrap() as i64));
    assert!(writes(&other, "slowest=true").is_empty());
}

#[tokio::test]
async fn the_ends_of_blocks_read_as_their_type() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    let cases = [
        (
            "DECIMAL(9, 3)",
            "a",
            "(-0.05), (12.5)",
            json!(["-0.050", "12.500"]),
        ),
        ("DOUBLE", "a", "(NULL), (2.5)", json!(["NULL", "2.5"])),
        ("BOOLEAN", "a", "(true), (false)", json!(["false", "true"])),
        (
            "DATE",
            "a",
            "('0001-01-01'), ('9999-12-31')",
            json!(["0001-01-01", "9999-12-31"]),
        ),
        ("TIME", "a", "('01:02:03')", json!(["01:02:03"])),
        ("BINARY", "a", "('Az')", json!(["x'417a'"])),
        (
            "STRING",
            "char_length(a), a",
            "('é'), ('<b>')",
            json!(["1, 'é'", "3, '<b>'"]),
        ),
        (
            "DATETIME",
            "to_yyyymmdd(a), a",
            "('1969-07-20 20:17:40.5')",
            json!(["19690720, 1969-07-20 20:17:40.500"]),
        ),
    ];
    for (column_type, key, values, ends) in cases {
        let create = format!("CREATE OR REPLACE TABLE t (a {column_type}) CLUSTER BY ({key})");
        rows(&mut connection, &create).await;
        rows(&mut connection, &format!("INSERT INTO t VALUES {values}")).await;
        assert_eq!(map_of(&server, "t", "")["ends"], ends, "{column_type}");
    }
    assert_eq!(
        map_of(&server, "t", "&along_conflict_key=true")["ends"],
        json!([])
    );
    rows(&mut connection, "ALTER TABLE t CLUSTER BY (to_yyyymm(a))").await;
    assert_eq!(map_of(&server, "t", "")["ends"], json!(["…", "…"]));
}

#[tokio::test]
async fn writes_are_listed_by_table_until_vacuum_removes_them() {
    let server = Server::start(&[]);
    let mut connection = server.connect().await;
    for table in [HOSTILE_NAME, "plain"] {
        rows(&mut connection, &format!("CREATE TABLE `{table}` (a INT)")).await;
        rows(&mut connection, "BEGIN").await;
        for values in ["(1)", "(2), (3)"] {
            rows(
                &mut connection,
                &format!("INSERT INTO `{table}` VALUES {values}"),
            )
            .await;
        }
        rows(&mut connection, "COMMIT").await;
    }
    let only = format!("database=default&table={}", percent_encoded(HOSTILE_NAME));
    let listed = writes(&server, &only);
    let facts = |write: &Value| {
        json!([
            write["table"],
            write["position"],
            write["counts"]["rows_added"]
        ])
    };
    let found: Vec<_> = listed.iter().map(facts).collect();
    assert_eq!(
        found,
        [json!([HOSTILE_NAME, 1, 2]), json!([HOSTILE_NAME, 0, 1])]
    );
    assert_eq!(writes(&server, "").len(), 4);
    let path = format!(
        "/api/write?{only}&commit={}&position=1",
        listed[0]["commit"]
    );
    assert_eq!(get_json(server.http_port, &path), listed[0]);

    rows(
        &mut connection,
        &format!("INSERT INTO `{HOSTILE_NAME}` VALUES (4)"),
    )
    .await;
    rows(
        &mut connection,
        &format!("VACUUM TABLE `{HOSTILE_NAME}` RETAIN 0 HOURS"),
    )
    .await;
    let left = writes(&server, &only);
    assert_eq!((left.len(), get(server.http_port, &path).status), (1, 404));
    let map = map_of(
        &server,
        HOSTILE_NAME,
        &format!("&commit={}", left[0]["commit"]),
    );
    assert_eq!(map["shows_changes"], false);
}
