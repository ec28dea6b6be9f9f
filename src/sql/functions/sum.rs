//! A sum of integers or decimals that fails if the total does not fit. DataFusion's wraps around.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};

use super::scalar::strict_cast;
use crate::sql::error::invalid;

/// Partial totals have 128 bits, so that the order of rows cannot decide whether integers overflow.
const PARTIAL: DataType = DataType::Decimal128(38, 0);

/// What replaces DataFusion's `sum` of this type, if that could wrap around.
pub(crate) fn exact_sum(argument: &DataType) -> Option<Arc<AggregateUDF>> {
    let sum = || ExactSum(Signature::any(1, Volatility::Immutable));
    matches!(
        argument,
        DataType::Int64 | DataType::UInt64 | DataType::Decimal128(19.., _)
    )
    .then(|| Arc::new(AggregateUDF::new_from_impl(sum())))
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
        sum_udaf().return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = match args.is_distinct {
            true => DataType::new_list(PARTIAL, true),
            false => PARTIAL,
        };
        let name = format!("{}[sum]", args.name);
        Ok(vec![Arc::new(Field::new(name, state, true))])
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total {
            total: 0,
            rows: 0,
            distinct: args.is_distinct.then(HashMap::new),
            result: args.return_type().clone(),
        }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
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

fn overflow(result: &DataType) -> DataFusionError {
    invalid(match result {
        DataType::Decimal128(digits, _) => {
            format!("a sum overflows {digits} digits; write sum(x::DOUBLE)")
        }
        _ => "a sum overflows 64 bits; write sum(x::DECIMAL(38, 0))".into(),
    })
    .into()
}

/// Adds to `total`, and notes in `has_wrapped` if that does not fit.
#[inline]
fn add(total: &mut i128, value: i128, has_wrapped: &mut bool) {
    let (sum, wraps) = total.overflowing_add(value);
    *total = sum;
    *has_wrapped |= wraps;
}

fn narrowed(totals: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let &DataType::Decimal128(digits, _) = result else {
        return strict_cast(totals, result).map_err(|_| overflow(result));
    };
    let totals = totals.as_primitive::<Decimal128Type>().clone();
    (totals.validate_decimal_precision(digits)).map_err(|_| overflow(result))?;
    Ok(Arc::new(totals.with_data_type(result.clone())))
}

#[derive(Debug)]
struct Total {
    total: i128,
    /// Without any, the sum is NULL.
    rows: usize,
    /// For DISTINCT: how often each value occurs.
    distinct: Option<HashMap<i128, usize>>,
    result: DataType,
}

impl Total {
    fn partial(&self) -> ScalarValue {
        ScalarValue::Decimal128((self.rows > 0).then_some(self.total), 38, 0)
    }

    fn settle(&mut self, total: i128, has_wrapped: bool) -> Result<()> {
        self.total = total;
        match has_wrapped {
            true => Err(overflow(&self.result)),
            false => Ok(()),
        }
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (values, mut total, mut has_wrapped) = (&values[0], self.total, false);
        self.rows += values.len() - values.null_count();
        let mut count = |value| add(&mut total, value, &mut has_wrapped);
        match &mut self.distinct {
            None => for_each(values, None, |_, value| count(value)),
            Some(seen) => for_each(values, None, |_, value| {
                if *seen.entry(value).and_modify(|n| *n += 1).or_insert(1) == 1 {
                    count(value);
                }
            }),
        }
        self.settle(total, has_wrapped)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (values, mut total, mut has_wrapped) = (&values[0], self.total, false);
        self.rows -= values.len() - values.null_count();
        for_each(values, None, |_, value| {
            if let Some(seen) = &mut self.distinct
                && let Some(others @ 1..) = seen.remove(&value).map(|times| times - 1)
            {
                seen.insert(value, others);
                return;
            }
            add(&mut total, value.wrapping_neg(), &mut has_wrapped);
        });
        self.settle(total, has_wrapped)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let Some(lists) = states[0].as_list_opt::<i32>() else {
            return self.update_batch(states);
        };
        (lists.iter().flatten()).try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(seen) = &self.distinct else {
            return Ok(vec![self.partial()]);
        };
        let values = Decimal128Array::from_iter_values(seen.keys().copied());
        let list = SingleRowListArrayBuilder::new(Arc::new(values.with_data_type(PARTIAL)));
        Ok(vec![list.build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = (self.rows > 0).then_some(self.total);
        let too_large = |_| overflow(&self.result);
        // A window asks once a row, so integers are spared the arrays.
        Ok(match self.result {
            DataType::Int64 => (total.map(i64::try_from).transpose().map_err(too_large)?).into(),
            _ => {
                let total = narrowed(&self.partial().to_array()?, &self.result)?;
                ScalarValue::try_from_array(&total, 0)?
            }
        })
    }

    fn size(&self) -> usize {
        let entries = self.distinct.as_ref().map_or(0, HashMap::capacity);
        size_of_val(self) + entries * size_of::<(i128, usize)>()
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
        let mut has_wrapped = false;
        for_each(&values[0], filter, |row, value| {
            add(&mut totals[groups[row]], value, &mut has_wrapped);
            seen[groups[row]] = true;
        });
        match has_wrapped {
            true => Err(overflow(&self.result)),
            false => Ok(()),
        }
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
