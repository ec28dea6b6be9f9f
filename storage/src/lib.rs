//! The tables of upfuse without SQL.

mod cancel;
mod error;
mod report;
mod types;

pub use error::{Error, ErrorKind, Result};
pub use report::{DuplicateKeys, StageTimes, Strategy, WriteReport, WriteSettings};
pub use types::{ClusterTerm, ColumnDefinition, ColumnType, TableDefinition, TableName};

/// What the `upfuse` crate builds on. It changes between versions.
#[doc(hidden)]
pub mod engine {
    pub use crate::cancel::Cancel;
    pub use crate::types::{TableName, conform};
}
