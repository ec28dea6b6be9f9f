//! Commits, and the hint that leads to the newest.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use super::catalog::{Catalog, TableRecord};
use super::envelope::{Stored, require};
use super::migration;
use super::packed::Packed;
use super::paths::{Id, TableId};
use super::snapshot::{Publication, Snapshot};

/// How many of the commits before it a commit records.
const ANCESTORS: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Commit {
    /// From 1. Number 0 is the empty database, and has no file.
    pub number: u64,
    pub id: Id,
    pub time_us: i64,
    /// The short ids of the commits before this one, newest first.
    pub ancestors: Vec<u64>,
    pub catalog: Catalog,
    /// The snapshots of the tables that this commit changes, until it is published, and in format 1.
    /// `Store::carried` finds one in either form.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// The same snapshots, as they are stored.
    #[serde(default)]
    pub packed: Vec<Packed>,
}

impl Commit {
    /// The state of a database before its first commit.
    pub fn genesis() -> Self {
        Self {
            number: 0,
            id: Id::new(0, 0),
            time_us: 0,
            ancestors: Vec::new(),
            catalog: Catalog::genesis(),
            snapshots: Vec::new(),
            packed: Vec::new(),
        }
    }

    /// The `ancestors` of the commit after this one.
    pub fn lineage(&self) -> Vec<u64> {
        let ids = [self.id.short()]
            .into_iter()
            .chain(self.ancestors.iter().copied());
        ids.take(ANCESTORS).collect()
    }

    /// Whether this commit descends from `earlier`; `None` if that lies too far back to tell.
    pub fn descends_from(&self, earlier: &Self) -> Option<bool> {
        let distance = self.number.checked_sub(earlier.number + 1)?;
        Some(*self.ancestors.get(distance as usize)? == earlier.id.short())
    }

    /// The tables whose snapshots it carries.
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.publications().map(|(table, _)| table)
    }

    /// Those tables, each with its snapshot's place in a Delta log.
    pub fn publications(&self) -> impl Iterator<Item = (TableId, Option<Publication>)> {
        let plain = self.snapshots.iter().map(|it| (it.table, it.publication));
        plain.chain(self.packed.iter().map(|it| (it.table, it.publication)))
    }
}

impl Stored for Commit {
    const KIND: u8 = b'C';

    fn validate(&self) -> Result<(), &'static str> {
        require(self.number < 1 << 62, "its number is impossible")?;
        for (_, record) in self.catalog.tables.recent() {
            require(
                record.oldest <= record.current.commit && record.current.commit <= self.number,
                "a table's history lies in the future",
            )?;
        }
        let mut snapshots = self.snapshots.iter();
        snapshots.try_for_each(|snapshot| snapshot.validate_in(self.number))
    }

    fn migrate(&mut self, version: u16) {
        self.catalog.migrate(version);
        if version >= 2 {
            return;
        }
        for snapshot in &mut self.snapshots {
            migration::mark_expressions(Arc::make_mut(&mut Arc::make_mut(snapshot).schema));
        }
    }
}

/// The number of a commit known to be durable. Of fixed length, to be overwritten in place.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hint(#[serde(with = "serde_bytes")] [u8; 8]);

impl Hint {
    pub fn new(number: u64) -> Self {
        Self(number.to_le_bytes())
    }

    pub fn number(&self) -> u64 {
        u64::from_le_bytes(self.0)
    }
}

impl Stored for Hint {
    const KIND: u8 = b'H';

    fn validate(&self) -> Result<(), &'static str> {
        require(self.number() < 1 << 62, "its number is impossible")
    }
}
