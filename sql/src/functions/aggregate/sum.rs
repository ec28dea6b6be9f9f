//! Exact sums and averages of integers and decimals. DataFusion's sums wrap around, and its
//! averages go through floats or cut their last digit.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array, Float64Array,
    UInt64Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type, i256};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::ANY_ARGUMENTS;
use crate::error::overflowed;
use crate::functions::scalar::strict_cast;

/// Partial totals have 128 bits, so that the order of rows cannot decide whether integers overflow.
const PARTIAL: DataType = DataType::Decimal128(38, 0);

/// The sum of BIGINT, signed or not, or of a DECIMAL with the scale of `result`.
pub(crate) fn exact_sum(result: DataType) -> Arc<AggregateUDF> {
    let average = None;
    Arc::new(AggregateUDF::new_from_impl(Exact { result, average }))
}

/// The average of the same types, rounded to a DOUBLE or to a DECIMAL with `more_digits`.
pub(crate) fn exact_average(result: DataType, more_digits: u32) -> Arc<AggregateUDF> {
    let average = Some(10_i128.pow(more_digits));
    Arc::new(AggregateUDF::new_from_impl(Exact { result, average }))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Exact {
    result: DataType,
    /// For an average: what brings a total to the scale of the result.
    average: Option<i128>,
}

impl Exact {
    /// The one that `function` is or equals. DataFusion's sum of decimals equals ours, as it is given
    /// only those that are too short to overflow.
    pub(crate) fn behind(function: &AggregateUDF, result: &DataType) -> Option<Self> {
        let is_decimal_sum = function.name() == "sum" && matches!(result, DataType::Decimal128(..));
        let (result, average) = (result.clone(), None);
        let own = function.inner().downcast_ref::<Self>().cloned();
        own.or(is_decimal_sum.then_some(Self { result, average }))
    }

    pub(crate) fn overflow(&self) -> DataFusionError {
        overflowed(match (&self.result, self.average) {
            (_, Some(_)) => "an average overflows 38 digits; write avg(x::DOUBLE)".into(),
            (DataType::Decimal128(digits, _), _) => {
                format!("a sum overflows {digits} digits; write sum(x::DOUBLE)")
            }
            _ => "a sum overflows 64 bits; write sum(x::DECIMAL(38, 0))".into(),
        })
        .into()
    }

    /// Only an average needs the counts.
    fn partials(&self, totals: Vec<i128>, rows: Vec<u64>) -> Vec<ArrayRef> {
        let totals = Arc::new(nullable(totals, &rows).with_data_type(PARTIAL));
        match self.average {
            Some(_) => vec![totals, Arc::new(UInt64Array::from(rows))],
            None => vec![totals],
        }
    }

    pub(crate) fn results(&self, mut totals: Vec<i128>, rows: &[u64]) -> Result<ArrayRef> {
        if self.result == DataType::Float64 {
            let means = totals
                .iter()
                .zip(rows)
                .map(|(total, rows)| mean(*total, *rows));
            return Ok(Arc::new(means.collect::<Float64Array>()));
        }
        if let Some(factor) = self.average {
            for (total, rows) in totals.iter_mut().zip(rows).filter(|(_, rows)| **rows > 0) {
                *total = rounded_mean(*total, factor, *rows).ok_or_else(|| self.overflow())?;
            }
        }
        let totals = nullable(totals, rows);
        if self.result == DataType::Int64 {
            let narrow = |total| i64::try_from(total).map_err(|_| self.overflow());
            return Ok(Arc::new(totals.try_unary::<_, Int64Type, _>(narrow)?));
        }
        let DataType::Decimal128(digits, _) = self.result else {
            let totals: ArrayRef = Arc::new(totals.with_data_type(PARTIAL));
            return strict_cast(&totals, &self.result).map_err(|_| self.overflow());
        };
        let totals = totals.with_data_type(self.result.clone());
        (totals.validate_decimal_precision(digits)).map_err(|_| self.overflow())?;
        Ok(Arc::new(totals))
    }
}

fn nullable(totals: Vec<i128>, rows: &[u64]) -> Decimal128Array {
    let has_rows = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| rows[at] > 0));
    Decimal128Array::new(
        totals.into(),
        (has_rows.null_count() > 0).then_some(has_rows),
    )
}

/// The DOUBLE nearest to `total / rows`.
fn mean(total: i128, rows: u64) -> Option<f64> {
    if rows == 0 || total.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
        return (rows > 0).then(|| total as f64 / rows as f64);
    }
    let shift = total.unsigned_abs().leading_zeros();
    let (scaled, rows) = (total.unsigned_abs() << shift, u128::from(rows));
    // The last bit says that the quotient is not exact, which decides a tie.
    let quotient = (scaled / rows) | u128::from(scaled % rows != 0);
    Some((quotient as f64 / (1_u128 << shift) as f64).copysign(total as f64))
}

/// `total * factor / rows`, with halves rounded away from zero.
fn rounded_mean(total: i128, factor: i128, rows: u64) -> Option<i128> {
    let (rows, wide) = (i128::from(rows), i256::from_i128);
    let half = total.signum() * (rows / 2);
    match total.checked_mul(factor).and_then(|n| n.checked_add(half)) {
        Some(scaled) => Some(scaled / rows),
        None => ((wide(total) * wide(factor) + wide(half)) / wide(rows)).to_i128(),
    }
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.average.map_or("sum", |_| "avg")
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part: &str, data_type| {
            Arc::new(Field::new(
                format!("{}[{part}]", args.name),
                data_type,
                true,
            ))
        };
        Ok(match self.average {
            _ if args.is_distinct => vec![field("values", DataType::new_list(PARTIAL, true))],
            Some(_) => vec![field("sum", PARTIAL), field("count", DataType::UInt64)],
            None => vec![field("sum", PARTIAL)],
        })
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
            function: self.clone(),
        }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals {
            totals: Vec::new(),
            rows: Vec::new(),
            function: self.clone(),
        }))
    }
}

