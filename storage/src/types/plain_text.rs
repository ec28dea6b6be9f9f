//! Quick ways from text to values, for the spellings that nearly all loads have.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, StringViewArray};

/// `None` unless every value is digits with perhaps a minus and a point, and has no more places
/// than `scale`. The precision is not checked.
pub(super) fn decimals(text: &StringViewArray, precision: u8, scale: i8) -> Option<ArrayRef> {
    let places = u32::try_from(scale).ok()?;
    let scaled = |value: Option<&str>| value.map_or(Some(0), |value| decimal(value, places));
    let values = text.iter().map(scaled).collect::<Option<Vec<_>>>()?;
    let decimals = Decimal128Array::new(values.into(), text.nulls().cloned());
    Some(Arc::new(
        decimals.with_precision_and_scale(precision, scale).ok()?,
    ))
}

fn decimal(text: &str, scale: u32) -> Option<i128> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (mut number, mut point) = (0_u64, None);
    for (position, byte) in digits.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => number = number.checked_mul(10)?.checked_add((byte - b'0').into())?,
            b'.' if point.is_none() => point = Some(position),
            _ => return None,
        }
    }
    if digits.len() == usize::from(point.is_some()) {
        return None;
    }
    let places = point.map_or(0, |point| digits.len() - point - 1);
    let factor = 10_i128.checked_pow(scale.checked_sub(u32::try_from(places).ok()?)?)?;
    let sign = if digits.len() < text.len() { -1 } else { 1 };
    factor.checked_mul(sign * i128::from(number))
}

/// Whether no value has more than `bytes` bytes. A view starts with its value's length.
pub(super) fn are_short(text: &StringViewArray, bytes: u32) -> bool {
    text.views().iter().all(|&view| view as u32 <= bytes)
}

#[cfg(test)]
mod tests {
    use arrow::compute::cast;
    use arrow::datatypes::DataType;

    use super::*;
    use crate::testing::seeds;

    #[test]
    fn a_plain_decimal_is_what_arrow_reads_at_any_scale() {
        let mut random = fastrand::Rng::with_seed(seeds(0..1).start);
        let mut plain = 0;
        for _ in 0..5000 {
            let letters = (0..random.usize(..8))
                .map(|_| random.choice("00123456789..-e".chars().collect::<Vec<_>>()));
            let text = StringViewArray::from(vec![letters.collect::<Option<String>>(), None]);
            if let Some(quick) = decimals(&text, 20, 3) {
                let wide = |array: &dyn Array| cast(array, &DataType::Decimal128(38, 10)).unwrap();
                assert_eq!(&wide(&quick), &wide(&text), "{text:?}");
                plain += 1;
            }
        }
        assert!(plain > 1000);
        assert_eq!(decimal("18446744073709551616", 0), None);
    }
}
