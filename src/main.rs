//! The `upfuse` command.
fn main() {}
