//! Admission control: as many queries run as threads and memory allow, the earliest start first.
//!
//! A query holds a permit only while it computes. It has none while it waits for a source, a commit
//! or its client, and none between the statements of a transaction. So a holder never waits for
//! another query, and waiting for a permit cannot deadlock.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use tokio::sync::oneshot;
use upfuse_sql::frontend::{AdmissionControl, Permit};
use upfuse_storage::util::lock;

use super::query_id::QueryId;

pub(super) struct Admission {
    max_running: usize,
    has_memory: Box<dyn Fn() -> bool + Send + Sync>,
    queue: Mutex<Queue>,
}

/// A statement may run several queries, which the number tells apart.
type Key = (QueryId, u64);

#[derive(Default)]
struct Queue {
    waiting: BTreeMap<Key, Waiter>,
    running: BTreeMap<Key, Holder>,
    requests: u64,
}

struct Waiter {
    is_exclusive: bool,
    admitted: oneshot::Sender<()>,
}

struct Holder {
    is_exclusive: bool,
    was_shared: bool,
}

/// One statement's handle on the queue.
pub(super) struct Ticket {
    pub id: QueryId,
    admission: Arc<Admission>,
    source_waits: Arc<AtomicUsize>,
}

/// An entry in the queue, and once admitted the query's permit. It is released on drop.
struct Entry {
    admission: Arc<Admission>,
    key: Key,
}

struct SourceWait(Arc<AtomicUsize>);

impl Admission {
    pub(super) fn new(
        max_running: usize,
        has_memory: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            max_running,
            has_memory: Box::new(has_memory),
            queue: Mutex::default(),
        })
    }

    pub(super) fn ticket(self: &Arc<Self>, id: QueryId) -> Arc<Ticket> {
        Arc::new(Ticket {
            id,
            admission: self.clone(),
            source_waits: Arc::default(),
        })
    }

    /// How many queries are running, and how many wait for a permit.
    pub(super) fn counts(&self) -> (usize, usize) {
        let queue = self.lock();
        (queue.running.len(), queue.waiting.len())
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    /// Admits from the front, and stops at the first that must wait, so that none is overtaken.
    fn admit(&self, queue: &mut Queue) {
        let Queue {
            waiting, running, ..
        } = queue;
        while let Some(first) = waiting.first_entry() {
            let (id, _) = first.key();
            let is_oldest = running.keys().next().is_none_or(|(other, _)| id <= other);
            let has_room = || {
                running.len() < self.max_running
                    && !running.values().any(|holder| holder.is_exclusive)
                    && (self.has_memory)()
            };
            let may_run = match first.get().is_exclusive {
                true => running.is_empty(),
                false => is_oldest || has_room(),
            };
            if !may_run {
                return;
            }
            let (
                key,
                Waiter {
                    is_exclusive,
                    admitted,
                },
            ) = first.remove_entry();
            let was_shared = !running.is_empty();
            running
                .values_mut()
                .for_each(|holder| holder.was_shared = true);
            running.insert(
                key,
                Holder {
                    is_exclusive,
                    was_shared,
                },
            );
            // If the receiver is gone, its entry is about to be dropped.
            let _ = admitted.send(());
        }
    }
}

impl Ticket {
    /// For the process list; `None` if the statement neither waits nor holds a permit.
    pub(super) fn state(&self) -> Option<&'static str> {
        let own = (self.id, 0)..=(self.id, u64::MAX);
        if self.source_waits.load(Relaxed) > 0 {
            return Some("waiting for source");
        }
        let queue = self.admission.lock();
        let running = queue.running.range(own.clone()).next().map(|_| "running");
        running.or(queue.waiting.range(own).next().map(|_| "queued"))
    }
}

#[async_trait]
impl AdmissionControl for Ticket {
    async fn acquire(&self, is_exclusive: bool) -> Box<dyn Permit> {
        let (admitted, admission) = oneshot::channel();
        let key = {
            let mut queue = self.admission.lock();
            queue.requests += 1;
            let key = (self.id, queue.requests);
            queue.waiting.insert(
                key,
                Waiter {
                    is_exclusive,
                    admitted,
                },
            );
            self.admission.admit(&mut queue);
            key
        };
        let entry = Entry {
            admission: self.admission.clone(),
            key,
        };
        // The sender lives until it has sent, or this entry is dropped.
        let _ = admission.await;
        Box::new(entry)
    }

    fn waiting_for_source(&self) -> Box<dyn Send> {
        self.source_waits.fetch_add(1, Relaxed);
        Box::new(SourceWait(self.source_waits.clone()))
    }
}

impl Permit for Entry {
    fn was_shared(&self) -> bool {
        let queue = self.admission.lock();
        queue
            .running
            .get(&self.key)
            .is_some_and(|holder| holder.was_shared)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut queue = self.admission.lock();
        queue.waiting.remove(&self.key);
        queue.running.remove(&self.key);
        self.admission.admit(&mut queue);
    }
}

impl Drop for SourceWait {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures::FutureExt;

    use super::*;
    use crate::query_id::QueryIds;

    fn tickets<const N: usize>(admission: &Arc<Admission>) -> [Arc<Ticket>; N] {
        let ids = QueryIds::of_server(1);
        [(); N].map(|()| admission.ticket(ids.next()))
    }

    #[test]
    fn the_earliest_start_goes_first_however_they_arrive() {
        let admission = Admission::new(1, || true);
        let [first, rest @ ..] = tickets::<40>(&admission);
        let mut permit = first.acquire(false).now_or_never().unwrap();
        let mut waits: Vec<_> = rest.iter().map(|ticket| ticket.acquire(false)).collect();
        let mut arrivals: Vec<_> = (0..waits.len()).collect();
        fastrand::Rng::with_seed(8).shuffle(&mut arrivals);
        for index in arrivals {
            assert!((&mut waits[index]).now_or_never().is_none());
        }
        // One that gives up while it waits holds up nobody.
        drop(waits.remove(5));
        for (passed, wait) in waits.into_iter().enumerate() {
            assert_eq!(admission.counts(), (1, 38 - passed));
            drop(permit);
            permit = wait.now_or_never().expect("the earliest runs next");
        }
    }

    #[test]
    fn the_oldest_runs_without_a_free_thread_or_memory() {
        let has_memory = Arc::new(AtomicBool::new(false));
        let seen = has_memory.clone();
        let admission = Admission::new(2, move || seen.load(Relaxed));
        let [oldest, middle, youngest] = tickets(&admission);
        let _middle = middle.acquire(false).now_or_never().unwrap();
        let mut wait = youngest.acquire(false);
        assert!((&mut wait).now_or_never().is_none());
        assert_eq!(youngest.state(), Some("queued"));
        let permit = oldest.acquire(false).now_or_never().unwrap();
        has_memory.store(true, Relaxed);
        drop(permit);
        assert!(wait.now_or_never().is_some());
    }

    #[test]
    fn a_query_that_needs_all_memory_is_not_overtaken() {
        let admission = Admission::new(8, || true);
        let [large, running, later] = tickets(&admission);
        let permit = running.acquire(false).now_or_never().unwrap();
        let (mut exclusive, mut behind) = (large.acquire(true), later.acquire(false));
        assert!((&mut exclusive).now_or_never().is_none());
        assert!((&mut behind).now_or_never().is_none());
        drop(permit);
        let permit = exclusive.now_or_never().unwrap();
        assert!((&mut behind).now_or_never().is_none() && !permit.was_shared());
        drop(permit);
        assert!(behind.now_or_never().is_some());
    }
}
