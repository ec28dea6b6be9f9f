//! A columnar table engine whose upserts cost what the change costs.
//!
//! Open a [`Database`], start a [`Session`], and run SQL. Rows come back as Arrow batches, and a
//! write returns a [`WriteReport`] with the counts of each stage.
//!
//! ```
//! use upfuse::{Database, Outcome};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let location = &folder.path().to_string_lossy();
//! let mut session = Database::open(location)?.session();
//! session.execute("CREATE TABLE stock (item STRING PRIMARY KEY, count INT)").await?;
//! session.execute("INSERT INTO stock VALUES ('bolt', 10), ('nut', 4)").await?;
//!
//! let outcome = session.execute("REPLACE INTO stock VALUES ('nut', 9), ('rivet', 2)").await?;
//! let Outcome::Written(report) = outcome else { unreachable!() };
//! assert_eq!((report.rows_replaced, report.rows_added), (1, 1));
//!
//! let batches = session.query("SELECT * FROM stock ORDER BY item").await?;
//! assert_eq!(batches[0].num_rows(), 3);
//! # Ok(())
//! # }
//! ```

// The command is written against the same paths as any other program.
extern crate self as upfuse;

// The Python package shares these with the command.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod report;

pub use datafusion;
pub use datafusion::arrow;
pub use upfuse_sql::{Canceller, Database, Outcome, RowStream, Session};
#[cfg(feature = "arrow2")]
pub use upfuse_storage::chunks;
pub use upfuse_storage::{
    BackupReport, Error, ErrorKind, Options, PreparedCommit, PreparedWrite, Result, Scan,
    StageTimes, Stream, StreamBatch, Table, TableName, WriteReport,
};
