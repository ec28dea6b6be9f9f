//! One connection. Python makes sure that one thread at a time runs a statement in it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use upfuse::report::{changes, duration, funnel, summary};
use upfuse::{Canceller, Database, Options, Outcome, PreparedWrite, WriteReport};
use upfuse_sql::frontend::{self, DatabaseExt, storage};
use upfuse_storage::Cancel;
use upfuse_storage::util::lock;

use crate::error::{Failure, Result, invalid};
use crate::from_python::parameters;
use crate::owned::Owned;
use crate::rows::Rows;
use crate::upsert::{Frames, Request, report};
use crate::wait::{cancellable, detached, in_thread};

const NOUN: &str = "connection";

/// A session, and the database that it is of.
#[pyclass(frozen, module = "upfuse._native")]
pub(crate) struct Session {
    session: Owned<upfuse::Session>,
    /// What is needed while a statement runs.
    shared: Owned<(Database, Canceller)>,
    /// The stopped mirrors whose age has been noted, each with the time that it is complete up to.
    noted: Mutex<HashSet<(String, i64)>>,
}

impl Session {
    fn of(database: Database) -> Self {
        let session = database.session();
        Self {
            shared: Owned::new(NOUN, (database, session.canceller())),
            session: Owned::new(NOUN, session),
            noted: Mutex::default(),
        }
    }

    pub fn database(&self) -> upfuse::Result<Database> {
        self.shared.with(|(database, _)| database.clone())
    }

    /// Runs a statement, which is given the session and a function that cancels it.
    fn run<T>(
        &self,
        statement: impl FnOnce(&mut upfuse::Session, &dyn Fn()) -> Result<T>,
    ) -> Result<T> {
        let mut session = self.session.take()?;
        let canceller = session.canceller();
        let answer = statement(&mut session, &|| canceller.cancel());
        self.session.put_back(session);
        answer
    }
}

#[pymethods]
impl Session {
    #[new]
    fn open(py: Python, location: String, memory_limit: Option<&str>) -> Result<Self> {
        let mut options = Options::default();
        options.memory_limit = (memory_limit.map(upfuse::cli::parse_size).transpose())
            .map_err(|why| invalid(format!("memory_limit: {why}")))?;
        let is_remote = location.contains("://");
        let open = move || Database::open_with(&location, options);
        Ok(Self::of(match is_remote {
            true => in_thread(py, &Cancel::default(), open)?,
            false => detached(py, open)?,
        }))
    }

    /// Another session of the same open database.
    fn duplicate(&self) -> Result<Self> {
        Ok(Self::of(self.database()?))
    }

    fn location(&self) -> Result<String> {
        Ok(self.database()?.location().to_owned())
    }

    fn in_transaction(&self) -> Result<bool> {
        Ok(self.session.with(|session| session.in_transaction())?)
    }

    fn cancel(&self) -> Result<()> {
        Ok(self.shared.with(|(_, canceller)| canceller.cancel())?)
    }

