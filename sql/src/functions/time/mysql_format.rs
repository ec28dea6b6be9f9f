//! Printing and reading times by the letters of MySQL's formats, many of which strftime lacks or
//! gives another meaning.

use std::fmt::{self, Write};

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike};

use super::calendar::{MICROS_PER_SECOND, first_day_of_weeks, from_time, midnight};
use super::text::Reading;
use crate::error::{Result, invalid};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];
const DATE_LETTERS: &str = "abcDdejMmUuVvWwXxYy";
const TIME_LETTERS: &str = "fHhIiklprSsT";

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Plain(char),
    /// What follows a `%`.
    Letter(char),
}

fn pieces(format: &str) -> impl Iterator<Item = Piece> {
    let mut rest = format.chars();
    std::iter::from_fn(move || {
        Some(match rest.next()? {
            '%' => rest.next().map_or(Piece::Plain('%'), Piece::Letter),
            plain => Piece::Plain(plain),
        })
    })
}

fn first_of(letters: &str, format: &str) -> Option<char> {
    pieces(format).find_map(|piece| match piece {
        Piece::Letter(letter) if letters.contains(letter) => Some(letter),
        _ => None,
    })
}

/// `%i`, which only MySQL has, shows that a format is in its letters rather than strftime's.
pub(crate) fn is_mysqls(format: &str) -> bool {
    first_of("i", format).is_some()
}

/// Whether a format has any part of a date, and any part of a time of day.
pub(crate) fn holds(format: &str) -> [bool; 2] {
    [DATE_LETTERS, TIME_LETTERS].map(|letters| first_of(letters, format).is_some())
}

/// Refuses a format that a time of day cannot fill.
pub(super) fn require_no_date(format: &str) -> Result<()> {
    first_of(DATE_LETTERS, format).map_or(Ok(()), |letter| {
        Err(invalid(format!("%{letter} needs a date, not a TIME")))
    })
}

pub(super) fn print(time: &NaiveDateTime, format: &str, text: &mut String) -> fmt::Result {
    pieces(format).try_for_each(|piece| match piece {
        Piece::Plain(plain) => text.write_char(plain),
        Piece::Letter(letter) => print_letter(time, letter, text),
    })
}

fn print_letter(time: &NaiveDateTime, letter: char, text: &mut String) -> fmt::Result {
    let weekday = time.weekday().num_days_from_sunday();
    let sunday = || time.date() - Days::new(weekday.into());
    let (number, width) = match letter {
        'a' => return text.write_str(&WEEKDAYS[weekday as usize][..3]),
        'W' => return text.write_str(WEEKDAYS[weekday as usize]),
        'b' => return text.write_str(&MONTHS[time.month0() as usize][..3]),
        'M' => return text.write_str(MONTHS[time.month0() as usize]),
        'D' => return write!(text, "{}{}", time.day(), suffix(time.day())),
        'p' => return text.write_str(if time.hour12().0 { "PM" } else { "AM" }),
        'r' => return print(time, "%h:%i:%s %p", text),
        'T' => return print(time, "%H:%i:%s", text),
        'Y' => return write!(text, "{:04}", time.year()),
        'X' => return write!(text, "{:04}", sunday().year()),
        'x' => return write!(text, "{:04}", time.iso_week().year()),
        'y' => (time.year().unsigned_abs() % 100, 2),
        'c' => (time.month(), 1),
        'm' => (time.month(), 2),
        'e' => (time.day(), 1),
        'd' => (time.day(), 2),
        'j' => (time.ordinal(), 3),
        'w' => (weekday, 1),
        'k' => (time.hour(), 1),
        'H' => (time.hour(), 2),
        'l' => (time.hour12().1, 1),
        'h' | 'I' => (time.hour12().1, 2),
        'i' => (time.minute(), 2),
        's' | 'S' => (time.second(), 2),
        'f' => (time.nanosecond() / 1000, 6),
        // Week 1 starts on the year's first Sunday. Before it, %U has 0 and %V last year's week.
        'U' => ((time.ordinal0() + 7 - weekday) / 7, 2),
        'V' => (sunday().ordinal0() / 7 + 1, 2),
        // Weeks start on Monday, and week 1 is the first with four days in the year.
        'u' => (
            (time.ordinal() + 10 - time.weekday().number_from_monday()) / 7,
            2,
        ),
        'v' => (time.iso_week().week(), 2),
        other => return text.write_char(other),
    };
    write!(text, "{number:0width$}")
}

fn suffix(day: u32) -> &'static str {
    match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    }
}

/// `None` where MySQL gives NULL or a part of a date, and a warning.
pub(super) fn read(text: &str, format: &str) -> Option<Reading> {
    let mut reader = Reader {
        rest: text,
        ..Reader::default()
    };
    let [has_date, _] = holds(format);
    reader.take(format).and_then(|()| reader.finish(has_date))
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: Option<u32>,
    month: u32,
    day: u32,
    day_of_year: Option<u32>,
    /// Each with the letter that gave it.
    week: Option<(char, u32)>,
    year_of_week: Option<(char, u32)>,
    /// Sunday is 0.
    weekday: Option<u32>,
    hour: u32,
    /// Set if the hour is one of twelve.
    is_afternoon: Option<bool>,
    minute: u32,
    second: u32,
    microsecond: u32,
}

