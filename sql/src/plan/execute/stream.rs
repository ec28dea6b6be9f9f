//! The reader's end of a running query. Dropping it stops the query.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::error::Result;
use crate::outcome::RowStream;
use crate::runtime::Interrupt;

pub(super) struct RunningQuery {
    pub batches: mpsc::Receiver<RecordBatch>,
    pub producer: JoinHandle<Result<()>>,
    pub interrupt: Interrupt,
    /// Counts it among the open queries.
    pub _open: Arc<()>,
}

impl RunningQuery {
    pub(super) fn into_rows(self, schema: SchemaRef) -> RowStream {
        let rows = futures::stream::try_unfold(self, |mut running| async {
            Ok(running.next().await?.map(|batch| (batch, running)))
        });
        RowStream::new(schema, rows)
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        tokio::select! {
            biased;
            cancelled = self.interrupt.raised() => Err(cancelled),
            batch = self.batches.recv() => match batch {
                Some(batch) => Ok(Some(batch)),
                // The rows are complete only if the producer neither failed nor panicked.
                None => (&mut self.producer).await?.map(|()| None),
            },
        }
    }
}

impl Drop for RunningQuery {
    fn drop(&mut self) {
        self.producer.abort();
    }
}
