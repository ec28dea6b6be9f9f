//! Runs statements in one session, and prints what they return.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::time::Instant;

use futures::executor::{block_on, block_on_stream};
use upfuse_formats::output::{RowFormat, RowStyle, RowWriter, WriteError};
use upfuse_sql::frontend::{self, ReplaceFiles, ReplacedFiles};

use super::console::say;
use super::interrupt::{Interrupts, cancelled};
use super::report;
use upfuse::{Database, Error, ErrorKind, Outcome, Result, RowStream, Session};

pub(super) struct Runner {
    session: Session,
    pub interrupts: Interrupts,
    pub format: RowFormat,
    pub spreadsheet_safe: Option<bool>,
    has_printed: bool,
    /// Whether to report the time of every statement, not only of writes.
    pub timing: bool,
    /// Why no further statement should start.
    stopped: Option<Error>,
    /// The mirrors whose age has been noted, each with the time that it was complete up to.
    noted: HashSet<(String, i64)>,
}

impl Runner {
    pub fn new(database: &Database, format: RowFormat) -> Result<Self> {
        let session = database.session();
        let interrupts = Interrupts::watch(session.canceller())?;
        Ok(Self {
            session,
            interrupts,
            format,
            spreadsheet_safe: None,
            has_printed: false,
            timing: false,
            stopped: None,
            noted: HashSet::new(),
        })
    }

    pub fn in_transaction(&self) -> bool {
        self.session.in_transaction()
    }

    /// Lets statements run again after Ctrl-C.
    pub fn resume(&mut self) {
        self.stopped = None;
    }

    pub fn run(&mut self, statement: &str) -> Result<()> {
        if let Some(reason) = &self.stopped {
            return Err(reason.clone());
        }
        let (result, pressed) = self.interrupts.clone().during(|| self.execute(statement));
        if pressed {
            self.stopped = Some(cancelled());
        }
        result
    }

    pub fn replace_files(&mut self, request: ReplaceFiles) -> Result<ReplacedFiles> {
        self.interrupts
            .during(|| block_on(frontend::replace_files(&mut self.session, request)))
            .0
    }

    fn execute(&mut self, statement: &str) -> Result<()> {
        let started = Instant::now();
        let outcome = block_on(self.session.execute(statement));
        for note in self.session.notes() {
            say(&format!("note: {note}"));
        }
        let summary = match outcome? {
            Outcome::Rows(rows) => {
                let count = self.print(rows)?;
                self.timing.then(|| report::counted(count, "row"))
            }
            Outcome::Written(written) => Some(report::changes(&written)),
            _ => self.timing.then(|| "Done".to_owned()),
        };
        self.note_ages();
        if let Some(summary) = summary {
            say(&format!(
                "{summary} ({})",
                report::duration(started.elapsed())
            ));
        }
        Ok(())
    }

    fn note_ages(&mut self) {
        for used in frontend::last_read(&self.session) {
            if let Some(note) = used.staleness()
                && self.noted.insert((used.database, used.complete_us))
            {
                say(&format!(
                    "note: {note}; `upfuse serve --mirror` gives fresh reads"
                ));
            }
        }
    }

    fn print(&mut self, rows: RowStream) -> Result<u64> {
        let out = io::stdout();
        let style = RowStyle::new(self.format, out.is_terminal(), self.spreadsheet_safe);
        let mut writer = RowWriter::new(out.lock(), style, &rows.schema())?;
        if std::mem::replace(&mut self.has_printed, true) && self.format.is_binary() {
            let message = "Parquet and Arrow output holds the rows of one statement; write the \
                           others with COPY … TO";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut count = 0;
        for batch in block_on_stream(rows) {
            let batch = batch?;
            self.interrupts.check()?;
            if let Err(error) = writer.write(&batch) {
                return self.output_failed(error).map(|()| count);
            }
            count += batch.num_rows() as u64;
        }
        writer
            .finish()
            .or_else(|error| self.output_failed(error))
            .map(|()| count)
    }

    /// A reader such as `head` may leave when it has enough. That fails only statements still to
    /// come.
    fn output_failed(&mut self, error: WriteError) -> Result<()> {
        let error = match error {
            WriteError::Rows(error) => return Err(error),
            WriteError::Stream(error) => error,
        };
        if error.kind() != io::ErrorKind::BrokenPipe {
            return Err(Error::new(
                ErrorKind::Io,
                format!("cannot write to standard output: {error}"),
            ));
        }
        let message = "standard output was closed, so the remaining statements did not run";
        self.stopped = Some(Error::new(ErrorKind::Io, message));
        Ok(())
    }
}