impl Reader<'_> {
    /// The text may end before the format does.
    fn take(&mut self, format: &str) -> Option<()> {
        for piece in pieces(format) {
            self.rest = self.rest.trim_start();
            match piece {
                _ if self.rest.is_empty() => break,
                Piece::Plain(plain) if plain.is_whitespace() => {}
                Piece::Plain(plain) => self.rest = self.rest.strip_prefix(plain)?,
                Piece::Letter(letter) => self.take_letter(letter)?,
            }
        }
        Some(())
    }

    fn take_letter(&mut self, letter: char) -> Option<()> {
        match letter {
            'Y' | 'y' => {
                self.year = Some(match self.digits(if letter == 'Y' { 4 } else { 2 })? {
                    (year, 3..) => year,
                    (year @ ..70, _) => 2000 + year,
                    (year, _) => 1900 + year,
                });
            }
            'c' | 'm' => self.month = self.digits(2)?.0,
            'M' | 'b' => self.month = self.name(&MONTHS)? + 1,
            'd' | 'e' => self.day = self.digits(2)?.0,
            'D' => {
                self.day = self.digits(2)?.0;
                self.rest = self.rest.get(2..)?;
            }
            'j' => self.day_of_year = Some(self.digits(3)?.0),
            'U' | 'u' | 'V' | 'v' => self.week = Some((letter, self.digits(2)?.0)),
            'X' | 'x' => self.year_of_week = Some((letter, self.digits(4)?.0)),
            'W' | 'a' => self.weekday = Some(self.name(&WEEKDAYS)?),
            'w' => self.weekday = Some(self.digits(1).filter(|(day, _)| *day < 7)?.0),
            'H' | 'k' => self.hour = self.digits(2)?.0,
            'h' | 'I' | 'l' => (self.hour, self.is_afternoon) = (self.digits(2)?.0, Some(false)),
            'p' if self.is_afternoon.is_some() => {
                self.is_afternoon = Some(self.rest.get(..2)?.eq_ignore_ascii_case("PM"));
                let is_half = |half: &&str| self.rest[..2].eq_ignore_ascii_case(half);
                ["AM", "PM"].into_iter().find(is_half)?;
                self.rest = &self.rest[2..];
            }
            'i' => self.minute = self.digits(2)?.0,
            's' | 'S' => self.second = self.digits(2)?.0,
            'f' => {
                let (fraction, digits) = self.digits(6)?;
                self.microsecond = fraction * 10_u32.pow(6 - digits as u32);
            }
            'r' => self.take("%h:%i:%s %p")?,
            'T' => self.take("%H:%i:%s")?,
            '#' => self.skip(char::is_ascii_digit),
            '.' => self.skip(char::is_ascii_punctuation),
            '@' => self.skip(char::is_ascii_alphabetic),
            '%' => self.rest = self.rest.strip_prefix('%')?,
            _ => return None,
        }
        Some(())
    }

    fn skip(&mut self, is_skipped: fn(&char) -> bool) {
        self.rest = self.rest.trim_start_matches(|next| is_skipped(&next));
    }

    /// A number, and how many digits it has.
    fn digits(&mut self, most: usize) -> Option<(u32, usize)> {
        let digits = self.rest.bytes().take(most).take_while(u8::is_ascii_digit);
        let (number, rest) = self.rest.split_at(digits.count());
        self.rest = rest;
        Some((number.parse().ok()?, number.len()))
    }

    /// The position of the one name that the next word is, or starts.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let letters = self.rest.bytes().take_while(u8::is_ascii_alphabetic);
        let (word, rest) = self.rest.split_at(letters.count());
        self.rest = rest;
        let starts = |name: &str| {
            name.get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let mut found = (0..).zip(names).filter(|(_, name)| starts(name));
        let (position, _) = found.next()?;
        found.next().is_none().then_some(position)
    }

    /// `%V` goes with `%X`, `%v` with `%x`, and the other two with the calendar's year.
    fn day_in_week(&self, (letter, week): (char, u32), weekday: u32) -> Option<NaiveDate> {
        let year = match (letter, week, self.year_of_week) {
            ('V', 1..=53, Some(('X', year))) | ('v', 1..=53, Some(('x', year))) => year,
            ('U' | 'u', ..=53, None) => self.year?,
            _ => return None,
        };
        let starts_on_monday = i64::from(letter.is_lowercase());
        let first = first_day_of_weeks(year.into(), starts_on_monday);
        let day = (i64::from(weekday) - starts_on_monday).rem_euclid(7);
        let date = NaiveDate::from_epoch_days((first + (i64::from(week) - 1) * 7 + day) as i32);
        date.filter(|date| year > 0 && (1..=9999).contains(&date.year()))
    }

    fn finish(&self, has_date: bool) -> Option<Reading> {
        let year = self.year.filter(|year| *year > 0).map(|year| year as i32);
        let date = match self.day_of_year {
            _ if !has_date => None,
            _ if let Some((week, weekday)) = self.week.zip(self.weekday) => {
                Some(self.day_in_week(week, weekday)?)
            }
            Some(day) => Some(NaiveDate::from_yo_opt(year?, day)?),
            None => Some(NaiveDate::from_ymd_opt(year?, self.month, self.day)?),
        };
        let hour = match (self.is_afternoon, self.hour) {
            (None, hour) => hour,
            (Some(is_afternoon), hour @ 1..=12) => hour % 12 + 12 * u32::from(is_afternoon),
            _ => return None,
        };
        let micros = i64::from(self.second) * MICROS_PER_SECOND + i64::from(self.microsecond);
        self.rest.trim().is_empty().then_some(Reading {
            date: date.map(midnight),
            time: Some(from_time(hour.into(), self.minute.into(), micros)?),
            offset: None,
        })
    }
}
