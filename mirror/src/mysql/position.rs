//! What a position in the binary log is made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gtids::{Gtid, Gtids};
use crate::source::{Position, Result, invalid};

/// The low bits of an order. One transaction can make a file far larger than its limit.
const OFFSET_BITS: u32 = 38;

/// A position between two transactions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BinlogPosition {
    /// The identity of the server that has this file.
    pub server: String,
    pub file: String,
    /// The second at which the file began. It tells the file from a later one of the same name.
    pub created: u32,
    pub offset: u64,
    /// All that lies before, if the source has GTIDs. They find the place on another server.
    pub gtids: Option<Gtids>,
    /// Whether `offset` divides the log as `gtids` do. A replica may have logged transactions in
    /// another order, so there only the GTIDs count until all of them are passed.
    #[serde(default)]
    pub is_exact: bool,
    #[serde(default)]
    pub last: Option<Mark>,
}

/// What tells a transaction from another one that took its place, or its GTID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The order of its start, if that is in the log of the position's server.
    pub start: Option<u64>,
    /// Of its first events, as that server logged them.
    pub digest: u32,
    /// A time that replicas log unchanged.
    pub stamp: i64,
    pub gtid: Option<Gtid>,
    /// On MariaDB, the one before it in its domain.
    pub follows: Option<Gtid>,
}

impl BinlogPosition {
    /// Orders can be compared only on one server.
    pub fn order(&self) -> u64 {
        file_number(&self.file) << OFFSET_BITS | self.offset
    }

    /// The offset of an order that lies in this position's file.
    pub fn offset_of(&self, order: u64) -> Option<u64> {
        (order >> OFFSET_BITS == file_number(&self.file)).then_some(order % (1 << OFFSET_BITS))
    }

    /// The GTIDs, where the file and offset cannot be trusted.
    pub fn only_gtids(&self) -> Option<&Gtids> {
        self.gtids.as_ref().filter(|_| !self.is_exact)
    }

    /// A place in the same file, for a reader that needs no GTIDs.
    pub fn at_offset(&self, offset: u64) -> Self {
        Self {
            offset,
            gtids: None,
            last: None,
            ..self.clone()
        }
    }

    pub fn text(&self) -> String {
        match &self.gtids {
            Some(gtids) if gtids.is_of_mysql() || self.file.is_empty() => gtids.to_string(),
            _ => format!("{}:{}", self.file, self.offset),
        }
    }
}

pub(super) fn file_number(file: &str) -> u64 {
    let number = file.rsplit('.').next();
    number.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// All that a reader needs to go on from a position. It is stored as a position's `resume`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    #[serde(rename = "place")]
    pub position: BinlogPosition,
    /// Each database's default character set, which a new table takes.
    #[serde(default)]
    pub charsets: BTreeMap<String, String>,
    /// That of the one database, as earlier releases stored it.
    #[serde(default, skip_serializing)]
    pub charset: Option<String>,
    /// The XA transactions that are prepared but not ended, oldest first.
    #[serde(rename = "prepared")]
    pub pending_xa: Vec<PendingXa>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PendingXa {
    pub id: String,
    /// Where its changes are, if it has any for a mirrored database.
    pub start: Option<BinlogPosition>,
}

impl Bookmark {
    pub fn of(position: &Position) -> Result<Self> {
        serde_json::from_str(&position.resume).map_err(|error| {
            let text = &position.text;
            invalid(format!(
                "the stored position {text} is not MySQL's: {error}"
            ))
        })
    }

    pub fn to_position(&self) -> Position {
        Position {
            order: self.position.order(),
            text: self.position.text(),
            resume: serde_json::json!(self).to_string(),
        }
    }
}
