//! The names of the files in a Delta log.

use crate::format::paths::{self, DELTA_LOG, Id, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LogFile {
    Entry(u64),
    Checkpoint(u64),
    LastCheckpoint,
    /// Any of those before it gets its name.
    Staged(Id),
}

pub(super) fn folder(table: TableId) -> String {
    format!("{}/{DELTA_LOG}", table.folder())
}

impl LogFile {
    pub fn path(self, table: TableId) -> String {
        format!("{}/{}", folder(table), self.name())
    }

    fn name(self) -> String {
        match self {
            Self::Entry(version) => format!("{version:020}.json"),
            Self::Checkpoint(version) => format!("{version:020}.checkpoint.parquet"),
            Self::LastCheckpoint => "_last_checkpoint".into(),
            Self::Staged(id) => format!(".{id}.tmp"),
        }
    }

    /// `None` for a file that upfuse did not name, which it never touches.
    pub fn parse(name: &str) -> Option<Self> {
        let file = match name.split_once('.') {
            None => Self::LastCheckpoint,
            Some(("", staged)) => Self::Staged(Id::parse(staged.strip_suffix(".tmp")?)?),
            Some((version, "json")) => Self::Entry(paths::number(version)?),
            Some((version, _)) => Self::Checkpoint(paths::number(version)?),
        };
        (file.name() == name).then_some(file)
    }

    pub fn version(self) -> Option<u64> {
        match self {
            Self::Entry(version) | Self::Checkpoint(version) => Some(version),
            Self::LastCheckpoint | Self::Staged(_) => None,
        }
    }
}
