//! Group commit: small writes from many threads share commits, and each still has its own outcome.

use std::collections::BTreeMap;
use std::sync::{Arc, Barrier};

use upfuse_storage::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use upfuse_storage::arrow::datatypes::Int64Type;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::{
    ColumnDefinition, ColumnType, Database, ErrorKind, Result, TableDefinition, WriteReport,
};

use crate::model::{Versioned, VersionedRow as Row};

const THREADS: i64 = 12;

fn database(folder: &tempfile::TempDir) -> Database {
    let database = Database::open(folder.path().to_str().unwrap()).unwrap();
    let column = |name| ColumnDefinition::new(name, ColumnType::Int64).not_null();
    let mut definition =
        TableDefinition::new(vec![column("id"), column("v")]).with_primary_key(&["id"]);
    definition.version_column = Some("v".into());
    database.create_table("t", &definition).unwrap();
    database
}

fn write(database: &Database, mode: WriteMode, rows: &[Row], at_once: bool) -> Result<WriteReport> {
    let column = |of: fn(&Row) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.iter().map(of)))
    };
    let columns = [("id", column(|row| row.0)), ("v", column(|row| row.1))];
    let deletes: BooleanArray = rows.iter().map(|row| Some(row.2)).collect();
    let change = Change {
        delete_when: (mode != WriteMode::Insert).then_some(deletes),
        ..RecordBatch::try_from_iter(columns).unwrap().into()
    };
    let request = WriteRequest {
        mode,
        ..WriteRequest::default()
    };
    let transaction = database.begin()?;
    transaction.write_in_group(&"t".into(), &request, change, at_once)?;
    Ok(transaction.commit()?.pop().unwrap())
}

fn replace(database: &Database, rows: &[Row], at_once: bool) -> WriteReport {
    let mode = WriteMode::Replace { keys: Vec::new() };
    write(database, mode, rows, at_once).unwrap()
}

fn stored(database: &Database) -> BTreeMap<i64, i64> {
    let mut rows = BTreeMap::new();
    for batch in database.table("t").unwrap().scan().unwrap() {
        let batch = batch.unwrap();
        let column = |position| batch.column(position).as_primitive::<Int64Type>().values();
        for (id, version) in column(0).iter().zip(column(1)) {
            assert_eq!(rows.insert(*id, *version), None);
        }
    }
    rows
}

fn shared_writes(database: &Database) -> f64 {
    let families = database.registry().gather();
    let is_it = |name: &str| name == "fuse_commit_shared_writes_total";
    let family = families.iter().find(|family| is_it(family.name()));
    family.unwrap().get_metric()[0].get_counter().get_value()
}

/// Runs rounds of all threads at once, until many writes have shared a commit.
fn race<T: Send>(
    database: &Database,
    mut round: impl FnMut(u64, &dyn Fn(&(dyn Fn(i64) -> T + Sync)) -> Vec<T>),
) {
    let start = Barrier::new(THREADS as usize);
    let together = |work: &(dyn Fn(i64) -> T + Sync)| {
        std::thread::scope(|scope| {
            let start = &start;
            let spawn = |thread| {
                scope.spawn(move || {
                    start.wait();
                    work(thread)
                })
            };
            let threads: Vec<_> = (0..THREADS).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    };
    for number in 0..5_000 {
        round(number, &together);
        if shared_writes(database) >= 150.0 {
            return;
        }
    }
    panic!("writes hardly ever shared a commit");
}

#[test]
fn each_write_gets_the_counts_of_its_own_rows() {
    let folder = tempfile::tempdir().unwrap();
    let (database, mut model) = (database(&folder), Versioned::default());
    race(&database, |round, together| {
        let rows_of = |thread: i64| -> Vec<Row> {
            let mut random = fastrand::Rng::with_seed(round * 100 + thread as u64);
            let keys = random.choose_multiple(0..6, 3).into_iter();
            keys.map(|key| {
                (
                    key * THREADS + thread,
                    round as i64 + random.i64(0..4),
                    random.u8(..4) == 0,
                )
            })
            .collect()
        };
        let reports = together(&|thread| replace(&database, &rows_of(thread), thread % 3 > 0));
        for (thread, report) in (0..).zip(reports) {
            let r = report;
            assert_eq!(
                [
                    r.rows_added,
                    r.rows_replaced,
                    r.rows_deleted,
                    r.rows_ignored
                ],
                model.apply(&rows_of(thread)),
                "round {round}, thread {thread}"
            );
        }
        assert_eq!(stored(&database), model.live().collect());
    });
}

#[test]
fn of_many_writes_to_one_new_key_one_adds_it_and_the_highest_version_stays() {
    let folder = tempfile::tempdir().unwrap();
    let database = database(&folder);
    race(&database, |round, together| {
        let key = round as i64;
        let reports = together(&|thread| replace(&database, &[(key, thread, false)], true));
        assert_eq!(reports.iter().map(|r| r.rows_added).sum::<u64>(), 1);
        assert_eq!(stored(&database)[&key], THREADS - 1);
    });
}

#[test]
fn a_refused_insert_fails_alone() {
    let folder = tempfile::tempdir().unwrap();
    let database = database(&folder);
    replace(&database, &[(-1, 0, false)], true);
    race(&database, |round, together| {
        let key = |thread| round as i64 * THREADS + thread;
        let refused = (round % 2 == 0).then_some(round as i64 % THREADS);
        let outcomes = together(&|thread| {
            let other = if Some(thread) == refused {
                -1
            } else {
                -2 - key(thread)
            };
            let rows = [(key(thread), 1, false), (other, 1, false)];
            write(&database, WriteMode::Insert, &rows, true).map_err(|error| error.kind())
        });
        let rows = stored(&database);
        for (thread, outcome) in (0..).zip(outcomes) {
            let expected = match Some(thread) == refused {
                true => Err(ErrorKind::DuplicateKey),
                false => Ok(2),
            };
            assert_eq!(rows.contains_key(&key(thread)), expected.is_ok());
            assert_eq!(outcome.map(|report| report.rows_added), expected);
        }
        assert_eq!(rows[&-1], 0);
    });
}
