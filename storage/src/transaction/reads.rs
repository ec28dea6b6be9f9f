//! What a transaction has read, and whether another commit would have shown it the same.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use super::draft::Draft;
use crate::format::paths::TableId;
use crate::format::schema::Schema;
use crate::format::snapshot::Snapshot;
use crate::scan::{Difference, Selection, unless_vacuumed};
use crate::store::{Footprint, TableFiles};
use crate::util::lock;
use crate::{Error, ErrorKind, Result, TableName};

/// The most keys that a footprint lists for a table.
const MAX_FOOTPRINT_KEYS: usize = 4096;

/// Clones share it. Undoing a statement leaves its reads, since the caller has seen them.
#[derive(Clone, Default)]
pub(super) struct Reads(Arc<Mutex<BTreeMap<TableId, TableReads>>>);

#[derive(Clone)]
struct TableReads {
    names: Vec<TableName>,
    /// That of the first read. Keys and filters mean nothing under another.
    schema: Arc<Schema>,
    rows: Selection,
    /// Whether rows were read that the transaction itself had written. With a version column,
    /// whether those stay depends on stored versions, which the read did not ask for.
    follows_own_write: bool,
    /// Counts the moves of the transaction onto other rows of the table.
    generation: u64,
}

/// Notes the scans of one table.
#[derive(Clone)]
pub(super) struct Tracker {
    reads: Reads,
    table: TableId,
    generation: u64,
}

impl Tracker {
    /// Once all reads take more than `budget` bytes, the whole table counts as read.
    pub fn note(&self, rows: &Selection, budget: u64) -> Result<()> {
        let mut tables = lock(&self.reads.0);
        let kept: usize = tables.values().map(|reads| reads.rows.memory_bytes()).sum();
        let is_too_much = (kept + rows.memory_bytes()) as u64 > budget;
        match tables.get_mut(&self.table) {
            // The changes since this snapshot have been checked without this read.
            Some(reads) if reads.generation != self.generation => {
                Err(Error::conflict(&reads.names[0]))
            }
            Some(reads) if is_too_much => reads.rows.add(&Selection::all()),
            Some(reads) => reads.rows.add(rows),
            None => Ok(()),
        }
    }

    pub fn note_all(&self) {
        if let Some(reads) = lock(&self.reads.0).get_mut(&self.table) {
            reads.rows = Selection::all();
        }
    }
}

