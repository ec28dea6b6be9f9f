//! The input of a write, in its own columns and types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use upfuse_formats::input::Input;

use crate::context::Context;
use crate::error::Result;
use crate::plan::{Order, Planned};

pub(crate) struct InputRows {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = upfuse_storage::Result<RecordBatch>>>,
    /// The files, if the rows are all of theirs in order; errors then name a line.
    pub files: Option<Arc<Input>>,
}

impl InputRows {
    pub(crate) fn of_batch(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: Box::new([Ok(batch)].into_iter()),
            files: None,
        }
    }

    pub(crate) fn of_files(input: Arc<Input>) -> Self {
        Self {
            schema: input.schema(),
            batches: input.read_all(),
            files: Some(input),
        }
    }

    pub(crate) fn of_query(context: &Context, planned: &Planned, order: Order) -> Result<Self> {
        planned.require_end()?;
        let rows = planned.run(context, order)?;
        Ok(Self {
            schema: rows.schema(),
            batches: Box::new(rows.blocking()),
            files: None,
        })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect()
    }
}
