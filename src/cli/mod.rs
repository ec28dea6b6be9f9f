//! The `upfuse` command. Standard output carries query rows only; all else goes to standard error.

mod arguments;
mod backup;
mod change_flags;
mod completions;
mod console;
mod demo;
mod flag_values;
mod hints;
mod huge_pages;
mod interrupt;
#[cfg(feature = "mirror")]
mod mirror;
mod new_files;
mod passwords;
mod prepared;
mod replace;
mod runner;
mod script;
#[cfg(feature = "server")]
mod serve;
mod shell;
mod sql;
#[cfg(feature = "mirror")]
mod verify;

use std::ffi::OsString;

use clap::Parser;
use upfuse_formats::output::RowFormat;
use upfuse_sql::frontend::storage;

use self::arguments::{Arguments, Command};
pub use self::flag_values::parse_size;
use self::runner::Runner;
use upfuse::{Database, Error, ErrorKind, Options, Result, report};

/// Runs a command line, whose first word names the program. It takes over the process's signals, and
/// may end it. The status is 0 when done, 1 on failure and 2 on wrong usage.
pub fn main(words: Vec<OsString>) -> u8 {
    passwords::remember(&words);
    let Arguments {
        command,
        memory_limit,
    } = Arguments::try_parse_from(&words).unwrap_or_else(|error| {
        // The parser quotes what it does not take, so it gets to fail again with nothing to hide.
        let again = Arguments::try_parse_from(passwords::hidden_in(&words));
        again.err().unwrap_or(error).exit()
    });
    hide_handled_panics();
    huge_pages::fit_to(memory_limit);
    let mut options = Options::default();
    options.memory_limit = memory_limit;
    options.inline_upkeep = !command.lives_on();
    let is_watcher = matches!(&command, Command::Replace(arguments) if arguments.watches());
    let open = |location: &str, format: RowFormat| {
        let database = Database::open_with(location, options.clone())?;
        if is_watcher {
            storage(&database).start_upkeep();
        }
        Runner::new(&database, format)
    };
    let outcome = match command {
        Command::Sql(arguments) => open(&arguments.database, arguments.format.into())
            .and_then(|mut runner| sql::run(&mut runner, &arguments)),
        Command::Replace(arguments) => {
            let request = arguments
                .request()
                .unwrap_or_else(|error| arguments::exit_with_usage("replace", &error));
            match &arguments.prepare {
                Some(path) => {
                    prepared::prepare(&arguments.database, options.clone(), request, path)
                }
                None => open(&arguments.database, RowFormat::Table)
                    .and_then(|mut runner| replace::run(&mut runner, request)),
            }
        }
        Command::Commit(arguments) => prepared::commit(&arguments, options.clone()),
        Command::Backup(arguments) => backup::run(&arguments, options.clone()),
        #[cfg(feature = "server")]
        Command::Serve(arguments) => serve::run(&arguments, options.clone()),
        #[cfg(feature = "mirror")]
        Command::Mirror(arguments) => mirror::run(&arguments, options.clone()),
        Command::Completions { shell } => completions::print(shell),
        #[cfg(feature = "mirror")]
        Command::Verify(arguments) => verify::run(&arguments, options.clone()),
        Command::Demo(arguments) => {
            demo::run(&arguments, &|location| open(location, RowFormat::Table))
        }
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            console::print_error(error);
            1
        }
    }
}

/// A decoder's panic on a damaged file becomes an error that names the file, so the panic is not printed.
pub fn hide_handled_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !upfuse_formats::input::panic_is_handled() {
            print(panic);
        }
    }));
}

/// For commands that have no use for a new folder.
fn open_existing(location: &str, options: Options) -> Result<Database> {
    let folder = location.strip_prefix("file://").unwrap_or(location);
    if !folder.contains("://") && matches!(std::fs::exists(folder), Ok(false)) {
        let message = format!("there is no database at {location}");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Database::open_with(location, options)
}
