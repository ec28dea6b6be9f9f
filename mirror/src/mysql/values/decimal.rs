//! DECIMAL, as text and in the server's packed form.

use super::put;
use crate::mysql::bytes::{Bytes, Malformed, big_endian};

/// The packed form holds nine digits in four bytes, and fewer in so many.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The digits of `text` at `scale`, if it has no more than that after its point.
#[inline]
pub(super) fn parse(text: &[u8], scale: u8) -> Option<i128> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut digits, mut fraction) = (0i128, None);
    for &byte in unsigned {
        match byte {
            b'0'..=b'9' if digits < i128::MAX / 10 => {
                digits = digits * 10 + i128::from(byte - b'0');
                fraction = fraction.map(|count: u32| count + 1);
            }
            b'.' if fraction.is_none() => fraction = Some(0),
            _ => return None,
        }
    }
    match u32::from(scale).checked_sub(fraction.unwrap_or(0))? {
        0 => {}
        missing => digits = digits.checked_mul(10i128.checked_pow(missing)?)?,
    }
    let sign = if unsigned.len() < text.len() { -1 } else { 1 };
    (!unsigned.is_empty()).then_some(sign * digits)
}

pub(super) fn without_zero_fill(mut text: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = text {
        text = &text[1..];
    }
    text
}

/// Calls `visit` with each group's value and number of digits. Returns whether the sign is minus.
#[inline]
fn unpack(
    bytes: &[u8],
    precision: u8,
    scale: u8,
    mut visit: impl FnMut(u32, usize),
) -> Result<bool, Malformed> {
    let is_negative = bytes.first().ok_or(Malformed)? & 0x80 == 0;
    let (whole, scale) = (precision.checked_sub(scale).ok_or(Malformed)?, scale);
    let full = std::iter::repeat_n(9, usize::from(whole / 9 + scale / 9));
    let groups = [whole % 9].into_iter().chain(full).chain([scale % 9]);
    let (mut rest, mut sign_bit) = (Bytes(bytes), 0x80u64);
    for count in groups.filter(|&count| count > 0).map(usize::from) {
        let width = GROUP_BYTES[count];
        let flipped = if is_negative {
            (1 << (8 * width)) - 1
        } else {
            0
        };
        let sign = std::mem::take(&mut sign_bit) << (8 * (width - 1));
        let value = (big_endian(rest.take(width)?) ^ sign ^ flipped) as u32;
        if value >= 10u32.pow(count as u32) {
            return Err(Malformed);
        }
        visit(value, count);
    }
    Ok(is_negative)
}

/// For a precision of 38 at most.
#[inline]
pub(super) fn digits(bytes: &[u8], precision: u8, scale: u8) -> Result<i128, Malformed> {
    let mut digits = 0i128;
    let is_negative = unpack(bytes, precision, scale, |value, count| {
        digits = digits * i128::from(10u32.pow(count as u32)) + i128::from(value);
    })?;
    Ok(if is_negative { -digits } else { digits })
}

/// As the server prints it.
pub(super) fn write(
    bytes: &[u8],
    precision: u8,
    scale: u8,
    text: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let start = text.len();
    text.push(b'0');
    let is_negative = unpack(bytes, precision, scale, |value, count| {
        put(text, format_args!("{value:0count$}"));
    })?;
    let is_zero = text[start..].iter().all(|&digit| digit == b'0');
    if scale > 0 {
        text.insert(text.len() - usize::from(scale), b'.');
    }
    let end = text.len() - without_zero_fill(&text[start..]).len();
    text.splice(start..end, (is_negative && !is_zero).then_some(b'-'));
    Ok(())
}
