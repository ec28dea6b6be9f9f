//! Printing and reading times by a format, in strftime's letters or in MySQL's.

use std::fmt::Write;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset};

use super::calendar::{MICROS_PER_SECOND, midnight, time_of};
use super::clock::{Clock, naive};
use super::convert::Target;
use super::kernel::{Rows, TIME, Udf, integers, kernel, remembered};
use super::mysql_format;
pub(crate) use super::mysql_format::{holds, is_mysqls};
use super::text::{Excess, Reading};
use crate::error::{Failure, Result, invalid};

fn bad_format(format: &str) -> Failure {
    invalid(format!(
        "'{format:.60}' is not a format for this value; write strftime's letters, as in '%Y-%m-%d %H:%M:%S'"
    ))
}

/// To chrono `%f` counts nanoseconds, where other engines take it for a fraction of six digits.
fn items(format: &str, is_read: bool) -> Result<Vec<Item<'static>>> {
    let respell = |piece: &str| match is_read {
        true => piece.replace(".%f", "%.f").replace("%f", "%6f"),
        false => piece.replace("%f", "%6f"),
    };
    let pieces: Vec<_> = format.split("%%").map(respell).collect();
    let items = StrftimeItems::new(&pieces.join("%%")).parse_to_owned();
    items.map_err(|_| bad_format(format))
}

/// `(timestamp or time, format)`.
pub(crate) fn strftime(clock: &Clock) -> Udf {
    let clock = clock.clone();
    let body = move |rows: &Rows| {
        let (times, formats) = (integers(&rows.args[0])?, rows.args[1].as_string_view());
        let (is_time, mut last) = (*rows.args[0].data_type() == TIME, None);
        rows.texts(|row, text| {
            let format = formats.value(row);
            let items = remembered(&mut last, format, |format| items(format, false))?.iter();
            let offset =
                FixedOffset::east_opt((clock.offset(times[row]) / MICROS_PER_SECOND) as i32);
            let (utc, offset) = (naive(times[row]), offset.ok_or_else(|| bad_format(format))?);
            let shown = match is_time {
                true => utc.time().format_with_items(items),
                false => DateTime::<FixedOffset>::from_naive_utc_and_offset(utc, offset)
                    .format_with_items(items),
            };
            write!(text, "{shown}").map_err(|_| bad_format(format))?;
            Ok(true)
        })
    };
    kernel("strftime", DataType::Utf8View, body).shared()
}

/// `(wall time or time, format)`.
pub(crate) fn print_as_mysql() -> Udf {
    let body = |rows: &Rows| {
        let (times, formats) = (integers(&rows.args[0])?, rows.args[1].as_string_view());
        let (is_time, mut last) = (*rows.args[0].data_type() == TIME, None);
        rows.texts(|row, text| {
            let format = formats.value(row);
            if is_time {
                remembered(&mut last, format, mysql_format::require_no_date)?;
            }
            // As in MySQL, an empty format gives NULL.
            Ok(!format.is_empty() && mysql_format::print(&naive(times[row]), format, text).is_ok())
        })
    };
    kernel("mysql_date_format", DataType::Utf8View, body).shared()
}

/// Fields that the format lacks have their least value.
fn strptime(text: &str, items: &[Item]) -> Option<Reading> {
    let mut fields = Parsed::new();
    chrono::format::parse(&mut fields, text, items.iter()).ok()?;
    if let Some(seconds) = fields.timestamp() {
        let fraction = i64::from(fields.nanosecond().unwrap_or(0) / 1000);
        let instant = seconds
            .checked_mul(MICROS_PER_SECOND)?
            .checked_add(fraction)?;
        return Some(Reading {
            date: Some(instant.checked_sub(time_of(instant))?),
            time: Some(time_of(instant)),
            offset: Some(0),
        });
    }
    // Setting a field that has another value fails, and changes nothing.
    _ = (fields.set_hour12(12), fields.set_ampm(false));
    _ = (fields.set_minute(0), fields.set_second(0));
    let weeks = [
        fields.isoweek(),
        fields.week_from_mon(),
        fields.week_from_sun(),
    ];
    if fields.ordinal().is_none() && weeks == [None; 3] {
        _ = (fields.set_month(1), fields.set_day(1));
    }
    let years = [fields.year(), fields.year_mod_100(), fields.isoyear()];
    let date = match years {
        [None, None, None] => None,
        _ => Some(midnight(fields.to_naive_date().ok()?)),
    };
    let time = fields.to_naive_time().ok()? - chrono::NaiveTime::MIN;
    Some(Reading {
        date,
        time: time.num_microseconds(),
        offset: fields
            .offset()
            .map(|seconds| i64::from(seconds) * MICROS_PER_SECOND),
    })
}

/// `(text, format, ...)`, by the first format that matches.
pub(crate) fn read(clock: &Clock, target: Target, is_mysqls: bool) -> Udf {
    let (clock, returns) = (clock.clone(), target.data_type(clock));
    let body = move |rows: &Rows| {
        let texts = rows.args[0].as_string_view();
        let formats = rows.args[1..].iter();
        let mut formats: Vec<_> = formats.map(|all| (all.as_string_view(), None)).collect();
        rows.integers(|row| {
            let (text, mut format) = (texts.value(row), "");
            for (all, last) in &mut formats {
                format = all.value(row);
                let reading = match is_mysqls {
                    true => mysql_format::read(text, format),
                    false => strptime(
                        text,
                        remembered(last, format, |format| items(format, true))?,
                    ),
                };
                if let Some(value) = reading.and_then(|read| target.of(&read, &clock, Excess::Cut))
                {
                    return value;
                }
            }
            let whole = if target == Target::Time {
                "time"
            } else {
                "date"
            };
            Err(invalid(format!(
                "'{text:.60}' does not match '{format:.60}' as a whole {whole}"
            )))
        })
    };
    let name = format!("parse_{target:?}_{is_mysqls}");
    kernel(&name.to_lowercase(), returns, body).shared()
}
