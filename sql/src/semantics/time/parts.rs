//! Times as numbers and as text.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, lit};
use upfuse_syntax::Dialect;

use super::operand::{Kind, exactly};
use crate::error::{Failure, Result, invalid, unsupported};
use crate::functions::time::convert::{self, Target};
use crate::functions::time::{Compound, INTERVAL, TIME, Unit, formats, parts};
use crate::semantics::Typing;

pub(super) const NAMED: &[&str] = &[
    "year",
    "quarter",
    "month",
    "weekofyear",
    "day",
    "dayofmonth",
    "dayofyear",
    "dayofweek",
    "weekday",
    "isodow",
    "hour",
    "minute",
    "second",
    "microsecond",
    "epoch",
    "to_year",
    "to_quarter",
    "to_month",
    "to_week_of_year",
    "to_day_of_month",
    "to_day_of_year",
    "to_day_of_week",
    "to_hour",
    "to_minute",
    "to_second",
    "to_days",
    "to_seconds",
    "to_yyyymm",
    "to_yyyymmdd",
    "to_yyyymmddhh",
    "to_yyyymmddhhmmss",
];

pub(super) const FORMATTING: &[&str] = &[
    "to_char",
    "strftime",
    "date_format",
    "mysql_date_format",
    "time_format",
];

fn disputed(name: &str, instead: &str) -> Failure {
    unsupported(format!(
        "engines disagree on what {name} gives; use {instead}"
    ))
}

/// `year(t)` and the like.
pub(super) fn named(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time] = exactly(args)?;
    let own = match name {
        "dayofweek" | "weekday" | "microsecond" if typing.is_mysql() => &format!("mysql_{name}"),
        "dayofweek" | "weekday" => {
            let instead = "isodow(d), where Monday is 1, or extract(dow FROM d), where Sunday is 0";
            return Err(disputed(name, instead));
        }
        "microsecond" => return Err(disputed(name, "extract(microsecond FROM t) % 1000000")),
        "to_days" if !typing.is_mysql() => return Err(disputed(name, "d - DATE '1970-01-01'")),
        "to_seconds" if !typing.is_mysql() => return Err(disputed(name, "unix_timestamp(t)")),
        "to_days" | "to_seconds" => name,
        "to_week_of_year" => "week",
        "to_day_of_month" => "day",
        "to_day_of_year" => "doy",
        "to_day_of_week" => "isodow",
        _ => match name.strip_prefix("to_") {
            Some(unit) if Unit::named(unit).is_some() => unit,
            _ => name,
        },
    };
    part(typing, own, time)
}

/// `(part, time)`. MySQL has only the form `EXTRACT`.
pub(super) fn date_part(typing: &Typing, function: &str, args: Vec<Expr>) -> Result<Expr> {
    let [name, time] = exactly(args)?;
    let name = typing.unit_name(&name)?;
    let is_mysqls = typing.is_mysql() && function == "extract";
    let value = match Unit::named(&name).map_or(name.as_str(), |unit| unit.name()) {
        "week" if is_mysqls => week(typing, "week", vec![time])?,
        "microsecond" if is_mysqls => part(typing, "mysql_microsecond", time)?,
        "epoch" => return part(typing, "epoch", time),
        name => part(typing, name, time)?,
    };
    // Stored bounds have this type.
    match typing.dialect {
        Dialect::Format1 => typing.convert(value, &DataType::Int32),
        _ => Ok(value),
    }
}

