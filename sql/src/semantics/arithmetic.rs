//! Arithmetic on numbers. It is exact or fails, but for floats and the last digits of what is
//! computed from a quotient.
//!
//! | Operands | `+ - * %` | `/` embedded | `/` for a MySQL client |
//! |---|---|---|---|
//! | Integers | 64 bits | DOUBLE | DECIMAL |
//! | With a decimal | DECIMAL | DECIMAL, or DOUBLE if only literals have fractions | DECIMAL |
//! | With a float | Float | Float | DOUBLE |

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Operator, lit};
use upfuse_syntax::Dialect;

use super::conversion::Purpose;
use super::shown::{self, QUOTIENT_DIGITS};
use super::typing::Function;
use super::{Typing, marks, time};
use crate::error::Result;
use crate::functions::{self, MAX_DIGITS, Step, digits_of};

/// MySQL computes in words of this many digits.
const WORD_DIGITS: u8 = 9;
/// Digits that are computed but not shown end here, which leaves 20 before the point.
const MOST_HIDDEN_SCALE: u8 = 18;
const MOST_QUOTIENT_SCALE: u8 = 30;

pub(super) const FUNCTIONS: &[Function] = &[
    (&[marks::NEGATE], 1..=1, negate),
    (&[marks::INVERT], 1..=1, invert),
    (&[marks::CONDITION], 1..=1, |typing, _, mut args| {
        typing.condition(args.remove(0))
    }),
    (&[marks::FILTER], 1..=1, |typing, _, mut args| {
        let mut condition = typing.condition(args.remove(0))?;
        super::null_safe::in_terms(typing, &mut condition);
        Ok(condition)
    }),
    (&[marks::CHAIN], 1..=1, |typing, _, mut args| {
        super::chains::shortened(typing, args.remove(0))
    }),
];

pub(super) fn plan(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    if typing.type_of(&left)?.is_temporal() || typing.type_of(&right)?.is_temporal() {
        return time::arithmetic(typing, left, op, right);
    }
    let both = [typing.number(left)?, typing.number(right)?];
    let types = [typing.type_of(&both[0])?, typing.type_of(&both[1])?];
    let are_integers = types.iter().all(DataType::is_integer);
    let op = match (op, typing.dialect) {
        (Operator::Divide, Dialect::Format1) if are_integers => Operator::IntegerDivide,
        _ => op,
    };
    let has_float = types.iter().any(DataType::is_floating);
    match op {
        Operator::Divide if are_integers && !typing.is_mysql() => {
            let [left, right] = both;
            Ok(Step::Ratio.of(left, right, DataType::Float64))
        }
        Operator::Divide if !has_float && (typing.is_mysql() || has_declared(typing, &both)) => {
            let (step, scale) = quotient(typing, &both[0], &types)?;
            let whole = digits_of(&types[0]).0 + digits_of(&types[1]).1;
            let result = DataType::Decimal128((whole + scale).min(MAX_DIGITS), scale as i8);
            let [left, right] = both;
            Ok(step.of(left, right, result))
        }
        Operator::Divide if !has_float => {
            let [left, right] = both;
            let (left, right) = (typing.double(left)?, typing.double(right)?);
            Ok(Step::Finite(op).of(left, right, DataType::Float64))
        }
        _ if are_integers => on_integers(typing, both, op, &types),
        Operator::IntegerDivide => {
            // As in MySQL, a float counts as the digits that it prints.
            let exact = |(value, found): (Expr, &DataType)| match found.is_floating() {
                true => typing.cast(value, &DataType::Decimal128(MAX_DIGITS, 18)),
                false => Ok(value),
            };
            let [left, right] = both;
            let (left, right) = (exact((left, &types[0]))?, exact((right, &types[1]))?);
            let whole = Step::CutQuotient.of(left, right, DataType::Decimal128(MAX_DIGITS, 0));
            typing.convert(whole, &DataType::Int64)
        }
        _ if has_float => on_floats(typing, both, op),
        _ => on_decimals(typing, both, op),
    }
}

/// As in MySQL, a quotient is cut after more digits than are shown, so `x / 7 * 7` never exceeds `x`.
fn quotient(typing: &Typing, dividend: &Expr, types: &[DataType; 2]) -> Result<(Step, u8)> {
    let [left, right] = types.each_ref().map(|found| digits_of(found).1);
    let shown_after = |scale: u8| (scale + QUOTIENT_DIGITS).min(MOST_QUOTIENT_SCALE.max(scale));
    if typing.dialect == Dialect::Format1 {
        return Ok((Step::CutQuotient, shown_after(left)));
    }
    let shown = shown_after(shown::scale_of(typing, dividend)?);
    let words = |digits: u8| digits.next_multiple_of(WORD_DIGITS);
    // Embedded SQL always keeps a digit to round by.
    let least = words(left + right + QUOTIENT_DIGITS + u8::from(!typing.is_mysql()));
    let scale = least.max(words(left) + words(right)).min(MOST_HIDDEN_SCALE);
    Ok(match scale > shown || scale == shown && typing.is_mysql() {
        true => (Step::LongQuotient, scale),
        false => (Step::Quotient, shown),
    })
}

