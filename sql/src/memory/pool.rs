//! Divides the memory of queries among their operators.
//!
//! DataFusion's fair pool lets the operators that can spill take everything, so that one which
//! cannot fails for want of a single batch. It also lets each newcomer have its share while the
//! others still hold their larger ones, which adds up to several times the pool.

use std::fmt;
use std::sync::Mutex;

use datafusion::common::{human_readable_size, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use upfuse_storage::util::lock;

/// This part of the pool is kept for the operators that cannot spill.
const KEPT_PART: usize = 8;
/// An operator that can spill gets this part even of a full pool, if its share is as large.
const FLOOR_PART: usize = 16;

/// A grouping of text cannot work with less, so it gets this if it is free, whatever its share.
const MIN_SHARE_BYTES: usize = 3 << 20;

#[derive(Debug)]
pub(super) struct QueryPool {
    size: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    /// How many operators can spill.
    spillers: usize,
    spillable: usize,
    unspillable: usize,
}

impl Usage {
    fn of(&mut self, reservation: &MemoryReservation) -> &mut usize {
        match reservation.consumer().can_spill() {
            true => &mut self.spillable,
            false => &mut self.unspillable,
        }
    }
}

impl QueryPool {
    pub(super) fn new(size: usize) -> Self {
        let usage = Mutex::default();
        Self { size, usage }
    }

    /// How much more a reservation may have.
    fn available(&self, usage: &Usage, reservation: &MemoryReservation) -> usize {
        let kept = self.size / KEPT_PART;
        if !reservation.consumer().can_spill() {
            let allowed = self.size.saturating_sub(usage.spillable).max(kept);
            return allowed.saturating_sub(usage.unspillable);
        }
        let shared = self.size.saturating_sub(usage.unspillable.max(kept));
        let (share, own) = (shared / usage.spillers.max(1), reservation.size());
        let with_free = own + shared.saturating_sub(usage.spillable);
        let allowed = with_free.max(self.size / FLOOR_PART).min(share);
        (allowed.max(with_free.min(MIN_SHARE_BYTES))).saturating_sub(own)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        lock(&self.usage).spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        lock(&self.usage).spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *lock(&self.usage).of(reservation) += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *lock(&self.usage).of(reservation) -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut usage = lock(&self.usage);
        if bytes > self.available(&usage, reservation) {
            return resources_err!(
                "{} needs {}, and all queries together may hold {}",
                reservation.consumer().name(),
                human_readable_size(reservation.size().saturating_add(bytes)),
                human_readable_size(self.size)
            );
        }
        *usage.of(reservation) += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        let usage = lock(&self.usage);
        usage.spillable + usage.unspillable
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.size)
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), human_readable_size(self.size))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn newcomers_get_little_of_a_full_pool_and_what_cannot_spill_keeps_its_part() {
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryPool::new(1600));
        let take_all = |can_spill| {
            let consumer = MemoryConsumer::new("operator").with_can_spill(can_spill);
            let reservation = consumer.register(&pool);
            while reservation.try_grow(10).is_ok() {}
            reservation
        };
        let taken = [true, true, true, false].map(take_all);
        assert_eq!(
            taken.each_ref().map(|own| own.size()),
            [1400, 100, 100, 200]
        );
        drop(taken);
        assert_eq!(take_all(false).size(), 1600);
    }
}
