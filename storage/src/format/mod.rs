//! The bytes of each kind of file. Nothing here does I/O.
//!
//! A commit holds the catalog's recent changes and the snapshots that it changed. A snapshot lists
//! segments and loose blocks; a segment lists blocks; a block is Parquet, with a mask beside it.

// Metadata is MessagePack by field position: add fields at the end, with `#[serde(default)]`.
// Enum variants are stored by name: keep the old name with `#[serde(rename)]`.

pub(crate) mod block;
pub(crate) mod bounds;
pub(crate) mod catalog;
pub(crate) mod checksums;
pub(crate) mod commit;
pub(crate) mod counter;
mod encodings;
pub(crate) mod envelope;
pub(crate) mod key_index;
mod layered;
pub(crate) mod mask;
pub(crate) mod migration;
pub(crate) mod moves;
pub(crate) mod packed;
pub(crate) mod pages;
pub(crate) mod paths;
pub(crate) mod position;
pub(crate) mod prepared;
pub(crate) mod retention;
pub(crate) mod schema;
pub(crate) mod segment;
pub(crate) mod snapshot;
pub(crate) mod stream;
pub(crate) mod user;

pub use envelope::FORMAT_VERSION;
pub use migration::FORMAT_1_MARKER;

/// Rows in a zone: the unit of pages, sparse indexes and cached keys.
pub(crate) const ZONE_ROWS: u32 = 4096;
