//! A hash table of slots, behind a Bloom filter that is small enough to stay in the cache.

use super::MISSING;

const KEYS_PER_BLOOM_WORD: usize = 4;

pub(super) struct Hashed {
    /// The high half of a hash, and a slot plus one. Zero is free.
    entries: Vec<u64>,
    bloom: Vec<u64>,
}

impl Hashed {
    /// With room for `keys`. It does not grow.
    pub(super) fn new(keys: usize) -> Self {
        Self {
            entries: vec![0; (keys + keys / 2 + 1).next_power_of_two()],
            bloom: vec![0; (keys / KEYS_PER_BLOOM_WORD).next_power_of_two()],
        }
    }

    pub(super) fn bytes(&self) -> usize {
        (self.entries.len() + self.bloom.len()) * 8
    }

    #[inline]
    fn bloom_bits(&self, hash: u64) -> (usize, u64) {
        let bits = 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63);
        (hash as usize & (self.bloom.len() - 1), bits)
    }

    #[inline]
    pub(super) fn may_contain(&self, hash: u64) -> bool {
        let (word, bits) = self.bloom_bits(hash);
        self.bloom[word] & bits == bits
    }

    /// The slot of a key, or else the free entry where it belongs.
    #[inline]
    fn search(&self, hash: u64, is_key: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mask = self.entries.len() - 1;
        let mut place = hash as usize & mask;
        loop {
            match self.entries[place] {
                0 => return Err(place),
                entry if entry >> 32 == hash >> 32 && is_key(entry as u32 - 1) => {
                    return Ok(entry as u32 - 1);
                }
                _ => place = (place + 1) & mask,
            }
        }
    }

    /// Without asking the Bloom filter.
    #[inline]
    pub(super) fn slot(&self, hash: u64, is_key: impl Fn(u32) -> bool) -> u32 {
        self.search(hash, is_key).unwrap_or(MISSING)
    }

    #[inline]
    pub(super) fn find(&self, hash: u64, is_key: impl Fn(u32) -> bool) -> u32 {
        match self.may_contain(hash) {
            true => self.slot(hash, is_key),
            false => MISSING,
        }
    }

    /// The slot of a key, which is `next` if the key is new.
    #[inline]
    pub(super) fn insert(&mut self, hash: u64, next: u32, is_key: impl Fn(u32) -> bool) -> u32 {
        self.search(hash, is_key).unwrap_or_else(|place| {
            self.entries[place] = hash >> 32 << 32 | u64::from(next + 1);
            let (word, bits) = self.bloom_bits(hash);
            self.bloom[word] |= bits;
            next
        })
    }
}
