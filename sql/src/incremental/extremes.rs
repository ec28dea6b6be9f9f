//! The least values of a group, so that the next one is at hand when the least leaves.

use std::sync::Arc;

use super::state::{Reader, put};
use crate::error::Result;

/// A group is read again only after this many of its best values have left, and no better came.
const KEPT: usize = 32;

/// Values are bytes in their order. For `max` that order is reversed.
#[derive(Clone, Debug, Default)]
pub(super) struct Extremes {
    /// Ascending, with their counts. Every value of the group up to the last one is here.
    least: Vec<(Arc<[u8]>, i64)>,
    /// Whether the group has further values.
    is_cut: bool,
}

impl Extremes {
    /// Gives the number of bytes by which it has grown.
    #[inline]
    pub(super) fn add(&mut self, value: &[u8], weight: i64) -> isize {
        match self.is_cut && self.least.last().is_none_or(|(last, _)| value > &**last) {
            true => 0,
            false => self.count(value, weight),
        }
    }

    fn count(&mut self, value: &[u8], weight: i64) -> isize {
        let mut grown = 0;
        let at = self.least.binary_search_by(|(kept, _)| (**kept).cmp(value));
        let at = at.unwrap_or_else(|at| {
            self.least.insert(at, (value.into(), 0));
            grown = size(value);
            at
        });
        self.least[at].1 += weight;
        if self.least[at].1 == 0 {
            grown -= size(&self.least.remove(at).0);
        } else if self.least.len() > KEPT {
            grown -= size(&self.least.remove(KEPT).0);
            self.is_cut = true;
        }
        grown
    }

    /// For two parts of a group from which nothing has left.
    pub(super) fn merge(&mut self, other: &Self) -> isize {
        let grown = (other.least.iter()).map(|(value, count)| self.add(value, *count));
        let grown = grown.sum();
        self.is_cut |= other.is_cut;
        grown
    }

    /// Notes how many `values` the group has in all.
    pub(super) fn settle(&mut self, values: i64) {
        self.is_cut = self.least.iter().map(|(_, count)| count).sum::<i64>() < values;
    }

    /// `None` if the group has no values, or if all that were kept have left.
    pub(super) fn first(&self) -> Option<&[u8]> {
        self.least.first().map(|(value, _)| &**value)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        (self.least.iter().map(|(value, _)| size(value) as usize)).sum()
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend([self.is_cut.into(), self.least.len() as u8]);
        for (value, count) in &self.least {
            put(bytes, *count);
            put(bytes, value.len() as i64);
            bytes.extend_from_slice(value);
        }
    }

    pub(super) fn read(reader: &mut Reader) -> Result<Self> {
        let [is_cut, kept] = reader.array()?;
        let entry = |_| {
            let (count, length) = (reader.number()?, reader.number()?);
            Ok((reader.bytes(length as usize)?.into(), count))
        };
        Ok(Self {
            least: (0..kept).map(entry).collect::<Result<_>>()?,
            is_cut: is_cut != 0,
        })
    }
}

/// With its entry and its allocation.
fn size(value: &[u8]) -> isize {
    value.len() as isize + 64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_is_the_least_or_is_known_to_be_lost() {
        for seed in upfuse_storage::testing::seeds(0..4) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut extremes, mut values, mut losses) = (Extremes::default(), Vec::new(), 0);
            for step in 0..4000 {
                if values.is_empty() || random.u8(..10) < [9, 1][step / 400 % 2] {
                    values.push(random.u8(..));
                    extremes.add(&values[values.len() - 1..], 1);
                } else {
                    values.sort_unstable();
                    let gone = values.remove(random.usize(..values.len().min(40)));
                    extremes.add(&[gone], -1);
                }
                extremes.settle(values.len() as i64);
                if extremes.first().is_none() && !values.is_empty() {
                    (extremes, losses) = (Extremes::default(), losses + 1);
                    values
                        .iter()
                        .for_each(|value| _ = extremes.add(&[*value], 1));
                }
                assert_eq!(extremes.first().map(|it| &it[0]), values.iter().min());
            }
            assert!((1..100).contains(&losses), "seed {seed}: {losses}");
        }
    }
}
