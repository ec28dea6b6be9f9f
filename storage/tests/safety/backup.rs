//! A backup is one state of the database, whatever happens to either side meanwhile.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use upfuse_storage::maintain::VacuumRequest;
use upfuse_storage::transaction::Alteration;
use upfuse_storage::{BackupReport, Cancel, Database, ErrorKind, Result, WriteSettings};

use crate::delta::machine::Machine;
use crate::delta::replay::Log;
use crate::support::{Rows, create, files, open, read, replace, rows, state, upsert};

fn back_up(from: &Database, to: &Database) -> Result<BackupReport> {
    from.backup_into(to, &Cancel::default())
}

fn assert_sound(database: &Database) {
    for name in database.table_names().unwrap() {
        let findings = state(database, &name.table)
            .unwrap()
            .check(&Cancel::default());
        assert!(findings.unwrap().iter().all(|finding| finding.ok));
    }
}

/// A published table `t` of 20 blocks in a segment, some of them masked.
fn source() -> Machine {
    let machine = Machine::new();
    let database = machine.open();
    create(&database, "t", 4);
    upsert(&database, "t", &rows(0..80, 0)).unwrap();
    upsert(&database, "t", &rows([1, 9], 1)).unwrap();
    let publish = Alteration::SetOptions {
        row_per_block: None,
        options: [("publish".into(), "delta".into())].into(),
    };
    let transaction = database.begin().unwrap();
    transaction.alter_table(&"t".into(), &publish).unwrap();
    transaction.set_property("position", Some("7")).unwrap();
    transaction.commit().unwrap();
    machine
}

#[test]
fn a_second_run_copies_only_new_files_and_the_copy_is_a_database() {
    let source = source();
    let copy = source.another();
    let database = source.open();
    let first = back_up(&database, &copy.open()).unwrap();
    assert!(first.files_copied > 20, "{first:?}");
    assert_eq!(back_up(&database, &copy.open()).unwrap().files_copied, 0);
    upsert(&database, "t", &rows([2], 2)).unwrap();
    assert_eq!(back_up(&database, &copy.open()).unwrap().files_copied, 2);

    let (restored, mut expected) = (source.another(), read(&database, "t").unwrap());
    back_up(&copy.open(), &restored.open()).unwrap();
    for machine in [copy, restored] {
        let database = machine.open();
        assert_eq!(Log::on(&machine.disk()).rows().as_ref(), Some(&expected));
        assert_eq!(database.begin().unwrap().property("position").unwrap(), "7");
        upsert(&database, "t", &rows([3], 3)).unwrap();
        let before = expected.insert(3, 3).unwrap();
        assert_eq!(read(&database, "t").unwrap(), expected);
        assert_eq!(Log::on(&machine.disk()).rows().as_ref(), Some(&expected));
        assert_sound(&database);
        expected.insert(3, before);
    }
}

#[test]
fn the_copy_loses_what_the_database_has_dropped() {
    let source = source();
    let copy = source.another();
    let database = source.open();
    back_up(&database, &copy.open()).unwrap();
    database.drop_table("t").unwrap();
    create(&database, "u", 4);
    back_up(&database, &copy.open()).unwrap();
    assert_eq!(copy.open().table_names().unwrap(), ["u".into()]);
    assert!(!copy.disk().files().any(|file| file.starts_with("tables")));
}

#[test]
fn writes_and_a_vacuum_of_everything_elsewhere_leave_one_state() {
    for period in [9, 14, 23, 40] {
        let source = source();
        let copy = source.another();
        let other = source.open();
        create(&other, "u", 4);
        let (calls, value) = (AtomicUsize::new(1), AtomicI64::new(0));
        let disturb = move || {
            let value = value.fetch_add(1, Relaxed) + 10;
            let (transaction, change) = (other.begin().unwrap(), rows([value * 7 % 80], value));
            for table in ["t", "u"] {
                replace(&transaction, table, &WriteSettings::default(), &change).unwrap();
            }
            transaction.commit().unwrap();
            drop(transaction);
            other.remove_history(Duration::ZERO).unwrap();
        };
        let database = source.open_with(move |path| {
            let call = calls.fetch_add(path.starts_with("tables").into(), Relaxed);
            (path.starts_with("tables") && call % period == 0).then(&disturb);
            true
        });
        back_up(&database, &copy.open()).unwrap();
        let (mut t, u) = (
            read(&copy.open(), "t").unwrap(),
            read(&copy.open(), "u").unwrap(),
        );
        assert_eq!(t.len(), 80);
        t.retain(|_, value| *value >= 10);
        assert_eq!(t, u);
        assert!(period > 20 || !u.is_empty(), "nothing overtook the backup");
        assert_sound(&copy.open());
    }
}

