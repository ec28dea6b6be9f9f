//! The input, the options and the report of an upsert.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use upfuse::{PreparedWrite, WriteReport};
use upfuse_formats::input::{self, InputOptions};
use upfuse_sql::frontend::{NewOnly, ReplaceFiles};
use upfuse_storage::util::lock;

use crate::error::{Result, keyword, with_keywords};
use crate::foreign::ForeignStream;
use crate::owned::Owned;
use crate::rows::Rows;
use crate::wait::detached;

/// A folder may have a note for each of its files.
const MAX_NOTES: usize = 64;

/// Collects the batches of an upsert or of a registered frame. That happens before the statement
/// starts and on the caller's thread, so their source may be any Python code.
#[pyclass(frozen, module = "upfuse._native")]
pub(crate) struct Frames(pub Owned<input::Frames>);

#[pymethods]
impl Frames {
    /// Adds the rows of a query, or a batch of Python's values.
    fn push_rows(&self, py: Python, rows: &Rows, streamed: bool) -> Result<()> {
        let (schema, mut reader) = (rows.schema(), rows.reader());
        self.push(py, RecordBatch::new_empty(schema), streamed)?;
        while let Some(batch) = reader.next(Some(py))? {
            self.push(py, batch, streamed)?;
        }
        Ok(())
    }

    /// Adds all batches of the stream in a capsule.
    fn push_stream(&self, py: Python, capsule: &Bound<PyCapsule>, streamed: bool) -> Result<()> {
        let mut stream = ForeignStream::take_from(capsule)?;
        let schema = detached(py, || stream.schema())?;
        self.push(py, RecordBatch::new_empty(schema.clone()), streamed)?;
        while let Some(batch) = detached(py, || stream.next(&schema))? {
            self.push(py, batch, streamed)?;
        }
        Ok(())
    }

    fn close(&self) {
        self.0.close();
    }
}

impl Frames {
    fn push(&self, py: Python, batch: RecordBatch, streamed: bool) -> Result<()> {
        // Taken out, since a batch that is freed meanwhile may ask for the GIL.
        let mut frames = self.0.take()?;
        let pushed = detached(py, || frames.push(&{ batch }, streamed));
        self.0.put_back(frames);
        pushed?;
        Ok(py.check_signals()?)
    }
}

/// See `Request` in `upfuse._options`.
#[derive(FromPyObject)]
pub(crate) struct Request {
    table: String,
    files: Vec<String>,
    reading: Vec<(String, String)>,
    on: Vec<String>,
    cluster_by: Option<String>,
    version_column: Option<String>,
    delete_when: Option<String>,
    dry_run: bool,
    prepare: bool,
    last_wins: bool,
    add_columns: bool,
    update_only_given: bool,
    reset_missing: bool,
    new_only: bool,
    allow_changed: bool,
    allow_late: bool,
}

impl Request {
    /// What the reader notes of the input goes to `notes`.
    pub fn into_engine(self, notes: &Arc<Mutex<Vec<String>>>) -> upfuse::Result<ReplaceFiles> {
        let (mut input, notes) = (InputOptions::default(), notes.clone());
        input.reword = Some(with_keywords);
        input.notes = Some(Arc::new(move |note, option| {
            let hint = option.map(|option| format!(" ({} overrides)", keyword(option, &[])));
            let (note, mut notes) = (format!("{note}{}", hint.unwrap_or_default()), lock(&notes));
            if notes.len() < MAX_NOTES && !notes.contains(&note) {
                notes.push(note);
            }
        }));
        for (name, value) in &self.reading {
            input.set(name, value)?;
        }
        input.set("allow_late", &self.allow_late.to_string())?;
        Ok(ReplaceFiles {
            table: self.table,
            files: self.files,
            input,
            on: self.on,
            cluster_by: self.cluster_by,
            version_column: self.version_column,
            delete_when: self.delete_when,
            dry_run: self.dry_run,
            prepare: self.prepare,
            last_wins: self.last_wins,
            add_columns: self.add_columns,
            update_only_given: self.update_only_given,
            reset_missing: self.reset_missing,
            new_only: self.new_only.then_some(NewOnly {
                allow_changed: self.allow_changed,
                allow_late: self.allow_late,
                watch: None,
            }),
            ..ReplaceFiles::default()
        })
    }
}

/// The keyword arguments of `upfuse.Report`. `text` is what it prints as.
pub(crate) fn report<'py>(
    py: Python<'py>,
    report: &WriteReport,
    text: String,
) -> PyResult<Bound<'py, PyDict>> {
    let (fields, counters, seconds) = (PyDict::new(py), PyDict::new(py), PyDict::new(py));
    let totals = [
        ("table_blocks", report.table_blocks),
        ("table_rows", report.table_rows),
        ("blocks_appended", report.blocks_appended),
        ("bytes_read", report.bytes_read),
        ("bytes_written", report.bytes_written),
    ];
    for (name, count) in totals.into_iter().chain(report.counters()) {
        counters.set_item(name, count)?;
    }
    for (stage, time) in report.times.stages() {
        seconds.set_item(stage, time.as_secs_f64())?;
    }
    fields.set_item("added", report.rows_added)?;
    fields.set_item("replaced", report.rows_replaced)?;
    fields.set_item("deleted", report.rows_deleted)?;
    fields.set_item("superseded", report.rows_ignored)?;
    fields.set_item("counters", counters)?;
    fields.set_item("seconds", seconds)?;
    fields.set_item("text", text)?;
    Ok(fields)
}

/// The id, the table and the number of rows of a prepared write.
#[pyfunction]
pub(crate) fn describe_prepared(py: Python, json: &str) -> Result<(String, String, u64)> {
    let write = detached(py, || PreparedWrite::from_json(json, "the text"))?;
    Ok((write.id(), write.table().to_string(), write.rows()))
}
