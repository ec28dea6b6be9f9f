//! Ascending words that lie close together, as a bitmap that also gives each one's position.

/// A wider range would take more than twice the memory of the words.
const MAX_BITS_PER_WORD: u64 = 128;

pub(crate) struct DenseWords {
    first: u64,
    bits: Vec<u64>,
    /// How many bits are set before each item of `bits`.
    before: Vec<u16>,
}

impl DenseWords {
    /// Whether `count` words from `first` to `last` are close enough.
    pub fn suits(first: u64, last: u64, count: usize) -> bool {
        let is_short = count <= usize::from(u16::MAX);
        is_short && last.wrapping_sub(first) < MAX_BITS_PER_WORD * count as u64
    }

    /// `None` unless the words strictly ascend, and suit.
    pub fn new(words: &[u64]) -> Option<Self> {
        let (first, last) = (*words.first()?, *words.last()?);
        if !Self::suits(first, last, words.len()) || !words.is_sorted_by(|a, b| a < b) {
            return None;
        }
        let mut bits = vec![0u64; (last - first) as usize / 64 + 1];
        let mut before = vec![0; bits.len()];
        // From the end, so that each item is left with the position of its first word. The open
        // item stays in a register, since reading back each store would take longer than all else.
        let (mut open, mut held) = (usize::MAX, 0);
        for (position, word) in words.iter().enumerate().rev() {
            let (item, bit) = ((word - first) as usize / 64, (word - first) % 64);
            held = (held & u64::from(item == open).wrapping_neg()) | 1 << bit;
            (open, bits[item], before[item]) = (item, held, position as u16);
        }
        Some(Self {
            first,
            bits,
            before,
        })
    }

    #[inline]
    pub fn position(&self, word: u64) -> Option<u32> {
        let offset = word.wrapping_sub(self.first);
        let item = usize::try_from(offset / 64).ok()?;
        let up_to_word = self.bits.get(item)? << (63 - offset % 64);
        (up_to_word >> 63 == 1).then(|| u32::from(self.before[item]) + up_to_word.count_ones() - 1)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.bits[..]) + size_of_val(&self.before[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_that_of_a_binary_search() {
        for seed in crate::testing::seeds(0..100) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (gap, first) = (
                random.u64(1..128),
                [0, 1 << 63, u64::MAX - 40_000][seed as usize % 3],
            );
            let steps = (0..random.usize(1..300)).map(|_| random.u64(1..=gap));
            let words = steps.scan(first, |word, step| {
                Some(std::mem::replace(word, *word + step))
            });
            let words: Vec<_> = words.collect();
            let dense = DenseWords::new(&words).unwrap();
            for word in
                (0..words[words.len() - 1] - first + 200).map(|it| (first + it).wrapping_sub(100))
            {
                let expected = words.binary_search(&word).ok().map(|it| it as u32);
                assert_eq!(dense.position(word), expected, "seed {seed}");
            }
        }
        assert!(DenseWords::new(&[1, 1000]).is_none() && DenseWords::new(&[1, 3, 2]).is_none());
    }
}
