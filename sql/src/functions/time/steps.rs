//! Moving times, measuring between them, and arithmetic on intervals.

use std::sync::Arc;

use arrow::array::{Array, AsArray, IntervalMonthDayNanoArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::calendar::{
    MICROS_PER_DAY, add_months, day_of, in_range, month_of, out_of_range, time_of,
};
use super::clock::{Clock, Skipped};
use super::kernel::{
    Counts, DURATION, INTERVAL, Rows, Spans, TIME, Udf, as_rising, binary, column, days, integers,
    kernel, stepwise, unary,
};
use super::span::{Span, too_long};
use super::unit::{Compound, Unit};
use crate::error::{Result, invalid};

const MAX_SERIES: usize = 10_000_000;

/// What is moved, and how.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Move {
    /// A DATE by whole days or months.
    Date,
    /// A DATE to a TIMESTAMP, on the wall clock.
    Midnight,
    /// A TIMESTAMP. Days and months follow the wall clock, and shorter units elapse.
    Instant,
    /// A TIMESTAMP, on the wall clock whatever the unit.
    Wall,
    /// A TIME, which goes round past midnight or else must stay within its day.
    Time { wraps: bool },
}

impl Move {
    #[inline]
    fn apply(self, clock: &Clock, time: i64, span: Span) -> Result<i64> {
        let from_midnight = || in_range(span.after(time.saturating_mul(MICROS_PER_DAY)));
        match self {
            Self::Date => from_midnight().map(day_of),
            Self::Midnight => match from_midnight()? {
                // A day has a start even if its midnight is skipped.
                wall if time_of(wall) == 0 => clock.instant(wall, Skipped::Later),
                wall => clock.instant(wall, Skipped::Refused),
            },
            Self::Wall => clock.moved(time, Skipped::Refused, |wall| span.after(wall)),
            Self::Instant => {
                let on_calendar = |wall| Span { micros: 0, ..span }.after(wall);
                let time = match (span.months, span.days) {
                    (0, 0) => time,
                    _ => clock.moved(time, Skipped::Later, on_calendar)?,
                };
                clock.checked(time.checked_add(span.micros))
            }
            Self::Time { wraps: true } => Ok(time_of(time + span.micros % MICROS_PER_DAY)),
            Self::Time { wraps: false } => (span.after(time))
                .filter(|time| span.months == 0 && (0..MICROS_PER_DAY).contains(time))
                .ok_or_else(|| {
                    invalid("a TIME must stay between 00:00 and 24:00; use a TIMESTAMP")
                }),
        }
    }
}

/// `(time, count)` with a unit, or `(time, interval)` without. `sign` is 1 or -1.
pub(crate) fn add(clock: &Clock, how: Move, unit: Option<Unit>, sign: i64) -> Udf {
    let returns = match how {
        Move::Date => DataType::Date32,
        Move::Time { .. } => TIME,
        _ => clock.data_type(),
    };
    let clock = clock.clone();
    let body = move |rows: &Rows| {
        let times = integers(&rows.args[0])?;
        let moved = |row: usize, span: Option<Span>| {
            how.apply(&clock, times[row], span.ok_or_else(out_of_range)?)
        };
        match unit.and_then(|unit| unit.span().times(sign)) {
            Some(one) => {
                let counts = Counts::of(&rows.args[1])?;
                rows.integers(|row| moved(row, one.scaled(counts.at(row))))
            }
            None => {
                let spans = Spans::of(&rows.args[1])?;
                rows.integers(|row| moved(row, spans.at(row).times(sign)))
            }
        }
    };
    let verb = if sign < 0 { "subtract" } else { "add" };
    let name = format!("{verb}_{}_{how:?}", unit.map_or("interval", Unit::name));
    kernel(&name.to_lowercase(), returns, body).shared()
}

/// A count of a unit, as an interval.
pub(crate) fn interval(unit: Unit) -> Udf {
    let body = move |rows: &Rows| {
        let counts = Counts::of(&rows.args[0])?;
        rows.spans(false, |row| {
            unit.span().scaled(counts.at(row)).ok_or_else(too_long)
        })
    };
    kernel(&format!("{}_interval", unit.name()), INTERVAL, body).shared()
}

/// The text of a compound interval, as a count of its last unit.
pub(crate) fn compound_count(unit: Compound) -> Udf {
    let body = move |rows: &Rows| {
        let texts = rows.args[0].as_string_view();
        rows.integers(|row| {
            let text = texts.value(row);
            unit.count(text).ok_or_else(|| {
                let name = unit.name().to_uppercase();
                invalid(format!("'{text:.60}' is not an interval of {name}"))
            })
        })
    };
    kernel(&format!("count_{}", unit.name()), DataType::Int64, body).shared()
}

