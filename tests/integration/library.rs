//! What a Rust program sees: outcomes, streams, cancellation, sessions side by side, the catalog.

use std::time::Duration;

use futures::StreamExt;
use futures::executor::block_on;
use tempfile::TempDir;
use upfuse::datafusion::prelude::SessionContext;
use upfuse::{Database, ErrorKind, Options, Outcome};

use crate::support::{Client, temporary_database, text_rows};

const ENDLESS_SUM: &str = "SELECT sum(number % 7) FROM numbers(1000000000000)";

fn column_names(client: &mut Client, sql: &str) -> Vec<String> {
    let Outcome::Rows(rows) = block_on(client.0.execute(sql)).unwrap() else {
        panic!("no rows")
    };
    rows.schema()
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect()
}

#[test]
fn result_columns_keep_their_spelling_and_may_repeat() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (UserId INT, \"Full Name\" STRING)");
    assert_eq!(
        column_names(&mut client, "SELECT * FROM T"),
        ["UserId", "Full Name"]
    );
    assert_eq!(
        column_names(
            &mut client,
            "SELECT userid, userid, CAST(userid AS STRING), 1 AS One, _block_name FROM t"
        ),
        [
            "UserId",
            "userid",
            "CAST(userid AS STRING)",
            "One",
            "_block_name"
        ]
    );
    assert_eq!(
        column_names(&mut client, "SELECT count(*), max(UserId) FROM t"),
        ["count(*)", "max(UserId)"]
    );
}

#[test]
fn cancelling_stops_a_query_or_a_write_and_the_session_goes_on() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (n BIGINT)");
    for sql in [
        ENDLESS_SUM,
        &format!("INSERT INTO t {ENDLESS_SUM}"),
        "SELECT sleep(1000)",
    ] {
        let canceller = client.0.canceller();
        let error = std::thread::scope(|scope| {
            let running = scope.spawn(|| client.error(sql));
            while !running.is_finished() {
                std::thread::sleep(Duration::from_millis(50));
                canceller.cancel();
            }
            running.join().unwrap()
        });
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{sql}: {error}");
        assert_eq!(client.run("SELECT count() FROM t"), ["0"]);
    }
}

#[test]
fn a_stream_keeps_its_snapshot_while_the_table_changes() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (n BIGINT) row_per_block = 100");
    client.run("INSERT INTO t SELECT * FROM numbers(2000)");
    let Outcome::Rows(rows) = block_on(client.0.execute("SELECT * FROM t")).unwrap() else {
        panic!("no rows")
    };
    client.run("TRUNCATE TABLE t");
    let unerased = client.error("VACUUM RETAIN 0 HOURS").to_string();
    assert!(unerased.contains("may still read them"), "{unerased}");
    let sizes: Vec<_> = block_on(rows.map(|batch| batch.unwrap().num_rows()).collect());
    assert_eq!(sizes.iter().sum::<usize>(), 2000);
}

#[test]
fn writers_that_read_what_they_write_lose_no_update() {
    let (database, folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE counter (id INT PRIMARY KEY, n INT)");
    client.run("CREATE TABLE fresh (id INT PRIMARY KEY, writer INT)");
    client.run("INSERT INTO counter VALUES (1, 0)");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let location = folder.path().to_str().unwrap();
            scope.spawn(move || {
                let mut client = Client::of(&Database::open(location).unwrap());
                for id in 0..10 {
                    client.write("REPLACE INTO counter SELECT id, n + 1 FROM counter");
                    client.write(&format!("REPLACE INTO fresh VALUES ({id}, {writer})"));
                }
            });
        }
    });
    assert_eq!(client.run("SELECT * FROM counter"), ["1 40"]);
    assert_eq!(
        client.run("SELECT count(), count(DISTINCT id) FROM fresh"),
        ["10 10"]
    );
}

#[test]
fn a_transaction_whose_reads_were_changed_fails_as_a_conflict() {
    let (database, _folder) = temporary_database();
    let (mut first, mut second) = (Client::of(&database), Client::of(&database));
    first.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    first.run("INSERT INTO t VALUES (1, 0)");
    first.run("BEGIN");
    first.run("SELECT n FROM t");
    first.run("REPLACE INTO t VALUES (1, 1)");
    assert!(first.0.in_transaction());
    second.run("REPLACE INTO t VALUES (1, 7)");
    assert_eq!(first.error("COMMIT").kind(), ErrorKind::Conflict);
    assert!(!first.0.in_transaction());
    assert_eq!(first.run("SELECT n FROM t"), ["7"]);
}

fn client_with_memory(mebibytes: u64) -> (Client, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut options = Options::default();
    options.memory_limit = Some(mebibytes << 20);
    let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
    (Client::of(&database), folder)
}

