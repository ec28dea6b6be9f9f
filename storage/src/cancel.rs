//! Stopping a statement from another thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

/// A flag that long work checks between its steps. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Flags>);

#[derive(Debug, Default)]
struct Flags {
    is_cancelled: AtomicBool,
    has_changed: AtomicBool,
}

thread_local! {
    static CURRENT: RefCell<Cancel> = RefCell::default();
}

/// Puts the outer flag back, after a panic too.
struct Outer(Cancel);

impl Drop for Outer {
    fn drop(&mut self) {
        CURRENT.set(self.0.clone());
    }
}

impl Cancel {
    /// Runs `work` so that this flag also ends its waits for a busy object store, which lie below
    /// the calls that take a flag.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _outer = Outer(CURRENT.replace(self.clone()));
        work()
    }

    /// The flag of the innermost [`Self::scope`] on this thread, or one that is never raised.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Asks the work to stop.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether the work was asked to stop.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }

    /// Notes that the work has made a change which stopping it will not undo, such as a commit.
    pub fn note_change(&self) {
        self.0.has_changed.store(true, Ordering::Relaxed);
    }

    /// What the work leaves if it stops now, to follow "the statement was stopped, and".
    pub fn outcome(&self) -> &'static str {
        match self.0.has_changed.load(Ordering::Relaxed) {
            true => "the changes that it had already made stay",
            false => "changed nothing",
        }
    }

    /// Fails once the work was asked to stop.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            let message = format!("the statement was cancelled, and {}", self.outcome());
            return Err(Error::new(ErrorKind::Cancelled, message));
        }
        Ok(())
    }
}
