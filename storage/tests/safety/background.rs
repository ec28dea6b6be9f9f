//! Upkeep and expiry on background threads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use upfuse_storage::{Database, WriteSettings};

use crate::delta::machine::Machine;
use crate::support::{counter, create, read, replace, rows, state};

/// Two rows, which are too many to ride in a commit here.
fn write(database: &Database, key: i64) {
    let transaction = database.begin().unwrap();
    replace(
        &transaction,
        "t",
        &WriteSettings::default(),
        &rows([key, key + 1000], key),
    )
    .unwrap();
    transaction.commit().unwrap();
}

fn blocks(machine: &Machine) -> u64 {
    state(&machine.open(), "t").unwrap().info().blocks
}

fn wait_until(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn is_upkeep_thread() -> bool {
    std::thread::current().name() == Some("upfuse-upkeep")
}

/// Sixteen small blocks: one more makes a merge due.
fn machine() -> Machine {
    let machine = Machine::new();
    let database = machine.open();
    create(&database, "t", 900);
    (0..16).for_each(|key| write(&database, key));
    machine
}

#[test]
fn writes_go_on_during_upkeep_until_it_is_far_behind() {
    let machine = machine();
    let [is_stuck, may_go] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let database = machine.open_with_threads({
        let (is_stuck, may_go) = (is_stuck.clone(), may_go.clone());
        move |path| {
            if is_upkeep_thread() && path.ends_with(".parquet") {
                is_stuck.store(true, Relaxed);
                wait_until(|| may_go.load(Relaxed));
            }
            true
        }
    });
    write(&database, 16);
    wait_until(|| is_stuck.load(Relaxed));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (17..300).for_each(|key| write(&database, key)));
        wait_until(|| blocks(&machine) >= 17 + 256);
        std::thread::sleep(Duration::from_millis(100));
        assert_eq!((blocks(&machine), writer.is_finished()), (17 + 256, false));
        may_go.store(true, Relaxed);
    });
    // It catches up with no further write.
    wait_until(|| blocks(&machine) <= 16);
    assert_eq!(
        read(&database, "t").unwrap(),
        (0..300)
            .flat_map(|key| [(key, key), (key + 1000, key)])
            .collect()
    );
}

#[test]
fn dropping_the_database_finishes_upkeep_and_ends_its_threads() {
    let (machine, backend) = (machine(), Arc::new(()));
    machine.clock.pass_hours(26);
    let held = backend.clone();
    let database = machine.open_with_threads(move |_| Arc::strong_count(&held) > 0);
    write(&database, 16);
    drop(database);
    assert_eq!(
        Arc::strong_count(&backend),
        1,
        "a thread still has the store"
    );
    assert_eq!(blocks(&machine), 1);
    assert!(
        machine
            .open()
            .begin()
            .unwrap()
            .history(&"t".into())
            .unwrap()
            .len()
            <= 3
    );
}

#[test]
fn an_idle_process_expires_history_if_asked_to_and_a_reader_writes_nothing() {
    let machine = machine();
    machine.clock.pass_hours(26);
    let history = || {
        machine
            .open()
            .begin()
            .unwrap()
            .history(&"t".into())
            .unwrap()
            .len()
    };
    read(&machine.open_with_threads(|_| true), "t").unwrap();
    assert_eq!(history(), 17);
    let server = machine.open_with_threads(|_| true);
    server.start_upkeep();
    wait_until(|| counter(&server, "fuse_upkeep_vacuums_total") == 1);
    assert_eq!(history(), 1);

    crate::support::upsert(&machine.open(), "t", &rows([0], 1)).unwrap();
    machine.clock.pass_hours(26);
    wait_until(|| counter(&server, "fuse_upkeep_vacuums_total") == 2);
    assert_eq!(history(), 1);
}
