//! What VACUUM removes, and what it must leave.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use upfuse_storage::maintain::{VacuumReport, VacuumRequest};
use upfuse_storage::transaction::{At, Transaction};
use upfuse_storage::{Database, ErrorKind, WriteSettings};

use crate::support::{
    ManualClock, counter, create, files, read, replace, rows, rows_of, state, upsert,
};

struct Bench {
    folder: TempDir,
    clock: Arc<ManualClock>,
    database: Database,
}

impl Bench {
    /// Tables `t` and `u`, whose one row was 1, then 2, then 3, each for ten hours.
    fn new() -> Self {
        let (folder, clock) = (TempDir::new().unwrap(), ManualClock::new());
        let database = clock.open(folder.path());
        create(&database, "t", 100);
        create(&database, "u", 100);
        for value in 1..=3 {
            upsert(&database, "t", &rows([0], value)).unwrap();
            upsert(&database, "u", &rows([0], value)).unwrap();
            clock.pass_hours(10);
        }
        Self {
            folder,
            clock,
            database,
        }
    }

    fn elsewhere(&self) -> Database {
        self.clock.open(self.folder.path())
    }

    fn vacuum(&self, hours: u64) -> VacuumReport {
        self.database.vacuum(&retaining(hours)).unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        files(self.folder.path())
    }

    fn blocks(&self) -> usize {
        let is_block = |file: &&PathBuf| file.extension().is_some_and(|it| it == "parquet");
        self.files().iter().filter(is_block).count()
    }

    /// The row in each snapshot that is left, newest first, as another process reads it.
    fn history(&self, table: &str) -> Vec<i64> {
        let history = self.elsewhere().begin().unwrap().history(&table.into());
        let rows = history.unwrap().into_iter().map(|it| rows_of(&it).unwrap());
        rows.flat_map(|rows| rows.into_values()).collect()
    }

    fn prepared_elsewhere(&self, value: i64) -> Transaction {
        let transaction = self.elsewhere().begin().unwrap();
        replace(
            &transaction,
            "t",
            &WriteSettings::default(),
            &rows([0], value),
        )
        .unwrap();
        transaction
    }

    fn commit(&self, change: impl FnOnce(&Transaction) -> upfuse_storage::Result<()>) {
        let transaction = self.database.begin().unwrap();
        change(&transaction).unwrap();
        transaction.commit().unwrap();
    }

    fn snapshot(&self, back: usize) -> At {
        let history = self.database.begin().unwrap().history(&"t".into());
        At::Snapshot(history.unwrap()[back].info().id)
    }
}

fn retaining(hours: u64) -> VacuumRequest {
    VacuumRequest::retaining(Duration::from_secs(hours * 3600))
}

#[test]
fn every_state_that_was_current_within_retention_stays() {
    let bench = Bench::new();
    assert!(bench.vacuum(u64::from(u32::MAX)).files.is_empty());
    bench.database.vacuum(&VacuumRequest::default()).unwrap();
    assert_eq!((bench.history("t"), bench.blocks()), (vec![3, 2, 1], 6));
    bench.vacuum(11);
    assert_eq!((bench.history("t"), bench.blocks()), (vec![3, 2], 4));
    bench.vacuum(0);
    assert_eq!((bench.history("t"), bench.blocks()), (vec![3], 2));
}

#[test]
fn a_dry_run_lists_what_a_vacuum_then_removes() {
    let bench = Bench::new();
    let before = bench.files();
    let request = VacuumRequest {
        dry_run: true,
        ..retaining(0)
    };
    let listed = bench.database.vacuum(&request).unwrap().files;
    assert_eq!(bench.files(), before);
    let mut paths = Vec::new();
    for (path, bytes) in &listed {
        paths.push(bench.folder.path().join(path));
        assert_eq!(paths[paths.len() - 1].metadata().unwrap().len(), *bytes);
    }
    assert_eq!(bench.vacuum(0).files, listed);
    let gone: Vec<_> = before.into_iter().filter(|file| !file.exists()).collect();
    assert!(gone == paths && gone.len() > 4);
}

#[test]
fn a_vacuum_of_one_table_leaves_the_history_of_others() {
    let bench = Bench::new();
    let request = VacuumRequest {
        table: Some("t".into()),
        ..retaining(0)
    };
    bench.database.vacuum(&request).unwrap();
    assert_eq!((bench.history("t"), bench.blocks()), (vec![3], 4));
    assert_eq!(bench.history("u"), [3, 2, 1]);
}

#[test]
fn a_reader_in_this_process_keeps_its_snapshot() {
    let bench = Bench::new();
    let past = bench.snapshot(1);
    let reader = bench.database.begin().unwrap().table_at(&"t".into(), &past);
    upsert(&bench.database, "t", &rows([0], 4)).unwrap();
    bench.clock.pass_hours(2);
    bench.vacuum(1);
    assert_eq!(rows_of(&reader.unwrap()).unwrap(), rows([0], 2));
    bench.vacuum(0);
    assert_eq!(bench.history("t"), [4]);
}

