//! Keys that bounds cannot prune are found without decoding whole key columns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::Int64Array;
use upfuse_storage::scan::{Predicate, ScanColumn, ScanRequest};
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{ClusterTerm, ColumnDefinition, ColumnType};

use crate::setup::{Fixture, assert_checks_pass, batch, scan, scrambled};

/// Four blocks that each span all keys, since the table is clustered by something else.
fn unclustered(key_type: ColumnType) -> Fixture {
    let mut fixture = Fixture::new(key_type, |table| {
        table.cluster_by = vec![ClusterTerm::Column("n".into())]
    });
    for block in 0..4 {
        fixture.upsert(
            (0..30_000).map(|row| scrambled(block * 30_000 + row)),
            block,
        );
    }
    fixture.reopen();
    fixture
}

#[test]
fn the_index_rules_out_blocks_that_bounds_cannot() {
    for key_type in [ColumnType::Int64, ColumnType::String] {
        let fixture = unclustered(key_type);
        let report = fixture.upsert([scrambled(5)], 9);
        assert_eq!(report.block_number_after_pruning, 4);
        assert_eq!(
            (report.block_number_bloom_pruned, report.block_number_masked),
            (3, 1)
        );
        assert!(
            report.bytes_read < fixture.state().info().bytes / 3,
            "{report:?}"
        );
    }
}

#[test]
fn a_point_query_decodes_one_page() {
    let fixture = unclustered(ColumnType::Int64);
    let values = Arc::new(Int64Array::from(vec![scrambled(70_000), scrambled(-1)]));
    let request = ScanRequest {
        columns: vec![ScanColumn::Column(1)],
        predicate: Some(Predicate::In { column: 0, values }),
        keys: None,
    };
    let found = scan(&fixture.state(), &request);
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].column(0).as_ref(), &Int64Array::from(vec![2]));
    assert_eq!(fixture.metric("fuse_scan_blocks_read"), 1);
    assert!(fixture.metric("fuse_scan_rows_decoded") <= 4096);
}

#[test]
fn keys_that_share_a_fingerprint_are_told_apart_by_value() {
    let fixture = Fixture::new(ColumnType::Int64, |_| {});
    fixture.upsert((0..70_000).map(scrambled), 1);
    let report = fixture.upsert((70_000..140_000).map(scrambled), 1);
    // Among this many lookups some fingerprints collide, so keys were read.
    assert_eq!(
        (report.block_of_zero_row_deleted, report.rows_added),
        (1, 70_000)
    );
    assert_eq!(fixture.sum_of_n(), 140_000);
}

#[test]
fn ids_without_gaps_are_found_without_reading_their_block() {
    let mut fixture = Fixture::new(ColumnType::Int64, |_| {});
    fixture.upsert(0..50_000, 0);
    fixture.reopen();
    let report = fixture.upsert([7, 20_000, 49_999], 1);
    assert_eq!((report.rows_replaced, report.bytes_read), (3, 0));
    assert_eq!(
        (fixture.table.row_count().unwrap(), fixture.sum_of_n()),
        (50_000, 3)
    );
}

#[test]
fn an_index_on_a_narrower_type_is_not_trusted() {
    let fixture = Fixture::new(ColumnType::UInt32, |_| {});
    fixture.upsert(0..10_000, 0);
    let transaction = fixture.database.begin().unwrap();
    let widened = Alteration::ModifyColumn(ColumnDefinition::new("id", ColumnType::UInt64));
    transaction.alter_table(&"t".into(), &widened).unwrap();
    transaction.commit().unwrap();
    assert_eq!(fixture.upsert([5, 9_999, 1 << 40], 1).rows_replaced, 2);
}

#[test]
fn blocks_loaded_before_the_key_was_known_get_an_index() {
    let fixture = Fixture::new(ColumnType::Int64, |table| table.primary_key.clear());
    fixture
        .table
        .insert([batch((0..140_000).map(scrambled), 1)])
        .unwrap();
    assert_eq!(
        fixture.upsert([scrambled(-1)], 1).block_number_bloom_pruned,
        0
    );
    assert_eq!(fixture.metric("fuse_upkeep_reindexes"), 1);
    assert_eq!(
        fixture.upsert([scrambled(-2)], 1).block_number_bloom_pruned,
        1
    );
    assert_eq!(fixture.sum_of_n(), 140_002);
}

#[test]
#[ignore = "takes ten seconds in a debug build"]
fn a_million_composite_keys_go_in_at_once_and_one_more_reads_next_to_nothing() {
    let mut fixture = Fixture::new(ColumnType::Int64, |table| {
        table.primary_key = vec!["n".into(), "id".into()]
    });
    let input = |tenants: std::ops::Range<i64>| {
        tenants
            .rev()
            .map(|tenant| batch((0..1000).map(|row| row * 7), tenant))
    };
    fixture.table.replace(&[], input(0..1000)).unwrap();
    let report = fixture.table.replace(&[], input(500..1500)).unwrap();
    assert_eq!(
        (report.rows_replaced, report.rows_added),
        (500_000, 500_000)
    );
    fixture.reopen();
    let report = fixture.table.replace(&[], [batch([70], 20)]).unwrap();
    assert_eq!(
        (report.rows_replaced, report.block_number_after_pruning),
        (1, 1)
    );
    assert!(
        report.bytes_read + report.bytes_written < 100_000,
        "{report:?}"
    );
}

/// Zones without gaps, with small ones and with wide ones are each searched in their own way.
#[test]
fn upserts_find_the_keys_of_a_model_in_zones_of_any_density() {
    for seed in upfuse_storage::testing::seeds(0..4) {
        let mut random = fastrand::Rng::with_seed(seed);
        let key_type = [ColumnType::Int64, ColumnType::String][seed as usize % 2].clone();
        let mut fixture = Fixture::new(key_type, |_| {});
        let (mut model, mut id) = (BTreeMap::new(), random.i64(-20_000..20_000));
        for gap in [1, 3, 200, 5000] {
            for _ in 0..random.usize(4096..9000) {
                id += random.i64(1..=gap);
                model.insert(id, 0);
            }
        }
        fixture.upsert(model.keys().copied(), 0);
        for n in 1..5 {
            let (stored, every): (Vec<_>, _) = (model.keys().copied().collect(), random.u8(2..200));
            let near = stored
                .into_iter()
                .map(|id| (random.u8(..every), id + random.i64(-1..=1)))
                .filter_map(|(draw, id)| (draw == 0).then_some(id));
            let ids: BTreeSet<_> = near.collect();
            let replaced = ids
                .iter()
                .filter(|&&id| model.insert(id, n).is_some())
                .count();
            let report = fixture.upsert(ids, n);
            assert_eq!(report.rows_replaced, replaced as u64, "seed {seed}");
            assert_eq!(
                fixture.sum_of_n(),
                model.values().sum::<i64>(),
                "seed {seed}"
            );
            if n == 2 {
                fixture.reopen();
            }
        }
        assert_checks_pass(&fixture.database);
    }
}
