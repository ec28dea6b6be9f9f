//! The threads that work runs on.

use std::sync::OnceLock;

use rayon::prelude::*;

use crate::Result;

/// Where parallel work runs.
#[derive(Debug)]
pub(crate) enum Pool {
    /// On the caller's thread, in order, so that a seed replays a run.
    Inline,
    /// On the process's thread per core.
    Shared,
    /// On threads of its own, started at first use, for work that mostly waits.
    Waiting {
        threads: usize,
        started: OnceLock<Option<rayon::ThreadPool>>,
    },
}

impl Pool {
    pub fn waiting(threads: usize) -> Self {
        Self::Waiting {
            threads,
            started: OnceLock::new(),
        }
    }

    /// How many pieces of work it pays to have in hand.
    pub fn threads(&self) -> usize {
        match self {
            Self::Inline => 1,
            Self::Shared => rayon::current_num_threads(),
            Self::Waiting { threads, .. } => *threads,
        }
    }

    pub fn join<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        match self {
            Self::Inline => (first(), second()),
            _ => self.install(|| rayon::join(first, second)),
        }
    }

    /// The results in the order of `items`, or one of the errors.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Send + Sync,
    ) -> Result<Vec<R>> {
        let items: Vec<T> = items.into_iter().collect();
        if items.len() < 2 || matches!(self, Self::Inline) {
            return items.into_iter().map(work).collect();
        }
        self.install(|| items.into_par_iter().with_max_len(1).map(work).collect())
    }

    fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let Self::Waiting { threads, started } = self else {
            return work();
        };
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(*threads)
                .build()
                .ok()
        };
        match started.get_or_init(start) {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}
