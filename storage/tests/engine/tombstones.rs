//! Versioned changes give one table in any order, because deletes are remembered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use fastrand::Rng;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::{ScanColumn, ScanRequest};
use upfuse_storage::transaction::{Alteration, At, TableState, Transaction};
use upfuse_storage::*;

use crate::model::{Versioned, VersionedRow as Row};
use crate::setup::{Fixture, assert_checks_pass, assert_counters_add_up, batch, scan, scrambled};

fn fixture(key_type: ColumnType, block_rows: u32, memory_limit: u64) -> Fixture {
    let options = Options::default().with_memory_limit(memory_limit);
    Fixture::with_options(key_type, options, |definition| {
        definition.version_column = Some("n".into());
        definition.row_per_block = Some(block_rows);
    })
}

fn small() -> Fixture {
    fixture(ColumnType::Int64, 4, 1 << 30)
}

fn request() -> WriteRequest {
    WriteRequest {
        mode: WriteMode::Replace { keys: Vec::new() },
        ..WriteRequest::default()
    }
}

fn changes(rows: &[Row], has_text_keys: bool) -> impl Iterator<Item = Result<Change>> {
    rows.chunks(1000).map(move |rows| {
        let ids = rows.iter().map(|row| row.0);
        let ids: ArrayRef = match has_text_keys {
            true => Arc::new(StringViewArray::from_iter_values(
                ids.map(|id| id.to_string()),
            )),
            false => Arc::new(Int64Array::from_iter_values(ids)),
        };
        let versions = Int64Array::from_iter_values(rows.iter().map(|row| row.1));
        Ok(Change {
            delete_when: Some(BooleanArray::from_iter(rows.iter().map(|row| Some(row.2)))),
            ..RecordBatch::try_from_iter([("id", ids), ("n", Arc::new(versions))])?.into()
        })
    })
}

fn commit(
    fixture: &Fixture,
    change: impl FnOnce(&Transaction, &TableName) -> Result<()>,
) -> Result<()> {
    let transaction = fixture.database.begin()?;
    change(&transaction, &"t".into())?;
    transaction.commit().map(drop)
}

fn apply(fixture: &Fixture, rows: &[Row]) -> WriteReport {
    let transaction = fixture.database.begin().unwrap();
    let written = transaction.write(&"t".into(), &request(), &mut changes(rows, false));
    written
        .and_then(|_| transaction.commit())
        .unwrap()
        .remove(0)
}

fn purge(fixture: &Fixture, below: Option<i64>) -> Result<()> {
    let below = below.map(|version| Arc::new(Int64Array::from(vec![version])) as ArrayRef);
    commit(fixture, |transaction, name| {
        transaction.purge_tombstones(name, below.as_ref(), &Cancel::default())
    })
}

fn counts(report: &WriteReport) -> [u64; 4] {
    let r = report;
    [
        r.rows_added,
        r.rows_replaced,
        r.rows_deleted,
        r.rows_ignored,
    ]
}

/// The rows and the tombstones. No key may be in them twice.
fn contents(state: &TableState) -> Versioned {
    let request = ScanRequest {
        columns: vec![ScanColumn::Column(0), ScanColumn::Column(1)],
        ..ScanRequest::default()
    };
    let mut found = BTreeMap::new();
    for (table, is_deleted) in [(state, false), (&state.tombstones().unwrap(), true)] {
        for batch in scan(table, &request) {
            let [ids, versions] =
                [0, 1].map(|at| cast(batch.column(at), &DataType::Int64).unwrap());
            let [ids, versions] = [&ids, &versions].map(|all| all.as_primitive::<Int64Type>());
            for (id, version) in ids.values().iter().zip(versions.values()) {
                assert_eq!(found.insert(*id, (*version, is_deleted)), None);
            }
        }
    }
    assert_eq!(
        state.row_count() + state.tombstone_count(),
        found.len() as u64
    );
    Versioned(found)
}

#[track_caller]
fn assert_holds(fixture: &Fixture, expected: &[Row]) {
    let found = contents(&fixture.state()).0.into_iter();
    let found = found.map(|(id, (version, is_deleted))| (id, version, is_deleted));
    assert_eq!(Vec::from_iter(found), expected);
}

