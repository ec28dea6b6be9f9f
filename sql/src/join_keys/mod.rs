//! The keys that a join has collected from one side. The join finds rows by them, and scans on its
//! other side filter by them.
//!
//! Each distinct key has a *slot*, a number below the count of keys. Slots are exact, so nothing
//! that works with them compares values again.

mod bytes;
mod filter;
mod hashed;
mod integers;
mod set;

pub(crate) use filter::KeyFilter;
pub(crate) use set::{KeySet, Keys};

/// In place of a slot, for a value that is no key.
pub(crate) const MISSING: u32 = u32::MAX;
