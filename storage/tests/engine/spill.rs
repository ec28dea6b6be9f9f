//! Input larger than the memory limit.

use upfuse_storage::{ClusterTerm, ColumnType, ErrorKind, Options};

use crate::setup::{Fixture, assert_checks_pass, batch, scrambled};

const ROWS: i64 = 420_000;

fn under_one_megabyte(cluster_by: Vec<ClusterTerm>) -> Fixture {
    let options = Options::default().with_memory_limit(1 << 20);
    Fixture::with_options(ColumnType::Int64, options, |table| {
        table.cluster_by = cluster_by
    })
}

fn input(
    rows: i64,
    n: i64,
) -> impl Iterator<Item = upfuse_storage::Result<arrow::array::RecordBatch>> {
    (0..rows)
        .step_by(2000)
        .map(move |first| batch((first..first + 2000).map(scrambled), n + first % 3))
}

#[test]
#[ignore = "takes ten seconds in a debug build"]
fn more_runs_than_one_merge_takes_give_full_blocks_that_do_not_overlap() {
    let fixture = under_one_megabyte(Vec::new());
    assert_eq!(
        fixture
            .table
            .replace(&[], input(ROWS, 0))
            .unwrap()
            .rows_added,
        ROWS as u64
    );
    assert!(fixture.metric("fuse_storage_bytes_spilled") > 2 * 24 * ROWS as u64);
    assert_eq!(fixture.state().info().blocks, 4);
    assert_eq!(fixture.state().clustering().unwrap().average_overlaps, 0.0);
    assert_eq!(fixture.sum_of_n(), ROWS);
}

#[test]
fn a_cluster_key_that_is_not_the_conflict_key_is_sorted_on_disk_too() {
    let fixture = under_one_megabyte(vec![ClusterTerm::Column("n".into())]);
    fixture.table.replace(&[], input(30_000, 0)).unwrap();
    let report = fixture.table.replace(&[], input(30_000, 10)).unwrap();
    assert_eq!(
        (report.rows_replaced, report.whole_block_deletion),
        (30_000, 1)
    );
    assert_eq!(fixture.sum_of_n(), 330_000);
    assert_checks_pass(&fixture.database);
}

#[test]
fn a_key_repeated_across_runs_is_refused_with_both_rows_and_leaves_no_file() {
    let fixture = under_one_megabyte(Vec::new());
    let error = fixture
        .table
        .replace(&[], input(30_000, 0).chain([batch([scrambled(77)], 0)]))
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.duplicate_rows()),
        (ErrorKind::DuplicateKey, Some((77, 30_000)))
    );
    assert!(
        error.to_string().contains(&scrambled(77).to_string()),
        "{error}"
    );
    let left = std::fs::read_dir(fixture.state().location()).map_or(0, Iterator::count);
    assert_eq!((left, fixture.table.row_count().unwrap()), (0, 0));
}

#[test]
fn input_in_order_is_written_as_it_comes() {
    let fixture = under_one_megabyte(Vec::new());
    let in_order = (0..40).map(|part| batch(part * 1000..(part + 1) * 1000, 1));
    assert_eq!(
        fixture.table.replace(&[], in_order).unwrap().rows_added,
        40_000
    );
    // Only the keys are spilled, at eight bytes each.
    assert!(fixture.metric("fuse_storage_bytes_spilled") < 40_000 * 9);
    assert_eq!(fixture.upsert([39_999], 1).rows_replaced, 1);
}

#[test]
fn input_whose_order_breaks_late_is_sorted_whole() {
    for has_primary_key in [true, false] {
        let options = Options::default().with_memory_limit(1 << 20);
        let fixture = Fixture::with_options(ColumnType::Int64, options, |table| {
            table.row_per_block = Some(3000);
            table.cluster_by = vec![ClusterTerm::Column("id".into())];
            table.primary_key.retain(|_| has_primary_key);
        });
        let evens = || (0..20).map(|part| batch((part * 2000..(part + 1) * 2000).step_by(2), 1));
        if has_primary_key {
            let error = fixture
                .table
                .insert(evens().chain([batch([10], 1)]))
                .unwrap_err();
            assert_eq!(error.duplicate_rows(), Some((5, 20_000)));
        }
        let report = fixture
            .table
            .insert(evens().chain([batch([11], 1)]))
            .unwrap();
        assert_eq!((report.rows_added, fixture.sum_of_n()), (20_001, 20_001));
        let state = fixture.state();
        assert_eq!(
            (
                state.info().blocks,
                state.clustering().unwrap().average_overlaps
            ),
            (7, 0.0)
        );
        assert_eq!(std::fs::read_dir(state.location()).unwrap().count(), 7);
    }
}
