//! What a statement returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use upfuse_storage::{Result, WriteReport};

/// The result of one statement.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The rows of a query, or of a statement such as SHOW or EXPLAIN.
    Rows(RowStream),
    /// What a write did, stage by stage.
    Written(Box<WriteReport>),
    /// A statement with nothing to report.
    Done,
}

/// Rows as a stream of Arrow batches. The query runs as it is read, and stops when it is dropped.
pub struct RowStream {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl RowStream {
    /// Rows from any stream, for instance one that wraps another `RowStream`.
    pub fn new(
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self {
            schema,
            batches: batches.fuse().boxed(),
        }
    }

    pub(crate) fn of(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), futures::stream::iter([Ok(batch)]))
    }

    /// The columns of every batch. Their names may repeat.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// For statement threads, which may block.
    pub(crate) fn blocking(self) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'static {
        futures::executor::block_on_stream(self.batches)
    }
}

impl Stream for RowStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for RowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream")
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}
