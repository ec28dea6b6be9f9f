//! Transactions of many one-row writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use upfuse_storage::arrow::array::{BooleanArray, UInt64Array};
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::testing::seeds;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, Database, ErrorKind, Result, WriteReport, WriteSettings};

use super::bucket::Bucket;
use crate::support::{
    Rows, batch, counter, create, definition, read, rows, rows_of, scan, state, upsert, write,
};

const TABLES: [&str; 2] = ["t", "words"];

#[derive(Clone, Copy, Debug)]
enum Statement {
    Insert,
    Replace,
    DeleteKey,
    Update,
    Delete,
}

impl Statement {
    fn run(
        self,
        transaction: &Transaction,
        table: &str,
        key: i64,
        value: i64,
    ) -> Result<WriteReport> {
        let (row, replace) = (rows([key], value), WriteMode::Replace { keys: Vec::new() });
        let mut change = Change::from(batch(table, &row));
        let mode = match self {
            Self::Insert => WriteMode::Insert,
            Self::Replace => replace,
            Self::DeleteKey => {
                change.delete_when = Some(BooleanArray::from(vec![true]));
                replace
            }
            Self::Update | Self::Delete => {
                let stored = transaction.tracking(transaction.table(&table.into())?);
                let found = scan(&stored, ScanColumn::RowAddress, Some(&row))?;
                change.remove = Some(UInt64Array::from_iter_values(
                    found.values().map(|&it| it as u64),
                ));
                change
                    .rows
                    .take_if(|_| found.is_empty() || matches!(self, Self::Delete));
                WriteMode::Insert
            }
        };
        write(transaction, table, mode, &WriteSettings::default(), change)
    }

    /// Says whether it succeeds.
    fn model(self, rows: &mut Rows, key: i64, value: i64) -> bool {
        match (self, rows.contains_key(&key)) {
            (Self::Insert, true) => return false,
            (Self::Update, false) => None,
            (Self::Insert | Self::Replace | Self::Update, _) => rows.insert(key, value),
            (Self::DeleteKey | Self::Delete, _) => rows.remove(&key),
        };
        true
    }
}

fn loaded(row_per_block: u32, keys: i64) -> (Arc<Bucket>, Database) {
    let bucket = Bucket::new();
    let database = bucket.open();
    for table in TABLES {
        create(&database, table, row_per_block);
        upsert(&database, table, &rows(0..keys, 0)).unwrap();
    }
    (bucket, database)
}

#[test]
fn each_write_of_a_long_transaction_does_the_same_work() {
    for statement in [Statement::Insert, Statement::Replace, Statement::Update] {
        let [few, many] = [100, 1000].map(|writes| {
            let (bucket, database) = loaded(8192, 2000);
            let (transaction, mut expected) = (database.begin().unwrap(), rows(0..2000, 0));
            let cost = bucket.cost_of(|| {
                for number in 0..writes {
                    let key = number * 7919 % 2000
                        + 2000 * i64::from(matches!(statement, Statement::Insert));
                    let report = statement.run(&transaction, "t", key, number).unwrap();
                    assert!(report.table_blocks <= 48, "{report:?}");
                    statement.model(&mut expected, key, number);
                }
            });
            // A lost race makes the writes again, as few.
            upsert(&bucket.open(), "t", &rows([-1], 1)).unwrap();
            expected.insert(-1, 1);
            let reports = transaction.commit().unwrap();
            let sum = |count: fn(&WriteReport) -> u64| reports.iter().map(count).sum::<u64>();
            assert_eq!(sum(|it| it.rows_added + it.rows_replaced), writes as u64);
            assert_eq!((reports.len(), sum(|it| it.blocks_appended)), (33, 33));
            assert!(read(&bucket.open(), "t").unwrap() == expected);
            assert!(cost.files_written <= writes as usize / 10, "{cost:?}");
            (cost.bytes_written as u64 + counter(&database, "fuse_storage_bytes_spilled_total"))
                / writes as u64
        });
        assert!(
            many <= 2 * few + 50,
            "{statement:?}: {few} and {many} bytes"
        );
    }
}

