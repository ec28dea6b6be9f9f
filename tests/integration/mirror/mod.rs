//! `upfuse mirror` and `upfuse verify` against real servers, which `scripts/test` installs.

mod applying;
mod batches;
#[cfg(feature = "s3")]
mod bucket;
mod chaos;
mod copying_again;
mod exclusions;
pub mod harness;
mod interruptions;
mod lifecycle;
mod mysql;
mod postgres;
#[cfg(feature = "server")]
mod reads;
mod schemas;
mod self_check;
pub mod servers;
mod stored_state;
mod streams;
mod tls;
mod verify;
