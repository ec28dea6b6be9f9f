//! `upfuse replace --new-only` and `--watch`.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};
use upfuse::{Error, ErrorKind, Result};
use upfuse_sql::frontend::{FileCounts, NewOnly, ReplaceFiles, Watch};
use upfuse_storage::error::Detail;
use upfuse_storage::util::lock;

use super::console::say;
use super::flag_values::parse_seconds;
use super::hints::{note_text, with_flag_for_setting, with_flags};
use super::report::{changes, duration, file_counts};
use super::runner::Runner;

/// How long a watcher waits at most after a failure.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const REMEMBERED_NOTES: usize = 10_000;

#[derive(Args)]
#[command(next_help_heading = "Applying each file once")]
#[group(skip)]
#[command(group(ArgGroup::new("ordered").args(["new_only", "watch", "changes"]).multiple(true)))]
pub(super) struct NewFileArguments {
    /// Apply only the files that the table has no record of, and record them in the same commit
    #[arg(long, group = "once", conflicts_with = "prepare")]
    new_only: bool,
    /// As --new-only, again and again until stopped; waits for files that are still being written
    #[arg(long, group = "once", conflicts_with_all = ["prepare", "dry_run"])]
    pub watch: bool,
    /// How often --watch looks, and how long a new file on a disk must stay unchanged
    #[arg(long, value_name = "SECONDS", default_value = "2", requires = "watch")]
    #[arg(value_parser = parse_seconds)]
    poll: Duration,
    /// Apply a recorded file again if it has changed, instead of failing
    #[arg(long, requires = "once")]
    allow_changed: bool,
    /// Apply a file that is out of order by its name or, with --changes, by its positions, instead
    /// of failing
    #[arg(long, requires = "ordered")]
    pub allow_late: bool,
}

impl NewFileArguments {
    pub fn rules(&self) -> Option<NewOnly> {
        (self.new_only || self.watch).then(|| NewOnly {
            allow_changed: self.allow_changed,
            allow_late: self.allow_late,
            watch: self.watch.then(|| Watch::new(self.poll)),
        })
    }
}

/// Runs the request every `poll` until Ctrl-C, or a failure that waiting cannot mend.
pub(super) fn watch(runner: &mut Runner, poll: Duration, mut request: ReplaceFiles) -> Result<()> {
    // Each round lists the same folder, and would give the same notes.
    let noted = Mutex::new(HashSet::new());
    request.input.notes = Some(Arc::new(move |note, option| {
        let mut noted = lock(&noted);
        if noted.len() == REMEMBERED_NOTES {
            noted.clear();
        }
        if noted.insert(note.to_owned()) {
            say(&note_text(note, option));
        }
    }));
    let interrupts = runner.interrupts.clone();
    let mut watcher = Watcher {
        poll,
        pause: poll,
        has_worked: false,
        waiting: None,
    };
    let rounds = || {
        let mut told = None;
        loop {
            let note = match round(runner, &request) {
                Ok(counts) => watcher.after_success(counts),
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(()),
                Err(error) => Some(watcher.after_failure(error)?),
            };
            if let Some(note) = note.as_ref().filter(|&note| told.as_ref() != Some(note)) {
                say(&format!("note: {note}"));
            }
            told = note;
            if !interrupts.pause(watcher.pause) {
                return Ok(());
            }
        }
    };
    interrupts.during(rounds).0
}

/// Says in one line what it applied, if anything.
fn round(runner: &mut Runner, request: &ReplaceFiles) -> Result<FileCounts> {
    let started = Instant::now();
    let replaced = runner.replace_files(request.clone());
    let replaced = replaced.map_err(with_flag_for_setting)?;
    let files = replaced.files.unwrap_or_default();
    if let Some(definition) = replaced.created {
        say(&format!("Created the table:\n{definition}"));
    }
    if !replaced.added_columns.is_empty() {
        let columns = replaced.added_columns.join(", ");
        say(&format!("Added the columns: {columns}"));
    }
    if files.new > 0 {
        let (changes, elapsed) = (changes(&replaced.report), duration(started.elapsed()));
        let (table, counts) = (&request.table, file_counts(&files));
        say(&format!("{table}: {changes} ({elapsed}); {counts}"));
    }
    Ok(files)
}

struct Watcher {
    poll: Duration,
    /// Before the next round.
    pause: Duration,
    has_worked: bool,
    /// The first file that is still being written, and since when that is so.
    waiting: Option<(String, Instant)>,
}

impl Watcher {
    fn after_success(&mut self, counts: FileCounts) -> Option<String> {
        if !std::mem::replace(&mut self.has_worked, true) {
            say("Watching for new files; Ctrl-C stops");
        }
        self.pause = self.poll;
        let before = self.waiting.take();
        let name = counts.waiting.into_iter().next()?;
        let same = before.filter(|(waiting, _)| *waiting == name);
        let (name, since) = self.waiting.insert(same.unwrap_or((name, Instant::now())));
        // Every new file waits for a round or two, which is no news.
        let is_overdue = since.elapsed() > 3 * self.poll;
        is_overdue.then(|| format!("waiting for {name}, which is still being written"))
    }

    /// A missing folder or a refused key is a mistake at the start, and an outage later.
    fn after_failure(&mut self, error: Error) -> Result<String> {
        let is_outage = matches!(error.kind(), ErrorKind::Io | ErrorKind::Conflict)
            || error.detail() == Some(Detail::InputFile);
        if error.detail() != Some(Detail::InputChanged) {
            if !(self.has_worked && is_outage) {
                return Err(error);
            }
            self.pause = (2 * self.pause).min(LONGEST_PAUSE.max(self.poll));
        }
        let error = with_flags(error);
        Ok(format!("{error}. Nothing is skipped: this is tried again"))
    }
}
