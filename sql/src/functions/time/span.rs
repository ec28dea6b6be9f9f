//! The value of an interval.

use arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, add_months};
use super::unit::Unit;
use crate::error::{Failure, Result, invalid};

/// Months and days have no fixed length, so each is kept apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

/// A numerator and a denominator.
pub(super) type Ratio = (i128, i128);

pub(super) fn too_long() -> Failure {
    invalid("the interval is out of range")
}

impl Unit {
    pub(crate) fn span(self) -> Span {
        let (months, days, micros) = match self {
            Self::Months(months) => (months, 0, 0),
            Self::Micros(us @ MICROS_PER_DAY..) => (0, us / MICROS_PER_DAY, 0),
            Self::Micros(us) => (0, 0, us),
        };
        Span {
            months,
            days,
            micros,
        }
    }
}

impl Span {
    pub(super) fn of_micros(micros: i64) -> Self {
        Self {
            micros,
            ..Self::default()
        }
    }

    pub(super) fn plus(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    #[inline]
    pub(crate) fn times(self, count: i64) -> Option<Self> {
        Some(Self {
            months: self.months.checked_mul(count)?,
            days: self.days.checked_mul(count)?,
            micros: self.micros.checked_mul(count)?,
        })
    }

    /// A fraction of a month becomes days, at 30 to the month, and a fraction of a day becomes time.
    #[inline]
    pub(super) fn scaled(self, (above, below): Ratio) -> Option<Self> {
        if below == 1 {
            return self.times(above.try_into().ok()?);
        }
        let (whole, rest) = (above.checked_div(below)?, above % below);
        let share = |field: i64, carried: i128, each: i64| {
            (rest.checked_mul(field.into())?)
                .checked_add((carried % below).checked_mul(each.into())?)
        };
        let months = share(self.months, 0, 0)?;
        let days = share(self.days, months, 30)?;
        let micros = share(self.micros, days, MICROS_PER_DAY)?;
        let nearest = micros.checked_add(micros.signum() * (below.abs() / 2))? / below;
        self.times(whole.try_into().ok()?)?.plus(Self {
            months: (months / below).try_into().ok()?,
            days: (days / below).try_into().ok()?,
            micros: nearest.try_into().ok()?,
        })
    }

    /// In microseconds, with months of 30 days.
    pub(super) fn length(self) -> Option<i64> {
        let days = self.months.checked_mul(30)?.checked_add(self.days)?;
        days.checked_mul(MICROS_PER_DAY)?.checked_add(self.micros)
    }

    /// The same length, with each 24 hours as a day.
    pub(super) fn in_days(self) -> Self {
        Self {
            months: self.months,
            days: self.days + self.micros / MICROS_PER_DAY,
            micros: self.micros % MICROS_PER_DAY,
        }
    }

    #[inline]
    pub(super) fn after(self, wall: i64) -> Option<i64> {
        let wall = match self.months {
            0 => wall,
            months => add_months(wall, months)?,
        };
        wall.checked_add(self.days.checked_mul(MICROS_PER_DAY)?)?
            .checked_add(self.micros)
    }

    /// Arrow has room for 292 years of hours. More than that are kept as days.
    pub(crate) fn to_arrow(self) -> Option<IntervalMonthDayNano> {
        let fitted = match self.micros.checked_mul(1000) {
            Some(_) => self,
            None => i32::try_from(self.days).ok().map(|_| self.in_days())?,
        };
        Some(IntervalMonthDayNano::new(
            fitted.months.try_into().ok()?,
            fitted.days.try_into().ok()?,
            fitted.micros * 1000,
        ))
    }

    /// Reads counts and units, as in `'1 day 2.5 hours'`, `'1 day 02:30:00'` or `'3 weeks ago'`.
    pub(crate) fn read(text: &str) -> Result<Self> {
        Self::read_terms(text).ok_or_else(|| {
            invalid(format!(
                "'{text:.60}' is not an interval; write one such as '1 day 2 hours'"
            ))
        })
    }

    fn read_terms(text: &str) -> Option<Self> {
        let (mut rest, sign) = match text.trim().strip_suffix(" ago") {
            Some(terms) => (terms.trim(), -1),
            None => (text.trim(), 1),
        };
        let mut total = Self::default();
        loop {
            let count = take(&mut rest, |next| "+-.:0123456789".contains(next));
            let term = match take(&mut rest, |next| next.is_ascii_alphabetic()) {
                "" if count.contains(':') => Self::read_clock(count)?,
                "" if rest.is_empty() => Unit::SECOND.span().scaled(ratio(count)?)?,
                unit => Unit::named(unit)?.span().scaled(ratio(count)?)?,
            };
            total = total.plus(term)?;
            if rest.is_empty() {
                return total.times(sign);
            }
        }
    }

    pub(super) fn read_clock(text: &str) -> Option<Self> {
        let (sign, fields) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let mut fields = fields.splitn(3, ':');
        let hours: u32 = fields.next()?.parse().ok()?;
        let minutes: u8 = fields.next()?.parse().ok().filter(|count| *count < 60)?;
        let seconds = Unit::SECOND
            .span()
            .scaled(ratio(fields.next().unwrap_or("0"))?)?;
        let whole = i64::from(hours).checked_mul(MICROS_PER_HOUR)?;
        let rest = (0..MICROS_PER_MINUTE).contains(&seconds.micros);
        let rest = rest.then(|| i64::from(minutes) * MICROS_PER_MINUTE + seconds.micros)?;
        Self::of_micros(whole.checked_add(rest)?).times(sign)
    }
}

impl From<IntervalMonthDayNano> for Span {
    fn from(interval: IntervalMonthDayNano) -> Self {
        Self {
            months: interval.months.into(),
            days: interval.days.into(),
            micros: interval.nanoseconds / 1000,
        }
    }
}

/// Takes the characters that belong, and the spaces after them.
fn take<'a>(rest: &mut &'a str, belongs: fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|next| !belongs(next)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

fn ratio(number: &str) -> Option<Ratio> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let above = format!("{whole}{fraction}").parse().ok()?;
    let is_plain = fraction.bytes().all(|digit| digit.is_ascii_digit());
    is_plain.then_some((above, 10_i128.checked_pow(fraction.len() as u32)?))
}
