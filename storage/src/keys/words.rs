//! Values as unsigned words that sort as the values do.

const SIGN: u64 = 1 << 63;

#[inline]
pub(super) fn signed_word(value: i64) -> u64 {
    value as u64 ^ SIGN
}

/// Orders floats by value, with one zero, and one NaN above infinity.
#[inline]
pub(super) fn float_word(value: f64) -> u64 {
    if value.is_nan() {
        return u64::MAX;
    }
    let bits = (value + 0.0).to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

pub(super) fn word_float(word: u64) -> f64 {
    f64::from_bits(if word & SIGN == 0 { !word } else { word ^ SIGN })
}

/// The first four bytes of a value, which its view holds and which spare most reads of the rest.
#[inline]
pub(super) fn view_prefix(view: u128) -> u32 {
    ((view >> 32) as u32).swap_bytes()
}
