//! Units of time, and counting in them on the wall clock.

use chrono::Datelike;

use super::calendar::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, date_of, from_date,
    month_of, time_of,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    Micros(i64),
    Months(i64),
}

/// Each unit's names, without a plural's `s`. The first is the usual one.
const UNITS: &[(&[&str], Unit)] = &[
    (&["microsecond", "us", "usec", "usecond"], Unit::Micros(1)),
    (
        &["millisecond", "ms", "msec", "msecond"],
        Unit::Micros(1000),
    ),
    (&["second", "s", "sec"], Unit::SECOND),
    (&["minute", "m", "min"], Unit::Micros(MICROS_PER_MINUTE)),
    (&["hour", "h", "hr"], Unit::Micros(MICROS_PER_HOUR)),
    (&["day", "d"], Unit::DAY),
    (&["week", "w"], Unit::Micros(7 * MICROS_PER_DAY)),
    (&["month", "mon"], Unit::Months(1)),
    (&["quarter", "qtr"], Unit::Months(3)),
    (&["year", "y", "yr"], Unit::Months(12)),
    (&["decade", "dec"], Unit::Months(120)),
    (&["century", "centuries", "c", "cent"], Unit::Months(1200)),
    (&["millennium", "millennia"], Unit::Months(12_000)),
];

impl Unit {
    pub(crate) const SECOND: Self = Self::Micros(MICROS_PER_SECOND);
    pub(crate) const DAY: Self = Self::Micros(MICROS_PER_DAY);

    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let name = name.strip_prefix("sql_tsi_").unwrap_or(&name);
        let find = |name| UNITS.iter().find(|(names, _)| names.contains(&name));
        let (_, unit) = find(name).or_else(|| find(name.strip_suffix('s')?))?;
        Some(*unit)
    }

    pub(crate) fn name(self) -> &'static str {
        let found = UNITS.iter().find(|(_, unit)| *unit == self);
        found.map_or("fraction", |(names, _)| names[0])
    }

    pub(crate) fn is_below_a_day(self) -> bool {
        matches!(self, Self::Micros(..MICROS_PER_DAY))
    }

    /// Numbers the spans of this unit. Weeks start on Monday, three days before 1970 did.
    #[inline]
    fn index(self, wall: i64) -> i64 {
        match self {
            Self::Micros(us) => wall.saturating_add(3 * MICROS_PER_DAY).div_euclid(us),
            Self::Months(months) => month_of(wall).div_euclid(months),
        }
    }

    #[inline]
    pub(super) fn truncate(self, wall: i64) -> Option<i64> {
        match self {
            Self::Micros(us) => self
                .index(wall)
                .checked_mul(us)?
                .checked_sub(3 * MICROS_PER_DAY),
            Self::Months(months) => {
                let month = self.index(wall) * months;
                from_date(month.div_euclid(12), month.rem_euclid(12) + 1, 1)
            }
        }
    }

    #[inline]
    pub(super) fn boundaries(self, from: i64, to: i64) -> i64 {
        self.index(to).saturating_sub(self.index(from))
    }

    pub(super) fn whole_spans(self, from: i64, to: i64) -> i64 {
        match self {
            Self::Micros(us) => to.saturating_sub(from) / us,
            Self::Months(_) if to < from => -self.whole_spans(to, from),
            Self::Months(months) => {
                let place = |wall| (date_of(wall).day(), time_of(wall));
                (month_of(to) - month_of(from) - i64::from(place(to) < place(from))) / months
            }
        }
    }
}

/// One of MySQL's units of several fields, such as `DAY_SECOND`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Compound(pub(super) &'static [Unit]);

impl Compound {
    pub(crate) fn named(name: &str) -> Option<Self> {
        const CALENDAR: &[Unit] = &[Unit::Months(12), Unit::Months(1)];
        const CLOCK: &[Unit] = &[
            Unit::DAY,
            Unit::Micros(MICROS_PER_HOUR),
            Unit::Micros(MICROS_PER_MINUTE),
            Unit::SECOND,
            Unit::Micros(1),
        ];
        let (first, last) = name.split_once('_')?;
        [CALENDAR, CLOCK].into_iter().find_map(|units| {
            let position = |name: &str| {
                let is_named = |unit: &Unit| unit.name().eq_ignore_ascii_case(name);
                units.iter().position(is_named)
            };
            let (first, last) = (position(first)?, position(last)?);
            (first < last).then(|| Self(&units[first..=last]))
        })
    }

    pub(crate) fn first(self) -> Unit {
        self.0[0]
    }

    pub(crate) fn last(self) -> Unit {
        self.0[self.0.len() - 1]
    }

    pub(super) fn name(self) -> String {
        format!("{}_{}", self.first().name(), self.last().name())
    }

    /// How many of the last unit a text such as `'1 12:30'` is. Missing fields are the first ones.
    pub(super) fn count(self, text: &str) -> Option<i64> {
        let fields = text.rsplit(|next: char| !next.is_ascii_digit());
        let mut fields = fields.filter(|digits| !digits.is_empty()).peekable();
        fields.peek()?;
        let size = |(Unit::Micros(size) | Unit::Months(size))| size;
        let mut total = 0_i64;
        for (&unit, digits) in self.0.iter().rev().zip(&mut fields) {
            let each = match unit {
                // These are the digits after the point.
                Unit::Micros(1) => 10_i64.pow(6_usize.checked_sub(digits.len())? as u32),
                _ => size(unit) / size(self.last()),
            };
            total = total.checked_add(digits.parse::<i64>().ok()?.checked_mul(each)?)?;
        }
        let sign = if text.trim_start().starts_with('-') {
            -1
        } else {
            1
        };
        fields.next().is_none().then_some(sign * total)
    }
}
