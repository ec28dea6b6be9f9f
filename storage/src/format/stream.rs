//! A stream, as the catalog stores it.

use serde::{Deserialize, Serialize};

use super::position::Position;
use super::schema::same_name;
use crate::TableName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamRecord {
    /// As spelt at creation.
    pub name: String,
    /// Tells it from any other stream that has had its name.
    pub id: u64,
    /// The table whose changes it gives. `position` may lie in one that had this name before.
    pub table: TableName,
    /// The rows that its consumer has seen; `None` if it has seen none.
    pub position: Option<Position>,
    /// Chosen anew by each consumer that advances it.
    pub token: u64,
    pub created_us: i64,
    pub advanced_us: Option<i64>,
    pub comment: Option<String>,
}

impl StreamRecord {
    pub fn follows(&self, table: &TableName) -> bool {
        same_name(&self.table.database, &table.database)
            && same_name(&self.table.table, &table.table)
    }
}
