//! The threads that work runs on.

use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::prelude::*;

use crate::{Cancel, Result};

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
        let cancel = Cancel::current();
        let (first, second) = (|| cancel.scope(first), || cancel.scope(second));
        match self.own_threads() {
            _ if matches!(self, Self::Inline) => (first(), second()),
            Some(threads) => threads.join(first, second),
            None => rayon::join(first, second),
        }
    }

    /// Like [`Self::join`], but `main` stays on the caller's thread.
    pub fn beside<A, B: Send>(
        &self,
        main: impl FnOnce() -> A,
        other: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let Some(threads) = self.own_threads() else {
            let second = other();
            return (main(), second);
        };
        let (mut second, cancel) = (None, Cancel::current());
        let first = threads.in_place_scope(|scope| {
            scope.spawn(|_| second = Some(cancel.scope(other)));
            main()
        });
        (first, second.expect("a scope ends after its work"))
    }

    /// The results in the order of `items`, or one of the errors.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let slots: Vec<_> = items
            .into_iter()
            .map(|item| Mutex::new((Some(item), None)))
            .collect();
        self.for_each_index(slots.len(), &|index| {
            let (item, result) = &mut *slots[index].lock().unwrap_or_else(PoisonError::into_inner);
            *result = item.take().map(&work).transpose()?;
            Ok(())
        })?;
        Ok(slots
            .into_iter()
            .filter_map(|slot| slot.into_inner().ok()?.1)
            .collect())
    }

    /// Not generic, so that rayon's machinery is compiled once and not for every caller.
    fn for_each_index(
        &self,
        count: usize,
        work: &(dyn Fn(usize) -> Result<()> + Sync),
    ) -> Result<()> {
        if count < 2 || matches!(self, Self::Inline) {
            return (0..count).try_for_each(work);
        }
        let cancel = Cancel::current();
        let spread = || {
            (0..count)
                .into_par_iter()
                .with_max_len(1)
                .try_for_each(|index| cancel.scope(|| work(index)))
        };
        match self.own_threads() {
            Some(threads) => threads.install(spread),
            None => spread(),
        }
    }

    /// `None` also if the threads could not be started, and then the shared ones serve.
    fn own_threads(&self) -> Option<&rayon::ThreadPool> {
        let Self::Waiting { threads, started } = self else {
            return None;
        };
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(*threads)
                .build()
                .ok()
        };
        started.get_or_init(start).as_ref()
    }
}
