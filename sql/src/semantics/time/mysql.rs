//! The functions of times that only MySQL has.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use upfuse_syntax::Dialect;

use super::arithmetic::date_add;
use super::operand::{Kind, exactly};
use crate::error::{Result, invalid};
use crate::functions::time::{DURATION, TIME, convert, is_time, mysql};
use crate::semantics::Typing;

/// The standards of `get_format`, each with its formats of a date, a time, and both.
const FORMATS: &[(&str, [&str; 3])] = &[
    ("usa", ["%m.%d.%Y", "%h:%i:%s %p", "%Y-%m-%d %H.%i.%s"]),
    ("jis", ["%Y-%m-%d", "%H:%i:%s", "%Y-%m-%d %H:%i:%s"]),
    ("iso", ["%Y-%m-%d", "%H:%i:%s", "%Y-%m-%d %H:%i:%s"]),
    ("eur", ["%d.%m.%Y", "%H.%i.%s", "%Y-%m-%d %H.%i.%s"]),
    ("internal", ["%Y%m%d", "%H%i%s", "%Y%m%d%H%i%s"]),
];

/// What MySQL takes for a TIME, as a duration. That may be negative, or longer than a day, so the
/// result of `timediff` or `sec_to_time` is taken from before it became a TIME.
fn length(typing: &Typing, name: &str, value: Expr) -> Result<Expr> {
    match typing.plain(value)? {
        (Expr::ScalarFunction(mut call), _) if call.name() == mysql::AS_TIME => {
            Ok(call.args.remove(0))
        }
        (time, Kind::Time) => Ok(convert::relabel(&DURATION).call(vec![time])),
        (text, Kind::Text | Kind::Null) => {
            Ok(mysql::length_of_text().call(vec![typing.text(text)?]))
        }
        (other, _) => Err(typing.misfit(name, &[other])),
    }
}

/// `(later, earlier)`, both with a date or both without.
pub(super) fn timediff(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let kinds = [typing.kind_of(&args[0])?, typing.kind_of(&args[1])?];
    let is_open = |kind: &Kind| matches!(kind, Kind::Text | Kind::Null);
    if kinds[0] != kinds[1] && !kinds.iter().any(is_open) {
        return Err(typing.misfit(name, &args));
    }
    let walls = args.into_iter().map(|time| typing.wall_or_time(time));
    let length = mysql::length_between().call(walls.collect::<Result<_>>()?);
    Ok(mysql::as_time().call(vec![length]))
}

pub(super) fn sec_to_time(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let length = mysql::length_of_seconds().call(vec![typing.count_of_units(args.remove(0))?]);
    Ok(mysql::as_time().call(vec![length]))
}

pub(super) fn time_to_sec(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let time = match typing.plain(args.remove(0))? {
        (moment, Kind::Date | Kind::Timestamp) => typing.cast(moment, &TIME)?,
        (other, _) => other,
    };
    Ok(mysql::seconds_of_length().call(vec![length(typing, name, time)?]))
}

/// `addtime` or `subtime` of `(time, length)`, on the wall clock in every dialect.
pub(super) fn add_time(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let (typing, [time, by]) = (&as_mysql(typing), exactly(args)?);
    let spells_time = typing.constant_text(&time).is_some_and(|it| is_time(&it));
    let time = match spells_time || typing.kind_of(&time)? == Kind::Time {
        true => typing.convert(time, &TIME)?,
        false => typing.instant(time)?,
    };
    date_add(typing, name, vec![time, length(typing, name, by)?])
}

/// `(moment [, length to add])`.
pub(super) fn timestamp(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    args[0] = as_mysql(typing).cast(args[0].clone(), &typing.timestamp())?;
    match args.len() {
        1 => Ok(args.remove(0)),
        _ => add_time(typing, name, args),
    }
}

fn as_mysql<'a>(typing: &Typing<'a>) -> Typing<'a> {
    Typing {
        dialect: Dialect::MySql,
        ..*typing
    }
}

/// The functions whose arguments are all whole numbers.
pub(super) fn of_numbers(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let function = match name {
        "from_days" => mysql::from_days(),
        "period_add" => mysql::period_add(),
        _ => mysql::period_diff(),
    };
    let numbers = args.into_iter().map(|arg| typing.integer(arg));
    Ok(function.call(numbers.collect::<Result<_>>()?))
}

/// `(DATE, TIME or DATETIME, standard)`.
pub(super) fn get_format(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let [kind, standard] = [0, 1].map(|at| typing.constant_text(&args[at]).unwrap_or_default());
    let position = match kind.as_str() {
        "date" => Some(0),
        "time" => Some(1),
        "datetime" | "timestamp" => Some(2),
        _ => None,
    };
    let found = (FORMATS.iter()).find(|(name, _)| name.eq_ignore_ascii_case(&standard));
    let (position, (_, formats)) = position.zip(found).ok_or_else(|| {
        invalid(
            "get_format takes DATE, TIME or DATETIME, and one of the constants 'USA', 'JIS', 'ISO', 'EUR' and 'INTERNAL'",
        )
    })?;
    Ok(lit(ScalarValue::Utf8View(Some(formats[position].into()))))
}
