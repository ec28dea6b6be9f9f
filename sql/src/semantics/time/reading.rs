//! Times from the clock, from other zones, from text and from numbers.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};

use super::arithmetic::arithmetic;
use super::operand::{Kind, exactly};
use super::parts;
use crate::error::{Result, invalid};
use crate::functions::time::convert::{self, Target};
use crate::functions::time::parts::{exact_seconds, whole_seconds};
use crate::functions::time::{MICROS_PER_SECOND, TIME, Unit, formats, steps};
use crate::semantics::Typing;

pub(super) const NOW: &[&str] = &[
    "now",
    "current_timestamp",
    "localtimestamp",
    "sysdate",
    "localtime",
    "current_date",
    "curdate",
    "current_time",
    "curtime",
    "utc_timestamp",
    "utc_date",
    "utc_time",
];

pub(super) const TO_TIMESTAMP: &[&str] = &[
    "to_timestamp",
    "to_datetime",
    "strptime",
    "str_to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "to_timestamp_nanos",
];

/// The statement's time, with as many digits of a second as are asked for. MySQL gives none unasked.
pub(super) fn now(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    if typing.started_us == crate::functions::NO_CLOCK {
        return Err(crate::error::unsupported(
            "a materialized view cannot use the present time; put that in the query that reads it",
        ));
    }
    let asked = args
        .pop()
        .map(|digits| typing.integer(digits))
        .transpose()?;
    let digits = match asked.map(|digits| typing.constant(&digits)) {
        None if typing.is_mysql() => 0,
        None => 6,
        Some(Some(ScalarValue::Int64(Some(digits @ 0..=6)))) => digits as u32,
        Some(_) => return Err(invalid(format!("{name} takes a constant from 0 to 6"))),
    };
    let now = convert::now(&typing.clock(), typing.started_us, digits).call(Vec::new());
    let today = || typing.cast(now.clone(), &DataType::Date32);
    // An instant is its own wall time in UTC.
    match name {
        "utc_timestamp" => Ok(typing.showing(now)),
        "utc_date" => Ok(convert::date().call(vec![now])),
        "utc_time" => Ok(convert::time().call(vec![now])),
        "current_date" | "curdate" | "today" => today(),
        "tomorrow" => arithmetic(typing, today()?, Operator::Plus, lit(1_i64)),
        "yesterday" => arithmetic(typing, today()?, Operator::Minus, lit(1_i64)),
        "current_time" | "curtime" => typing.cast(now, &TIME),
        "localtime" if !typing.is_mysql() => typing.cast(now, &TIME),
        _ => Ok(now),
    }
}

/// `t AT TIME ZONE zone`: what a clock in that zone shows at the instant.
pub(super) fn at_time_zone(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let [zone, time] = exactly(args)?;
    let args = vec![typing.instant(time)?, typing.text(zone)?];
    Ok(typing.showing(convert::in_zone(true).call(args)))
}

/// A timestamp already shows the session's wall time.
pub(super) fn local_time(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    typing.instant(args.remove(0))
}

/// `(wall time, its zone, another zone)`, whatever the session's.
pub(super) fn convert_tz(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time, from, to] = exactly(args)?;
    let mut instant = convert::in_zone(false).call(vec![typing.wall(time)?, typing.text(from)?]);
    if typing.is_mysql() {
        let check = convert::in_unix_range(&DataType::Int64, name, "t AT TIME ZONE zone");
        instant = check.call(vec![instant]);
    }
    Ok(typing.showing(convert::in_zone(true).call(vec![instant, typing.text(to)?])))
}

/// `(text, format, ...)`.
fn by_format(typing: &Typing, args: Vec<Expr>, target: Target, is_mysqls: bool) -> Result<Expr> {
    let texts = args.into_iter().map(|arg| typing.text(arg));
    Ok(formats::read(&typing.clock(), target, is_mysqls).call(texts.collect::<Result<_>>()?))
}

