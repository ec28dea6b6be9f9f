//! A thread pool for blocking work, with no more threads than there are jobs at once.
//!
//! Each thread holds megabytes of the allocator's pages. On busy cores, tokio's blocking pool grows
//! to several times the size needed: it counts a thread as busy until after its result has woken
//! the next request, and its round-robin wake-ups keep idle threads from timing out.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use upfuse_storage::ErrorKind;
use upfuse_storage::util::lock;

use super::executor::{STACK_BYTES, THREAD_NAME, cannot_start, runtime};
use crate::error::{Failure, Result, failure};

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Does the work, and returns a function that sends its result.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

struct Pool {
    /// A stack: the last thread to finish works next, so that surplus threads time out.
    idle: Mutex<Vec<(ThreadId, mpsc::Sender<Job>)>>,
}

/// Starts `work` at once, whether or not its result is awaited.
pub(crate) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    static POOL: Pool = Pool::new();
    POOL.start(work)
}

impl Pool {
    const fn new() -> Self {
        Self {
            idle: Mutex::new(Vec::new()),
        }
    }

    fn start<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let (sender, answer) = oneshot::channel();
        let started = self.submit(Box::new(move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            let outcome = outcome.unwrap_or_else(|payload| Err(panicked(&*payload)));
            // Dropping an unwanted result may take long, and is part of the work.
            if sender.is_closed() {
                return Box::new(|| ());
            }
            Box::new(move || _ = sender.send(outcome))
        }));
        Box::pin(async move {
            started?;
            answer.await.unwrap_or_else(|_| Err(panicked(&())))
        })
    }

    fn submit(&'static self, mut job: Job) -> Result<()> {
        let idle = lock(&self.idle).pop();
        if let Some((_, thread)) = idle {
            match thread.send(job) {
                Ok(()) => return Ok(()),
                Err(unsent) => job = unsent.0,
            }
        }
        let runtime = runtime()?;
        let builder = thread::Builder::new().name(THREAD_NAME.into());
        let spawned = (builder.stack_size(STACK_BYTES)).spawn(move || self.serve(runtime, job));
        spawned.map(drop).map_err(|error| cannot_start(&error))
    }

    fn serve(&self, runtime: &Runtime, mut job: Job) {
        let (_context, id) = (runtime.enter(), thread::current().id());
        let (sender, jobs) = mpsc::channel();
        loop {
            let deliver = job();
            lock(&self.idle).push((id, sender.clone()));
            deliver();
            job = loop {
                if let Ok(next) = jobs.recv_timeout(IDLE_TIMEOUT) {
                    break next;
                }
                // A thread that is no longer on the stack is about to get a job.
                let mut idle = lock(&self.idle);
                if let Some(place) = idle.iter().position(|(other, _)| *other == id) {
                    idle.remove(place);
                    return;
                }
            };
        }
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Failure {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied());
    let cause = text.unwrap_or("a thread ended without an answer");
    failure(ErrorKind::Internal, format!("internal error: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use futures::executor::block_on;

    use super::*;

    #[test]
    fn there_are_no_more_threads_than_callers() {
        static POOL: Pool = Pool::new();
        let call = |_| block_on(POOL.start(|| Ok(thread::current().id()))).ok();
        let callers = [(); 4].map(|()| thread::spawn(move || Vec::from_iter((0..200).map(call))));
        let used: HashSet<_> = callers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect();
        assert!(used.len() <= 4 && !used.contains(&None), "{used:?}");
    }

    #[test]
    fn work_may_wait_for_other_work_and_a_panic_is_an_error() {
        let inner = || block_on(blocking(|| -> Result<()> { panic!("on purpose") }));
        let error = block_on(blocking(inner)).err().unwrap().0;
        assert_eq!(error.to_string(), "internal error: on purpose");
    }
}
