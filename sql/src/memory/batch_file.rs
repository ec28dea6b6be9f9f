//! A spill file whose batches can be read in any order.

use std::io::Write;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::SpillMetrics;
use upfuse_storage::util::compacted;

use super::AnonymousFile;
use super::sizes::{copied, used_bytes};
use crate::batches::batch_of;

/// Where a batch lies in its file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    start: u64,
    bytes: u64,
}

/// Clones share the file, and only one of them may write.
#[derive(Clone)]
pub(crate) struct BatchFile {
    file: AnonymousFile,
    end: u64,
    metrics: SpillMetrics,
}

impl BatchFile {
    pub(crate) fn new(metrics: SpillMetrics) -> Result<Self> {
        metrics.spill_file_count.add(1);
        Ok(Self {
            file: AnonymousFile::new()?,
            end: 0,
            metrics,
        })
    }

    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<Extent> {
        // Arrow would write every buffer that a view points into.
        let own = |column: &ArrayRef| -> crate::error::Result<ArrayRef> {
            Ok(match column.data_type().is_nested() {
                true => compacted(&copied(column)?)?,
                false => compacted(column)?,
            })
        };
        let columns = batch.columns().iter().map(own);
        let columns = columns.collect::<Result<_, _>>()?;
        let batch = batch_of(batch.schema(), columns, batch.num_rows())?;
        let room = Vec::with_capacity(used_bytes(&batch) * 9 / 8 + 1024);
        let mut encoder = StreamWriter::try_new(room, batch.schema_ref())?;
        encoder.write(&batch)?;
        let encoded = encoder.into_inner()?;
        self.file.write_all(&encoded)?;
        self.metrics.spilled_bytes.add(encoded.len());
        self.metrics.spilled_rows.add(batch.num_rows());
        let (start, bytes) = (self.end, encoded.len() as u64);
        self.end += bytes;
        Ok(Extent { start, bytes })
    }

    pub(crate) fn read(&self, extent: Extent) -> Result<RecordBatch> {
        let mut encoded = Buffer::from(self.file.read_from(extent.start, extent.bytes)?);
        let batch = StreamDecoder::new().decode(&mut encoded)?;
        batch.ok_or_else(|| internal_datafusion_err!("a spill file ends too soon"))
    }
}
