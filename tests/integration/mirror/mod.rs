//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

mod postgres;
pub mod servers;
