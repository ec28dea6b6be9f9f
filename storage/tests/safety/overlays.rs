//! Blocks whose updated columns lie in a file of their own: races, history, backup and damage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use upfuse_storage::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use upfuse_storage::arrow::datatypes::{Int64Type, UInt64Type};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::replace::{Change, WriteRequest};
use upfuse_storage::scan::{ScanColumn, ScanRequest};
use upfuse_storage::transaction::{Redo, TableState, Transaction};
use upfuse_storage::{
    Cancel, ColumnDefinition, ColumnType, Database, ErrorKind, Options, Result, TableDefinition,
    WriteReport,
};

use crate::support::{files, open, state};

const ROWS: i64 = 17_000;
const NUMBERS: usize = 15;
const OLD: i64 = -1;

/// Keys in no order, so that blocks have fingerprints.
fn key(id: i64) -> String {
    format!("{:016x}", (id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The columns are `key`, `id`, `value`, and more of the same.
fn upsert(database: &Database, ids: std::ops::Range<i64>, value: i64) -> WriteReport {
    let values: ArrayRef = Arc::new(Int64Array::from_value(value, ids.clone().count()));
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(ids.clone().map(key))),
        Arc::new(Int64Array::from_iter_values(ids)),
    ];
    columns.resize(1 + NUMBERS, values);
    let names = (0..).map(|position| format!("c{position}"));
    let rows = RecordBatch::try_from_iter(names.zip(columns));
    database.table("t").unwrap().replace(&[], [rows]).unwrap()
}

fn loaded() -> (TempDir, Database) {
    let folder = TempDir::new().unwrap();
    let database = open(folder.path());
    let mut columns = vec![ColumnDefinition::new("c0", ColumnType::String)];
    let number = |position| ColumnDefinition::new(format!("c{position}"), ColumnType::Int64);
    columns.extend((1..=NUMBERS).map(number));
    let mut definition = TableDefinition::new(columns).with_primary_key(&["c0"]);
    definition.row_per_block = Some(9000);
    database.create_table("t", &definition).unwrap();
    upsert(&database, 0..ROWS, OLD);
    (folder, database)
}

/// The address and the value at `position`, by id.
fn read(state: &TableState, position: usize) -> BTreeMap<i64, (u64, i64)> {
    let request = ScanRequest {
        columns: vec![
            ScanColumn::Column(1),
            ScanColumn::RowAddress,
            ScanColumn::Column(position),
        ],
        ..ScanRequest::default()
    };
    let (plan, mut rows) = (state.plan_scan(&request).unwrap(), BTreeMap::new());
    for batch in (0..plan.parts()).flat_map(|part| plan.read(part).unwrap()) {
        let batch = batch.unwrap();
        let numbers = |at: usize| {
            batch
                .column(at)
                .as_primitive::<Int64Type>()
                .values()
                .to_vec()
        };
        let addresses = batch
            .column(1)
            .as_primitive::<UInt64Type>()
            .values()
            .to_vec();
        rows.extend(
            numbers(0)
                .into_iter()
                .zip(addresses.into_iter().zip(numbers(2))),
        );
    }
    rows
}

/// Sets the column at `position` to the id in all rows of even ids, which come in the order of ids.
fn changes(state: &TableState, position: usize) -> Vec<Result<Change>> {
    let rows = read(state, position).into_iter();
    let rows: Vec<_> = rows.filter(|(id, _)| id % 2 == 0).collect();
    let changes = rows.chunks(1000).map(|rows| {
        let values = Int64Array::from_iter_values(rows.iter().map(|(id, _)| *id));
        Ok(Change {
            rows: Some(RecordBatch::try_from_iter([(
                "",
                Arc::new(values) as ArrayRef,
            )])?),
            remove: Some(UInt64Array::from_iter_values(
                rows.iter().map(|(_, row)| row.0),
            )),
            delete_when: None,
        })
    });
    changes.collect()
}

fn update(transaction: &Transaction, position: usize) -> Result<WriteReport> {
    let mut changes = changes(&transaction.table(&"t".into())?, position).into_iter();
    transaction.update_columns(
        &"t".into(),
        &WriteRequest::default(),
        &[position],
        &mut changes,
    )
}

fn update_now(database: &Database, position: usize) {
    let transaction = database.begin().unwrap();
    let report = update(&transaction, position).unwrap();
    assert_eq!(
        (report.rows_replaced, report.row_number_masked),
        (ROWS as u64 / 2, 0)
    );
    transaction.commit().unwrap();
}

fn assert_holds(database: &Database, position: usize, expected: impl Fn(i64) -> i64) {
    let state = state(database, "t").unwrap();
    let found = read(&state, position).into_iter();
    assert!(
        found
            .map(|(id, row)| (id, row.1))
            .eq((0..ROWS).map(|id| (id, expected(id))))
    );
    let findings = state.check(&Cancel::default()).unwrap();
    assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
}

fn updated(id: i64) -> i64 {
    if id % 2 == 0 { id } else { OLD }
}

fn block_files(folder: &TempDir) -> Vec<std::path::PathBuf> {
    let mut files = files(folder.path());
    files.retain(|file| file.extension().is_some_and(|it| it == "parquet"));
    files
}

#[test]
fn an_update_keeps_what_others_mask_meanwhile_and_fails_if_they_change_its_rows() {
    let (folder, database) = loaded();
    let other = open(folder.path());
    let transaction = database.begin().unwrap();
    update(&transaction, 2).unwrap();
    upsert(&other, 7..8, 70);
    transaction.commit().unwrap();
    let expected = |id| if id == 7 { 70 } else { updated(id) };
    assert_holds(&other, 2, expected);

    let transaction = database.begin().unwrap();
    update(&transaction, 3).unwrap();
    assert_eq!(upsert(&other, 8..9, 8).rows_replaced, 1);
    assert_eq!(
        transaction.commit().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_holds(&database, 2, expected);
}

#[test]
fn a_redone_update_does_not_bring_back_a_file_that_others_have_compacted_away() {
    let (folder, database) = loaded();
    let (other, bottoms) = (open(folder.path()), block_files(&folder));
    let transaction = database.begin().unwrap();
    update(&transaction, 2).unwrap();
    // It lies in the second block, and the first is full, so COMPACT leaves that one.
    let last = (0..ROWS).step_by(2).max_by_key(|&id| key(id)).unwrap();
    upsert(&other, last..last + 1, 70);
    let mut runs = 0;
    let redo = |redo: &Redo<'_>| {
        runs += 1;
        if runs == 2 {
            other.table("t")?.compact()?;
        }
        let changes = changes(&redo.rows, 2).into_iter();
        let mut rows = changes.map(|change| redo.rows.with_other_columns(&[2], change?));
        (redo.write(&WriteRequest::default(), &[], &mut rows)).map(drop)
    };
    transaction.redo_difference(&"t".into(), redo).unwrap();
    transaction.commit().unwrap();
    // It keeps VACUUM from the commit that it began at.
    drop(transaction);

    std::thread::sleep(Duration::from_millis(5));
    let request = VacuumRequest::retaining(Duration::from_millis(1));
    database.vacuum(&request).unwrap();
    assert_eq!(bottoms.iter().filter(|file| file.exists()).count(), 1);
    assert_holds(&open(folder.path()), 2, updated);
}

#[test]
fn both_files_of_a_block_outlast_history_and_reach_a_backup_and_erasure_leaves_one() {
    let (folder, database) = loaded();
    let bottoms = block_files(&folder);
    update_now(&database, 2);
    update_now(&database, 3);
    std::thread::sleep(Duration::from_millis(5));
    let vacuum = |retain| database.vacuum(&VacuumRequest::retaining(retain)).unwrap();
    vacuum(Duration::from_millis(1));
    assert_eq!(block_files(&folder).len(), 2 * bottoms.len());

    let copy = TempDir::new().unwrap();
    database.backup(copy.path().to_str().unwrap()).unwrap();
    let copy = open(copy.path());
    assert_holds(&copy, 2, updated);
    assert_holds(&copy, 3, updated);

    vacuum(Duration::ZERO);
    let left = block_files(&folder);
    assert!(left.len() == bottoms.len() && left.iter().all(|file| !bottoms.contains(file)));
    assert_holds(&open(folder.path()), 2, updated);
}

#[test]
fn an_update_larger_than_memory_overlays_a_block_again_and_leaves_no_stray_file() {
    let (folder, _) = loaded();
    let options = Options::default().with_memory_limit(1 << 20);
    let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
    update_now(&database, 2);
    assert_holds(&database, 2, updated);
    drop(database);
    assert_eq!(block_files(&folder).len(), 4);
}

#[test]
fn a_check_finds_damage_below_an_overlay() {
    let (folder, database) = loaded();
    let bottom = block_files(&folder).remove(0);
    update_now(&database, 2);
    let mut bytes = std::fs::read(&bottom).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&bottom, bytes).unwrap();
    let findings = state(&open(folder.path()), "t")
        .unwrap()
        .check(&Cancel::default());
    let name = bottom.file_name().unwrap().to_str().unwrap();
    assert!(
        findings
            .unwrap()
            .iter()
            .any(|it| !it.ok && it.detail.contains(name))
    );
}
