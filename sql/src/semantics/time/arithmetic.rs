//! Adding to times, subtracting them, and arithmetic on intervals.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};

use super::operand::{Kind, exactly};
use crate::error::{Result, invalid};
use crate::functions::time::steps::{self, Move};
use crate::functions::time::{Compound, DURATION, INTERVAL, TIME, Unit, convert};
use crate::functions::type_name;
use crate::semantics::Typing;

pub(super) const BY_UNIT: &[&str] = &[
    "add_seconds",
    "add_minutes",
    "add_hours",
    "add_days",
    "add_months",
    "add_years",
    "subtract_days",
    "subtract_months",
    "subtract_years",
];

/// `+`, `-`, `*`, `/`, `DIV` or `%`, with a date, time or interval on at least one side.
pub(crate) fn arithmetic(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    use Kind::*;
    use Operator::{Divide, Minus, Multiply, Plus};
    let ((left, left_kind), (right, right_kind)) = (typing.plain(left)?, typing.plain(right)?);
    let sign = if op == Minus { -1 } else { 1 };
    match (left_kind, op, right_kind) {
        (Interval | Duration, Plus | Minus, Interval | Duration | Null) => {
            sum(typing, left, sign, right)
        }
        (Date | Timestamp | Time | Text | Null, Plus | Minus, Interval | Duration) => {
            add(typing, left, sign, None, right)
        }
        (Interval | Duration, Plus, Date | Timestamp | Time | Text) => {
            add(typing, right, 1, None, left)
        }
        (Interval | Duration, Multiply | Divide, Number | Text | Null) => {
            scale(typing, left, op == Divide, right)
        }
        (Number | Text | Null, Multiply, Interval | Duration) => scale(typing, right, false, left),
        (Date, Plus | Minus, Number) | (Date, Plus, Null) => {
            add(typing, left, sign, Some(Unit::DAY), typing.integer(right)?)
        }
        (Number | Null, Plus, Date) => {
            add(typing, right, 1, Some(Unit::DAY), typing.integer(left)?)
        }
        (Timestamp | Time, Plus, Null) => typing.convert(right, &typing.type_of(&left)?),
        (Null, Plus, Timestamp | Time) => typing.convert(left, &typing.type_of(&right)?),
        (Date, Plus, Time) if !typing.is_mysql() => at_time(typing, left, right),
        (Time, Plus, Date) if !typing.is_mysql() => at_time(typing, right, left),
        (Date | Timestamp | Text | Null, Minus, Date | Timestamp | Text | Null)
        | (Time | Text | Null, Minus, Time | Text | Null) => difference(typing, [left, right]),
        _ => Err(invalid(format!(
            "{} {op} {} is not defined; to move a time, add an interval such as INTERVAL 1 DAY",
            type_name(&typing.type_of(&left)?),
            type_name(&typing.type_of(&right)?)
        ))),
    }
}

/// `-value`, for a date, time or interval.
pub(crate) fn negate(typing: &Typing, value: Expr) -> Result<Expr> {
    match typing.plain(value)? {
        (span, Kind::Interval | Kind::Duration) => scale(typing, span, false, lit(-1_i64)),
        (other, _) => Err(typing.misfit("-", &[other])),
    }
}

fn sum(typing: &Typing, left: Expr, sign: i64, right: Expr) -> Result<Expr> {
    let both = match [typing.kind_of(&left)?, typing.kind_of(&right)?] {
        [Kind::Duration, Kind::Duration] => DURATION,
        _ => INTERVAL,
    };
    let args = vec![typing.convert(left, &both)?, typing.convert(right, &both)?];
    Ok(steps::sum(&both, sign).call(args))
}

fn scale(typing: &Typing, span: Expr, divides: bool, count: Expr) -> Result<Expr> {
    let function = steps::scale(&typing.type_of(&span)?, divides);
    Ok(function.call(vec![span, typing.count_of_units(count)?]))
}

fn at_time(typing: &Typing, date: Expr, time: Expr) -> Result<Expr> {
    let since_midnight = convert::relabel(&DURATION).call(vec![time]);
    let add = steps::add(&typing.clock(), Move::Midnight, None, 1);
    Ok(add.call(vec![date, since_midnight]))
}

