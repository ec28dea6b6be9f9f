//! The async runtime that queries compute on.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use upfuse_storage::ErrorKind;

use crate::error::{Failure, Result, failure};

/// Room for the deepest statement that the parser accepts. Untouched stack costs no memory.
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

/// Runs blocking `work` for a caller whose own thread may not suit a statement, and waits for it.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(THREAD_NAME.into());
        let running = thread.stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let outcome = running.map_err(|error| cannot_start(&error))?.join();
        outcome.map_err(|_| failure(ErrorKind::Internal, "internal error: a thread panicked"))?
    })
}
