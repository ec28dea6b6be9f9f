//! The threads that queries compute on, and the signal that stops a statement.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use upfuse_storage::{Cancel, ErrorKind};

use super::error::{Failure, Result, failure};

/// Room for the deepest statement that the parser lets through. Untouched stack costs no memory.
pub(super) const STACK_BYTES: usize = 64 << 20;
pub(super) const THREAD_NAME: &str = "upfuse-sql";

/// Queries compute here, never on the caller's runtime, which has signals and sockets to serve.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    RUNTIME
        .get_or_init(|| {
            Builder::new_multi_thread()
                .thread_name(THREAD_NAME)
                .thread_stack_size(STACK_BYTES)
                .enable_time()
                .build()
        })
        .as_ref()
        .map_err(cannot_start)
}

pub(super) fn cannot_start(error: &std::io::Error) -> Failure {
    failure(ErrorKind::Io, format!("cannot start threads: {error}"))
}

/// A server's say in when the queries of one statement may compute.
#[async_trait]
pub(crate) trait Turns: Send + Sync {
    /// Waits until a query may run, or may run with no other beside it.
    async fn take(&self, is_alone: bool) -> Box<dyn Turn>;

    /// Shows the statement as waiting for a mirror's source, until the result is dropped.
    fn waiting_for_source(&self) -> Box<dyn Send>;
}

/// Leave to run, until it is dropped.
pub(crate) trait Turn: Send + Sync {
    /// Whether another query has run during this turn.
    fn was_shared(&self) -> bool;
}

/// Stops one statement: a flag for loops to check, and a wake-up for whoever waits.
#[derive(Clone, Default)]
pub(crate) struct Interrupt {
    flag: Cancel,
    raised: Arc<Notify>,
    /// Absent where nothing makes queries wait.
    pub turns: Option<Arc<dyn Turns>>,
}

impl Interrupt {
    pub(crate) fn taking(turns: Option<Arc<dyn Turns>>) -> Self {
        Self {
            turns,
            ..Self::default()
        }
    }

    pub(crate) fn waiting_for_source(&self) -> Option<Box<dyn Send>> {
        self.turns.as_ref().map(|turns| turns.waiting_for_source())
    }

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
