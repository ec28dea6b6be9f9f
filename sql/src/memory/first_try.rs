//! A pool in which operators fail instead of spilling, while their query can still start again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// DataFusion spills groups that hold lists of values by copying them all, several times and
/// uncounted. It spills only on a bare `ResourcesExhausted`, so this pool wraps that error. Sorts,
/// windows and exchanges spill as usual.
#[derive(Debug)]
pub(crate) struct FirstTry {
    pool: Arc<dyn MemoryPool>,
    is_final: AtomicBool,
}

impl FirstTry {
    pub(crate) fn new(pool: Arc<dyn MemoryPool>) -> Self {
        let is_final = AtomicBool::new(false);
        Self { pool, is_final }
    }

    /// The query can no longer start again.
    pub(crate) fn make_final(&self) {
        self.is_final.store(true, Ordering::Relaxed);
    }
}

impl MemoryPool for FirstTry {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let grown = self.pool.try_grow(reservation, bytes);
        grown.map_err(|error| match self.is_final.load(Ordering::Relaxed) {
            true => error,
            false => error.context("a first try does not spill"),
        })
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for FirstTry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}
