//! A stream keeps the history that it needs, and no more.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use upfuse_storage::scan::Action::{Delete, Insert};
use upfuse_storage::testing::Clock;
use upfuse_storage::transaction::{At, StreamStart};
use upfuse_storage::{Cancel, Database, ErrorKind, Options, Result};

use super::{consume, delete, follow, pending};
use crate::support::{ManualClock, create, files, read, rows, state, upsert};

const HOUR: Duration = Duration::from_secs(3600);

/// A table `t` of the ids up to 10, in blocks that have files, and an empty table `other`.
fn setup() -> (tempfile::TempDir, Arc<ManualClock>, Database) {
    let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let database = clock.open(folder.path());
    create(&database, "t", 100);
    create(&database, "other", 100);
    upsert(&database, "t", &rows(0..10, 0)).unwrap();
    (folder, clock, database)
}

fn blocks(database: &Database, table: &str) -> usize {
    let all = files(Path::new(&state(database, table).unwrap().location()));
    (all.iter()
        .filter(|it| it.extension().is_some_and(|it| it == "parquet")))
    .count()
}

/// A write with upkeep after it, which includes expiry.
fn touch(database: &Database) {
    let other = database.table("other").unwrap();
    let batch = crate::support::batch("other", &rows([0], 0));
    other
        .replace(&[], [Ok::<_, upfuse_storage::Error>(batch)])
        .unwrap();
}

#[test]
fn expiry_keeps_the_history_of_a_stream_until_it_is_consumed() -> Result<()> {
    let (folder, clock, database) = setup();
    follow(&database, "s", "t");
    clock.pass_hours(1);
    // Long enough for two searches for orphans.
    for day in 1..=18 {
        upsert(&database, "t", &rows(0..10, day))?;
        clock.pass_hours(24);
        touch(&database);
    }
    let database = clock.open(folder.path());
    assert_eq!(blocks(&database, "t"), 19);
    assert!(blocks(&database, "other") <= 3);
    let lag = database.begin()?.stream_lag(&"s".into())?;
    assert_eq!(lag.time.as_secs_f64().round(), 18.0 * 24.0 * 3600.0);
    assert!(lag.held_bytes > 17 * state(&database, "t")?.info().bytes && lag.commits >= 36);
    assert_eq!(consume(&database, "s").len(), 20);

    clock.pass_hours(26);
    touch(&database);
    assert_eq!(blocks(&database, "t"), 1);
    assert!(files(&folder.path().join("commits")).len() < 8);
    let lag = database.begin()?.stream_lag(&"s".into())?;
    assert_eq!(
        (lag.time, lag.commits, lag.held_bytes),
        (Duration::ZERO, 0, 0)
    );
    Ok(())
}

#[test]
fn a_stream_of_a_quiet_table_holds_nothing() -> Result<()> {
    let (folder, clock, database) = setup();
    upsert(&database, "t", &rows([3], 1))?;
    follow(&database, "s", "t");
    database.table("t")?.compact()?;
    for _ in 0..12 {
        touch(&database);
        clock.pass_hours(26);
    }
    assert_eq!(blocks(&database, "t"), 1);
    assert!(files(&folder.path().join("commits")).len() < 8);
    delete(&database, "t", [3]);
    assert_eq!(pending(&database, "s"), [(3, 1, Delete, false)]);
    Ok(())
}

