//! SQL on DataFusion.
//!
//! The way of a statement:
//!
//! 1. [`Session::execute`] hands the text to a thread of [`runtime`], so that the caller's
//!    threads stay free. Everything below is plain blocking code.
//! 2. [`parse`] reads statements about tables itself and leaves queries to `sqlparser`.
//! 3. [`statements`] runs it in a [`context::Context`], which holds one transaction; [`reads`]
//!    picks the point that it reads at. The session
//!    commits, and runs the statement again if another writer changed what it read.
//! 4. A query goes through [`plan`], which binds its names to the sources of [`scan`] and
//!    [`system`]. Literal VALUES and plain file reads skip planning and go straight to storage.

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
mod internal_names;
mod meaning;
mod memory;
mod outcome;
mod plan;
mod reads;
mod resolve;
mod runtime;
mod scan;
mod session;
mod settings;
mod statements;
mod system;
mod wording;
mod write;

pub use database::Database;
pub use outcome::{Outcome, RowStream};
pub use session::{Canceller, Session};
