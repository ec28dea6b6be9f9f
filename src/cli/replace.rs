//! `upfuse replace`: a progress bar while it runs, and the funnel afterwards.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use upfuse_sql::{ReplaceFiles, ReplacedFiles};

use super::console::say;
use super::report;
use super::runner::Runner;
use crate::{Error, Result};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const WAITING: &str = "{spinner} {msg} ({elapsed})";
const READING: &str = "{spinner} Reading {wide_bar} {human_pos} of {human_len} rows ({eta} left)";

pub(super) fn run(runner: &mut Runner, request: ReplaceFiles) -> Result<()> {
    let (started, table, dry_run) = (Instant::now(), request.table.clone(), request.dry_run);
    let replaced = with_progress(runner, request)?;
    say(&summary(&table, &replaced, dry_run, started.elapsed()));
    Ok(())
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
    request.input.notes = Some(Arc::new(move |note| {
        for_notes.suspend(|| say(&format!("note: {note}")))
    }));
    request.progress = Some(Arc::new(move |rows, total| advance(&for_rows, rows, total)));
    let outcome = runner.replace_files(request);
    bar.finish_and_clear();
    outcome.map_err(with_flag_for_setting)
}

/// This command has no SET, so advice to use one names the flag that does the same.
fn with_flag_for_setting(error: Error) -> Error {
    let message = error
        .to_string()
        .replace("SET replace_duplicate_keys = 'last'", "--last-wins");
    Error::new(error.kind(), message)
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

fn summary(table: &str, replaced: &ReplacedFiles, dry_run: bool, elapsed: Duration) -> String {
    let mut lines = Vec::new();
    if let Some(definition) = &replaced.created {
        lines.push(format!(
            "{} the table:\n{definition}",
            if dry_run { "Would create" } else { "Created" }
        ));
    }
    if !replaced.added_columns.is_empty() {
        lines.push(format!(
            "{} the columns: {}",
            if dry_run { "Would add" } else { "Added" },
            replaced.added_columns.join(", ")
        ));
    }
    let (changes, elapsed) = (report::changes(&replaced.report), report::duration(elapsed));
    lines.push(if dry_run {
        format!("Dry run, nothing written. {table} would have {changes} ({elapsed})")
    } else {
        format!("{table}: {changes} ({elapsed})")
    });
    lines.extend(report::funnel(&replaced.report, dry_run));
    lines.join("\n")
}
