//! The rows of a query, for Python and for other libraries through Arrow's C stream interface.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use futures::StreamExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList};
use rayon::prelude::*;
use upfuse::{ErrorKind, RowStream};
use upfuse_formats::input::{is_json_field, with_leaves};
use upfuse_storage::ColumnType;

use crate::error::{Failure, Result, invalid};
use crate::owned::Owned;
use crate::to_python;
use crate::wait::{detached, on_any_thread, until_ready};

pub(crate) const STREAM_CAPSULE: &std::ffi::CStr = c"arrow_array_stream";

/// Rows that one reader may stream, or that are kept for any number of readers.
#[pyclass(frozen, module = "upfuse._native")]
pub(crate) struct Rows {
    schema: SchemaRef,
    source: Arc<Owned<Source>>,
}

struct Source {
    /// Those that have arrived, and that no reader has taken.
    batches: VecDeque<RecordBatch>,
    /// Those that are still to come. A failure stays, so that a part never passes for the whole.
    rest: upfuse::Result<Option<RowStream>>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unread,
    /// By the reader with this number.
    Taken(u64),
    Kept,
}

/// One pass over some rows. It claims them when it reads the first, since some libraries ask for a
/// stream only to see its columns.
#[pyclass(module = "upfuse._native")]
pub(crate) struct Reader {
    source: Arc<Owned<Source>>,
    number: u64,
    /// In rows that are kept.
    position: usize,
}

impl Source {
    /// Adds the next batch that has rows. Says whether there was one.
    fn poll_more(&mut self, context: &mut Context) -> Poll<upfuse::Result<bool>> {
        let Some(rest) = self.rest.as_mut().map_err(|error| error.clone())? else {
            return Poll::Ready(Ok(false));
        };
        match ready!(rest.poll_next_unpin(context)) {
            Some(Ok(batch)) if batch.num_rows() > 0 => {
                self.batches.push_back(batch);
                return Poll::Ready(Ok(true));
            }
            Some(Ok(_)) => {}
            Some(Err(error)) => self.rest = Err(error),
            None => self.rest = Ok(None),
        }
        again(context)
    }

    fn poll_first(&mut self, context: &mut Context) -> Poll<upfuse::Result<()>> {
        if self.batches.is_empty() {
            ready!(self.poll_more(context))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_all(&mut self, context: &mut Context) -> Poll<upfuse::Result<()>> {
        if matches!(self.state, State::Taken(_)) {
            return Poll::Ready(Err(already_read()));
        }
        if ready!(self.poll_more(context))? {
            return again(context);
        }
        self.state = State::Kept;
        Poll::Ready(Ok(()))
    }
}

/// Gives the waiting thread a chance to look for signals.
fn again<T>(context: &Context) -> Poll<T> {
    context.waker().wake_by_ref();
    Poll::Pending
}

fn already_read() -> upfuse::Error {
    invalid(
        "the rows of this result have been read already; run the query again, or call arrow(), \
         df() or pl() first, which keep them",
    )
}

/// Waits for a step of the query. An exception, as from Ctrl-C, stops the query.
fn advance<T: Send>(
    py: Option<Python>,
    source: &Owned<Source>,
    mut poll: impl FnMut(&mut Source, &mut Context) -> Poll<upfuse::Result<T>> + Send,
) -> Result<T> {
    let answer = until_ready(py, |context| source.with(|it| poll(it, context))?);
    if let (Err(Failure::Python(_)), Some(py)) = (&answer, py) {
        let cancelled = upfuse::Error::new(ErrorKind::Cancelled, "the query was cancelled");
        detached(py, || source.with(|it| it.rest = Err(cancelled)))?;
    }
    answer
}

impl Rows {
    fn new(schema: SchemaRef, batches: Vec<RecordBatch>, rest: Option<RowStream>) -> Self {
        let source = Source {
            batches: batches.into(),
            state: rest.as_ref().map_or(State::Kept, |_| State::Unread),
            rest: Ok(rest),
        };
        let source = Arc::new(Owned::new("result", source));
        Self { schema, source }
    }

    pub fn of_query(rows: RowStream) -> Self {
        Self::new(rows.schema(), Vec::new(), Some(rows))
    }

    pub fn of_batch(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), vec![batch], None)
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

#[pymethods]
impl Rows {
    /// For each column: its name, its type in SQL, and whether it may hold NULL.
    fn columns(&self) -> Vec<(String, String, bool)> {
        let describe = |field: &Arc<Field>| {
            let name = match ColumnType::from_arrow(field.data_type()) {
                _ if is_json_field(field) => upfuse_syntax::type_to_sql(&ColumnType::Json),
                Some(column_type) => upfuse_syntax::type_to_sql(&column_type),
                None => "INTERVAL".to_owned(),
            };
            (field.name().clone(), name, field.is_nullable())
        };
        self.schema.fields().iter().map(describe).collect()
    }

    /// Waits for the first rows.
    fn start(&self, py: Python) -> Result<()> {
        advance(Some(py), &self.source, Source::poll_first)
    }

    /// The columns of at most `limit` first rows, which stay to be read.
    fn peek<'py>(&self, py: Python<'py>, limit: usize) -> Result<Vec<Bound<'py, PyList>>> {
        let first = |source: &mut Source| {
            let is_whole = !matches!(source.state, State::Taken(_));
            source.batches.front().filter(|_| is_whole).cloned()
        };
        match detached(py, || self.source.with(first))? {
            Some(batch) => to_python::columns(py, &batch.slice(0, limit.min(batch.num_rows()))),
            None => Ok(Vec::new()),
        }
    }

