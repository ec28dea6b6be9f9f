//! Aggregates that count and compute.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, cast, lit, when};

use super::call::{Call, field};
use super::{Aggregate, apply};
use crate::error::{Result, invalid, unsupported};
use crate::functions::aggregate::{
    Bitwise, Fraction, Reduction, Statistic, Summarized, exact_average, exact_sum, positive_nan,
};
use crate::functions::{self, MAX_DIGITS, digits_of, type_name};
use crate::semantics::arithmetic;

/// What an average has more than its values, as in MySQL.
const MORE_DIGITS: u8 = 4;
/// MySQL adds no digits beyond this scale.
const MAX_SCALE: u8 = 30;

#[rustfmt::skip]
pub(super) const AGGREGATES: &[Aggregate] = &[
    (&["count"], 1..=usize::MAX, count),
    (&["count_distinct", "uniq"], 1..=usize::MAX, |call, args| count(Call { distinct: true, ..call }, args)),
    (&["count_if", "countif"], 1..=1, conditional),
    (&["sum_if", "avg_if", "min_if", "max_if"], 2..=2, conditional),
    (&["sum"], 1..=1, sum),
    (&["sum_distinct"], 1..=1, |call, args| sum(Call { distinct: true, ..call }, args)),
    (&["avg", "mean"], 1..=1, average),
    (&["variance", "var", "var_samp", "var_sample", "var_pop", "var_population"], 1..=1, spread),
    (&["std", "stddev", "stddev_samp", "stddev_pop"], 1..=1, spread),
    (&["corr", "covar", "covar_samp", "covar_pop", "regr_slope", "regr_intercept", "regr_r2"], 2..=2, of_pairs),
    (&["regr_avgx", "regr_avgy", "regr_sxx", "regr_syy", "regr_sxy"], 2..=2, of_pairs),
    (&["regr_count"], 2..=2, |call, args| {
        let numbers = args.into_iter().map(|arg| call.typing.number(arg));
        let numbers = numbers.collect::<Result<_>>()?;
        count(call, numbers)
    }),
    (&["bit_and", "bit_or", "bit_xor"], 1..=1, bits),
    (&["bool_and", "bool_or"], 1..=1, truth),
    (&["median"], 1..=1, continuous),
    (&["percentile_cont", "quantile_cont"], 2..=2, continuous),
    (&["approx_distinct", "approx_count_distinct"], 1..=1, approximate_count),
    (&["approx_median"], 1..=1, approximate_percentile),
    (&["approx_percentile_cont", "approx_quantile"], 2..=3, approximate_percentile),
    (&["approx_percentile_cont_with_weight"], 3..=4, approximate_percentile),
    (&["grouping"], 1..=usize::MAX, |call, args| {
        let kernel = call.kernel("grouping")?;
        Ok(call.of(kernel, args))
    }),
];

/// Of several values, it counts the rows in which none is NULL.
fn count(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    if call.distinct {
        let comparable = args.into_iter().map(|arg| call.typing.comparable(arg));
        args = comparable.collect::<Result<_>>()?;
    }
    if args.len() > 1 {
        args = vec![functions::complete_row_key().call(args)];
    }
    let kernel = call.kernel("count")?;
    Ok(call.unordered(kernel, args))
}

/// `sum_if(x, condition)` and the like.
fn conditional(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let condition = call.typing.condition(args.pop().unwrap_or_default())?;
    let name = call.name.trim_end_matches("if").trim_end_matches('_');
    if args.is_empty() {
        let counted = when(condition, lit(true)).end()?;
        return count(call, vec![counted]);
    }
    apply(
        Call {
            name,
            ..call.only(condition)
        },
        args,
    )
}

/// Integers get 64 bits, and floats become DOUBLE.
fn widened(call: &Call, value: Expr) -> Result<(Expr, DataType)> {
    let value = call.typing.number(value)?;
    let to = match call.typing.type_of(&value)? {
        found if found.is_signed_integer() => DataType::Int64,
        found if found.is_integer() => DataType::UInt64,
        found if found.is_floating() => DataType::Float64,
        DataType::Decimal128(digits, scale @ 0..) => DataType::Decimal128(digits, scale),
        found => DataType::Decimal128(MAX_DIGITS, digits_of(&found).1.min(MAX_SCALE) as i8),
    };
    Ok((call.typing.convert(value, &to)?, to))
}

