//! Functions of numbers.

use super::typing::Function;

pub(super) const FUNCTIONS: &[Function] = &[];
