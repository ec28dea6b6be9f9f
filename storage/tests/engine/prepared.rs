//! Writes that are prepared separately and committed together.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::testing::Clock;
use upfuse_storage::transaction::Alteration;
use upfuse_storage::*;

use crate::model::{Versioned, VersionedRow as Row};
use crate::setup::{Fixture, assert_checks_pass, assert_counters_add_up, batch};

fn change(rows: &[Row]) -> impl Iterator<Item = Result<Change>> {
    let column = |of: fn(&Row) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(of)));
    let columns = [
        ("id", column(|row| row.0) as _),
        ("n", column(|row| row.1) as _),
    ];
    std::iter::once(Ok(Change {
        delete_when: Some(BooleanArray::from_iter(rows.iter().map(|row| Some(row.2)))),
        ..RecordBatch::try_from_iter(columns).unwrap().into()
    }))
}

fn request() -> WriteRequest {
    WriteRequest {
        mode: WriteMode::Replace {
            keys: vec!["id".into()],
        },
        ..WriteRequest::default()
    }
}

/// In a database handle of its own, and through JSON, as another process would.
fn prepare(fixture: &Fixture, rows: &[Row]) -> PreparedWrite {
    let worker = Database::open(fixture.database.location())
        .unwrap()
        .begin()
        .unwrap();
    let write = worker.prepare_write(&"t".into(), &request(), &mut change(rows));
    PreparedWrite::from_json(&write.unwrap().to_json().unwrap(), "part").unwrap()
}

fn stored(fixture: &Fixture) -> Vec<(i64, i64)> {
    let mut rows = Vec::new();
    for batch in fixture.table.scan().unwrap() {
        let batch = batch.unwrap();
        let column = |position| batch.column(position).as_primitive::<Int64Type>().values();
        rows.extend(column(0).iter().copied().zip(column(1).iter().copied()));
    }
    rows.sort_unstable();
    rows
}

/// The model of REPLACE: gives the rows added, replaced and deleted.
fn apply(model: &mut Versioned, rows: &[Row], has_versions: bool) -> [u64; 3] {
    if !has_versions {
        // As if the stored rows had the lowest of versions.
        for (id, ..) in rows {
            model.0.entry(*id).and_modify(|stored| stored.0 = i64::MIN);
        }
    }
    let [added, replaced, deleted, _] = model.apply(rows);
    [added, replaced, deleted]
}

#[test]
fn prepared_writes_give_what_one_replace_would_whatever_lands_meanwhile() {
    for seed in upfuse_storage::testing::seeds(0..18) {
        println!("seed {seed}");
        let (mut random, has_versions) = (fastrand::Rng::with_seed(seed), seed % 3 == 0);
        let fixture = Fixture::new(ColumnType::Int64, |definition| {
            definition.row_per_block = Some(8);
            definition.columns[1].nullable = false;
            definition.version_column = has_versions.then(|| "n".into());
            if seed % 3 == 1 {
                definition.primary_key.clear();
                definition.cluster_by = vec![ClusterTerm::Column("n".into())];
            }
        });
        let rows = |random: &mut fastrand::Rng, count| -> Vec<Row> {
            let ids = random.choose_multiple(0..120, count).into_iter();
            ids.map(|id| (id, random.i64(0..5), random.u8(..5) == 0))
                .collect()
        };
        let mut model = Versioned::default();
        let interfere = |random: &mut fastrand::Rng, model: &mut _, count| {
            let (rows, transaction) = (rows(random, count), fixture.database.begin().unwrap());
            transaction
                .write(&"t".into(), &request(), &mut change(&rows))
                .unwrap();
            transaction.commit().unwrap();
            apply(model, &rows, has_versions);
        };
        interfere(&mut random, &mut model, 100);
        for _ in 0..3 {
            let mut input = rows(&mut random, 45);
            match random.bool() {
                true => input.sort_unstable(),
                false => random.shuffle(&mut input),
            }
            let mut writes = Vec::new();
            for part in input.chunks(15) {
                writes.push(prepare(&fixture, part));
                match random.u8(..8) {
                    0 | 1 => interfere(&mut random, &mut model, 6),
                    2 => fixture.table.compact().unwrap(),
                    _ => {}
                }
            }
            assert_eq!(
                stored(&fixture),
                Vec::from_iter(model.live()),
                "seed {seed}"
            );
            let committed = fixture.database.commit_prepared(&writes).unwrap();
            let report = &committed.tables[0].1;
            assert_counters_add_up(report);
            assert_eq!(
                [report.rows_added, report.rows_replaced, report.rows_deleted],
                apply(&mut model, &input, has_versions),
                "seed {seed}"
            );
            assert_eq!(
                stored(&fixture),
                Vec::from_iter(model.live()),
                "seed {seed}"
            );
        }
        assert_checks_pass(&fixture.database);
    }
}

