//! Between instants and the wall times of a zone.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};

use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, YEARS_US, in_range, out_of_range};
use crate::error::{Result, invalid};
use crate::settings::Zone;

/// What becomes of a wall time that a clock change skips.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Skipped {
    /// It is read with the offset from before the change, and so moves forward.
    Later,
    Refused,
}

#[derive(Clone)]
pub(crate) struct Clock {
    zone: Zone,
    /// Absent if the offset never changes.
    rules: Option<Tz>,
    fixed_us: i64,
}

pub(super) fn naive(time: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(time)
        .unwrap_or_default()
        .naive_utc()
}

impl Clock {
    /// The session's clock. Its zone was checked when it was set.
    pub(crate) fn new(zone: &Zone) -> Self {
        let mut clock = Self {
            zone: zone.clone(),
            rules: zone.as_ref().and_then(|zone| zone.parse().ok()),
            fixed_us: 0,
        };
        if zone
            .as_ref()
            .is_some_and(|zone| zone.starts_with(['+', '-']))
        {
            (clock.fixed_us, clock.rules) = (clock.offset(0), None);
        }
        clock
    }

    /// The clock of a zone's name, or of an offset.
    pub(super) fn named(name: &str) -> Result<Self> {
        let is_utc = |utc: &&str| name.eq_ignore_ascii_case(utc);
        let spelled = match name.as_bytes() {
            _ if ["utc", "gmt", "z", "system"].iter().any(is_utc) => return Ok(Self::new(&None)),
            [sign @ (b'+' | b'-'), _] | [sign @ (b'+' | b'-'), _, b':', ..] => {
                format!("{}0{}", char::from(*sign), &name[1..])
            }
            _ => name.to_owned(),
        };
        match spelled.parse::<Tz>() {
            Ok(_) => Ok(Self::new(&Some(spelled.into()))),
            Err(_) => Err(invalid(format!(
                "'{name:.60}' is not a time zone; write one such as 'Europe/Berlin' or '+08:00'"
            ))),
        }
    }

    pub(super) fn zone(&self) -> Zone {
        self.zone.clone()
    }

    pub(super) fn data_type(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, self.zone.clone())
    }

    #[inline]
    pub(super) fn offset(&self, instant: i64) -> i64 {
        match &self.rules {
            None => self.fixed_us,
            Some(rules) => {
                let offset = rules.offset_from_utc_datetime(&naive(instant));
                i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND
            }
        }
    }

    #[inline]
    pub(super) fn wall(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset(instant))
    }

    /// A wall time that a clock change repeats means its first instant.
    #[inline]
    pub(super) fn instant(&self, wall: i64, skipped: Skipped) -> Result<i64> {
        let wall = in_range(Some(wall))?;
        let Some(rules) = &self.rules else {
            return Ok(wall - self.fixed_us);
        };
        match rules.offset_from_local_datetime(&naive(wall)).earliest() {
            Some(offset) => {
                Ok(wall - i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND)
            }
            None if skipped == Skipped::Later => Ok(wall - self.offset(wall - MICROS_PER_DAY)),
            None => Err(invalid(format!(
                "{} is skipped by a clock change in {rules}; give an offset, or use a time_zone such as 'UTC'",
                naive(wall)
            ))),
        }
    }

    /// Moves an instant on the wall clock. In a repeated hour it keeps its offset.
    #[inline]
    pub(super) fn moved(
        &self,
        instant: i64,
        skipped: Skipped,
        step: impl FnOnce(i64) -> Option<i64>,
    ) -> Result<i64> {
        let offset = self.offset(instant);
        let wall = in_range(instant.checked_add(offset).and_then(step))?;
        match self.offset(wall - offset) == offset {
            true => Ok(wall - offset),
            false => self.instant(wall, skipped),
        }
    }

    /// An instant is in range if it is so in UTC or on this clock.
    #[inline]
    pub(super) fn checked(&self, instant: Option<i64>) -> Result<i64> {
        instant
            .filter(|instant| YEARS_US.contains(instant) || YEARS_US.contains(&self.wall(*instant)))
            .ok_or_else(out_of_range)
    }

    /// The offset that all of `instants` have, if it is cheap to see that no clock change is near.
    pub(super) fn common_offset(&self, instants: &[i64]) -> Option<i64> {
        /// Looking at a day must save the work of several rows.
        const ROWS_PER_DAY: i64 = 8;
        if self.rules.is_none() {
            return Some(self.fixed_us);
        }
        let (first, last) = (*instants.iter().min()?, *instants.iter().max()?);
        if !YEARS_US.contains(&first) || !YEARS_US.contains(&last) {
            return None;
        }
        let (days, offset) = (-2..(last - first) / MICROS_PER_DAY + 4, self.offset(first));
        let is_cheap = (days.end - days.start) * ROWS_PER_DAY <= instants.len() as i64;
        let has_offset = |day| self.offset(first + day * MICROS_PER_DAY) == offset;
        (is_cheap && days.into_iter().all(has_offset)).then_some(offset)
    }

    /// Whether no clock change is near, so that wall times and instants have the same order.
    pub(super) fn is_steady(&self, time: i64) -> bool {
        (-2..=2).all(|days| self.offset(time + days * MICROS_PER_DAY) == self.offset(time))
    }
}
