//! `upfuse serve`, driven through its ports.

mod access;
mod admission;
mod auto_increment;
mod clients;
#[cfg(unix)]
mod files;
mod formats;
mod harness;
mod http;
mod load_data;
mod packets;
mod query_log;
mod raw;
mod scripts;
mod sessions;
mod stale_reads;
mod statements;
mod stopping;
mod temporary;
mod users;
mod values;

pub use harness::{Server, code_of, refusal, rows, tool, wait_until};
