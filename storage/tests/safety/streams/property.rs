//! Random histories, in which every change is compared with the difference of two scans.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use upfuse_storage::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use upfuse_storage::arrow::datatypes::{Int64Type, UInt64Type};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::{ScanColumn, ScanRequest};
use upfuse_storage::testing::seeds;
use upfuse_storage::transaction::{At, StreamStart, TableState, Transaction};
use upfuse_storage::{Cancel, Database, ErrorKind, Options, Strategy, TableName, WriteSettings};

use super::{deleting, expected, listed};
use crate::support::{ManualClock, definition, state, write};

/// The second has no key, and many equal rows.
const TABLES: [&str; 2] = ["keyed", "bag"];
const IDS: i64 = 120;

fn batches(state: &TableState, columns: Vec<ScanColumn>) -> Vec<RecordBatch> {
    let request = ScanRequest {
        columns,
        ..ScanRequest::default()
    };
    let plan = state.plan_scan(&request).unwrap();
    let parts = (0..plan.parts()).flat_map(|part| plan.read(part).unwrap());
    parts.map(Result::unwrap).collect()
}

fn rows_of(state: &TableState) -> Vec<(i64, i64)> {
    let mut rows = Vec::new();
    for batch in batches(state, vec![ScanColumn::Column(0), ScanColumn::Column(1)]) {
        let [ids, numbers] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>().values());
        rows.extend(ids.iter().copied().zip(numbers.iter().copied()));
    }
    rows
}

