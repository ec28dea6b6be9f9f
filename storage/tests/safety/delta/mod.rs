//! The Delta log says what the table does, or did, whatever happens to its writers.

pub mod machine;
mod names;
pub mod replay;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use upfuse_storage::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use upfuse_storage::maintain::CheckFinding;
use upfuse_storage::transaction::{Alteration, At, Transaction};
use upfuse_storage::{
    Cancel, ColumnDefinition, ColumnType, Database, Result, Strategy, TableDefinition,
    WriteSettings,
};

use self::machine::Machine;
use self::replay::Log;
use crate::support::{self, Rows, counter, read, rows, upsert};

const T: &str = "t";
const FAILURES: &str = "fuse_delta_failures_total";

fn publish(to: &str) -> Alteration {
    Alteration::SetOptions {
        row_per_block: None,
        options: [("publish".into(), to.into())].into(),
    }
}

fn commit(database: &Database, change: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
    let transaction = database.begin()?;
    change(&transaction)?;
    transaction.commit().map(drop)
}

fn alter(database: &Database, change: &Alteration) -> Result<()> {
    commit(database, |t| t.alter_table(&T.into(), change))
}

fn vacuum(database: &Database) -> Result<()> {
    database.remove_history(Duration::ZERO).map(drop)
}

/// A published table of `keys` rows, four in a block, at version 0.
fn published(keys: i64) -> Machine {
    let machine = Machine::new();
    let database = machine.open();
    support::create(&database, T, 4);
    upsert(&database, T, &rows(0..keys, 0)).unwrap();
    alter(&database, &publish("delta")).unwrap();
    machine.disk().sync_all();
    machine
}

fn log(machine: &Machine) -> Log {
    Log::on(&machine.disk())
}

fn check_log(database: &Database) -> CheckFinding {
    let table = database.begin().unwrap().table(&T.into()).unwrap();
    let finding = table.check(&Cancel::default()).unwrap().pop().unwrap();
    assert_eq!(finding.check, "Delta log");
    finding
}

#[track_caller]
fn assert_current(machine: &Machine, database: &Database) {
    let logged = log(machine).rows();
    assert_eq!(logged, Some(read(database, T).unwrap()));
}

#[test]
fn the_log_follows_random_statements_and_keeps_each_version() {
    for seed in upfuse_storage::testing::seeds(0..3) {
        println!("seed {seed}");
        let (machine, mut random) = (published(60), Rng::with_seed(seed));
        let databases = [machine.open(), machine.open()];
        let mut seen = Vec::new();
        for step in 0..60 {
            let (database, name) = (&databases[random.usize(..2)], &T.into());
            let mut settings = WriteSettings::default();
            settings.strategy = [Strategy::Mask, Strategy::Rewrite][random.usize(..2)];
            let keys = [0; 6].map(|_| random.i64(0..200));
            match random.u8(..30) {
                0 => commit(database, |t| t.truncate_table(name)),
                1 => commit(database, |t| t.compact(name, &Cancel::default()).map(drop)),
                2 => commit(database, |t| {
                    let past = random.choice(t.history(name)?).unwrap();
                    t.flashback(name, &At::Snapshot(past.info().id))
                }),
                3 => vacuum(database),
                4 => alter(database, &publish("")).and_then(|()| {
                    assert_eq!(log(&machine).names(), [""; 0]);
                    alter(database, &publish("delta"))
                }),
                5 => commit(database, |t| {
                    t.alter_table(name, &publish(""))?;
                    support::replace(t, T, &settings, &rows(0..210, step))?;
                    t.alter_table(name, &publish("delta"))
                }),
                _ => commit(database, |t| {
                    support::replace(t, T, &settings, &rows(keys, step)).map(drop)
                }),
            }
            .unwrap();
            let (log, stored) = (log(&machine), read(database, T).unwrap());
            assert_eq!(log.rows().as_ref(), Some(&stored), "seed {seed}");
            assert!(check_log(database).ok, "seed {seed}");
            seen.push((log.versions().pop().unwrap(), stored));
        }
        let (log, versions) = (log(&machine), log(&machine).versions());
        for (version, rows) in seen.iter().filter(|(at, _)| versions.contains(at)) {
            assert_eq!(log.rows_at(*version), *rows, "seed {seed}");
        }
        assert_eq!(databases.map(|each| counter(&each, FAILURES)), [0, 0]);
    }
}

