//! The signal that cancels a statement.

use std::sync::Arc;

use tokio::sync::Notify;
use upfuse_storage::Cancel;

use crate::error::Failure;

/// Stops one statement: a flag for loops to check, and a wake-up for tasks that wait.
#[derive(Clone, Default)]
pub(crate) struct Interrupt {
    flag: Cancel,
    raised: Arc<Notify>,
}

impl Interrupt {
    pub(crate) fn raise(&self) {
        self.flag.cancel();
        self.raised.notify_waiters();
    }

    pub(crate) fn flag(&self) -> &Cancel {
        &self.flag
    }

    /// Waits for the interrupt, and returns the error to report.
    pub(crate) async fn raised(&self) -> Failure {
        loop {
            let woken = self.raised.notified();
            if let Err(error) = self.flag.check() {
                return error.into();
            }
            woken.await;
        }
    }
}
