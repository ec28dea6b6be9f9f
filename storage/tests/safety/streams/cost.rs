//! Reading a change costs what its rows do, whatever else has happened.

use std::path::Path;
use std::sync::Arc;

use upfuse_storage::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use upfuse_storage::replace::{Change, WriteRequest};
use upfuse_storage::scan::{Action, ScanColumn};
use upfuse_storage::{
    Cancel, ColumnDefinition, ColumnType, Database, Error, Options, Strategy, TableDefinition,
    WriteSettings,
};

use super::{delete, follow, listed, pending};
use crate::support::{Rows, counter, create, open, replace, rows, scan, state, upsert};

const ROWS: i64 = 60_000;

/// Six blocks whose numbers do not compress, and a stream `s` after them.
fn large_table(folder: &Path) -> Database {
    let (database, mut random) = (open(folder), fastrand::Rng::with_seed(1));
    create(&database, "t", 10_000);
    let all: Rows = (0..ROWS).map(|id| (id, random.i64(1..))).collect();
    upsert(&database, "t", &all).unwrap();
    follow(&database, "s", "t");
    database
}

fn rows_to_compare(database: &Database) -> u64 {
    let changes = database.begin().unwrap().stream_changes(&"s".into());
    changes.unwrap().max_rows()
}

fn write_with(database: &Database, strategy: Strategy, rows: &Rows) {
    let (transaction, mut settings) = (database.begin().unwrap(), WriteSettings::default());
    settings.strategy = strategy;
    replace(&transaction, "t", &settings, rows).unwrap();
    transaction.commit().unwrap();
}

#[test]
fn upkeep_that_rewrites_the_whole_table_adds_nothing_to_read() {
    let folder = tempfile::tempdir().unwrap();
    let database = large_table(folder.path());
    let table = database.table("t").unwrap();
    for round in 0..3 {
        upsert(&database, "t", &rows((round..ROWS).step_by(10_000), -1)).unwrap();
        table.compact().unwrap();
    }
    assert_eq!(
        (rows_to_compare(&database), pending(&database, "s").len()),
        (36, 36)
    );

    database
        .stream("s")
        .unwrap()
        .read()
        .unwrap()
        .acknowledge()
        .unwrap();
    delete(&database, "t", [5]);
    table.recluster().unwrap();
    let cold = open(folder.path());
    assert_eq!(pending(&cold, "s").len(), 1);
    let (read, whole) = (
        counter(&cold, "fuse_storage_bytes_read_total"),
        state(&cold, "t"),
    );
    assert!(read < whole.unwrap().info().bytes / 4, "{read} bytes");
}

#[test]
fn rows_that_a_write_only_copied_are_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let database = large_table(folder.path());
    for round in 0..3 {
        write_with(
            &database,
            Strategy::Rewrite,
            &rows((round..ROWS).step_by(10_000), -1),
        );
    }
    assert_eq!(
        (rows_to_compare(&database), pending(&database, "s").len()),
        (36, 36)
    );
}

#[test]
fn an_overlay_counts_for_its_updated_rows() {
    let folder = tempfile::tempdir().unwrap();
    let database = open(folder.path());
    let names = (0..40).map(|column| format!("c{column}"));
    let columns = (names.clone()).map(|name| ColumnDefinition::new(&name, ColumnType::Int64));
    let definition = TableDefinition::new(columns.collect()).with_primary_key(&["c0"]);
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..16_400));
    let all = RecordBatch::try_from_iter(names.map(|name| (name, ids.clone())));
    let table = database.create_table("t", &definition).unwrap();
    table.insert([all]).unwrap();
    delete_first_row(&database);
    follow(&database, "s", "t");

    let transaction = database.begin().unwrap();
    let addresses = scan(
        &transaction.table(&"t".into()).unwrap(),
        ScanColumn::RowAddress,
        None,
    );
    let chosen = addresses
        .unwrap()
        .into_values()
        .step_by(100)
        .map(|it| it as u64);
    let chosen: Vec<_> = chosen.collect();
    let values: ArrayRef = Arc::new(Int64Array::from_value(-1, chosen.len()));
    let change = Change {
        remove: Some(chosen.into()),
        ..RecordBatch::try_from_iter([("c1", values)]).unwrap().into()
    };
    let (request, changes) = (WriteRequest::default(), &mut [Ok(change)].into_iter());
    let report = transaction.update_columns(&"t".into(), &request, &[1], changes);
    assert_eq!(report.unwrap().blocks_appended, 0);
    transaction.commit().unwrap();
    let changes = pending(&database, "s");
    assert_eq!((rows_to_compare(&database), changes.len()), (328, 328));
    assert_eq!(
        changes[..2],
        [(1, -1, Action::Insert, true), (1, 1, Action::Delete, true)]
    );
}

