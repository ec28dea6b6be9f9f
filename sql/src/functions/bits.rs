//! Operators on the bits of integers. DataFusion's shifts wrap their count around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use arrow::error::ArrowError;
use datafusion::logical_expr::{Operator, ScalarUDF};

use super::scalar::Scalar;
use crate::error::overflowed;

/// Takes BIGINTs, signed or not, as their 64 bits. With `drops_bits`, `<<` may shift ones out.
pub(crate) fn bitwise(op: Operator, result: &DataType, drops_bits: bool) -> Arc<ScalarUDF> {
    let (is_signed, returns) = (*result == DataType::Int64, result.clone());
    let right_shift = move |word: u64, count: u64| match is_signed {
        _ if count >= 64 => 0,
        true => ((word as i64) >> count) as u64,
        false => word >> count,
    };
    let each = move |left: u64, right: u64| match op {
        Operator::BitwiseAnd => Ok(left & right),
        Operator::BitwiseOr => Ok(left | right),
        Operator::BitwiseXor => Ok(left ^ right),
        Operator::BitwiseShiftRight => Ok(right_shift(left, right)),
        _ => match if right >= 64 { 0 } else { left << right } {
            shifted if drops_bits || right_shift(shifted, right) == left => Ok(shifted),
            _ => Err(ArrowError::ArithmeticOverflow(String::new())),
        },
    };
    let body = move |args: &[ArrayRef]| {
        let words = |values: &ArrayRef| match values.as_primitive_opt::<Int64Type>() {
            Some(signed) => signed.unary(|value| value as u64),
            None => values.as_primitive::<UInt64Type>().clone(),
        };
        let words: UInt64Array = try_binary(&words(&args[0]), &words(&args[1]), each)
            .map_err(|_| overflowed("the result overflows 64 bits"))?;
        Ok(match is_signed {
            true => Arc::new(words.unary::<_, Int64Type>(|word| word as i64)) as ArrayRef,
            false => Arc::new(words),
        })
    };
    let name = match (is_signed, drops_bits) {
        (true, _) => op.to_string(),
        (false, true) => format!("unsigned {op}"),
        (false, false) => format!("checked unsigned {op}"),
    };
    Scalar::of_arrays(&name, 2..=2, move |_| returns.clone(), body).shared()
}