/// Runs `work` once for each of its calls to the disk, with the power failing just there.
fn crash_everywhere(start: &Machine, states: &[Option<Rows>], work: fn(&Database) -> Result<()>) {
    let mut lagged = false;
    for fatal in 0.. {
        let (machine, calls) = (start.fork(), Arc::new(AtomicUsize::new(0)));
        let counted = calls.clone();
        let _ = work(&machine.open_with(move |_| counted.fetch_add(1, Relaxed) < fatal));
        for seed in 0..4 {
            let machine = machine.fork();
            // The first round is a kill, which leaves the disk its cache.
            if seed > 0 {
                let mut random = Rng::with_seed(fatal as u64 * 4 + seed);
                machine.disk().lose_power(&mut random);
            }
            let logged = log(&machine).rows();
            let stored = Some(read(&machine.open(), T).unwrap());
            let age = |state| states.iter().position(|other| other == state).unwrap();
            assert!(age(&logged) <= age(&stored), "call {fatal}");
            lagged |= logged != stored;
            assert_eq!(log(&machine).rows(), stored, "call {fatal}");
        }
        if calls.load(Relaxed) <= fatal {
            break;
        }
    }
    assert!(lagged);
}

#[test]
fn after_a_crash_the_log_is_whole_and_the_next_open_catches_up() {
    let states = [0, 1, 2, 3].map(|n| Some(rows(0..8, 0).into_iter().chain([(1, n)]).collect()));
    crash_everywhere(&published(8), &states, |database| {
        upsert(database, T, &rows([1], 1))?;
        upsert(database, T, &rows([1], 2))?;
        vacuum(database)?;
        upsert(database, T, &rows([1], 3)).map(drop)
    });
}

#[test]
fn a_crash_while_publishing_begins_leaves_no_log_or_a_whole_one() {
    let machine = published(8);
    alter(&machine.open(), &publish("")).unwrap();
    alter(
        &machine.open_with(|path| !path.contains("_delta_log")),
        &publish("delta"),
    )
    .unwrap();
    machine.disk().sync_all();
    let states = [None, Some(rows(0..8, 0)), Some(rows(0..8, 1))];
    crash_everywhere(&machine, &states, |database| {
        upsert(database, T, &rows(0..8, 1)).map(drop)
    });
}

#[test]
fn a_writer_that_is_overtaken_at_any_call_leaves_the_log_in_order() {
    let start = published(8);
    for vacuums in [false, true] {
        for moment in 0.. {
            let (machine, calls) = (start.fork(), Arc::new(AtomicUsize::new(0)));
            let (other, counted, shared) = (machine.open(), calls.clone(), machine.clone());
            let slow = machine.open_with(move |_| {
                if counted.fetch_add(1, Relaxed) == moment {
                    for key in [2, 5] {
                        upsert(&other, T, &rows([key], 2)).unwrap();
                        assert_current(&shared, &other);
                    }
                    if vacuums {
                        vacuum(&other).unwrap();
                    }
                }
                true
            });
            let written = upsert(&slow, T, &rows([1], 1));
            let is_last = calls.load(Relaxed) <= moment;
            assert!(written.is_ok() || vacuums, "{written:?}");
            assert_current(&machine, &machine.open());
            if is_last {
                break;
            }
            assert!(vacuums || log(&machine).versions() == [0, 1, 2, 3]);
        }
    }
}

#[test]
fn a_writer_catches_up_for_a_dead_one_whatever_table_it_writes() {
    let machine = published(8);
    let survivor = machine.open();
    assert_current(&machine, &survivor);
    let dying = machine.open_with(|path| !path.ends_with("1.json"));
    upsert(&dying, T, &rows([1], 1)).unwrap();
    assert_eq!(log(&machine).versions(), [0]);
    support::create(&survivor, "other", 4);
    assert_current(&machine, &survivor);
}

