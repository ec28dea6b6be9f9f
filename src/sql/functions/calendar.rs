//! Dates and times over the years 1 to 9999. DataFusion's own functions of these names work in
//! nanoseconds, which cover only 1677 to 2262.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Int64Array, IntervalMonthDayNanoArray,
    StringViewBuilder, TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta, TimeZone, Timelike};
use datafusion::logical_expr::ScalarUDF;

use super::mysql_format;
use super::scalar::{Scalar, strict_cast};
use super::unit::{DAY_US, SECOND_US, Unit};
use crate::sql::error::{Failure, Result, invalid};
use crate::sql::scan::with_zone;
use crate::sql::settings::Zone;

type Part = fn(&NaiveDateTime) -> i64;

const PARTS: &[(&[&str], Part)] = &[
    (&["to_yyyymm"], yyyymm),
    (&["to_yyyymmdd"], yyyymmdd),
    (&["to_yyyymmddhh"], |time| {
        yyyymmdd(time) * 100 + i64::from(time.hour())
    }),
    (&["to_yyyymmddhhmmss"], |time| {
        yyyymmdd(time) * 1_000_000
            + i64::from(time.hour() * 10_000 + time.minute() * 100 + time.second())
    }),
    (&["year", "to_year"], |time| time.year().into()),
    (&["quarter", "to_quarter"], |time| {
        (time.month0() / 3 + 1).into()
    }),
    (&["month", "to_month"], |time| time.month().into()),
    (&["week", "weekofyear", "to_week_of_year"], |time| {
        time.iso_week().week().into()
    }),
    (&["day", "dayofmonth", "to_day_of_month"], |time| {
        time.day().into()
    }),
    (&["dayofyear", "to_day_of_year"], |time| {
        time.ordinal().into()
    }),
    (&["isodow", "to_day_of_week"], |time| {
        time.weekday().number_from_monday().into()
    }),
    (&["hour", "to_hour"], |time| time.hour().into()),
    (&["minute", "to_minute"], |time| time.minute().into()),
    (&["second", "to_second"], |time| time.second().into()),
];

fn yyyymm(time: &NaiveDateTime) -> i64 {
    i64::from(time.year()) * 100 + i64::from(time.month())
}

fn yyyymmdd(time: &NaiveDateTime) -> i64 {
    yyyymm(time) * 100 + i64::from(time.day())
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let parts = PARTS.iter().flat_map(|(names, _)| names.iter().copied());
    parts.chain([
        "date_trunc",
        "date_add",
        "date_diff",
        "mysql_date_format",
        "mysql_str_to_date",
        "timestampdiff",
        "to_timestamp",
    ])
}

pub(super) fn find(name: &str, zone: &Zone) -> Option<Arc<ScalarUDF>> {
    let clock = Clock::new(zone);
    let timestamp = clock.data_type();
    let function = match name {
        "to_timestamp" => return Some(to_timestamp(zone)),
        "mysql_date_format" => Scalar::of_arrays(
            name,
            2..=2,
            |_| DataType::Utf8View,
            move |args| clock.print_as_mysql(&args[0], &args[1]),
        ),
        "mysql_str_to_date" => Scalar::of_arrays(
            name,
            2..=2,
            move |_| timestamp.clone(),
            move |args| {
                clock.parse(&args[0], &args[1], |text, format| {
                    Ok(clock.instant_us(mysql_format::read(text, format)?))
                })
            },
        ),
        "date_trunc" => Scalar::of_arrays(
            name,
            2..=2,
            move |_| timestamp.clone(),
            move |args| {
                let times = Unit::all(&args[0])?.into_iter().zip(clock.read(&args[1])?);
                clock.timestamps(times.map(|(unit, time)| Some(unit?.truncate(time?))))
            },
        ),
        // A date stays a date; adding hours to one is turned into a timestamp by its caller.
        "date_add" => {
            let returns = move |types: &[DataType]| match types[2] {
                DataType::Date32 => DataType::Date32,
                _ => timestamp.clone(),
            };
            Scalar::of_arrays(name, 3..=3, returns, move |args| clock.add(args))
        }
        "to_interval" => Scalar::of_arrays(
            name,
            2..=2,
            |_| DataType::Interval(IntervalUnit::MonthDayNano),
            |args| {
                let counts = strict_cast(&args[1], &DataType::Int64)?;
                let pairs = Unit::all(&args[0])?
                    .into_iter()
                    .zip(counts.as_primitive::<Int64Type>());
                let intervals = pairs.map(|(unit, count)| {
                    unit.zip(count)
                        .map(|(unit, count)| unit.times(count).ok_or_else(out_of_range))
                        .transpose()
                });
                Ok(Arc::new(
                    intervals.collect::<Result<IntervalMonthDayNanoArray>>()?,
                ))
            },
        ),
        "date_diff" | "timestampdiff" => {
            let count = if name == "date_diff" {
                Unit::boundaries
            } else {
                Unit::whole_spans
            };
            Scalar::of_arrays(
                name,
                3..=3,
                |_| DataType::Int64,
                move |args| {
                    let spans = Unit::all(&args[0])?
                        .into_iter()
                        .zip(clock.read(&args[1])?)
                        .zip(clock.read(&args[2])?);
                    Ok(Arc::new(Int64Array::from_iter(
                        spans.map(|((unit, from), to)| Some(count(unit?, from?, to?))),
                    )))
                },
            )
        }
        _ => {
            let &(_, part) = PARTS.iter().find(|(names, _)| names.contains(&name))?;
            Scalar::of_arrays(
                name,
                1..=1,
                |_| DataType::Int64,
                move |args| {
                    Ok(Arc::new(Int64Array::from_iter(
                        clock
                            .read(&args[0])?
                            .iter()
                            .map(|time| time.as_ref().map(part)),
                    )))
                },
            )
        }
    };
    Some(function.shared())
}

