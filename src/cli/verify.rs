//! `upfuse verify`: the differences go to standard output, and the verdict to standard error.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use clap::Args;
use upfuse_formats::output::{RowStyle, RowWriter, WriteError};
use upfuse_mirror::verify::{Difference, Verdict, verify};
use upfuse_sql::frontend::storage;
use upfuse_storage::Cancel;

use super::console::say;
use super::flag_values::Format;
use super::interrupt::cancel_on_signals;
use super::open_existing;
use super::report::{counted, duration};
use upfuse::{Error, ErrorKind, Options, Result};

#[derive(Args)]
pub(super) struct VerifyArguments {
    /// The folder or s3://bucket/prefix that holds the mirror
    #[arg(value_name = "DB")]
    database: String,
    /// The source, as given to `upfuse mirror`; its password is read from UPFUSE_SOURCE_PASSWORD
    #[arg(value_name = "URL")]
    url: String,
    /// Connections that read the source
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: u16,
    /// How to print differences; json is an object per line
    #[arg(long, value_enum, default_value_t = Format::Csv, ignore_case = true)]
    format: Format,
    /// Whether CSV and TSV get an apostrophe before text that a spreadsheet would run [default:
    /// such text is an error]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    spreadsheet_safe: Option<bool>,
}

pub(super) fn run(arguments: &VerifyArguments, options: Options) -> Result<()> {
    let (database, started) = (open_existing(&arguments.database, options)?, Instant::now());
    let cancel = Cancel::default();
    cancel_on_signals(cancel.clone())?;
    let (out, mut writer) = (io::stdout(), None);
    let format = arguments.format.into();
    let style = RowStyle::new(format, out.is_terminal(), arguments.spreadsheet_safe);
    let mut print = |differences: &[Difference]| {
        if differences.is_empty() {
            return Ok(());
        }
        let rows = as_rows(differences)?;
        let writer = match &mut writer {
            Some(writer) => writer,
            none => none.insert(RowWriter::new(out.lock(), style, rows.schema_ref())?),
        };
        writer.write(&rows).map_err(output_failed)
    };
    let (url, workers) = (&arguments.url, arguments.workers.into());
    let verdict = verify(storage(&database), url, workers, &cancel, &mut print);
    writer
        .map_or(Ok(()), RowWriter::finish)
        .map_err(output_failed)?;
    conclude(&verdict?, started)
}

fn as_rows(differences: &[Difference]) -> Result<RecordBatch> {
    let column = |text: fn(&Difference) -> Option<&str>| {
        Arc::new(differences.iter().map(text).collect::<StringViewArray>()) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("table", column(|difference| Some(&difference.table))),
        ("key", column(|difference| difference.key.as_deref())),
        ("difference", column(|difference| Some(&difference.what))),
    ])?)
}

fn output_failed(error: WriteError) -> Error {
    let error = match error {
        WriteError::Rows(error) => return error,
        WriteError::Stream(error) => error,
    };
    let message = format!("there are differences, and standard output does not take them: {error}");
    Error::new(ErrorKind::Io, message)
}

fn conclude(verdict: &Verdict, started: Instant) -> Result<()> {
    verdict.notes.iter().for_each(|note| say(note));
    say(&format!(
        "Compared {} in {} at {} ({})",
        counted(verdict.rows, "row"),
        counted(verdict.tables, "table"),
        verdict.position,
        duration(started.elapsed())
    ));
    let message = match (verdict.differences, verdict.not_compared) {
        (0, 0) => {
            say("The mirror equals its source.");
            return Ok(());
        }
        (0, tables) => format!(
            "{} could not be compared: let `upfuse mirror` catch up, do what it asks, then verify again",
            counted(tables, "table")
        ),
        (differences, _) => format!(
            "found {}: `upfuse mirror --resync TABLE` copies a table again",
            counted(differences, "difference")
        ),
    };
    Err(Error::new(ErrorKind::Invalid, message))
}