#[test]
fn an_entry_lost_with_the_power_comes_back_though_other_commits_followed() {
    let start = published(8);
    upsert(&start.open(), T, &rows([1], 1)).unwrap();
    support::create(&start.open(), "other", 4);
    let lagged = (0..8).filter(|&seed| {
        let machine = start.fork();
        machine.disk().lose_power(&mut Rng::with_seed(seed));
        let versions = log(&machine).versions();
        assert_eq!(read(&machine.open(), T).ok(), log(&machine).rows());
        versions == [0]
    });
    assert!(lagged.count() > 0);
}

#[test]
fn a_table_that_a_mirror_owns_can_be_published_and_stays_so_when_redefined() {
    let machine = published(8);
    let database = machine.open();
    alter(&database, &publish("")).unwrap();
    commit(&database, |t| t.set_owner("default", Some("a mirror"))).unwrap();
    alter(&database, &publish("delta")).unwrap();
    commit(&database, |t| {
        t.act_as_owner();
        t.alter_table(&T.into(), &Alteration::Redefine(support::definition(T, 4)))?;
        support::replace(t, T, &WriteSettings::default(), &rows([1], 1)).map(drop)
    })
    .unwrap();
    let log = log(&machine);
    assert_eq!(log.versions(), [2, 3]);
    let protocol = &log.entry(3)[1]["protocol"];
    assert_eq!(protocol["readerFeatures"][1], "columnMapping");
}

#[test]
fn a_log_that_cannot_be_written_fails_no_commit_and_keeps_its_files() {
    for lag in [3, 70] {
        let (machine, is_broken) = (published(8), Arc::new(AtomicBool::new(true)));
        let broken = is_broken.clone();
        let database =
            machine.open_with(move |path| !(broken.load(Relaxed) && path.contains("log/.")));
        for n in 1..=lag {
            upsert(&database, T, &rows(0..8, n)).unwrap();
        }
        assert_eq!(counter(&database, FAILURES), lag as u64);
        let cause = |database: &Database| {
            let table = database.begin().unwrap().table(&T.into()).unwrap();
            table.publish_error()
        };
        assert!(cause(&database).unwrap().contains("_delta_log"));
        let finding = check_log(&database);
        assert!(!finding.ok && finding.detail.contains(&format!("lacks version {lag}")));
        machine.clock.pass_hours(50);
        database.remove_history(Duration::from_secs(1)).unwrap();
        let unerased = vacuum(&database).unwrap_err().to_string();
        assert!(unerased.contains("Delta log cannot be"), "{unerased}");
        assert_eq!(log(&machine).rows(), Some(rows(0..8, 0)));

        is_broken.store(false, Relaxed);
        database
            .create_table("other", &support::definition(T, 4))
            .unwrap();
        assert_current(&machine, &database);
        assert_eq!(cause(&database), None);
        assert!(check_log(&database).ok);
        let expected = if lag == 3 {
            vec![0, 1, 2, 3]
        } else {
            vec![0, 70]
        };
        assert_eq!(log(&machine).versions(), expected);
    }
}

#[test]
fn vacuum_trims_the_log_with_the_history_and_removes_it_with_the_table() {
    let machine = published(8);
    let database = machine.open();
    for n in 1..=70 {
        upsert(&database, T, &rows([n % 8], n)).unwrap();
        machine.clock.pass_hours((n == 10).into());
    }
    assert_eq!(log(&machine).checkpoints(), [64]);
    database.remove_history(Duration::from_secs(60)).unwrap();
    let trimmed = log(&machine);
    assert_eq!(trimmed.checkpoints(), [10, 64]);
    assert_eq!(trimmed.versions(), Vec::from_iter(10..=70));
    for version in 10..=70 {
        assert_eq!(
            trimmed.rows_at(version)[&(version as i64 % 8)],
            version as i64
        );
    }
    database.drop_table(T).unwrap();
    vacuum(&database).unwrap();
    assert!(machine.disk().list("tables").is_empty());
}

