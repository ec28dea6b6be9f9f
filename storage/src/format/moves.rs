//! Where a table's history has moved rows to other blocks without changing them.
//!
//! This only spares work. A move that is not recorded is found by comparing values.

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::paths::{Id, SnapshotRef};

/// A rewrite is worth a record if it kept this many rows for each one that it changed.
const KEPT_PER_CHANGED: u64 = 16;

/// What one snapshot records of moved rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moves {
    /// The last snapshot before this one that moved many rows.
    pub earlier: Option<SnapshotRef>,
    /// The rows that its own commit moved.
    pub rows: u64,
    /// Those among them that a write moved. A commit that changes no row needs no such list.
    pub rewrites: Vec<Rewritten>,
    /// The size of all blocks that the table has ever been given.
    pub added_bytes: u64,
}

/// A block that a write replaced, to change a few of its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rewritten {
    pub from: Id,
    /// The rows of `from` that were not carried over, as a Roaring bitmap.
    except: ByteBuf,
    /// The blocks that hold all other rows and nothing else, or the one overlay.
    pub to: Vec<Id>,
    /// Whether all rows keep their numbers, and those of `except` have new values.
    pub is_overlay: bool,
}

impl Moves {
    /// Those of the next snapshot, where these belong to the one `at`.
    pub fn next(&self, at: SnapshotRef, few_rows: u64) -> Self {
        Self {
            earlier: (self.rows > few_rows).then_some(at).or(self.earlier),
            added_bytes: self.added_bytes,
            ..Self::default()
        }
    }

    /// Adds the moves of one more write.
    pub fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.rewrites.extend(other.rewrites);
    }

    /// Whether a rewrite that kept and changed so many rows is worth [`Self::record`].
    pub fn is_worth_recording(kept: u64, changed: u64, few_rows: u64) -> bool {
        kept > few_rows && kept >= changed * KEPT_PER_CHANGED
    }

    pub fn record(&mut self, kept: u64, rewritten: Rewritten) {
        self.rows += kept;
        self.rewrites.push(rewritten);
    }
}

impl Rewritten {
    pub fn new(from: Id, except: &RoaringBitmap, to: Vec<Id>, is_overlay: bool) -> Self {
        let mut bytes = Vec::with_capacity(except.serialized_size());
        // Writing to memory cannot fail.
        let _ = except.serialize_into(&mut bytes);
        Self {
            from,
            except: bytes.into(),
            to,
            is_overlay,
        }
    }

    /// `None` if the bitmap is not one.
    pub fn except(&self) -> Option<RoaringBitmap> {
        RoaringBitmap::deserialize_from(&self.except[..]).ok()
    }
}
