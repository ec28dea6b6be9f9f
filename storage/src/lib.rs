//! The tables of upfuse without SQL: Parquet blocks, masks, and a REPLACE whose cost follows the
//! change.
//!
//! ```
//! use std::sync::Arc;
//!
//! use upfuse_storage::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};
//!
//! # let folder = tempfile::tempdir()?;
//! # let location = folder.path().to_str().unwrap();
//! let database = Database::open(location)?;
//! let columns = ["id", "cents"].map(|name| ColumnDefinition::new(name, ColumnType::Int64));
//! let definition = TableDefinition::new(columns.into()).with_primary_key(&["id"]);
//! let orders = database.create_table("orders", &definition)?;
//!
//! let batch = |ids: Vec<i64>, cents: Vec<i64>| {
//!     let column = |values| Arc::new(Int64Array::from(values)) as ArrayRef;
//!     RecordBatch::try_from_iter([("id", column(ids)), ("cents", column(cents))])
//! };
//! orders.insert([batch(vec![1, 2], vec![100, 200])])?;
//! let report = orders.replace(&["id"], [batch(vec![2, 3], vec![250, 300])])?;
//! assert_eq!((report.rows_added, report.rows_replaced), (1, 1));
//! assert_eq!(orders.row_count()?, 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to look
//!
//! [`Database`] and [`Table`] are enough to load, upsert and read. Each of their writes is one
//! commit. A [`Stream`] gives a table's changes. The modules are what a query engine builds on:
//!
//! | Module | For |
//! |---|---|
//! | [`transaction`] | Several changes in one commit; the catalog, ALTER and history |
//! | [`replace`] | Describing a write: its mode, its deletes and its input |
//! | [`scan`] | Pruned reads, a block at a time |
//! | [`maintain`] | The requests and reports of VACUUM, COMPACT and CHECK TABLE |
//! | [`objects`] | The files that users keep in S3, Google Cloud Storage or Azure |
//! | [`error`] | Telling errors apart, and rewording them |
//! | [`types`], [`options`] | Converting values; supplying cluster expressions |
//! | [`metrics`], [`mirrors`], [`mod@format`], [`util`] | What the other crates of upfuse share |
//!
//! The items at the root are stable. What only a module exports may change between minor versions.
//!
//! In the source, start at `replace/mod.rs`. Imports point down this list: `table`, `database`,
//! `transaction`, `replace`, `delta`, `maintain`, `write`, `scan`, `prune`, `store`, `format`,
//! `keys`, `types`.

mod cancel;
#[cfg(feature = "arrow2")]
pub mod chunks;
mod clock;
mod database;
mod delta;
pub mod error;
pub mod format;
mod gather;
mod keys;
pub mod maintain;
pub mod metrics;
pub mod mirrors;
pub mod objects;
pub mod options;
mod pool;
mod prepared;
mod prune;
pub mod replace;
mod report;
pub mod scan;
mod store;
mod stream;
mod table;
#[cfg(feature = "testing")]
pub mod testing;
pub mod transaction;
pub mod types;
pub mod util;
mod write;

/// The version of Arrow that batches are exchanged in.
pub use arrow;
pub use cancel::Cancel;
pub use database::{Database, Scratch};
pub use error::{Error, ErrorKind, Result};
pub use format::retention::Retention;
pub use format::user::{Grant, Scope, User};
pub use options::Options;
pub use prepared::{PreparedCommit, PreparedWrite};
pub use report::{
    DuplicateKeys, Gap, MissingValues, StageTimes, Strategy, WriteReport, WriteSettings,
};
#[doc(hidden)]
pub use store::{SpillFile, Spilled};
pub use stream::{Stream, StreamBatch};
pub use table::{Scan, Table};
pub use transaction::BackupReport;
pub use types::{ClusterTerm, ColumnDefinition, ColumnType, Limit, TableDefinition, TableName};
