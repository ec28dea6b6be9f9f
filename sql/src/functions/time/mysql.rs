//! MySQL's lengths of time, which it keeps in a TIME, and its numbers for days and months.

use arrow::array::AsArray;
use arrow::datatypes::DataType;

use super::calendar::{
    DAYS_BEFORE_1970, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_SECOND, day_of, in_range,
};
use super::kernel::{Counts, DURATION, Rows, TIME, Udf, binary, kernel, unary};
use super::span::{Span, too_long};
use super::unit::Unit;
use crate::error::{Result, invalid};

/// The name of [`as_time`].
pub(crate) const AS_TIME: &str = "length_as_time";

/// MySQL cuts a length to 838:59:59.
fn within_limit(micros: Option<i64>) -> Result<i64> {
    const LONGEST: i64 = 839 * MICROS_PER_HOUR - MICROS_PER_SECOND;
    let length = micros.filter(|micros| (-LONGEST..=LONGEST).contains(micros));
    length.ok_or_else(|| {
        invalid("the time is longer than 838:59:59; count it with timestampdiff(SECOND, a, b)")
    })
}

/// A duration as the TIME that shows it.
pub(crate) fn as_time() -> Udf {
    let time = |micros| match (0..MICROS_PER_DAY).contains(&micros) {
        true => Ok(micros),
        false => Err(invalid(
            "a TIME must stay between 00:00 and 24:00; put time_to_sec around it for the seconds",
        )),
    };
    unary(AS_TIME, TIME, time).shared()
}

/// The first wall time less the second, as a duration.
pub(crate) fn length_between() -> Udf {
    binary("timediff", DURATION, |to, from| {
        within_limit(to.checked_sub(from))
    })
}

/// A count of seconds as a duration.
pub(crate) fn length_of_seconds() -> Udf {
    let body = |rows: &Rows| {
        let counts = Counts::of(&rows.args[0])?;
        let span = |row| Unit::SECOND.span().scaled(counts.at(row));
        rows.integers(|row| within_limit(span(row).map(|span| span.micros)))
    };
    kernel("sec_to_time", DURATION, body).shared()
}

/// A text such as `'-1 02:30:00.5'` as a duration.
pub(crate) fn length_of_text() -> Udf {
    let read = |text: &str| {
        let (sign, rest) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (days, clock) = rest.split_once(' ').unwrap_or(("0", rest));
        let clock = Span::read_clock(clock).filter(|_| !clock.starts_with('-'))?;
        let days = Unit::DAY.span().times(days.parse::<u16>().ok()?.into())?;
        days.plus(clock)?.times(sign)
    };
    let body = move |rows: &Rows| {
        let texts = rows.args[0].as_string_view();
        rows.integers(|row| match read(texts.value(row).trim()) {
            Some(span) => within_limit(span.length()),
            None => Err(invalid(format!(
                "'{:.60}' is not a length of time; write one such as '1 02:30:00'",
                texts.value(row)
            ))),
        })
    };
    kernel("read_length_false", DURATION, body).shared()
}

/// The whole seconds of a duration, towards zero.
pub(crate) fn seconds_of_length() -> Udf {
    let seconds = |micros| Ok(micros / MICROS_PER_SECOND);
    unary("time_to_sec", DataType::Int64, seconds).shared()
}

/// The date of a number that `to_days` gives.
pub(crate) fn from_days() -> Udf {
    let day = |days: i64| {
        let since_1970 = days.checked_sub(DAYS_BEFORE_1970);
        in_range(since_1970.and_then(|days| days.checked_mul(MICROS_PER_DAY))).map(day_of)
    };
    unary("from_days", DataType::Date32, day).shared()
}

/// The months from the year 0 to a period, which is `YYYYMM` or `YYMM`.
fn months_of(period: i64) -> Result<i64> {
    match (period / 100, period % 100) {
        (year @ 0..70, month @ 1..=12) => Ok((year + 2000) * 12 + month - 1),
        (year @ 70..100, month @ 1..=12) => Ok((year + 1900) * 12 + month - 1),
        (year @ 100..=9999, month @ 1..=12) => Ok(year * 12 + month - 1),
        _ => Err(invalid(format!(
            "{period} is not a period; write a year and a month, as in 202401"
        ))),
    }
}

/// `(period, months)`.
pub(crate) fn period_add() -> Udf {
    binary("period_add", DataType::Int64, |period, count| {
        let months = months_of(period)?.checked_add(count);
        let months = months.filter(|months| (100 * 12..10_000 * 12).contains(months));
        (months.map(|months| months / 12 * 100 + months % 12 + 1)).ok_or_else(too_long)
    })
}

/// The months from the second period to the first.
pub(crate) fn period_diff() -> Udf {
    binary("period_diff", DataType::Int64, |to, from| {
        Ok(months_of(to)? - months_of(from)?)
    })
}
