//! Stored retentions, and what automatic expiry costs.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::transaction::{Alteration, At, Rewound, Transaction};
use upfuse_storage::{Cancel, Database, ErrorKind, Result, TableName, WriteSettings};

use crate::delta::machine::Machine;
use crate::delta::replay::Log;
use crate::support::{counter, create, definition, read, replace, rows, rows_of, upsert};

fn commit(database: &Database, change: impl FnOnce(&Transaction) -> Result<()>) {
    let transaction = database.begin().unwrap();
    change(&transaction).unwrap();
    transaction.commit().unwrap();
}

fn set(database: &Database, table: &str, option: &str, value: &str) {
    let change = Alteration::SetOptions {
        row_per_block: None,
        options: [(option.into(), value.into())].into(),
    };
    commit(database, |it| it.alter_table(&table.into(), &change));
}

/// A write of a new process, with its upkeep.
fn write(database: &Database, table: &str, value: i64) {
    let settings = WriteSettings::default();
    commit(database, |it| {
        replace(it, table, &settings, &rows([0], value)).map(drop)
    });
}

/// The one row of each retained state, newest first.
fn history(machine: &Machine, table: &str) -> Vec<i64> {
    let history = machine
        .open()
        .begin()
        .unwrap()
        .history(&table.into())
        .unwrap();
    let rows = history.iter().map(|state| rows_of(state).unwrap());
    rows.flat_map(|rows| rows.into_values()).collect()
}

/// The files that a plain VACUUM would still remove.
fn left_over(machine: &Machine) -> Vec<String> {
    let request = VacuumRequest {
        dry_run: true,
        ..VacuumRequest::default()
    };
    let files = machine.open().vacuum(&request).unwrap().files;
    files.into_iter().map(|(path, _)| path).collect()
}

#[test]
fn every_process_keeps_each_table_for_its_own_retention() {
    for is_automatic in [true, false] {
        let machine = Machine::new();
        let database = machine.open();
        ["month", "week", "day"]
            .iter()
            .for_each(|table| create(&database, table, 100));
        set(&database, "month", "retention", "30 days");
        set(&database, "day", "retention", "1 day");
        commit(&database, |it| {
            it.set_database_retention("default", "7 days".parse().ok())
        });
        for day in 0..40 {
            machine.clock.pass_hours(24);
            for table in ["month", "week", "day"] {
                match is_automatic {
                    true => write(&machine.open(), table, day),
                    false => drop(upsert(&database, table, &rows([0], day)).unwrap()),
                }
            }
        }
        machine.clock.pass_hours(2);
        match is_automatic {
            true => write(&machine.open(), "day", 40),
            false => drop(machine.open().vacuum(&VacuumRequest::default()).unwrap()),
        }
        let oldest = |table| history(&machine, table).pop().unwrap();
        assert_eq!(["month", "week", "day"].map(oldest), [9, 32, 38]);
        assert_eq!(left_over(&machine), [""; 0]);

        // A read of the whole database goes as far back as each table that it reads.
        let database = machine.open();
        let then_us =
            database.known_commit().unwrap().time_us() - 20 * 24 * crate::support::HOUR_US;
        let past = database.rewind(|commit| Ok(commit.time_us() <= then_us));
        let Rewound::Found { transaction, .. } = past.unwrap() else {
            panic!("the commits of twenty days ago are gone");
        };
        assert!(rows_of(&transaction.table(&"month".into()).unwrap()).unwrap()[&0] <= 19);
        assert_eq!(
            transaction.table(&"week".into()).unwrap_err().kind(),
            ErrorKind::Expired
        );
    }
}

