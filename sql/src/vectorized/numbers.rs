//! Tests of integers, decimals and times against constants.

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::natives::{Width, bits, natives};

/// A list whose values lie further apart is left to a hash table.
const MAX_TABLE_SPAN: i128 = 1 << 14;

/// The integer behind a constant of a type that has a [`Width`].
pub(super) fn integer(value: &ScalarValue) -> Option<i128> {
    let array = value.to_array().ok().filter(|_| !value.is_null())?;
    Some(match Width::of(array.data_type())? {
        Width::I32 => natives::<i32>(&array)[0].into(),
        Width::I64 => natives::<i64>(&array)[0].into(),
        Width::I128 => natives(&array)[0],
    })
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Range(i128, i128);

impl Range {
    /// The values `x` for which `x op constant` holds.
    pub(super) fn of(op: Operator, constant: i128) -> Option<Self> {
        Some(match op {
            Operator::Eq => Self(constant, constant),
            Operator::Lt => Self(i128::MIN, constant.checked_sub(1)?),
            Operator::LtEq => Self(i128::MIN, constant),
            Operator::Gt => Self(constant.checked_add(1)?, i128::MAX),
            Operator::GtEq => Self(constant, i128::MAX),
            _ => return None,
        })
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    pub(super) fn test(self, values: &dyn Array, width: Width) -> BooleanBuffer {
        let Self(low, high) = self.and(match width {
            Width::I32 => Self(i32::MIN.into(), i32::MAX.into()),
            Width::I64 => Self(i64::MIN.into(), i64::MAX.into()),
            Width::I128 => self,
        });
        if low > high {
            return BooleanBuffer::new_unset(values.len());
        }
        // What lies below the range wraps around, so one comparison tests both ends.
        let span = high.abs_diff(low);
        match width {
            Width::I32 => bits(&natives(values), move |value: i32| {
                value.wrapping_sub(low as i32) as u32 <= span as u32
            }),
            Width::I64 => bits(&natives(values), move |value: i64| {
                value.wrapping_sub(low as i64) as u64 <= span as u64
            }),
            Width::I128 => bits(&natives(values), move |value: i128| {
                value.wrapping_sub(low) as u128 <= span
            }),
        }
    }
}

/// The values of an IN list, as a flag for each integer from the least on.
#[derive(Clone, Debug)]
pub(super) struct Set {
    least: i128,
    /// The last is false, and stands for all other values.
    flags: Vec<bool>,
}

impl Set {
    pub(super) fn of(values: &[i128]) -> Option<Self> {
        let least = *values.iter().min()?;
        let span = values.iter().max()?.checked_sub(least);
        let mut flags = vec![false; span.filter(|span| *span < MAX_TABLE_SPAN)? as usize + 2];
        for value in values {
            flags[(value - least) as usize] = true;
        }
        Some(Self { least, flags })
    }

    pub(super) fn test(&self, values: &dyn Array, width: Width) -> BooleanBuffer {
        let (least, flags, last) = (self.least, &self.flags[..], self.flags.len() - 1);
        match width {
            Width::I32 => bits(&natives(values), move |value: i32| {
                flags[(value.wrapping_sub(least as i32) as u32 as usize).min(last)]
            }),
            Width::I64 => bits(&natives(values), move |value: i64| {
                flags[(value.wrapping_sub(least as i64) as u64).min(last as u64) as usize]
            }),
            Width::I128 => bits(&natives(values), move |value: i128| {
                flags[(value.wrapping_sub(least) as u128).min(last as u128) as usize]
            }),
        }
    }
}
