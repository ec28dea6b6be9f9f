//! Casts and implicit conversions from and to times.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, lit};
use upfuse_syntax::Dialect;

use super::operand::{Kind, exactly};
use super::{mysql, reading};
use crate::error::{Result, invalid};
use crate::functions::time::convert::{self, Target};
use crate::functions::time::{DURATION, Excess, INTERVAL, parts};
use crate::functions::type_name;
use crate::semantics::Typing;

pub(super) const TO_DIGITS: &str = "\u{1f}second_digits";

/// An explicit cast between two different types, of which at least one is temporal.
pub(crate) fn cast(typing: &Typing, value: Expr, to: &DataType, is_try: bool) -> Result<Expr> {
    let is_literal = matches!(value, Expr::Literal(..));
    let planned = match (typing.kind_of(&value)?, Kind::of(to)) {
        (Kind::Number, _) | (_, Kind::Number) => with_number(typing, value, to, is_try)?,
        _ => plan(typing, value, to, typing.excess(), is_try)?,
    };
    let folds = is_literal && to.is_temporal();
    let folded = folds.then(|| typing.constant(&planned)).flatten();
    Ok(folded.map_or(planned, lit))
}

/// The same for an implicit conversion, which is exact or fails. Neither type is a number.
pub(crate) fn convert(typing: &Typing, value: Expr, to: &DataType) -> Result<Expr> {
    plan(typing, value, to, Excess::Refused, false)
}

/// `(time, n)`, the last step of a cast to `TIMESTAMP(n)` or `TIME(n)`.
pub(super) fn to_digits(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    let [time, digits] = exactly(args)?;
    let function = convert::rounded(&typing.clock(), &typing.type_of(&time)?);
    Ok(function.call(vec![time, typing.integer(digits)?]))
}

/// Intervals compare by their length, in which a month has 30 days.
pub(crate) fn operands(typing: &Typing, values: &mut [Expr]) -> Result<()> {
    let types = typing.types_of(values)?;
    if !types.contains(&INTERVAL) {
        return Ok(());
    }
    for (value, found) in values.iter_mut().zip(types) {
        if found == INTERVAL || found.is_string() {
            *value = typing.convert(std::mem::take(value), &DURATION)?;
        }
    }
    Ok(())
}

/// The items of an array, a map or a tuple are converted in UTC, whatever the session's zone.
pub(crate) fn require_no_zone(typing: &Typing, from: &DataType, to: &DataType) -> Result<()> {
    fn needs_zone(from: &DataType, to: &DataType) -> bool {
        match (from, to) {
            (DataType::List(from), DataType::List(to))
            | (DataType::Map(from, _), DataType::Map(to, _)) => {
                needs_zone(from.data_type(), to.data_type())
            }
            (DataType::Struct(from), DataType::Struct(to)) => {
                let by_name = to.iter().all(|field| from.find(field.name()).is_some());
                from.iter().zip(to).any(|(own, other)| {
                    let named = from.find(other.name()).filter(|_| by_name);
                    needs_zone(
                        named.map_or(own, |(_, field)| field).data_type(),
                        other.data_type(),
                    )
                })
            }
            _ => matches!(
                (Kind::of(from), Kind::of(to)),
                (Kind::Text | Kind::Date, Kind::Timestamp)
                    | (Kind::Timestamp, Kind::Date | Kind::Time)
            ),
        }
    }
    match typing.zone.is_some() && from.is_nested() && needs_zone(from, to) {
        true => Err(invalid(format!(
            "{} is converted to {} only if time_zone is UTC; cast each item",
            type_name(from),
            type_name(to)
        ))),
        false => Ok(()),
    }
}

fn plan(typing: &Typing, value: Expr, to: &DataType, excess: Excess, is_try: bool) -> Result<Expr> {
    use Kind::*;
    let (from, clock) = (typing.type_of(&value)?, typing.clock());
    let (value, kind) = typing.plain(value)?;
    let is_explicit = excess != Excess::Refused;
    let read = |target| convert::from_text(&clock, target, excess, is_try);
    let planned = match (kind, Kind::of(to)) {
        (from, to) if from == to => value,
        (Text, Date) => read(Target::Date).call(vec![value]),
        (Text, Timestamp) => read(Target::Timestamp).call(vec![value]),
        (Text, Time) => read(Target::Time).call(vec![value]),
        (Text | Duration, Interval) => convert::to_span(&INTERVAL, is_try).call(vec![value]),
        (Text | Interval, Duration) => convert::to_span(&DURATION, is_try).call(vec![value]),
        (Date, Timestamp) => convert::instant_of_date(&clock).call(vec![value]),
        (Timestamp, Date) if is_explicit => convert::date().call(vec![typing.wall(value)?]),
        (Timestamp, Date) => convert::exact_date(&clock).call(vec![value]),
        (Date | Timestamp, Time) if is_explicit => convert::time().call(vec![typing.wall(value)?]),
        // MySQL gives a time of day today's date.
        (Time, Timestamp) if is_explicit && typing.is_mysql() => {
            let today = reading::now(typing, "today", Vec::new())?;
            mysql::timestamp(typing, "CAST", vec![today, value])?
        }
        _ if to.is_string() || to.is_binary() => {
            return typing.convert(convert::to_text(typing.is_mysql()).call(vec![value]), to);
        }
        _ => {
            return Err(invalid(format!(
                "{} cannot be converted to {}",
                type_name(&from),
                type_name(to)
            )));
        }
    };
    // Timestamps inside arrays and tuples carry no zone.
    Ok(match (typing.type_of(&planned)? == *to, to) {
        (true, _) => planned,
        (_, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            convert::relabel(to).call(vec![planned])
        }
        _ => datafusion::logical_expr::cast(planned, to.clone()),
    })
}

/// To MySQL the number of a date is its digits. Embedded, a number is only ever seconds since 1970.
fn with_number(typing: &Typing, value: Expr, to: &DataType, is_try: bool) -> Result<Expr> {
    let from = typing.type_of(&value)?;
    match (Kind::of(&from), Kind::of(to)) {
        (_, Kind::Date | Kind::Timestamp) if typing.is_mysql() && from.is_integer() => {
            cast(typing, typing.text(value)?, to, is_try)
        }
        (Kind::Date, _) if typing.is_mysql() => {
            let digits = parts::of_date("to_yyyymmdd").ok_or_else(|| invalid("no such part"))?;
            typing.cast_or_try(digits.call(vec![typing.wall(value)?]), to, is_try)
        }
        (_, Kind::Timestamp) if !typing.is_mysql() => {
            let instant = convert::from_epoch(&typing.clock(), 1, is_try);
            typing.convert(instant.call(vec![typing.count_of_units(value)?]), to)
        }
        // These counted days or microseconds, and stored bounds depend on it.
        _ if typing.dialect == Dialect::Format1 => Ok(match is_try {
            true => datafusion::logical_expr::try_cast(value, to.clone()),
            false => datafusion::logical_expr::cast(value, to.clone()),
        }),
        (from_kind, _) => Err(invalid(format!(
            "{} cannot be cast to {}; {}",
            type_name(&from),
            type_name(to),
            match from_kind {
                Kind::Number => "write the time in quotes, or use to_timestamp(seconds)",
                _ => "use extract(epoch FROM t) for seconds, or to_yyyymmdd(t) for digits",
            }
        ))),
    }
}
