//! Reads the usual forms of dates and times.

use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, from_date, from_time};
use super::clock::{Clock, Skipped};

/// What becomes of that part of a value for which a type has no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Excess {
    Refused,
    Cut,
    /// Digits of a second are rounded. A time of day is still cut from a date.
    Rounded,
}

/// What a text says.
#[derive(Default)]
pub(super) struct Reading {
    /// The wall time at which the day starts.
    pub date: Option<i64>,
    pub time: Option<i64>,
    pub offset: Option<i64>,
}

impl Reading {
    pub(super) fn wall(&self) -> i64 {
        self.date.unwrap_or(0) + self.time.unwrap_or(0)
    }
}

/// Whether the text is a date without a time of day.
pub(crate) fn is_date(text: &str) -> bool {
    read(text, Excess::Cut).is_some_and(|reading| reading.time.is_none())
}

/// Whether the text is a time of day without a date.
pub(crate) fn is_time(text: &str) -> bool {
    read(text, Excess::Cut).is_some_and(|reading| reading.date.is_none())
}

/// A date, a time of day, or both and perhaps a zone.
pub(super) fn read(text: &str, excess: Excess) -> Option<Reading> {
    let mut rest = Rest(text.trim());
    let mut reading = Reading::default();
    if rest.0.as_bytes().get(rest.digits()) == Some(&b':') || rest.digits() == 6 {
        let time = rest.time(excess)?;
        reading.time = Some(rest.half_of_day(time)?);
        return Some(reading);
    }
    let has_joined_time = rest.digits() == 14;
    reading.date = Some(rest.date()?);
    if rest.0.is_empty() {
        return Some(reading);
    }
    if !has_joined_time {
        rest.0 = rest.0.strip_prefix([' ', 'T', 't'])?.trim_start();
    }
    reading.time = Some(rest.time(excess)?);
    if !rest.0.is_empty() {
        let clock = Clock::named(rest.0.trim_start()).ok()?;
        let wall = reading.wall();
        reading.offset = Some(wall - clock.instant(wall, Skipped::Refused).ok()?);
    }
    Some(reading)
}

struct Rest<'a>(&'a str);

impl Rest<'_> {
    fn digits(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// One to `most` digits.
    fn number(&mut self, most: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.digits().min(most));
        self.0 = rest;
        digits.parse().ok()
    }

    fn skip(&mut self, mark: char) -> bool {
        let rest = self.0.strip_prefix(mark);
        rest.inspect(|rest| self.0 = rest).is_some()
    }

    /// A year of two digits is refused, as engines give it different centuries.
    fn date(&mut self) -> Option<i64> {
        let mark = match self.digits() {
            8 | 14 => None,
            digits @ (3 | 4) => Some(
                self.0[digits..]
                    .chars()
                    .next()
                    .filter(|mark| "-/".contains(*mark))?,
            ),
            _ => return None,
        };
        let year = self.number(4).filter(|year| *year > 0)?;
        let mut next = || {
            mark.is_none_or(|mark| self.skip(mark))
                .then(|| self.number(2))?
        };
        from_date(year, next()?, next()?)
    }

    fn time(&mut self, excess: Excess) -> Option<i64> {
        let is_joined = self.digits() == 6;
        let hour = self.number(2)?;
        let mut next = || match is_joined || self.skip(':') {
            true => self.number(2).map(Some),
            false => Some(None),
        };
        let (minute, second) = (next()?, next()?);
        let time = from_time(
            hour,
            minute.unwrap_or(0),
            second.unwrap_or(0) * MICROS_PER_SECOND,
        )?;
        if second.is_none() || !self.skip('.') {
            return Some(time);
        }
        let digits = self.digits().min(6) as u32;
        let micros = self.number(6).unwrap_or(0) * 10_i64.pow(6 - digits);
        let (more, rest) = self.0.split_at(self.digits());
        self.0 = rest;
        match excess {
            Excess::Refused if more.bytes().any(|digit| digit != b'0') => None,
            Excess::Rounded if more >= "5" => Some(time + micros + 1),
            _ => Some(time + micros),
        }
    }

    /// Applies the AM or PM that may end a time of day.
    fn half_of_day(&self, time: i64) -> Option<i64> {
        const HALF: i64 = MICROS_PER_DAY / 2;
        let is_of_twelve = (HALF / 12..HALF + HALF / 12).contains(&time);
        match self.0.trim_start() {
            "" if time < MICROS_PER_DAY => Some(time),
            "AM" | "am" if is_of_twelve => Some(time % HALF),
            "PM" | "pm" if is_of_twelve => Some(time % HALF + HALF),
            _ => None,
        }
    }
}
