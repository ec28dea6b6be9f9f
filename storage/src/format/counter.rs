//! How far the values of a table's AUTO_INCREMENT column have come.

use serde::{Deserialize, Serialize};

/// Each process has one *generator* for a table, which never gives a value twice. A write may
/// commit its generated values unless something other than its generator has reached them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counter {
    /// Changes when the counter is set back.
    pub epoch: u64,
    /// The highest value so far.
    pub last: u64,
    /// The generator of the last write that had generated values.
    generator: u64,
    /// Every value above this one came from that generator.
    foreign: u64,
}

/// The values that were generated for one write lie in this range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub generator: u64,
    pub first: u64,
    pub last: u64,
}

impl Counter {
    pub fn starting_after(last: u64, epoch: u64) -> Self {
        Self {
            epoch,
            last,
            generator: 0,
            foreign: last,
        }
    }

    /// The counter after a write whose highest value is `highest`; `None` if the values that it
    /// claims may have been used.
    pub fn after(mut self, claim: Option<Claim>, highest: u64) -> Option<Self> {
        if let Some(claim) = claim {
            if claim.generator != self.generator {
                (self.generator, self.foreign) = (claim.generator, self.last);
            }
            if claim.first <= self.foreign {
                return None;
            }
            self.last = self.last.max(claim.last);
        }
        if highest > self.last {
            (self.last, self.foreign) = (highest, highest);
        }
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(counter: Counter, generator: u64, value: u64) -> Option<Counter> {
        let claim = Claim {
            generator,
            first: value,
            last: value,
        };
        counter.after(Some(claim), value)
    }

    #[test]
    fn values_of_one_generator_commit_in_any_order() {
        let later = write(Counter::default(), 7, 2).unwrap();
        assert_eq!(write(later, 7, 1).unwrap().last, 2);
    }

    #[test]
    fn values_that_another_writer_has_reached_do_not_commit() {
        let generated = write(Counter::default(), 7, 2).unwrap();
        assert_eq!(write(generated, 8, 2), None);
        assert_eq!(write(write(generated, 8, 3).unwrap(), 7, 3), None);
        assert_eq!(write(generated.after(None, 5).unwrap(), 7, 3), None);
    }
}