/// Applies shuffled and repeated files, in every way that a write can be committed.
fn shuffle_and_repeat(seed: u64, keys: i64, files: usize, block_rows: u32, memory_limit: u64) {
    println!("seed {seed}");
    let (mut random, has_text_keys) = (Rng::with_seed(seed), seed % 2 == 1);
    let key_type = [ColumnType::Int64, ColumnType::String][usize::from(has_text_keys)].clone();
    let fixture = fixture(key_type, block_rows, memory_limit);
    let (database, name) = (&fixture.database, &TableName::from("t"));
    // Few versions, so that ties are common.
    let mut files: Vec<Vec<Row>> = (0..files)
        .map(|_| {
            let rows = 0..random.i64(keys / 4..=keys);
            let row = |_| (random.i64(0..keys), random.i64(0..6), random.u8(..3) == 0);
            rows.map(row).collect()
        })
        .collect();
    let mut expected = Versioned::default();
    expected.apply(&files.concat());
    files.extend(random.choose_multiple(files.clone(), files.len() / 2));
    random.shuffle(&mut files);

    let mut model = Versioned::default();
    let mut waiting: Vec<(Transaction, &[Row])> = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut request = request();
        request.settings.strategy =
            [Strategy::Auto, Strategy::Mask, Strategy::Rewrite][random.usize(..3)];
        let (transaction, input) = (database.begin().unwrap(), || changes(file, has_text_keys));
        let explained = transaction.explain_write(name, &request, &mut input());
        assert_eq!(counts(&explained.unwrap()), model.clone().apply(file));
        if random.u8(..4) == 0 {
            let prepared = transaction.prepare_write(name, &request, &mut input());
            let prepared = PreparedWrite::from_json(&prepared.unwrap().to_json().unwrap(), "part");
            let committed = database.commit_prepared(&[prepared.unwrap()]).unwrap();
            assert_eq!(counts(&committed.tables[0].1), model.apply(file));
        } else {
            transaction.write(name, &request, &mut input()).unwrap();
            waiting.push((transaction, file));
        }
        // Those that wait lose their race, and are replayed.
        while !waiting.is_empty() && (position + 1 == files.len() || random.bool()) {
            let (transaction, file) = waiting.swap_remove(random.usize(..waiting.len()));
            let report = transaction.commit().unwrap().remove(0);
            assert_counters_add_up(&report);
            assert_eq!(counts(&report), model.apply(file));
        }
        match random.u8(..8) {
            0 => fixture.table.compact().unwrap(),
            1 => fixture.table.recluster().unwrap(),
            2 | 3 => drop(database.remove_history(Duration::from_micros(1)).unwrap()),
            _ => {}
        }
        assert!(contents(&fixture.state()) == model, "after file {position}");
    }
    database.remove_history(Duration::ZERO).unwrap();
    let reopened = Database::open(database.location()).unwrap();
    assert!(contents(&reopened.begin().unwrap().table(name).unwrap()) == expected);
    assert_checks_pass(&reopened);
}

#[test]
fn files_in_any_order_and_any_number_of_times_give_one_table() {
    for seed in testing::seeds(0..8) {
        shuffle_and_repeat(seed, 60, 8, [2, 7, 1000][seed as usize % 3], 1 << 30);
    }
}

#[test]
fn files_that_spill_give_one_table_too() {
    for seed in testing::seeds(0..2) {
        shuffle_and_repeat(seed, 12_000, 2, 5000, 1 << 20);
    }
}

#[test]
fn at_one_version_the_delete_wins_in_either_order() {
    let fixture = small();
    apply(&fixture, &[(1, 5, false), (2, 5, true)]);
    apply(&fixture, &[(1, 5, true), (2, 5, false)]);
    apply(
        &fixture,
        &[(3, 5, false), (3, 5, true), (4, 5, true), (4, 5, false)],
    );
    assert_holds(&fixture, &[1, 2, 3, 4].map(|id| (id, 5, true)));
}

#[test]
fn a_delete_that_is_repeated_commits_nothing() {
    let fixture = small();
    apply(&fixture, &[(1, 5, true)]);
    let before = fixture.state().info().id;
    assert_eq!(counts(&apply(&fixture, &[(1, 5, true)])), [0, 0, 0, 1]);
    assert_eq!(fixture.state().info().id, before);
}

#[test]
fn an_insert_must_be_newer_than_the_delete() {
    let fixture = small();
    apply(&fixture, &[(1, 5, true), (2, 5, true)]);
    let error = fixture.table.insert([batch([1, 3], 5)]).unwrap_err();
    let expected = "the key (id) = (1) of table t was deleted at version 5";
    assert!(error.to_string().starts_with(expected), "{error}");
    fixture.table.insert([batch([1], 6)]).unwrap();
    assert_holds(&fixture, &[(1, 6, false), (2, 5, true)]);

    let raced = commit(&fixture, |transaction, name| {
        let mut rows = [batch([7], 1).map(Change::from)].into_iter();
        transaction.write(name, &WriteRequest::default(), &mut rows)?;
        apply(&fixture, &[(7, 2, true)]);
        Ok(())
    });
    assert_eq!(raced.unwrap_err().kind(), ErrorKind::Conflict);
    assert_holds(&fixture, &[(1, 6, false), (2, 5, true), (7, 2, true)]);
}

#[test]
fn a_purge_forgets_the_deletes_below_a_version_or_all() {
    let fixture = small();
    apply(
        &fixture,
        &Vec::from_iter((0..10).map(|id| (id, id / 2 % 4, true))),
    );
    apply(&fixture, &[(7, 9, false)]);
    purge(&fixture, Some(2)).unwrap();
    assert_holds(
        &fixture,
        &[(4, 2, true), (5, 2, true), (6, 3, true), (7, 9, false)],
    );
    assert_eq!(counts(&fixture.upsert([0, 4], 0)), [1, 0, 0, 1]);
    purge(&fixture, None).unwrap();
    assert_holds(&fixture, &[(0, 0, false), (7, 9, false)]);

    let plain = Fixture::new(ColumnType::Int64, |_| {});
    apply(&plain, &[(1, 5, true)]);
    assert_eq!(plain.state().tombstone_count(), 0);
    assert!(
        purge(&plain, None)
            .unwrap_err()
            .to_string()
            .contains("no version column")
    );
}

