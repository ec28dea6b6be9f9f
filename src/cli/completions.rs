//! `upfuse completions`: a script that offers file names only where a file is wanted.

use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use clap::{Arg, CommandFactory, ValueHint};
use clap_complete::Shell;
use upfuse_formats::output::write_failure;

use super::arguments::Arguments;
use upfuse::Result;

pub(super) fn print(shell: Shell) -> Result<()> {
    let program = Arguments::command().mut_args(with_choices);
    let mut program = program.mut_subcommands(|command| command.mut_args(with_choices));
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "upfuse", &mut script);
    let written = io::stdout().write_all(&script);
    written.map_err(|error| write_failure("to standard output", error))
}

/// The real parser is not given these choices, as it also takes other spellings of them.
fn with_choices(flag: Arg) -> Arg {
    if !flag.get_action().takes_values() || !flag.get_possible_values().is_empty() {
        return flag;
    }
    let value = flag.get_value_names().and_then(<[_]>::first);
    let choices: &[&str] = match (
        flag.get_id().as_str(),
        value.map_or("", |name| name.as_str()),
    ) {
        (_, "DB" | "DIR" | "FILE" | "OUT.json") => return flag.value_hint(ValueHint::AnyPath),
        ("input_format", _) => &["arrow", "csv", "json", "parquet", "xlsx"],
        ("delimiter", _) => &["comma", "semicolon", "tab", "bar"],
        ("quotes" | "header" | "partitions", _) => &["yes", "no"],
        ("escape", _) => &["quote", "backslash", "backslash-anywhere"],
        ("blank_rows", _) => &["keep", "skip"],
        ("merged_cells", _) => &["all", "first"],
        ("decimal_mark", _) => &["point", "comma"],
        ("date_order", _) => &["dmy", "mdy"],
        ("nanoseconds", _) => &["refuse", "drop"],
        _ => return flag.value_hint(ValueHint::Other),
    };
    flag.value_parser(PossibleValuesParser::new(choices.iter().copied()))
}