/// Integers give an integer, or to a MySQL client a DECIMAL.
fn sum(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    /// Room for the number of rows.
    const HEADROOM: u8 = 10;
    let given = call.typing.type_of(&args[0])?;
    if matches!(given, DataType::Interval(_) | DataType::Duration(_)) && !call.distinct {
        let kernel = call.kernel("sum")?;
        return Ok(call.unordered(kernel, args));
    }
    let (value, found) = widened(&call, args.remove(0))?;
    let kernel = match found {
        DataType::Float64 => return call.summarized("sum", Summarized::Sum, vec![value]),
        DataType::Decimal128(..=18, _) if !call.distinct => call.kernel("sum")?,
        DataType::Decimal128(digits, scale) => exact_sum(DataType::Decimal128(
            (digits + HEADROOM).min(MAX_DIGITS),
            scale,
        )),
        _ if call.typing.is_mysql() => {
            exact_sum(DataType::Decimal128(digits_of(&found).0 + HEADROOM, 0))
        }
        _ => exact_sum(found),
    };
    Ok(call.unordered(kernel, vec![value]))
}

/// The type with up to `more` digits after the point, and how many it got.
fn finer(found: &DataType, more: u8) -> (DataType, u8) {
    let (whole, scale) = digits_of(found);
    let more = more.min(MAX_SCALE.saturating_sub(scale));
    let digits = (whole + scale + more).min(MAX_DIGITS);
    (DataType::Decimal128(digits, (scale + more) as i8), more)
}

/// Integers give a DOUBLE, or to a MySQL client a DECIMAL.
fn average(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    if matches!(call.typing.type_of(&args[0])?, DataType::Duration(_)) && !call.distinct {
        let kernel = call.kernel("avg")?;
        return Ok(call.unordered(kernel, args));
    }
    let (value, found) = widened(&call, args.remove(0))?;
    let (result, more) = match found {
        DataType::Float64 => return call.summarized("avg", Summarized::Average, vec![value]),
        _ if found.is_integer() && !call.typing.is_mysql() => (DataType::Float64, 0),
        // As in MySQL, only a window's average is rounded before anything is computed from it.
        _ if call.window.is_none() && !value.is_volatile() => {
            let (typing, args) = (call.typing, vec![value]);
            let total = sum(call.clone(), args.clone())?;
            return arithmetic::plan(typing, total, Operator::Divide, count(call, args)?);
        }
        _ => finer(&found, MORE_DIGITS),
    };
    Ok(call.unordered(exact_average(result, more.into()), vec![value]))
}

fn doubles(call: &Call, args: Vec<Expr>) -> Result<Vec<Expr>> {
    args.into_iter()
        .map(|arg| call.typing.double(arg))
        .collect()
}

/// Without a suffix, MySQL means the population and DuckDB a sample.
fn spread(call: Call, args: Vec<Expr>) -> Result<Expr> {
    let of_sample = match call.name {
        "variance" | "stddev" => !call.typing.is_mysql(),
        name => name != "std" && !name.contains("_pop"),
    };
    let (names, statistic) = match call.name.starts_with("var") {
        true => (["var_pop", "var_samp"], Statistic::Covariance { of_sample }),
        false => (["stddev_pop", "stddev"], Statistic::Deviation { of_sample }),
    };
    let args = doubles(&call, args)?;
    call.summarized(
        names[usize::from(of_sample)],
        Summarized::Statistic(statistic),
        args,
    )
}

fn of_pairs(call: Call, args: Vec<Expr>) -> Result<Expr> {
    let name = call.name;
    let statistic = match name {
        "corr" => Statistic::Correlation,
        "regr_slope" => Statistic::Slope,
        "regr_intercept" => Statistic::Intercept,
        "regr_r2" => Statistic::Determination,
        "regr_avgx" => Statistic::MeanX,
        "regr_avgy" => Statistic::MeanY,
        "regr_sxx" => Statistic::SquaresX,
        "regr_syy" => Statistic::SquaresY,
        "regr_sxy" => Statistic::Products,
        _ => Statistic::Covariance {
            of_sample: name != "covar_pop",
        },
    };
    let (function, args) = (Summarized::Statistic(statistic), doubles(&call, args)?);
    // DataFusion has no r² for a horizontal line.
    if call.window.is_none() && name == "regr_r2" {
        return call.collected(
            Reduction::Summarized(function),
            args,
            2,
            field(DataType::Float64),
        );
    }
    call.summarized(name, function, args)
}

