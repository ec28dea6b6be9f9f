//! Numbers as people write them: `-1234.5`, `1,234.50`, `1.234,5`, `1 234`, `1.2e3`, `$5`.

use std::fmt::LowerExp;
use std::str::FromStr;

use super::DecimalMark;

/// The most digits that a DECIMAL holds.
pub(super) const MAX_DIGITS: i64 = 38;

/// A finite number, still as digits.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    negative: bool,
    /// The digits before the mark, with any separators between them.
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
    /// Whether it has a mark or an exponent.
    pub is_fractional: bool,
    /// Whether it is more likely a code than an amount: `007`, `+4930123456`, `10.100.200.250`,
    /// `(1)`. So is `$5`, whose sign a column of numbers would lose.
    pub is_code: bool,
    pub currency: Option<char>,
}

/// Whether text is a number under either decimal mark.
pub(in crate::input) fn is_number(text: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma]
        .into_iter()
        .any(|mark| Number::parse(text, mark).is_some())
}

/// The common case, quickly: an optional minus and up to 18 digits.
#[inline]
pub(super) fn plain_integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let mut value = 0i64;
    for byte in digits.bytes() {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if digits.len() < text.len() {
        -value
    } else {
        value
    })
}

/// NaN and the infinities.
pub(super) fn non_finite<F: FromStr>(text: &str) -> Option<F> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    let known = ["nan", "inf", "infinity"]
        .iter()
        .any(|known| word.eq_ignore_ascii_case(known));
    if known { text.parse().ok() } else { None }
}

#[inline]
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Splits off the digits before the mark, which may be in groups of three, or in India's of two.
fn split_whole(text: &str, mark: char) -> Option<(&str, &str, usize)> {
    let (first, mut rest) = split_digits(text);
    let separates = |character: &char| {
        *character != mark
            && matches!(
                character,
                ',' | '.' | ' ' | '\'' | '’' | '\u{a0}' | '\u{202f}' | '\u{2009}'
            )
    };
    let Some(separator) = rest.chars().next().filter(separates) else {
        return Some((first, rest, 1));
    };
    let (mut groups, mut pairs, mut last) = (1, 0, 0);
    while let Some(tail) = rest.strip_prefix(separator) {
        let (group, after) = split_digits(tail);
        if !matches!(group.len(), 2 | 3) {
            return None;
        }
        (groups, pairs, last, rest) = (
            groups + 1,
            pairs + usize::from(group.len() == 2),
            group.len(),
            after,
        );
    }
    let indian = separator == ',' && pairs == groups - 2 && first.len() <= 2;
    let valid = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last == 3
        && (pairs == 0 || indian);
    valid.then(|| (&text[..text.len() - rest.len()], rest, groups))
}