#[test]
fn a_vacuum_that_retains_less_than_is_stored_needs_force() {
    let machine = Machine::new();
    let database = machine.open();
    ["t", "u"]
        .iter()
        .for_each(|table| create(&database, table, 100));
    set(&database, "t", "retention", "30 days");
    for value in 1..=3 {
        ["t", "u"]
            .iter()
            .for_each(|table| write(&database, table, value));
        machine.clock.pass_hours(10);
    }
    let mut request = VacuumRequest::retaining(Duration::from_secs(3600));
    let refusal = database.vacuum(&request).unwrap_err().to_string();
    assert!(
        refusal.contains("30 days") && refusal.contains("FORCE"),
        "{refusal}"
    );
    request.table = Some("u".into());
    database.vacuum(&request).unwrap();
    assert_eq!(
        (history(&machine, "t"), history(&machine, "u")),
        (vec![3, 2, 1], vec![3])
    );
    (request.table, request.force) = (None, true);
    database.vacuum(&request).unwrap();
    assert_eq!(history(&machine, "t"), [3]);
}

#[test]
fn flashback_leaves_the_retention_and_a_bad_one_is_refused() {
    let database = Machine::new().open();
    create(&database, "t", 100);
    let first = database
        .begin()
        .unwrap()
        .table(&"t".into())
        .unwrap()
        .info()
        .id;
    set(&database, "t", "retention", "30 days");
    commit(&database, |it| {
        it.flashback(&"t".into(), &At::Snapshot(first))
    });
    let retention = database.begin().unwrap().retention(&"t".into()).unwrap();
    assert_eq!(retention.to_string(), "30 days");
    let mut bad = definition("u", 100);
    bad.options.insert("retention".into(), "soon".into());
    assert_eq!(
        database.create_table("u", &bad).unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn what_is_dropped_can_come_back_for_as_long_as_its_retention() {
    let machine = Machine::new();
    let database = machine.open();
    let (inside, beside) = (TableName::new("kept", "t"), TableName::new("kept", "u"));
    commit(&database, |it| {
        it.create_database("kept")?;
        it.set_database_retention("kept", "7 days".parse().ok())?;
        [&inside, &beside, &"plain".into()]
            .iter()
            .try_for_each(|name| it.create_table(name, &definition("t", 100)))
    });
    let drop_all = |it: &Transaction| {
        it.drop_table(&beside)?;
        it.drop_database("kept")
    };
    commit(&database, drop_all);
    database.drop_table("plain").unwrap();
    let after_days = |days: i64| {
        machine.clock.pass_hours(24 * days);
        machine.open().vacuum(&VacuumRequest::default()).unwrap();
        database.begin().unwrap()
    };
    let transaction = after_days(6);
    assert!(transaction.undrop_table(&"plain".into()).is_err());
    transaction.undrop_database("kept").unwrap();
    transaction.undrop_table(&beside).unwrap();
    transaction.table(&inside).unwrap();
    let transaction = after_days(2);
    assert!(transaction.undrop_database("kept").is_err());
    assert_eq!(transaction.database_retention("kept"), None);
}

#[test]
fn a_retention_that_is_raised_during_a_vacuum_holds() {
    let machine = Machine::new();
    let other = machine.open();
    create(&other, "t", 100);
    (1..=3).for_each(|value| write(&other, "t", value));
    machine.clock.pass_hours(48);
    let other = Mutex::new(Some(other));
    let vacuuming = machine.open_with(move |path| {
        if let Some(other) = other.lock().unwrap().take_if(|_| path.ends_with(".tmp")) {
            commit(&other, |it| {
                it.set_database_retention("default", "7 days".parse().ok())
            });
        }
        true
    });
    vacuuming.vacuum(&VacuumRequest::default()).unwrap();
    assert_eq!(history(&machine, "t"), [3, 2, 1]);
}

/// The calls of a write that expires ten commits, with `retained` later ones and as many tables.
fn calls_of_expiry(retained: i64) -> usize {
    let machine = Machine::new();
    let database = machine.open();
    create(&database, "t", 100);
    set(&database, "t", "publish", "delta");
    (0..10).for_each(|value| write(&database, "t", value));
    machine.clock.pass_hours(20);
    for value in 0..retained {
        write(&database, "t", value);
        create(&database, &format!("t{value}"), 100);
    }
    machine.clock.pass_hours(6);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let writer = machine.open_with(move |_| {
        counted.fetch_add(1, Relaxed);
        true
    });
    machine.listed();
    write(&writer, "t", -1);
    assert_eq!(counter(&writer, "fuse_upkeep_vacuums_total"), 1);
    // A listing costs more the more it finds.
    assert_eq!(
        machine
            .listed()
            .into_iter()
            .find(|it| it.starts_with("tables") || it == "commits"),
        None
    );
    assert_eq!(left_over(&machine), [""; 0]);
    calls.load(Relaxed)
}

#[test]
fn expiry_costs_what_it_deletes_and_not_what_it_keeps() {
    let (few, many) = (calls_of_expiry(12), calls_of_expiry(120));
    assert!(many < few + 20, "{few} calls became {many}");
}

#[test]
fn a_backlog_goes_in_steps_that_leave_no_file_and_a_readable_log() {
    let machine = Machine::new();
    let database = machine.open();
    create(&database, "t", 100);
    set(&database, "t", "publish", "delta");
    (0..300).for_each(|value| write(&database, "t", value));
    machine.clock.pass_hours(26);
    write(&database, "t", 300);
    assert!(history(&machine, "t").len() > 40);
    (301..304).for_each(|value| write(&database, "t", value));
    assert_eq!(history(&machine, "t"), [303, 302, 301, 300, 299]);
    assert_eq!(counter(&database, "fuse_upkeep_vacuums_total"), 2);
    assert_eq!(left_over(&machine), [""; 0]);
    let log = Log::on(&machine.disk());
    assert_eq!(
        (log.versions().len(), log.rows()),
        (5, Some(rows([0], 303)))
    );
    assert_eq!(log.rows_at(log.versions()[0]), rows([0], 299));
}

#[test]
fn orphans_are_searched_for_once_a_week_by_all_processes_together() {
    let machine = Machine::new();
    create(&machine.open(), "t", 100);
    let failed = machine.open().begin().unwrap();
    replace(&failed, "t", &WriteSettings::default(), &rows(1..50, 1)).unwrap();
    std::mem::forget(failed);
    let orphan = machine
        .disk()
        .files()
        .find(|it| it.ends_with(".parquet"))
        .cloned()
        .unwrap();
    for value in 0..20 * 4 {
        machine.clock.pass_hours(6);
        write(&machine.open(), "t", value);
    }
    assert_eq!(
        machine.listed().iter().filter(|it| *it == "tables").count(),
        2
    );
    assert!(!machine.disk().exists(&orphan));
    assert_eq!(read(&machine.open(), "t").unwrap(), rows([0], 79));
}

#[test]
fn a_cancelled_vacuum_says_whether_it_changed_anything() {
    let machine = Machine::new();
    create(&machine.open(), "t", 2);
    upsert(&machine.open(), "t", &rows(0..4, 0)).unwrap();
    (1..20).for_each(|value| write(&machine.open(), "t", value));
    let files = |machine: &Machine| machine.disk().files().cloned().collect::<Vec<_>>();
    let mut seen = [false; 2];
    for allowed in (0..).step_by(3) {
        let (fork, cancel, calls) = (machine.fork(), Cancel::default(), AtomicUsize::new(0));
        let request = VacuumRequest {
            cancel: cancel.clone(),
            ..VacuumRequest::retaining(Duration::ZERO)
        };
        let database = fork.open_with(move |_| {
            (calls.fetch_add(1, Relaxed) >= allowed).then(|| cancel.cancel());
            true
        });
        let Err(error) = database.vacuum(&request) else {
            break;
        };
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        let is_unchanged = files(&fork) == files(&machine);
        assert_eq!(
            error.to_string().contains("changed nothing"),
            is_unchanged,
            "{allowed}"
        );
        seen[usize::from(is_unchanged)] = true;
    }
    assert_eq!(seen, [true; 2]);
}
