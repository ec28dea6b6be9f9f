//! Views beside everything else that writes, removes or copies a database.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use upfuse::Database;
use upfuse::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use upfuse::datafusion::prelude::SessionContext;
use upfuse_sql::frontend::storage;
use upfuse_storage::testing::unpacked_metadata;
use upfuse_storage::transaction::{Alteration, Transaction};
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition, TableName};

use super::{assert_equals_query, counted, counter};
use crate::support::{Client, open_inline, temporary_database, text_rows};

const TOTALS: &str = "SELECT count(*) AS n, sum(v) AS total, max(s) AS last FROM t";

fn create(database: &Database) -> Client {
    let mut client = Client::of(database);
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT, s STRING)");
    client.run("INSERT INTO t VALUES (0, 1, 'a')");
    client.run(&format!("CREATE MATERIALIZED VIEW totals AS {TOTALS}"));
    client
}

fn without_sql(folder: &Path) -> upfuse_storage::Database {
    upfuse_storage::Database::open(folder.to_str().unwrap()).unwrap()
}

fn row(id: i64) -> [upfuse::Result<RecordBatch>; 1] {
    let column = || Arc::new(Int64Array::from(vec![id])) as ArrayRef;
    [Ok(RecordBatch::try_from_iter([
        ("id", column()),
        ("v", column()),
    ])
    .unwrap())]
}

/// What a new process has to do to read the view, which must be right: rows folded and queries run.
fn lag(folder: &Path) -> [u64; 2] {
    let mut client = Client::of(&open_inline(folder.to_str().unwrap()));
    client.run("SET enable_auto_upkeep = 0");
    let read = |it: &mut Client| assert_equals_query(it, "totals", TOTALS);
    counted(&mut client, ["view_rows_folded", "view_recomputed"], read)
}

#[test]
fn the_lag_stays_bounded_whoever_writes() {
    let (database, folder) = temporary_database();
    let (mut reader, location) = (create(&database), folder.path().to_str().unwrap());
    let assert_short = || assert!(matches!(lag(folder.path()), [..32, 0]));

    for id in 1..50 {
        let table = open_inline(location).table("t").unwrap();
        table.replace(&[], row(id)).unwrap();
    }
    assert_short();

    let server = Database::open(location).unwrap();
    (50..100).for_each(|id| _ = server.table("t").unwrap().replace(&[], row(id)).unwrap());
    server.finish_upkeep();
    assert_short();

    // A program without SQL cannot catch up, so the next read does.
    let table = without_sql(folder.path()).table("t").unwrap();
    (100..150).for_each(|id| _ = table.replace(&[], row(id)).unwrap());
    assert!(lag(folder.path())[0] >= 50);
    assert_equals_query(&mut reader, "totals", TOTALS);
    assert_eq!(lag(folder.path()), [0, 0]);

    reader.run("REPLACE INTO t SELECT number, 1, 'b' FROM numbers(9000)");
    assert_eq!(lag(folder.path()), [0, 0]);
}

#[test]
fn a_view_holds_no_history_back_and_is_right_without_it() {
    let (database, folder) = temporary_database();
    let (mut client, plain) = (create(&database), without_sql(folder.path()));
    plain.table("t").unwrap().replace(&[], row(1)).unwrap();
    plain.remove_history(Duration::from_micros(1)).unwrap();
    assert_eq!(client.run("SELECT count(*) FROM fuse_snapshot('t')"), ["1"]);
    assert_eq!(lag(folder.path()), [0, 1]);
    assert_equals_query(&mut client, "totals", TOTALS);
    assert_eq!(lag(folder.path()), [0, 0]);
}

fn holds(folder: &Path, text: &str) -> bool {
    let files = glob::glob(&format!("{}/**/*", folder.display())).unwrap();
    files.flatten().filter(|it| it.is_file()).any(|path| {
        let bytes = [
            std::fs::read(&path).unwrap(),
            unpacked_metadata(folder, &path),
        ]
        .concat();
        memchr::memmem::find(&bytes, text.as_bytes()).is_some()
    })
}

#[test]
fn erasure_reaches_what_views_have_stored() {
    const SECRET: &str = "zQ7#secret";
    for (before, erase) in [
        ("SELECT 1", Some("VACUUM TABLE t RETAIN 0 HOURS")),
        (
            "DROP MATERIALIZED VIEW far.rows",
            Some("VACUUM TABLE t RETAIN 0 HOURS"),
        ),
        ("DROP DATABASE far", Some("VACUUM TABLE t RETAIN 0 HOURS")),
        ("SELECT 1", None),
    ] {
        let (database, folder) = temporary_database();
        let mut client = create(&database);
        client.run(&format!("INSERT INTO t VALUES (1, 1, '{SECRET}')"));
        client.run("OPTIMIZE TABLE totals COMPACT");
        client.run("CREATE DATABASE far");
        client.run("CREATE MATERIALIZED VIEW far.rows AS SELECT s FROM default.t");
        client.run("DELETE FROM t WHERE id = 1");
        client.run(before);
        assert!(holds(folder.path(), SECRET));
        match erase {
            Some(sql) => drop(client.run(sql)),
            None => drop(
                without_sql(folder.path())
                    .remove_history(Duration::ZERO)
                    .unwrap(),
            ),
        }
        assert!(!holds(folder.path(), SECRET), "{before}; {erase:?}");
        assert_eq!(lag(folder.path()), [0, erase.is_none().into()]);
    }
}

