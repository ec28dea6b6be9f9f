//! A sorted map whose recent changes lie over immutable layers, as in an LSM tree.
//!
//! Cloning, comparing and storing it cost what its recent changes do. A layer is decoded a page at
//! a time, when a key in that page is first asked for.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Error, Result};

const PAGE_ENTRIES: usize = 64;

/// What a key or a value must be.
pub(crate) trait Item: Clone + PartialEq + Serialize + DeserializeOwned {}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Item for T {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Layered<K: Ord, V> {
    /// `None` hides the key in the layers.
    recent: BTreeMap<K, Option<V>>,
    /// Newest first. A map that has just been decoded lacks them.
    #[serde(skip, default = "OnceLock::new")]
    layers: OnceLock<Vec<Arc<Pages<K, V>>>>,
}

/// One layer of a map.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pages<K, V>(Vec<Page<K, V>>);

#[derive(Debug, Serialize, Deserialize)]
struct Page<K, V> {
    first: K,
    encoded: ByteBuf,
    #[serde(skip, default = "OnceLock::new")]
    decoded: OnceLock<Vec<(K, Option<V>)>>,
}

type Changes<'a, K, V> = Box<dyn Iterator<Item = (&'a K, &'a Option<V>)> + 'a>;

impl<K: Item + Ord, V: Item> Page<K, V> {
    /// The bytes have passed their file's checksum, so only tampering keeps them from decoding.
    /// That could as well have left the entries out.
    fn entries(&self) -> &[(K, Option<V>)] {
        let decode = || rmp_serde::from_slice(&self.encoded).unwrap_or_default();
        self.decoded.get_or_init(decode)
    }
}

impl<K: Item + Ord, V: Item> Pages<K, V> {
    fn changes_from<'a>(&'a self, start: Option<&K>) -> Changes<'a, K, V> {
        let after = self.0.partition_point(|page| Some(&page.first) <= start);
        let pages = &self.0[after.saturating_sub(1)..];
        let entries = pages.first().map_or(&[][..], Page::entries);
        let skipped = entries.partition_point(|(key, _)| Some(key) < start);
        let entries = pages.iter().flat_map(Page::entries).skip(skipped);
        Box::new(entries.map(|(key, value)| (key, value)))
    }

    fn get(&self, key: &K) -> Option<&Option<V>> {
        let after = self.0.partition_point(|page| page.first <= *key);
        let entries = self.0[..after].last()?.entries();
        let found = entries.binary_search_by(|(other, _)| other.cmp(key));
        found.ok().map(|position| &entries[position].1)
    }
}

impl<K, V> Default for Pages<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord, V> Default for Layered<K, V> {
    fn default() -> Self {
        Self {
            recent: BTreeMap::new(),
            layers: OnceLock::new(),
        }
    }
}

impl<K: Item + Ord, V: Item> Layered<K, V> {
    fn layers(&self) -> &[Arc<Pages<K, V>>] {
        self.layers.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn attach(&self, layers: impl Iterator<Item = Arc<Pages<K, V>>>) {
        self.layers.get_or_init(|| layers.collect());
    }

    fn get_in_layers(&self, key: &K) -> Option<&V> {
        let mut layers = self.layers().iter();
        layers.find_map(|layer| layer.get(key))?.as_ref()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        match self.recent.get(key) {
            Some(value) => value.as_ref(),
            None => self.get_in_layers(key),
        }
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    /// The next commit stores the value, so ask only for one that is going to change.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.recent.contains_key(key) {
            let value = self.get_in_layers(key)?.clone();
            self.insert(key.clone(), value);
        }
        self.recent.get_mut(key)?.as_mut()
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.recent.insert(key, Some(value));
    }

    pub fn remove(&mut self, key: &K) {
        match self.get_in_layers(key) {
            Some(_) => self.recent.insert(key.clone(), None),
            None => self.recent.remove(key),
        };
    }

