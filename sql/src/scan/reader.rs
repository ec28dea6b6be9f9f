//! One partition of a scan, which leaves its I/O to threads that may block.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::future::BoxFuture;

use crate::batches::relabel;
use crate::error::Result;
use crate::runtime::{QueryLimits, blocking};

pub(super) type Batches = Box<dyn Iterator<Item = upfuse_storage::Result<RecordBatch>> + Send>;

/// Does the I/O for one part, so that the iterator it returns only decodes.
pub(super) type OpenPart = Arc<dyn Fn(usize) -> Result<Batches> + Send + Sync>;

/// One reading of a source. The cursors that it makes share its rows among them.
pub(super) type Run = Arc<dyn Fn() -> Box<dyn Cursor> + Send + Sync>;

pub(super) trait Cursor: Send {
    /// Does the I/O for some more rows, so that the iterator it returns only decodes.
    fn advance(&mut self) -> Result<Option<Batches>>;

    /// Whether the next step should run on a thread that may block.
    fn may_wait(&self) -> bool;

    /// Whether it may run before the rows of this step are used.
    fn may_run_ahead(&self) -> bool {
        true
    }
}

#[derive(Clone)]
struct PartCursor {
    open: OpenPart,
    count: usize,
    next: Arc<AtomicUsize>,
}

impl Cursor for PartCursor {
    fn advance(&mut self) -> Result<Option<Batches>> {
        let part = self.next.fetch_add(1, Relaxed);
        (part < self.count).then(|| (self.open)(part)).transpose()
    }

    fn may_wait(&self) -> bool {
        self.next.load(Relaxed) < self.count
    }
}

pub(super) fn run_of_parts(open: OpenPart, count: usize) -> Run {
    let next = Arc::default();
    let cursor = PartCursor { open, count, next };
    Arc::new(move || Box::new(cursor.clone()))
}

type Advanced = (Box<dyn Cursor>, Option<Batches>);

enum Step {
    Idle(Box<dyn Cursor>),
    Started(BoxFuture<'static, Result<Advanced>>),
    Ended,
}

pub(super) struct Reader {
    limits: Arc<QueryLimits>,
    schema: SchemaRef,
    current: Batches,
    next: Step,
    metrics: BaselineMetrics,
}

impl Reader {
    pub fn new(
        cursor: Box<dyn Cursor>,
        schema: SchemaRef,
        limits: Arc<QueryLimits>,
        metrics: BaselineMetrics,
    ) -> Self {
        Self {
            limits,
            schema,
            current: Box::new(std::iter::empty()),
            next: Step::Idle(cursor),
            metrics,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut has_advanced = false;
        loop {
            self.limits.cancel.check()?;
            let decoding = self.metrics.elapsed_compute().timer();
            if let Some(batch) = self.current.next() {
                let batch = batch?;
                let batch = relabel(&batch, &with_dictionaries_of(&batch, &self.schema))?;
                self.metrics.record_output(batch.num_rows());
                return Ok(Some(batch));
            }
            decoding.done();
            // The finished part holds its pages until it is dropped.
            self.current = Box::new(std::iter::empty());
            if std::mem::replace(&mut has_advanced, true) {
                // A filter may drop all rows of many blocks.
                tokio::task::yield_now().await;
            }
            let (cursor, batches) = match std::mem::replace(&mut self.next, Step::Ended) {
                Step::Ended => return Ok(None),
                Step::Started(step) => step.await?,
                Step::Idle(cursor) if cursor.may_wait() => self.start(cursor).await?,
                Step::Idle(mut cursor) => {
                    let _testing = self.metrics.elapsed_compute().timer();
                    let batches = self.limits.cancel.scope(|| cursor.advance())?;
                    (cursor, batches)
                }
            };
            let Some(batches) = batches else {
                return Ok(None);
            };
            self.current = batches;
            // The next part is read while this one is decoded.
            let runs_ahead = self.limits.may_run_ahead && cursor.may_run_ahead();
            self.next = match runs_ahead && cursor.may_wait() {
                true => Step::Started(self.start(cursor)),
                false => Step::Idle(cursor),
            };
        }
    }

    fn start(&self, mut cursor: Box<dyn Cursor>) -> BoxFuture<'static, Result<Advanced>> {
        let cancel = self.limits.cancel.clone();
        blocking(move || {
            let batches = cancel.scope(|| cursor.advance())?;
            Ok((cursor, batches))
        })
    }
}

/// `schema`, with the type of each dictionary that `batch` has in place of text.
fn with_dictionaries_of(batch: &RecordBatch, schema: &SchemaRef) -> SchemaRef {
    let is_coded = |found: &DataType| matches!(found, DataType::Dictionary(..));
    if !(batch.columns().iter()).any(|column| is_coded(column.data_type())) {
        return schema.clone();
    }
    let fields = schema.fields().iter().zip(batch.columns());
    let fields = fields.map(|(field, column)| match column.data_type() {
        found if is_coded(found) => Arc::new(Field::clone(field).with_data_type(found.clone())),
        _ => field.clone(),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