fn on_integers(
    typing: &Typing,
    both: [Expr; 2],
    op: Operator,
    types: &[DataType; 2],
) -> Result<Expr> {
    let is_natural = |(value, found): (&Expr, &DataType)| {
        found.is_unsigned_integer()
            || matches!(value, Expr::Literal(ScalarValue::Int64(Some(0..)), _))
    };
    let to = match op {
        _ if !types.contains(&DataType::UInt64) => DataType::Int64,
        // To MySQL, a difference of unsigned numbers below zero is an error.
        Operator::Minus if !typing.is_mysql() => return on_decimals(typing, both, op),
        _ if both.iter().zip(types).all(is_natural) => DataType::UInt64,
        Operator::IntegerDivide => {
            let [left, right] = both;
            return Ok(Step::CutQuotient.of(left, right, DataType::Decimal128(20, 0)));
        }
        _ => return on_decimals(typing, both, op),
    };
    let [left, right] = both;
    let (left, right) = (typing.convert(left, &to)?, typing.convert(right, &to)?);
    Ok(Step::Exact(op).of(left, right, to))
}

fn on_decimals(typing: &Typing, both: [Expr; 2], op: Operator) -> Result<Expr> {
    // An integer literal needs only its own digits, which leaves more for the result.
    let [left, right] = both.map(|value| match value {
        Expr::Literal(ScalarValue::Int64(Some(whole)), _) => {
            let digits = whole.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
            lit(ScalarValue::Decimal128(Some(whole.into()), digits, 0))
        }
        other => other,
    });
    let types = [typing.type_of(&left)?, typing.type_of(&right)?];
    let [(left_whole, left_scale), (right_whole, right_scale)] = types.each_ref().map(digits_of);
    // Otherwise the hidden digits of a few quotients would leave none before the point.
    if op == Operator::Multiply
        && left_scale + right_scale > MOST_HIDDEN_SCALE
        && [&left, &right].into_iter().any(shown::has_quotient)
    {
        let digits = (left_whole + right_whole + MOST_HIDDEN_SCALE).min(MAX_DIGITS);
        let result = DataType::Decimal128(digits, MOST_HIDDEN_SCALE as i8);
        return Ok(Step::CutProduct.of(left, right, result));
    }
    let result = functions::decimal_result(&types[0], op, &types[1])?;
    Ok(Step::Exact(op).of(left, right, result))
}

/// MySQL has no infinity and no NaN, so for its clients making one is an error.
fn on_floats(typing: &Typing, mut both: [Expr; 2], op: Operator) -> Result<Expr> {
    let (to, step) = match typing.is_mysql() {
        true => (DataType::Float64, Step::Finite(op)),
        false => (
            typing.unify_for(&mut both, Purpose::Result)?,
            Step::Float(op),
        ),
    };
    let [left, right] = both;
    let (left, right) = (typing.convert(left, &to)?, typing.convert(right, &to)?);
    Ok(step.of(left, right, to))
}

/// Whether a decimal among the operands comes from a column or a cast, not only from literals.
fn has_declared(typing: &Typing, operands: &[Expr]) -> bool {
    let is_declared = |part: &Expr| {
        let is_source = match part {
            Expr::ScalarFunction(call) => functions::is_cast(call.name()),
            other => matches!(
                other,
                Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
            ),
        };
        Ok(is_source && typing.type_of(part)?.is_decimal())
    };
    (operands.iter()).any(|operand| operand.exists(is_declared).unwrap_or(true))
}

fn negate(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let value = args.remove(0);
    if typing.type_of(&value)?.is_temporal() {
        return time::negate(typing, value);
    }
    let value = typing.number(value)?;
    match typing.type_of(&value)? {
        found if found.is_decimal() => Ok(-value),
        // Subtracting from zero would lose the sign of a float's zero.
        _ => plan(typing, value, Operator::Multiply, lit(-1_i64)),
    }
}

/// MySQL takes the 64 bits of any integer as unsigned. Embedded, a signed number keeps its sign.
pub(super) fn bits(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let both = [typing.number(left)?, typing.number(right)?];
    let types = typing.types_of(&both)?;
    let is_shift = matches!(op, Operator::BitwiseShiftLeft | Operator::BitwiseShiftRight);
    let is_unsigned = types[0] == DataType::UInt64 || !is_shift && types[1] == DataType::UInt64;
    let to = match is_unsigned || typing.is_mysql() {
        true => DataType::UInt64,
        false => DataType::Int64,
    };
    // The sign of a count, or of one side of `&`, cannot reach an unsigned result.
    let takes_bits = typing.is_mysql() || is_shift || op == Operator::BitwiseAnd;
    let word = |value: Expr, found: &DataType| match found {
        DataType::UInt64 => Ok(value),
        _ if takes_bits && found.is_signed_integer() => typing.integer(value),
        _ => typing.convert(value, &to),
    };
    let [left, right] = both;
    let args = vec![word(left, &types[0])?, word(right, &types[1])?];
    Ok(functions::bitwise(op, &to, typing.is_mysql()).call(args))
}

fn invert(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let value = typing.number(args.remove(0))?;
    let ones = match typing.type_of(&value)? {
        _ if typing.is_mysql() => lit(u64::MAX),
        DataType::UInt64 => lit(u64::MAX),
        DataType::UInt32 => lit(u32::MAX),
        DataType::UInt16 => lit(u16::MAX),
        DataType::UInt8 => lit(u8::MAX),
        _ => lit(-1_i64),
    };
    bits(typing, value, Operator::BitwiseXor, ones)
}
