//! Deciding from bounds alone what need not be read. Nothing here does I/O.

mod filter;
mod integer_range;
mod key_bounds;
mod overlap;

pub(crate) use filter::Filter;
pub use filter::{Comparison, Predicate};
pub(crate) use integer_range::IntegerRange;
pub(crate) use key_bounds::{KeyBounds, Partitions};
pub(crate) use overlap::Overlap;
