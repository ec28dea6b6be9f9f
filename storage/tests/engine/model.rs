//! What REPLACE means, on a list of rows.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::values::Values;

/// The number of each column's value; `None` is NULL.
pub type Row = Vec<Option<u32>>;

pub struct Model {
    pub values: Vec<Values>,
    pub version: Option<usize>,
    pub rows: Vec<Row>,
    /// By key, the deletes that no row has overruled. Only a table with versions has any.
    pub tombstones: HashMap<Vec<u32>, Row>,
}

/// Rows added, replaced and deleted.
pub type Counts = [u64; 3];

impl Model {
    /// `None` if some part is NULL, which equals nothing. The order of `key` does not matter.
    pub fn key(&self, row: &Row, key: &[usize]) -> Option<Vec<u32>> {
        let columns = (0..row.len()).filter(|column| key.contains(column));
        columns
            .map(|column| Some(self.values[column].rank(row[column]?)))
            .collect()
    }

    fn is_older(&self, row: &Row, than: &Row) -> bool {
        self.version
            .is_some_and(|version| self.key(row, &[version]) < self.key(than, &[version]))
    }

    fn is_deleted(&self, key: &[u32], row: &Row) -> bool {
        let tombstone = self.tombstones.get(key);
        tombstone.is_some_and(|tombstone| !self.is_older(tombstone, row))
    }

    /// The input is each row with whether it only deletes. `None` if a repeated key is refused.
    pub fn replace(
        &mut self,
        key: &[usize],
        input: &[(Row, bool)],
        last_wins: bool,
    ) -> Option<Counts> {
        let mut winners: HashMap<Vec<u32>, &(Row, bool)> = HashMap::new();
        let mut added = Vec::new();
        for change in input {
            let Some(key) = self.key(&change.0, key) else {
                added.extend((!change.1).then(|| change.0.clone()));
                continue;
            };
            match winners.get(&key) {
                Some(_) if !last_wins && self.version.is_none() => return None,
                Some(kept) if self.is_older(&change.0, &kept.0) => {}
                Some(kept)
                    if self.version.is_some() && kept.1 && !self.is_older(&kept.0, &change.0) => {}
                _ => drop(winners.insert(key, change)),
            }
        }
        winners.retain(|key, (row, _)| !self.is_deleted(key, row));
        let (mut replaced, mut removed) = (HashSet::new(), 0);
        for stored in std::mem::take(&mut self.rows) {
            match self
                .key(&stored, key)
                .and_then(|key| Some((*winners.get(&key)?, key)))
            {
                Some((winner, key)) if !self.is_older(&winner.0, &stored) => {
                    removed += 1;
                    replaced.extend((!winner.1).then_some(key));
                    continue;
                }
                Some((_, key)) => drop(winners.remove(&key)),
                None => {}
            }
            self.rows.push(stored);
        }
        for (key, (row, deletes)) in winners.iter().filter(|_| self.version.is_some()) {
            match deletes {
                true => self.tombstones.insert(key.clone(), row.clone()),
                false => self.tombstones.remove(key),
            };
        }
        added.extend(
            winners
                .values()
                .filter(|(_, deletes)| !deletes)
                .map(|(row, _)| row.clone()),
        );
        let replaced = replaced.len() as u64;
        let counts = [added.len() as u64 - replaced, replaced, removed - replaced];
        self.rows.extend(added);
        Some(counts)
    }

    /// Whether the row's key was deleted at its version or a higher one.
    pub fn is_late(&self, primary_key: &[usize], row: &Row) -> bool {
        self.key(row, primary_key)
            .is_some_and(|key| self.is_deleted(&key, row))
    }

    /// `None` if it would repeat a primary key. No row may be late.
    pub fn insert(&mut self, primary_key: &[usize], input: &[Row]) -> Option<Counts> {
        let keys: HashSet<_> = self
            .rows
            .iter()
            .chain(input)
            .map(|row| self.key(row, primary_key))
            .collect();
        if !primary_key.is_empty() && keys.len() < self.rows.len() + input.len() {
            return None;
        }
        self.tombstones
            .retain(|key, _| !keys.contains(&Some(key.clone())));
        self.rows.extend_from_slice(input);
        Some([input.len() as u64, 0, 0])
    }
}

/// A key, a version, and whether the row only deletes.
pub type VersionedRow = (i64, i64, bool);

/// A table of keys and versions: for each key, the greatest of its changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versioned(pub BTreeMap<i64, (i64, bool)>);

impl Versioned {
    /// Gives the rows added, replaced, deleted and ignored.
    pub fn apply(&mut self, rows: &[VersionedRow]) -> [u64; 4] {
        let mut winners = BTreeMap::new();
        for &(key, version, deletes) in rows {
            let winner = winners.entry(key).or_insert((version, deletes));
            *winner = (version, deletes).max(*winner);
        }
        let mut counts = [0, 0, 0, (rows.len() - winners.len()) as u64];
        for (key, change @ (_, deletes)) in winners {
            let stored = self.0.get(&key).copied();
            if Some(change) < stored || (deletes && Some(change) == stored) {
                counts[3] += 1;
                continue;
            }
            let is_live = matches!(stored, Some((_, false)));
            match deletes {
                true => counts[2] += u64::from(is_live),
                false => counts[usize::from(is_live)] += 1,
            }
            self.0.insert(key, change);
        }
        counts
    }

    /// The key and version of each row that is not deleted.
    pub fn live(&self) -> impl Iterator<Item = (i64, i64)> {
        let live = self.0.iter().filter(|(_, (_, is_deleted))| !is_deleted);
        live.map(|(key, (version, _))| (*key, *version))
    }
}
