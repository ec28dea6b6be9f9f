//! What the values of a column show of its type and notation.
//!
//! Each chunk gives an [`Evidence`] per column, in parallel; they are merged in file order.

use std::collections::HashMap;

use upfuse_storage::ColumnType;

use super::cells::{Kind, Values};
use super::datetime::{DateTime, TimeOfDay};
use super::number::{MAX_DIGITS, Number, is_number, non_finite, plain_integer};
use super::{DecimalMark, boolean_word};
use crate::input::{InputOptions, excerpt};

/// The types that a column may still have, as bits.
pub(super) const BOOLEAN: u8 = 1;
pub(super) const NUMBER: u8 = 2;
pub(super) const DATETIME: u8 = 4;
pub(super) const TIME: u8 = 8;
pub(super) const ALL_TYPES: u8 = 15;

/// The first value that showed something, for messages.
#[derive(Clone, Debug)]
pub(in crate::input) struct Example {
    pub file: usize,
    pub chunk: usize,
    pub row: usize,
    pub(super) text: String,
}

#[derive(Clone, Copy)]
pub(super) enum Clue {
    OnlyPoint,
    OnlyComma,
    /// `1.234`
    EitherWithPoint,
    /// `1,234`
    EitherWithComma,
    OnlyDayFirst,
    OnlyMonthFirst,
    EitherOrder,
    LacksCentury,
    /// Text among values of some other type, such as a total or a row of units.
    Stray,
}

/// What the numbers of a column need, read with one decimal mark.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NumberShape {
    whole_digits: i64,
    scale: i64,
    fractional: bool,
    non_finite: bool,
    negative: bool,
    beyond_signed: bool,
    beyond_unsigned: bool,
    beyond_double: bool,
}

/// What the values of a column have shown so far.
#[derive(Clone, Debug, Default)]
pub(in crate::input) struct Evidence {
    pub(super) ruled_out: u8,
    has_text: bool,
    /// Some cell holds more than a word for NULL.
    pub(super) has_value: bool,
    /// The first currency sign.
    pub(super) currency: Option<char>,
    /// Some value speaks for a type. `NO` and `inf` do not: alone, they are a country and a word.
    pub(super) has_proof: bool,
    pub(super) has_nested: bool,
    pub(super) has_time: bool,
    /// By decimal mark.
    pub(super) shapes: [NumberShape; 2],
    examples: [Option<Example>; 9],
}

/// The pass over one file.
pub(in crate::input) struct Inference<'a> {
    pub file: usize,
    /// The types that are already known, by column key.
    pub wanted: &'a HashMap<String, ColumnType>,
    pub options: &'a InputOptions,
}

impl Inference<'_> {
    pub fn column(&self, key: &str, chunk: usize, values: Values<'_>) -> Evidence {
        let known = self.wanted.get(key).map(notation_of);
        let mut evidence = Evidence {
            has_text: values.cells.iter().any(|cell| cell.len() > 0),
            ..Evidence::default()
        };
        evidence.has_nested = values.cells.iter().any(|cell| cell.kind == Kind::Nested);
        for (row, &cell) in values.cells.iter().enumerate() {
            // With a known type only the notation is open; bad values are named when they are
            // converted.
            let open = known.unwrap_or(ALL_TYPES & !evidence.ruled_out);
            if open == 0 {
                break;
            }
            let Some(text) = values.value(cell) else {
                continue;
            };
            evidence.has_value = true;
            let allowed = match cell.kind {
                Kind::Number => NUMBER,
                Kind::Boolean => BOOLEAN,
                // JSON has no NaN, so writers put it in quotes.
                Kind::Text if known.is_none() && non_finite::<f64>(text).is_none() => {
                    DATETIME | TIME
                }
                _ => ALL_TYPES,
            };
            let (fits, mut clues) = evidence.observe(text, cell.kind, open & allowed, self.options);
            if fits == 0
                && known.is_none()
                && (evidence.currency.is_some() || !is_number(text))
                && (open != ALL_TYPES || numbers_follow(values, row))
            {
                clues[0] = Some(Clue::Stray);
            }
            evidence.ruled_out |= ALL_TYPES & !fits;
            for clue in clues.into_iter().flatten() {
                evidence.examples[clue as usize].get_or_insert_with(|| Example {
                    file: self.file,
                    chunk,
                    row,
                    text: excerpt(text),
                });
            }
        }
        evidence
    }
}

fn numbers_follow(values: Values<'_>, row: usize) -> bool {
    let mut next = values.cells[row + 1..]
        .iter()
        .take(8)
        .filter_map(|&cell| values.value(cell))
        .peekable();
    next.peek().is_some() && next.all(is_number)
}

/// Which kind of notation a type has, if any.
pub(super) fn notation_of(column_type: &ColumnType) -> u8 {
    match column_type {
        ColumnType::Date | ColumnType::Timestamp => DATETIME,
        other if other.to_arrow().is_numeric() => NUMBER,
        _ => 0,
    }
}

impl NumberShape {
    fn add(&mut self, number: &Number<'_>, text: &str) {
        let (whole_digits, scale) = number.width();
        self.whole_digits = self.whole_digits.max(whole_digits);
        self.scale = self.scale.max(scale);
        self.fractional |= number.is_fractional;
        self.negative |= !text.starts_with(|first: char| first.is_ascii_digit() || first == '+');
        if !number.is_short_for::<f64>() {
            self.beyond_double = self.beyond_double || number.float::<f64>(text).is_err();
            if !self.fractional {
                let value = number.scaled(0).unwrap_or(i128::MAX);
                self.beyond_signed |= i64::try_from(value).is_err();
                self.beyond_unsigned |= u64::try_from(value).is_err();
            }
        }
    }

