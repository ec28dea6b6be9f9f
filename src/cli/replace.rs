//! `upfuse replace`: a progress bar while it runs, and the funnel afterwards.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use upfuse_formats::input::InputOptions;
use upfuse_sql::frontend::{ReplaceFiles, ReplacedFiles};

use super::change_flags::ChangeArguments;
use super::console::say;
use super::hints::{note_text, with_flag_for_setting, with_flags};
use super::new_files::{self, NewFileArguments};
use super::report;
use super::runner::Runner;
use upfuse::Result;

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const WAITING: &str = "{spinner} {msg} ({elapsed})";
const READING: &str = "{spinner} Reading {wide_bar} {human_pos} of {human_len} rows ({eta} left)";

#[derive(Args)]
pub(super) struct ReplaceArguments {
    /// A folder, created on first use, or s3://bucket/prefix
    #[arg(value_name = "DB")]
    pub database: String,
    /// The table; a missing one is created from the files
    table: String,
    /// Files, globs, folders or URLs, perhaps packed with gzip or zstd; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<String>,
    /// The conflict key, and the primary key of a new table [default: the table's primary key]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    on: Vec<String>,
    /// The cluster key of a new table [default: its primary key]
    #[arg(long, value_name = "EXPRS")]
    cluster_by: Option<String>,
    /// The column of a new table whose highest value wins among the rows of a key
    #[arg(long, value_name = "COL")]
    version_column: Option<String>,
    /// Check the files and report what would change, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Store the rows and find their matches, but leave the commit to `upfuse commit DB OUT.json`;
    /// - is standard output
    #[arg(long, value_name = "OUT.json")]
    #[arg(conflicts_with_all = ["dry_run", "add_columns"])]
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
    /// Keep the stored values that a file or a record leaves out, instead of failing
    #[arg(long)]
    update_only_given: bool,
    /// Set the values that a file or a record leaves out to their default, instead of failing
    #[arg(long, conflicts_with = "update_only_given")]
    reset_missing: bool,
    #[command(flatten)]
    reading: ReadingArguments,
    #[command(flatten)]
    new_files: NewFileArguments,
    #[command(flatten)]
    changes: ChangeArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Reading files (each is worked out from the contents unless given)")]
struct ReadingArguments {
    /// arrow, csv, json, parquet or xlsx
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<String>,
    /// Such as utf-16le, windows-1252 or shift_jis [default: by the byte order mark, or utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// comma, semicolon, tab, bar, or one character
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<String>,
    /// With no, a double quote is a character like any other
    #[arg(long, value_name = "yes|no")]
    quotes: Option<String>,
    /// What escapes a quote: quote [default], backslash (inside quotes, as Spark writes) or
    /// backslash-anywhere
    #[arg(long, value_name = "STYLE")]
    escape: Option<String>,
    /// With no, the first row holds values, and columns match by position
    #[arg(long, value_name = "yes|no")]
    header: Option<String>,
    /// How many lines stand above the header
    #[arg(long, value_name = "N")]
    skip_rows: Option<String>,
    /// With keep, a row without values is a row of NULLs
    #[arg(long, value_name = "keep|skip")]
    blank_rows: Option<String>,
    /// The sheet of a workbook, by name or by number from 1
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Which cells of a merged range get its value
    #[arg(long, value_name = "all|first")]
    merged_cells: Option<String>,
    /// Text that means NULL in every column, text columns included
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// New columns to keep as text, whatever they look like
    #[arg(long, value_name = "COLS")]
    text_columns: Option<String>,
    /// Columns of the files to leave out
    #[arg(long, value_name = "COLS")]
    ignore_columns: Option<String>,
    /// Read the unnamed index that pandas saves as a column of this name
    #[arg(long, value_name = "NAME")]
    index_column: Option<String>,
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
    /// Whether folders named name=value are columns [default: yes]
    #[arg(long, value_name = "yes|no")]
    partitions: Option<String>,
}

impl ReplaceArguments {
    pub fn watches(&self) -> bool {
        self.new_files.watch
    }

    pub fn request(&self) -> Result<ReplaceFiles> {
        let mut input = self.changes.added_to(self.reading.options()?)?;
        if self.new_files.allow_late {
            input.set("allow_late", "yes")?;
        }
        Ok(ReplaceFiles {
            table: self.table.clone(),
            files: self.files.clone(),
            frames: Vec::new(),
            input,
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
            reset_missing: self.reset_missing,
            version_column: self.version_column.clone(),
            new_only: self.new_files.rules(),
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
            ("escape", &self.escape),
            ("header", &self.header),
            ("skip_rows", &self.skip_rows),
            ("blank_rows", &self.blank_rows),
            ("sheet", &self.sheet),
            ("merged_cells", &self.merged_cells),
            ("null", &self.null),
            ("text_columns", &self.text_columns),
            ("ignore_columns", &self.ignore_columns),
            ("index_column", &self.index_column),
            ("decimal_mark", &self.decimal_mark),
            ("date_order", &self.date_order),
            ("base_year", &self.base_year),
            ("nanoseconds", &self.nanoseconds),
            ("partitions", &self.partitions),
        ];
        let mut options = InputOptions::default();
        options.reword = Some(with_flags);
        for (name, value) in flags {
            if let Some(value) = value {
                options.set(name, value)?;
            }
        }
        Ok(options)
    }
}

pub(super) fn run(runner: &mut Runner, request: ReplaceFiles) -> Result<()> {
    let watch = request.new_only.as_ref().and_then(|new| new.watch.as_ref());
    let Some(poll) = watch.map(|watch| watch.quiet) else {
        let (started, table, dry_run) = (Instant::now(), request.table.clone(), request.dry_run);
        let replaced = with_progress(runner, request)?;
        say(&report::summary(
            &table,
            &replaced,
            dry_run,
            started.elapsed(),
        ));
        return Ok(());
    };
    new_files::watch(runner, poll, request)
}

pub(super) fn with_progress(
    runner: &mut Runner,
    mut request: ReplaceFiles,
) -> Result<ReplacedFiles> {
    // A bar would draw over rows that are being typed.
    let is_typed = io::stdin().is_terminal() && request.files.iter().any(|file| file == "-");
    let bar = if io::stderr().is_terminal() && !is_typed {
        start_bar()
    } else {
        ProgressBar::hidden()
    };
    let (for_notes, for_rows) = (bar.clone(), bar.clone());
    request.input.notes = Some(Arc::new(move |note, option| {
        for_notes.suspend(|| say(&note_text(note, option)))
    }));
    request.progress = Some(Arc::new(move |rows, total| advance(&for_rows, rows, total)));
    let outcome = runner.replace_files(request);
    bar.finish_and_clear();
    outcome.map_err(with_flag_for_setting)
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn start_bar() -> ProgressBar {
    let bar = ProgressBar::no_length()
        .with_style(style(WAITING))
        .with_message("Checking the files");
    bar.enable_steady_tick(REDRAW_EVERY);
    bar
}

fn advance(bar: &ProgressBar, rows: u64, total: Option<u64>) {
    match total {
        Some(total) if rows < total => {
            bar.set_length(total);
            bar.set_style(style(READING));
            bar.set_position(rows);
        }
        _ => {
            bar.set_style(style(WAITING));
            bar.set_message(format!("Writing {}", report::counted(rows, "row")));
        }
    }
}
