//! What REPLACE means, on a list of rows.

use std::collections::{HashMap, HashSet};

use crate::values::Values;

/// The number of each column's value; `None` is NULL.
pub type Row = Vec<Option<u32>>;

pub struct Model {
    pub values: Vec<Values>,
    pub version: Option<usize>,
    pub rows: Vec<Row>,
}

/// Rows added, replaced and deleted.
pub type Counts = [u64; 3];

impl Model {
    /// `None` if some part is NULL, which equals nothing.
    pub fn key(&self, row: &Row, key: &[usize]) -> Option<Vec<u32>> {
        key.iter()
            .map(|&column| Some(self.values[column].rank(row[column]?)))
            .collect()
    }

    fn is_older(&self, row: &Row, than: &Row) -> bool {
        self.version
            .is_some_and(|version| self.key(row, &[version]) < self.key(than, &[version]))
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
                _ => drop(winners.insert(key, change)),
            }
        }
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

    /// `None` if it would repeat a primary key.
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
        self.rows.extend_from_slice(input);
        Some([input.len() as u64, 0, 0])
    }
}
