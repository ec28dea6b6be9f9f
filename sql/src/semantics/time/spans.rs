//! Counting units between times, finding the start of one, and series of times.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::operand::{Kind, exactly};
use crate::error::Result;
use crate::functions::time::steps::{self, Move};
use crate::functions::time::{INTERVAL, TIME, Unit};
use crate::semantics::Typing;

pub(super) const STARTS: &[&str] = &[
    "last_day",
    "to_monday",
    "to_start_of_minute",
    "to_start_of_hour",
    "to_start_of_day",
    "to_start_of_month",
    "to_start_of_quarter",
    "to_start_of_year",
];

/// `(unit, from, to)`, or MySQL's `datediff(to, from)` in days.
pub(super) fn date_diff(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    if args.len() == 2 {
        args.push(lit("day"));
        args.reverse();
    }
    let [unit, from, to] = exactly(args)?;
    let unit = typing.unit(&unit)?;
    let kinds = [typing.kind_of(&from)?, typing.kind_of(&to)?];
    let is_short = unit.is_below_a_day();
    let is_elapsed = name != "timestampdiff" && is_short && kinds.contains(&Kind::Timestamp);
    let operand = |time| match kinds {
        [Kind::Time, Kind::Time] if is_short => typing.wall_or_time(time),
        _ if is_elapsed => typing.instant(time),
        _ => typing.wall(time),
    };
    let function = match name {
        "timestampdiff" => steps::whole_spans(unit),
        _ => steps::boundaries(unit, is_elapsed.then(|| typing.clock())),
    };
    Ok(function.call(vec![operand(from)?, operand(to)?]))
}

pub(super) fn date_trunc(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let [unit, time] = exactly(args)?;
    let unit = typing.unit(&unit)?;
    Ok(match typing.plain(time)? {
        (time, Kind::Time) if unit.is_below_a_day() => steps::truncate_time(unit).call(vec![time]),
        (time, _) => steps::truncate(&typing.clock(), unit).call(vec![typing.instant(time)?]),
    })
}

/// Those of a week or more give a date.
pub(super) fn start(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time] = exactly(args)?;
    let unit = lit(name.strip_prefix("to_start_of_").unwrap_or("week"));
    let function = match (name, typing.unit(&unit)?) {
        ("last_day", _) => steps::last_day(),
        (_, short) if short.is_below_a_day() || short == Unit::DAY => {
            return date_trunc(typing, name, vec![unit, time]);
        }
        (_, long) => steps::first_day(long),
    };
    Ok(function.call(vec![typing.wall(time)?]))
}

/// `(stride, time [, origin])`. The origin is the start of 1970 on the session's clock.
pub(super) fn date_bin(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let is_time = typing.kind_of(&args[1])? == Kind::Time;
    if args.len() == 2 {
        args.push(lit(if is_time { "00:00" } else { "1970-01-01" }));
    }
    let [stride, time, origin] = exactly(args)?;
    let both = if is_time { TIME } else { typing.timestamp() };
    Ok(steps::bin(&typing.clock(), &both).call(vec![
        typing.convert(stride, &INTERVAL)?,
        typing.convert(time, &both)?,
        typing.convert(origin, &both)?,
    ]))
}

/// `generate_series` or `range` as an array, if it is one of times. With `keeps_dates`, dates that
/// are whole days apart stay dates.
pub(crate) fn series(
    typing: &Typing,
    name: &str,
    args: &[Expr],
    keeps_dates: bool,
) -> Result<Option<Expr>> {
    if !typing.types_of(args)?.iter().any(DataType::is_temporal) {
        return Ok(None);
    }
    let [start, end, step] = args else {
        return Err(typing.misfit(name, args));
    };
    let (start, end) = (typing.moment(start.clone())?, typing.moment(end.clone())?);
    let step = typing.convert(step.clone(), &INTERVAL)?;
    let is_whole_days = matches!(typing.constant(&step),
        Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds == 0);
    let (how, start, end) = match (start, end) {
        ((start, Kind::Date), (end, Kind::Date)) if keeps_dates && is_whole_days => {
            (Move::Date, start, end)
        }
        ((start, _), (end, _)) => (Move::Instant, typing.instant(start)?, typing.instant(end)?),
    };
    let function = steps::series(&typing.clock(), how, name != "range");
    Ok(Some(function.call(vec![start, end, step])))
}
