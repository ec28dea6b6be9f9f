//! Seams for tests and fuzzing, behind the feature `testing`.

use std::ops::Range;

pub use crate::clock::Clock;
use crate::format::{commit, envelope, key_index, mask, prepared, segment};
pub use crate::store::{Backend, Listed};

const SEED_VARIABLE: &str = "UPFUSE_TEST_SEED";

/// The seeds that a random test runs: `default`, unless `UPFUSE_TEST_SEED` holds one seed or a
/// range `A..B`.
///
/// # Panics
/// If the variable holds anything else.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(SEED_VARIABLE) else {
        return default;
    };
    let number = |digits: &str| -> u64 {
        let parsed = digits.parse();
        parsed.unwrap_or_else(|_| panic!("{SEED_VARIABLE} is a number or A..B, not {text:?}"))
    };
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Decodes `bytes` as each kind of metadata, past its checksum. For fuzzing: it must not panic.
pub fn decode_any(bytes: &[u8]) {
    use envelope::Stored;
    fn decode<T: Stored>(bytes: &[u8]) {
        let _ = envelope::decode::<T>("fuzz", bytes);
        let _ = envelope::decode::<T>("fuzz", &envelope::wrap(T::KIND, bytes));
    }
    decode::<commit::Commit>(bytes);
    decode::<commit::Hint>(bytes);
    decode::<prepared::PreparedRecord>(bytes);
    decode::<segment::Segment>(bytes);
    let _ = mask::decode(bytes);
    let _ = mask::decode(&mask::frame(bytes));
    if let Some((&rows, index)) = bytes.split_first() {
        let shape = key_index::FingerprintShape::new(u32::from(rows) + 1);
        shape.candidates(index, u64::from(rows) << 56, |_| {});
    }
}
