//! What a Python object holds of the engine.

use std::sync::{Mutex, MutexGuard, PoisonError};

use upfuse::Result;
use upfuse_storage::util::lock;

use crate::error::invalid;
use crate::wait::on_any_thread;

/// A value that only the process that made it may use. After a fork its threads are gone and its
/// locks may be held for good, so the child does not even drop it.
pub(crate) struct Owned<T: Send> {
    /// What messages call it.
    noun: &'static str,
    process: u32,
    value: Mutex<Option<T>>,
}

impl<T: Send> Owned<T> {
    pub fn new(noun: &'static str, value: T) -> Self {
        Self {
            noun,
            process: std::process::id(),
            value: Mutex::new(Some(value)),
        }
    }

    fn lock(&self) -> Result<MutexGuard<'_, Option<T>>> {
        match self.process == std::process::id() {
            true => Ok(lock(&self.value)),
            false => Err(invalid(format!(
                "the {} belongs to the process that this one was forked from; connect again here",
                self.noun
            ))),
        }
    }

    /// `work` must not ask for the GIL, which a thread that waits here may hold.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut value = self.lock()?;
        value.as_mut().map(work).ok_or_else(|| self.gone())
    }

    /// Takes the value out, until it is put back.
    pub fn take(&self) -> Result<T> {
        self.lock()?.take().ok_or_else(|| self.gone())
    }

    pub fn put_back(&self, value: T) {
        *lock(&self.value) = Some(value);
    }

    pub fn close(&self) {
        release(self.take().ok());
    }

    fn gone(&self) -> upfuse::Error {
        invalid(format!("the {} is closed or in use", self.noun))
    }
}

impl<T: Send> Drop for Owned<T> {
    fn drop(&mut self) {
        let value = self.value.get_mut().unwrap_or_else(PoisonError::into_inner);
        match self.process == std::process::id() {
            true => release(value.take()),
            false => std::mem::forget(value.take()),
        }
    }
}

/// Dropping may wait for threads, which need the GIL to free a frame.
fn release<T: Send>(value: Option<T>) {
    if let Some(value) = value {
        on_any_thread(|py| match py {
            Some(py) => py.detach(|| drop(value)),
            None => drop(value),
        });
    }
}
