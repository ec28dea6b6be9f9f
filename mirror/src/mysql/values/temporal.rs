//! Dates and times.

use chrono::{DateTime, Datelike, NaiveDate, Timelike};
use upfuse_storage::util::{MICROS_PER_DAY, MICROS_PER_SECOND};

use super::put;
use crate::mysql::bytes::{Bytes, Malformed, big_endian, little_endian};

const DAYS_BEFORE_1970: i64 = 719_163;

/// A date and time as the server has it. Any part may be zero, and any month may have 31 days.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::mysql) struct DateTimeParts {
    year: u64,
    month: u64,
    day: u64,
    time: TimeParts,
}

/// A TIME, which can be negative or longer than a day.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TimeParts {
    is_negative: bool,
    hours: u64,
    minutes: u64,
    seconds: u64,
    micros: u64,
}

/// The copy leaves out the parts at the end that are zero.
#[inline]
fn filled(bytes: &[u8]) -> [u8; 12] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// The microseconds in the zero to three bytes that end a logged time.
#[inline]
fn fraction(value: u64, width: usize) -> Result<u64, Malformed> {
    Ok(value * [0, 10_000, 100, 1].get(width).ok_or(Malformed)?)
}

impl DateTimeParts {
    #[inline]
    pub(super) fn copied(bytes: &[u8]) -> Self {
        let bytes = filled(bytes);
        Self {
            year: little_endian(&bytes[..2]),
            month: bytes[2].into(),
            day: bytes[3].into(),
            time: TimeParts::of_day(&bytes[4..11]),
        }
    }

