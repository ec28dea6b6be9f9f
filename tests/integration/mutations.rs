//! What DELETE, UPDATE and MERGE read, count and survive. Their syntax is in `sqllogictests/dml`.

use tempfile::TempDir;
use upfuse::{Database, ErrorKind, Options, WriteReport};

use crate::support::{Client, temporary_database};

const UPSERT: &str = "WHEN MATCHED THEN UPDATE * WHEN NOT MATCHED THEN INSERT *";

fn counts(report: &WriteReport) -> [u64; 3] {
    [report.rows_added, report.rows_replaced, report.rows_deleted]
}

fn blocks_read(client: &mut Client) -> u64 {
    let rows =
        client.run("SELECT value FROM system.metrics WHERE metric = 'fuse_scan_blocks_read'");
    rows.first()
        .map_or(0, |value| value.parse::<f64>().unwrap() as u64)
}

#[test]
fn a_statement_reads_only_the_blocks_that_hold_its_rows() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("SET enable_auto_upkeep = 0");
    let two_keys = "(VALUES (5, 1), (995, 2)) AS s (id, v)";
    let statements = [
        "DELETE FROM t WHERE id IN (5, 995)".to_owned(),
        "UPDATE t SET v = 0 WHERE id < 3 OR id > 998".to_owned(),
        format!("DELETE FROM t WHERE id IN (SELECT id FROM {two_keys})"),
        format!("UPDATE t SET v = s.v FROM {two_keys} WHERE t.id = s.id"),
        format!(
            "MERGE INTO t USING {two_keys} ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = t.v + s.v"
        ),
        format!(
            "MERGE INTO t USING {two_keys} ON t.id = s.id + 1 AND t.v > s.v WHEN MATCHED THEN DELETE"
        ),
    ];
    for key in ["", "PRIMARY KEY"] {
        for statement in &statements {
            client.run(&format!(
                "CREATE OR REPLACE TABLE t (id INT {key}, v INT) row_per_block = 100"
            ));
            client.run("INSERT INTO t SELECT number, number FROM numbers(1000)");
            let before = blocks_read(&mut client);
            client.write(statement);
            assert_eq!(blocks_read(&mut client) - before, 2, "{statement}");
        }
    }
}

#[test]
fn a_condition_on_the_other_table_prunes_that_table_too() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    for table in ["t", "s"] {
        client.run(&format!(
            "CREATE TABLE {table} row_per_block = 100 AS SELECT number AS id FROM numbers(1000)"
        ));
    }
    let before = blocks_read(&mut client);
    let report = client.write("DELETE FROM t USING s WHERE t.id = s.id AND s.id < 10");
    assert_eq!(
        (report.rows_deleted, blocks_read(&mut client) - before),
        (10, 2)
    );
}

#[test]
fn merge_reads_only_the_columns_that_its_clauses_use() {
    let (database, folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, wide STRING)");
    client.run("INSERT INTO t SELECT number, 0, md5(number::STRING) || md5((-number)::STRING) FROM numbers(20000)");
    let bytes_read_by = |action: &str| {
        let mut client = Client::of(&Database::open(folder.path().to_str().unwrap()).unwrap());
        client.run(&format!("EXPLAIN MERGE INTO t USING numbers(20000) s ON id = number WHEN MATCHED AND v = 0 THEN {action}"));
        let bytes = client.run("SELECT sum(value::DOUBLE) FROM system.metrics WHERE metric = 'fuse_storage_bytes_read'");
        bytes[0].parse::<f64>().unwrap()
    };
    let (narrow, wide) = (
        bytes_read_by("UPDATE SET wide = ''"),
        bytes_read_by("UPDATE SET v = 1"),
    );
    assert!(4.0 * narrow < wide, "{narrow} and {wide} bytes");
}