#[test]
fn a_long_transaction_equals_its_statements_through_savepoints_and_lost_races() {
    use Statement::{Delete, DeleteKey, Insert, Replace, Update};
    for seed in seeds(0..3) {
        let mut random = Rng::with_seed(seed);
        let (bucket, database) = loaded([1000, 40, 3][seed as usize % 3], 60);
        let (transaction, other) = (database.begin().unwrap(), bucket.open());
        let mut own = [rows(0..60, 0), rows(0..60, 0)];
        let (mut others, mut saved) = ([Rows::new(), Rows::new()], None);
        for value in 1..400 {
            let (which, key) = (usize::from(random.u8(..4) == 0), random.i64(0..200));
            match random.u8(..100) {
                0 | 1 => saved = Some((transaction.savepoint(), own.clone())),
                2 if saved.is_some() => {
                    let savepoint;
                    (savepoint, own) = saved.clone().unwrap();
                    transaction.restore(savepoint);
                }
                3 | 4 => {
                    let row = rows([1000 + key], value);
                    upsert(&other, TABLES[which], &row).unwrap();
                    others[which].extend(row);
                    other.table(TABLES[which]).unwrap().compact().unwrap();
                }
                5 if value % 2 == 0 => {
                    transaction.refresh().unwrap();
                    saved = None;
                }
                6 => transaction
                    .set_property("n", Some(&value.to_string()))
                    .unwrap(),
                7 => {
                    let mut found =
                        rows_of(&transaction.table(&TABLES[which].into()).unwrap()).unwrap();
                    found.retain(|key, _| *key < 1000);
                    assert_eq!(found, own[which], "seed {seed}");
                }
                _ => {
                    let statement = [Insert, Insert, Replace, DeleteKey, Update, Update, Delete]
                        [random.usize(..7)];
                    let outcome = statement.run(&transaction, TABLES[which], key, value);
                    let expected = statement.model(&mut own[which], key, value);
                    let expected = (!expected).then_some(ErrorKind::DuplicateKey);
                    assert_eq!(outcome.err().map(|it| it.kind()), expected, "seed {seed}");
                }
            }
        }
        transaction.commit().unwrap();
        for ((table, mut own), others) in TABLES.into_iter().zip(own).zip(others) {
            own.extend(others);
            let stored = state(&bucket.open(), table).unwrap();
            assert_eq!(rows_of(&stored).unwrap(), own, "seed {seed}");
            assert!(
                stored
                    .check(&Cancel::default())
                    .unwrap()
                    .iter()
                    .all(|it| it.ok)
            );
        }
    }
}

/// What becomes of a long transaction that ends with `last` on key 5, if another writes that first.
fn after_race(last: Statement) -> (Result<()>, Rows) {
    let (bucket, database) = loaded(
        8192,
        if matches!(last, Statement::Insert) {
            5
        } else {
            6
        },
    );
    let transaction = database.begin().unwrap();
    for key in 100..170 {
        Statement::Insert.run(&transaction, "t", key, 1).unwrap();
    }
    last.run(&transaction, "t", 5, 1).unwrap();
    upsert(&bucket.open(), "t", &rows([5], 2)).unwrap();
    (
        transaction.commit().map(drop),
        read(&bucket.open(), "t").unwrap(),
    )
}

#[test]
fn a_race_for_a_key_ends_as_it_does_in_a_short_transaction() {
    let (outcome, stored) = after_race(Statement::Replace);
    assert_eq!((outcome.is_ok(), stored.len(), stored[&5]), (true, 76, 1));
    for (last, kind) in [
        (Statement::Insert, ErrorKind::DuplicateKey),
        (Statement::Update, ErrorKind::Conflict),
    ] {
        let (outcome, stored) = after_race(last);
        assert_eq!(
            (outcome.unwrap_err().kind(), stored.len(), stored[&5]),
            (kind, 6, 2)
        );
    }
}

#[test]
fn rows_of_a_table_without_a_key_are_found_again_by_value() {
    let bucket = Bucket::new();
    let (database, mut keyless) = (bucket.open(), definition("t", 8192));
    keyless.primary_key.clear();
    database.create_table("t", &keyless).unwrap();
    let (transaction, settings) = (database.begin().unwrap(), WriteSettings::default());
    let insert = |transaction: &Transaction, change| {
        write(transaction, "t", WriteMode::Insert, &settings, change).unwrap()
    };
    for key in 0..100 {
        insert(&transaction, batch("t", &rows([key], 0)).into());
        if key % 3 == 0 {
            let addresses = scan(
                &transaction.table(&"t".into()).unwrap(),
                ScanColumn::RowAddress,
                None,
            );
            let remove = Some(UInt64Array::from(vec![addresses.unwrap()[&key] as u64]));
            insert(
                &transaction,
                Change {
                    remove,
                    ..Change::default()
                },
            );
        }
    }
    let winner = bucket.open().begin().unwrap();
    insert(&winner, batch("t", &rows([-1], 0)).into());
    winner.commit().unwrap();
    transaction.commit().unwrap();
    let keys: BTreeSet<_> = read(&database, "t").unwrap().into_keys().collect();
    assert_eq!(keys, (-1..100).filter(|key| key % 3 != 0).collect());
}
