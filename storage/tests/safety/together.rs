//! Features that meet: erasure and an earlier VACUUM, retentions and a mirror, tombstones and a
//! statement that is redone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use upfuse_storage::arrow::array::{BooleanArray, UInt64Array};
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::transaction::{Redo, Rewound, TableState, Transaction};
use upfuse_storage::{Cancel, Database, ErrorKind, Result, TableName, WriteSettings};

use crate::delta::machine::Machine;
use crate::support::{self, Rows, batch, create, definition, read, rows, rows_of, upsert};

fn commit(database: &Database, change: impl FnOnce(&Transaction) -> Result<()>) {
    let transaction = database.begin().unwrap();
    transaction.act_as_owner();
    change(&transaction).unwrap();
    transaction.commit().unwrap();
}

fn erasure(table: Option<&str>) -> VacuumRequest {
    VacuumRequest {
        table: table.map(Into::into),
        ..VacuumRequest::retaining(Duration::ZERO)
    }
}

/// The tables' files that no state needs, however young.
fn unneeded(machine: &Machine) -> Vec<String> {
    machine.clock.pass_hours(1);
    let request = VacuumRequest {
        force: true,
        dry_run: true,
        ..erasure(None)
    };
    let files = machine.open().vacuum(&request).unwrap().files;
    let paths = files.into_iter().map(|(path, _)| path);
    paths.filter(|path| path.starts_with("tables/")).collect()
}

/// `t` has replaced blocks, segments and bases, and a dropped table had its name.
fn used_machine() -> Machine {
    let machine = Machine::new();
    let database = machine.open();
    create(&database, "t", 4);
    upsert(&database, "t", &rows(0..8, 0)).unwrap();
    database.drop_table("t").unwrap();
    create(&database, "t", 4);
    for value in 0..4 {
        machine.clock.pass_hours(1);
        upsert(&database, "t", &rows(0..40, value)).unwrap();
    }
    machine.disk().sync_all();
    machine
}

#[test]
fn an_erasure_finishes_one_that_was_cut_off_at_any_call() {
    let mut cut_after_commit = 0;
    for allowed in (0..).step_by(5) {
        let (machine, calls) = (used_machine(), AtomicUsize::new(0));
        let request = erasure((allowed % 2 == 0).then_some("t"));
        let dying = machine.open_with(move |_| calls.fetch_add(1, Relaxed) < allowed);
        if dying.vacuum(&request).is_ok() {
            break;
        }
        let history = machine.open().begin().unwrap().history(&"t".into());
        cut_after_commit += usize::from(history.unwrap().len() == 1);
        machine.open().vacuum(&request).unwrap();
        assert_eq!(unneeded(&machine), [""; 0], "{allowed}");
        assert_eq!(read(&machine.open(), "t").unwrap(), rows(0..40, 3));
    }
    assert!(cut_after_commit > 5, "{cut_after_commit}");
}

#[test]
fn erased_files_stay_away_after_a_loss_of_power() {
    let machine = used_machine();
    machine.open().vacuum(&erasure(None)).unwrap();
    let files = |machine: &Machine| -> Vec<_> {
        let disk = machine.disk();
        let kept = |path: &&String| !path.starts_with("floors/") && *path != "latest";
        disk.files().filter(kept).cloned().collect()
    };
    let before = files(&machine);
    machine.disk().lose_power(&mut fastrand::Rng::with_seed(0));
    assert_eq!(files(&machine), before);
}

#[test]
fn erasure_takes_forgotten_history_and_spares_a_table_that_is_being_created() {
    let machine = Machine::new();
    let (database, settings) = (machine.open(), WriteSettings::default());
    create(&database, "t", 4);
    upsert(&database, "t", &rows(0..8, 1)).unwrap();
    commit(&database, |it| {
        support::replace(it, "t", &settings, &rows(0..8, 2))?;
        it.forget_history(&"t".into())
    });
    let creating = machine.open().begin().unwrap();
    (creating.create_table(&"u".into(), &definition("u", 4))).unwrap();
    support::replace(&creating, "u", &settings, &rows(0..8, 3)).unwrap();
    database.vacuum(&erasure(None)).unwrap();
    creating.commit().unwrap();
    assert_eq!(read(&machine.open(), "u").unwrap(), rows(0..8, 3));
    database.vacuum(&erasure(None)).unwrap();
    assert_eq!(unneeded(&machine), [""; 0]);
}

/// The rows that `t` had at the last commit up to `time_us`.
fn as_of(database: &Database, time_us: i64) -> Result<Rows> {
    match database.rewind(|commit| Ok(commit.time_us() <= time_us))? {
        Rewound::Found { transaction, .. } => rows_of(&transaction.table(&"t".into())?),
        Rewound::BeforeHistory(_) => Ok(Rows::new()),
    }
}

fn keep_a_month(database: &Database) {
    let month = "30 days".parse().ok();
    commit(database, |it| it.set_database_retention("default", month));
}

