//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

mod applying;
pub mod harness;
mod postgres;
#[cfg(feature = "server")]
mod reads;
pub mod servers;
mod verify;
