//! BI tools and JDBC find the same in upfuse as in MySQL, when both hold `shop.sql`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::OnceLock;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use crate::mirror::servers::mysql::{Brand, MySqlServer};
use crate::server::{Server, rows, tool};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/tools/bi");
const SHOP: &str = concat!(
    "CREATE DATABASE shop COLLATE utf8mb4_bin; USE shop;\n",
    include_str!("shop.sql")
);

/// Tools log in as one who may only read.
const READER: &str =
    "CREATE USER bi IDENTIFIED BY 'word'; GRANT SELECT, SHOW VIEW, EVENT ON shop.* TO bi";

/// upfuse, and the port of MySQL.
async fn servers() -> (Server, u16) {
    static MYSQL: OnceLock<MySqlServer> = OnceLock::new();
    let start = || {
        let mysql = MySqlServer::start(
            Brand::MySql,
            &["--skip-log-bin", "--default-time-zone=+00:00"],
        );
        mysql.connect().run(&format!("{SHOP}{READER}"));
        mysql
    };
    // Its client has a runtime of its own.
    let mysql = tokio::task::spawn_blocking(move || MYSQL.get_or_init(start).port);
    let upfuse = Server::start(&[]);
    rows(&mut upfuse.connect().await, &format!("{SHOP}{READER}")).await;
    (upfuse, mysql.await.unwrap())
}

/// The headings in lower case, and the values without the zeros that end a fraction.
async fn answer(connection: &mut Conn, sql: &str) -> (Vec<String>, Vec<Vec<String>>) {
    let result = connection.query_iter(sql).await;
    let mut result = result.unwrap_or_else(|error| panic!("{sql}: {error}"));
    let headings = result.columns_ref().iter();
    let headings = headings.map(|it| it.name_str().to_lowercase()).collect();
    let text = |value| match value {
        Value::Bytes(bytes) => without_zeros(&String::from_utf8_lossy(&bytes)),
        _ => "NULL".to_owned(),
    };
    let found = result.map(|row: Row| row.unwrap().into_iter().map(text).collect());
    (
        headings,
        found.await.unwrap_or_else(|error| panic!("{sql}: {error}")),
    )
}

fn without_zeros(text: &str) -> String {
    match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    }
}

async fn compare(script: &str) {
    let (upfuse, mysql_port) = servers().await;
    let shop = || {
        upfuse
            .options()
            .db_name(Some("shop"))
            .user(Some("bi"))
            .pass(Some("word"))
    };
    let ours = &mut Conn::new(shop()).await.unwrap();
    let theirs = &mut Conn::new(shop().tcp_port(mysql_port)).await.unwrap();
    let lines = script.lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let statement = line.trim_start_matches("columns: ");
        let mut forms = vec![
            statement.replace("{t}", "at"),
            statement.replace("{t}", "day"),
        ];
        forms.dedup();
        for sql in &forms {
            let (found, expected) = (answer(ours, sql).await, answer(theirs, sql).await);
            if statement != line || sql.starts_with("SHOW") || sql.starts_with("SELECT *") {
                assert_eq!(found.0, expected.0, "{sql}");
            }
            if statement == line {
                assert_eq!(found.1.len(), expected.1.len(), "{sql}");
                for (found, expected) in found.1.iter().zip(&expected.1) {
                    assert_eq!(found, expected, "{sql}");
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn metabases_statements_give_mysqls_answers() {
    compare(include_str!("metabase.sql")).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn dbeavers_statements_give_mysqls_answers() {
    compare(include_str!("dbeaver.sql")).await;
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs MySQL, Java and MariaDB's JDBC driver"]
async fn jdbc_describes_and_reads_a_database_as_it_does_mysqls() {
    let (upfuse, mysql_port) = servers().await;
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-cp"])
        .arg(tool(
            "mariadb-clients/root/usr/share/java/mariadb-java-client.jar",
        ))
        .arg(format!("{HERE}/Metadata.java"));
    for (name, port) in [("mysql", mysql_port), ("upfuse", upfuse.mysql_port)] {
        java.args([
            name,
            &format!("jdbc:mariadb://127.0.0.1:{port}/shop?allowPublicKeyRetrieval=true"),
        ]);
    }
    let output = printed(&mut java);
    let facts = |server: &str| -> BTreeMap<_, _> {
        let lines = output.lines().filter_map(|line| line.strip_prefix(server));
        let facts = lines.filter_map(|line| line[1..].split_once('\t'));
        let facts = facts.map(|(key, value)| (key.to_lowercase(), without_zeros(value)));
        // MySQL estimates the one, and the driver asks for the other in no order.
        let varies = |key: &str| key.ends_with("cardinality") || key.starts_with("gettabletypes");
        facts
            .filter(|(key, _)| !varies(key) || key.ends_with("rows") || key.ends_with("error"))
            .collect()
    };
    let (ours, theirs) = (facts("upfuse"), facts("mysql"));
    assert_eq!(ours["getcolumns rows"], "31");
    assert!(
        !theirs.keys().any(|key| key.ends_with("error")),
        "{theirs:?}"
    );
    let keys = ours.keys().chain(theirs.keys());
    let differences: BTreeMap<_, _> = keys
        .map(|key| (key, [ours.get(key), theirs.get(key)]))
        .filter(|(_, [ours, theirs])| ours != theirs)
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[tokio::test]
#[ignore = "needs MySQL and Superset"]
async fn superset_finds_the_same_tables_and_draws_the_same_charts() {
    let (upfuse, mysql_port) = servers().await;
    let mut python = Command::new(tool("superset/bin/python"));
    python.arg(format!("{HERE}/superset_models.py"));
    python.args([mysql_port, upfuse.mysql_port].map(|port| port.to_string()));
    assert!(printed(python.arg("shop")).ends_with("answers are equal\n"));
}

#[tokio::test]
async fn listings_show_only_what_a_user_is_granted() {
    let server = Server::start(&[]);
    let root = &mut server.connect().await;
    let setup = "CREATE TABLE open (id INT PRIMARY KEY); CREATE TABLE secret (id INT PRIMARY KEY);
        INSERT INTO open VALUES (1), (2); CREATE USER reader IDENTIFIED BY 'word', other IDENTIFIED BY 'word';
        GRANT SELECT ON open TO reader; GRANT SELECT ON secret TO other";
    root.query_drop(setup).await.unwrap();
    let login = server.options().user(Some("reader")).pass(Some("word"));
    let reader = &mut Conn::new(login).await.unwrap();
    for table in [
        "statistics",
        "table_constraints",
        "partitions",
        "table_privileges",
    ] {
        let sql = format!("SELECT table_name FROM information_schema.{table} ORDER BY 1");
        assert_eq!(rows(root, &sql).await, ["open", "secret"], "{table}");
        assert_eq!(rows(reader, &sql).await, ["open"], "{table}");
    }
    let status = rows(reader, "SHOW TABLE STATUS").await;
    assert!(
        matches!(&status[..], [only] if only.starts_with("open FUSE NULL Compressed 2 ")),
        "{status:?}"
    );
    assert_eq!(rows(root, "SHOW TABLE STATUS LIKE 's%'").await.len(), 1);
    let privileges = "SELECT privileges FROM information_schema.columns";
    assert_eq!(rows(reader, privileges).await, ["select"]);
}
