//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

pub mod harness;
mod postgres;
pub mod servers;