fn difference(typing: &Typing, mut both: [Expr; 2]) -> Result<Expr> {
    let kinds = [typing.kind_of(&both[0])?, typing.kind_of(&both[1])?];
    for (value, kind) in both.iter_mut().zip(kinds) {
        if kind == Kind::Text && !kinds.contains(&Kind::Time) {
            *value = typing.moment(std::mem::take(value))?.0;
        } else if kind == Kind::Text {
            *value = typing.convert(std::mem::take(value), &TIME)?;
        }
    }
    let are_dates = typing.unify(&mut both)? == DataType::Date32;
    if typing.is_mysql() && !are_dates {
        return Err(invalid(
            "MySQL subtracts times by their digits; write timestampdiff(SECOND, earlier, later)",
        ));
    }
    Ok(steps::difference(are_dates).call(both.into()))
}

/// Moves a time by a count of `unit`, or by an interval if there is none.
fn add(typing: &Typing, time: Expr, sign: i64, unit: Option<Unit>, step: Expr) -> Result<Expr> {
    let (time, kind) = match typing.plain(time)? {
        (span, Kind::Interval | Kind::Duration) => {
            let step = match unit {
                Some(unit) => steps::interval(unit).call(vec![step]),
                None => step,
            };
            return sum(typing, span, sign, step);
        }
        time @ (_, Kind::Time) => time,
        (other, _) => typing.moment(other)?,
    };
    let is_whole_days = match unit {
        Some(unit) => !unit.is_below_a_day() && typing.type_of(&step)?.is_integer(),
        None => matches!(typing.constant(&step),
            Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds == 0),
    };
    let how = match (kind, typing.is_mysql()) {
        (Kind::Date, _) if is_whole_days => Move::Date,
        (Kind::Date, _) => Move::Midnight,
        (Kind::Time, is_mysql) => Move::Time { wraps: !is_mysql },
        (_, true) => Move::Wall,
        (_, false) => Move::Instant,
    };
    // A duration has elapsed, so it starts from an instant.
    let (time, how) = match (how, typing.kind_of(&step)?) {
        (Move::Midnight, Kind::Duration) => (typing.instant(time)?, Move::Instant),
        _ => (time, how),
    };
    Ok(steps::add(&typing.clock(), how, unit, sign).call(vec![time, step]))
}

/// A unit and its count. MySQL rounds or cuts a fraction of any unit but the second.
fn step(typing: &Typing, unit: &Expr, count: Expr) -> Result<(Unit, Expr)> {
    if let Some(compound) = Compound::named(&typing.unit_name(unit)?) {
        let count = steps::compound_count(compound).call(vec![typing.text(count)?]);
        return Ok((compound.last(), count));
    }
    let unit = typing.unit(unit)?;
    Ok(match typing.is_mysql() && unit != Unit::SECOND {
        true => (unit, typing.integer(count)?),
        false => (unit, typing.count_of_units(count)?),
    })
}

pub(super) fn to_interval(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let [unit, count] = exactly(args)?;
    let (unit, count) = step(typing, &unit, count)?;
    Ok(steps::interval(unit).call(vec![count]))
}

/// `(unit, count, time)`, `(time, interval)` or `(time, days)`.
pub(super) fn date_add(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let sign = if name.contains("sub") { -1 } else { 1 };
    if args.len() == 2 {
        let (time, by) = (args.remove(0), args.remove(0));
        args = match typing.plain(by)? {
            (span, Kind::Interval | Kind::Duration) => return add(typing, time, sign, None, span),
            (days, _) => vec![lit("day"), days, time],
        };
    }
    let [unit, count, time] = exactly(args)?;
    let (unit, count) = step(typing, &unit, count)?;
    add(typing, time, sign, Some(unit), count)
}

/// `add_days(time, count)` and the like.
pub(super) fn add_unit(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time, count] = exactly(args)?;
    let (verb, unit) = name.split_once('_').unwrap_or_default();
    date_add(typing, verb, vec![lit(unit), count, time])
}