/// `(interval, interval)`, added or subtracted.
pub(crate) fn sum(returns: &DataType, sign: i64) -> Udf {
    let body = move |rows: &Rows| {
        let (left, right) = (Spans::of(&rows.args[0])?, Spans::of(&rows.args[1])?);
        let sum = |row| left.at(row).plus(right.at(row).times(sign)?);
        rows.spans(false, |row| sum(row).ok_or_else(too_long))
    };
    kernel(&format!("interval_sum_{sign}"), returns.clone(), body).shared()
}

/// `(interval, count)`, multiplied or divided.
pub(crate) fn scale(returns: &DataType, divides: bool) -> Udf {
    let body = move |rows: &Rows| {
        let (spans, counts) = (Spans::of(&rows.args[0])?, Counts::of(&rows.args[1])?);
        rows.spans(false, |row| {
            let ratio = match counts.at(row) {
                (0, _) if divides => return Err(arrow::error::ArrowError::DivideByZero.into()),
                (above, below) if divides => (below, above),
                ratio => ratio,
            };
            spans.at(row).scaled(ratio).ok_or_else(too_long)
        })
    };
    let name = if divides {
        "interval_over"
    } else {
        "interval_times"
    };
    kernel(name, returns.clone(), body).shared()
}

/// The longest of some intervals, or the shortest. NULL is passed over.
pub(crate) fn extreme(is_longest: bool) -> Udf {
    let body = move |rows: &Rows| {
        let sign = if is_longest { 1 } else { -1 };
        let rank = |interval: &IntervalMonthDayNano| {
            let days = i128::from(interval.months) * 30 + i128::from(interval.days);
            sign * (days * i128::from(MICROS_PER_DAY) * 1000 + i128::from(interval.nanoseconds))
        };
        let best = |row| {
            let known = rows.args.iter().filter(|arg| arg.is_valid(row));
            let known = known.map(|arg| arg.as_primitive::<IntervalMonthDayNanoType>().value(row));
            known.max_by_key(rank)
        };
        let all: IntervalMonthDayNanoArray = (0..rows.args[0].len()).map(best).collect();
        Ok(Arc::new(all) as _)
    };
    kernel(
        if is_longest { "longest" } else { "shortest" },
        INTERVAL,
        body,
    )
    .shared()
}

/// The first argument less the second: days between dates, and a duration between other times.
pub(crate) fn difference(are_dates: bool) -> Udf {
    let (name, returns) = match are_dates {
        true => ("days_between", DataType::Int64),
        false => ("time_between", DURATION),
    };
    binary(name, returns, |to, from| {
        to.checked_sub(from).ok_or_else(too_long)
    })
}

/// How often a unit starts between two wall times, or between two instants on `clock`.
pub(crate) fn boundaries(unit: Unit, clock: Option<Clock>) -> Udf {
    let name = format!("{}_starts_{}", unit.name(), clock.is_some());
    binary(&name, DataType::Int64, move |from, to| {
        let offset = clock.as_ref().map_or(0, |clock| clock.offset(from));
        Ok(unit.boundaries(from.saturating_add(offset), to.saturating_add(offset)))
    })
}

/// How many whole units lie between two wall times.
pub(crate) fn whole_spans(unit: Unit) -> Udf {
    let name = format!("whole_{}_spans", unit.name());
    binary(&name, DataType::Int64, move |from, to| {
        Ok(unit.whole_spans(from, to))
    })
}

/// The start of the unit that an instant lies in.
pub(crate) fn truncate(clock: &Clock, unit: Unit) -> Udf {
    let (clock, same) = (clock.clone(), clock.clone());
    let (name, timestamp) = (format!("{}_start", unit.name()), clock.data_type());
    let steps = match unit {
        Unit::Micros(us) if unit.is_below_a_day() => (clock.clone(), us),
        _ => (clock.clone(), MICROS_PER_DAY),
    };
    let start = move |time| match unit.is_below_a_day() {
        true => clock.moved(time, Skipped::Later, |wall| unit.truncate(wall)),
        // A day whose first hour is repeated still has one start.
        false => clock.instant(in_range(unit.truncate(clock.wall(time)))?, Skipped::Later),
    };
    let function = stepwise(&name, timestamp.clone(), steps, start.clone());
    as_rising(function, timestamp, move |time| same.is_steady(time), start)
}

