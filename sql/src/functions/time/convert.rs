//! Between dates, times, timestamps, wall times, text and numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use upfuse_formats::output::TextColumn;

use super::calendar::{
    MICROS_PER_DAY, MICROS_PER_SECOND, day_of, from_date, from_time, in_range, out_of_range,
    time_of,
};
use super::clock::{Clock, Skipped, naive};
use super::kernel::{
    Counts, DURATION, Rows, Spans, TIME, Udf, WALL, as_rising, binary, column, integers, kernel,
    remembered, rising, unary,
};
use super::span::Span;
use super::text::{self, Excess, Reading};
use super::unit::Unit;
use crate::error::{Result, invalid};
use crate::functions::scalar::{constant, strict_cast};

/// The statement's time, as a call, so that it is seen to vary from statement to statement.
pub(crate) fn now(clock: &Clock, instant: i64, digits: u32) -> Udf {
    let cut = instant - instant.rem_euclid(10_i64.pow(6 - digits));
    let value = ScalarValue::TimestampMicrosecond(Some(cut), clock.zone());
    constant(&format!("now_{digits}"), value)
}

pub(crate) fn wall_of_date() -> Udf {
    let wall = |day: i64| day.checked_mul(MICROS_PER_DAY).ok_or_else(out_of_range);
    rising("midnight", WALL, |_| true, wall)
}

pub(crate) fn wall_of_instant(clock: &Clock) -> Udf {
    let [clock, same, each] = [(); 3].map(|()| clock.clone());
    let function = kernel("wall_time", WALL, move |rows| {
        let times = integers(&rows.args[0])?;
        let Some(offset) = each.common_offset(&times) else {
            return rows.integers(|row| Ok(each.wall(times[row])));
        };
        let walls = times.iter().map(|time| time.saturating_add(offset));
        column(walls.collect(), rows.nulls.clone(), &WALL)
    });
    let is_steady = move |time| same.is_steady(time);
    as_rising(function, WALL, is_steady, move |time| Ok(clock.wall(time)))
}

pub(crate) fn instant_of_wall(clock: &Clock, skipped: Skipped) -> Udf {
    let (name, clock) = (format!("instant_{skipped:?}"), clock.clone());
    let timestamp = clock.data_type();
    unary(&name, timestamp, move |wall| clock.instant(wall, skipped)).shared()
}

pub(crate) fn instant_of_date(clock: &Clock) -> Udf {
    let (clock, timestamp) = (clock.clone(), clock.data_type());
    let start = move |day: i64| clock.instant(day.saturating_mul(MICROS_PER_DAY), Skipped::Later);
    rising("start_of_day", timestamp, |_| true, start)
}

/// The day of a wall time.
pub(crate) fn date() -> Udf {
    let day = |wall| in_range(Some(wall)).map(day_of);
    rising("date", DataType::Date32, |_| true, day)
}

/// The day that an instant is the start of.
pub(crate) fn exact_date(clock: &Clock) -> Udf {
    let clock = clock.clone();
    let day = move |instant| exact_day(&clock, instant);
    unary("exact_date", DataType::Date32, day).shared()
}

fn exact_day(clock: &Clock, instant: i64) -> Result<i64> {
    let wall = clock.wall(instant);
    match clock.instant(wall - time_of(wall), Skipped::Later)? == instant {
        true => Ok(day_of(wall)),
        false => Err(invalid(format!(
            "{} has a time of day, which a DATE cannot hold; write a CAST",
            naive(wall)
        ))),
    }
}

/// The time of day of a wall time.
pub(crate) fn time() -> Udf {
    unary("time", TIME, |wall| Ok(time_of(wall))).shared()
}

/// The same microseconds as another type, such as an instant with another zone's label.
pub(crate) fn relabel(to: &DataType) -> Udf {
    rising(&format!("as_{to}"), to.clone(), |_| true, Ok)
}

/// `(timestamp or time, digits of a second)`.
pub(crate) fn rounded(clock: &Clock, data_type: &DataType) -> Udf {
    let (clock, is_time) = (clock.clone(), *data_type == TIME);
    binary("round_time", data_type.clone(), move |time, digits| {
        let step = 10_i64.pow(6 - digits.clamp(0, 6) as u32);
        match time.saturating_add(step / 2).div_euclid(step) * step {
            MICROS_PER_DAY if is_time => Err(invalid(
                "the time rounds to 24:00, which a TIME cannot hold",
            )),
            time => clock.checked(Some(time)),
        }
    })
}

