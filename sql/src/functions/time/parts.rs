//! The parts of a time or of an interval, as numbers.

use arrow::datatypes::DataType;
use chrono::Datelike;

use super::calendar::{
    DAYS_BEFORE_1970, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    date_of, day_of, time_of, week, weekday,
};
use super::clock::Clock;
use super::kernel::{
    Rows, Spans, Udf, as_rising, binary, days, integers, kernel, rising, stepwise, unary,
};
use super::span::{Span, too_long};
use super::unit::{Compound, Unit};

fn year(wall: i64) -> i64 {
    date_of(wall).year().into()
}

fn yyyymm(wall: i64) -> i64 {
    let date = date_of(wall);
    i64::from(date.year()) * 100 + i64::from(date.month())
}

fn yyyymmdd(wall: i64) -> i64 {
    let date = date_of(wall);
    i64::from(date.year()) * 10_000 + i64::from(date.month() * 100 + date.day())
}

fn hhmmss(wall: i64) -> i64 {
    let time = time_of(wall);
    time / MICROS_PER_HOUR * 10_000
        + time / MICROS_PER_MINUTE % 60 * 100
        + time / MICROS_PER_SECOND % 60
}

fn plain(name: &str, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Udf {
    unary(name, DataType::Int64, move |wall| Ok(part(wall))).shared()
}

fn growing(name: &str, part: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static) -> Udf {
    rising(name, DataType::Int64, |_| true, move |wall| Ok(part(wall)))
}

fn daily(name: &str, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Udf {
    stepwise(name, DataType::Int64, days(), move |wall| Ok(part(wall))).shared()
}

fn growing_daily(name: &str, part: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static) -> Udf {
    let value = move |wall| Ok(part(wall));
    let function = stepwise(name, DataType::Int64, days(), value);
    as_rising(function, DataType::Int64, |_| true, value)
}

/// A part of a wall time that needs its date.
pub(crate) fn of_date(name: &str) -> Option<Udf> {
    Some(match name {
        "millennium" => growing_daily(name, |wall| (year(wall) + 999) / 1000),
        "century" => growing_daily(name, |wall| (year(wall) + 99) / 100),
        "decade" => growing_daily(name, |wall| year(wall) / 10),
        "year" => growing_daily(name, year),
        "isoyear" => growing_daily(name, |wall| date_of(wall).iso_week().year().into()),
        "quarter" => daily(name, |wall| (date_of(wall).month0() / 3 + 1).into()),
        "month" => daily(name, |wall| date_of(wall).month().into()),
        "week" => daily(name, |wall| date_of(wall).iso_week().week().into()),
        "day" => daily(name, |wall| date_of(wall).day().into()),
        "doy" => daily(name, |wall| date_of(wall).ordinal().into()),
        "dow" => daily(name, weekday),
        "isodow" => daily(name, |wall| (weekday(wall) + 6) % 7 + 1),
        "mysql_dayofweek" => daily(name, |wall| weekday(wall) + 1),
        "mysql_weekday" => daily(name, |wall| (weekday(wall) + 6) % 7),
        "to_days" => growing_daily(name, |wall| day_of(wall) + DAYS_BEFORE_1970),
        "to_seconds" => growing(name, |wall| {
            (wall + DAYS_BEFORE_1970 * MICROS_PER_DAY) / MICROS_PER_SECOND
        }),
        "to_yyyymm" => growing_daily(name, yyyymm),
        "to_yyyymmdd" => growing_daily(name, yyyymmdd),
        "to_yyyymmddhh" => growing(name, |wall| {
            yyyymmdd(wall) * 100 + time_of(wall) / MICROS_PER_HOUR
        }),
        "to_yyyymmddhhmmss" => growing(name, |wall| yyyymmdd(wall) * 1_000_000 + hhmmss(wall)),
        _ => return None,
    })
}

/// A part of a wall time or of a TIME. Units below a second include the seconds.
pub(crate) fn of_time(name: &str) -> Option<Udf> {
    Some(match name {
        "hour" => {
            let hours = (Clock::new(&None), MICROS_PER_HOUR);
            let hour = |wall| Ok(time_of(wall) / MICROS_PER_HOUR);
            stepwise(name, DataType::Int64, hours, hour).shared()
        }
        "minute" => plain(name, |wall| {
            wall.rem_euclid(MICROS_PER_HOUR) / MICROS_PER_MINUTE
        }),
        "second" => plain(name, |wall| {
            wall.rem_euclid(MICROS_PER_MINUTE) / MICROS_PER_SECOND
        }),
        "millisecond" => plain(name, |wall| wall.rem_euclid(MICROS_PER_MINUTE) / 1000),
        "microsecond" => plain(name, |wall| wall.rem_euclid(MICROS_PER_MINUTE)),
        "nanosecond" => plain(name, |wall| wall.rem_euclid(MICROS_PER_MINUTE) * 1000),
        "mysql_microsecond" => plain(name, |wall| wall.rem_euclid(MICROS_PER_SECOND)),
        _ => return None,
    })
}

/// The digits of several fields of a wall time, one after the other.
pub(crate) fn of_compound(unit: Compound) -> Udf {
    plain(&unit.name(), move |wall| {
        unit.0.iter().fold(0, |digits, field| match *field {
            Unit::Months(12) => year(wall),
            Unit::Months(_) => digits * 100 + i64::from(date_of(wall).month()),
            Unit::DAY => date_of(wall).day().into(),
            Unit::Micros(1) => digits * MICROS_PER_SECOND + wall.rem_euclid(MICROS_PER_SECOND),
            Unit::Micros(us) => digits * 100 + time_of(wall) / us % 60,
        })
    })
}

/// A part of the offset from UTC that an instant has.
pub(crate) fn of_offset(name: &str, clock: &Clock) -> Option<Udf> {
    let clock = clock.clone();
    Some(match name {
        "timezone" => plain(name, move |time| clock.offset(time) / MICROS_PER_SECOND),
        "timezone_hour" => plain(name, move |time| clock.offset(time) / MICROS_PER_HOUR),
        "timezone_minute" => plain(name, move |time| {
            clock.offset(time) / MICROS_PER_MINUTE % 60
        }),
        _ => return None,
    })
}

/// A part of an interval.
pub(crate) fn of_span(name: &str) -> Option<Udf> {
    let part: fn(Span) -> i64 = match name {
        "millennium" => |span| span.months / 12_000,
        "century" => |span| span.months / 1200,
        "decade" => |span| span.months / 120,
        "year" => |span| span.months / 12,
        "quarter" => |span| span.months % 12 / 3 + 1,
        "month" => |span| span.months % 12,
        "day" => |span| span.days,
        "hour" => |span| span.micros / MICROS_PER_HOUR,
        "minute" => |span| span.micros % MICROS_PER_HOUR / MICROS_PER_MINUTE,
        "second" => |span| span.micros % MICROS_PER_MINUTE / MICROS_PER_SECOND,
        "millisecond" => |span| span.micros % MICROS_PER_MINUTE / 1000,
        "microsecond" => |span| span.micros % MICROS_PER_MINUTE,
        _ => return None,
    };
    let body = move |rows: &Rows| {
        let spans = Spans::of(&rows.args[0])?;
        rows.integers(|row| Ok(part(spans.at(row))))
    };
    Some(kernel(&format!("interval_{name}"), DataType::Int64, body).shared())
}

/// Seconds as a DOUBLE: since 1970, since midnight, or in an interval, whose years have 365.25 days.
pub(crate) fn epoch() -> Udf {
    let body = |rows: &Rows| {
        let spans = Spans::of(&rows.args[0])?;
        rows.integers(|row| {
            let span = spans.at(row);
            let beyond_months = Span::of_micros(21 * MICROS_PER_DAY / 4).times(span.months / 12);
            let micros = beyond_months.and_then(|more| span.plus(more)?.length());
            let seconds = micros.ok_or_else(too_long)? as f64 / 1e6;
            Ok(seconds.to_bits().cast_signed())
        })
    };
    kernel("epoch", DataType::Float64, body).shared()
}

/// The whole seconds in a count of microseconds.
pub(crate) fn whole_seconds() -> Udf {
    growing("whole_seconds", |micros| {
        micros.div_euclid(MICROS_PER_SECOND)
    })
}

/// A count of microseconds as seconds, in a DECIMAL.
pub(crate) fn exact_seconds() -> Udf {
    let body = |rows: &Rows| {
        let micros = integers(&rows.args[0])?;
        let digits = micros.iter().map(|micros| i128::from(*micros)).collect();
        let seconds = arrow::array::Decimal128Array::new(digits, rows.args[0].nulls().cloned());
        Ok(std::sync::Arc::new(seconds.with_precision_and_scale(19, 6)?) as _)
    };
    kernel("exact_seconds", DataType::Decimal128(19, 6), body).shared()
}

/// MySQL's `week` or `yearweek` of `(wall time, mode)`.
pub(crate) fn mysql_week(with_year: bool) -> Udf {
    match with_year {
        false => binary("mysql_week", DataType::Int64, |wall, mode| {
            Ok(week(wall, mode).1)
        }),
        true => binary("yearweek", DataType::Int64, |wall, mode| {
            let (year, week) = week(wall, mode | 2);
            Ok(year * 100 + week)
        }),
    }
}
