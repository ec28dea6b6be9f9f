//! The source files of the SQL parser and the packet decoder, without DataFusion, which is too large to instrument.
//!
//! The parser needs only `datafusion::sql::sqlparser`, so this crate stands in under that name.

extern crate self as datafusion;

pub mod packets;
pub mod sql;

pub use upfuse_storage::Result;
