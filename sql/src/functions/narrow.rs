//! Sums, differences and products of decimals whose values fit in 64 bits, as nearly all do.
//!
//! No such result can pass 38 digits, so one pass without branches computes a batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::logical_expr::{ColumnarValue, Operator};

/// `None` if a value is too large, or the operation is another.
pub(super) fn apply(
    op: Operator,
    left: &ColumnarValue,
    right: &ColumnarValue,
    result: &DataType,
) -> Option<ArrayRef> {
    let DataType::Decimal128(_, scale) = *result else {
        return None;
    };
    let (left, right) = (Operand::of(left)?, Operand::of(right)?);
    let values = match op {
        Operator::Multiply if i16::from(scale) == left.scale + right.scale => {
            combine(&left.values, &right.values, product)
        }
        Operator::Plus | Operator::Minus => {
            let sign = if op == Operator::Plus { 1 } else { -1 };
            let factor = |own: i16| 10_i64.checked_pow((i16::from(scale) - own).try_into().ok()?);
            let (first, second) = (factor(left.scale)?, sign * factor(right.scale)?);
            let sum = move |left, right| product(left, first) + product(right, second);
            combine(&left.values, &right.values, sum)
        }
        _ => None,
    }?;
    let nulls = NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref());
    let values = Decimal128Array::new(values.into(), nulls);
    Some(Arc::new(values.with_data_type(result.clone())))
}

#[inline]
fn product(left: i64, right: i64) -> i128 {
    i128::from(left) * i128::from(right)
}

struct Operand {
    values: Values,
    scale: i16,
    nulls: Option<NullBuffer>,
}

enum Values {
    Constant(i128),
    Column(ScalarBuffer<i128>),
}

impl Operand {
    fn of(value: &ColumnarValue) -> Option<Self> {
        let array = value.to_array(1).ok()?;
        let (values, scale) = match *array.data_type() {
            DataType::Decimal128(_, scale) => (
                array.as_primitive::<Decimal128Type>().values().clone(),
                scale,
            ),
            ref found if found.is_integer() && *found != DataType::UInt64 => {
                let wide = cast(&array, &DataType::Int64).ok()?;
                let wide = wide.as_primitive::<Int64Type>().values().iter();
                (wide.map(|value| i128::from(*value)).collect(), 0)
            }
            _ => return None,
        };
        let (values, nulls) = match value {
            ColumnarValue::Scalar(constant) if constant.is_null() => return None,
            ColumnarValue::Scalar(_) => (Values::Constant(values[0]), None),
            ColumnarValue::Array(_) => (Values::Column(values), array.nulls().cloned()),
        };
        let scale = scale.into();
        Some(Self {
            values,
            scale,
            nulls,
        })
    }
}

fn combine(left: &Values, right: &Values, op: impl Fn(i64, i64) -> i128) -> Option<Vec<i128>> {
    match (left, right) {
        (Values::Column(left), Values::Column(right)) => {
            each(left.iter().copied().zip(right.iter().copied()), op)
        }
        (Values::Column(left), &Values::Constant(right)) => {
            each(left.iter().map(|left| (*left, right)), op)
        }
        (&Values::Constant(left), Values::Column(right)) => {
            each(right.iter().map(|right| (left, *right)), op)
        }
        (Values::Constant(_), Values::Constant(_)) => None,
    }
}

#[inline]
fn each(
    pairs: impl Iterator<Item = (i128, i128)>,
    op: impl Fn(i64, i64) -> i128,
) -> Option<Vec<i128>> {
    // Zero if the high half only repeats the sign of the low one.
    let excess = |value: i128| (value >> 64) as i64 ^ (value as i64 >> 63);
    let mut any_excess = 0;
    let results = pairs.map(|(left, right)| {
        any_excess |= excess(left) | excess(right);
        op(left as i64, right as i64)
    });
    let results = results.collect();
    (any_excess == 0).then_some(results)
}
