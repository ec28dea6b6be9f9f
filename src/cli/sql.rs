//! `upfuse sql`: statements from an argument, a file, standard input or the shell.

use std::io::{self, IsTerminal};

use clap::Args;

use super::flag_values::Format;
use super::runner::Runner;
use super::{console, script, shell};
use upfuse::Result;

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
    /// How to print rows; json is an object per line
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,
}

pub(super) fn run(runner: &mut Runner, arguments: &SqlArguments) -> Result<()> {
    let outcome = match (&arguments.command, &arguments.file) {
        (Some(text), _) => script::run(runner, &mut text.as_bytes(), None),
        (None, Some(path)) if path != "-" => script::run_file(runner, path),
        (None, None) if io::stdin().is_terminal() => shell::run(runner, &arguments.database),
        (None, _) => script::run(runner, &mut io::stdin().lock(), Some("standard input")),
    };
    if runner.in_transaction() {
        console::say("The open transaction had no COMMIT, and was rolled back.");
    }
    outcome
}
