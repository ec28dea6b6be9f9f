//! The keys of the groups so far, and the state of each aggregate.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use arrow::compute::{cast, filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;

use super::distinct::DistinctCounts;
use super::tally::{FewGroups, Tally};
use crate::plan::operators::keys::Keys;
use crate::vectorized;

type Expr = Arc<dyn PhysicalExpr>;

/// What is computed from each row of the input.
pub(super) struct Expressions {
    keys: Vec<Expr>,
    calls: Vec<Call>,
}

struct Call {
    args: Vec<Expr>,
    filter: Option<Expr>,
    tally: Option<Tally>,
}

impl Expressions {
    pub(super) fn of(grouping: &AggregateExec) -> Result<Self> {
        let schema = grouping.input().schema();
        let one = |expr| vectorized::rewrite(expr, &schema);
        let all = |exprs: Vec<Expr>| exprs.into_iter().map(one).collect::<Result<Vec<_>>>();
        let calls = grouping.aggr_expr().iter().zip(grouping.filter_expr());
        let calls = calls.map(|(function, filter)| {
            Ok(Call {
                args: all(function.expressions())?,
                filter: filter.clone().map(one).transpose()?,
                tally: Tally::of(function)?,
            })
        });
        Ok(Self {
            keys: all(grouping.group_expr().input_exprs())?,
            calls: calls.collect::<Result<_>>()?,
        })
    }
}

fn columns(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let column = |expr: &Expr| match batch.num_rows() {
        // A constant might fail.
        0 => Ok(new_empty_array(&expr.data_type(batch.schema_ref())?)),
        rows => expr.evaluate(batch)?.into_array_of_size(rows),
    };
    exprs.iter().map(column).collect()
}

/// Has no NULLs.
fn passing(filter: &Expr, batch: &RecordBatch) -> Result<BooleanArray> {
    let passes = filter.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(match passes.nulls() {
        Some(_) => prep_null_mask_filter(passes.as_boolean()),
        None => passes.as_boolean().clone(),
    })
}

pub(super) struct Groups {
    keys: Keys,
    key_count: usize,
    /// Each with the number of columns that its state has.
    accumulators: Vec<(Box<dyn GroupsAccumulator>, usize)>,
    /// The group of each row of the batch.
    numbers: Vec<usize>,
}

fn accumulator(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if let Some(counts) = DistinctCounts::of(function)? {
        return Ok(Box::new(counts));
    }
    if function.groups_accumulator_supported() {
        return function.create_groups_accumulator();
    }
    let function = function.clone();
    let adapter = GroupsAccumulatorAdapter::new(move || function.create_accumulator());
    Ok(Box::new(adapter))
}

impl Groups {
    pub(super) fn new(keys: &[DataType], functions: &[Arc<AggregateFunctionExpr>]) -> Result<Self> {
        let accumulators = (functions.iter())
            .map(|function| Ok((accumulator(function)?, function.state_fields()?.len())));
        Ok(Self {
            keys: Keys::new(keys)?,
            key_count: keys.len(),
            accumulators: accumulators.collect::<Result<_>>()?,
            numbers: Vec::new(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn bytes(&self) -> usize {
        let states = self.accumulators.iter().map(|(state, _)| state.size());
        self.keys.bytes() + states.sum::<usize>()
    }

    pub(super) fn add_rows(&mut self, exprs: &Expressions, batch: &RecordBatch) -> Result<()> {
        (self.keys).number(&columns(&exprs.keys, batch)?, &mut self.numbers)?;
        let (numbers, groups) = (&self.numbers, self.keys.len());
        let few = FewGroups::of(numbers, groups);
        for ((accumulator, _), call) in self.accumulators.iter_mut().zip(&exprs.calls) {
            let Some(filter) = &call.filter else {
                let args = columns(&call.args, batch)?;
                let tallied = few.as_ref().zip(call.tally.as_ref());
                match tallied.and_then(|(few, tally)| few.states(tally, &args[0])) {
                    Some(states) => {
                        accumulator.merge_batch(&states, &Vec::from_iter(0..groups), groups)?
                    }
                    None => accumulator.update_batch(&args, numbers, None, groups)?,
                }
                continue;
            };
            let passes = passing(filter, batch)?;
            let args = columns(&call.args, &filter_record_batch(batch, &passes)?)?;
            let numbers = passes.values().set_indices().map(|row| numbers[row]);
            accumulator.update_batch(&args, &numbers.collect::<Vec<_>>(), None, groups)?;
        }
        Ok(())
    }

    /// `batch` has the keys, and then the state of each aggregate.
    pub(super) fn add_states(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, mut rest) = batch.columns().split_at(self.key_count);
        self.keys.number(keys, &mut self.numbers)?;
        for (accumulator, width) in &mut self.accumulators {
            accumulator.merge_batch(&rest[..*width], &self.numbers, self.keys.len())?;
            rest = &rest[*width..];
        }
        Ok(())
    }

    /// The keys and states that each row would have as a group of its own.
    pub(super) fn as_states(
        &self,
        exprs: &Expressions,
        batch: &RecordBatch,
    ) -> Result<Vec<ArrayRef>> {
        let mut states = columns(&exprs.keys, batch)?;
        for key in &mut states {
            if let DataType::Dictionary(_, text) = key.data_type() {
                *key = cast(key, text)?;
            }
        }
        for ((accumulator, _), Call { args, filter, .. }) in
            self.accumulators.iter().zip(&exprs.calls)
        {
            let passes = filter.as_ref().map(|filter| passing(filter, batch));
            let passes = passes.transpose()?;
            let args = match &passes {
                None => columns(args, batch)?,
                Some(passes) => (args.iter())
                    .map(|arg| {
                        arg.evaluate_selection(batch, passes)?
                            .into_array(batch.num_rows())
                    })
                    .collect::<Result<_>>()?,
            };
            states.extend(accumulator.convert_to_state(&args, passes.as_ref())?);
        }
        Ok(states)
    }

    /// The columns of `batch_rows` groups at a time: the keys, and then the results or the states.
    pub(super) fn finish(
        self,
        gives_results: bool,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + Send + use<>> {
        let (groups, keys, mut values) = (self.keys.len(), self.keys.finish(), Vec::new());
        for (mut accumulator, _) in self.accumulators.into_iter().filter(|_| groups > 0) {
            match gives_results {
                true => values.push(accumulator.evaluate(EmitTo::All)?),
                false => values.extend(accumulator.state(EmitTo::All)?),
            }
        }
        Ok((0..groups).step_by(batch_rows).map(move |start| {
            let rows = batch_rows.min(groups - start);
            let keys = keys.iter().map(|key| key.slice(start..start + rows));
            let values = values.iter().map(|values| Ok(values.slice(start, rows)));
            keys.chain(values).collect()
        }))
    }
}