    /// Returns the statement's rows, its report or `None`, and what it has noted.
    fn execute<'py>(
        &self,
        py: Python<'py>,
        text: String,
        values: &Bound<'py, PyAny>,
    ) -> Result<(Bound<'py, PyAny>, Vec<String>)> {
        let (values, started) = (parameters(values)?, Instant::now());
        let (outcome, notes) = self.run(|session, cancel| {
            let outcome = cancellable(py, session.execute_with(text, values), cancel)?;
            let reads = frontend::last_read(session).into_iter();
            let ages = reads.filter_map(|read| {
                let note = read.staleness()?;
                lock(&self.noted)
                    .insert((read.database, read.complete_us))
                    .then_some(note)
            });
            Ok((outcome, session.notes().into_iter().chain(ages).collect()))
        })?;
        let outcome = match outcome {
            Outcome::Rows(rows) => Rows::of_query(rows).into_bound_py_any(py)?,
            Outcome::Written(written) => {
                report(py, &written, described(&written, started))?.into_any()
            }
            _ => py.None().into_bound(py),
        };
        Ok((outcome, notes))
    }

    /// A place for batches, which messages call `name`.
    fn frames(&self, name: &str) -> Result<Frames> {
        let frames = upfuse_formats::input::Frames::new(name, storage(&self.database()?));
        Ok(Frames(Owned::new("frame", frames)))
    }

    fn register(&self, py: Python, name: &str, frames: Option<&Frames>) -> Result<()> {
        let frames = frames.map(|frames| frames.0.take()).transpose()?;
        self.run(|session, cancel| cancellable(py, session.register(name, frames), cancel))
    }

    /// Returns the fields of the report, and the prepared write if one was asked for.
    fn upsert<'py>(
        &self,
        py: Python<'py>,
        request: Request,
        frames: Option<&Frames>,
    ) -> Result<(Bound<'py, PyDict>, Option<String>)> {
        let (notes, started) = (Arc::new(Mutex::default()), Instant::now());
        let mut request = request.into_engine(&notes)?;
        if let Some(frames) = frames {
            request.frames = frames.0.take()?.into_files();
        }
        // Held here, so that Python's buffers are freed by a thread of Python's.
        let _frames = request.frames.clone();
        let (table, dry_run) = (request.table.clone(), request.dry_run);
        let done = self
            .run(|session, cancel| {
                cancellable(py, frontend::replace_files(session, request), cancel)
            })
            .map_err(Failure::with_keywords)?;
        let text = summary(&table, &done, dry_run, started.elapsed());
        let fields = report(py, &done.report, text)?;
        fields.set_item("created", done.created)?;
        fields.set_item("added_columns", done.added_columns)?;
        fields.set_item("new_files", done.files.map(|files| files.new))?;
        let notes = std::mem::take(&mut *lock(&notes));
        fields.set_item("notes", notes)?;
        Ok((fields, done.prepared.map(|it| it.to_json()).transpose()?))
    }

    /// Returns each table's name with the fields of its report.
    fn commit_prepared<'py>(
        &self,
        py: Python<'py>,
        writes: Vec<String>,
    ) -> Result<Vec<(String, Bound<'py, PyDict>)>> {
        let (database, started) = (self.database()?, Instant::now());
        let committed = in_thread(py, &Cancel::default(), move || {
            let read = |json: &String| PreparedWrite::from_json(json, "a prepared write");
            database.commit_prepared(
                &writes
                    .iter()
                    .map(read)
                    .collect::<upfuse::Result<Vec<_>>>()?,
            )
        })?;
        let fields = |(table, written): &(_, WriteReport)| {
            let text = format!("{table}: {}", described(written, started));
            Ok((format!("{table}"), report(py, written, text)?))
        };
        committed.tables.iter().map(fields).collect()
    }

    fn read_stream(&self, py: Python, name: String) -> Result<(Rows, StreamBatch)> {
        let (batch, rows) =
            self.run(|session, cancel| cancellable(py, session.read_stream(name), cancel))?;
        Ok((
            Rows::of_query(rows),
            StreamBatch(Owned::new("batch", batch)),
        ))
    }

    fn acknowledge(&self, py: Python, batch: &StreamBatch) -> Result<()> {
        let batch = batch.0.with(|batch| batch.clone())?;
        self.run(|session, cancel| cancellable(py, session.acknowledge(batch), cancel))
    }

    /// Rolls back. The last session of a database also finishes its upkeep.
    fn close(&self) {
        self.session.close();
        self.shared.close();
    }
}

/// Some changes of a stream. While it is open, the history that they come from stays.
#[pyclass(frozen, module = "upfuse._native")]
pub(crate) struct StreamBatch(Owned<upfuse::StreamBatch>);

#[pymethods]
impl StreamBatch {
    fn row_count(&self) -> Result<u64> {
        Ok(self.0.with(|batch| batch.row_count())?)
    }

    fn close(&self) {
        self.0.close();
    }
}

fn described(written: &WriteReport, started: Instant) -> String {
    let first = format!("{} ({})", changes(written), duration(started.elapsed()));
    [vec![first], funnel(written, false)].concat().join("\n")
}
