//! The Gregorian calendar, on wall times.

use chrono::{Datelike, Months, NaiveDate};

use crate::error::{Failure, Result, invalid};

pub(crate) use upfuse_storage::util::{MICROS_PER_DAY, MICROS_PER_SECOND};

pub(super) const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub(super) const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
/// From the start of MySQL's year 0, which has 365 days.
pub(super) const DAYS_BEFORE_1970: i64 = 719_528;
/// The start of the year 1, and of the year 10000.
pub(super) const YEARS_US: std::ops::Range<i64> =
    -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

pub(super) fn out_of_range() -> Failure {
    invalid("the time is outside the years 1 to 9999")
}

/// `None` stands for a computation that overflowed.
#[inline]
pub(super) fn in_range(time: Option<i64>) -> Result<i64> {
    time.filter(|time| YEARS_US.contains(time))
        .ok_or_else(out_of_range)
}

/// Days since 1970.
#[inline]
pub(super) fn day_of(wall: i64) -> i64 {
    wall.div_euclid(MICROS_PER_DAY)
}

#[inline]
pub(super) fn time_of(wall: i64) -> i64 {
    wall.rem_euclid(MICROS_PER_DAY)
}

#[inline]
pub(super) fn date_of(wall: i64) -> NaiveDate {
    NaiveDate::from_epoch_days(day_of(wall) as i32).unwrap_or(NaiveDate::MAX)
}

#[inline]
pub(super) fn midnight(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * MICROS_PER_DAY
}

/// The midnight that starts a day, if there is such a day.
pub(super) fn from_date(year: i64, month: i64, day: i64) -> Option<i64> {
    let (year, month, day) = (year.try_into(), month.try_into(), day.try_into());
    NaiveDate::from_ymd_opt(year.ok()?, month.ok()?, day.ok()?).map(midnight)
}

/// Microseconds since midnight, if a clock can show this.
pub(super) fn from_time(hour: i64, minute: i64, micros: i64) -> Option<i64> {
    ((0..24).contains(&hour)
        && (0..60).contains(&minute)
        && (0..MICROS_PER_MINUTE).contains(&micros))
    .then(|| hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + micros)
}

/// Months since the year 0.
#[inline]
pub(super) fn month_of(wall: i64) -> i64 {
    let date = date_of(wall);
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

/// A day that the month lacks becomes its last.
pub(super) fn add_months(wall: i64, months: i64) -> Option<i64> {
    let (date, count) = (
        date_of(wall),
        Months::new(months.unsigned_abs().try_into().ok()?),
    );
    let moved = match months < 0 {
        true => date.checked_sub_months(count)?,
        false => date.checked_add_months(count)?,
    };
    Some(midnight(moved) + time_of(wall))
}

/// Sunday is 0.
#[inline]
pub(super) fn weekday(wall: i64) -> i64 {
    (day_of(wall) + 4).rem_euclid(7)
}

/// The day that starts week 1 of a year, in one of MySQL's eight modes.
pub(super) fn first_day_of_weeks(year: i64, mode: i64) -> i64 {
    let starts_on_monday = mode & 1 != 0;
    // Week 1 is the first with four days in the year, or else the first with all seven.
    let four_days_do = starts_on_monday != (mode & 4 != 0);
    let new_year = from_date(year, 1, 1).unwrap_or_default();
    match (weekday(new_year) - i64::from(starts_on_monday)).rem_euclid(7) {
        past if past == 0 || four_days_do && past <= 3 => day_of(new_year) - past,
        past => day_of(new_year) + 7 - past,
    }
}

/// The year and the week in one of those modes.
pub(super) fn week(wall: i64, mode: i64) -> (i64, i64) {
    let (first_day, has_no_week_0) = (|year| first_day_of_weeks(year, mode), mode & 2 != 0);
    let (day, mut year) = (day_of(wall), i64::from(date_of(wall).year()));
    if has_no_week_0 {
        year += i64::from(day >= first_day(year + 1)) - i64::from(day < first_day(year));
    }
    (year, (day - first_day(year)).div_euclid(7) + 1)
}