/// MySQL works on 64 bits without a sign, and has a result for no rows too.
fn bits(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let (typing, name) = (call.typing, call.name);
    let (operation, neutral) = match name {
        "bit_and" => (Bitwise::And, u64::MAX),
        "bit_or" => (Bitwise::Or, 0),
        _ => (Bitwise::Xor, 0),
    };
    call.distinct &= operation == Bitwise::Xor;
    let value = typing.number(args.remove(0))?;
    let found = typing.type_of(&value)?;
    let value = match found {
        DataType::UInt64 => value,
        _ => typing.integer(value)?,
    };
    let result = call.summarized(name, Summarized::Bitwise(operation), vec![value])?;
    if typing.is_mysql() {
        let unsigned = arithmetic::bits(typing, result, Operator::BitwiseOr, lit(0_u64))?;
        return typing.builtin("coalesce", vec![unsigned, lit(neutral)]);
    }
    Ok(if found.is_integer() {
        cast(result, found)
    } else {
        result
    })
}

fn truth(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let (name, value) = (call.name, call.typing.condition(args.remove(0))?);
    let operation = if name == "bool_and" {
        Bitwise::And
    } else {
        Bitwise::Or
    };
    call.distinct = false;
    call.summarized(name, Summarized::Bitwise(operation), vec![value])
}

pub(super) fn fraction(call: &Call, given: Expr) -> Result<Fraction> {
    const ROLE: &str = "a constant fraction from 0 to 1";
    let to = DataType::Decimal128(MAX_DIGITS, Fraction::DIGITS);
    // The text of a DOUBLE has the digits that were written.
    let digits = call.typing.text(call.typing.number(given)?)?;
    let parts = match call.constant(call.typing.cast(digits, &to)?, &to, ROLE)? {
        ScalarValue::Decimal128(Some(parts), ..) => u64::try_from(parts).ok(),
        _ => None,
    };
    let parts = parts.filter(|parts| *parts <= Fraction::WHOLE);
    Ok(Fraction {
        parts: parts.ok_or_else(|| invalid(format!("{} needs {ROLE}", call.name)))?,
        descends: call.descends,
    })
}

/// Decimals get the digits that the fraction needs, up to those of an average.
fn continuous(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let value = args.remove(0);
    let fraction = fraction(&call, args.pop().unwrap_or(lit(0.5)))?;
    let found = call.typing.type_of(&value)?;
    if !found.is_numeric() && !found.is_null() {
        return Err(invalid(format!(
            "{} needs numbers, not {}; write percentile_disc(0.5) WITHIN GROUP (ORDER BY x)",
            call.name,
            type_name(&found)
        )));
    }
    let unit = |digits: &u8| 10_u64.pow((Fraction::DIGITS as u8 - digits).into());
    let needed = (0..MORE_DIGITS).find(|digits| fraction.parts % unit(digits) == 0);
    let value = match found.is_decimal() {
        true => call
            .typing
            .convert(value, &finer(&found, needed.unwrap_or(MORE_DIGITS)).0)?,
        false => positive_nan().call(vec![call.typing.double(value)?]),
    };
    call.order_by.clear();
    let result = call.field_of(&value)?;
    call.collected(Reduction::Continuous(fraction), vec![value], 1, result)
}

/// An estimate cannot drop rows again, so a window gets the exact count.
fn approximate_count(mut call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let found = call.typing.type_of(&args[0])?;
    call.distinct = call.window.is_some() || !(found.is_integer() || found.is_string());
    if call.distinct {
        return count(call, args);
    }
    let (kernel, value) = (
        call.kernel("approx_distinct")?,
        call.typing.comparable(args.remove(0))?,
    );
    Ok(cast(call.unordered(kernel, vec![value]), DataType::Int64))
}

fn approximate_percentile(call: Call, mut args: Vec<Expr>) -> Result<Expr> {
    let is_weighted = call.name.ends_with("weight");
    let rest = args.split_off(1 + usize::from(is_weighted));
    if call.distinct || call.window.is_some() {
        if is_weighted {
            return Err(unsupported(format!(
                "{} does not take DISTINCT or OVER",
                call.name
            )));
        }
        args.extend(rest.into_iter().take(1));
        return continuous(call, args);
    }
    let (mut args, mut rest) = (doubles(&call, args)?, rest.into_iter());
    let share =
        fraction(&call, rest.next().unwrap_or(lit(0.5)))?.parts as f64 / Fraction::WHOLE as f64;
    args.push(lit(if call.descends { 1.0 - share } else { share }));
    for centroids in rest {
        args.push(lit(call.constant(
            centroids,
            &DataType::Int64,
            "a constant number of centroids",
        )?));
    }
    let kernel = call.kernel(if is_weighted {
        call.name
    } else {
        "approx_percentile_cont"
    })?;
    Ok(call.unordered(kernel, args))
}
