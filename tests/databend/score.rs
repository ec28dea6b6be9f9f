//! Scores upfuse on a folder of Databend's sqllogictest files, each in a database of its own.
//!
//! The files were written for another engine. So any error satisfies `statement error`, rows are
//! compared in order only if the query has ORDER BY, and a write only has to succeed. A record
//! that is a SET or names a stage runs, but is not scored.
//!
//! The score is the share of queries and expected errors that come out right. Any other statement
//! earns nothing by succeeding, and is one more wrong record if it fails.
//!
//! With `--wire`, the files run a second time through `upfuse serve` and a MySQL client, and the
//! same records must come out right. There NULL sorts first, as in MySQL, so the rows that hold one
//! may stand anywhere.

mod records;
mod text;
#[cfg(feature = "server")]
mod wire;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures::TryStreamExt;
use futures::executor::block_on;
use upfuse::{Database, Outcome, Session};

use records::{Expected, Record};

const PASS_PERCENT: usize = 90;
const SHOWN_ROWS: usize = 8;

/// The rows of a statement, `None` if it has none, or its error.
type Answer = Result<Option<Vec<String>>, Box<dyn Error>>;
type Runner = Box<dyn FnMut(&str) -> Answer>;
/// Opens a new database in a folder.
type Connect = fn(&Path) -> Result<Runner, Box<dyn Error>>;

#[derive(Clone, Copy)]
struct Engine {
    connect: Connect,
    /// Whether ORDER BY puts NULL last, as the files expect.
    sorts_null_last: bool,
}

const EMBEDDED: Engine = Engine {
    connect: embedded,
    sorts_null_last: true,
};
#[cfg(feature = "server")]
const WIRE: Engine = Engine {
    connect: wire::connect,
    sorts_null_last: false,
};

#[derive(Default, PartialEq)]
struct Score {
    right: usize,
    /// The places of the records.
    wrong: Vec<String>,
}

impl Score {
    fn total(&self) -> usize {
        self.right + self.wrong.len()
    }

    fn print(&self, what: &str) {
        let total = self.total();
        let percent = 100.0 * self.right as f64 / total.max(1) as f64;
        println!("{what}: {} of {total} right, {percent:.1}%", self.right);
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let passes = match &arguments[..] {
        [folder] => is_passing(&score_folder(folder.as_ref(), EMBEDDED, "score")?),
        #[cfg(feature = "server")]
        [folder, flag] if flag == "--wire" => {
            let score = score_folder(folder.as_ref(), EMBEDDED, "score")?;
            let served = score_folder(folder.as_ref(), WIRE, "score over the wire")?;
            if served != score {
                println!("Other records fail over the wire than embedded.");
            }
            is_passing(&score) && served == score
        }
        _ => return Err("name a folder of test files".into()),
    };
    Ok(if passes {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn is_passing(score: &Score) -> bool {
    score.right > 0 && 100 * score.right >= PASS_PERCENT * score.total()
}

fn score_folder(folder: &Path, engine: Engine, title: &str) -> Result<Score, Box<dyn Error>> {
    let mut total = Score::default();
    for file in test_files(folder)? {
        let score = score_file(&file, engine)?;
        score.print(&file.strip_prefix(folder)?.display().to_string());
        total.right += score.right;
        total.wrong.extend(score.wrong);
    }
    total.print(title);
    Ok(total)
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

fn score_file(file: &Path, engine: Engine) -> Result<Score, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let mut run = (engine.connect)(folder.path())?;
    let mut score = Score::default();
    for record in records::read(file)? {
        let result = run(&record.sql);
        if !record.is_scored() {
            continue;
        }
        match fault(&record, result, engine) {
            None => score.right += usize::from(!matches!(record.expected, Expected::Success)),
            Some(fault) => {
                let sql = records::squeezed(&record.sql);
                println!("FAILED {}\n    {sql:.400}\n    {fault}", record.place);
                score.wrong.push(record.place);
            }
        }
    }
    Ok(score)
}

fn embedded(folder: &Path) -> Result<Runner, Box<dyn Error>> {
    let mut session = Database::open(&folder.to_string_lossy())?.session();
    Ok(Box::new(move |sql| block_on(rows_of(&mut session, sql))))
}

async fn rows_of(session: &mut Session, sql: &str) -> Answer {
    let Outcome::Rows(stream) = session.execute(sql).await? else {
        return Ok(None);
    };
    let batches: Vec<_> = stream.try_collect().await?;
    Ok(Some(batches.iter().flat_map(text::rows).collect()))
}

fn fault(record: &Record, result: Answer, engine: Engine) -> Option<String> {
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
                } else if !engine.sorts_null_last {
                    rows.sort_by_key(|row| row.contains("NULL").then(|| row.clone()));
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
