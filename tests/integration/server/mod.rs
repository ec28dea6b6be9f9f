//! `upfuse serve`, driven through its ports.

mod harness;
mod http;

pub use harness::{Server, rows, tool, wait_until};