/// `(instant, zone)` as the wall time there, or `(wall time, zone)` as its instant.
pub(crate) fn in_zone(gives_wall: bool) -> Udf {
    let body = move |rows: &Rows| {
        let (times, zones) = (integers(&rows.args[0])?, rows.args[1].as_string_view());
        let mut last = None;
        rows.integers(|row| {
            let clock = remembered(&mut last, zones.value(row), Clock::named)?;
            match gives_wall {
                true => Ok(clock.wall(times[row])),
                false => clock.instant(times[row], Skipped::Refused),
            }
        })
    };
    let name = if gives_wall { "wall_in" } else { "instant_in" };
    kernel(name, WALL, body).shared()
}

/// Passes on the instants that MySQL counts from 1970. For others it gives 0, NULL or its argument.
pub(crate) fn in_unix_range(data_type: &DataType, function: &str, instead: &'static str) -> Udf {
    let (name, function) = (format!("{function}_range"), function.to_owned());
    let check = move |instant| match (0..32_536_771_200 * MICROS_PER_SECOND).contains(&instant) {
        true => Ok(instant),
        false => Err(invalid(format!(
            "{function} takes only times from 1970 to 3000; write {instead}"
        ))),
    };
    unary(&name, data_type.clone(), check).shared()
}

/// The instant that a count of `1 / per_second` seconds after 1970 is.
pub(crate) fn from_epoch(clock: &Clock, per_second: i64, is_try: bool) -> Udf {
    let (clock, timestamp) = (clock.clone(), clock.data_type());
    let body = move |rows: &Rows| {
        let counts = Counts::of(&rows.args[0])?;
        let (each, divisor) = (
            (MICROS_PER_SECOND / per_second).max(1),
            (per_second / MICROS_PER_SECOND).max(1),
        );
        rows.attempts(is_try, |row| {
            let span = Span::of_micros(each).scaled(counts.at(row));
            clock.checked(span.map(|span| span.micros.div_euclid(divisor)))
        })
    };
    kernel(
        &format!("from_epoch_{per_second}_{is_try}"),
        timestamp,
        body,
    )
    .shared()
}

/// What a text is read as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Date,
    Timestamp,
    Time,
    Wall,
    /// A wall time of which only the time of day matters, so that either part may be missing.
    AnyWall,
}

impl Target {
    pub(super) fn data_type(self, clock: &Clock) -> DataType {
        match self {
            Self::Date => DataType::Date32,
            Self::Timestamp => clock.data_type(),
            Self::Time => TIME,
            Self::Wall | Self::AnyWall => WALL,
        }
    }

    /// `None` if the text lacks a part, or has one too many.
    pub(super) fn of(self, text: &Reading, clock: &Clock, excess: Excess) -> Option<Result<i64>> {
        let instant = text.offset.map(|offset| text.wall() - offset);
        let wall = instant.map_or(text.wall(), |instant| clock.wall(instant));
        let is_exact = excess == Excess::Refused;
        Some(match self {
            Self::Time if text.time.is_none() || is_exact && text.date.is_some() => return None,
            Self::Time => Ok(time_of(wall)),
            Self::AnyWall => Ok(wall),
            _ if text.date.is_none() => return None,
            Self::Date if is_exact && time_of(wall) != 0 => return None,
            Self::Date => in_range(Some(wall)).map(day_of),
            Self::Timestamp if instant.is_some() => clock.checked(instant),
            Self::Timestamp if text.time.is_none() => clock.instant(wall, Skipped::Later),
            Self::Timestamp => clock.instant(wall, Skipped::Refused),
            Self::Wall => Ok(wall),
        })
    }
}

fn read_as(text: &str, target: Target, clock: &Clock, excess: Excess) -> Result<i64> {
    let read = |excess| target.of(&text::read(text, excess)?, clock, excess);
    read(excess).unwrap_or_else(|| {
        let (kind, example) = match target {
            Target::Date => ("DATE", "2024-01-31"),
            Target::Time | Target::AnyWall => ("TIME", "09:30:00"),
            Target::Timestamp | Target::Wall => ("TIMESTAMP", "2024-01-31 09:30:00"),
        };
        Err(invalid(match read(Excess::Cut) {
            Some(_) => format!("a {kind} cannot hold all of '{text:.60}'; write a CAST"),
            None => format!("'{text:.60}' is not a {kind}; write one such as '{example}'"),
        }))
    })
}

pub(crate) fn from_text(clock: &Clock, target: Target, excess: Excess, is_try: bool) -> Udf {
    let (clock, returns) = (clock.clone(), target.data_type(clock));
    let body = move |rows: &Rows| {
        let texts = rows.args[0].as_string_view();
        rows.attempts(is_try, |row| {
            read_as(texts.value(row), target, &clock, excess)
        })
    };
    let name = format!("read_{target:?}_{excess:?}_{is_try}");
    kernel(&name.to_lowercase(), returns, body).shared()
}