    /// All entries, by key. This decodes every page.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.iter_from(None)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// The entries from the key `start` on.
    pub fn iter_from<'a>(
        &'a self,
        start: Option<&K>,
    ) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
        let changes = self.changes_from(start, self.layers());
        changes.filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// The entries that are in no layer yet.
    pub fn recent(&self) -> impl Iterator<Item = (&K, &V)> {
        let changes = self.recent.iter();
        changes.filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// The same entries, all as recent changes.
    pub(super) fn flattened(&self) -> Self {
        let entries = self.iter();
        Self {
            recent: entries
                .map(|(key, value)| (key.clone(), Some(value.clone())))
                .collect(),
            layers: OnceLock::new(),
        }
    }

    pub(super) fn recent_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.recent.values_mut().flatten()
    }

    /// The newest change to each key, among the recent ones and those of `layers`.
    fn changes_from<'a>(
        &'a self,
        start: Option<&K>,
        layers: &'a [Arc<Pages<K, V>>],
    ) -> impl Iterator<Item = (&'a K, &'a Option<V>)> + use<'a, K, V> {
        let range = (
            start.map_or(Bound::Unbounded, Bound::Included),
            Bound::Unbounded,
        );
        let recent: Changes<'a, K, V> = Box::new(self.recent.range::<K, _>(range));
        let older = layers.iter().map(|layer| layer.changes_from(start));
        let sources = [recent].into_iter().chain(older);
        let mut sources: Vec<Peekable<_>> = sources.map(Iterator::peekable).collect();
        std::iter::from_fn(move || {
            let heads = sources
                .iter_mut()
                .filter_map(|source| source.peek().copied());
            // Of equal keys this gives the first, which is the newest.
            let (key, value) = heads.min_by_key(|(key, _)| *key)?;
            for source in &mut sources {
                source.next_if(|(other, _)| *other == key);
            }
            Some((key, value))
        })
    }

    /// Makes one layer of the recent changes and the `merged` newest layers, and gives it.
    pub(super) fn seal(&mut self, merged: usize) -> Result<Arc<Pages<K, V>>> {
        let (merged, kept) = self.layers().split_at(merged);
        let changes = self.changes_from(None, merged);
        let changes = changes.filter(|(_, value)| value.is_some() || !kept.is_empty());
        let changes: Vec<_> = changes.collect();
        let pages = changes.chunks(PAGE_ENTRIES).map(|entries| {
            Ok(Page {
                first: entries[0].0.clone(),
                encoded: rmp_serde::to_vec(entries).map_err(Error::internal)?.into(),
                decoded: OnceLock::new(),
            })
        });
        let layer = Arc::new(Pages(pages.collect::<Result<_>>()?));
        let layers: Vec<_> = [&layer].into_iter().chain(kept).cloned().collect();
        (self.recent, self.layers) = (BTreeMap::new(), layers.into());
        Ok(layer)
    }
}

/// Only for two maps over the same layers.
impl<K: Item + Ord, V: Item> PartialEq for Layered<K, V> {
    fn eq(&self, other: &Self) -> bool {
        let mut changed = self.recent.keys().chain(other.recent.keys());
        changed.all(|key| self.get(key) == other.get(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeds;

    #[test]
    fn it_is_a_sorted_map_however_it_is_sealed() {
        for seed in seeds(0..8) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut map, mut model) = (Layered::<u16, u32>::default(), BTreeMap::new());
            for value in 0..2000 {
                let key = random.u16(..400);
                match random.u8(..100) {
                    0 => drop(map.seal(random.usize(..=map.layers().len())).unwrap()),
                    1..20 => {
                        map.remove(&key);
                        model.remove(&key);
                    }
                    20..40 => {
                        let found = [map.get_mut(&key), model.get_mut(&key)];
                        found.into_iter().flatten().for_each(|old| *old = value);
                    }
                    40..42 => assert!(map.iter_from(Some(&key)).eq(model.range(key..))),
                    _ => {
                        map.insert(key, value);
                        model.insert(key, value);
                    }
                }
                assert_eq!(map.get(&key), model.get(&key), "seed {seed}");
            }
            assert!(map.iter().eq(&model), "seed {seed}");
        }
    }

    #[test]
    fn a_lookup_decodes_one_page() {
        let mut map = Layered::<u32, u32>::default();
        (0..10_000).for_each(|key| map.insert(key, key));
        let layer = map.seal(0).unwrap();
        assert_eq!(map.get(&5000), Some(&5000));
        let decoded = layer.0.iter().filter(|page| page.decoded.get().is_some());
        assert_eq!(decoded.count(), 1);
    }
}
