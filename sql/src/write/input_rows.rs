//! The input of a write, in its own columns and types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use upfuse_formats::input::Input;

use crate::context::Context;
use crate::error::Result;
use crate::plan::{Order, Planned};

pub(crate) struct InputRows {
    pub schema: SchemaRef,
    pub batches: Box<dyn Iterator<Item = upfuse_storage::Result<RecordBatch>>>,
    /// The files, if the rows are all of theirs in order; errors then name a line.
    pub files: Option<Arc<Input>>,
    /// The columns that some rows give no value for. The batches have their gaps after the columns
    /// of the schema.
    sparse: Vec<usize>,
}

impl InputRows {
    pub(crate) fn of_batch(batch: RecordBatch) -> Self {
        Self::of_batches(batch.schema(), [Ok(batch)].into_iter())
    }

    pub(crate) fn of_batches(
        schema: SchemaRef,
        batches: impl Iterator<Item = upfuse_storage::Result<RecordBatch>> + 'static,
    ) -> Self {
        Self {
            schema,
            batches: Box::new(batches),
            files: None,
            sparse: Vec::new(),
        }
    }

    pub(crate) fn of_files(input: Arc<Input>) -> Self {
        let all: Vec<_> = (0..input.schema().fields().len()).collect();
        Self::of_file_columns(input, &all)
    }

    /// The columns of the files at these positions.
    pub(crate) fn of_file_columns(input: Arc<Input>, positions: &[usize]) -> Self {
        let whole = input.schema();
        let fields = positions.iter().map(|&at| whole.field(at).clone());
        let gaps: HashMap<_, _> = input.gaps().collect();
        let with_gaps = |(column, position)| Some((column, *gaps.get(position)?));
        let (sparse, gaps): (Vec<_>, Vec<_>) = (0..).zip(positions).filter_map(with_gaps).unzip();
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            batches: input.read_columns(Some(&[positions, &gaps].concat())),
            files: Some(input),
            sparse,
        }
    }

    /// Where the batches have the gaps of a column, if it has any.
    pub(super) fn gaps_of(&self, column: usize) -> Option<usize> {
        let number = self.sparse.iter().position(|&sparse| sparse == column)?;
        Some(self.schema.fields().len() + number)
    }

    pub(crate) fn of_query(context: &Context, planned: &Planned, order: Order) -> Result<Self> {
        planned.require_end()?;
        let rows = planned.run(context, order)?;
        Ok(Self::of_batches(rows.schema(), rows.blocking()))
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect()
    }
}