#[test]
fn a_backup_has_the_view_and_stays_a_backup_when_that_is_read() {
    let ((database, _folder), copy) = (temporary_database(), tempfile::tempdir().unwrap());
    let (mut client, location) = (create(&database), copy.path().to_str().unwrap());
    database.backup(location).unwrap();
    assert_eq!(lag(copy.path()), [0, 0]);

    client.run("INSERT INTO t VALUES (1, 2, 'b')");
    database.backup(location).unwrap();
    let mut reader = Client::of(&open_inline(location));
    assert_eq!(reader.run("SELECT * FROM totals"), ["2 3 b"]);
    assert_eq!(counter(&mut reader, "commit_published"), 0);
    client.run("INSERT INTO t VALUES (2, 2, 'c')");
    database.backup(location).unwrap();

    let mut restored = Client::of(&open_inline(location));
    restored.run("DELETE FROM t WHERE id = 0");
    assert_eq!(restored.run("SELECT * FROM totals"), ["2 4 c"]);
}

#[test]
fn no_interface_takes_the_stored_rows_for_a_table() {
    let (database, _folder) = temporary_database();
    create(&database);
    let refusal = database.table("totals").unwrap_err().to_string();
    assert_eq!(refusal, "totals is a view, not a table");
    assert_eq!(storage(&database).table_names().unwrap(), ["t".into()]);
}

#[test]
fn a_view_is_read_at_the_time_of_its_statement() {
    let (database, _folder) = temporary_database();
    let mut client = create(&database);
    client.run("INSERT INTO t VALUES (1, 2, 'b')");
    let time = client.run("SELECT now()").remove(0);
    let id = client
        .run("SELECT snapshot_id FROM fuse_snapshot('t') LIMIT 1")
        .remove(0);
    let queries = counter(&mut client, "view_recomputed");
    let mut earlier = Client::of(&database);
    earlier.run("BEGIN");
    for later in [
        "DELETE FROM t WHERE id = 1",
        "OPTIMIZE TABLE totals COMPACT",
    ] {
        client.run(later);
        assert_eq!(client.run("SELECT * FROM totals"), ["1 1 a"]);
        assert_eq!(earlier.run("SELECT * FROM totals"), ["2 3 b"]);
        for clause in [
            format!("AS OF TIMESTAMP '{time}'"),
            format!("AT (TIMESTAMP => '{time}')"),
            format!("AT (SNAPSHOT => '{id}')"),
        ] {
            assert_eq!(
                client.run(&format!("SELECT * FROM totals {clause}")),
                ["2 3 b"]
            );
        }
    }
    assert_eq!(counter(&mut client, "view_recomputed"), queries);
}

#[tokio::test]
async fn another_datafusion_context_gets_the_folded_rows() {
    let (database, _folder) = temporary_database();
    create(&database).run("INSERT INTO t VALUES (1, 2, 'b')");
    let context = SessionContext::new();
    context.register_catalog("own", database.catalog());
    let rows = context
        .sql("SELECT * FROM own.default.totals")
        .await
        .unwrap();
    assert_eq!(text_rows(&rows.collect().await.unwrap()), [["2", "3", "b"]]);
}

/// What a mirror does to the database that it owns.
#[test]
fn a_view_follows_what_an_owner_forces_or_says_that_it_cannot() {
    let (database, _folder) = temporary_database();
    let mut client = Client::of(&database);
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT, s STRING)");
    client.run("INSERT INTO t VALUES (1, 5, 'a')");
    let force = |change: &dyn Fn(&Transaction, &TableName) -> upfuse::Result<()>| {
        let transaction = storage(&database).begin().unwrap();
        transaction.act_as_owner();
        change(&transaction, &"t".into()).unwrap();
        transaction.commit().unwrap();
    };
    force(&|it, _| it.set_owner("default", Some("a mirror")));
    client.run(&format!("CREATE MATERIALIZED VIEW totals AS {TOTALS}"));
    assert_eq!(client.run("SELECT * FROM totals"), ["1 5 a"]);

    force(&|it, t| it.alter_table(t, &Alteration::DropColumn("v".into())));
    let error = client.error("SELECT * FROM totals").to_string();
    assert!(
        error.contains("materialized view totals cannot be read: unknown column v"),
        "{error}"
    );
    let column = |name: &str, of| ColumnDefinition::new(name, of);
    let (added, position) = (|| column("v", ColumnType::Int64), None);
    force(&|it, t| {
        it.alter_table(
            t,
            &Alteration::AddColumn {
                column: added(),
                position,
            },
        )
    });
    assert_eq!(client.run("SELECT * FROM totals"), ["1 NULL a"]);

    let definition = TableDefinition::new(vec![added(), column("s", ColumnType::String)]);
    force(&|it, t| it.drop_table(t).and(it.create_table(t, &definition)));
    assert_eq!(client.run("SELECT * FROM totals"), ["0 NULL NULL"]);

    force(&|it, _| it.create_table(&"totals".into(), &definition));
    assert_eq!(client.run("SELECT * FROM totals_view"), ["0 NULL NULL"]);
    client.run("DROP MATERIALIZED VIEW totals_view");
}
