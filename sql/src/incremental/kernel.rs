//! The aggregate function that gives the state of a [`Group`]. With it a query computes a view's
//! groups on all cores, and spills if they are many.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature,
    Volatility, lit,
};

use super::group::{Aggregates, Group};

/// A call with one argument for each of the `aggregates`. It gives LargeBinary, and takes no FILTER.
pub(crate) fn group_state(aggregates: &Aggregates, mut args: Vec<Expr>) -> Expr {
    // Without any argument, rows could not be counted.
    args.extend(args.is_empty().then(|| lit(true)));
    AggregateUDF::new_from_impl(GroupState(aggregates.clone())).call(args)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GroupState(Aggregates);

impl AggregateUDFImpl for GroupState {
    fn name(&self) -> &str {
        "group_state"
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeBinary)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let name = format!("{}[state]", args.name);
        Ok(vec![Field::new(name, DataType::LargeBinary, true).into()])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(Groups::new(&self.0, 1))))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Groups::new(&self.0, 0)))
    }
}

#[derive(Debug)]
struct Groups {
    aggregates: Aggregates,
    empty: Group,
    groups: Vec<Group>,
    /// What the groups take beyond empty ones.
    grown_bytes: isize,
}

impl Groups {
    fn new(aggregates: &Aggregates, count: usize) -> Self {
        let empty = aggregates.empty_group();
        Self {
            aggregates: aggregates.clone(),
            groups: vec![empty.clone(); count],
            empty,
            grown_bytes: 0,
        }
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        numbers: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize_with(count, || self.empty.clone());
        self.grown_bytes += (self.aggregates).add(&mut self.groups, numbers, values, |_| 1)?;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], numbers: &[usize], count: usize) -> Result<()> {
        self.groups.resize_with(count, || self.empty.clone());
        for (state, &number) in states[0].as_binary::<i64>().iter().zip(numbers) {
            let part = self.aggregates.group_of(state.unwrap_or_default())?;
            self.grown_bytes += self.groups[number].merge(&part);
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::new(&self.aggregates, 0), values[0].len());
        each.update_batch(values, &Vec::from_iter(0..rows), None, rows)?;
        each.state(EmitTo::All)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let states = emit.take_needed(&mut self.groups).into_iter().map(|group| {
            self.grown_bytes -= (group.memory_bytes() - self.empty.memory_bytes()) as isize;
            group.to_bytes()
        });
        Ok(Arc::new(LargeBinaryArray::from_iter_values(
            Vec::from_iter(states),
        )))
    }

    fn size(&self) -> usize {
        (self.groups.len() * self.empty.memory_bytes()).saturating_add_signed(self.grown_bytes)
    }
}

#[derive(Debug)]
struct OneGroup(Groups);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        (self.0).update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::LargeBinary(Some(self.0.groups[0].to_bytes())))
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