/// Whether a function is one from [`from_text`] that fails on text that spells no time.
pub(crate) fn refuses_text(name: &str) -> bool {
    name.starts_with("read_") && name.ends_with("_false")
}

/// Text or dates on their way into a column, as the instants that a query takes them for.
pub(crate) fn instants(values: &ArrayRef, clock: &Clock) -> Result<ArrayRef> {
    let texts = strict_cast(values, &DataType::Utf8View)?;
    let instant = |text| read_as(text, Target::Timestamp, clock, Excess::Refused);
    let instants = texts
        .as_string_view()
        .iter()
        .map(|text| text.map(instant).transpose());
    Ok(Arc::new(
        instants.collect::<Result<TimestampMicrosecondArray>>()?,
    ))
}

/// An interval or a duration from text, or from the other of the two.
pub(crate) fn to_span(to: &DataType, is_try: bool) -> Udf {
    let body = move |rows: &Rows| {
        if let Some(texts) = rows.args[0].as_string_view_opt() {
            return rows.spans(is_try, |row| Span::read(texts.value(row)));
        }
        let spans = Spans::of(&rows.args[0])?;
        rows.spans(is_try, |row| Ok(spans.at(row).in_days()))
    };
    let kind = if *to == DURATION {
        "length"
    } else {
        "interval"
    };
    kernel(&format!("{kind}_{is_try}"), to.clone(), body).shared()
}

/// Times as text. MySQL shows a wall time, with no fraction or six digits. Embedded, a fraction has
/// no trailing zeros.
pub(crate) fn texts(values: &ArrayRef, is_mysql: bool) -> Result<ArrayRef> {
    let values: ArrayRef = match values.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, zone @ Some(_)) if is_mysql => {
            let (clock, instants) = (Clock::new(zone), integers(values)?);
            let walls = instants
                .iter()
                .map(|instant| clock.wall(*instant))
                .collect();
            Arc::new(TimestampMicrosecondArray::new(
                walls,
                values.nulls().cloned(),
            ))
        }
        _ => values.clone(),
    };
    let (column, mut text) = (TextColumn::new(&values), String::new());
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for row in 0..values.len() {
        text.clear();
        let is_valid = column.write(row, &mut text);
        if let Some(start) = text.find('.').map(|point| point + 1) {
            let digits = text[start..].bytes().take_while(u8::is_ascii_digit).count();
            let end = start + digits;
            let kept = text[..end]
                .trim_end_matches('0')
                .trim_end_matches('.')
                .len();
            match is_mysql {
                true => text.insert_str(end, &"000000"[digits.min(6)..]),
                false => text.replace_range(kept..end, ""),
            }
        }
        texts.append_option(is_valid.then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

pub(crate) fn to_text(is_mysql: bool) -> Udf {
    let body = move |rows: &Rows| texts(&rows.args[0], is_mysql);
    kernel(&format!("time_text_{is_mysql}"), DataType::Utf8View, body).shared()
}

/// `(year, month, day)`.
pub(crate) fn make_date() -> Udf {
    let body = |rows: &Rows| {
        let [years, months, days] = [0, 1, 2].map(|position| integers(&rows.args[position]));
        let (years, months, days) = (years?, months?, days?);
        rows.integers(|row| {
            let (year, month, day) = (years[row], months[row], days[row]);
            let wall = from_date(year, month, day)
                .ok_or_else(|| invalid(format!("there is no date {year}-{month}-{day}")))?;
            in_range(Some(wall)).map(day_of)
        })
    };
    kernel("make_date", DataType::Date32, body).shared()
}

/// `(hour, minute, count of seconds)`.
pub(crate) fn make_time() -> Udf {
    let body = |rows: &Rows| {
        let (hours, minutes) = (integers(&rows.args[0])?, integers(&rows.args[1])?);
        let seconds = Counts::of(&rows.args[2])?;
        rows.integers(|row| {
            let rest = Unit::SECOND.span().scaled(seconds.at(row));
            rest.and_then(|rest| from_time(hours[row], minutes[row], rest.micros))
                .ok_or_else(|| {
                    invalid("a TIME has hours below 24, and minutes and seconds below 60")
                })
        })
    };
    kernel("make_time", TIME, body).shared()
}

/// MySQL's `(year, day of the year)`, in which a year below 100 is one from 1970 to 2069.
pub(crate) fn make_date_of_year() -> Udf {
    binary("makedate", DataType::Date32, |year, day| {
        let year = match year {
            0..70 => year + 2000,
            70..100 => year + 1900,
            _ => year,
        };
        if day < 1 {
            return Err(invalid("makedate counts the days of a year from 1"));
        }
        let start = from_date(year, 1, 1).filter(|_| year > 0);
        in_range(start.and_then(|start| Unit::DAY.span().times(day - 1)?.after(start))).map(day_of)
    })
}
