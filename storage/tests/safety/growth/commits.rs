//! One-row commits.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use upfuse_storage::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringViewArray};
use upfuse_storage::replace::WriteMode;
use upfuse_storage::testing::seeds;
use upfuse_storage::transaction::{Alteration, At};
use upfuse_storage::{Cancel, ColumnDefinition, ColumnType, Database, ErrorKind, WriteSettings};

use super::bucket::Bucket;
use crate::support::{self, Rows, batch, create, read, rows, rows_of, state, upsert};

const TABLE: &str = "t";
const BLOCK_ROWS: u32 = 8192;

/// A table of a key, a number, two texts and a float.
struct Orders {
    bucket: Arc<Bucket>,
    database: Database,
    expected: Rows,
    random: Rng,
}

impl Orders {
    fn new(row_per_block: u32, stored: i64) -> Self {
        let bucket = Bucket::new();
        let (database, mut definition) = (bucket.open(), support::definition(TABLE, row_per_block));
        definition.columns.extend([
            ColumnDefinition::new("customer", ColumnType::String),
            ColumnDefinition::new("note", ColumnType::String),
            ColumnDefinition::new("price", ColumnType::Float64),
        ]);
        database.create_table(TABLE, &definition).unwrap();
        let mut orders = Self {
            bucket,
            database,
            expected: Rows::new(),
            random: Rng::with_seed(1),
        };
        orders.replace(rows(0..stored, 0));
        orders
    }

    fn replace(&mut self, rows: Rows) {
        let (random, mut columns) = (&mut self.random, batch(TABLE, &rows).columns().to_vec());
        for digits in [8, 24] {
            let mut text = || (0..digits).map(|_| random.digit(16)).collect::<String>();
            let texts = StringViewArray::from_iter_values(rows.keys().map(|_| text()));
            columns.push(Arc::new(texts));
        }
        let prices = Float64Array::from_iter_values(rows.keys().map(|_| random.f64()));
        columns.push(Arc::new(prices) as ArrayRef);
        let change = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)));
        let (transaction, mode) = (self.database.begin(), WriteMode::Replace { keys: vec![] });
        let (transaction, settings) = (transaction.unwrap(), WriteSettings::default());
        support::write(&transaction, TABLE, mode, &settings, change.unwrap().into()).unwrap();
        transaction.commit().unwrap();
        self.expected.extend(rows);
    }

    /// Makes one-row commits, which add keys or else hit stored ones, and checks what they cost.
    fn trickle(&mut self, commits: usize, adds: bool) {
        let (bucket, stored) = (self.bucket.clone(), self.expected.len() as i64);
        let cost = bucket.cost_of(|| {
            for commit in 0..commits as i64 {
                let key = match adds {
                    true => stored + commit,
                    false => self.random.i64(0..stored),
                };
                self.replace(rows([key], commit));
            }
        });
        let cold = bucket.cost_of(|| drop(state(&bucket.open(), TABLE).unwrap()));
        let files = cost.files_written as f64 / commits as f64;
        let bytes = cost.bytes_written / commits;
        eprintln!(
            "{commits} commits, adds {adds}: {bytes} bytes and {files:.2} files each; {cold:?}"
        );
        assert!(bytes <= 6000 && files <= 1.25, "{cost:?}");
        assert!(cold.requests <= 7, "{cold:?}");
        assert!(read(&bucket.open(), TABLE).unwrap() == self.expected);
    }
}

#[test]
fn a_one_row_commit_takes_about_one_file_and_under_6_kb() {
    for adds in [true, false] {
        let mut orders = Orders::new(BLOCK_ROWS, 3 * i64::from(BLOCK_ROWS));
        orders.trickle(40, adds);
        orders.trickle(400, adds);
    }
}

#[test]
#[ignore = "makes 6,600 commits"]
fn so_it_does_in_full_blocks() {
    for adds in [true, false] {
        let mut orders = Orders::new(131_072, 400_000);
        orders.trickle(300, adds);
        orders.trickle(3000, adds);
    }
}

fn assert_sound(database: &Database) {
    let findings = state(database, TABLE).unwrap().check(&Cancel::default());
    let findings = findings.unwrap();
    assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
}