#[test]
fn the_committer_does_not_probe_again_what_the_workers_have() {
    let mut fixture = Fixture::new(ColumnType::Int64, |_| {});
    fixture.upsert((0..60_000).map(|id| id * id), 0);
    let part = |from: i64| {
        let ids = (from..60_000).step_by(1000).map(|id| id * id);
        fixture.table.prepare_replace(&[], [batch(ids, 1)]).unwrap()
    };
    let writes = [part(0), part(1)];
    let key_bytes = fixture.state().blocks().unwrap()[0].bytes;
    fixture.reopen();
    let before = fixture.metric("fuse_storage_bytes_read");
    let committed = fixture.database.commit_prepared(&writes).unwrap();
    assert!(fixture.metric("fuse_storage_bytes_read") - before < key_bytes / 4);
    let report = &committed.tables[0].1;
    assert_eq!(
        (report.block_number_masked, report.row_number_masked),
        (1, 120)
    );
}

#[test]
fn a_write_given_twice_is_applied_once_even_by_racing_committers() {
    let fixture = Fixture::new(ColumnType::Int64, |_| {});
    let [first, second] = [1, 2].map(|id| prepare(&fixture, &[(id, 1, false)]));
    let twice = [first.clone(), first.clone()];
    let commit = || {
        let database = Database::open(fixture.database.location()).unwrap();
        database.commit_prepared(&twice).unwrap().repeated
    };
    let repeated: usize = std::thread::scope(|scope| {
        let racers = [(); 4].map(|()| scope.spawn(commit));
        racers.map(|racer| racer.join().unwrap()).iter().sum()
    });
    assert_eq!(repeated, 7);
    fixture.upsert([1], 9);
    let committed = fixture.database.commit_prepared(&[first, second]).unwrap();
    assert_eq!(committed.repeated, 1);
    assert_eq!(stored(&fixture), [(1, 9), (2, 1)]);
}

#[test]
fn what_cannot_be_committed_exactly_is_refused_and_changes_nothing() {
    let fixture = Fixture::new(ColumnType::Int64, |_| {});
    fixture.upsert([7], 0);
    let refused = |database: &Database, writes: &[&PreparedWrite], words: &str| {
        let writes: Vec<_> = writes.iter().copied().cloned().collect();
        let error = database.commit_prepared(&writes).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!(fixture.sum_of_n(), 0);
    };
    let (database, write) = (
        &fixture.database,
        prepare(&fixture, &[(1, 1, false), (7, 1, false)]),
    );
    let overlapping = prepare(&fixture, &[(2, 1, false), (7, 1, true)]);
    refused(
        database,
        &[&write, &overlapping],
        "both have the key (id) = (7)",
    );
    let other = Fixture::new(ColumnType::Int64, |_| {});
    refused(&other.database, &[&write], "another database");

    fixture.upsert([8], 0);
    fixture.upsert([9], 0);
    database.remove_history(Duration::ZERO).unwrap();
    refused(database, &[&write], "not known whether they were committed");

    let write = prepare(&fixture, &[(1, 1, false)]);
    let (transaction, column) = (
        database.begin().unwrap(),
        ColumnDefinition::new("m", ColumnType::Date),
    );
    let change = Alteration::AddColumn {
        column,
        position: None,
    };
    transaction.alter_table(&"t".into(), &change).unwrap();
    transaction.commit().unwrap();
    refused(database, &[&write], "was altered");
}

#[derive(Debug, Default)]
struct Hours(AtomicI64);

impl Clock for Hours {
    fn now_us(&self) -> i64 {
        (500_000 + self.0.load(Relaxed)) * 3_600_000_000
    }

    fn sleep(&self, _: Duration) {}
}

#[test]
fn vacuum_spares_a_prepared_write_for_a_day_and_then_it_is_refused() {
    let (clock, mut options) = (Arc::new(Hours::default()), Options::default());
    options.clock = Some(clock.clone());
    let fixture = Fixture::with_options(ColumnType::Int64, options, |_| {});
    let [early, late] = [1, 2].map(|id| {
        fixture
            .table
            .prepare_replace(&[], [batch(1000 * id..1000 * id + 500, 1)])
            .unwrap()
    });
    clock.0.store(23, Relaxed);
    fixture.database.remove_history(Duration::ZERO).unwrap();
    fixture.database.commit_prepared(&[early]).unwrap();
    clock.0.store(25, Relaxed);
    let error = fixture.database.commit_prepared(&[late]).unwrap_err();
    assert!(error.to_string().contains("more than a day"), "{error}");
    fixture.database.remove_history(Duration::ZERO).unwrap();
    assert_eq!(
        std::fs::read_dir(fixture.state().location())
            .unwrap()
            .count(),
        1
    );
    assert_eq!(fixture.sum_of_n(), 500);
}
