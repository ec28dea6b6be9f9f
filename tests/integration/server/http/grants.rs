//! The dashboard's API gives nobody more than their grants.

use base64::prelude::{BASE64_STANDARD, Engine};
use mysql_async::Conn;
use serde_json::Value;

use super::{connect, exchange, request};
use crate::server::{Server, refusal, rows, wait_until};

#[tokio::test]
async fn a_reader_gets_only_granted_tables_and_own_statements() {
    let server = Server::start(&[]);
    let mut root = server.connect().await;
    for sql in [
        "CREATE TABLE granted AS SELECT 1 AS a",
        "CREATE TABLE withheld AS SELECT 1 AS a",
        "CREATE STREAM withheld_stream ON TABLE granted",
        "CREATE MATERIALIZED VIEW withheld_view AS SELECT a FROM granted",
        "CREATE MATERIALIZED VIEW total AS SELECT sum(a) AS a FROM withheld",
        "CREATE STREAM lent_stream ON TABLE withheld",
        "CREATE VIEW lent AS SELECT a FROM withheld",
        "CREATE USER ann IDENTIFIED BY 'sesame'",
        "GRANT SELECT ON granted TO ann",
        "GRANT SELECT ON total TO ann",
        "GRANT SELECT ON lent TO ann",
        "GRANT SELECT ON lent_stream TO ann",
    ] {
        rows(&mut root, sql).await;
    }
    refusal(&mut root, "CREATE USER bob IDENTIFIED BY sesame").await;
    refusal(&mut root, "CREATE USER bob IDENTIFIED 'sesame'").await;
    refusal(&mut root, "CREATE USR bob IDENTIFIED BY 'sesame").await;
    let options = server.options().user(Some("ann")).pass(Some("sesame"));
    let mut ann = Conn::new(options).await.unwrap();
    rows(&mut ann, "SELECT a FROM lent WHERE a > 5").await;
    rows(&mut ann, "SELECT a, sleep(0.02) FROM granted").await;
    let (mut busy, endless) = (server.connect().await, "SELECT sleep(600) FROM withheld");
    tokio::spawn(async move { rows(&mut busy, endless).await });

    let get = |login: &str, path: &str| {
        let login = format!("Authorization: Basic {}", BASE64_STANDARD.encode(login));
        let request = request(&format!("GET /api/{path}"), &["Host: localhost", &login]);
        exchange(connect(server.http_port), &request)
    };
    let json = |login, path: &str| serde_json::from_str::<Value>(&get(login, path).body).unwrap();
    let (as_root, as_ann, newest) = ("root:", "ann:sesame", "overview?log=newest");
    wait_until("the query runs", async || {
        let running = &json(as_root, newest)["queries"];
        running[0]["sql"] == endless && running[1].is_null()
    })
    .await;

    let (all, own) = (json(as_root, newest), json(as_ann, newest));
    let lengths = ["tables", "writes", "queries", "streams", "views"]
        .map(|it| own[it].as_array().unwrap().len());
    assert_eq!(lengths, [1, 1, 0, 0, 1]);
    assert!(own["server"].is_null() && all["server"]["location"].is_string());
    let blocks = |overview: &Value| [0, 1].map(|at| overview["log"][at]["blocks"].is_object());
    assert_eq!(blocks(&own), [true, false]);
    let counted =
        "SELECT count(blocks_read) FROM system.query_log WHERE query LIKE '%lent WHERE a > _'";
    assert_eq!(rows(&mut ann, counted).await, ["0"]);
    assert_eq!(rows(&mut root, counted).await, ["1"]);
    assert!(own["views"][0]["bytes"].is_null() && all["views"][0]["bytes"].is_u64());
    let only = get(as_ann, "overview?database=default&table=withheld").body;
    assert!(!own.to_string().contains("withheld") && !only.contains("withheld"));
    for route in ["map", "write"] {
        let of = |login, table| get(login, &format!("{route}?database=default&table={table}"));
        assert_eq!(of(as_ann, "granted").status, 200);
        let (withheld, missing) = (of(as_ann, "WITHHELD"), of(as_ann, "missing"));
        assert_eq!(withheld.body.replace("WITHHELD", "missing"), missing.body);
    }

    let path = |query: &Value| format!("query?id={}", query["id"].as_str().unwrap());
    for query in all["log"].as_array().unwrap() {
        let whole = json(as_root, &path(query));
        assert!(!whole.to_string().contains("sesame"), "{whole}");
        let status = get(as_ann, &path(query)).status;
        assert_eq!(status, if whole["user"] == "ann" { 200 } else { 404 });
    }
    let slow = path(&own["log"][0]);
    assert!(json(as_root, &slow)["plan"].is_string() && json(as_ann, &slow)["plan"].is_null());
    rows(&mut root, "GRANT PROCESS ON *.* TO ann").await;
    assert!(json(as_ann, &slow)["plan"].is_string());
    assert_eq!(json(as_ann, newest)["tables"], own["tables"]);

    rows(&mut root, "DROP USER ann").await;
    rows(&mut root, "CREATE USER ann IDENTIFIED BY 'sesame'").await;
    assert_eq!(json(as_ann, newest)["log"], Value::Array(Vec::new()));
}
