//! Tests of upfuse from the outside, as one binary with a module per topic.

mod command;
mod differential;
mod library;
mod limits;
#[cfg(feature = "mirror")]
mod mirror;
mod mutations;
mod slt;
mod support;
