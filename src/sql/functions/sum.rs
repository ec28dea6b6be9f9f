//! A sum of integers that fails if the total does not fit. DataFusion's wraps around.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::scalar::strict_cast;
use crate::sql::error::invalid;

/// Partial totals have 128 bits, so that the order of rows cannot decide whether a sum fails.
const PARTIAL: DataType = DataType::Decimal128(38, 0);

/// `sum` for an argument of 64-bit integers, without DISTINCT.
pub(crate) fn exact_sum() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(ExactSum(Signature::any(
        1,
        Volatility::Immutable,
    ))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum(Signature);

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(
            format!("{}[sum]", args.name),
            PARTIAL,
            true,
        ))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total {
            total: None,
            result: args.return_type().clone(),
        }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals {
            totals: Vec::new(),
            seen: Vec::new(),
            result: args.return_type().clone(),
        }))
    }
}

/// Calls `add` with the position and value of each row that is not NULL and passes `filter`.
fn for_each(values: &ArrayRef, filter: Option<&BooleanArray>, add: impl FnMut(usize, i128)) {
    fn typed<T: ArrowPrimitiveType<Native: Into<i128>>>(
        values: &ArrayRef,
        kept: Option<NullBuffer>,
        mut add: impl FnMut(usize, i128),
    ) {
        let values = values.as_primitive::<T>().values();
        match kept.filter(|kept| kept.null_count() > 0) {
            None => values
                .iter()
                .enumerate()
                .for_each(|(row, value)| add(row, (*value).into())),
            Some(kept) => kept
                .valid_indices()
                .for_each(|row| add(row, values[row].into())),
        }
    }
    let passed = filter.and_then(|filter| {
        NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls())
    });
    let kept = NullBuffer::union(values.nulls(), passed.as_ref());
    match values.data_type() {
        DataType::Int64 => typed::<Int64Type>(values, kept, add),
        DataType::UInt64 => typed::<UInt64Type>(values, kept, add),
        _ => typed::<Decimal128Type>(values, kept, add),
    }
}

fn narrowed(totals: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let too_large = |_| invalid("a sum overflows 64 bits; write sum(x::DECIMAL(38, 0))");
    Ok(strict_cast(totals, result).map_err(too_large)?)
}

#[derive(Debug)]
struct Total {
    total: Option<i128>,
    result: DataType,
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if values[0].null_count() < values[0].len() {
            let mut total = self.total.unwrap_or(0);
            for_each(&values[0], None, |_, value| total += value);
            self.total = Some(total);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Decimal128(self.total, 38, 0)])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.state()?[0].to_array()?;
        ScalarValue::try_from_array(&narrowed(&total, &self.result)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

struct Totals {
    totals: Vec<i128>,
    /// A group without any value sums to NULL.
    seen: Vec<bool>,
    result: DataType,
}

fn partials(totals: Vec<i128>, seen: Vec<bool>) -> Vec<ArrayRef> {
    vec![Arc::new(
        Decimal128Array::new(totals.into(), Some(seen.into())).with_data_type(PARTIAL),
    )]
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, 0);
        self.seen.resize(group_count, false);
        let (totals, seen) = (&mut self.totals[..], &mut self.seen[..]);
        for_each(&values[0], filter, |row, value| {
            totals[groups[row]] += value;
            seen[groups[row]] = true;
        });
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut totals, mut seen) = (vec![0; values[0].len()], vec![false; values[0].len()]);
        for_each(&values[0], filter, |row, value| {
            (totals[row], seen[row]) = (value, true)
        });
        Ok(partials(totals, seen))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(partials(
            emit.take_needed(&mut self.totals),
            emit.take_needed(&mut self.seen),
        ))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        narrowed(&self.state(emit)?[0], &self.result)
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.seen.capacity()
    }
}