#[test]
fn a_reader_elsewhere_that_outlives_retention_is_told_so() {
    let bench = Bench::new();
    let reader = state(&bench.elsewhere(), "t").unwrap();
    upsert(&bench.database, "t", &rows([0], 4)).unwrap();
    bench.vacuum(0);
    let error = rows_of(&reader).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Expired);
    assert!(error.to_string().contains("VACUUM"), "{error}");
}

#[test]
fn a_write_prepared_before_a_vacuum_commits_within_a_day() {
    let bench = Bench::new();
    let prepared = bench.prepared_elsewhere(9);
    for value in 4..8 {
        upsert(&bench.database, "t", &rows([0], value)).unwrap();
    }
    bench.clock.pass_hours(23);
    bench.vacuum(0);
    prepared.commit().unwrap();
    assert_eq!(bench.history("t")[0], 9);
}

#[test]
fn uncommitted_files_go_after_a_day_and_their_write_is_refused() {
    let bench = Bench::new();
    let prepared = bench.prepared_elsewhere(9);
    bench.vacuum(0);
    assert_eq!(bench.blocks(), 3);
    bench.clock.pass_hours(25);
    bench.vacuum(1000);
    assert_eq!(bench.blocks(), 2);
    let error = prepared.commit().unwrap_err();
    assert!(error.to_string().contains("more than a day"), "{error}");
    assert_eq!(bench.history("t"), [3]);
}

#[test]
fn files_that_upfuse_did_not_name_are_left() {
    let bench = Bench::new();
    let table = PathBuf::from(state(&bench.database, "t").unwrap().location());
    let foreign = [
        table.join("mine.parquet"),
        bench.folder.path().join("commits/notes"),
    ];
    foreign
        .iter()
        .for_each(|file| std::fs::write(file, "mine").unwrap());
    bench.database.drop_table("t").unwrap();
    bench.clock.pass_hours(100);
    bench.vacuum(0);
    assert!(foreign.iter().all(|file| file.exists()));
}

#[test]
fn upkeep_vacuums_by_itself_unless_it_is_turned_off() {
    let bench = Bench::new();
    bench.clock.pass_hours(5);
    upsert(&bench.database, "t", &rows([0], 4)).unwrap();
    assert_eq!(bench.history("t"), [4, 3, 2, 1]);
    for value in [5, 6] {
        let settings = WriteSettings::default();
        bench.commit(|it| replace(it, "t", &settings, &rows([0], value)).map(drop));
    }
    assert_eq!(bench.history("t"), [6, 5, 4, 3, 2]);
    assert_eq!(counter(&bench.database, "fuse_upkeep_vacuums_total"), 1);
}

#[test]
fn files_that_a_flashback_brought_back_outlive_their_first_snapshot() {
    for is_automatic in [false, true] {
        let bench = Bench::new();
        let (first, second) = (bench.snapshot(2), bench.snapshot(1));
        bench.commit(|it| it.flashback(&"t".into(), &first));
        bench.clock.pass_hours(20);
        let settings = WriteSettings::default();
        match is_automatic {
            true => bench.commit(|it| replace(it, "u", &settings, &rows([0], 4)).map(drop)),
            false => drop(bench.vacuum(24)),
        }
        assert_eq!(bench.history("t"), [1, 3]);
        let refused = bench
            .database
            .begin()
            .unwrap()
            .flashback(&"t".into(), &second);
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_flashback_that_a_vacuum_overtakes_is_refused() {
    let bench = Bench::new();
    let transaction = bench.elsewhere().begin().unwrap();
    transaction
        .flashback(&"t".into(), &bench.snapshot(2))
        .unwrap();
    bench.vacuum(0);
    assert_eq!(
        transaction.commit().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(bench.history("t"), [3]);
}

#[test]
fn a_dropped_table_comes_back_until_its_drop_has_expired() {
    let bench = Bench::new();
    bench.database.drop_table("t").unwrap();
    bench.clock.pass_hours(2);
    bench.vacuum(3);
    bench.commit(|it| it.undrop_table(&"t".into()));
    assert_eq!(read(&bench.elsewhere(), "t").unwrap(), rows([0], 3));
    let folder = PathBuf::from(state(&bench.database, "t").unwrap().location());
    bench.database.drop_table("t").unwrap();
    bench.vacuum(0);
    assert!(!folder.exists());
    let refused = bench.database.begin().unwrap().undrop_table(&"t".into());
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_clock_that_once_ran_ahead_stops_no_later_write() {
    let bench = Bench::new();
    bench.clock.pass_hours(1000);
    upsert(&bench.database, "t", &rows([0], 4)).unwrap();
    bench.clock.pass_hours(-1000);
    upsert(&bench.elsewhere(), "t", &rows([0], 5)).unwrap();
    bench.vacuum(0);
    assert_eq!(bench.history("t"), [5]);
}
