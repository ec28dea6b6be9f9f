//! A live, exact copy of a MySQL database or a PostgreSQL schema.

mod apply;
mod copy;
mod mysql;
mod postgres;
mod source;
mod state;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use upfuse_storage::engine::Cancel;

use self::source::{Endpoint, Flavor, Selection, Source};

fn open_source(
    endpoint: &Endpoint,
    selection: &Selection,
    cancel: &Cancel,
) -> source::Result<Arc<dyn Source>> {
    let (endpoint, selection, cancel) = (endpoint.clone(), selection.clone(), cancel.clone());
    match endpoint.flavor {
        Flavor::MySql => mysql::open(endpoint, selection, cancel),
        Flavor::Postgres => postgres::open(endpoint, selection, cancel),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
