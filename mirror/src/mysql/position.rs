//! What a position in the binary log is made of.

use serde::{Deserialize, Serialize};

use super::gtids::Gtids;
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
    /// All that lies before, if the mirror goes by GTIDs.
    pub gtids: Option<Gtids>,
}

impl BinlogPosition {
    /// With GTIDs it counts transactions, and so means the same on a replica that takes over.
    pub fn order(&self) -> u64 {
        match &self.gtids {
            Some(gtids) => gtids.count(),
            None => file_number(&self.file) << OFFSET_BITS | self.offset,
        }
    }

    pub fn text(&self) -> String {
        match &self.gtids {
            Some(gtids) if gtids.count() > 0 => gtids.to_string(),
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
    /// The database's default character set, which a new table takes.
    pub charset: String,
    /// The XA transactions that are prepared but not ended, oldest first.
    #[serde(rename = "prepared")]
    pub pending_xa: Vec<PendingXa>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PendingXa {
    pub id: String,
    /// Where its changes are, if it has any for the mirrored database.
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