/// Calls `add` with the position and value of each row that is not NULL and passes `filter`.
pub(crate) fn for_each(
    values: &ArrayRef,
    filter: Option<&BooleanArray>,
    add: impl FnMut(usize, i128),
) {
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

/// The halves are summed apart, which cannot overflow and so runs on several values at once.
fn sum_of(values: &[i64]) -> i128 {
    let of_chunk = |chunk: &[i64]| {
        let (mut high, mut low) = (0_u64, 0_u64);
        for value in chunk {
            let above_least = (value ^ i64::MIN).cast_unsigned();
            high += above_least >> 32;
            low += above_least & u64::from(u32::MAX);
        }
        (i128::from(high) << 32) + i128::from(low) + i128::from(i64::MIN) * chunk.len() as i128
    };
    values.chunks(1 << 31).map(of_chunk).sum()
}

/// Adds to `total`, and notes in `has_wrapped` if that does not fit.
#[inline]
fn add(total: &mut i128, value: i128, has_wrapped: &mut bool) {
    let (sum, wraps) = total.overflowing_add(value);
    *total = sum;
    *has_wrapped |= wraps;
}

#[derive(Debug)]
struct Total {
    total: i128,
    /// Without any, the sum is NULL.
    rows: u64,
    /// For DISTINCT: how often each value occurs.
    distinct: Option<HashMap<i128, usize>>,
    function: Exact,
}

impl Total {
    fn settle(&mut self, total: i128, has_wrapped: bool) -> Result<()> {
        self.total = total;
        match has_wrapped {
            true => Err(self.function.overflow()),
            false => Ok(()),
        }
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (values, mut total, mut has_wrapped) = (&values[0], self.total, false);
        if let Some(integers) = values.as_primitive_opt::<Int64Type>()
            && integers.null_count() == 0
            && self.distinct.is_none()
        {
            add(&mut total, sum_of(integers.values()), &mut has_wrapped);
            self.rows += integers.len() as u64;
            return self.settle(total, has_wrapped);
        }
        let mut rows = self.rows;
        let mut count = |value| {
            add(&mut total, value, &mut has_wrapped);
            rows += 1;
        };
        match &mut self.distinct {
            None => for_each(values, None, |_, value| count(value)),
            Some(seen) => for_each(values, None, |_, value| {
                if *seen.entry(value).and_modify(|n| *n += 1).or_insert(1) == 1 {
                    count(value);
                }
            }),
        }
        self.rows = rows;
        self.settle(total, has_wrapped)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (values, mut total, mut has_wrapped) = (&values[0], self.total, false);
        for_each(values, None, |_, value| {
            if let Some(seen) = &mut self.distinct
                && let Some(others @ 1..) = seen.remove(&value).map(|times| times - 1)
            {
                seen.insert(value, others);
                return;
            }
            add(&mut total, value.wrapping_neg(), &mut has_wrapped);
            self.rows -= 1;
        });
        self.settle(total, has_wrapped)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let Some(lists) = states[0].as_list_opt::<i32>() else {
            let before = self.rows;
            self.update_batch(states)?;
            if let Some(counts) = states.get(1) {
                let counts = counts.as_primitive::<UInt64Type>().iter().flatten();
                self.rows = before + counts.sum::<u64>();
            }
            return Ok(());
        };
        (lists.iter().flatten()).try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(seen) = &self.distinct else {
            let partials = self.function.partials(vec![self.total], vec![self.rows]);
            let single = |partial: &ArrayRef| ScalarValue::try_from_array(partial, 0);
            return partials.iter().map(single).collect();
        };
        let values = Decimal128Array::from_iter_values(seen.keys().copied());
        let list = SingleRowListArrayBuilder::new(Arc::new(values.with_data_type(PARTIAL)));
        Ok(vec![list.build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = (self.rows > 0).then_some(self.total);
        let too_large = |_| self.function.overflow();
        // A window asks once a row, so integers are spared the arrays.
        Ok(match self.function.result {
            DataType::Float64 => mean(self.total, self.rows).into(),
            DataType::Int64 => (total.map(i64::try_from).transpose().map_err(too_large)?).into(),
            _ => {
                let total = self.function.results(vec![self.total], &[self.rows])?;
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
    rows: Vec<u64>,
    function: Exact,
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
        self.rows.resize(group_count, 0);
        let (totals, rows) = (&mut self.totals[..], &mut self.rows[..]);
        let mut has_wrapped = false;
        for_each(&values[0], filter, |row, value| {
            add(&mut totals[groups[row]], value, &mut has_wrapped);
            rows[groups[row]] += 1;
        });
        match has_wrapped {
            true => Err(self.function.overflow()),
            false => Ok(()),
        }
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)?;
        if let Some(counts) = states.get(1) {
            // Each total that is not NULL has been counted as one row.
            for (group, count) in groups.iter().zip(counts.as_primitive::<UInt64Type>()) {
                self.rows[*group] += count.unwrap_or(0).saturating_sub(1);
            }
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut totals, mut rows) = (vec![0; values[0].len()], vec![0; values[0].len()]);
        for_each(&values[0], filter, |row, value| {
            (totals[row], rows[row]) = (value, 1)
        });
        Ok(self.function.partials(totals, rows))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(self.function.partials(
            emit.take_needed(&mut self.totals),
            emit.take_needed(&mut self.rows),
        ))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let rows = emit.take_needed(&mut self.rows);
        (self.function).results(emit.take_needed(&mut self.totals), &rows)
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>() + self.rows.capacity() * size_of::<u64>()
    }
}