    /// Reads all rows, and keeps them. Returns them with text as `view`, `plain` or `large` arrays,
    /// and with JSON marked or not.
    fn collect(&self, py: Python, texts: &str, marks_json: bool) -> Result<Self> {
        advance(Some(py), &self.source, Source::poll_all)?;
        let leaf = |leaf: &DataType| match (leaf, texts) {
            (DataType::Utf8View, "plain") => Some(DataType::Utf8),
            (DataType::Utf8View | DataType::Utf8, "large") => Some(DataType::LargeUtf8),
            (DataType::BinaryView, "plain" | "large") => Some(DataType::Binary),
            (DataType::Interval(_), "view" | "large") => Some(DataType::LargeUtf8),
            _ => None,
        };
        let field = |field: &Arc<Field>| {
            let plain = Field::new(field.name(), with_leaves(field.data_type(), &leaf), true);
            match marks_json {
                true => plain.with_metadata(field.metadata().clone()),
                false => plain,
            }
        };
        let fields = self.schema.fields().iter().map(field);
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let convert = |batch: &RecordBatch| {
            let columns = batch.columns().iter().zip(schema.fields());
            let columns = columns.map(|(column, field)| cast(column, field.data_type()));
            let columns = columns.collect::<std::result::Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(
                schema.clone(),
                columns,
                &options,
            )?)
        };
        let batches = detached(py, || match self.source.with(|it| it.batches.clone())? {
            few if few.len() < 4 => few.iter().map(convert).collect(),
            many => many.par_iter().map(convert).collect(),
        })?;
        Ok(Self::new(schema, batches, None))
    }

    pub fn reader(&self) -> Reader {
        static READERS: AtomicU64 = AtomicU64::new(0);
        Reader {
            source: self.source.clone(),
            number: READERS.fetch_add(1, Ordering::Relaxed),
            position: 0,
        }
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep to its own schema.
        drop(requested_schema);
        // Arrow's callbacks cannot report text with a zero byte in it, and would abort.
        detached(py, || {
            Ok(arrow::ffi::FFI_ArrowSchema::try_from(&*self.schema).map(drop)?)
        })?;
        let mut reader = self.reader();
        let next = move || on_any_thread(|py| reader.next(py).map_err(|it| exported(py, it)));
        let batches = std::iter::repeat_with(next).map_while(std::result::Result::transpose);
        let stream =
            FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, self.schema())));
        Ok(PyCapsule::new_with_value(py, stream, STREAM_CAPSULE)?)
    }

    /// Stops the query, and frees its rows.
    fn close(&self, py: Python) {
        py.detach(|| self.source.close());
    }
}

/// Only a message passes through the C interface, so Ctrl-C is pressed again for the caller.
fn exported(py: Option<Python>, failure: Failure) -> ArrowError {
    let message = match failure {
        Failure::Engine(error) => error.to_string(),
        Failure::Python(raised) => {
            let message = raised.to_string();
            if py.is_some_and(|py| raised.is_instance_of::<PyKeyboardInterrupt>(py)) {
                // SAFETY: it only sets a flag.
                unsafe { pyo3::ffi::PyErr_SetInterrupt() };
            }
            message
        }
    };
    ArrowError::ExternalError(message.replace('\0', "\u{fffd}").into())
}

impl Reader {
    pub fn next(&mut self, py: Option<Python>) -> Result<Option<RecordBatch>> {
        let (own, position) = (State::Taken(self.number), &mut self.position);
        advance(py, &self.source, |source, context| {
            if source.state == State::Kept {
                *position += 1;
                return Poll::Ready(Ok(source.batches.get(*position - 1).cloned()));
            }
            if source.state != State::Unread && source.state != own {
                return Poll::Ready(Err(already_read()));
            }
            source.state = own;
            ready!(source.poll_first(context))?;
            Poll::Ready(Ok(source.batches.pop_front()))
        })
    }
}

#[pymethods]
impl Reader {
    /// The columns of the next batch, as lists.
    fn next_columns<'py>(&mut self, py: Python<'py>) -> Result<Option<Vec<Bound<'py, PyList>>>> {
        let batch = self.next(Some(py))?;
        batch.map(|it| to_python::columns(py, &it)).transpose()
    }
}
