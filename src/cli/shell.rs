//! The interactive shell.

use std::path::PathBuf;

use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use upfuse_syntax::{StatementSplitter, redact};

use super::console::{print_error, say};
use super::flag_values::Format;
use super::runner::Runner;
use upfuse::{Error, ErrorKind, Result};

const HISTORY_ENTRIES: usize = 2000;
const HELP: &str = "\
End each statement with a semicolon; it may span lines. For example:
  SHOW TABLES;
  DESCRIBE t;
  SELECT * FROM 'changes.csv' LIMIT 5;
  EXPLAIN REPLACE INTO t ON (id) SELECT * FROM 'changes.csv';

  \\format table|csv|json   how rows are printed
  Up, Down, Ctrl-R         earlier statements
  Ctrl-C                   cancel the running statement, or drop the one being typed
  exit, Ctrl-D             leave";

pub(super) fn run(runner: &mut Runner, location: &str) -> Result<()> {
    // Prompts go to the terminal itself, so that standard output can be redirected.
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .max_history_size(HISTORY_ENTRIES);
    let mut editor = config
        .and_then(|config| DefaultEditor::with_config(config.build()))
        .map_err(terminal_failed)?;
    let history = history_path();
    // The shell works without a history file, so failures to read or write one pass in silence.
    history
        .iter()
        .for_each(|path| drop(editor.load_history(path)));
    runner.interrupts.enter_shell();
    runner.timing = true;
    say(&format!(
        "upfuse {} on {location}. End statements with a semicolon; type help for more.",
        env!("CARGO_PKG_VERSION")
    ));

    let (mut splitter, mut entry) = (StatementSplitter::new(), String::new());
    loop {
        let prompt = match (entry.is_empty(), runner.in_transaction()) {
            (true, false) => "upfuse> ",
            (true, true) => "upfuse*> ",
            (false, _) => "     -> ",
        };
        let line = match editor.readline(prompt) {
            Ok(line) => line + "\n",
            Err(ReadlineError::Interrupted) => {
                (splitter, entry) = (StatementSplitter::new(), String::new());
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(terminal_failed(error)),
        };
        if entry.is_empty() {
            match line.trim().trim_end_matches(';').to_lowercase().as_str() {
                "exit" | "quit" | "\\q" | ".exit" | ".quit" => return Ok(()),
                command if run_command(runner, command) => continue,
                _ => {}
            }
        }
        splitter.push(&line);
        entry.push_str(&line);
        if splitter.has_partial() {
            continue;
        }
        let _ = editor.add_history_entry(redact(std::mem::take(&mut entry).trim()));
        history
            .iter()
            .for_each(|path| drop(editor.append_history(path)));
        runner.resume();
        // As in a script, the statements after a failing one do not run.
        let statements: Vec<String> = std::iter::from_fn(|| splitter.next_statement()).collect();
        if let Err(error) = statements
            .iter()
            .try_for_each(|statement| runner.run(statement))
        {
            if error.kind() == ErrorKind::Cancelled {
                // The terminal has echoed ^C on the current line.
                say("");
            }
            print_error(error);
        }
    }
}

/// Runs a line that is not SQL. Returns false if it is.
fn run_command(runner: &mut Runner, line: &str) -> bool {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["help" | "?" | "\\?" | "\\h" | ".help"] => say(HELP),
        ["\\format", ref words @ ..] => match Format::from_str(&words.join(" "), true) {
            Ok(format) => runner.format = format.into(),
            Err(_) => say("error: \\format takes table, csv or json"),
        },
        [command, ..] if command.starts_with(['\\', '.']) => {
            say(&format!("error: there is no command {command}; type help"))
        }
        _ => return false,
    }
    true
}

/// `UPFUSE_HISTORY` names the file, or turns it off when empty.
fn history_path() -> Option<PathBuf> {
    match std::env::var_os("UPFUSE_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => std::env::home_dir().map(|home| home.join(".upfuse_history")),
    }
}

fn terminal_failed(error: ReadlineError) -> Error {
    Error::new(ErrorKind::Io, format!("cannot use the terminal: {error}"))
}