#[test]
fn a_join_whose_hash_table_does_not_fit_still_finishes() {
    let (mut client, _folder) = client_with_memory(48);
    let side = "(SELECT number AS n, repeat('x', 200) || number AS s FROM numbers(150000))";
    let join =
        format!("SELECT count(), sum(a.n) FROM {side} a JOIN {side} b ON a.n = b.n AND a.s >= b.s");
    assert_eq!(client.run(&join), ["150000 11249925000"]);
    client.run(&format!("CREATE TABLE t AS SELECT * FROM {side}"));
    assert_eq!(client.run(&join.replace(side, "t")), ["150000 11249925000"]);
}

#[test]
fn a_sort_larger_than_the_memory_limit_spills() {
    let (mut client, _folder) = client_with_memory(16);
    let sort = "SELECT repeat('x', 100) || number, number FROM numbers(200000) ORDER BY -number";
    let plan = client.run(&format!("EXPLAIN ANALYZE {sort}")).join("\n");
    let sorting = plan.lines().find(|line| line.contains("SortExec")).unwrap();
    assert!(
        sorting.contains("spill_count") && !sorting.contains("spill_count=0"),
        "{plan}"
    );
    let rows = client.run(sort);
    assert!(
        rows.iter()
            .rev()
            .enumerate()
            .all(|(number, row)| row.ends_with(&format!("x{number} {number}")))
    );
    assert_eq!(rows.len(), 200_000);
}

#[tokio::test]
async fn another_datafusion_context_joins_our_tables_with_its_own() {
    let (database, _folder) = temporary_database();
    let mut session = database.session();
    for sql in [
        "CREATE TABLE item (id INT PRIMARY KEY, name STRING)",
        "INSERT INTO item VALUES (1, 'bolt'), (2, 'nut'), (3, 'old')",
        "SET replace_strategy = 'mask'",
        "REPLACE INTO item VALUES (3, 'rivet')",
        "CREATE VIEW late AS SELECT * FROM item WHERE id > 1",
    ] {
        session.execute(sql).await.unwrap();
    }
    let context = SessionContext::new();
    context.register_catalog("upfuse", database.catalog());
    context
        .sql("CREATE TABLE sold (id INT, n INT) AS VALUES (1, 5), (3, 7)")
        .await
        .unwrap();
    for (source, expected) in [
        ("item", vec![["bolt", "5"], ["rivet", "7"]]),
        ("late", vec![["rivet", "7"]]),
    ] {
        let sql =
            format!("SELECT name, n FROM upfuse.default.{source} JOIN sold USING (id) ORDER BY n");
        let batches = context.sql(&sql).await.unwrap().collect().await.unwrap();
        assert_eq!(text_rows(&batches), expected);
    }
}

#[test]
fn show_create_table_makes_the_same_table_again() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run(
        r#"CREATE TABLE "select" ("a ""b" INT UNSIGNED, "order" DATETIME DEFAULT now(), v BIGINT NOT NULL DEFAULT -1,
           s STRING DEFAULT '''''\' COMMENT 'it''s', t TUPLE(INT, ARRAY(DATE)), m MAP(STRING, TUPLE("x y" JSON)),
           PRIMARY KEY ("a ""b", "order")) CLUSTER BY (to_yyyymm("order"), substr(s, 1, 2))
           row_per_block = 7 version_column = 'v' compression = zstd COMMENT = 'a ''table'"#,
    );
    let show = |client: &mut Client| client.run(r#"SHOW CREATE TABLE "select""#).remove(0);
    let first = show(&mut client);
    client.run(r#"DROP TABLE "select""#);
    client.run(first.strip_prefix("select ").unwrap());
    assert_eq!(show(&mut client), first);
    client.run(r#"INSERT INTO "select" ("a ""b") VALUES (1)"#);
    assert_eq!(client.run(r#"SELECT v, s FROM "select""#), [r"-1 ''\"]);
}

#[test]
fn a_listing_for_one_table_reads_no_other() {
    let (database, folder) = temporary_database();
    for table in ["lost", "kept"] {
        Client::of(&database).run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY)"));
    }
    drop(database);
    std::fs::remove_file(folder.path().join("commits/00000000000000000001")).unwrap();
    let mut client = Client::of(&Database::open(folder.path().to_str().unwrap()).unwrap());
    for listing in [
        "information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'kept'",
        "information_schema.tables t WHERE t.table_name LIKE 'k%' AND engine = 'FUSE'",
        "information_schema.key_column_usage WHERE lower(table_name) IN ('kept', 'x')",
        "system.tables WHERE name <> 'lost'",
    ] {
        assert_eq!(
            client.run(&format!("SELECT count(*) FROM {listing}")),
            ["1"]
        );
    }
    assert_eq!(client.run("SHOW COLUMNS FROM kept").len(), 1);
    assert!(!client.run("DESCRIBE information_schema.columns").is_empty());
    let whole = client.error("SELECT * FROM information_schema.columns");
    assert_eq!(whole.kind(), ErrorKind::Damaged);
}