#[test]
fn a_deleted_log_is_written_anew() {
    let machine = published(8);
    let database = machine.open();
    upsert(&database, T, &rows([1], 1)).unwrap();
    vacuum(&database).unwrap();
    let files: Vec<_> = machine.disk().files().cloned().collect();
    for path in files.iter().filter(|path| path.contains("_delta_log")) {
        machine.disk().delete(path);
    }
    upsert(&database, T, &rows([2], 2)).unwrap();
    assert_current(&machine, &database);
}

#[test]
fn an_entry_costs_what_the_change_does() {
    let (machine, segments) = (published(1100), Arc::new(AtomicUsize::new(0)));
    let counted = segments.clone();
    let database = machine.open_with(move |path| {
        counted.fetch_add(path.ends_with(".segment").into(), Relaxed);
        true
    });
    upsert(&database, T, &rows([7], 1)).unwrap();
    assert_eq!(segments.load(Relaxed), 1);
    let entry = log(&machine).entry(1);
    let kinds = entry
        .iter()
        .flat_map(|action| action.as_object().unwrap().keys());
    assert_eq!(
        Vec::from_iter(kinds),
        ["commitInfo", "remove", "add", "add"]
    );
}

#[test]
fn a_column_that_needs_a_rewrite_gets_it_for_rows_that_land_meanwhile() {
    let machine = published(8);
    let (database, other) = (machine.open(), machine.open());
    let column = ColumnDefinition::new("zero", ColumnType::Int64).not_null();
    let add = Alteration::AddColumn {
        column,
        position: None,
    };
    commit(&database, |transaction| {
        transaction.alter_table(&T.into(), &add)?;
        upsert(&other, T, &rows([1, 9], 1)).map(drop)
    })
    .unwrap();
    assert_current(&machine, &database);
    let entry = log(&machine).entry(2);
    let added = entry
        .iter()
        .filter_map(|action| action["add"]["stats"].as_str());
    let with_column = added.filter(|stats| stats.contains(r#""zero":0"#)).count();
    let blocks = support::state(&database, T).unwrap().info().blocks;
    assert_eq!((with_column, blocks), (3, 3));
}

#[test]
fn unsigned_keys_still_match_once_blocks_hold_them_as_decimals() {
    let database = Machine::new().open();
    let key = ColumnDefinition::new("id", ColumnType::UInt64);
    let definition = TableDefinition::new(vec![key]).with_primary_key(&["id"]);
    let table = database.create_table(T, &definition).unwrap();
    let batch = |keys: Range<u64>| {
        let keys: ArrayRef = Arc::new(UInt64Array::from_iter_values(keys.map(|key| !key)));
        [RecordBatch::try_from_iter([("id", keys)])]
    };
    table.insert(batch(0..9000)).unwrap();
    for (to, keys) in [("delta", 8990..9010), ("", 9000..9020)] {
        alter(&database, &publish(to)).unwrap();
        let report = table.replace(&["id"], batch(keys)).unwrap();
        assert_eq!((report.rows_added, report.rows_replaced), (10, 10));
        let state = support::state(&database, T).unwrap();
        let findings = state.check(&Cancel::default()).unwrap();
        assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
    }
}

#[test]
fn a_type_that_delta_lacks_is_refused_by_its_column() {
    let database = published(1).open();
    let column = ColumnDefinition::new("opens", ColumnType::Array(ColumnType::Time.into()));
    let add = Alteration::AddColumn {
        column,
        position: None,
    };
    let refusal = |change| alter(&database, change).unwrap_err().to_string();
    assert!(refusal(&add).starts_with("column opens cannot be"));
    alter(&database, &publish("")).unwrap();
    alter(&database, &add).unwrap();
    let (delta, iceberg) = (publish("delta"), publish("iceberg"));
    assert!(refusal(&delta).starts_with("column opens cannot be"));
    assert!(refusal(&iceberg).contains("'delta' or 'none'"));
}
