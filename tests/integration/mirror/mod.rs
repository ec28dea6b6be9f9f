//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

mod applying;
mod batches;
#[cfg(feature = "s3")]
mod bucket;
mod chaos;
pub mod harness;
mod interruptions;
mod lifecycle;
mod mysql;
mod postgres;
#[cfg(feature = "server")]
mod reads;
pub mod servers;
mod verify;
