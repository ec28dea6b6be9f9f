//! What the types of numbers can hold, and numbers as text.

use std::str::FromStr;

use arrow::datatypes::{DataType, i256};
use bigdecimal::{BigDecimal, RoundingMode};
use datafusion::common::ScalarValue;
use upfuse_storage::ColumnType;
use upfuse_syntax::type_to_sql;

pub(crate) const MAX_DIGITS: u8 = 38;
/// No type has digits this far from the point, and computing with more could take long.
const MAX_EXPONENT: i64 = 1100;

/// What happens to digits for which a type has no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    /// They are an error.
    Exact,
    Nearest,
    Cut,
}

/// A type as SQL names it.
pub(crate) fn type_name(found: &DataType) -> String {
    match (found, ColumnType::from_arrow(found)) {
        (DataType::Null, _) => "NULL".to_owned(),
        (DataType::Interval(_) | DataType::Duration(_), _) => "INTERVAL".to_owned(),
        (DataType::Decimal256(..), _) => "DECIMAL".to_owned(),
        (_, Some(ours)) => type_to_sql(&ours),
        (DataType::List(item), None) => format!("ARRAY({})", type_name(item.data_type())),
        (DataType::Struct(_), None) => "TUPLE".to_owned(),
        (DataType::Map(..), None) => "MAP".to_owned(),
        (other, None) => other.to_string(),
    }
}

/// The digits that an integer or decimal type has before the point, and after it.
pub(crate) fn digits_of(found: &DataType) -> (u8, u8) {
    use DataType::*;
    match *found {
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => (
            digits.saturating_add_signed(-scale),
            scale.max(0).unsigned_abs(),
        ),
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        _ => (20, 0),
    }
}

/// Whether Arrow's cast keeps every value of `from`, or gives the nearest double of an integer.
pub(crate) fn widens(from: &DataType, to: &DataType) -> bool {
    let (narrow, wide) = (from.primitive_width(), to.primitive_width());
    match (from, to) {
        _ if from == to || from.is_null() => true,
        (DataType::Boolean, _) => to.is_integer() || to.is_floating(),
        (_, DataType::Float64) => from.is_integer() || from.is_floating(),
        (_, DataType::Float32) => from.is_integer() && narrow < wide,
        _ if from.is_integer() && to.is_integer() => {
            narrow < wide && (from.is_unsigned_integer() || to.is_signed_integer())
        }
        _ if to.is_decimal() && (from.is_decimal() || from.is_integer()) => {
            let (from, to) = (digits_of(from), digits_of(to));
            from.0 <= to.0 && from.1 <= to.1
        }
        _ if to.is_binary() => from.is_string() || from.is_binary(),
        _ => from.is_string() && to.is_string(),
    }
}

fn decimal_in(text: &str) -> Option<BigDecimal> {
    let text = text.trim_ascii();
    // The crate would also take `1_0`, and signs in odd places.
    let is_plain = text.len() <= 2 * MAX_EXPONENT as usize && text.parse::<f64>().is_ok();
    let number = BigDecimal::from_str(Some(text).filter(|_| is_plain)?).ok()?;
    (number.fractional_digit_count().abs() <= MAX_EXPONENT).then_some(number)
}

/// The number that `text` spells, in units of its last place at `scale`.
pub(super) fn scaled(text: &str, scale: u8, rounding: Rounding) -> Option<i256> {
    if let Ok(whole) = text.parse::<i64>() {
        return i256::from(whole).checked_mul(i256::from(10).checked_pow(scale.into())?);
    }
    let number = decimal_in(text)?;
    let mode = match rounding {
        Rounding::Nearest => RoundingMode::HalfUp,
        _ => RoundingMode::Down,
    };
    let rounded = number.with_scale_round(scale.into(), mode);
    if rounding == Rounding::Exact && rounded != number {
        return None;
    }
    i256::from_string(&rounded.as_bigint_and_scale().0.to_string())
}

/// The number that `text` spells: an integer, a decimal with all its digits, or else a double.
pub(crate) fn number_in(text: &str) -> Option<ScalarValue> {
    let text = text.trim_ascii();
    if let Ok(whole) = text.parse::<i64>() {
        return Some(whole.into());
    }
    let exact = decimal_in(text).and_then(|number| {
        let scale = u8::try_from(number.fractional_digit_count().max(0)).ok()?;
        let units = scaled(text, scale, Rounding::Exact)?.to_i128()?;
        let digits = units.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        let digits = Some(digits.max(scale)).filter(|digits| *digits <= MAX_DIGITS)?;
        Some(ScalarValue::Decimal128(Some(units), digits, scale as i8))
    });
    exact.or_else(|| float_in::<f64>(text).map(Into::into))
}

/// The nearest float, unless the number is too large for one.
pub(super) fn float_in<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let text = text.trim_ascii();
    let value: T = text.parse().ok()?;
    let has_digits = || text.bytes().any(|byte| byte.is_ascii_digit());
    match value.into() {
        wide if wide.is_nan() => "NaN".parse().ok(),
        wide if wide.is_infinite() && has_digits() => None,
        _ => Some(value),
    }
}

/// A float's shortest digits as MySQL lays them out: `1`, `0.00001`, `1e15`.
pub(super) fn as_mysql_prints(value: impl std::fmt::LowerExp + std::fmt::Display) -> String {
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let has_fraction = digits.bytes().filter(u8::is_ascii_digit).count() as i32 > exponent + 1;
    match exponent {
        -15..15 => value.to_string(),
        15.. if has_fraction => value.to_string(),
        _ => scientific,
    }
}
