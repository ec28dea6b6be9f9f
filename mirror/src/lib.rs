//! A live, exact copy of MySQL databases or PostgreSQL schemas.
//!
//! `start` checks the source and takes over the database. `driver` then alternates between `copy`,
//! for the tables that are not followed yet, and `follow`, which hands the log to `apply`. `polls`
//! tells readers how fresh the result is, and `check` compares samples of it with the source.
//! `source` is all that these know of `mysql` and
//! `postgres`, whose clients share one `transport`.

mod apply;
mod blocks;
mod check;
mod checks;
mod context;
mod copy;
mod databases;
mod detach;
mod driver;
mod follow;
mod live;
mod mysql;
mod polls;
mod postgres;
mod running;
mod source;
mod start;
mod state;
mod stop;
mod transport;
pub mod verify;
mod visible;

use std::sync::Arc;
use std::thread::JoinHandle;

use upfuse_storage::{Cancel, Error, ErrorKind, Result};

pub use self::context::MirrorOptions;
pub use self::copy::ranges::MAX_RANGES;
pub use self::running::Mirror;
pub use self::source::Notes;
use self::source::{Endpoint, Flavor, Selection, Source};

fn open_source(
    endpoint: &Endpoint,
    selection: &Selection,
    cancel: &Cancel,
) -> source::Result<Arc<dyn Source>> {
    let (mut endpoint, selection, cancel) = (endpoint.clone(), selection.clone(), cancel.clone());
    // A URL that is given to verify or detach need only name the mirror's first schema.
    endpoint.schemas.clone_from(&selection.schemas);
    match endpoint.flavor {
        Flavor::MySql => mysql::open(endpoint, selection, cancel),
        Flavor::Postgres => postgres::open(endpoint, selection, cancel),
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| Error::new(ErrorKind::Io, format!("cannot start a thread: {error}")))
}

fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    thread.join().map_err(|_| panicked())
}

fn panicked() -> Error {
    Error::new(ErrorKind::Internal, "internal error: the mirror failed")
}
