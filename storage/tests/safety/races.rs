//! Large work against a writer in another process that wins every race it can. Work is counted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use upfuse_storage::arrow::array::UInt64Array;
use upfuse_storage::replace::{Change, WriteMode};
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::testing::{Backend, Listed};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Cancel, Database, ErrorKind, Options, Result, Strategy, WriteSettings};

use crate::support::{self, ManualClock, Rows, counter, read, rows, upsert};

const ROWS: i64 = 40_000;
const BLOCK_ROWS: u32 = 5_000;
const BLOCKS: usize = ROWS as usize / BLOCK_ROWS as usize;

/// One process's view of a bucket in memory.
#[derive(Default)]
struct Bucket {
    files: Arc<Mutex<BTreeMap<String, Bytes>>>,
    blocks_written: AtomicUsize,
    commits_tried: AtomicUsize,
    /// Commits just before each attempt of this process, unless it has been asked to wait.
    rival: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Bucket {
    fn turn_notes(&self) -> usize {
        let notes = self.list("floors").unwrap().into_iter();
        notes.filter(|file| file.name.starts_with("turn.")).count()
    }
}

impl Backend for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let files = self.files.lock().unwrap();
        let within = |bytes: &Bytes, at: u64| bytes.len().min(at as usize);
        Ok((files.get(path)).map(|bytes| bytes.slice(within(bytes, start)..within(bytes, end))))
    }

    fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        (self.blocks_written).fetch_add(path.ends_with(".parquet").into(), Relaxed);
        self.files.lock().unwrap().insert(path.into(), bytes);
        Ok(())
    }

    fn sync_file(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn create(&self, path: &str, _: &str, bytes: Bytes) -> Result<bool> {
        self.commits_tried.fetch_add(1, Relaxed);
        if let Some(rival) = self.rival.get().filter(|_| self.turn_notes() == 0) {
            rival();
        }
        let mut files = self.files.lock().unwrap();
        Ok(!files.contains_key(path) && files.insert(path.into(), bytes).is_none())
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let (files, folder) = (self.files.lock().unwrap(), format!("{folder}/"));
        let listed = files.iter().filter_map(|(path, bytes)| {
            Some(Listed {
                name: path.strip_prefix(&folder)?.into(),
                bytes: bytes.len() as u64,
            })
        });
        Ok(listed.collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.files.lock().unwrap().remove(path);
        Ok(())
    }
}

struct Race {
    bucket: Arc<Bucket>,
    own: Database,
    other: Database,
}

fn open(bucket: &Arc<Bucket>) -> Database {
    let mut options = Options::default().with_inline_upkeep();
    options.clock = Some(ManualClock::new());
    Database::open_on(bucket.clone(), options).unwrap()
}

fn settings(strategy: Strategy) -> WriteSettings {
    let mut settings = WriteSettings::default();
    (settings.strategy, settings.auto_upkeep) = (strategy, false);
    settings
}

impl Race {
    /// Each block of `t` has a masked row, so COMPACT rewrites them all.
    fn new() -> Self {
        let bucket = Arc::new(Bucket::default());
        let other = open(&Arc::new(Bucket {
            files: bucket.files.clone(),
            ..Bucket::default()
        }));
        support::create(&other, "t", BLOCK_ROWS);
        upsert(&other, "t", &rows(0..ROWS, 0)).unwrap();
        upsert(
            &other,
            "t",
            &rows((0..ROWS).step_by(BLOCK_ROWS as usize), 0),
        )
        .unwrap();
        let own = open(&bucket);
        Self { bucket, own, other }
    }

    /// Gives the number of the rival's writes so far. Its write `n` sets key `997 * n` to `n`.
    fn start_rival(&self) -> Arc<AtomicI64> {
        let (other, writes) = (self.other.clone(), Arc::new(AtomicI64::new(0)));
        let counted = writes.clone();
        let rival = move || {
            let n = counted.fetch_add(1, Relaxed) + 1;
            upsert(&other, "t", &rows([997 * n], n)).unwrap();
        };
        assert!(self.bucket.rival.set(Box::new(rival)).is_ok());
        writes
    }

    fn expect(&self, changed: impl IntoIterator<Item = (i64, i64)>) {
        let mut expected = rows(0..ROWS, 0);
        expected.extend(changed);
        assert!(read(&self.own, "t").unwrap() == expected);
        let state = support::state(&self.own, "t").unwrap();
        assert!(
            state
                .check(&Cancel::default())
                .unwrap()
                .iter()
                .all(|it| it.ok)
        );
    }
}

/// Reads `keys`, and sets their rows to `value` by address.
fn update(transaction: &Transaction, keys: &Rows) {
    let state = transaction.tracking(transaction.table(&"t".into()).unwrap());
    let addresses = support::scan(&state, ScanColumn::RowAddress, Some(keys)).unwrap();
    let change = Change {
        remove: Some(UInt64Array::from_iter_values(
            addresses.values().map(|at| *at as u64),
        )),
        ..support::batch("t", keys).into()
    };
    support::write(
        transaction,
        "t",
        WriteMode::Insert,
        &settings(Strategy::Auto),
        change,
    )
    .unwrap();
}

#[test]
fn a_rewrite_writes_each_block_once_against_a_writer_that_always_wins() {
    for reorganize in [Transaction::compact, Transaction::recluster] {
        let race = Race::new();
        let (writes, transaction) = (race.start_rival(), race.own.begin().unwrap());
        reorganize(&transaction, &"t".into(), &Cancel::default()).unwrap();
        transaction.commit().unwrap();
        assert_eq!(race.bucket.blocks_written.load(Relaxed), BLOCKS);
        assert_eq!(race.bucket.commits_tried.load(Relaxed), 7);
        assert_eq!(race.bucket.turn_notes(), 0);
        race.expect((1..=writes.load(Relaxed)).map(|n| (997 * n, n)));
    }
}

#[test]
fn a_rewrite_takes_back_the_rows_that_others_have_moved() {
    let race = Race::new();
    let (transaction, other) = (race.own.begin().unwrap(), race.other.begin().unwrap());
    transaction
        .recluster(&"t".into(), &Cancel::default())
        .unwrap();
    support::replace(&other, "t", &settings(Strategy::Rewrite), &rows([7], 1)).unwrap();
    other.commit().unwrap();
    transaction.commit().unwrap();
    let info = support::state(&race.own, "t").unwrap().info();
    assert_eq!((info.blocks, info.masked_rows), (BLOCKS as u64 + 1, 1));
    race.expect([(7, 1)]);
}

#[test]
fn a_rewrite_of_rows_that_have_mostly_been_rewritten_gives_up() {
    let race = Race::new();
    let transaction = race.own.begin().unwrap();
    transaction
        .compact(&"t".into(), &Cancel::default())
        .unwrap();
    race.other.table("t").unwrap().recluster().unwrap();
    assert_eq!(
        transaction.commit().unwrap_err().kind(),
        ErrorKind::Conflict
    );
    race.expect([]);
}

#[test]
fn a_large_update_of_other_rows_is_written_once() {
    let race = Race::new();
    let (writes, transaction) = (race.start_rival(), race.own.begin().unwrap());
    let mut keys = rows(0..ROWS, -1);
    keys.retain(|key, _| key % 997 != 0);
    update(&transaction, &keys);
    let written = race.bucket.blocks_written.load(Relaxed);
    assert_eq!(transaction.commit().unwrap().len(), 1);
    assert_eq!(race.bucket.blocks_written.load(Relaxed), written);
    keys.extend((1..=writes.load(Relaxed)).map(|n| (997 * n, n)));
    race.expect(keys);
}

#[test]
fn an_update_follows_its_rows_through_upkeep_and_fails_if_one_changed() {
    for (changed, commits) in [(11, true), (10, false)] {
        let race = Race::new();
        let transaction = race.own.begin().unwrap();
        update(&transaction, &rows([10, 20_000], 5));
        update(&transaction, &rows([10], 6));
        upsert(&race.other, "t", &rows([changed], 1)).unwrap();
        race.other.table("t").unwrap().recluster().unwrap();
        assert_eq!(transaction.commit().is_ok(), commits);
        let own = [(10, 6), (20_000, 5)].into_iter().filter(|_| commits);
        race.expect(own.chain([(changed, 1)]));
    }
}

#[test]
fn each_of_many_reads_by_key_is_checked() {
    for (changed, commits) in [(3, true), (4, false), (598, false), (600, true)] {
        let race = Race::new();
        let transaction = race.own.begin().unwrap();
        let state = transaction.tracking(transaction.table(&"t".into()).unwrap());
        for key in (0..600).step_by(2) {
            support::scan(&state, ScanColumn::RowAddress, Some(&rows([key], 0))).unwrap();
        }
        support::replace(&transaction, "t", &settings(Strategy::Mask), &rows([1], 0)).unwrap();
        upsert(&race.other, "t", &rows([changed], 1)).unwrap();
        assert_eq!(transaction.commit().is_ok(), commits, "{changed}");
    }
}

#[test]
fn the_turn_of_a_dead_process_holds_up_one_write_of_its_table() {
    let race = Race::new();
    support::create(&race.own, "u", BLOCK_ROWS);
    let table = support::state(&race.own, "t").unwrap();
    let note = format!("floors/turn.{}.{:016x}.0", table.info().id, table.id());
    race.bucket.write(&note, Bytes::new()).unwrap();
    upsert(&race.own, "u", &rows([1], 1)).unwrap();
    assert_eq!(race.bucket.turn_notes(), 1);
    let before = counter(&race.own, "fuse_storage_requests_total");
    upsert(&race.own, "t", &rows([1], 1)).unwrap();
    // It lists the notes every 32 ms for three seconds.
    assert!(counter(&race.own, "fuse_storage_requests_total") - before > 90);
    assert_eq!(race.bucket.turn_notes(), 0);
}
