//! A sum of floats without rounding, so that a value which leaves takes just itself away.

use super::state::{Reader, put};
use crate::error::Result;

const DIGIT_BITS: usize = 32;
const FRACTION_BITS: usize = 52;

/// An integer count of the least positive DOUBLE, of which every finite one is a multiple.
#[derive(Clone, Debug, Default)]
pub(super) struct FloatSum {
    /// In base 2³², least first. Each has room to put off its carry.
    digits: Vec<i128>,
    /// How many digits below those are 0.
    skipped: usize,
    /// How many values are +∞, -∞ and NaN.
    special: [i64; 3],
}

impl FloatSum {
    #[inline]
    pub(super) fn add(&mut self, value: f64, weight: i64) {
        if !value.is_finite() {
            let kind = if value.is_nan() {
                2
            } else {
                usize::from(value < 0.0)
            };
            self.special[kind] += weight;
        } else if value != 0.0 {
            let bits = value.abs().to_bits();
            let shift = ((bits >> FRACTION_BITS) as usize).saturating_sub(1);
            let mantissa = (bits - ((shift as u64) << FRACTION_BITS)) as i64;
            let signed = i128::from(if value < 0.0 { -mantissa } else { mantissa });
            let amount = (signed << (shift % DIGIT_BITS)) * i128::from(weight);
            *self.digit(shift / DIGIT_BITS) += amount;
        }
    }

    #[inline]
    fn digit(&mut self, place: usize) -> &mut i128 {
        if self.digits.is_empty() {
            self.skipped = place;
        } else if place < self.skipped {
            (self.digits).splice(..0, std::iter::repeat_n(0, self.skipped - place));
            self.skipped = place;
        }
        if place - self.skipped >= self.digits.len() {
            self.digits.resize(place - self.skipped + 1, 0);
        }
        &mut self.digits[place - self.skipped]
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (place, amount) in (other.skipped..).zip(&other.digits) {
            *self.digit(place) += amount;
        }
        (0..3).for_each(|kind| self.special[kind] += other.special[kind]);
    }

    /// Whether it is negative, and the digits of its magnitude: how many are skipped, and the rest.
    /// Equal sums give the same, so values that have left leave no trace.
    fn carried(&self) -> (bool, usize, Vec<u32>) {
        let with_sign = |sign: i128| {
            let (mut digits, mut carry, mut given) = (Vec::new(), 0, self.digits.iter());
            while given.len() > 0 || !(-1..=0).contains(&carry) {
                carry += sign * given.next().unwrap_or(&0);
                digits.push(carry as u32);
                carry >>= DIGIT_BITS;
            }
            (carry == 0).then_some(digits)
        };
        let positive = with_sign(1);
        let is_negative = positive.is_none();
        let mut digits = positive.or_else(|| with_sign(-1)).unwrap_or_default();
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        let Some(zeros) = digits.iter().position(|digit| *digit != 0) else {
            return (false, 0, digits);
        };
        (is_negative, self.skipped + zeros, digits.split_off(zeros))
    }

    /// The nearest DOUBLE.
    pub(super) fn value(&self) -> f64 {
        match self.special {
            [0, 0, 0] => {}
            [_, 0, 0] => return f64::INFINITY,
            [0, _, 0] => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let (is_negative, skipped, digits) = self.carried();
        let (low, high) = digits.split_at(digits.len().saturating_sub(3));
        let top = (high.iter().rev()).fold(0, |top, digit| top << DIGIT_BITS | u128::from(*digit));
        // The last bit stands for the lower digits, which only decide a tie.
        let mut value = (top | u128::from(!low.is_empty())) as f64;
        // Scaling rounds nothing: a result below the normal range has fewer than 53 bits.
        let mut exponent = ((skipped + low.len()) * DIGIT_BITS) as i64 - 1074;
        while exponent != 0 {
            let step = exponent.clamp(-1000, 1000);
            value *= f64::from_bits(((1023 + step) as u64) << FRACTION_BITS);
            exponent -= step;
        }
        if is_negative { -value } else { value }
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        let (is_negative, skipped, digits) = self.carried();
        self.special.iter().for_each(|count| put(bytes, *count));
        bytes.extend([is_negative.into(), skipped as u8, digits.len() as u8]);
        bytes.extend(digits.iter().flat_map(|digit| digit.to_le_bytes()));
    }

    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let special = [reader.number()?, reader.number()?, reader.number()?];
        let [is_negative, skipped, count] = reader.array()?;
        let sign = if is_negative == 0 { 1 } else { -1 };
        let digit = |_| Ok(sign * i128::from(u32::from_le_bytes(reader.array()?)));
        Ok(Self {
            digits: (0..count).map(digit).collect::<Result<_>>()?,
            skipped: skipped.into(),
            special,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(values: &[f64]) -> FloatSum {
        let mut sum = FloatSum::default();
        values.iter().for_each(|value| sum.add(*value, 1));
        sum
    }

    #[test]
    fn two_values_round_as_the_processor_does_whatever_came_and_went() {
        for seed in upfuse_storage::testing::seeds(0..1) {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..5000 {
                let [a, other] =
                    [(); 2].map(|()| f64::from_bits(random.u64(..) >> random.u8(..13)));
                let near = f64::from_bits(a.to_bits() ^ random.u64(..) >> random.u8(5..64));
                let b = if random.bool() { near } else { -near };
                let mut total = sum(&[a, other]);
                total.merge(&sum(&[b, other]));
                total.add(other, -2);
                let mut bytes = Vec::new();
                total.write(&mut bytes);
                let found = FloatSum::read(&mut Reader(&bytes)).unwrap().value();
                assert!(
                    found == a + b || found.is_nan() && (a + b).is_nan(),
                    "{a:e} + {b:e}"
                );
            }
        }
    }

    #[test]
    fn a_sum_comes_back_from_beyond_the_largest_double() {
        let mut total = sum(&[f64::MAX, f64::MAX, 0.1]);
        assert_eq!(total.value(), f64::INFINITY);
        total.add(f64::MAX, -2);
        assert_eq!(total.value(), 0.1);
    }
}
