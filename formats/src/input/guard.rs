//! Turns a decoder's panic on a damaged file into an error.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use upfuse_storage::Result;

use super::invalid;

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a third-party decoder over the file `name`. Some of them index by what the file says.
pub(super) fn catch_panics<T>(name: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = GUARDED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(decode));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|_| {
        Err(invalid(format!(
            "{name} is damaged: its contents cannot be decoded"
        )))
    })
}

/// Whether a panic on this thread is about to become an error, and so need not be printed.
pub fn panic_is_handled() -> bool {
    GUARDED.get()
}
