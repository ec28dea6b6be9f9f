//! The statement that MariaDB logs as a note before its rows.
//!
//! MariaDB can log a REPLACE as an update, and under a partial row image leaves out the columns
//! that went back to their defaults. Only the statement tells them from columns that did not
//! change.

use crate::mysql::bytes::lossy;
use crate::mysql::ddl::{Dialect, updated_table};
use crate::mysql::schema::{Scope, TableName};

/// The table's name comes early, after comments at most.
const KEPT_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Annotation {
    text: Vec<u8>,
    /// The ids of all tables that the statement may write, also through triggers and functions.
    tables: Vec<u64>,
}

impl Annotation {
    pub fn set(&mut self, text: &[u8]) {
        self.clear();
        (self.text).extend_from_slice(&text[..text.len().min(KEPT_BYTES)]);
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.tables.clear();
    }

    pub fn add_table(&mut self, id: u64) {
        if !self.text.is_empty() {
            self.tables.push(id);
        }
    }

    /// Whether it surely replaces no row of `table`: it is an UPDATE or INSERT of that very table,
    /// which no trigger or function may then write.
    pub fn only_updates<'a>(
        &self,
        table: &TableName,
        scope: &Scope,
        name_of: impl Fn(u64) -> Option<&'a TableName>,
    ) -> bool {
        // The note does not say in which database the statement ran.
        let has_same_name =
            |other: &TableName| other != table && scope.is_same(&other.table, &table.table);
        let named = updated_table(&lossy(&self.text), &Dialect::plain(scope, &table.database));
        named.is_some_and(|it| scope.is_same_table(&it, table))
            && !self
                .tables
                .iter()
                .any(|&id| name_of(id).is_none_or(has_same_name))
    }
}
