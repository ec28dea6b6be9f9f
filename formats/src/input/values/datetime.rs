//! Dates and times as people write them: `2024-01-31T10:00:00+01:00`, `31.01.2024`,
//! `1/31/2024 3:05 PM`, `31 Jan 2024`, `January 31, 2024`.

use chrono::{Datelike, NaiveDate};
use upfuse_storage::util::MICROS_PER_SECOND;

use super::DateOrder;

const DAYS_TO_1970: i32 = 719_163;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// A date, perhaps with a time. At least one of its two readings is a real day.
#[derive(Clone, Copy)]
pub(super) struct DateTime {
    /// Days since 1970 if the day comes before the month. The two are equal where the form leaves
    /// no doubt.
    pub day_first: Option<i32>,
    pub month_first: Option<i32>,
    /// The year has two digits, and no base year was given to place it.
    pub lacks_century: bool,
    pub time: Option<TimeOfDay>,
    pub offset_s: i64,
}

/// A time of day.
#[derive(Clone, Copy)]
pub(super) struct TimeOfDay {
    pub micros: i64,
    pub has_seconds: bool,
    /// There are digits other than zero past the microsecond.
    pub has_nanoseconds: bool,
}

impl DateTime {
    pub fn parse(text: &str, base_year: Option<i32>) -> Option<Self> {
        let mut scanner = Scanner(text.as_bytes());
        let mut datetime = scanner.date(base_year)?;
        if !scanner.0.is_empty() {
            if !scanner.eat(b"Tt") {
                scanner.eat(b",");
                scanner.spaces().then_some(())?;
            }
            datetime.time = Some(scanner.time()?);
            datetime.offset_s = scanner.offset()?;
        }
        (scanner.0.is_empty() && (datetime.day_first.is_some() || datetime.month_first.is_some()))
            .then_some(datetime)
    }

    /// Days since 1970. Without an order, only a date that reads the same in both has them.
    pub fn days(&self, order: Option<DateOrder>) -> Option<i32> {
        match order {
            Some(DateOrder::DayFirst) => self.day_first,
            Some(DateOrder::MonthFirst) => self.month_first,
            None => self
                .day_first
                .filter(|_| self.day_first == self.month_first),
        }
    }
}

impl TimeOfDay {
    pub fn parse(text: &str) -> Option<Self> {
        let mut scanner = Scanner(text.as_bytes());
        scanner.time().filter(|_| scanner.0.is_empty())
    }
}

fn days_since_1970(year: i32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year, month, day)
        .filter(|_| year >= 1)
        .map(|date| date.num_days_from_ce() - DAYS_TO_1970)
}

