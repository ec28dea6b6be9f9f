//! The threads that statements run on, and the signal that stops one.

use std::sync::{Arc, OnceLock};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use upfuse_storage::ErrorKind;
use upfuse_storage::engine::Cancel;

use super::error::{Failure, Result, failure};

/// Room for the deepest statement that the parser lets through. Untouched stack costs no memory.
const STACK_BYTES: usize = 64 << 20;

/// Queries compute here, never on the caller's runtime, which has signals and sockets to serve.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    RUNTIME
        .get_or_init(|| {
            Builder::new_multi_thread()
                .thread_name("upfuse-sql")
                .thread_stack_size(STACK_BYTES)
                .enable_time()
                .build()
        })
        .as_ref()
        .map_err(|error| failure(ErrorKind::Io, format!("cannot start threads: {error}")))
}

/// Runs blocking work on one of our threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    runtime()?.spawn_blocking(work).await?
}

/// Stops one statement: a flag for loops to check, and a wake-up for whoever waits.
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
