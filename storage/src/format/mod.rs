//! The bytes of each kind of file. Nothing here does I/O.
//!
//! A commit holds the catalog and the snapshots that it changed. A snapshot lists segments and
//! loose blocks; a segment lists blocks; a block is a Parquet file, with a mask beside it.
//!
//! Metadata is MessagePack by field position: add fields at the end, with `#[serde(default)]`.

pub(crate) mod block;
pub(crate) mod bounds;
pub(crate) mod checksums;
pub(crate) mod commit;
pub(crate) mod counter;
mod encodings;
pub(crate) mod envelope;
pub(crate) mod key_index;
pub(crate) mod mask;
pub(crate) mod migration;
pub(crate) mod paths;
pub(crate) mod prepared;
pub(crate) mod schema;
pub(crate) mod segment;
pub(crate) mod snapshot;

/// Rows in a zone: the unit of pages, fences and cached keys.
pub(crate) const ZONE_ROWS: u32 = 4096;

/// Decodes `bytes` as each kind of metadata, past its checksum. For fuzzing: it must not panic.
pub fn decode_any(bytes: &[u8]) {
    use envelope::Stored;
    fn decode<T: Stored>(bytes: &[u8]) {
        let _ = envelope::decode::<T>("fuzz", bytes);
        let _ = envelope::decode::<T>("fuzz", &envelope::wrap(T::KIND, bytes));
    }
    decode::<commit::Commit>(bytes);
    decode::<commit::Hint>(bytes);
    decode::<prepared::Handover>(bytes);
    decode::<segment::Segment>(bytes);
    let _ = mask::decode(bytes);
    let _ = mask::decode(&mask::frame(bytes));
    if let Some((&rows, index)) = bytes.split_first() {
        let shape = key_index::FingerprintShape::new(u32::from(rows) + 1);
        shape.candidates(index, u64::from(rows) << 56, |_| {});
    }
}