/// The text that is left.
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    #[inline]
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self
            .0
            .split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    /// Takes one byte if it is among `choices`.
    #[inline]
    fn eat(&mut self, choices: &[u8]) -> bool {
        let found = self
            .0
            .first()
            .is_some_and(|byte| choices.iter().any(|choice| choice == byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    #[inline]
    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        // Newer systems put a narrow no-break space before AM and PM.
        while let [b' ', rest @ ..] | [0xc2, 0xa0, rest @ ..] | [0xe2, 0x80, 0xaf, rest @ ..] =
            self.0
        {
            self.0 = rest;
        }
        self.0.len() < before
    }

    /// A run of up to eight digits: its value and its length.
    #[inline]
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        (1..=8).contains(&digits.len()).then(|| {
            (
                digits
                    .iter()
                    .fold(0, |value, digit| value * 10 + u32::from(digit - b'0')),
                digits.len(),
            )
        })
    }

    #[inline]
    fn short_number(&mut self) -> Option<u32> {
        self.number()
            .filter(|(_, length)| *length <= 2)
            .map(|(value, _)| value)
    }

    /// Takes one of `names`, whole or cut to three letters or more, and returns its number from 1.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut ahead = Scanner(self.0);
        let word = ahead.take_while(u8::is_ascii_alphabetic);
        let matches = |name: &&str| {
            word.len() >= 3
                && name
                    .as_bytes()
                    .get(..word.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let number = names.iter().position(matches)? as u32 + 1;
        ahead.eat(b".");
        self.0 = ahead.0;
        Some(number)
    }

    /// What stands between the parts of a date with a month's name.
    fn gap(&mut self) {
        if let [b's', b't', rest @ ..] | [b'n' | b'r', b'd', rest @ ..] | [b't', b'h', rest @ ..] =
            self.0
        {
            self.0 = rest;
        }
        self.eat(b"-/.,");
        self.spaces();
    }

    fn date(&mut self, base_year: Option<i32>) -> Option<DateTime> {
        let datetime = |day_first, month_first, lacks_century| DateTime {
            day_first,
            month_first,
            lacks_century,
            time: None,
            offset_s: 0,
        };
        let certain = |days, lacks_century| datetime(days, days, lacks_century);
        if self.0.first()?.is_ascii_alphabetic() {
            if self.name(&WEEKDAYS).is_some() {
                self.gap();
            }
            if let Some(month) = self.name(&MONTHS) {
                self.gap();
                let day = self.short_number()?;
                self.gap();
                let (year, lacks_century) = self.year(base_year)?;
                return Some(certain(days_since_1970(year, month, day), lacks_century));
            }
        }
        let (first, length) = self.number()?;
        let mut ahead = Scanner(self.0);
        let separator = *ahead.0.first()?;
        let second = if ahead.eat(b"-/.") {
            ahead.short_number()
        } else {
            None
        };
        let Some(second) = second else {
            self.gap();
            let month = self.name(&MONTHS).filter(|_| length <= 2)?;
            self.gap();
            let (year, lacks_century) = self.year(base_year)?;
            return Some(certain(days_since_1970(year, month, first), lacks_century));
        };
        self.0 = ahead.0;
        self.eat(&[separator]).then_some(())?;
        if length == 4 {
            return Some(certain(
                days_since_1970(first as i32, second, self.short_number()?),
                false,
            ));
        }
        // 1.2.10 is more likely a version than a date.
        let is_padded = length == 2 && separator == b'.' && self.0.len() >= 2;
        let (year, lacks_century) = self.year(base_year).filter(|_| length <= 2)?;
        (!lacks_century || separator == b'/' || is_padded).then(|| {
            datetime(
                days_since_1970(year, second, first),
                days_since_1970(year, first, second),
                lacks_century,
            )
        })
    }

    /// The year, and whether its century is unknown.
    fn year(&mut self, base_year: Option<i32>) -> Option<(i32, bool)> {
        match self.number()? {
            (year, 4) => Some((year as i32, false)),
            (year, 2) => {
                let base = base_year.unwrap_or(2000);
                Some((
                    base + (year as i32 - base).rem_euclid(100),
                    base_year.is_none(),
                ))
            }
            _ => None,
        }
    }

    fn time(&mut self) -> Option<TimeOfDay> {
        let sixtieth = |scanner: &mut Self| {
            scanner
                .number()
                .filter(|&(value, length)| length == 2 && value < 60)
                .map(|(value, _)| value)
        };
        let mut hour = self.short_number()?;
        self.eat(b":").then_some(())?;
        let minute = sixtieth(self)?;
        let has_seconds = self.eat(b":");
        let second = if has_seconds { sixtieth(self)? } else { 0 };
        let (mut micros, mut has_nanoseconds) = (0, false);
        if has_seconds && self.eat(b".,") {
            let digits =
                Some(self.take_while(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
            micros = (0..6).fold(0, |micros, place| {
                micros * 10 + digits.get(place).map_or(0, |digit| i64::from(digit - b'0'))
            });
            has_nanoseconds = digits.iter().skip(6).any(|&digit| digit != b'0');
        }
        self.spaces();
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..] = self.0 {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12
                + if half.eq_ignore_ascii_case(&b'p') {
                    12
                } else {
                    0
                };
            self.0 = rest;
            self.spaces();
        }
        let seconds = i64::from((hour * 60 + minute) * 60 + second);
        (hour < 24).then_some(TimeOfDay {
            micros: seconds * MICROS_PER_SECOND + micros,
            has_seconds,
            has_nanoseconds,
        })
    }

    /// Seconds east of UTC. A time that names no offset is in UTC.
    fn offset(&mut self) -> Option<i64> {
        if let [b'Z' | b'z', rest @ ..]
        | [b'U', b'T', b'C', rest @ ..]
        | [b'G', b'M', b'T', rest @ ..] = self.0
        {
            self.0 = rest;
        }
        let sign = match self.0.first() {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return Some(0),
        };
        self.0 = &self.0[1..];
        let (hours, minutes) = match self.number()? {
            (both, 4) => (both / 100, both % 100),
            (hours, 1 | 2) if self.eat(b":") => (hours, self.short_number()?),
            (hours, 1 | 2) => (hours, 0),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
    }
}