#[test]
fn a_loss_of_power_at_any_call_leaves_the_earlier_state_or_the_new_one() {
    let (source, random) = (source(), &mut Rng::with_seed(1));
    let (database, earlier) = (source.open(), source.another());
    let mut states: [Option<Rows>; 2] = [None, read(&database, "t").ok()];
    for _ in 0..2 {
        for allowed in 0.. {
            let (copy, calls) = (earlier.fork(), AtomicUsize::new(0));
            let dying = copy.open_with(move |_| calls.fetch_add(1, Relaxed) < allowed);
            let is_done = back_up(&database, &dying).is_ok();
            copy.disk().lose_power(random);
            let shown = match read(&copy.open(), "t") {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                shown => Some(shown.unwrap()),
            };
            assert!(states[usize::from(is_done)..].contains(&shown), "{allowed}");
            back_up(&database, &copy.open()).unwrap();
            assert_eq!(read(&copy.open(), "t").ok(), states[1], "{allowed}");
            assert_eq!(Log::on(&copy.disk()).rows(), states[1], "{allowed}");
            if is_done {
                break;
            }
        }
        back_up(&database, &earlier.open()).unwrap();
        earlier.disk().sync_all();
        upsert(&database, "t", &rows(0..10, 5)).unwrap();
        states = [states[1].take(), read(&database, "t").ok()];
    }
}

#[test]
fn a_damaged_file_is_not_copied() {
    for kind in [".parquet", ".bin", ".segment"] {
        let source = source();
        let copy = source.another();
        let database = source.open();
        // What is in the cache must not hide it.
        read(&database, "t").unwrap();
        let is_kind = |file: &&String| file.ends_with(kind) && !file.contains("_delta_log");
        let path = source.disk().files().find(is_kind).cloned().unwrap();
        let mut bytes = source.disk().read(&path).unwrap().to_vec();
        *bytes.last_mut().unwrap() ^= 1;
        source.disk().write(&path, bytes.into());
        let error = back_up(&database, &copy.open()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Damaged && error.to_string().contains(&path),
            "{error}"
        );
        let error = back_up(&copy.open(), &source.another().open()).unwrap_err();
        assert!(error.to_string().contains("did not end"), "{error}");
    }
}

#[test]
fn a_destination_that_holds_anything_else_is_refused_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let place = |name: &str| folder.path().join(name);
    let database = |name: &str| {
        let database = open(&place(name));
        create(&database, "t", 4);
        upsert(&database, "t", &rows([0], 0)).unwrap();
        database
    };
    let (ours, theirs) = (database("ours"), database("theirs"));
    let refusal = |from: &Database, to: &Path| {
        let before = files(to);
        let error = back_up(from, &open(to)).unwrap_err();
        assert_eq!(
            (error.kind(), files(to)),
            (ErrorKind::Invalid, before),
            "{error}"
        );
        error.to_string()
    };
    std::fs::create_dir(place("home")).unwrap();
    std::fs::write(place("home/notes"), "mine").unwrap();
    assert!(refusal(&ours, &place("home")).contains("it holds notes"));
    assert!(refusal(&ours, &place("ours")).contains("not a backup"));
    assert!(refusal(&ours, &place("theirs")).contains("not a backup"));

    ours.backup(place("old").to_str().unwrap()).unwrap();
    upsert(&ours, "t", &rows([0], 1)).unwrap();
    ours.backup(place("new").to_str().unwrap()).unwrap();
    assert!(refusal(&theirs, &place("new")).contains("another database"));
    assert!(refusal(&open(&place("old")), &place("new")).contains("a later state"));
    upsert(&open(&place("new")), "t", &rows([0], 2)).unwrap();
    assert!(refusal(&ours, &place("new")).contains("written since"));
    // Expiry, as by a server on the copy, is no write.
    open(&place("old"))
        .vacuum(&VacuumRequest::retaining(Duration::from_micros(1)))
        .unwrap();
    ours.backup(place("old").to_str().unwrap()).unwrap();
    assert_eq!(read(&open(&place("old")), "t").unwrap(), rows([0], 1));
}

#[cfg(unix)]
#[test]
fn a_new_folder_is_closed_to_other_users_and_an_existing_one_is_left() {
    use std::os::unix::fs::PermissionsExt;
    let folder = TempDir::new().unwrap();
    let mode = |name: &str| {
        folder
            .path()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o750)).unwrap();
    let database = open(folder.path());
    create(&database, "t", 4);
    database
        .backup(folder.path().join("a/copy").to_str().unwrap())
        .unwrap();
    assert_eq!((mode(""), mode("a/copy")), (0o750, 0o700));
}
