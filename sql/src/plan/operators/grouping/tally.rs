//! Counts and sums a batch of few groups in 64 bits, and hands the aggregate one state for each.
//!
//! The rows of each group are counted once for all aggregates.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Int64Array, UInt64Array};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::functions::aggregate::Exact;
use crate::vectorized::natives;

const MIN_ROWS_PER_GROUP: usize = 6;
/// So many values of so many bits, and a sign, cannot overflow.
const MAX_ROWS: usize = 1 << 16;
const VALUE_BITS: u32 = 46;

pub(super) enum Tally {
    Count,
    /// With the type of its state.
    Sum(DataType),
    Average(DataType),
}

impl Tally {
    pub(super) fn of(function: &AggregateFunctionExpr) -> Result<Option<Self>> {
        let is_exact = Exact::behind(function.fun(), function.field().data_type()).is_some();
        Ok(
            match (function.fun().name(), &function.state_fields()?[..]) {
                _ if function.is_distinct() || function.expressions().len() != 1 => None,
                ("count", [_]) => Some(Self::Count),
                ("sum", [total]) if is_exact => Some(Self::Sum(total.data_type().clone())),
                ("avg", [total, _]) if is_exact => Some(Self::Average(total.data_type().clone())),
                _ => None,
            },
        )
    }
}

pub(super) struct FewGroups<'a> {
    /// The group of each row.
    numbers: &'a [usize],
    groups: usize,
    sizes: OnceCell<Vec<i64>>,
}

impl<'a> FewGroups<'a> {
    pub(super) fn of(numbers: &'a [usize], groups: usize) -> Option<Self> {
        (groups * MIN_ROWS_PER_GROUP..=MAX_ROWS)
            .contains(&numbers.len())
            .then_some(Self {
                numbers,
                groups,
                sizes: OnceCell::new(),
            })
    }

    /// The states of all groups, or `None` if a value is too large.
    pub(super) fn states(&self, tally: &Tally, values: &ArrayRef) -> Option<Vec<ArrayRef>> {
        let (Tally::Sum(state) | Tally::Average(state)) = tally else {
            return Some(vec![Arc::new(Int64Array::from(self.counts(values)))]);
        };
        // The second result has high bits unless the value is small.
        let totals = match values.data_type() {
            DataType::Int64 => self.totals(values, |value: i64| {
                (value, value.wrapping_add(1 << VALUE_BITS) as u64)
            }),
            DataType::Decimal128(..) => self.totals(values, |value: i128| {
                let moved = value.wrapping_add(1 << VALUE_BITS);
                (
                    value as i64,
                    moved as u64 | ((moved >> 64) as u64).min(1) << 63,
                )
            }),
            _ => None,
        }?;
        let counts = self.counts(values);
        let has_rows = counts.iter().map(|count| *count > 0).collect();
        let totals =
            Decimal128Array::new(totals.into_iter().map(i128::from).collect(), Some(has_rows));
        let mut states: Vec<ArrayRef> = vec![Arc::new(totals.with_data_type(state.clone()))];
        if matches!(tally, Tally::Average(_)) {
            let counts = counts.into_iter().map(i64::cast_unsigned);
            states.push(Arc::new(UInt64Array::from_iter_values(counts)));
        }
        Some(states)
    }

    fn counts(&self, values: &ArrayRef) -> Vec<i64> {
        let sizes = self.sizes.get_or_init(|| {
            let mut sizes = vec![0; self.groups];
            self.numbers.iter().for_each(|group| sizes[*group] += 1);
            sizes
        });
        let mut counts = sizes.clone();
        if let Some(nulls) = values.logical_nulls() {
            ((!nulls.inner()).set_indices()).for_each(|row| counts[self.numbers[row]] -= 1);
        }
        counts
    }

    fn totals<T: ArrowNativeType>(
        &self,
        array: &ArrayRef,
        narrow: impl Fn(T) -> (i64, u64),
    ) -> Option<Vec<i64>> {
        let (values, mut totals, mut any) = (natives::<T>(array), vec![0_i64; self.groups], 0);
        let mut add = |group: usize, value: T| {
            let (value, size) = narrow(value);
            totals[group] = totals[group].wrapping_add(value);
            any |= size;
        };
        match array.nulls() {
            None => {
                (self.numbers.iter().zip(&values)).for_each(|(group, value)| add(*group, *value))
            }
            Some(nulls) => {
                (nulls.valid_indices()).for_each(|row| add(self.numbers[row], values[row]))
            }
        }
        (any >> (VALUE_BITS + 1) == 0).then_some(totals)
    }
}
