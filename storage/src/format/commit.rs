//! Commits, the catalog that each carries, and the hint that names the newest.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::envelope::{Stored, require};
use super::migration;
use super::paths::{Id, TableId};
use super::schema::fold_case;
use super::snapshot::{Publication, Snapshot, SnapshotRef};
use crate::TableName;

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
    /// The snapshots of the tables that this commit changed.
    pub snapshots: Vec<Arc<Snapshot>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// By folded name.
    pub databases: BTreeMap<String, Namespace>,
    /// With the time of the drop, oldest first.
    pub dropped_databases: Vec<(Namespace, i64)>,
    /// Live tables, and dropped ones that VACUUM has not yet removed.
    pub tables: BTreeMap<TableId, TableRecord>,
    /// History up to this time has been vacuumed.
    pub vacuumed_until_us: i64,
    /// VACUUM may delete uncommitted files older than this, so no commit may bring one.
    pub orphans_before_us: i64,
    pub properties: BTreeMap<String, String>,
}

/// What SQL calls a database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub name: String,
    /// By folded name: the name as spelt, and what it names.
    pub entries: BTreeMap<String, (String, Named)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Named {
    Table(TableId),
    View(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub current: SnapshotRef,
    /// The commit that carries the oldest snapshot that VACUUM has left.
    pub oldest: u64,
    /// Commits whose snapshots brought older files back.
    pub restores: Vec<u64>,
    /// Its name and the time, once it is dropped.
    pub dropped: Option<(TableName, i64)>,
    /// That of the current snapshot, so that Delta logs are checked without reading it.
    #[serde(default)]
    pub publication: Option<Publication>,
}

impl Namespace {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            entries: BTreeMap::new(),
        }
    }
}

impl Commit {
    /// The state of a database before its first commit.
    pub fn genesis() -> Self {
        let default = TableName::DEFAULT_DATABASE;
        Self {
            number: 0,
            id: Id::new(0, 0),
            time_us: 0,
            ancestors: Vec::new(),
            catalog: Catalog {
                databases: [(fold_case(default), Namespace::new(default))].into(),
                ..Catalog::default()
            },
            snapshots: Vec::new(),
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

    pub fn snapshot(&self, table: TableId) -> Option<&Arc<Snapshot>> {
        self.snapshots
            .iter()
            .find(|snapshot| snapshot.table == table)
    }
}

impl Stored for Commit {
    const KIND: u8 = b'C';

    fn validate(&self) -> Result<(), &'static str> {
        require(self.number < 1 << 62, "its number is impossible")?;
        for record in self.catalog.tables.values() {
            require(
                record.oldest <= record.current.commit && record.current.commit <= self.number,
                "a table's history lies in the future",
            )?;
        }
        self.snapshots.iter().try_for_each(|snapshot| {
            let earlier = |previous: SnapshotRef| previous.commit < self.number;
            require(
                snapshot.previous.is_none_or(earlier),
                "a table's history is a loop",
            )?;
            snapshot.validate()
        })
    }

    fn migrate(&mut self, version: u16) {
        if version >= 2 {
            return;
        }
        let catalog = &mut self.catalog;
        let dropped = catalog.dropped_databases.iter_mut();
        let live = catalog.databases.values_mut();
        for database in live.chain(dropped.map(|(database, _)| database)) {
            for (_, named) in database.entries.values_mut() {
                if let Named::View(query) = named {
                    migration::mark_view(query);
                }
            }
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