/// The same for a TIME.
pub(crate) fn truncate_time(unit: Unit) -> Udf {
    let name = format!("time_{}_start", unit.name());
    unary(&name, TIME, move |time| in_range(unit.truncate(time))).shared()
}

/// The first day of the unit that a wall time lies in.
pub(crate) fn first_day(unit: Unit) -> Udf {
    let day = move |wall| in_range(unit.truncate(wall)).map(day_of);
    of_day(&format!("first_day_of_{}", unit.name()), day)
}

/// The last day of the month of a wall time.
pub(crate) fn last_day() -> Udf {
    let last = |wall| Some(add_months(Unit::Months(1).truncate(wall)?, 1)? - MICROS_PER_DAY);
    let day = move |wall| in_range(last(wall)).map(day_of);
    of_day("last_day", day)
}

fn of_day(name: &str, day: impl Fn(i64) -> Result<i64> + Copy + Send + Sync + 'static) -> Udf {
    let function = stepwise(name, DataType::Date32, days(), day);
    as_rising(function, DataType::Date32, |_| true, day)
}

/// `(stride, time, origin)`: the last time that is whole strides from the origin and not later.
pub(crate) fn bin(clock: &Clock, returns: &DataType) -> Udf {
    let clock = clock.clone();
    let start = move |stride: Span, time: i64, origin: i64| match stride.length() {
        Some(length @ 1..) if stride.months == 0 => {
            let past = time.saturating_sub(origin).rem_euclid(length);
            clock.checked(time.checked_sub(past))
        }
        Some(1..) if stride.days == 0 && stride.micros == 0 => {
            let (wall, origin, each) = (clock.wall(time), clock.wall(origin), stride.months);
            let months = (month_of(wall) - month_of(origin)).div_euclid(each) * each;
            let start = add_months(origin, months).filter(|start| *start <= wall);
            let start = start.or_else(|| add_months(origin, months - each));
            clock.instant(in_range(start)?, Skipped::Later)
        }
        _ => Err(invalid(
            "the stride of date_bin must be above zero, and either whole months or without months",
        )),
    };
    let body = move |rows: &Rows| {
        let strides = Spans::of(&rows.args[0])?;
        let (times, origins) = (integers(&rows.args[1])?, integers(&rows.args[2])?);
        let is_time = *rows.args[1].data_type() == TIME;
        rows.integers(|row| {
            let start = start(strides.at(row), times[row], origins[row])?;
            Ok(if is_time { time_of(start) } else { start })
        })
    };
    kernel("date_bin", returns.clone(), body).shared()
}

/// `(start, end, step)` as an array of dates or timestamps, each one step after the last.
pub(crate) fn series(clock: &Clock, how: Move, has_end: bool) -> Udf {
    let item_type = match how {
        Move::Date => DataType::Date32,
        _ => clock.data_type(),
    };
    let field = Arc::new(Field::new_list_field(item_type, true));
    let (clock, returns) = (clock.clone(), DataType::List(field.clone()));
    let body = move |rows: &Rows| {
        let (starts, ends) = (integers(&rows.args[0])?, integers(&rows.args[1])?);
        let (steps, mut items) = (Spans::of(&rows.args[2])?, Vec::new());
        let lengths = rows.each(|row| {
            let (step, before) = (steps.at(row), items.len());
            let signs = [step.months, step.days, step.micros].map(i64::signum);
            if signs.contains(&1) == signs.contains(&-1) {
                return Err(invalid("the step of a series must go forward or back"));
            }
            let (is_rising, end) = (signs.contains(&1), ends[row]);
            let belongs = |time: &i64| if *time == end { has_end } else { (*time < end) == is_rising };
            // A step that fails has left the years 1 to 9999, and so has passed the end.
            let next = |time: &i64| how.apply(&clock, *time, step).ok();
            let times = std::iter::successors(Some(starts[row]), next).take_while(belongs);
            items.extend(times.take(MAX_SERIES + 1 - before));
            match items.len() > MAX_SERIES {
                true => Err(invalid(format!(
                    "the series has more than {MAX_SERIES} times; add intervals to numbers(n) instead"
                ))),
                false => Ok(items.len() - before),
            }
        })?;
        let items = column(items, None, field.data_type())?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        let lists = ListArray::try_new(field.clone(), offsets, items, rows.nulls.clone())?;
        Ok(Arc::new(lists) as _)
    };
    kernel(&format!("series_{how:?}_{has_end}"), returns, body).shared()
}
