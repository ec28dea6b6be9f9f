//! Turns `INTERVAL`, `EXTRACT`, `AT TIME ZONE` and the digits of a cast into calls.

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Interval, Value,
};
use upfuse_storage::Limit;
use upfuse_syntax::{self as parse, Dialect, call, string_literal};

use super::casts::TO_DIGITS;
use crate::error::{Result, invalid, unsupported};
use crate::functions::time::{Span, Unit};

const TO_INTERVAL: &str = "to_interval";

pub(crate) fn syntax(expr: Expr, dialect: Dialect) -> Result<Expr> {
    Ok(match expr {
        Expr::Interval(interval) => self::interval(interval)?,
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } => call("timezone", vec![*time_zone, *timestamp]),
        Expr::Extract { field, expr, .. } => {
            call("extract", vec![string_literal(field.to_string()), *expr])
        }
        Expr::Cast { ref data_type, .. }
            if dialect != Dialect::Format1
                && let Ok(declared) = parse::declared_type(&data_type.to_string())
                && let Some(Limit::SecondDigits(digits)) = declared.limit =>
        {
            call(TO_DIGITS, vec![expr, string_literal(digits.to_string())])
        }
        // The unit decides whether a date stays one, so it is kept apart from the count.
        Expr::BinaryOp {
            mut left,
            op: op @ (BinaryOperator::Plus | BinaryOperator::Minus),
            mut right,
        } => {
            let adds = op == BinaryOperator::Plus;
            if let Some([unit, count]) = take_step(&mut right) {
                let name = if adds { "date_add" } else { "date_sub" };
                call(name, vec![unit, count, *left])
            } else if let Some([unit, count]) = adds.then(|| take_step(&mut left)).flatten() {
                call("date_add", vec![unit, count, *right])
            } else {
                Expr::BinaryOp { left, op, right }
            }
        }
        Expr::Function(function) => Expr::Function(with_unit(function)),
        Expr::Identifier(name)
            if dialect == Dialect::MySql
                && name.quote_style.is_none()
                && ["utc_date", "utc_time", "utc_timestamp"].contains(&name.value.as_str()) =>
        {
            call(&name.value, Vec::new())
        }
        other => other,
    })
}

fn literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// A constant stays an interval, as a window frame takes only that, and only in quotes.
fn interval(mut interval: Interval) -> Result<Expr> {
    if interval.last_field.is_some() || interval.leading_precision.is_some() {
        return Err(unsupported(
            "an INTERVAL with TO or a precision is not supported; write one such as '1 day 2 hours'",
        ));
    }
    if interval.leading_field == Some(DateTimeField::Quarter)
        && let Some(Ok(count)) = literal(&interval.value).map(str::parse::<i32>)
    {
        *interval.value = string_literal((i64::from(count) * 3).to_string());
        interval.leading_field = Some(DateTimeField::Month);
    }
    let spelled = match (literal(&interval.value), &interval.leading_field) {
        (Some(count), Some(unit)) if is_plain(count, &unit.to_string()) => count.to_owned(),
        (_, Some(unit)) => {
            let unit = string_literal(unit.to_string());
            return Ok(call(TO_INTERVAL, vec![unit, *interval.value]));
        }
        (Some(terms), None) => {
            let value = Span::read(terms)?.to_arrow();
            let value = value.ok_or_else(|| invalid("the interval is out of range"))?;
            let (months, days, micros) = (value.months, value.days, value.nanoseconds / 1000);
            format!("{months} months {days} days {micros} microseconds")
        }
        (None, None) => return Err(invalid("INTERVAL needs a unit, as in INTERVAL n DAY")),
    };
    *interval.value = string_literal(spelled);
    Ok(Expr::Interval(interval))
}

/// Whether Arrow reads this count of this unit as we do.
fn is_plain(count: &str, unit: &str) -> bool {
    let terms = format!("{count} {unit}");
    let ours = Span::read(&terms).ok().and_then(Span::to_arrow);
    let is_known = count.parse::<f64>().is_ok() && Unit::named(unit).is_some();
    is_known && ours.is_some() && ours == parse_interval_month_day_nano(&terms).ok()
}

fn plain_arguments(function: &mut Function) -> Option<Vec<&mut Expr>> {
    let FunctionArguments::List(list) = &mut function.args else {
        return None;
    };
    let plain = list.args.iter_mut().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

/// Takes the unit and the count out of `INTERVAL count unit`. Anything else is left as it is.
fn take_step(expr: &mut Expr) -> Option<[Expr; 2]> {
    match expr {
        Expr::Nested(inner) => take_step(inner),
        Expr::Interval(interval) => {
            let unit = string_literal(interval.leading_field.as_ref()?.to_string());
            Some([unit, take(&mut interval.value)])
        }
        Expr::Function(function) if function.name.to_string() == TO_INTERVAL => {
            let parts: [_; 2] = plain_arguments(function)?.try_into().ok()?;
            Some(parts.map(take))
        }
        _ => None,
    }
}

/// Makes `date_add(t, INTERVAL count unit)` into `date_add(unit, count, t)`.
fn with_unit(mut function: Function) -> Function {
    let name = match function.name.to_string().as_str() {
        "date_add" | "adddate" => "date_add",
        "date_sub" | "subdate" => "date_sub",
        _ => return function,
    };
    if let Some([time, step]) = plain_arguments(&mut function).as_deref_mut()
        && let Some([unit, count]) = take_step(step)
        && let Expr::Function(spelled) = call(name, vec![unit, count, take(time)])
    {
        (function.name, function.args) = (spelled.name, spelled.args);
    }
    function
}
