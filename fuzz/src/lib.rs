//! The SQL parser's own source files, without DataFusion, which is too large to instrument.
//!
//! The parser needs only `datafusion::sql::sqlparser`, so this crate stands in under that name.

extern crate self as datafusion;

pub mod sql;

pub use upfuse_storage::Result;
