//! Faults that no checksum shows: metadata that is sound in itself, and wrong about its blocks.

use arrow::array::{Int64Array, RecordBatch};
use arrow::error::ArrowError;
use tempfile::TempDir;

use super::*;
use crate::format::bounds::Bounds;
use crate::format::segment::BlockMeta;
use crate::store::{Store, Workspace};
use crate::{ColumnDefinition, ColumnType, Database, Options, TableDefinition};

/// The checks that fail once `corrupt` has changed a table of one segment and two loose blocks.
fn failed_checks(corrupt: impl FnOnce(&mut Snapshot)) -> Vec<&'static str> {
    let folder = TempDir::new().unwrap();
    let location = folder.path().to_str().unwrap();
    let columns = vec![ColumnDefinition::new("id", ColumnType::Int64)];
    let mut definition = TableDefinition::new(columns).with_primary_key(&["id"]);
    definition.row_per_block = Some(100);
    let database = Database::open(location).unwrap();
    let table = database.create_table("t", &definition).unwrap();
    for ids in [0..1000, 1000..1200] {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
        let batch: Result<_, ArrowError> = RecordBatch::try_from_iter([("id", ids)]);
        table.insert([batch]).unwrap();
    }

    let store = Arc::new(Store::open(location, Options::default()).unwrap());
    let (head, pin) = store.pin_latest().unwrap();
    let carried = store.carried(&head, head.tables().next().unwrap());
    let mut snapshot = Snapshot::clone(&carried.unwrap().unwrap());
    assert_eq!((snapshot.segments.len(), snapshot.loose.len()), (1, 2));
    corrupt(&mut snapshot);
    let files = TableFiles::new(&Workspace::new(store, pin), snapshot.table, head.number);
    let findings = check(&files, &snapshot, head.number, &Cancel::default()).unwrap();
    let failed = findings.iter().filter(|finding| !finding.ok);
    failed.map(|finding| finding.check).collect()
}

/// Changes the first loose block's metadata, given the second's.
fn corrupt_block(snapshot: &mut Snapshot, corrupt: impl FnOnce(&mut BlockMeta, &BlockMeta)) {
    let bytes = rmp_serde::to_vec(&snapshot.loose[0].meta).unwrap();
    let mut meta = rmp_serde::from_slice(&bytes).unwrap();
    corrupt(&mut meta, &snapshot.loose[1].meta);
    snapshot.loose[0].meta = Arc::new(meta);
}

#[test]
fn a_sound_table_passes() {
    assert!(failed_checks(|_| {}).is_empty());
}

#[test]
fn a_block_listed_twice_breaks_key_uniqueness() {
    let failed = failed_checks(|snapshot| snapshot.loose.push(snapshot.loose[0].clone()));
    assert_eq!(failed, [KEY_UNIQUENESS]);
}

#[test]
fn wrong_totals_and_null_counts_are_found() {
    let failed = failed_checks(|snapshot| snapshot.segments[0].totals.live_rows += 1);
    assert_eq!(failed, [COUNTS]);
    let failed = failed_checks(|snapshot| {
        let column = snapshot.schema.columns[0].id;
        corrupt_block(snapshot, |meta, _| {
            let mut bounds = meta.bounds.of(column).unwrap().clone();
            bounds.nulls = 1;
            meta.bounds = Bounds::new(vec![bounds]);
        });
    });
    assert_eq!(failed, [COUNTS]);
}

#[test]
fn bounds_that_leave_values_out_are_found() {
    let failed = failed_checks(|snapshot| {
        snapshot.segments[0].bounds = Arc::new(snapshot.loose[0].meta.bounds.clone());
    });
    assert_eq!(failed, [BOUNDS]);
    let failed = failed_checks(|snapshot| {
        corrupt_block(snapshot, |meta, other| meta.bounds = other.bounds.clone());
    });
    assert!(failed.contains(&BOUNDS), "{failed:?}");
}

#[test]
fn the_key_index_of_another_block_is_found() {
    let failed = failed_checks(|snapshot| {
        corrupt_block(snapshot, |meta, other| meta.index = other.index.clone());
    });
    assert_eq!(failed, [KEY_INDEXES]);
}
