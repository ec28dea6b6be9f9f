//! Tests of upfuse from the outside, as one binary with a module per topic.

#[cfg(all(feature = "mirror", feature = "server"))]
mod answers;
mod command;
mod concurrency;
mod differential;
mod lake;
mod library;
mod limits;
mod migration;
mod minio;
#[cfg(feature = "mirror")]
mod mirror;
mod mutations;
mod overlays;
mod resources;
#[cfg(feature = "server")]
mod server;
mod shortcuts;
mod slt;
mod support;
#[cfg(feature = "server")]
mod tools;
#[cfg(all(unix, feature = "server"))]
mod tutorial;
mod views;