fn delete_first_row(database: &Database) {
    let transaction = database.begin().unwrap();
    let change = Change {
        remove: Some(vec![0].into()),
        ..Change::default()
    };
    let changes = &mut [Ok(change)].into_iter();
    (transaction.write(&"t".into(), &WriteRequest::default(), changes)).unwrap();
    transaction.commit().unwrap();
}

#[test]
fn many_small_commits_of_any_table_are_not_read_one_by_one() {
    let folder = tempfile::tempdir().unwrap();
    let database = large_table(folder.path());
    create(&database, "other", 1000);
    for id in 0..300 {
        write_with(&database, Strategy::Auto, &rows([id * 7], -1));
        upsert(&database, "other", &rows([0], id)).unwrap();
        if id == 150 {
            database.table("t").unwrap().recluster().unwrap();
        }
    }
    let cold = open(folder.path());
    assert_eq!(pending(&cold, "s").len(), 600);
    let requests = counter(&cold, "fuse_storage_requests_total");
    assert!(requests < 100, "{requests} requests");
    assert_eq!(rows_to_compare(&cold), 600);
}

#[test]
fn a_change_as_large_as_the_table_spills() {
    let folder = tempfile::tempdir().unwrap();
    let database = open(folder.path());
    create(&database, "t", 10_000);
    upsert(&database, "t", &rows(0..ROWS / 2, 0)).unwrap();
    follow(&database, "s", "t");
    // A third of the rows stay as they were.
    upsert(
        &database,
        "t",
        &(0..ROWS / 2).map(|id| (id, id % 3)).collect(),
    )
    .unwrap();

    let options = Options::default().with_memory_limit(1 << 20);
    let small = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
    let changes = pending(&small, "s");
    assert_eq!(changes.len() as i64, ROWS / 3 * 2);
    assert!(
        changes
            .iter()
            .all(|&(id, _, _, is_update)| id % 3 != 0 && is_update)
    );
    assert!(counter(&small, "fuse_storage_bytes_spilled_total") > 0);
}

#[test]
fn only_the_chosen_columns_count() -> Result<(), Error> {
    let folder = tempfile::tempdir().unwrap();
    let (database, cancel) = (open(folder.path()), Cancel::default());
    create(&database, "t", 1000);
    upsert(&database, "t", &rows(0..5, 0))?;
    let position = database.begin()?.position(&"t".into())?.unwrap();
    upsert(&database, "t", &rows(3..6, 1))?;

    let (transaction, position) = (database.begin()?, position.to_string().parse()?);
    let then = transaction
        .table_at_position(&"t".into(), &position)?
        .unwrap();
    let net = |columns: &[usize]| {
        let changes = transaction
            .table(&"t".into())?
            .changes_since(&then, Some(columns))?;
        changes.net(&cancel)
    };
    assert_eq!(
        listed(net(&[0, 0])?.batches()),
        [(5, 5, Action::Insert, false)]
    );
    let counts = [Action::Delete, Action::Insert].map(|it| net(&[]).unwrap().rows(it));
    assert_eq!(counts, [0, 1]);

    drop((then, transaction));
    database.remove_history(std::time::Duration::ZERO)?;
    assert!(
        database
            .begin()?
            .table_at_position(&"t".into(), &position)?
            .is_none()
    );
    Ok(())
}
