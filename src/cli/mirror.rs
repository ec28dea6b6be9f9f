//! `upfuse mirror`, and the mirrors of `upfuse serve`.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use upfuse_formats::output::{escape_controls, grouped};
use upfuse_mirror::{MAX_RANGES, Mirror, MirrorOptions, Notes};
use upfuse_sql::frontend::storage;
use upfuse_storage::Cancel;
use upfuse_storage::mirrors::MirrorStatus;

use super::console::say;
use super::flag_values::parse_seconds;
use super::hints::with_flags;
use super::interrupt::cancel_on_signals;
use upfuse::{Database, Error, ErrorKind, Options, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// Without a terminal, the progress of a copy is printed as lines.
const PRINT_EVERY: Duration = Duration::from_secs(10);
const TABLES_SHOWN: usize = 8;

#[derive(Args)]
pub(super) struct MirrorArguments {
    /// A folder, created on first use, or s3://bucket/prefix
    #[arg(value_name = "DB")]
    database: String,
    /// mysql://USER@HOST:PORT/DATABASE or postgres://USER@HOST:PORT/DATABASE, with the password in
    /// the variable UPFUSE_SOURCE_PASSWORD. Parameters: schema, into, sslmode, sslrootcert, sslcert,
    /// sslkey, publication
    url: String,
    /// End once all that the source had at the start is applied
    #[arg(long)]
    until_caught_up: bool,
    /// Remove what the mirror made on the source, and keep its tables as ordinary ones
    #[arg(long, conflicts_with_all = ["until_caught_up", "tables", "exclude", "resync"])]
    detach: bool,
    /// With --detach: do not contact the source
    #[arg(long, requires = "detach")]
    source_is_gone: bool,
    #[command(flatten)]
    flags: MirrorFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Mirroring")]
pub(super) struct MirrorFlags {
    /// The tables to mirror, such as orders or 'sales.day_*'; '*' is all, later ones included
    /// [default: as last time, else all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tables: Option<Vec<String>>,
    /// Tables and columns to leave out, or '' for none [default: as last time]
    #[arg(long, value_name = "TABLE,TABLE.COLUMN", value_delimiter = ',')]
    exclude: Option<Vec<String>>,
    /// Tables and columns to mirror although they may hold excluded values [default: as last time]
    #[arg(long, value_name = "TABLE,TABLE.COLUMN", value_delimiter = ',')]
    include: Option<Vec<String>>,
    /// Columns to mirror as text, for infinity or zero dates [default: as last time]
    #[arg(long, value_name = "TABLE.COLUMN", value_delimiter = ',')]
    as_text: Option<Vec<String>>,
    /// Copy this table again; '*' starts the whole mirror anew
    #[arg(long, value_name = "TABLE", value_delimiter = ',')]
    resync: Vec<String>,
    /// Connections that copy at the same time
    #[arg(long, value_name = "N", default_value_t = MirrorOptions::default().workers as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: u16,
    /// Key ranges to cut each table into; 1 reads it whole [default: by its size]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_RANGES as i64))]
    chunks_per_table: Option<u16>,
    /// Logged rows after which a batch is committed; with 1, each source transaction is
    #[arg(long, value_name = "N", default_value_t = MirrorOptions::default().batch_size)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    batch_size: u64,
    /// Seconds after which a batch is committed
    #[arg(long, value_name = "SECONDS", default_value = "0.25", value_parser = parse_seconds)]
    batch_age: Duration,
    /// Rows a second that a running mirror compares with its source; 0 turns the check off
    #[arg(long, value_name = "ROWS", default_value_t = MirrorOptions::default().check_rate)]
    check_rate: u64,
}

impl MirrorFlags {
    fn options(&self, notes: Notes) -> MirrorOptions {
        let tidy = |names: &Vec<String>| -> Vec<String> {
            let names = names.iter().map(|name| name.trim().to_owned());
            names.filter(|name| !name.is_empty()).collect()
        };
        MirrorOptions {
            tables: self.tables.as_ref().map(tidy),
            excluded: self.exclude.as_ref().map(tidy),
            included: self.include.as_ref().map(tidy),
            check_rate: self.check_rate,
            as_text: self.as_text.as_ref().map(tidy),
            resync: tidy(&self.resync),
            workers: self.workers.into(),
            chunks_per_table: self.chunks_per_table.map(usize::from),
            batch_size: self.batch_size,
            batch_age: self.batch_age,
            until_caught_up: false,
            notes,
            notes_failure: false,
            reword: with_flags,
        }
    }
}

pub(super) fn run(arguments: &MirrorArguments, options: Options) -> Result<()> {
    let bar = match io::stderr().is_terminal() {
        true => ProgressBar::no_length(),
        false => ProgressBar::hidden(),
    };
    let style = ProgressStyle::with_template("{msg}");
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    let for_notes = bar.clone();
    let notes = Arc::new(move |note: &str| for_notes.suspend(|| say(note)));
    let mirror_options = MirrorOptions {
        until_caught_up: arguments.until_caught_up,
        ..arguments.flags.options(notes)
    };
    let database = Database::open_with(&arguments.database, options)?;
    let cancel = Cancel::default();
    let mut mirror = Mirror::new(
        storage(&database),
        &arguments.url,
        mirror_options,
        cancel.clone(),
    )?;
    cancel_on_signals(cancel)?;
    let outcome = match arguments.detach {
        true => mirror.detach(arguments.source_is_gone),
        false => mirror.start().and_then(|()| {
            storage(&database).start_upkeep();
            watch(&mut mirror, &bar)
        }),
    };
    bar.finish_and_clear();
    match outcome {
        Err(error) if error.kind() != ErrorKind::Cancelled => Err(error),
        Err(_) if arguments.until_caught_up || arguments.detach => Err(Error::new(
            ErrorKind::Cancelled,
            "stopped before the end; the same command goes on from here",
        )),
        Err(_) => {
            say("Stopped. The same command goes on from here.");
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}

fn watch(mirror: &mut Mirror, bar: &ProgressBar) -> Result<()> {
    let mut shown = Instant::now();
    while !mirror.has_ended() {
        std::thread::sleep(POLL_INTERVAL);
        if !bar.is_hidden() && shown.elapsed() >= REDRAW_EVERY {
            let status = mirror.status();
            let lines = [vec![summary(&status)], copies(&status)].concat();
            let lines: Vec<_> = lines.iter().map(|line| escape_controls(line)).collect();
            bar.set_message(lines.join("\n"));
            shown = Instant::now();
        } else if shown.elapsed() >= PRINT_EVERY {
            copies(&mirror.status()).iter().for_each(|line| say(line));
            shown = Instant::now();
        }
    }
    mirror.wait()
}

fn summary(status: &MirrorStatus) -> String {
    let rate = grouped(status.rows_per_second as u64);
    let mut line = format!("{}: {rate} rows a second", status.phase);
    if let Some(lag) = status.lag_seconds {
        line += &format!(", {lag:.1} s behind, at {}", status.position);
    }
    line
}

fn copies(status: &MirrorStatus) -> Vec<String> {
    let started = status.copies.iter().filter(|(_, rows, _)| *rows > 0);
    let line = |(table, rows, in_all): &(String, u64, u64)| {
        let (rows, in_all) = (grouped(*rows), grouped(*in_all));
        format!("  {table}: {rows} of about {in_all} rows")
    };
    started.take(TABLES_SHOWN).map(line).collect()
}

/// Starts a mirror of each source. One that fails later says so, and leaves the server running.
#[cfg(feature = "server")]
pub(super) fn start_all(
    database: &Database,
    urls: &[String],
    flags: &MirrorFlags,
) -> Result<Vec<Mirror>> {
    let (mut mirrors, mut taken) = (Vec::new(), std::collections::HashSet::new());
    for url in urls {
        let mut names = Mirror::databases_of(url)?;
        if let Some(name) = names.iter().find(|name| !taken.insert(name.to_lowercase())) {
            let message = format!(
                "two sources would both become the database {name}: give one another name, with \
                 into=NAME in its URL"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let name = names.swap_remove(0);
        let notes = Arc::new(move |note: &str| say(&format!("Mirror {name}: {note}")));
        let options = MirrorOptions {
            notes_failure: true,
            ..flags.options(notes)
        };
        mirrors.push(Mirror::new(
            storage(database),
            url,
            options,
            Cancel::default(),
        )?);
    }
    for mirror in &mut mirrors {
        mirror.start()?;
    }
    Ok(mirrors)
}
