//! Tests of upfuse from the outside, as one binary with a module per topic.

mod command;
mod library;
mod limits;
mod slt;
mod support;
