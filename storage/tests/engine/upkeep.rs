//! Upkeep keeps a table quick by itself, in bounded steps.

use upfuse_storage::{ColumnType, WriteSettings};

use crate::setup::{Fixture, assert_checks_pass};

fn with_blocks_of(rows: u32) -> Fixture {
    Fixture::new(ColumnType::Int64, |table| table.row_per_block = Some(rows))
}

#[test]
fn a_table_of_a_few_small_blocks_is_left_alone() {
    let fixture = with_blocks_of(500);
    for id in 0..16 {
        fixture.upsert([id], 1);
    }
    assert_eq!(fixture.state().info().blocks, 16);
    fixture.upsert([16], 1);
    assert_eq!((fixture.state().info().blocks, fixture.sum_of_n()), (1, 17));
    assert_eq!(fixture.metric("fuse_upkeep_merges"), 1);
    assert_eq!(fixture.metric("fuse_replace_into_row_number_write"), 0);
}

#[test]
fn upkeep_can_be_turned_off_and_catches_up_afterwards() {
    let mut fixture = with_blocks_of(1000);
    let mut settings = WriteSettings::default();
    settings.auto_upkeep = false;
    fixture.table = fixture.table.with_settings(settings);
    for id in 0..60 {
        fixture.upsert([id], 1);
    }
    assert_eq!(fixture.state().info().blocks, 60);
    fixture.reopen();
    fixture.upsert([60], 1);
    assert_eq!((fixture.state().info().blocks, fixture.sum_of_n()), (1, 61));
}

#[test]
fn scattered_updates_leave_masks_overlap_and_each_step_bounded() {
    let fixture = with_blocks_of(100);
    fixture.upsert(0..8000, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let mut written = 0;
    for _ in 0..120 {
        fixture.upsert(random.choose_multiple(0..8000, 80), 1);
        let before = std::mem::replace(&mut written, fixture.metric("fuse_upkeep_rows_written"));
        assert!(
            written - before <= 2000,
            "one statement rewrote {} rows",
            written - before
        );
        let (info, clustering) = (
            fixture.state().info(),
            fixture.state().clustering().unwrap(),
        );
        assert!(info.masked_rows < 3000 && info.blocks < 150, "{info:?}");
        assert!(clustering.average_depth < 24.0, "{clustering:?}");
    }
    assert!(fixture.metric("fuse_upkeep_folds") > 0);
    assert_eq!(fixture.sum_of_n(), 8000);
    assert_checks_pass(&fixture.database);
}

#[test]
fn segments_are_merged_once_there_are_many_small_ones() {
    let fixture = with_blocks_of(1);
    for first in (0..200).step_by(10) {
        fixture.upsert(first..first + 10, 1);
    }
    assert!(fixture.metric("fuse_upkeep_segment_merges") > 0);
    assert!(fixture.state().info().segments < 10);
    assert_eq!(fixture.sum_of_n(), 200);
}

#[test]
fn a_commit_stays_small_however_many_blocks_the_table_has() {
    let fixture = with_blocks_of(2);
    fixture.upsert(0..1200, 1);
    let report = fixture.upsert([700], 2);
    let commit = fixture.folder.path().join(fixture.state().info().location);
    assert!(
        report.bytes_written + commit.metadata().unwrap().len() < 6000,
        "{report:?}"
    );
}

#[test]
fn the_cache_stays_level_under_endless_small_commits() {
    let fixture = Fixture::new(ColumnType::Int64, |_| {});
    let cached_after = |commits| {
        for id in 0..commits {
            fixture.upsert([id % 10], id);
        }
        fixture.database.cache_bytes().0
    };
    let (early, late) = (cached_after(512), cached_after(768));
    assert!(late < early * 3 / 2, "{early} bytes became {late}");
}