/// Takes a currency sign from either end of `text`, unless one has been `found` already.
#[inline]
fn strip_currency<'a>(text: &'a str, found: &mut Option<char>) -> &'a str {
    let is_sign = |sign: &char| matches!(sign, '$' | '£' | '¥' | '\u{20a0}'..='\u{20c0}');
    if found.is_some() {
        text
    } else if let Some(sign) = text.chars().next().filter(is_sign) {
        *found = Some(sign);
        text[sign.len_utf8()..].trim_start()
    } else if let Some(sign) = text.chars().next_back().filter(is_sign) {
        *found = Some(sign);
        text[..text.len() - sign.len_utf8()].trim_end()
    } else {
        text
    }
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let mark = if mark == DecimalMark::Point { '.' } else { ',' };
        // A currency sign stands outside the minus or inside it: $-5, -$5.
        let mut currency = None;
        let text = strip_currency(text, &mut currency);
        // Ledgers write a negative amount as (12.50) or 12.50-.
        let ledger = text
            .strip_prefix('(')
            .and_then(|inner| inner.strip_suffix(')'))
            .or_else(|| text.strip_suffix('-'));
        let (negative, unsigned) = match ledger.or_else(|| text.strip_prefix(['-', '−'])) {
            Some(unsigned) => (true, unsigned),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let (whole, rest, groups) = split_whole(strip_currency(unsigned, &mut currency), mark)?;
        let (fraction, tail) = rest.strip_prefix(mark).map_or(("", rest), split_digits);
        let exponent: i32 = match tail.strip_prefix(['e', 'E']) {
            Some(exponent) => exponent.parse::<i16>().ok()?.into(),
            None if tail.is_empty() => 0,
            None => return None,
        };
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let is_fractional = !rest.is_empty();
        let is_address = || groups == 4 && whole.split('.').all(|part| part.parse::<u8>().is_ok());
        let is_phone = text.starts_with('+') && whole.len() >= 8;
        let is_code = currency.is_some()
            || whole.len() > 1 && whole.starts_with('0')
            || !is_fractional && (is_phone || is_address() || ledger.is_some() && groups == 1);
        Some(Self {
            negative,
            whole,
            fraction,
            exponent,
            is_fractional,
            is_code,
            currency,
        })
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole
            .bytes()
            .filter(u8::is_ascii_digit)
            .chain(self.fraction.bytes())
    }

    /// The digits from the first to the last that is not zero, and the power of ten of the last.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone, i64) {
        let zeros = self
            .digits()
            .rev()
            .take_while(|&digit| digit == b'0')
            .count();
        let digits = self
            .digits()
            .take(self.digits().count() - zeros)
            .skip_while(|&digit| digit == b'0');
        (
            digits,
            i64::from(self.exponent) - self.fraction.len() as i64 + zeros as i64,
        )
    }

    /// At most how many digits it needs before the mark, and after it.
    #[inline]
    pub fn width(&self) -> (i64, i64) {
        let (whole, exponent) = (
            self.whole.bytes().filter(u8::is_ascii_digit).count() as i64,
            i64::from(self.exponent),
        );
        (
            (whole - i64::from(self.whole == "0") + exponent).max(0),
            (self.fraction.len() as i64 - exponent).max(0),
        )
    }

    /// The value times 10 to the `scale`, if that is a whole number of at most 38 digits.
    pub fn scaled(&self, scale: u8) -> Result<i128, Inexact> {
        let (digits, power) = self.significant();
        let (count, shift) = (digits.clone().count() as i64, power + i64::from(scale));
        if count == 0 {
            return Ok(0);
        }
        if shift < 0 {
            return Err(Inexact::TooPrecise);
        }
        if count + shift > MAX_DIGITS {
            return Err(Inexact::OutOfRange);
        }
        let value = digits.fold(0, |value, digit| value * 10 + i128::from(digit - b'0'))
            * 10i128.pow(shift as u32);
        Ok(if self.negative { -value } else { value })
    }

    /// Whether every float of `F` keeps this number, going by its length alone.
    #[inline]
    pub fn is_short_for<F: Float>(&self) -> bool {
        self.whole.len() + self.fraction.len() <= F::DIGITS && self.exponent.abs() < 20
    }

    /// The nearest float, if printing it gives these digits back. `text` is what was parsed.
    pub fn float<F: Float>(&self, text: &str) -> Result<F, Inexact> {
        // The standard parser would take the separator of 1.234 for a decimal point.
        let direct = if self.whole.contains('.') {
            None
        } else {
            text.parse::<F>().ok()
        };
        let value = direct.or_else(|| {
            let digits: String = self.digits().map(char::from).collect();
            let exponent = i64::from(self.exponent) - self.fraction.len() as i64;
            format!(
                "{}{digits}e{exponent}",
                if self.negative { "-" } else { "" }
            )
            .parse()
            .ok()
        });
        let value = value
            .filter(|value| (*value).into().is_finite())
            .ok_or(Inexact::OutOfRange)?;
        if self.is_short_for::<F>() {
            return Ok(value);
        }
        let (digits, _) = self.significant();
        let prints_back = |printed: &str| {
            Number::parse(printed, DecimalMark::Point)
                .is_some_and(|back| back.significant().0.eq(digits.clone()))
        };
        // Programs print a float with as few digits as will do, or with a fixed number of them.
        let fixed = || {
            format!(
                "{value:.*e}",
                digits.clone().count().saturating_sub(1).min(800)
            )
        };
        if prints_back(ryu::Buffer::new().format_finite(value)) || prints_back(&fixed()) {
            Ok(value)
        } else {
            Err(Inexact::TooPrecise)
        }
    }
}

/// Why a type cannot hold a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Inexact {
    OutOfRange,
    TooPrecise,
}

pub(super) trait Float: Copy + FromStr + LowerExp + Into<f64> + ryu::Float {
    /// Any number with this many digits survives.
    const DIGITS: usize;
}

impl Float for f32 {
    const DIGITS: usize = f32::DIGITS as usize;
}

impl Float for f64 {
    const DIGITS: usize = f64::DIGITS as usize;
}