struct World {
    random: Rng,
    clock: Arc<ManualClock>,
    database: Database,
    /// For each stream, its table and the rows that its consumer has seen.
    seen: [(&'static str, Vec<(i64, i64)>); 4],
}

fn open(folder: &Path, clock: &Arc<ManualClock>, seed: u64) -> Database {
    let mut options = Options::default();
    options.seed = Some(seed);
    options.clock = Some(clock.clone());
    Database::open_with(folder.to_str().unwrap(), options).unwrap()
}

impl World {
    fn change(&mut self, transaction: &Transaction, table: &str) {
        let (random, name, cancel) = (&mut self.random, TableName::from(table), Cancel::default());
        let mut settings = WriteSettings::default();
        settings.strategy = [Strategy::Auto, Strategy::Mask, Strategy::Rewrite][random.usize(..3)];
        let count = [1, 1, 2, 5, 90][random.usize(..5)];
        let mut ids = random.choose_multiple(0..IDS, count);
        let mode = match table {
            "keyed" => WriteMode::Replace { keys: Vec::new() },
            _ => {
                ids.iter_mut().for_each(|id| *id %= 7);
                WriteMode::Insert
            }
        };
        let change = match random.u8(..40) {
            0 => return transaction.truncate_table(&name).unwrap(),
            1..3 => {
                let id = random
                    .choice(transaction.history(&name).unwrap())
                    .unwrap()
                    .info()
                    .id;
                return transaction.flashback(&name, &At::Snapshot(id)).unwrap();
            }
            3..9 => {
                transaction.compact(&name, &cancel).unwrap();
                return;
            }
            9..18 if table == "keyed" => deleting(table, ids.into_iter().take(20)),
            9..22 if table == "bag" => {
                let found = batches(
                    &transaction.table(&name).unwrap(),
                    vec![ScanColumn::RowAddress],
                );
                let all = found
                    .iter()
                    .map(|it| it.column(0).as_primitive::<UInt64Type>());
                let all = all.flat_map(|it| it.values().iter().copied());
                Change {
                    remove: Some(random.choose_multiple(all, count).into()),
                    ..Change::default()
                }
            }
            _ => {
                let numbers = ids.iter().map(|_| random.i64(..3)).collect();
                let column = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
                let columns = [("n", column(numbers)), ("id", column(ids))];
                RecordBatch::try_from_iter(columns.into_iter().rev())
                    .unwrap()
                    .into()
            }
        };
        write(transaction, table, mode, &settings, change).unwrap();
    }

    fn check_two_snapshots(&mut self, table: &str, place: &str) {
        let history = self
            .database
            .begin()
            .unwrap()
            .history(&table.into())
            .unwrap();
        let newer = self.random.usize(..history.len().min(3));
        let (end, start) = (
            &history[newer],
            &history[self.random.usize(newer..history.len())],
        );
        let changes = end.changes_since(start, None).unwrap();
        let found = listed(changes.net(&Cancel::default()).unwrap().batches());
        assert!(found.len() as u64 <= changes.max_rows(), "{place}");
        assert_eq!(
            found,
            expected(&rows_of(start), &rows_of(end), table == "keyed"),
            "{place}"
        );
    }

    fn check_stream(&mut self, stream: usize, consumes: bool, place: &str) {
        let (table, seen) = &mut self.seen[stream];
        let now = rows_of(&state(&self.database, table).unwrap());
        let batch = self
            .database
            .stream(&*format!("s{stream}"))
            .unwrap()
            .read()
            .unwrap();
        let wanted = expected(seen, &now, *table == "keyed");
        assert_eq!(listed(batch.changes()), wanted, "{place}, stream {stream}");
        if consumes {
            batch.acknowledge().unwrap();
            *seen = now;
        }
    }
}

#[test]
fn changes_and_streams_equal_the_difference_of_two_scans() {
    for seed in seeds(0..3) {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let mut home = folder.path().join("first");
        let mut world = World {
            random: Rng::with_seed(seed),
            database: open(&home, &clock, seed),
            clock,
            seen: [0, 1, 0, 1].map(|table| (TABLES[table], Vec::new())),
        };
        for table in TABLES {
            let mut definition = definition(table, [6, 40, 100][seed as usize % 3]);
            definition.primary_key.retain(|_| table == "keyed");
            world.database.create_table(table, &definition).unwrap();
        }
        for (stream, (table, _)) in world.seen.iter().enumerate() {
            let start = [StreamStart::Now, StreamStart::Empty][stream / 2].clone();
            (world
                .database
                .create_stream(&*format!("s{stream}"), *table, &start))
            .unwrap();
        }
        for step in 0..100 {
            let (table, place) = (
                TABLES[world.random.usize(..2)],
                format!("seed {seed}, step {step}"),
            );
            let other_seed = seed << 16 | (step + 1) << 1;
            match world.random.u8(..40) {
                0 => world.clock.pass_hours(24 * 9),
                1..3 => world.clock.pass_hours(13),
                3..6 => {
                    let retain = Duration::from_secs(world.random.u64(..2) * 3600);
                    if let Err(error) = world.database.vacuum(&VacuumRequest::retaining(retain)) {
                        assert_eq!(error.kind(), ErrorKind::Invalid, "{place}: {error}");
                    }
                    world.database = open(&home, &world.clock, other_seed);
                }
                6..8 => {
                    let copy = open(&home.with_extension("copy"), &world.clock, other_seed + 1);
                    (world.database.backup_into(&copy, &Cancel::default())).expect(&place);
                    let original = std::mem::replace(&mut world.database, copy);
                    (0..4).for_each(|stream| world.check_stream(stream, false, &place));
                    match world.random.u8(..3) {
                        // The copy takes over, and gets a backup of its own.
                        0 => {
                            let restored = folder.path().join(step.to_string());
                            std::fs::rename(home.with_extension("copy"), &restored).unwrap();
                            home = restored;
                            world.database = open(&home, &world.clock, other_seed);
                        }
                        _ => world.database = original,
                    }
                }
                _ => {
                    let transaction = world.database.begin().unwrap();
                    for _ in 0..[1, 1, 1, 3][world.random.usize(..4)] {
                        world.change(&transaction, table);
                    }
                    transaction.commit().expect(&place);
                }
            }
            world.check_two_snapshots(table, &place);
            // Two of the streams lag far behind.
            let stream = world.random.usize(..4);
            let consumes = world.random.u8(..[2, 8][stream / 2]) == 0;
            world.check_stream(stream, consumes, &place);
        }
    }
}
