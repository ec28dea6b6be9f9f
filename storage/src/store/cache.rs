//! One cache, bounded in bytes, of what has been read and decoded. Files never change, so nothing
//! in it goes stale.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Store;
use crate::Result;
use crate::format::mask::MaskRef;
use crate::format::paths::{Id, TableId};
use crate::format::schema::ColumnId;

/// What the cache itself spends on an entry.
const ENTRY_BYTES: usize = 160;
const COMMITS_PER_SWEEP: u64 = 256;
const TYPICAL_ENTRY_BYTES: u64 = 32 * 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Commit(u64),
    Layer(Id),
    Base(TableId, Id),
    Segment(Id),
    Mask(MaskRef),
    LiveRows(Id, MaskRef),
    Footer(Id),
    Fingerprints(Id),
    ZoneBounds(Id, ColumnId),
    /// Decoded, in the type that the column has now.
    Column(Id, ColumnId, arrow::datatypes::DataType),
    /// What was made of a sample of a table, by a hash of what was asked.
    Sample(TableId, u64),
    /// What SQL has made of a materialized view, by the id of its table. SQL checks that it fits.
    View(u64, TypeId),
    ZoneText(Id, ColumnId, u32),
    DenseZone(Id, ColumnId, u32),
    ZoneKeys {
        block: Id,
        zone: u32,
        columns: Arc<crate::format::schema::KeySchema>,
    },
}

type Entry = Arc<Slot>;

struct Slot {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    /// Since the last sweep.
    is_used: AtomicBool,
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Key, Entry> for ByBytes {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        (entry.bytes + ENTRY_BYTES) as u64
    }
}

pub(super) struct Cache(quick_cache::sync::Cache<Key, Entry, ByBytes>);

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let entries = (bytes / TYPICAL_ENTRY_BYTES) as usize;
        Self(quick_cache::sync::Cache::with_weighter(
            entries, bytes, ByBytes,
        ))
    }
}

impl Store {
    /// Only the keys of commits are not unique among stores, so a scratch store caches none.
    fn may_cache(&self, key: &Key) -> bool {
        !(self.is_scratch && matches!(key, Key::Commit(_)))
    }

    pub(super) fn cached<T: Send + Sync + 'static>(&self, key: &Key) -> Option<Arc<T>> {
        let found = self.may_cache(key).then(|| self.cache.0.get(key))?;
        let found = found.and_then(|entry| {
            entry.is_used.store(true, Relaxed);
            entry.value.clone().downcast().ok()
        });
        match found {
            Some(_) => self.metrics.storage().cache_hits.inc(),
            None => self.metrics.storage().cache_misses.inc(),
        }
        found
    }

    pub(super) fn remember<T: Send + Sync + 'static>(
        &self,
        key: Key,
        value: &Arc<T>,
        bytes: usize,
    ) {
        let slot = Slot {
            value: value.clone(),
            bytes,
            is_used: AtomicBool::new(true),
        };
        if self.may_cache(&key) {
            self.cache.0.insert(key, Arc::new(slot));
        }
    }

    /// `load` gives the value, and the bytes that it takes in memory.
    pub(super) fn cached_or<T: Send + Sync + 'static>(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.cached(&key) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        self.remember(key, &value, bytes);
        Ok(value)
    }

    pub(crate) fn cached_sample<T: Send + Sync + 'static>(
        &self,
        table: TableId,
        hash: u64,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.cached_or(Key::Sample(table, hash), load)
    }

    pub(crate) fn cached_for_view<T: Send + Sync + 'static>(&self, view: u64) -> Option<Arc<T>> {
        self.cached(&Key::View(view, TypeId::of::<T>()))
    }

    pub(crate) fn remember_for_view<T: Send + Sync + 'static>(
        &self,
        view: u64,
        value: &Arc<T>,
        bytes: usize,
    ) {
        self.remember(Key::View(view, TypeId::of::<T>()), value, bytes);
    }

    pub(super) fn forget(&self, key: &Key) {
        self.cache.0.remove(key);
    }

    /// Every commit makes masks, small blocks and the commit before it useless. So that they do not
    /// fill the cache, what nobody has used over many commits is dropped.
    pub(super) fn sweep_cache_if_due(&self, from_commit: u64, to_commit: u64) {
        if from_commit / COMMITS_PER_SWEEP != to_commit / COMMITS_PER_SWEEP && !self.is_scratch {
            let was_used = |_: &Key, entry: &Entry| entry.is_used.swap(false, Relaxed);
            self.cache.0.retain(was_used);
        }
    }

    pub fn cache_bytes(&self) -> (u64, u64) {
        (self.cache.0.weight(), self.cache.0.capacity())
    }

    /// Makes the next reads go to storage.
    pub fn forget_cached(&self) {
        self.cache.0.clear();
    }
}
