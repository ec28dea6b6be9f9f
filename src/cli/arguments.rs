//! The list of commands. Each declares its own flags.

use clap::{CommandFactory, Parser, Subcommand};

use super::flag_values::parse_size;
use upfuse::Error;

const EXAMPLES: &str = "Examples:
  upfuse demo
  upfuse replace ./shop orders orders.csv --on id
  upfuse sql ./shop -c \"SELECT status, count(*) FROM orders GROUP BY status\"";

/// A columnar table engine whose upserts cost what the change costs.
#[derive(Parser)]
#[command(name = "upfuse", version, after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Memory to stay within, such as 512MB; larger work spills to disk [default: a share of the
    /// machine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<u64>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run SQL from the command line, a file or standard input, or in a shell
    #[command(after_help = "Examples:
  upfuse sql ./shop
  upfuse sql ./shop -c \"REPLACE INTO orders SELECT * FROM 'changes.parquet'\"
  upfuse sql ./shop --format csv -f report.sql > report.csv")]
    Sql(super::sql::SqlArguments),
    /// Upsert Parquet, CSV, JSON or Excel files into a table, in one commit
    #[command(after_help = "Examples:
  upfuse replace ./shop orders orders.csv --on id
  upfuse replace ./shop orders 'changes/*.parquet' --delete-when \"op = 'delete'\"
  upfuse replace ./shop orders part-1.parquet --prepare part-1.json")]
    Replace(Box<super::replace::ReplaceArguments>),
    /// Publish the writes of `upfuse replace --prepare`, all in one commit
    #[command(after_help = "Example:
  upfuse commit ./shop part-1.json part-2.json")]
    Commit(super::prepared::CommitArguments),
    /// Copy one state of a database to a folder or bucket; a later run copies only new files
    #[command(after_help = "Examples:
  upfuse backup ./shop s3://backups/shop
  upfuse backup s3://backups/shop ./restored")]
    Backup(super::backup::BackupArguments),
    /// Serve MySQL clients, Prometheus and the dashboard
    #[cfg(feature = "server")]
    Serve(Box<super::serve::ServeArguments>),
    /// Copy a MySQL database or a PostgreSQL schema, then follow its log
    #[cfg(feature = "mirror")]
    Mirror(Box<super::mirror::MirrorArguments>),
    /// Compare a mirror with its source, and list the keys that differ
    #[cfg(feature = "mirror")]
    Verify(super::verify::VerifyArguments),
    /// Generate a table of orders, upsert changes into it, and show what each one cost
    Demo(super::demo::DemoArguments),
    /// Print a script that completes upfuse's commands and flags in a shell
    #[command(after_help = "Examples:
  upfuse completions bash > ~/.local/share/bash-completion/completions/upfuse
  upfuse completions zsh > ~/.zfunc/_upfuse
  upfuse completions fish > ~/.config/fish/completions/upfuse.fish")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether it runs until it is stopped, and so does its upkeep in the background.
    pub fn lives_on(&self) -> bool {
        match self {
            Self::Sql(arguments) => arguments.is_shell(),
            Self::Replace(arguments) => arguments.watches(),
            #[cfg(feature = "server")]
            Self::Serve(_) => true,
            #[cfg(feature = "mirror")]
            Self::Mirror(_) => true,
            _ => false,
        }
    }
}

/// Ends the process as the parser does on a bad flag.
pub(super) fn exit_with_usage(command: &str, error: &Error) -> ! {
    let mut program = Arguments::command();
    program.build();
    let mut command = program.find_subcommand(command).unwrap_or(&program).clone();
    command
        .error(clap::error::ErrorKind::InvalidValue, error)
        .exit()
}