impl Reads {
    /// Notes that the table's name and definition were read.
    pub fn track(&self, name: &TableName, snapshot: &Snapshot, has_written: bool) -> Tracker {
        let mut tables = lock(&self.0);
        let reads = tables.entry(snapshot.table).or_insert_with(|| TableReads {
            names: Vec::new(),
            schema: snapshot.schema.clone(),
            rows: Selection::default(),
            follows_own_write: false,
            generation: 0,
        });
        reads.join(name, &snapshot.schema, has_written);
        Tracker {
            reads: self.clone(),
            table: snapshot.table,
            generation: reads.generation,
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    pub fn footprint(&self) -> Footprint {
        let mut footprint = Footprint::default();
        for (table, reads) in &*lock(&self.0) {
            footprint.add(*table, reads.key_hashes());
        }
        footprint
    }

    /// The hashes of the primary keys that were read, if nothing else was, and only in `table`.
    pub fn keys_of_only(&self, table: TableId) -> Option<HashSet<u64>> {
        let tables = lock(&self.0);
        tables
            .get(&table)
            .filter(|_| tables.len() == 1)?
            .key_hashes()
    }

    /// Adds the reads of another transaction, which hold in `draft` too.
    pub fn adopt(&self, other: &Self, draft: &Draft) -> Result<()> {
        let mut tables = lock(&self.0);
        for (table, others) in &*lock(&other.0) {
            let reads = tables.entry(*table).or_insert_with(|| TableReads {
                rows: Selection::default(),
                ..others.clone()
            });
            let has_written = others.follows_own_write || draft.has_changed(*table);
            for name in &others.names {
                reads.join(name, &others.schema, has_written);
            }
            reads.rows.add(&others.rows)?;
        }
        Ok(())
    }

    /// Fails with a conflict unless `now` shows what was read in `then`. Of `except`, only the name
    /// and the definition must be the same. Gives the tables whose rows differ in other places.
    pub fn check(
        &self,
        then: &Draft,
        now: &Draft,
        except: Option<TableId>,
    ) -> Result<Vec<TableId>> {
        let (tables, mut changed) = (lock(&self.0).clone(), Vec::new());
        for (table, reads) in tables {
            let conflict = || Error::conflict(&reads.names[0]);
            let means_the_same = |name| then.table_id(name).ok() == now.table_id(name).ok();
            if !reads.names.iter().all(means_the_same) {
                return Err(conflict());
            }
            let current = |draft: &Draft| draft.record(table).ok().map(|record| record.current);
            match (current(then), current(now)) {
                (None, None) => continue,
                (Some(old), Some(new)) if old == new && !now.has_changed(table) => continue,
                (Some(_), Some(_)) => {}
                _ => return Err(conflict()),
            }
            let snapshot = |draft: &Draft| match draft.snapshot(table) {
                Err(error) if error.kind() == ErrorKind::Expired => Err(conflict()),
                snapshot => snapshot,
            };
            let (old, new) = (snapshot(then)?, snapshot(now)?);
            if old.schema.version != new.schema.version {
                return Err(conflict());
            }
            let compare = |files: &TableFiles| reads.are_same_in(files, &old, &new);
            if except != Some(table) && unless_vacuumed(&now.files(table), compare)? != Some(true) {
                return Err(conflict());
            }
            changed.extend((old.rows_version != new.rows_version).then_some(table));
        }
        Ok(changed)
    }

    /// The transaction has moved onto other rows of `tables`.
    pub fn advance(&self, tables: &[TableId]) {
        let mut all = lock(&self.0);
        for table in tables {
            all.entry(*table).and_modify(|reads| reads.generation += 1);
        }
    }
}

impl TableReads {
    fn join(&mut self, name: &TableName, schema: &Schema, has_written: bool) {
        if !self.names.contains(name) {
            self.names.push(name.clone());
        }
        if self.schema.version != schema.version {
            self.rows = Selection::all();
        }
        self.follows_own_write |= has_written && schema.version_column.is_some();
    }

    /// `None` unless all reads were of a few primary keys.
    fn key_hashes(&self) -> Option<HashSet<u64>> {
        let keys = self.rows.keys_of(&self.schema.primary_key)?;
        let count: usize = keys.clone().map(|keys| keys.len()).sum();
        (count <= MAX_FOOTPRINT_KEYS)
            .then(|| keys.flat_map(|keys| keys.hashes(0..keys.len())).collect())
    }

    fn are_same_in(&self, files: &TableFiles, then: &Snapshot, now: &Snapshot) -> Result<bool> {
        let key = &self.schema.primary_key;
        let is_exact = self.schema.version == then.schema.version
            && (!self.follows_own_write || self.rows.keys_of(key).is_some());
        if then.rows_version != now.rows_version
            && !(is_exact && self.rows.is_same_in(files, then, now)?)
        {
            return Ok(false);
        }
        // A new tombstone is a change of its key, even if no row had that key.
        let Some([then, now]) = tombstones(then, now) else {
            return Ok(true);
        };
        match is_exact {
            true => (self.rows.keys_in(key, &now.schema)?).is_same_in(files, &then, &now),
            false => Ok(Difference::between(files, &then, &now)?.is_empty()),
        }
    }
}

/// The tombstones of two snapshots, if either has any.
pub(super) fn tombstones(then: &Snapshot, now: &Snapshot) -> Option<[Arc<Snapshot>; 2]> {
    let some = then.tombstones.as_ref().or(now.tombstones.as_ref())?;
    let none = || Arc::new(Snapshot::empty(some.table, some.id, some.schema.clone()));
    Some([then, now].map(|snapshot| snapshot.tombstones.clone().unwrap_or_else(none)))
}