#[test]
fn tombstones_are_part_of_the_history() {
    let fixture = small();
    apply(&fixture, &[(1, 5, true)]);
    let then = At::Snapshot(fixture.state().info().id);
    commit(&fixture, |transaction, name| {
        transaction.truncate_table(name)
    })
    .unwrap();
    assert_holds(&fixture, &[]);
    apply(&fixture, &[(2, 5, true)]);
    commit(&fixture, |transaction, name| {
        transaction.flashback(name, &then)
    })
    .unwrap();
    fixture.database.remove_history(Duration::ZERO).unwrap();
    assert_holds(&fixture, &[(1, 5, true)]);
    assert_checks_pass(&fixture.database);
}

#[test]
fn tombstones_outlast_the_changes_of_a_table_that_keep_their_meaning() {
    let fixture = fixture(ColumnType::Int32, 4, 1 << 30);
    let alter = |change| {
        commit(&fixture, |transaction, name| {
            transaction.alter_table(name, &change)
        })
    };
    let redefine = |change: fn(&mut TableDefinition)| {
        let mut definition = fixture.table.definition().unwrap();
        change(&mut definition);
        alter(Alteration::Redefine(definition))
    };
    apply(&fixture, &[(1, 5, true), (2, 5, true)]);
    alter(Alteration::ModifyColumn(ColumnDefinition::new(
        "id",
        ColumnType::Int64,
    )))
    .unwrap();
    let (from, to) = ("n".into(), "version".into());
    alter(Alteration::RenameColumn { from, to }).unwrap();
    redefine(|_| {}).unwrap();
    let late = [(1, 4, false), (2, 6, false), (1 << 40, 1, true)];
    assert_eq!(counts(&apply(&fixture, &late)), [1, 0, 0, 1]);
    assert_holds(&fixture, &[(1, 5, true), (2, 6, false), (1 << 40, 1, true)]);
    assert_checks_pass(&fixture.database);

    let error = redefine(|table| table.columns[0].column_type = ColumnType::String).unwrap_err();
    assert!(error.to_string().contains("PURGE TOMBSTONES"), "{error}");
    redefine(|table| table.version_column = None).unwrap();
    assert_eq!(fixture.state().tombstone_count(), 0);
}

#[test]
fn a_generated_key_is_never_a_deleted_one() {
    let fixture = Fixture::new(ColumnType::Int64, |definition| {
        definition.version_column = Some("n".into());
        definition.columns[0].auto_increment = true;
    });
    apply(&fixture, &[(1, 5, true)]);
    let without_key = batch([0], 0).unwrap().project(&[1]);
    fixture.table.insert([without_key]).unwrap();
    assert_holds(&fixture, &[(1, 5, true), (2, 0, false)]);
}

#[test]
fn a_small_write_reads_few_of_many_tombstones() {
    let mut fixture = fixture(ColumnType::Int64, 5000, 1 << 30);
    let written = apply(
        &fixture,
        &Vec::from_iter((0..60_000).map(|id| (scrambled(id), 5, true))),
    );
    fixture.reopen();
    let report = fixture.upsert([scrambled(77)], 4);
    assert_eq!(counts(&report), [0, 0, 0, 1]);
    assert!(report.bytes_read < written.bytes_written / 4, "{report:?}");
}

#[test]
fn upkeep_and_compaction_merge_the_blocks_of_tombstones() {
    let fixture = fixture(ColumnType::Int64, 1000, 1 << 30);
    let blocks = || fixture.state().tombstones().unwrap().info().blocks;
    for id in 0..60 {
        apply(&fixture, &[(id, 5, true)]);
    }
    assert!(blocks() <= 32, "{}", blocks());
    fixture.table.compact().unwrap();
    assert_eq!((blocks(), fixture.state().tombstone_count()), (1, 60));
}

#[test]
fn check_table_reads_the_tombstones() {
    let fixture = fixture(ColumnType::Int64, 50_000, 1 << 30);
    apply(
        &fixture,
        &Vec::from_iter((0..30_000).map(|id| (scrambled(id), 5, true))),
    );
    let block = fixture
        .state()
        .tombstones()
        .unwrap()
        .blocks()
        .unwrap()
        .remove(0);
    let path = fixture.folder.path().join(&block.name);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100] ^= 1;
    std::fs::write(path, bytes).unwrap();
    let findings = fixture.state().check(&Cancel::default()).unwrap();
    assert!(
        !findings[0].ok && findings[0].detail.contains(&block.name),
        "{findings:?}"
    );
}
