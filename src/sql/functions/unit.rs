//! Units of time, and counting in them on the wall clock.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::scalar::strict_cast;
use crate::sql::error::{Result, invalid};

pub(super) const SECOND_US: i64 = 1_000_000;
pub(super) const DAY_US: i64 = 86_400 * SECOND_US;

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Micros(i64),
    Months(i64),
}

impl Unit {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().trim_end_matches('s') {
            "microsecond" => Self::Micros(1),
            "millisecond" => Self::Micros(1000),
            "second" => Self::Micros(SECOND_US),
            "minute" => Self::Micros(60 * SECOND_US),
            "hour" => Self::Micros(3600 * SECOND_US),
            "day" => Self::Micros(DAY_US),
            "week" => Self::Micros(7 * DAY_US),
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return None,
        })
    }

    pub(super) fn is_below_a_day(self) -> bool {
        matches!(self, Self::Micros(..DAY_US))
    }

    pub(super) fn all(names: &ArrayRef) -> Result<Vec<Option<Self>>> {
        let names = strict_cast(names, &DataType::Utf8View)?;
        let (mut units, mut last) = (Vec::with_capacity(names.len()), (None, None));
        for name in names.as_string_view() {
            if name != last.0 {
                let unit = |name| {
                    Self::named(name)
                        .ok_or_else(|| invalid(format!("'{name}' is not a unit of time")))
                };
                last = (name, name.map(unit).transpose()?);
            }
            units.push(last.1);
        }
        Ok(units)
    }

    /// Numbers the spans of this unit. Weeks start on Monday, three days before 1970 did.
    fn index(self, time: NaiveDateTime) -> i64 {
        match self {
            Self::Micros(us) => (time.and_utc().timestamp_micros() + 3 * DAY_US).div_euclid(us),
            Self::Months(months) => {
                (i64::from(time.year()) * 12 + i64::from(time.month0())).div_euclid(months)
            }
        }
    }

    pub(super) fn truncate(self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Micros(us) => Some(
                DateTime::from_timestamp_micros(self.index(time) * us - 3 * DAY_US)?.naive_utc(),
            ),
            Self::Months(months) => {
                let month = time.month0() - time.month0() % months as u32;
                Some(NaiveDate::from_ymd_opt(time.year(), month + 1, 1)?.and_time(NaiveTime::MIN))
            }
        }
    }

    pub(super) fn add(self, count: i64, time: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Micros(us) => {
                time.checked_add_signed(TimeDelta::microseconds(us.checked_mul(count)?))
            }
            Self::Months(months) => {
                let months =
                    Months::new(months.checked_mul(count)?.unsigned_abs().try_into().ok()?);
                if count < 0 {
                    time.checked_sub_months(months)
                } else {
                    time.checked_add_months(months)
                }
            }
        }
    }

    pub(super) fn times(self, count: i64) -> Option<IntervalMonthDayNano> {
        let total = |each: i64| each.checked_mul(count);
        Some(match self {
            Self::Months(months) => {
                IntervalMonthDayNano::new(total(months)?.try_into().ok()?, 0, 0)
            }
            Self::Micros(us @ DAY_US..) => {
                IntervalMonthDayNano::new(0, total(us / DAY_US)?.try_into().ok()?, 0)
            }
            Self::Micros(us) => IntervalMonthDayNano::new(0, 0, total(us * 1000)?),
        })
    }

    pub(super) fn boundaries(self, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
        self.index(to) - self.index(from)
    }

    pub(super) fn whole_spans(self, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
        match self {
            Self::Micros(us) => Self::Micros(1).boundaries(from, to) / us,
            Self::Months(_) if to < from => -self.whole_spans(to, from),
            Self::Months(months) => {
                let is_short = (to.day(), to.time()) < (from.day(), from.time());
                (Self::Months(1).boundaries(from, to) - i64::from(is_short)) / months
            }
        }
    }
}
