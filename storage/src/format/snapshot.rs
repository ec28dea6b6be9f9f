//! One state of one table.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::counter::Counter;
use super::envelope::require;
use super::mask::MaskRef;
use super::moves::Moves;
pub(crate) use super::paths::SnapshotRef;
use super::paths::{Id, TableId};
use super::schema::{ColumnId, Schema};
use super::segment::Block;
use crate::WriteReport;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub table: TableId,
    pub id: Id,
    pub previous: Option<SnapshotRef>,
    /// Changes when the rows do, and stays through upkeep.
    pub rows_version: Id,
    pub schema: Arc<Schema>,
    pub segments: Vec<SegmentRef>,
    /// The newest blocks, too few yet to be worth a segment.
    pub loose: Vec<Block>,
    /// The conflict key of the last REPLACE, which new blocks are indexed by.
    pub last_key: Vec<ColumnId>,
    /// The statements that led here from the previous snapshot.
    pub writes: Vec<(String, WriteReport)>,
    pub properties: BTreeMap<String, String>,
    /// The short ids of the blocks that `writes` rewrote, and of those made of their survivors.
    /// Only the block map reads it: the rest of what they did shows against the previous snapshot.
    #[serde(default)]
    pub rewritten: Vec<u64>,
    /// `None` if the table has never had a Delta log.
    #[serde(default)]
    pub publication: Option<Publication>,
    /// The prepared writes among `writes`, so that none is committed twice.
    #[serde(default)]
    pub prepared_writes: Vec<Id>,
    #[serde(default)]
    pub counter: Counter,
    /// The key and version of each versioned delete that no newer row has overruled.
    #[serde(default)]
    pub tombstones: Option<Arc<Snapshot>>,
    /// The input files that have been applied to the table.
    #[serde(default)]
    pub loaded_files: Option<Arc<Snapshot>>,
    #[serde(default)]
    pub moves: Moves,
    /// What it is stored against; until its commit, what the snapshot before it was. A base holds
    /// older values, and the default is none.
    #[serde(skip)]
    pub base: Base,
}

/// The earlier snapshot that one is compressed against.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Base {
    pub file: Option<Id>,
    pub file_bytes: u64,
    /// What commits have spent on the table's snapshots since.
    pub spent_bytes: u64,
}

/// A small table inside a table's snapshot, which queries and Delta readers do not see. It has its
/// own schema, segments and blocks, in the same folder, and shares the outer table's history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Nested {
    Tombstones,
    LoadedFiles,
}

impl Nested {
    pub const ALL: [Self; 2] = [Self::Tombstones, Self::LoadedFiles];
}

/// A snapshot's place in its table's Delta log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Publication {
    pub phase: Phase,
    /// Its Delta version, or the last one if the log has ended. No version is used twice.
    pub version: u64,
    /// The version at which publishing was last turned on.
    pub first_version: u64,
    /// Delta's features, which a log never gives up again.
    pub maps_columns: bool,
    pub has_local_times: bool,
    /// Whether the log has ended with an entry that readers refuse, one version on.
    #[serde(default)]
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    On,
    /// This snapshot turned publishing off.
    Ending,
    Off,
}

/// A segment, and what has happened to its blocks since it was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SegmentRef {
    pub id: Id,
    pub bounds: Arc<Bounds>,
    /// With `changes` applied.
    pub totals: Totals,
    /// By position in the segment: the block's new mask, or `None` if it is gone.
    pub changes: Arc<BTreeMap<u32, Option<MaskRef>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub blocks: u64,
    pub live_rows: u64,
    pub masked_rows: u64,
    pub file_bytes: u64,
}

impl Totals {
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Self {
        blocks.into_iter().fold(Self::default(), |totals, block| {
            totals.plus(Self {
                blocks: 1,
                live_rows: block.live_rows().into(),
                masked_rows: block.masked_rows().into(),
                file_bytes: block.meta.stored_bytes(),
            })
        })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            blocks: self.blocks.saturating_add(other.blocks),
            live_rows: self.live_rows.saturating_add(other.live_rows),
            masked_rows: self.masked_rows.saturating_add(other.masked_rows),
            file_bytes: self.file_bytes.saturating_add(other.file_bytes),
        }
    }

    pub fn stored_rows(self) -> u64 {
        self.live_rows.saturating_add(self.masked_rows)
    }
}

impl Snapshot {
    pub fn empty(table: TableId, id: Id, schema: Arc<Schema>) -> Self {
        Self {
            table,
            id,
            previous: None,
            rows_version: id,
            schema,
            segments: Vec::new(),
            loose: Vec::new(),
            last_key: Vec::new(),
            writes: Vec::new(),
            properties: BTreeMap::new(),
            publication: None,
            rewritten: Vec::new(),
            prepared_writes: Vec::new(),
            counter: Counter::default(),
            tombstones: None,
            loaded_files: None,
            moves: Moves::default(),
            base: Base::default(),
        }
    }

    pub fn nested(&self, which: Nested) -> Option<&Arc<Self>> {
        match which {
            Nested::Tombstones => self.tombstones.as_ref(),
            Nested::LoadedFiles => self.loaded_files.as_ref(),
        }
    }

    pub fn nested_mut(&mut self, which: Nested) -> &mut Option<Arc<Self>> {
        match which {
            Nested::Tombstones => &mut self.tombstones,
            Nested::LoadedFiles => &mut self.loaded_files,
        }
    }

    /// This snapshot, then those nested in it: all that name files.
    pub fn with_nested(&self) -> impl Iterator<Item = &Self> {
        let nested = Nested::ALL.into_iter();
        let nested = nested.filter_map(|which| self.nested(which).map(Arc::as_ref));
        std::iter::once(self).chain(nested)
    }

    /// Removes all rows and tombstones.
    pub fn clear(&mut self, rows_version: Id) {
        self.segments.clear();
        self.loose.clear();
        self.tombstones = None;
        self.rows_version = rows_version;
    }

    pub fn totals(&self) -> Totals {
        let segments = self.segments.iter().map(|segment| segment.totals);
        segments.fold(Totals::of(&self.loose), Totals::plus)
    }

    /// The bounds of the whole table, for `columns`.
    pub fn bounds(&self, columns: &[ColumnId]) -> Bounds {
        let segments = self.segments.iter().map(|segment| &*segment.bounds);
        let loose = self.loose.iter().map(|block| &block.meta.bounds);
        Bounds::union(segments.chain(loose), |column| columns.contains(&column))
    }

    /// The key that new blocks are indexed by; empty if none is known.
    pub fn index_key(&self) -> &[ColumnId] {
        if self.schema.primary_key.is_empty() {
            &self.last_key
        } else {
            &self.schema.primary_key
        }
    }

    /// Checks it as a part of the commit of this number.
    pub fn validate_in(&self, commit: u64) -> Result<(), &'static str> {
        let mut earlier = self.previous.iter().chain(&self.moves.earlier);
        require(
            earlier.all(|earlier| earlier.commit < commit),
            "a table's history is a loop",
        )?;
        self.validate()
    }

    fn validate(&self) -> Result<(), &'static str> {
        self.schema.validate()?;
        let known = |&id| self.schema.position(id).is_ok();
        require(self.last_key.iter().all(known), "a key names no column")?;
        for nested in self.with_nested().skip(1) {
            require(
                nested.table == self.table && nested.with_nested().count() == 1,
                "a nested snapshot does not fit its table",
            )?;
            nested.validate()?;
        }
        self.loose.iter().try_for_each(Block::validate)
    }
}
