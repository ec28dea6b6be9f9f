//! Copying tables.

pub(super) mod ranges;
