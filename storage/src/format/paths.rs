//! Ids, and where each kind of file lies in a database.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) const HINT: &str = "latest";
pub(crate) const COMMITS: &str = "commits";
pub(crate) const CATALOG: &str = "catalog";
pub(crate) const FLOORS: &str = "floors";
pub(crate) const TABLES: &str = "tables";
/// Within a table's folder.
pub(crate) const DELTA_LOG: &str = "_delta_log";

/// A version 7 UUID. The time in it tells VACUUM how old a file that no commit names is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id(#[serde(with = "serde_bytes")] [u8; 16]);

impl Id {
    pub fn new(time_us: i64, random: u128) -> Self {
        let mut bytes = [0; 10];
        bytes.copy_from_slice(&random.to_le_bytes()[..10]);
        let millis = (time_us / 1000).max(0) as u64;
        let uuid = uuid::Builder::from_unix_timestamp_millis(millis, &bytes);
        Self(uuid.into_uuid().into_bytes())
    }

    pub fn parse(text: &str) -> Option<Self> {
        Uuid::try_parse(text)
            .ok()
            .map(|uuid| Self(uuid.into_bytes()))
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0
    }

    pub fn time_us(self) -> i64 {
        (u128::from_be_bytes(self.0) >> 80) as i64 * 1000
    }

    /// The random end of the id.
    pub fn short(self) -> u64 {
        u128::from_be_bytes(self.0) as u64
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).simple().fmt(f)
    }
}

/// Names a table for its whole life, whatever it is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TableId(pub u64);

impl TableId {
    pub fn folder(self) -> String {
        format!("{TABLES}/{:016x}", self.0)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let id = Self(u64::from_str_radix(name, 16).ok()?);
        id.folder().ends_with(&format!("/{name}")).then_some(id)
    }
}

/// Where a snapshot is carried. The id exposes a stray commit that took a vacuumed number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SnapshotRef {
    pub commit: u64,
    pub id: Id,
}

/// A file in a table's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum TableFile {
    Block(Id),
    Masks(Id),
    Segment(Id),
    /// What snapshots are compressed against.
    Base(Id),
    /// Keys of a prepared write. No commit names them.
    Keys(Id),
}

impl TableFile {
    pub fn id(self) -> Id {
        let (Self::Block(id)
        | Self::Masks(id)
        | Self::Segment(id)
        | Self::Base(id)
        | Self::Keys(id)) = self;
        id
    }

    pub fn path(self, table: TableId) -> String {
        format!("{}/{}", table.folder(), self.name())
    }

    pub fn name(self) -> String {
        match self {
            Self::Block(id) => format!("{id}.parquet"),
            Self::Masks(id) => format!("deletion_vector_{}.bin", Uuid::from_bytes(id.0)),
            Self::Segment(id) => format!("{id}.segment"),
            Self::Base(id) => format!("{id}.base"),
            Self::Keys(id) => format!("{id}.keys"),
        }
    }

    /// `None` for a file that upfuse did not name, which it never touches.
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let file = match extension {
            "parquet" => Self::Block(Id::parse(stem)?),
            "segment" => Self::Segment(Id::parse(stem)?),
            "base" => Self::Base(Id::parse(stem)?),
            "keys" => Self::Keys(Id::parse(stem)?),
            _ => Self::Masks(Id::parse(stem.strip_prefix("deletion_vector_")?)?),
        };
        (file.name() == name).then_some(file)
    }
}

pub(crate) fn commit(number: u64) -> String {
    format!("{COMMITS}/{number:020}")
}

pub(crate) fn floor(number: u64) -> String {
    format!("{FLOORS}/{number:020}")
}

/// The number in the name of a commit or floor.
pub(crate) fn number(name: &str) -> Option<u64> {
    let number = name.parse::<i64>().ok().filter(|_| name.len() == 20)?;
    u64::try_from(number).ok()
}

/// A layer of the catalog, by the first commit that names it.
pub(crate) fn layer(commit: u64, id: Id) -> String {
    format!("{CATALOG}/{commit:020}-{id}")
}

pub(crate) fn parse_layer(name: &str) -> Option<(u64, Id)> {
    let (commit, id) = name.split_once('-')?;
    let parsed = Id::parse(id).filter(|parsed| parsed.to_string() == id);
    number(commit).zip(parsed)
}

/// Where a commit is written before it gets its number.
pub(crate) fn staged_commit(id: Id) -> String {
    format!("{COMMITS}/{id}.tmp")
}

pub(crate) fn staged_commit_id(name: &str) -> Option<Id> {
    Id::parse(name.strip_suffix(".tmp")?)
}
