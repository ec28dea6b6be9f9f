//! `upfuse backup`.

use std::time::Instant;

use clap::Args;
use upfuse_sql::frontend::storage;
use upfuse_storage::Cancel;

use super::console::say;
use super::interrupt::cancel_on_signals;
use super::{open_existing, report};
use upfuse::{Database, Error, ErrorKind, Options, Result};

#[derive(Args)]
pub(super) struct BackupArguments {
    /// The database: a folder or s3://bucket/prefix
    #[arg(value_name = "DB")]
    database: String,
    /// A folder or s3://bucket/prefix that is empty, or holds an earlier backup of DB
    #[arg(value_name = "DEST")]
    destination: String,
}

pub(super) fn run(arguments: &BackupArguments, options: Options) -> Result<()> {
    let (cancel, started) = (Cancel::default(), Instant::now());
    cancel_on_signals(cancel.clone())?;
    let database = open_existing(&arguments.database, options.clone())?;
    let destination = Database::open_with(&arguments.destination, options)?;
    let done = storage(&database).backup_into(storage(&destination), &cancel);
    let done = done.map_err(|error| match error.kind() {
        ErrorKind::Cancelled => {
            let message = "stopped before the end; the same command goes on from here";
            Error::new(ErrorKind::Cancelled, message)
        }
        _ => error,
    })?;
    say(&format!(
        "Backed up {}: copied {} of {} ({})",
        report::counted(done.tables, "table"),
        report::counted(done.files_copied, "file"),
        report::size(done.bytes_copied),
        report::duration(started.elapsed())
    ));
    Ok(())
}
