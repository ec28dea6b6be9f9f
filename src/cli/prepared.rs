//! The file that `upfuse replace --prepare` writes, and `upfuse commit`, which reads many.

use std::io::Write;
use std::time::Instant;

use clap::Args;
use upfuse_storage::PreparedWrite;

use super::console::say;
use super::runner::Runner;
use super::{replace, report};
use crate::output::{write_failure, write_whole};
use crate::sql::ReplaceFiles;
use crate::{Database, Error, ErrorKind, Options, Result};

/// Far above what a write of billions of rows needs.
const MAX_FILE_BYTES: u64 = 4 << 30;

#[derive(Args)]
pub(super) struct CommitArguments {
    /// The database that the writes were prepared in
    #[arg(value_name = "DB")]
    database: String,
    /// What `upfuse replace --prepare` wrote
    #[arg(value_name = "OUT.json", required = true)]
    files: Vec<String>,
}

/// The file is begun first, so that a wrong path costs no work.
pub(super) fn prepare(runner: &mut Runner, request: ReplaceFiles, path: &str) -> Result<()> {
    let started = Instant::now();
    let write = write_whole(path, |file| {
        let write = replace::with_progress(runner, request)?.prepared;
        let write = write.ok_or_else(|| Error::new(ErrorKind::Internal, "nothing was prepared"))?;
        writeln!(file, "{}", write.to_json()?).map_err(|error| write_failure(path, error))?;
        Ok(write)
    })?;
    say(&format!(
        "{}: {} prepared in {path}, nothing committed ({})",
        write.table(),
        report::counted(write.rows(), "row"),
        report::duration(started.elapsed())
    ));
    Ok(())
}

pub(super) fn commit(arguments: &CommitArguments, options: Options) -> Result<()> {
    let started = Instant::now();
    let writes = arguments.files.iter().map(|path| read(path));
    let writes = writes.collect::<Result<Vec<_>>>()?;
    let database = Database::open_with(&arguments.database, options)?;
    let committed = database.commit_prepared(&writes).map_err(|error| {
        // People know these writes by their files.
        let named = writes.iter().zip(&arguments.files);
        let message = named.fold(error.to_string(), |message, (write, path)| {
            message.replace(&write.id(), path)
        });
        Error::new(error.kind(), message)
    })?;
    let elapsed = report::duration(started.elapsed());
    for (table, written) in &committed.tables {
        say(&format!(
            "{table}: {} ({elapsed})",
            report::changes(written)
        ));
        say(&report::funnel(written, false).join("\n"));
    }
    if committed.repeated > 0 {
        let repeated = report::counted(committed.repeated as u64, "prepared write");
        say(&format!(
            "Left out as given twice or committed before: {repeated}"
        ));
    }
    Ok(())
}

fn read(path: &str) -> Result<PreparedWrite> {
    let file = std::fs::metadata(path).map_err(|error| unreadable(path, &error))?;
    if file.len() > MAX_FILE_BYTES {
        return Err(unreadable(
            path,
            &"it is over 4 GiB, so it is no prepared write",
        ));
    }
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    // An editor or a shell may have saved it with a byte order mark, or as UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    PreparedWrite::from_json(&text, path)
}

fn unreadable(path: &str, cause: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {path}: {cause}"))
}
