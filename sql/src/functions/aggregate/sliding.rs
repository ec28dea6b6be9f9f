//! Aggregates over window frames. DataFusion subtracts the rows that leave a frame, which cannot
//! take back a NaN, nor the digits that a large float has pushed out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

use super::ANY_ARGUMENTS;
use super::summary::{Bits, Moments, Summarized, Summary, Total};

/// `function` for a window, in constant time per row. The result has the first argument's type.
pub(crate) fn sliding(name: &str, function: Summarized) -> Arc<AggregateUDF> {
    let name = name.to_owned();
    Arc::new(AggregateUDF::new_from_impl(Sliding { name, function }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding {
    name: String,
    function: Summarized,
}

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(frame(self.function, args.return_type(), false))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(frame(self.function, args.return_type(), true))
    }
}

/// Unless it `slides`, no row can leave it.
pub(super) fn frame(function: Summarized, result: &DataType, slides: bool) -> Box<dyn Accumulator> {
    fn of<S: Summary>(
        function: Summarized,
        result: &DataType,
        slides: bool,
    ) -> Box<dyn Accumulator> {
        Box::new(TwoStacks::<S> {
            function,
            result: result.clone(),
            older: Vec::new(),
            newer: slides.then(Vec::new),
            all_newer: S::default(),
        })
    }
    match function {
        Summarized::Sum | Summarized::Average => of::<Total>(function, result, slides),
        Summarized::Statistic(_) => of::<Moments>(function, result, slides),
        Summarized::Bitwise(_) => of::<Bits>(function, result, slides),
    }
}

/// A queue of rows. Each moves once from one stack to the other.
#[derive(Debug)]
struct TwoStacks<S> {
    function: Summarized,
    result: DataType,
    /// The oldest row is on top. Each entry summarizes its row and those below it.
    older: Vec<S>,
    /// The newest row is on top.
    newer: Option<Vec<S>>,
    all_newer: S,
}

impl<S: Summary> Accumulator for TwoStacks<S> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        S::of_rows(columns, |row| {
            self.all_newer = self.all_newer.merge(row);
            if let Some(newer) = &mut self.newer {
                newer.push(row);
            }
        });
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.newer.is_some()
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..columns[0].len() {
            if let Some(newer) = self.newer.as_mut().filter(|_| self.older.is_empty()) {
                let mut below = S::default();
                for row in newer.drain(..).rev() {
                    below = row.merge(below);
                    self.older.push(below);
                }
                self.all_newer = S::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let older = self.older.last().copied().unwrap_or_default();
        Ok((older.merge(self.all_newer)).result(self.function, &self.result))
    }

    fn size(&self) -> usize {
        let rows = self.older.capacity() + self.newer.as_ref().map_or(0, Vec::capacity);
        size_of_val(self) + rows * size_of::<S>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }
}