    fn merge(&mut self, other: Self) {
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.fractional |= other.fractional;
        self.non_finite |= other.non_finite;
        self.negative |= other.negative;
        self.beyond_signed |= other.beyond_signed;
        self.beyond_unsigned |= other.beyond_unsigned;
        self.beyond_double |= other.beyond_double;
    }

    /// The plainest type that keeps every digit.
    pub(super) fn column_type(&self) -> ColumnType {
        let whole = !self.fractional && !self.non_finite;
        if whole && !self.beyond_signed {
            ColumnType::Int64
        } else if whole && !self.negative && !self.beyond_unsigned {
            ColumnType::UInt64
        } else if !whole && !self.beyond_double {
            ColumnType::Float64
        } else if !self.non_finite && self.whole_digits + self.scale <= MAX_DIGITS {
            ColumnType::Decimal {
                precision: MAX_DIGITS as u8,
                scale: self.scale as u8,
            }
        } else {
            ColumnType::String
        }
    }
}

impl Evidence {
    /// Whether any cell is not empty.
    pub fn has_text(&self) -> bool {
        self.has_text
    }

    pub(super) fn example(&self, clue: Clue) -> Option<&Example> {
        self.examples[clue as usize].as_ref()
    }

    /// Returns which of the `open` types the value has (at most one), and what it shows of the
    /// notation.
    #[inline]
    fn observe(
        &mut self,
        text: &str,
        kind: Kind,
        open: u8,
        options: &InputOptions,
    ) -> (u8, [Option<Clue>; 2]) {
        if open & NUMBER != 0
            && let Some((fits, clue)) = self.observe_number(text, kind)
        {
            return (fits, [clue, None]);
        }
        let exact = |time: &TimeOfDay| !time.has_nanoseconds || options.drop_nanoseconds;
        if open & DATETIME != 0
            && let Some(datetime) = DateTime::parse(text, options.base_year)
        {
            self.has_proof = true;
            self.has_time |= datetime.time.is_some();
            let order = match (datetime.day_first, datetime.month_first) {
                (Some(_), None) => Some(Clue::OnlyDayFirst),
                (None, Some(_)) => Some(Clue::OnlyMonthFirst),
                (first, second) => (first != second).then_some(Clue::EitherOrder),
            };
            let fits = if datetime.time.as_ref().is_none_or(exact) {
                DATETIME
            } else {
                0
            };
            return (
                fits,
                [order, datetime.lacks_century.then_some(Clue::LacksCentury)],
            );
        }
        // 10:30 may as well be a score or a ratio.
        let fits = if open & TIME != 0
            && TimeOfDay::parse(text).is_some_and(|time| time.has_seconds && exact(&time))
        {
            TIME
        } else if open & BOOLEAN != 0 && boolean_word(text).is_some() {
            BOOLEAN
        } else {
            0
        };
        self.has_proof |= text != "NO";
        (fits, [None, None])
    }

    #[inline]
    fn observe_number(&mut self, text: &str, kind: Kind) -> Option<(u8, Option<Clue>)> {
        if text.len() <= 15
            && let Some(value) = plain_integer(text)
        {
            let digits = text.len() - usize::from(text.starts_with('-'));
            self.has_proof = true;
            for shape in &mut self.shapes {
                shape.whole_digits = shape.whole_digits.max(digits as i64);
                shape.negative |= value < 0;
            }
            let has_leading_zero = digits > 1 && text.as_bytes()[text.len() - digits] == b'0';
            return Some((if has_leading_zero { 0 } else { NUMBER }, None));
        }
        let point = Number::parse(text, DecimalMark::Point);
        let is_marked =
            kind != Kind::Number && text.bytes().any(|byte| byte == b'.' || byte == b',');
        let comma = if is_marked {
            Number::parse(text, DecimalMark::Comma)
        } else {
            point
        };
        let clue = match (&point, &comma) {
            (None, None) => {
                non_finite::<f64>(text)?;
                self.shapes
                    .iter_mut()
                    .for_each(|shape| shape.non_finite = true);
                return Some((NUMBER, None));
            }
            _ if !is_marked => None,
            (Some(_), None) => Some(Clue::OnlyPoint),
            (None, Some(_)) => Some(Clue::OnlyComma),
            _ if text.contains('.') => Some(Clue::EitherWithPoint),
            _ => Some(Clue::EitherWithComma),
        };
        self.has_proof = true;
        let mut fits = NUMBER;
        for (shape, number) in self.shapes.iter_mut().zip([point, comma]) {
            let Some(number) = number else { continue };
            shape.add(&number, text);
            self.currency = self.currency.or(number.currency);
            fits = if number.is_code { 0 } else { fits };
        }
        Some((fits, clue))
    }

    /// Adds the evidence of later values.
    pub fn merge(&mut self, later: Self) {
        self.ruled_out |= later.ruled_out;
        self.has_text |= later.has_text;
        self.has_value |= later.has_value;
        self.currency = self.currency.or(later.currency);
        self.has_proof |= later.has_proof;
        self.has_nested |= later.has_nested;
        self.has_time |= later.has_time;
        self.shapes
            .iter_mut()
            .zip(later.shapes)
            .for_each(|(shape, later)| shape.merge(later));
        for (example, later) in self.examples.iter_mut().zip(later.examples) {
            *example = example.take().or(later);
        }
    }
}
