//! `upfuse sql`: statements from an argument, a file, standard input or the shell.

use std::io::{self, IsTerminal};

use clap::Args;

use super::flag_values::Format;
use super::runner::Runner;
use super::{console, script, shell};
use upfuse::{Error, ErrorKind, Result};

#[derive(Args)]
pub(super) struct SqlArguments {
    /// A folder, created on first use, or s3://bucket/prefix
    #[arg(value_name = "DB")]
    pub database: String,
    /// Statements to run, separated by semicolons
    #[arg(
        short,
        long,
        value_name = "SQL",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    pub command: Option<String>,
    /// A file of statements to run
    #[arg(short, long)]
    pub file: Option<String>,
    /// How to print rows; json is an object per line, arrow an IPC file and arrows an IPC stream
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,
    /// Whether CSV and TSV get an apostrophe before text that a spreadsheet would run [default:
    /// such text is an error]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    spreadsheet_safe: Option<bool>,
}

impl SqlArguments {
    pub fn is_shell(&self) -> bool {
        self.command.is_none() && self.file.is_none() && io::stdin().is_terminal()
    }
}

pub(super) fn run(runner: &mut Runner, arguments: &SqlArguments) -> Result<()> {
    runner.spreadsheet_safe = arguments.spreadsheet_safe;
    let outcome = match (&arguments.command, &arguments.file) {
        _ if arguments.is_shell() => shell::run(runner, &arguments.database),
        (Some(text), _) => script::run(runner, &mut text.as_bytes(), None),
        (None, Some(path)) if path != "-" => script::run_file(runner, path),
        (None, _) => script::run(runner, &mut io::stdin().lock(), Some("standard input")),
    };
    if runner.in_transaction() {
        if outcome.is_ok() && !arguments.is_shell() {
            let message = "the script ended inside a transaction, which had no COMMIT and was \
                           rolled back";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        console::say("The open transaction had no COMMIT, and was rolled back.");
    }
    outcome
}