/// `(count since 1970)`, `(text)` or `(text, format, ...)`.
pub(super) fn to_timestamp(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let (per_second, cut_to) = match name {
        "to_timestamp_seconds" => (1, Some(Unit::SECOND)),
        "to_timestamp_millis" => (1000, Some(Unit::Micros(1000))),
        "to_timestamp_micros" => (1_000_000, None),
        "to_timestamp_nanos" => (1_000_000_000, None),
        _ => (1, None),
    };
    let instant = match (args.len(), typing.kind_of(&args[0])?) {
        (1, Kind::Number) => {
            let count = typing.count_of_units(args.remove(0))?;
            return Ok(convert::from_epoch(&typing.clock(), per_second, false).call(vec![count]));
        }
        (1, _) => typing.cast(args.remove(0), &typing.timestamp())?,
        _ => by_format(typing, args, Target::Timestamp, false)?,
    };
    Ok(match cut_to {
        Some(unit) => steps::truncate(&typing.clock(), unit).call(vec![instant]),
        None => instant,
    })
}

pub(super) fn to_date_or_time(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let (target, to) = match name.ends_with("date") {
        true => (Target::Date, DataType::Date32),
        false => (Target::Time, TIME),
    };
    match args.len() {
        1 => typing.cast(args.remove(0), &to),
        _ => by_format(typing, args, target, false),
    }
}

/// For a client, a constant format says whether the result is a date, a time or both.
pub(super) fn str_to_date(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let format = typing.constant_text(&args[1]).filter(|_| typing.is_mysql());
    let target = match format.map(|format| formats::holds(&format)) {
        Some([true, false]) => Target::Date,
        Some([false, true]) => Target::Time,
        _ => Target::Timestamp,
    };
    let is_mysqls = parts::has_mysqls_letters(typing, name, &args[1]);
    by_format(typing, args, target, is_mysqls)
}

/// `(seconds [, MySQL's format])`.
pub(super) fn from_unixtime(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let seconds = typing.count_of_units(args.remove(0))?;
    let mut instant = convert::from_epoch(&typing.clock(), 1, false).call(vec![seconds]);
    if typing.is_mysql() {
        let check = convert::in_unix_range(&typing.timestamp(), name, "to_timestamp(seconds)");
        instant = check.call(vec![instant]);
    }
    match args.pop() {
        Some(format) => parts::format(typing, "mysql_date_format", vec![instant, format]),
        None => Ok(instant),
    }
}

/// A date or a time from its fields. Only seconds may have a fraction.
pub(super) fn make(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let function = match name {
        "make_date" => convert::make_date(),
        "makedate" => convert::make_date_of_year(),
        _ => convert::make_time(),
    };
    let field = |(position, field)| match position == 2 && name.ends_with("time") {
        true => typing.count_of_units(field),
        false => typing.integer(field),
    };
    Ok(function.call(
        args.into_iter()
            .enumerate()
            .map(field)
            .collect::<Result<_>>()?,
    ))
}

/// Whole seconds since 1970. MySQL's `unix_timestamp` keeps a fraction.
pub(super) fn unix_timestamp(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let is_mysqls = typing.is_mysql() && name == "unix_timestamp";
    let kind = args.first().map(|time| typing.kind_of(time)).transpose()?;
    let mut instant = match kind {
        None => now(typing, "now", args)?,
        Some(Kind::Number) if is_mysqls => {
            let [digits] = exactly(args)?;
            typing.cast(digits, &typing.timestamp())?
        }
        Some(_) => to_timestamp(typing, "to_timestamp", args)?,
    };
    let is_whole = match typing.constant(&instant) {
        Some(ScalarValue::TimestampMicrosecond(micros, _)) => {
            micros.unwrap_or(0) % MICROS_PER_SECOND == 0
        }
        _ => kind == Some(Kind::Date),
    };
    if is_mysqls {
        let check = convert::in_unix_range(&typing.timestamp(), name, "to_unixtime(t)");
        instant = check.call(vec![instant]);
    }
    Ok(match is_mysqls && !is_whole {
        true => exact_seconds().call(vec![instant]),
        false => whole_seconds().call(vec![instant]),
    })
}
