//! A point in a table's history, in a form that can be stored.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::paths::{Id, TableId};
use super::snapshot::{Snapshot, SnapshotRef};
use crate::{Error, Result};

/// The rows that a table had at one commit. Its text can be stored and parsed again.
///
/// It stays good while any snapshot with those rows is the table's newest or oldest, even if upkeep
/// and VACUUM have replaced the one that it was taken from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub(crate) table: TableId,
    pub(crate) at: SnapshotRef,
    pub(crate) rows_version: Id,
}

impl Position {
    pub(crate) fn of(snapshot: &Snapshot, commit: u64) -> Self {
        let id = snapshot.id;
        Self {
            table: snapshot.table,
            at: SnapshotRef { commit, id },
            rows_version: snapshot.rows_version,
        }
    }

    /// Whether no write lies between the two. Upkeep and most kinds of ALTER may.
    pub fn has_same_rows(&self, other: &Self) -> bool {
        (self.table, self.rows_version) == (other.table, other.rows_version)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, SnapshotRef { commit, id }) = (self.table.0, self.at);
        write!(f, "{table}.{commit}.{id}.{}", self.rows_version)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [table, commit, id, rows] = Vec::from_iter(text.split('.')).try_into().ok()?;
            let (commit, id) = (str::parse(commit).ok()?, Id::parse(id)?);
            Some(Self {
                table: TableId(table.parse().ok()?),
                at: SnapshotRef { commit, id },
                rows_version: Id::parse(rows)?,
            })
        };
        parse().ok_or_else(|| Error::invalid(format!("{text:.120} is not a position in a table")))
    }
}
