//! The commands and their flags.

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use upfuse_formats::input::InputOptions;
use upfuse_formats::output::TextFormat;
use upfuse_sql::ReplaceFiles;

use crate::{Error, Result};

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
    Sql(SqlArguments),
    /// Upsert Parquet, CSV, JSON or Excel files into a table, in one commit
    #[command(after_help = "Examples:
  upfuse replace ./shop orders orders.csv --on id
  upfuse replace ./shop orders 'changes/*.parquet' --delete-when \"op = 'delete'\"
  upfuse replace ./shop orders part-1.parquet --prepare part-1.json")]
    Replace(Box<ReplaceArguments>),
    /// Publish the writes of `upfuse replace --prepare`, all in one commit
    #[command(after_help = "Example:
  upfuse commit ./shop part-1.json part-2.json")]
    Commit(super::prepared::CommitArguments),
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
    Demo(DemoArguments),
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

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

impl From<Format> for TextFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Table => Self::Table,
            Format::Csv => Self::Csv,
            Format::Json => Self::JsonLines,
        }
    }
}

#[derive(Args)]
pub(super) struct ReplaceArguments {
    /// A folder, created on first use, or s3://bucket/prefix
    #[arg(value_name = "DB")]
    pub database: String,
    /// The table; a missing one is created from the files
    table: String,
    /// Files or globs, perhaps packed with gzip or zstd; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<String>,
    /// The conflict key, and the primary key of a new table [default: the table's primary key]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    on: Vec<String>,
    /// The cluster key of a new table [default: its primary key]
    #[arg(long, value_name = "EXPRS")]
    cluster_by: Option<String>,
    /// Check the files and report what would change, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Store the rows and find their matches, but leave the commit to `upfuse commit DB OUT.json`;
    /// - is standard output
    #[arg(long, value_name = "OUT.json")]
    #[arg(conflicts_with_all = ["dry_run", "add_columns", "update_only_given"])]
    pub prepare: Option<String>,
    /// Rows for which this SQL condition is true only delete their key
    #[arg(long, value_name = "EXPR")]
    delete_when: Option<String>,
    /// Of rows with the same key keep the last, instead of failing
    #[arg(long)]
    last_wins: bool,
    /// Add columns that the files have and the table lacks, instead of failing
    #[arg(long)]
    add_columns: bool,
    /// Keep the stored values of columns that the files lack, instead of resetting them
    #[arg(long)]
    update_only_given: bool,
    #[command(flatten)]
    reading: ReadingArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Reading files (each is worked out from the contents unless given)")]
struct ReadingArguments {
    /// csv, json, parquet or xlsx
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<String>,
    /// Such as utf-8, utf-16le, windows-1250 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// comma, semicolon, tab, bar, or one character
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<String>,
    /// With no, a double quote is a character like any other
    #[arg(long, value_name = "yes|no")]
    quotes: Option<String>,
    /// With no, the first row holds values, and columns match by position
    #[arg(long, value_name = "yes|no")]
    header: Option<String>,
    /// How many lines stand above the header
    #[arg(long, value_name = "N")]
    skip_rows: Option<String>,
    /// The sheet of a workbook, by name or by number from 1
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Text that means NULL in every column, text columns included
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// New columns to keep as text, whatever they look like
    #[arg(long, value_name = "COLS")]
    text_columns: Option<String>,
    /// With point, 1,234 is over a thousand; with comma, just over one
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<String>,
    /// Whether 01/02/2024 starts with the day or the month
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<String>,
    /// The earliest year that a two-digit year can mean
    #[arg(long, value_name = "YEAR")]
    base_year: Option<String>,
    /// What to do with digits past the microsecond [default: refuse]
    #[arg(long, value_name = "refuse|drop")]
    nanoseconds: Option<String>,
}

#[derive(Args)]
pub(super) struct DemoArguments {
    /// Where to keep the table demo_orders, replacing an earlier one [default: a temporary folder]
    #[arg(value_name = "DB")]
    pub database: Option<String>,
    /// How many orders to start with
    #[arg(long, default_value_t = 3_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1000..=1_000_000_000))]
    pub rows: u32,
    /// The same seed gives the same orders
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl ReplaceArguments {
    pub fn request(&self) -> Result<ReplaceFiles> {
        Ok(ReplaceFiles {
            table: self.table.clone(),
            files: self.files.clone(),
            input: self.reading.options()?,
            on: self
                .on
                .iter()
                .map(|column| column.trim().to_owned())
                .collect(),
            cluster_by: self.cluster_by.clone(),
            dry_run: self.dry_run,
            prepare: self.prepare.is_some(),
            delete_when: self.delete_when.clone(),
            last_wins: self.last_wins,
            add_columns: self.add_columns,
            update_only_given: self.update_only_given,
            progress: None,
        })
    }
}

impl ReadingArguments {
    fn options(&self) -> Result<InputOptions> {
        let flags = [
            ("format", &self.input_format),
            ("encoding", &self.encoding),
            ("delimiter", &self.delimiter),
            ("quotes", &self.quotes),
            ("header", &self.header),
            ("skip_rows", &self.skip_rows),
            ("sheet", &self.sheet),
            ("null", &self.null),
            ("text_columns", &self.text_columns),
            ("decimal_mark", &self.decimal_mark),
            ("date_order", &self.date_order),
            ("base_year", &self.base_year),
            ("nanoseconds", &self.nanoseconds),
        ];
        let mut options = InputOptions::default();
        for (name, value) in flags {
            if let Some(value) = value {
                options.set(name, value)?;
            }
        }
        Ok(options)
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

#[cfg(any(feature = "mirror", feature = "server"))]
pub(super) fn parse_seconds(text: &str) -> Result<std::time::Duration, String> {
    const YEAR_SECONDS: f64 = 365.0 * 86_400.0;
    match text.parse() {
        Ok(seconds @ 0.001..=YEAR_SECONDS) => Ok(std::time::Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds above 0, such as 30 or 0.5".into()),
    }
}

/// Reads a size such as `512MB` or `1.5G`. Units are powers of 1024.
pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    const LEAST_BYTES: f64 = (1 << 20) as f64;
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(
        lower
            .find(|first: char| first.is_ascii_alphabetic())
            .unwrap_or(lower.len()),
    );
    let power = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power));
    match bytes {
        Some(bytes) if bytes >= LEAST_BYTES => Ok(bytes as u64),
        Some(_) => Err("the least is 1MB; give a number and a unit, such as 512MB".into()),
        None => Err("give a number and a unit, such as 512MB or 4GB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_in_any_case_and_refuse_the_rest() {
        assert_eq!(parse_size("512MB"), Ok(512 << 20));
        assert_eq!(parse_size("1.5 gib"), Ok(3 << 29));
        assert_eq!(parse_size("268435456"), Ok(256 << 20));
        for bad in ["", "MB", "512", "-1GB", "1XB", "lots", "nan"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