fn part(typing: &Typing, name: &str, time: Expr) -> Result<Expr> {
    let name = match name {
        "weekofyear" | "isoweek" => "week",
        "dayofmonth" => "day",
        "dayofyear" => "doy",
        "dayofweek" => "dow",
        "nanoseconds" => "nanosecond",
        other => other,
    };
    let (time, kind) = typing.plain(time)?;
    let is_span = matches!(kind, Kind::Interval | Kind::Duration);
    let (function, operand) = if name == "epoch" {
        let micros = match kind {
            _ if is_span || kind == Kind::Time => time,
            Kind::Date => typing.wall(time)?,
            _ => typing.instant(time)?,
        };
        (parts::epoch(), micros)
    } else if is_span {
        let function = parts::of_span(name);
        let function = function.ok_or_else(|| invalid(format!("an interval has no {name:.60}")))?;
        (function, typing.convert(time, &INTERVAL)?)
    } else if let Some(function) = parts::of_date(name) {
        (function, typing.wall(time)?)
    } else if let Some(function) = parts::of_time(name) {
        (function, typing.wall_or_time(time)?)
    } else if let Some(function) = parts::of_offset(name, &typing.clock()) {
        (function, typing.instant(time)?)
    } else if let Some(unit) = Compound::named(name) {
        let wall = match unit.first().is_below_a_day() {
            true => typing.wall_or_time(time)?,
            false => typing.wall(time)?,
        };
        (parts::of_compound(unit), wall)
    } else {
        return Err(invalid(format!(
            "'{name:.60}' is not a part of a time; write one such as year, dow, hour or epoch"
        )));
    };
    Ok(function.call(vec![operand]))
}

/// Without a mode, a client's week is MySQL's mode 0, and an embedded one is ISO's.
pub(super) fn week(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let time = args.remove(0);
    let mode = match args.pop() {
        Some(mode) => typing.builtin("coalesce", vec![typing.integer(mode)?, lit(0_i64)])?,
        None if typing.is_mysql() => lit(0_i64),
        None if name == "week" => return part(typing, name, time),
        None => return Err(disputed(name, "yearweek(d, 3) for the ISO week")),
    };
    Ok(parts::mysql_week(name == "yearweek").call(vec![typing.wall(time)?, mode]))
}

pub(super) fn name(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let format = typing.text(lit(if name == "dayname" { "%W" } else { "%M" }))?;
    Ok(formats::print_as_mysql().call(vec![typing.wall(args.remove(0))?, format]))
}

/// Whether the format of `date_format` or `str_to_date` is in MySQL's letters.
pub(super) fn has_mysqls_letters(typing: &Typing, name: &str, format: &Expr) -> bool {
    let literal = format.as_literal().and_then(|format| format.try_as_str()?);
    name.starts_with("mysql_") || typing.is_mysql() || literal.is_some_and(formats::is_mysqls)
}

pub(super) fn format(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time, format] = exactly(args)?;
    let ((time, kind), format) = (typing.plain(time)?, typing.text(format)?);
    let is_mysqls = name.ends_with("date_format") && has_mysqls_letters(typing, name, &format);
    let (function, time) = match kind {
        Kind::Text if name == "time_format" => {
            let read = convert::from_text(&typing.clock(), Target::Time, typing.excess(), false);
            (formats::print_as_mysql(), read.call(vec![time]))
        }
        _ if name == "time_format" && kind != Kind::Number => {
            (formats::print_as_mysql(), typing.cast(time, &TIME)?)
        }
        Kind::Time if is_mysqls => (formats::print_as_mysql(), time),
        _ if is_mysqls => (formats::print_as_mysql(), typing.wall(time)?),
        Kind::Duration => return typing.builtin("to_char", vec![time, format]),
        _ if name == "to_char" && typing.constant_text(&format).is_some_and(is_postgres) => {
            return Err(invalid(
                "to_char takes strftime's letters, as in '%Y-%m-%d'",
            ));
        }
        Kind::Time => (formats::strftime(&typing.clock()), time),
        _ => (formats::strftime(&typing.clock()), typing.instant(time)?),
    };
    Ok(function.call(vec![time, format]))
}

/// A format such as `'YYYY-MM'`, which would be printed as it is.
fn is_postgres(format: String) -> bool {
    !format.contains('%') && format.contains(char::is_alphabetic)
}
