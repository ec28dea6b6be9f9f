//! Waiting for the engine with the GIL released, and with an eye on Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use pyo3::prelude::*;
use upfuse::{Error, ErrorKind};
use upfuse_storage::Cancel;

use crate::error::Result;

/// How often Python gets to run its signal handlers.
const SLICE: Duration = Duration::from_millis(50);
/// As much as the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work`, and makes an error of its panic.
pub(crate) fn guarded<T>(work: impl FnOnce() -> upfuse::Result<T>) -> upfuse::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied());
        let message = format!("internal error: {}", cause.unwrap_or("a panic"));
        Err(Error::new(ErrorKind::Internal, message))
    })
}

/// Runs short work with the GIL released.
pub(crate) fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> upfuse::Result<T> + Send,
) -> Result<T> {
    Ok(py.detach(|| guarded(work))?)
}

/// Calls `work` with the GIL if this is a thread of Python's. Another library's thread must not ask
/// for the GIL, since whoever holds it may be waiting for that thread.
pub(crate) fn on_any_thread<T>(work: impl FnOnce(Option<Python>) -> T) -> T {
    // SAFETY: this reads a variable of the thread, and needs no GIL.
    let is_pythons = !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
    let mut work = Some(work);
    let mut call = |py: Option<Python>| work.take().map(|work| work(py));
    let attached = is_pythons.then(|| Python::try_attach(|py| call(Some(py))));
    let done = attached.flatten().unwrap_or_else(|| call(None));
    done.expect("the work is called once")
}

/// Polls until the answer is there, or a signal handler raises an exception.
pub(crate) fn until_ready<T: Send>(
    py: Option<Python>,
    mut poll: impl FnMut(&mut Context) -> Poll<upfuse::Result<T>> + Send,
) -> Result<T> {
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut slice = || {
        let end = Instant::now() + SLICE;
        loop {
            if let Poll::Ready(answer) = poll(&mut Context::from_waker(&waker)) {
                return answer.map(Some);
            }
            match end.checked_duration_since(Instant::now()) {
                Some(rest) => std::thread::park_timeout(rest),
                None => return Ok(None),
            }
        }
    };
    loop {
        let answer = match py {
            Some(py) => detached(py, &mut slice)?,
            None => guarded(&mut slice)?,
        };
        if let Some(answer) = answer {
            return Ok(answer);
        }
        py.map(Python::check_signals).transpose()?;
    }
}

/// Awaits work that may write. After Ctrl-C it is cancelled and still awaited, so that it changes
/// nothing once the exception is out. Only a second Ctrl-C leaves it to itself.
pub(crate) fn cancellable<T: Send>(
    py: Python,
    work: impl Future<Output = upfuse::Result<T>> + Send,
    cancel: impl FnOnce(),
) -> Result<T> {
    let mut work = pin!(work);
    let mut wait = || until_ready(Some(py), |context| work.as_mut().poll(context).map(Ok));
    match wait() {
        Ok(answer) => Ok(answer?),
        Err(interrupt) => {
            cancel();
            _ = wait()?;
            Err(interrupt)
        }
    }
}

/// Runs blocking work on a thread of its own, so that Ctrl-C can raise `cancel`.
pub(crate) fn in_thread<T: Send + 'static>(
    py: Python,
    cancel: &Cancel,
    work: impl FnOnce() -> upfuse::Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, answer), flag) = (oneshot::channel(), cancel.clone());
    let thread = std::thread::Builder::new().name("upfuse-call".into());
    let run = move || _ = sender.send(guarded(|| flag.scope(work)));
    (thread.stack_size(STACK_BYTES).spawn(run))
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot start a thread: {error}")))?;
    let lost = |_| Error::new(ErrorKind::Internal, "a thread ended without an answer");
    cancellable(py, async { answer.await.map_err(lost)? }, || {
        cancel.cancel()
    })
}
