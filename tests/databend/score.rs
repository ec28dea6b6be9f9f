//! Scores upfuse on a folder of Databend's sqllogictest files, each in a database of its own.
//!
//! The files were written for another engine. So any error satisfies `statement error`, rows are
//! compared in order only if the query has ORDER BY, and a write only has to succeed. A record
//! that is a SET or names a stage runs, but is not scored.
//!
//! The score is the share of queries and expected errors that come out right. Any other statement
//! earns nothing by succeeding, and is one more wrong record if it fails.

mod records;
mod text;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures::TryStreamExt;
use futures::executor::block_on;
use upfuse::{Database, Outcome, Session};

use records::{Expected, Record};

const PASS_PERCENT: usize = 90;
const SHOWN_ROWS: usize = 8;

#[derive(Default)]
struct Score {
    right: usize,
    wrong: usize,
}

impl Score {
    fn print(&self, what: &str) {
        let total = self.right + self.wrong;
        let percent = 100.0 * self.right as f64 / total.max(1) as f64;
        println!("{what}: {} of {total} right, {percent:.1}%", self.right);
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let folder = std::env::args_os()
        .nth(1)
        .ok_or("name a folder of test files")?;
    let mut total = Score::default();
    for file in test_files(Path::new(&folder))? {
        let name = file.strip_prefix(&folder)?.display().to_string();
        let score = score_file(&file)?;
        score.print(&name);
        total.right += score.right;
        total.wrong += score.wrong;
    }
    total.print("score");
    let passes = total.right > 0 && 100 * total.right >= PASS_PERCENT * (total.right + total.wrong);
    Ok(if passes {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Many of the suite's files have no extension.
fn test_files(folder: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let entries = folder
        .read_dir()
        .map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut files = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(test_files(&path)?);
        } else if path
            .extension()
            .is_none_or(|end| end == "test" || end == "slt")
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn score_file(file: &Path) -> Result<Score, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let mut session = Database::open(&folder.path().to_string_lossy())?.session();
    let mut score = Score::default();
    for record in records::read(file)? {
        let result = block_on(rows_of(&mut session, &record.sql));
        if !record.is_scored() {
            continue;
        }
        match fault(&record, result) {
            None => score.right += usize::from(!matches!(record.expected, Expected::Success)),
            Some(fault) => {
                score.wrong += 1;
                let sql = records::squeezed(&record.sql);
                println!("FAILED {}\n    {sql:.400}\n    {fault}", record.place);
            }
        }
    }
    Ok(score)
}

/// `None` for a statement that returns no rows.
async fn rows_of(session: &mut Session, sql: &str) -> upfuse::Result<Option<Vec<String>>> {
    let Outcome::Rows(stream) = session.execute(sql).await? else {
        return Ok(None);
    };
    let batches: Vec<_> = stream.try_collect().await?;
    Ok(Some(batches.iter().flat_map(text::rows).collect()))
}

fn fault(record: &Record, result: upfuse::Result<Option<Vec<String>>>) -> Option<String> {
    match (&record.expected, result) {
        (Expected::Error, Ok(_)) => Some("expected an error".to_owned()),
        (Expected::Error, Err(_)) => None,
        (_, Err(error)) => Some(format!("error: {error}")),
        (Expected::Success, Ok(_)) | (_, Ok(None)) => None,
        (Expected::Rows(expected), Ok(Some(found))) => {
            let [expected, found] = [expected, &found].map(|rows| {
                let mut rows: Vec<_> = rows.iter().map(|row| records::squeezed(row)).collect();
                if !record.is_ordered() {
                    rows.sort();
                }
                rows
            });
            let same = expected
                .iter()
                .zip(&found)
                .take_while(|(left, right)| left == right);
            let same = same.count();
            let shown = |rows: &[String]| rows[same..rows.len().min(same + SHOWN_ROWS)].join(" | ");
            (expected != found).then(|| {
                format!(
                    "from row {}, expected: {}\n    but found: {}",
                    same + 1,
                    shown(&expected),
                    shown(&found)
                )
            })
        }
    }
}