/// `to_timestamp(seconds)`, `to_timestamp(text)` and `to_timestamp(text, format)`.
pub(crate) fn to_timestamp(zone: &Zone) -> Arc<ScalarUDF> {
    let clock = Clock::new(zone);
    let timestamp = clock.data_type();
    let body = move |args: &[ArrayRef]| match args {
        [seconds] if seconds.data_type().is_numeric() => clock.since_epoch(seconds),
        [text, format] => clock.parse(text, format, |text, format| clock.strptime(text, format)),
        _ => clock.instants(&args[0]),
    };
    Scalar::of_arrays("to_timestamp", 1..=2, move |_| timestamp.clone(), body).shared()
}

fn out_of_range() -> Failure {
    invalid("the time is outside the years 1 to 9999")
}

/// Converts between instants and wall time in the session's zone.
struct Clock {
    zone: Zone,
    rules: Option<Tz>,
}

impl Clock {
    fn new(zone: &Zone) -> Self {
        Self {
            zone: zone.clone(),
            rules: zone.as_ref().and_then(|zone| zone.parse().ok()),
        }
    }

    fn data_type(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, self.zone.clone())
    }

    fn instants(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if values.data_type().is_numeric() {
            return Err(invalid("expected a date or a timestamp, not a number"));
        }
        strict_cast(values, &self.data_type())
    }

    fn read(&self, values: &ArrayRef) -> Result<Vec<Option<NaiveDateTime>>> {
        let wall_time = |us| {
            let instant = DateTime::from_timestamp_micros(us).ok_or_else(out_of_range)?;
            Ok(self.rules.map_or(instant.naive_utc(), |rules| {
                instant.with_timezone(&rules).naive_local()
            }))
        };
        let instants = self.instants(values)?;
        instants
            .as_primitive::<TimestampMicrosecondType>()
            .iter()
            .map(|us| us.map(wall_time).transpose())
            .collect()
    }

    fn instant_us(&self, time: NaiveDateTime) -> Option<i64> {
        let Some(rules) = self.rules else {
            return Some(time.and_utc().timestamp_micros());
        };
        // A wall time that summer time skips means the hour after.
        let skipped = || {
            rules
                .from_local_datetime(&time.checked_add_signed(TimeDelta::hours(1))?)
                .earliest()
        };
        Some(
            rules
                .from_local_datetime(&time)
                .earliest()
                .or_else(skipped)?
                .timestamp_micros(),
        )
    }

    /// The outer `None` is NULL; the inner one is a time out of range.
    fn timestamps(
        &self,
        times: impl Iterator<Item = Option<Option<NaiveDateTime>>>,
    ) -> Result<ArrayRef> {
        self.labelled(times.map(|time| time.map(|time| self.instant_us(time?))))
    }

    fn labelled(&self, instants: impl Iterator<Item = Option<Option<i64>>>) -> Result<ArrayRef> {
        let in_range = |us: Option<i64>| {
            let year = us
                .and_then(DateTime::from_timestamp_micros)
                .map(|instant| instant.year());
            us.filter(|_| matches!(year, Some(1..=9999)))
                .ok_or_else(out_of_range)
        };
        let array: TimestampMicrosecondArray = instants
            .map(|us| us.map(in_range).transpose())
            .collect::<Result<_>>()?;
        Ok(with_zone(&(Arc::new(array) as ArrayRef), &self.zone))
    }

    fn since_epoch(&self, seconds: &ArrayRef) -> Result<ArrayRef> {
        if seconds.data_type().is_integer() {
            let seconds = strict_cast(seconds, &DataType::Int64)?;
            let seconds = seconds.as_primitive::<Int64Type>().iter();
            return self.labelled(seconds.map(|seconds| Some(seconds?.checked_mul(SECOND_US))));
        }
        let seconds = strict_cast(seconds, &DataType::Float64)?;
        let to_us = |seconds: f64| seconds.is_finite().then(|| (seconds * 1e6).round() as i64);
        self.labelled(
            seconds
                .as_primitive::<Float64Type>()
                .iter()
                .map(|seconds| seconds.map(to_us)),
        )
    }

    fn parse(
        &self,
        texts: &ArrayRef,
        formats: &ArrayRef,
        instant_us: impl Fn(&str, &str) -> Result<Option<i64>>,
    ) -> Result<ArrayRef> {
        let (texts, formats) = (
            strict_cast(texts, &DataType::Utf8View)?,
            strict_cast(formats, &DataType::Utf8View)?,
        );
        let parse = |(text, format)| instant_us(text, format);
        let pairs = texts.as_string_view().iter().zip(formats.as_string_view());
        let instants = pairs.map(|(text, format)| text.zip(format).map(parse).transpose());
        self.labelled(instants.collect::<Result<Vec<_>>>()?.into_iter())
    }

    fn strptime(&self, text: &str, format: &str) -> Result<Option<i64>> {
        if let Ok(instant) = DateTime::parse_from_str(text, format) {
            return Ok(Some(instant.timestamp_micros()));
        }
        let time = NaiveDateTime::parse_from_str(text, format)
            .or_else(|_| NaiveDate::parse_from_str(text, format).map(NaiveDateTime::from));
        let time =
            time.map_err(|error| invalid(format!("'{text}' does not match '{format}': {error}")))?;
        Ok(self.instant_us(time))
    }

    fn print_as_mysql(&self, values: &ArrayRef, formats: &ArrayRef) -> Result<ArrayRef> {
        let formats = strict_cast(formats, &DataType::Utf8View)?;
        let formats = formats.as_string_view();
        let times = if let DataType::Time32(_) | DataType::Time64(_) = values.data_type() {
            formats
                .iter()
                .flatten()
                .try_for_each(mysql_format::require_no_date)?;
            let times = strict_cast(values, &DataType::Time64(TimeUnit::Microsecond))?;
            let (since_midnight, utc) = (strict_cast(&times, &DataType::Int64)?, Self::new(&None));
            utc.read(&strict_cast(&since_midnight, &utc.data_type())?)?
        } else {
            self.read(values)?
        };
        let (mut texts, mut text) = (StringViewBuilder::new(), String::new());
        for (time, format) in times.iter().zip(formats) {
            text.clear();
            // As in MySQL, an empty format gives NULL.
            let given = time.zip(format.filter(|format| !format.is_empty()));
            let printed =
                given.and_then(|(time, format)| mysql_format::print(&time, format, &mut text).ok());
            texts.append_option(printed.map(|()| &text));
        }
        Ok(Arc::new(texts.finish()))
    }

    /// `date_add(unit, count, time)`. Days and months follow the wall clock; shorter units elapse.
    fn add(&self, args: &[ArrayRef]) -> Result<ArrayRef> {
        let (counts, starts) = (
            strict_cast(&args[1], &DataType::Int64)?,
            self.instants(&args[2])?,
        );
        let steps = Unit::all(&args[0])?
            .into_iter()
            .zip(counts.as_primitive::<Int64Type>());
        let times = self
            .read(&starts)?
            .into_iter()
            .zip(starts.as_primitive::<TimestampMicrosecondType>());
        let sums = self.labelled(steps.zip(times).map(|((unit, count), (time, start_us))| {
            Some(match (unit?, count?, time?, start_us?) {
                (Unit::Micros(us), count, _, start_us) if us < DAY_US => us
                    .checked_mul(count)
                    .and_then(|us| us.checked_add(start_us)),
                (unit, count, time, _) => {
                    unit.add(count, time).and_then(|time| self.instant_us(time))
                }
            })
        }))?;
        if *args[2].data_type() != DataType::Date32 {
            return Ok(sums);
        }
        let days = self
            .read(&sums)?
            .into_iter()
            .map(|time| Some(time?.and_utc().timestamp().div_euclid(86_400) as i32));
        Ok(Arc::new(Date32Array::from_iter(days)))
    }
}
