//! Seams for tests and fuzzing, behind the feature `testing`.

use std::ops::Range;
use std::path::Path;

pub use crate::clock::Clock;
use crate::format::paths::TableFile;
use crate::format::{
    catalog, commit, envelope, key_index, mask, packed, prepared, segment, snapshot,
};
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

/// The snapshots that the commit or base file at `path` holds, decompressed; nothing for any other
/// file. A snapshot whose base is gone cannot be read by anyone, and is left out.
pub fn unpacked_metadata(folder: &Path, path: &Path) -> Vec<u8> {
    fn read<T: envelope::Stored>(path: &Path) -> Option<T> {
        envelope::decode("", &std::fs::read(path).ok()?).ok()
    }
    let base = |path: &Path| read::<packed::BaseFile>(path)?.encoded().ok();
    let Some(commit) = read::<commit::Commit>(path) else {
        return base(path).unwrap_or_default();
    };
    let snapshots = commit.packed.iter().filter_map(|packed| {
        let file = packed.base.file.map(TableFile::Base);
        let base = file.map(|file| base(&folder.join(file.path(packed.table))));
        packed.encoded(&base.unwrap_or(Some(Vec::new()))?).ok()
    });
    snapshots.flatten().collect()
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
    decode::<catalog::Layer>(bytes);
    decode::<packed::BaseFile>(bytes);
    if let Ok(snapshot) = envelope::decode_body::<snapshot::Snapshot>("fuzz", bytes) {
        let _ = snapshot.validate_in(1);
    }
    decode::<prepared::PreparedRecord>(bytes);
    decode::<segment::Segment>(bytes);
    let _ = mask::decode(bytes);
    let _ = mask::decode(&mask::frame(bytes));
    if let Some((&rows, index)) = bytes.split_first() {
        let shape = key_index::FingerprintShape::new(u32::from(rows) + 1);
        shape.search(index, &[u64::from(rows) << 56], |_, _| {});
    }
}