#[test]
fn a_table_with_a_long_retention_is_read_in_the_past_while_others_expire() {
    let (machine, reads) = (Machine::new(), Arc::new(AtomicUsize::new(0)));
    let own = Arc::new(std::sync::OnceLock::<(Database, i64)>::new());
    let (seen, counted, is_busy) = (Arc::downgrade(&own), reads.clone(), AtomicBool::new(false));
    // The folder of tables is listed while the VACUUM holds its claim.
    let database = machine.open_with(move |path| {
        if let Some((database, time_us)) = seen.upgrade().as_ref().and_then(|it| it.get())
            && path == "tables"
            && !is_busy.swap(true, Relaxed)
        {
            assert_eq!(as_of(database, *time_us).unwrap(), rows([0], 1));
            counted.fetch_add(1, Relaxed);
        }
        true
    });
    keep_a_month(&database);
    create(&database, "t", 4);
    let mut brief = definition("brief", 4);
    brief.options.insert("retention".into(), "1 hour".into());
    database.create_table("brief", &brief).unwrap();
    upsert(&database, "t", &rows([0], 1)).unwrap();
    let time_us = database.known_commit().unwrap().time_us();
    machine.clock.pass_hours(1);
    upsert(&database, "t", &rows([0], 2)).unwrap();
    upsert(&database, "brief", &rows([0], 2)).unwrap();
    machine.clock.pass_hours(48);
    own.set((database.clone(), time_us)).unwrap();
    database.vacuum(&VacuumRequest::default()).unwrap();
    assert_eq!(reads.load(Relaxed), 1);
}

#[test]
fn a_table_that_a_mirror_retires_keeps_its_retention_and_is_erased_by_its_name() {
    let machine = Machine::new();
    let (database, retired) = (machine.open(), TableName::new("default/attic", "t"));
    keep_a_month(&database);
    create(&database, "t", 4);
    upsert(&database, "t", &rows(0..8, 1)).unwrap();
    let time_us = database.known_commit().unwrap().time_us();
    commit(&database, |it| {
        it.create_database(&retired.database)?;
        it.set_hidden(&retired.database, true)?;
        it.rename_table(&"t".into(), &retired)
    });
    create(&database, "t", 4);
    commit(&database, |it| it.drop_table(&retired));
    machine.clock.pass_hours(72);
    database.vacuum(&VacuumRequest::default()).unwrap();
    assert_eq!(as_of(&database, time_us).unwrap(), rows(0..8, 1));

    let request = VacuumRequest {
        force: true,
        ..erasure(Some("t"))
    };
    database.vacuum(&request).unwrap();
    assert!(!machine.disk().files().any(|it| it.ends_with(".parquet")));
}

/// A table `t` of keys 0 to 7, whose number is their version: 1.
fn versioned(machine: &Machine) -> Database {
    let (database, mut table) = (machine.open(), definition("t", 4));
    table.version_column = Some("n".into());
    database.create_table("t", &table).unwrap();
    upsert(&database, "t", &rows(0..8, 1)).unwrap();
    database
}

fn delete(database: &Database, key: i64, version: i64) {
    let change = Change {
        delete_when: Some(BooleanArray::from(vec![true])),
        ..batch("t", &rows([key], version)).into()
    };
    let (mode, settings) = (
        WriteMode::Replace { keys: Vec::new() },
        WriteSettings::default(),
    );
    commit(database, |it| {
        support::write(it, "t", mode, &settings, change).map(drop)
    });
}

/// What a MERGE of `source` makes of the rows of `table`.
fn merged(table: &TableState, source: &Rows) -> Result<Change> {
    let addresses = support::scan(table, ScanColumn::RowAddress, Some(source))?;
    let addresses = addresses.values().map(|at| *at as u64);
    Ok(Change {
        remove: Some(UInt64Array::from_iter_values(addresses)),
        ..batch("t", source).into()
    })
}

/// Runs that MERGE, lets `others` commit, and redoes it for the key that they changed.
fn overtaken_merge(
    database: &Database,
    source: &Rows,
    key: i64,
    others: impl FnOnce(),
) -> Result<Transaction> {
    let (transaction, name) = (database.begin()?, "t".into());
    let request = |change: &Change| {
        let updated = change.remove.as_ref().map_or(0, UInt64Array::len) as u64;
        WriteRequest {
            updated_rows: Arc::new(updated.into()),
            ..WriteRequest::default()
        }
    };
    let change = merged(&transaction.tracking(transaction.table(&name)?), source)?;
    transaction.write(&name, &request(&change), &mut [Ok(change)].into_iter())?;
    others();
    let redo = |redo: &Redo<'_>| {
        let change = merged(&redo.rows, &rows([key], source[&key]))?;
        redo.write(&request(&change), &[], &mut [Ok(change)].into_iter())
            .map(drop)
    };
    transaction.redo_difference(&name, redo)?;
    Ok(transaction)
}

#[test]
fn a_statement_that_is_redone_leaves_no_tombstone_beside_a_row() {
    let machine = Machine::new();
    let (database, other) = (versioned(&machine), machine.open());
    let merge = overtaken_merge(&database, &rows(0..8, 10), 5, || delete(&other, 5, 3));
    match merge.and_then(|it| it.commit()) {
        Ok(_) => assert_eq!(read(&other, "t").unwrap(), rows(0..8, 10)),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict),
    }
    let state = support::state(&other, "t").unwrap();
    assert_eq!(state.row_count() + state.tombstone_count(), 8);
    let findings = state.check(&Cancel::default()).unwrap();
    assert!(findings.iter().all(|it| it.ok), "{findings:?}");
}

#[test]
fn a_statement_that_was_redone_does_not_bring_back_a_key_that_is_then_deleted() {
    let machine = Machine::new();
    let (database, other) = (versioned(&machine), machine.open());
    let overtake = || _ = upsert(&other, "t", &rows([5], 2)).unwrap();
    let merge = overtaken_merge(&database, &rows(0..10, 10), 5, overtake).unwrap();
    delete(&other, 9, 20);
    assert_eq!(merge.commit().unwrap_err().kind(), ErrorKind::Conflict);
    assert!(!read(&other, "t").unwrap().contains_key(&9));
}