    #[inline]
    pub(super) fn logged_date(bits: u64) -> Self {
        Self {
            year: bits >> 9,
            month: bits >> 5 & 15,
            day: bits & 31,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn logged(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut rest = Bytes(bytes);
        let whole = big_endian(rest.take(5)?) & ((1 << 39) - 1);
        let micros = fraction(big_endian(rest.0), rest.0.len())?;
        Ok(Self::packed(whole << 24 | micros))
    }

    /// The server's own form in memory, which JSON holds too.
    #[inline]
    pub(super) fn packed(bits: u64) -> Self {
        let months = bits >> 46;
        Self {
            year: months / 13,
            month: months % 13,
            day: bits >> 41 & 31,
            time: TimeParts::packed((bits & ((1 << 41) - 1)) as i64),
        }
    }

    pub(super) fn at(micros: i64) -> Option<Self> {
        let utc = DateTime::from_timestamp_micros(micros)?;
        Some(Self {
            year: utc.year() as u64,
            month: utc.month().into(),
            day: utc.day().into(),
            time: TimeParts {
                is_negative: false,
                hours: utc.hour().into(),
                minutes: utc.minute().into(),
                seconds: utc.second().into(),
                micros: utc.timestamp_subsec_micros().into(),
            },
        })
    }

    /// `YYYY-MM-DD`, and perhaps ` hh:mm:ss` with a fraction of `digits` digits at most.
    pub fn parse(text: &str, digits: u8) -> Option<Self> {
        let (date, time) = text.split_once(' ').unwrap_or((text, "00:00:00"));
        let [year, month, day] = numbers(date, '-').filter(|_| date.len() == 10)?;
        let time =
            TimeParts::parse(time, digits).filter(|time| !time.is_negative && time.hours < 24)?;
        Some(Self {
            year,
            month,
            day,
            time,
        })
    }

    /// Since 1970, if the day is in the calendar.
    #[inline]
    pub(super) fn days(self) -> Option<i64> {
        let year = i32::try_from(self.year).ok();
        let year = year.filter(|year| (1..=9999).contains(year))?;
        let date = NaiveDate::from_ymd_opt(year, self.month as u32, self.day as u32)?;
        Some(i64::from(date.num_days_from_ce()) - DAYS_BEFORE_1970)
    }

    #[inline]
    pub fn micros(self) -> Option<i64> {
        let seconds = (self.time.hours * 60 + self.time.minutes) * 60 + self.time.seconds;
        let of_day = seconds as i64 * MICROS_PER_SECOND + self.time.micros as i64;
        Some(self.days()? * MICROS_PER_DAY + of_day)
    }

    /// With `digits`, the time follows the date.
    pub(super) fn write(self, digits: Option<u8>, text: &mut Vec<u8>) -> Result<(), Malformed> {
        let (year, month, day) = (self.year, self.month, self.day);
        put(text, format_args!("{year:04}-{month:02}-{day:02}"));
        if let Some(digits) = digits {
            text.push(b' ');
            self.time.write(digits, text)?;
        }
        Ok(())
    }
}

/// Microseconds since 1970, or `None` for the zero timestamp.
#[inline]
pub(super) fn logged_timestamp(bytes: &[u8]) -> Result<Option<i64>, Malformed> {
    let mut rest = Bytes(bytes);
    let seconds = big_endian(rest.take(4)?) as i64;
    let micros = seconds * MICROS_PER_SECOND + fraction(big_endian(rest.0), rest.0.len())? as i64;
    Ok((micros != 0).then_some(micros))
}

impl TimeParts {
    #[inline]
    fn of_day(bytes: &[u8]) -> Self {
        Self {
            is_negative: false,
            hours: bytes[0].into(),
            minutes: bytes[1].into(),
            seconds: bytes[2].into(),
            micros: little_endian(&bytes[3..]),
        }
    }

    pub fn copied(bytes: &[u8]) -> Self {
        let bytes = filled(bytes);
        let rest = Self::of_day(&bytes[5..]);
        Self {
            is_negative: bytes[0] != 0,
            hours: little_endian(&bytes[1..5]) * 24 + rest.hours,
            ..rest
        }
    }

    /// All of its bytes are one signed number, with the fraction in the low ones.
    pub fn logged(bytes: &[u8]) -> Result<Self, Malformed> {
        let width = bytes.len().checked_sub(3).filter(|&width| width <= 3);
        let bits = 8 * width.ok_or(Malformed)?;
        let signed = big_endian(bytes) as i64 - (1 << (23 + bits));
        let size = signed.unsigned_abs();
        let micros = fraction(size & ((1 << bits) - 1), bits / 8)?;
        let packed = (size >> bits << 24 | micros) as i64;
        Ok(Self::packed(packed * signed.signum()))
    }

    #[inline]
    pub fn packed(signed: i64) -> Self {
        let bits = signed.unsigned_abs();
        Self {
            is_negative: signed < 0,
            hours: bits >> 36 & 1023,
            minutes: bits >> 30 & 63,
            seconds: bits >> 24 & 63,
            micros: bits & 0xFF_FFFF,
        }
    }

    pub fn parse(text: &str, digits: u8) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let fraction = fraction.trim_end_matches('0');
        let [hours, minutes, seconds] = numbers(whole, ':')?;
        let micros = format!("{fraction:0<6}").parse().ok()?;
        let fits = fraction.len() <= digits.into() && hours < 838 && minutes.max(seconds) < 60;
        fits.then(|| Self {
            is_negative: unsigned != text && hours + minutes + seconds + micros > 0,
            hours,
            minutes,
            seconds,
            micros,
        })
    }

    /// As the server prints it.
    pub fn write(self, digits: u8, text: &mut Vec<u8>) -> Result<(), Malformed> {
        let sign = if self.is_negative { "-" } else { "" };
        let (hours, minutes, seconds) = (self.hours, self.minutes, self.seconds);
        put(
            text,
            format_args!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
        );
        if digits > 0 {
            let unused = 6u32.checked_sub(digits.into()).ok_or(Malformed)?;
            let (fraction, digits) = (self.micros / 10u64.pow(unused), usize::from(digits));
            put(text, format_args!(".{fraction:0digits$}"));
        }
        Ok(())
    }
}

fn numbers(text: &str, separator: char) -> Option<[u64; 3]> {
    let parts = text.split(separator).map(|part| part.parse().ok());
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}
