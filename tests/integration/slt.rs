//! Runs each file under `sqllogictests/` in a database of its own.
//!
//! `UPFUSE_TEST_LOCATION` puts the databases under a folder or an `s3://` prefix, and
//! `UPFUSE_TEST_SLT` runs only the files whose path contains it. With `control substitution on`,
//! `$files` is an empty folder.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::executor::block_on;
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, Location, QueryExpect, Record, Runner, StatementExpect,
};
use tempfile::TempDir;
use upfuse::{Outcome, Session};

use crate::support::text_rows;

struct Connection(Session);

#[async_trait]
impl AsyncDB for Connection {
    type Error = upfuse::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> upfuse::Result<DBOutput<DefaultColumnType>> {
        Ok(match self.0.execute(sql).await? {
            Outcome::Rows(stream) => {
                let types = vec![DefaultColumnType::Any; stream.schema().fields().len()];
                let batches: Vec<_> = futures::TryStreamExt::try_collect(stream).await?;
                let mut rows = text_rows(&batches);
                for value in rows.iter_mut().flatten().filter(|value| value.is_empty()) {
                    *value = "(empty)".to_owned();
                }
                DBOutput::Rows { types, rows }
            }
            Outcome::Written(report) => DBOutput::StatementComplete(
                report.rows_added + report.rows_replaced + report.rows_deleted,
            ),
            _ => DBOutput::StatementComplete(0),
        })
    }

    async fn shutdown(&mut self) {}
}

/// Runs one file in a new database at `location`, and returns what went wrong.
fn failures_of(file: &Path, location: &str, files: &Path) -> Vec<String> {
    let database = crate::support::open_inline(location);
    let mut runner = Runner::new(|| std::future::ready(Ok(Connection(database.session()))));
    runner.set_var("files".to_owned(), files.display().to_string());
    let records: Vec<Record<DefaultColumnType>> = sqllogictest::parse_file(file).unwrap();
    let failure_of = |record| match accepts_any_error(&record) {
        Some(place) => Some(format!("{place}: give the message of the expected error")),
        None => {
            let failure = block_on(runner.run_async(record)).err()?;
            Some(failure.display(false).to_string())
        }
    };
    records.into_iter().filter_map(failure_of).collect()
}

/// The place of a record that any failure would satisfy, even one from a typo in the record.
fn accepts_any_error(record: &Record<DefaultColumnType>) -> Option<&Location> {
    match record {
        Record::Statement {
            loc,
            expected: StatementExpect::Error(error),
            ..
        }
        | Record::Query {
            loc,
            expected: QueryExpect::Error(error),
            ..
        } => ["", "?"]
            .iter()
            .any(|text| error.is_match(text, None))
            .then_some(loc),
        _ => None,
    }
}

/// Runs the files with their databases under `prefix`, or else in temporary folders.
pub fn run_all(prefix: Option<&str>) {
    let wanted = std::env::var("UPFUSE_TEST_SLT").unwrap_or_default();
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let files = glob::glob(&format!("{root}/sqllogictests/**/*.slt"))
        .unwrap()
        .map(Result::unwrap);
    let files: Vec<PathBuf> = files
        .filter(|file| file.to_string_lossy().contains(&wanted))
        .collect();
    assert!(!files.is_empty(), "no file matches");
    let mut failures = Vec::new();
    for file in files {
        let folder = TempDir::new().unwrap();
        let location = match prefix {
            Some(prefix) => format!("{prefix}/slt-{:016x}", fastrand::u64(..)),
            None => folder.path().join("database").display().to_string(),
        };
        failures.extend(failures_of(&file, &location, folder.path()));
    }
    assert!(
        failures.is_empty(),
        "{} records failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

#[test]
fn every_sqllogictest_passes() {
    run_all(std::env::var("UPFUSE_TEST_LOCATION").ok().as_deref());
}

#[test]
fn a_record_that_accepts_any_error_is_refused() {
    let folder = TempDir::new().unwrap();
    let (file, database) = (folder.path().join("a.slt"), folder.path().join("database"));
    let heads = [
        "statement error",
        "query error",
        "statement error .+",
        "query error no table",
    ];
    let records = heads.map(|head| format!("{head}\nSELECT * FROM missing\n\n"));
    std::fs::write(&file, records.concat()).unwrap();
    let failures = failures_of(&file, database.to_str().unwrap(), folder.path());
    assert_eq!(failures.len(), 3, "{failures:?}");
    assert!(
        failures
            .iter()
            .all(|failure| failure.contains("give the message"))
    );
}
