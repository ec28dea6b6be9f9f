//! How the ranges of blocks along the cluster key overlap.

use crate::format::bounds::{ClusterBounds, ClusterValue};

/// Ranges as ranks among all of their ends, so that the rest is arithmetic.
///
/// Ranges that only touch do not overlap: sorting their blocks together would not separate them.
pub(crate) struct Overlap {
    /// Half-open, over slots in which `2 * rank` is an end and `2 * rank + 1` the gap after it.
    spans: Vec<(usize, usize)>,
    /// How many ranges cover each slot, not counting those of a single value.
    depths: Vec<u32>,
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl Overlap {
    pub fn new(ranges: &[&ClusterBounds]) -> Self {
        let mut values: Vec<&ClusterValue> = ranges
            .iter()
            .flat_map(|range| [&range.first, &range.last])
            .collect();
        values.sort_unstable();
        values.dedup();
        let slot = |value: &ClusterValue| 2 * values.partition_point(|other| *other < value);
        let span = |range: &&ClusterBounds| match (slot(&range.first), slot(&range.last)) {
            (first, last) if first < last => (first + 1, last),
            (first, _) => (first, first),
        };
        let spans: Vec<_> = ranges.iter().map(span).collect();
        let mut steps = vec![0i64; 2 * values.len() + 1];
        for &(start, end) in &spans {
            steps[start] += 1;
            steps[end] -= 1;
        }
        let depths = steps.iter().scan(0, |depth, step| {
            *depth += step;
            Some(*depth as u32)
        });
        let (mut starts, mut ends): (Vec<_>, Vec<_>) = spans.iter().copied().unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        Self {
            depths: depths.collect(),
            spans,
            starts,
            ends,
        }
    }

    /// The ranges that cover the value which most ranges cover.
    pub fn deepest(&self) -> Vec<usize> {
        let slot = (0..self.depths.len())
            .max_by_key(|&slot| self.depths[slot])
            .unwrap_or(0);
        let covers = |&range: &usize| (self.spans[range].0..self.spans[range].1).contains(&slot);
        (0..self.spans.len()).filter(covers).collect()
    }

    /// How many other ranges overlap this one.
    pub fn overlapping(&self, range: usize) -> usize {
        let (start, end) = self.spans[range];
        if start == end {
            return self.depths[start] as usize;
        }
        let begun = self.starts.partition_point(|&other| other < end);
        begun - self.ends.partition_point(|&other| other <= start) - 1
    }

    /// The most ranges, itself included, that cover any one value of this range.
    pub fn depth(&self, range: usize) -> u32 {
        let (start, end) = self.spans[range];
        let deepest = self.depths[start..end].iter().max();
        deepest.copied().unwrap_or(self.depths[start] + 1)
    }
}
