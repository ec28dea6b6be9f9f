//! `upfuse serve`, driven through its ports.

mod harness;

pub use harness::{Server, rows, tool, wait_until};