#[test]
fn a_stream_is_not_created_on_history_that_vacuum_has_just_removed() -> Result<()> {
    let (folder, clock, database) = setup();
    let start = StreamStart::At(At::Snapshot(state(&database, "t")?.info().id));
    upsert(&database, "t", &rows(0..10, 1))?;
    let transaction = database.begin()?;
    transaction.create_stream(&"s".into(), &"t".into(), &start, None)?;
    clock.pass_hours(2);
    clock.open(folder.path()).remove_history(HOUR)?;
    assert_eq!(
        transaction.commit().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    Ok(())
}

/// Lets another process act in the middle of a call, whenever that asks for the time.
struct Interrupting {
    clock: Arc<ManualClock>,
    calls: AtomicUsize,
    action: Box<dyn Fn(usize) + Send + Sync>,
}

impl Clock for Interrupting {
    fn now_us(&self) -> i64 {
        (self.action)(self.calls.fetch_add(1, Relaxed));
        self.clock.now_us()
    }

    fn sleep(&self, _: Duration) {}
}

/// `action` is told how often it has been called before.
fn open_interrupted(
    folder: &Path,
    clock: &Arc<ManualClock>,
    action: impl Fn(usize) + Send + Sync + 'static,
) -> Database {
    let mut options = Options::default().with_inline_upkeep();
    options.clock = Some(Arc::new(Interrupting {
        clock: clock.clone(),
        calls: AtomicUsize::new(0),
        action: Box::new(action),
    }));
    Database::open_with(folder.to_str().unwrap(), options).unwrap()
}

#[test]
fn a_backup_never_shows_the_state_of_a_stream_as_its_table() -> Result<()> {
    let (folder, clock, database) = setup();
    let path = folder.path().join("copy");
    database.backup_into(&clock.open(&path), &Cancel::default())?;
    upsert(&database, "t", &rows(0..10, 1))?;
    follow(&database, "s", "t");
    upsert(&database, "t", &rows(0..10, 2))?;
    let reader = clock.open(&path);
    let look = move |_| assert_ne!(read(&reader, "t").unwrap(), rows(0..10, 1));
    database.backup_into(&open_interrupted(&path, &clock, look), &Cancel::default())?;
    assert_eq!(pending(&clock.open(&path), "s")[0], (0, 1, Delete, true));
    Ok(())
}

#[test]
fn a_vacuum_that_is_under_way_spares_a_stream_that_is_created_meanwhile() -> Result<()> {
    let mut outcomes = Vec::new();
    // Until the stream comes too late.
    while outcomes.last() != Some(&false) {
        let (folder, clock, database) = setup();
        let start = StreamStart::At(At::Snapshot(state(&database, "t")?.info().id));
        upsert(&database, "t", &rows(0..10, 1))?;
        upsert(&database, "t", &rows(0..10, 2))?;
        clock.pass_hours(2);
        let moment = outcomes.len();
        let create = move |call| {
            if call == moment {
                _ = database.create_stream("s", "t", &start);
            }
        };
        open_interrupted(folder.path(), &clock, create).remove_history(HOUR)?;
        let database = clock.open(folder.path());
        let is_created = database.stream("s").is_ok();
        assert!(!is_created || pending(&database, "s").len() == 20);
        outcomes.push(is_created);
    }
    assert!(outcomes.len() > 3, "{outcomes:?}");
    Ok(())
}

#[test]
fn a_table_that_was_replaced_stays_for_its_stream() -> Result<()> {
    let (folder, clock, database) = setup();
    follow(&database, "s", "t");
    database.drop_table("t")?;
    clock.pass_hours(48);
    database.remove_history(HOUR)?;
    assert_eq!(
        database.stream("s")?.read().unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert!(database.begin()?.stream_lag(&"s".into())?.fault.is_some());
    create(&database, "t", 100);
    upsert(&database, "t", &rows(1..11, 0))?;

    let copy = clock.open(&folder.path().join("copy"));
    database.backup_into(&copy, &Cancel::default())?;
    for database in [database, copy] {
        assert_eq!(
            consume(&database, "s"),
            [(0, 0, Delete, false), (10, 0, Insert, false)]
        );
        database.remove_history(Duration::ZERO)?;
        assert_eq!(
            std::fs::read_dir(Path::new(database.location()).join("tables"))
                .unwrap()
                .count(),
            1
        );
    }
    Ok(())
}

#[test]
fn erasure_fails_until_the_stream_has_given_the_delete() -> Result<()> {
    let (folder, clock, database) = setup();
    follow(&database, "s", "t");
    let holder = state(&database, "t")?.blocks()?.remove(0).name;
    delete(&database, "t", [7]);
    let copy = clock.open(&folder.path().join("copy"));
    database.backup_into(&copy, &Cancel::default())?;
    for database in [database, copy] {
        let holder = Path::new(database.location()).join(&holder);
        let error = database.remove_history(Duration::ZERO).unwrap_err();
        assert!(
            error.to_string().contains("stream s has yet to give"),
            "{error}"
        );
        assert!(holder.exists());
        assert_eq!(consume(&database, "s"), [(7, 0, Delete, false)]);
        database.remove_history(Duration::ZERO)?;
        assert!(!holder.exists());
        upsert(&database, "t", &rows([7], 1))?;
        assert_eq!(pending(&database, "s"), [(7, 1, Insert, false)]);
    }
    Ok(())
}

#[test]
fn a_check_finds_damage_in_what_only_a_stream_needs() -> Result<()> {
    let (folder, clock, database) = setup();
    follow(&database, "s", "t");
    let old = state(&database, "t")?.blocks()?.remove(0).name;
    upsert(&database, "t", &rows(0..10, 1))?;
    let is_sound = || {
        let transaction = clock.open(folder.path()).begin()?;
        Ok::<_, upfuse_storage::Error>(
            transaction.check_streams(&"t".into(), &Cancel::default())?[0].ok,
        )
    };
    assert!(is_sound()?);
    std::fs::remove_file(folder.path().join(old)).unwrap();
    assert!(!is_sound()?);
    Ok(())
}
