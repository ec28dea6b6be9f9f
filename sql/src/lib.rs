//! upfuse's SQL, on DataFusion. Open a [`Database`], and run statements in a [`Session`]. What a
//! server or a command needs beyond those is in [`frontend`].
//!
//! # The path of a statement
//!
//! 1. [`Session::execute`] hands the text to a thread of `runtime`, so that the caller's threads
//!    stay free. Everything below is plain blocking code.
//! 2. `upfuse_syntax` parses it, and `reads` picks the point in time that it reads at.
//! 3. `statements` runs it in a `Context`, which holds one transaction. The session commits, and
//!    runs the statement again if another writer changed what it read.
//! 4. A query goes through `plan`, which binds its names to the sources of `scan` and `system`.
//! 5. A write goes through `write` to storage. Literal VALUES and plain files skip planning.
//!
//! # Layers
//!
//! A module imports only from the rows below its own, and from those after it in its row.
//!
//! | Modules | Job |
//! |---|---|
//! | `frontend`, `database`, `catalog_provider`, `view_keeper` | Entry points |
//! | `session` | Transactions, retries and cancellation |
//! | `statements` | Runs each kind of statement |
//! | `dml` | DELETE, UPDATE and MERGE |
//! | `write` | From input rows to a write in storage |
//! | `plan` | From a query to rows |
//! | `system`, `scan` | The tables that a query can read |
//! | `incremental` | The algebra of changes, by which materialized views are kept |
//! | `join_keys` | The keys that a join has collected, by which scans filter too |
//! | `semantics` | The types and rules of expressions, in each dialect |
//! | `vectorized`, `convert`, `functions` | Kernels, conversions and functions over arrays |
//! | `context` | What one run of a statement works with |
//! | `reads`, `resolve` | Which snapshot a statement reads, and what its names refer to |
//! | `batches`, `settings`, `client` | Helpers for Arrow batches; what SET changes |
//! | `temporary` | A session's temporary tables |
//! | `access` | Who a session is, and what that user may do |
//! | `database_state`, `query_log`, `memory`, `runtime` | What sessions share: storage, the log, memory and threads |
//! | `outcome`, `error`, `wording`, `internal_names` | Results and errors |

mod access;
mod batches;
mod catalog_provider;
mod client;
mod context;
mod convert;
mod database;
mod database_state;
mod dml;
mod error;
pub mod frontend;
mod functions;
mod incremental;
mod internal_names;
mod join_keys;
mod memory;
mod outcome;
mod plan;
mod query_log;
mod reads;
mod resolve;
mod runtime;
mod scan;
mod semantics;
mod session;
mod settings;
mod statements;
mod system;
mod temporary;
mod vectorized;
mod view_keeper;
mod wording;
mod write;

pub use database::Database;
pub use outcome::{Outcome, RowStream};
pub use session::{Canceller, Session};