#[test]
fn an_upsert_keeps_the_meaning_of_merge_where_replace_differs() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("SET replace_duplicate_keys = 'last'");
    let merge =
        |rows| format!("MERGE INTO t USING (VALUES {rows}) s (id, v) ON t.id = s.id {UPSERT}");

    client.run("CREATE TABLE t (id INT, v INT)");
    client.run("INSERT INTO t VALUES (1, 0), (1, 0), (2, 0)");
    assert_eq!(counts(&client.write(&merge("(1, 5)"))), [0, 2, 0]);
    assert_eq!(
        counts(&client.write(&merge("(3, 6), (3, 7), (2, 8)"))),
        [2, 1, 0]
    );
    assert_eq!(
        client.run("SELECT * FROM t ORDER BY id, v"),
        ["1 5", "1 5", "2 8", "3 6", "3 7"]
    );

    client
        .run("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, v INT NOT NULL) version_column = 'v'");
    client.run("INSERT INTO t VALUES (1, 9)");
    assert_eq!(counts(&client.write(&merge("(1, 2)"))), [0, 0, 0]);
    assert_eq!(counts(&client.write(&merge("(1, 9)"))), [0, 1, 0]);

    client.run("CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, v INT)");
    client.run("INSERT INTO t VALUES (1, 0)");
    let error = client.error(&merge("(1, 5), (1, 6)"));
    assert_eq!(error.kind(), ErrorKind::DuplicateKey);
    assert!(error.to_string().contains("(id) = (1) of table"), "{error}");
    assert_eq!(
        client.error(&merge("(2, 5), (2, 6)")).kind(),
        ErrorKind::DuplicateKey
    );
    assert_eq!(client.run("SELECT * FROM t"), ["1 0"]);
}

#[test]
fn a_source_larger_than_memory_is_merged_in_chunks() {
    const ROWS: u64 = 60_000;
    let folder = TempDir::new().unwrap();
    let options = Options::default().with_memory_limit(16 << 20);
    let mut client =
        Client::of(&Database::open_with(folder.path().to_str().unwrap(), options).unwrap());
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT) row_per_block = 10000");
    client.run(&format!(
        "INSERT INTO t SELECT number, 1 FROM numbers({ROWS})"
    ));

    let twice = format!("(SELECT number % {} AS id FROM numbers({ROWS}))", ROWS - 1);
    let error = client.error(&format!(
        "MERGE INTO t USING {twice} s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = 0"
    ));
    assert!(error.to_string().contains("(id) = (0)"), "{error}");

    let report = client.write(&format!(
        "MERGE INTO t USING (SELECT 2 * number AS id FROM numbers({ROWS})) s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET v = v + 1
         WHEN NOT MATCHED THEN INSERT VALUES (id, 10)
         WHEN NOT MATCHED BY SOURCE AND id < 1000 THEN DELETE"
    ));
    assert_eq!(counts(&report), [ROWS / 2, ROWS / 2, 500]);
    assert_eq!(
        client.run("SELECT v, count(*) FROM t GROUP BY v ORDER BY v"),
        ["1 29500", "2 30000", "10 30000"]
    );
}

#[test]
fn concurrent_statements_lose_no_update() {
    const ROUNDS: usize = 8;
    let (database, folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (id INT, n INT)");
    client.run("INSERT INTO t VALUES (0, 0)");
    let increment = "MERGE INTO t USING (VALUES (0), (1)) s (id) ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, 1)";
    std::thread::scope(|threads| {
        for statement in ["UPDATE t SET n = n + 1 WHERE id = 0", increment, increment] {
            let mut client = Client::of(&Database::open(folder.path().to_str().unwrap()).unwrap());
            threads.spawn(move || (0..ROUNDS).for_each(|_| _ = client.write(statement)));
        }
    });
    let expected = [format!("0 {}", 3 * ROUNDS), format!("1 {}", 2 * ROUNDS)];
    assert_eq!(client.run("SELECT * FROM t ORDER BY id"), expected);
}

#[test]
fn a_transaction_fails_if_another_writer_changed_what_it_looked_for() {
    let (database, _folder) = temporary_database();
    let (mut first, mut second) = (Client::of(&database), Client::of(&database));
    let upsert = format!("MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id {UPSERT}");
    let insert =
        "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *";
    for statement in [
        &upsert,
        insert,
        "DELETE FROM t WHERE id >= 0",
        "UPDATE t SET id = 5",
    ] {
        first.run("CREATE OR REPLACE TABLE t AS SELECT 0 AS id");
        first.run("BEGIN");
        first.write(statement);
        second.write("INSERT INTO t VALUES (1), (1)");
        assert_eq!(
            first.error("COMMIT").kind(),
            ErrorKind::Conflict,
            "{statement}"
        );
    }
}