#[test]
fn history_reads_right_through_bases_flashback_and_vacuum() {
    for seed in seeds(0..2) {
        let mut orders = Orders::new(1000, 1500);
        let (bucket, mut random) = (orders.bucket.clone(), Rng::with_seed(seed));
        let mut history = Vec::<(At, Rows)>::new();
        for commit in 0..150 {
            let past = history.get(random.usize(..=history.len())).cloned();
            match (random.u8(..40), past) {
                (0, _) => {
                    orders.database.remove_history(Duration::ZERO).unwrap();
                    history.clear();
                    assert!(bucket.paths(".base").len() <= 1, "seed {seed}");
                }
                (1, Some((at, then))) => {
                    let transaction = orders.database.begin().unwrap();
                    transaction.flashback(&TABLE.into(), &at).unwrap();
                    transaction.commit().unwrap();
                    orders.expected = then;
                }
                (2..6, Some((at, then))) => {
                    let past = bucket.open().begin().unwrap().table_at(&TABLE.into(), &at);
                    assert!(rows_of(&past.unwrap()).unwrap() == then, "seed {seed}");
                }
                (6..10, _) => orders.database = bucket.open(),
                _ => {
                    let keys = (0..random.usize(1..12)).map(|_| random.i64(0..1600));
                    orders.replace(rows(keys, commit));
                    let id = state(&orders.database, TABLE).unwrap().info().id;
                    history.push((At::Snapshot(id), orders.expected.clone()));
                }
            }
        }
        assert!(read(&bucket.open(), TABLE).unwrap() == orders.expected);
        assert_sound(&bucket.open());
    }
}

#[test]
fn publishing_writes_out_what_was_inline() {
    let bucket = Bucket::new();
    let database = bucket.open();
    create(&database, TABLE, BLOCK_ROWS);
    upsert(&database, TABLE, &rows(0..1000, 0)).unwrap();
    upsert(&database, TABLE, &rows([7, 2000], 1)).unwrap();
    let files = || [".parquet", ".bin"].map(|kind| bucket.paths(kind).len());
    assert_eq!(files(), [1, 0]);
    let expected = read(&database, TABLE).unwrap();

    let transaction = database.begin().unwrap();
    let publish = Alteration::SetOptions {
        row_per_block: None,
        options: [("publish", "delta"), ("publish_any_path", "true")]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
    };
    transaction.alter_table(&TABLE.into(), &publish).unwrap();
    transaction.commit().unwrap();
    assert_eq!(files(), [2, 1]);
    let entry = bucket.paths(".json").pop().unwrap();
    let entry = String::from_utf8(bucket.files()[&entry].to_vec()).unwrap();
    for block in bucket.paths(".parquet") {
        assert!(entry.contains(block.rsplit('/').next().unwrap()), "{entry}");
    }
    assert!(entry.contains(r#""cardinality":1"#), "{entry}");
    assert_eq!(read(&bucket.open(), TABLE).unwrap(), expected);

    upsert(&database, TABLE, &rows([8], 2)).unwrap();
    assert_eq!(files(), [3, 2]);
    assert_sound(&database);
}

#[test]
fn a_damaged_or_missing_base_is_named() {
    let mut orders = Orders::new(BLOCK_ROWS, 10);
    orders.trickle(60, true);
    let (bucket, cached) = (&orders.bucket, state(&orders.database, TABLE).unwrap());
    let (bases, mut noticed) = (bucket.paths(".base"), 0);
    for (base, other) in bases.iter().zip(bases.iter().cycle().skip(1)) {
        let (sound, other) = {
            let files = bucket.files();
            (files[base].clone(), files[other].clone())
        };
        for damaged in [Some(other), Some(sound.slice(1..)), None] {
            bucket.files().remove(base);
            bucket.files().extend(damaged.map(|it| (base.clone(), it)));
            match read(&bucket.open(), TABLE) {
                Ok(found) => assert_eq!(found, orders.expected),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Damaged);
                    assert!(error.to_string().contains(base), "{error}");
                    let fault = cached.check(&Cancel::default()).unwrap().remove(0);
                    assert!(fault.detail.contains(base), "{fault:?}");
                    noticed += 1;
                }
            }
        }
        bucket.files().insert(base.clone(), sound);
    }
    assert_eq!(noticed, 3, "{bases:?}");
}
