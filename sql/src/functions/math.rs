//! Kernels for rounding, and for functions of real numbers.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float64Type};
use datafusion::logical_expr::ScalarUDF;

use super::operands::{NoValue, Row, kernel, refuse};
use crate::error::overflowed;

/// Which way a value between two results goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    Up,
    Down,
    ToZero,
    HalfAway,
    HalfEven,
}

impl Direction {
    fn of_double(self, value: f64) -> f64 {
        match self {
            Self::Up => value.ceil(),
            Self::Down => value.floor(),
            Self::ToZero => value.trunc(),
            Self::HalfAway => value.round(),
            Self::HalfEven => value.round_ties_even(),
        }
    }

    fn quotient(self, value: i128, unit: i128) -> i128 {
        // Division in 64 bits is several times faster.
        let whole = match (i64::try_from(value), i64::try_from(unit)) {
            (Ok(value), Ok(unit)) => i128::from(value / unit),
            _ => value / unit,
        };
        let rest = value - whole * unit;
        let half = rest.abs().cmp(&(unit - rest.abs()));
        let moves = match self {
            Self::Up => rest > 0,
            Self::Down => rest < 0,
            Self::ToZero => false,
            Self::HalfAway => half.is_ge(),
            Self::HalfEven => half.is_gt() || (half.is_eq() && whole % 2 != 0),
        };
        whole + if moves { rest.signum() } else { 0 }
    }
}

const POWERS_OF_TEN: [i128; DECIMAL128_MAX_PRECISION as usize + 1] = {
    let mut powers = [1; DECIMAL128_MAX_PRECISION as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

fn power_of_ten(exponent: i64) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

/// `(number, places)`, for an integer or a decimal of scale `from`. The result is a
/// `DECIMAL(precision, scale)`, whose scale holds all the places.
pub(crate) fn round_exact(
    direction: Direction,
    from: i8,
    precision: u8,
    scale: i8,
) -> Arc<ScalarUDF> {
    let to = DataType::Decimal128(precision, scale);
    let name = format!("round {direction:?} from scale {from} to {precision}, {scale}");
    let limit = power_of_ten(precision.into()).unwrap_or(i128::MAX);
    kernel(&name, to.clone(), move |args| {
        let (numbers, places) = (args.number::<Decimal128Type>(0)?, args.integer(1)?);
        args.to_numbers::<Decimal128Type>(&to, |row| {
            let (number, places) = (numbers.at(row)?, places.at(row)?.min(from.into()));
            let Some(unit) = power_of_ten(i64::from(from).saturating_sub(places)) else {
                return Ok(0);
            };
            let rounded = power_of_ten(i64::from(scale) - places)
                .and_then(|factor| direction.quotient(number, unit).checked_mul(factor));
            match rounded {
                Some(rounded) if rounded.abs() < limit => Ok(rounded),
                _ => Err(overflowed(format!(
                    "overflow: the result has more than {precision} digits"
                ))
                .into()),
            }
        })
    })
}

/// `(number, places)`. It scales, rounds and scales back, which is what MySQL and DuckDB do.
pub(crate) fn round_double(direction: Direction) -> Arc<ScalarUDF> {
    let name = format!("round {direction:?}");
    kernel(&name, DataType::Float64, move |args| {
        let (numbers, places) = (args.number::<Float64Type>(0)?, args.integer(1)?);
        let (mut known, mut unit) = (0, 1.0);
        args.to_numbers::<Float64Type>(&DataType::Float64, |row| {
            let (number, places) = (numbers.at(row)?, places.at(row)?);
            if places != known {
                (known, unit) = (places, 10_f64.powf(places.unsigned_abs() as f64));
            }
            let rounded = match places {
                0.. => direction.of_double(number * unit) / unit,
                _ if unit.is_infinite() && number.is_finite() => 0.0,
                _ => direction.of_double(number / unit) * unit,
            };
            Ok(if rounded.is_finite() { rounded } else { number })
        })
    })
}

/// The absolute value of a `BIGINT`.
pub(crate) fn abs() -> Arc<ScalarUDF> {
    kernel("abs of BIGINT", DataType::Int64, |args| {
        let numbers = args.integer(0)?;
        args.to_integers(|row| match numbers.at(row)?.checked_abs() {
            Some(size) => Ok(size),
            None => Err(overflowed(
                "overflow: the result does not fit a BIGINT; cast to DECIMAL(38, 0)",
            )
            .into()),
        })
    })
}

/// -1, 0 or 1; 0 for NaN.
pub(crate) fn sign() -> Arc<ScalarUDF> {
    kernel("sign", DataType::Int64, |args| {
        let numbers = args.number::<Float64Type>(0)?;
        args.to_integers(|row| {
            let number = numbers.at(row)?;
            Ok(i64::from(number > 0.0) - i64::from(number < 0.0))
        })
    })
}

/// What a function of real numbers gives where its result is not finite.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Undefined {
    /// NaN or an infinity.
    Ieee,
    Null,
    Error,
}

/// A function of one or two doubles. With one, `compute` gets it twice.
pub(crate) fn real(
    name: &str,
    undefined: Undefined,
    compute: fn(f64, f64) -> f64,
) -> Arc<ScalarUDF> {
    let name = format!("{name} or {undefined:?}");
    kernel(&name, DataType::Float64, move |args| {
        let firsts = args.number::<Float64Type>(0)?;
        let lasts = args.number::<Float64Type>(args.arrays.len() - 1)?;
        args.to_numbers::<Float64Type>(&DataType::Float64, |row| -> Row<f64> {
            let (first, last) = (firsts.at(row)?, lasts.at(row)?);
            let result = compute(first, last);
            if result.is_finite() {
                return Ok(result);
            }
            match undefined {
                // MySQL has no such arguments, so it has no say on them.
                Undefined::Null if first.is_finite() && last.is_finite() => Err(NoValue::Null),
                Undefined::Error if first.is_finite() && last.is_finite() => {
                    match result.is_nan() {
                        true => refuse("the result is not a real number"),
                        false => Err(overflowed(
                            "overflow: the result is out of range for a DOUBLE",
                        )
                        .into()),
                    }
                }
                // The processor's NaN is negative, and would sort below every number.
                _ if result.is_nan() => Ok(f64::NAN),
                _ => Ok(result),
            }
        })
    })
}
