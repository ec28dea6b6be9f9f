//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

pub mod harness;
mod postgres;
#[cfg(feature = "server")]
mod reads;
pub mod servers;
