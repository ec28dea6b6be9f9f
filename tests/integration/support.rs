//! A database in a temporary folder, and sessions that return rows as text.

use futures::executor::block_on;
use tempfile::TempDir;
use upfuse::arrow::array::RecordBatch;
use upfuse::arrow::util::display::{ArrayFormatter, FormatOptions};
use upfuse::{Database, Options, Outcome, Session, WriteReport};

const FORMAT: FormatOptions = FormatOptions::new()
    .with_null("NULL")
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

pub fn temporary_database() -> (Database, TempDir) {
    let folder = TempDir::new().unwrap();
    (open_inline(folder.path().to_str().unwrap()), folder)
}

/// Upkeep has ended when a write returns, so that every run has the same blocks.
pub fn open_inline(location: &str) -> Database {
    Database::open_with(location, Options::default().with_inline_upkeep()).unwrap()
}

/// A generator for a test that runs one seed: the first that `UPFUSE_TEST_SEED` gives, or else
/// `default`. The seed is in the output of a test that fails.
pub fn seeded_random(default: u64) -> fastrand::Rng {
    let mut seeds = upfuse_storage::testing::seeds(default..default + 1);
    let seed = seeds.next().expect("UPFUSE_TEST_SEED is an empty range");
    eprintln!("UPFUSE_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

pub fn text_rows(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns: Vec<_> = columns
            .map(|column| ArrayFormatter::try_new(column, &FORMAT).unwrap())
            .collect();
        let row = |row| {
            columns
                .iter()
                .map(|column| column.value(row).to_string())
                .collect()
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

/// A session whose calls block, and panic on an outcome that the test did not expect.
pub struct Client(pub Session);

impl Client {
    pub fn of(database: &Database) -> Self {
        Self(database.session())
    }

    /// Each row, with spaces between its values.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        match block_on(self.0.query(sql)) {
            Ok(batches) => text_rows(&batches)
                .iter()
                .map(|row| row.join(" "))
                .collect(),
            Err(error) => panic!("{sql:.300}: {error}"),
        }
    }

    #[track_caller]
    pub fn write(&mut self, sql: &str) -> WriteReport {
        match block_on(self.0.execute(sql)) {
            Ok(Outcome::Written(report)) => *report,
            other => panic!("{sql:.300}: {other:?}"),
        }
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> upfuse::Error {
        match block_on(self.0.query(sql)) {
            Ok(_) => panic!("{sql:.300}: no error"),
            Err(error) => error,
        }
    }
}
