//! The mirrored schemas' tables at one moment.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::layout::Layout;
use crate::source::Problem;

/// A poll whose catalog is forgotten costs a new copy of each table that has changed.
const MAX_REMEMBERED: usize = 1024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Catalog {
    /// By id, selected or not. Partitions are not among them.
    pub tables: BTreeMap<u32, Arc<Table>>,
    /// What the mirror's own publication lists and must not.
    pub unwanted: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Table {
    pub name: String,
    pub layout: Layout,
    pub is_selected: bool,
    /// By column number and part, what the rows older than that column read, unless it is NULL.
    pub missing: BTreeMap<i16, BTreeMap<u32, String>>,
    /// By column number, the last transaction that changed a label or a field of its type.
    pub types_changed_by: BTreeMap<i16, u32>,
    /// The partitions whose every row has been published.
    pub created_as_partitions: BTreeSet<u32>,
    /// Whether the publication lists it by name, which keeps it from being made unlogged.
    pub stays_logged: bool,
    /// Whether other tables inherit from it.
    pub has_children: bool,
    /// The ids and paths of what the publication lacks for this table.
    pub unpublished: BTreeMap<u32, String>,
    /// Why the table cannot be mirrored, whoever asks.
    pub problems: Vec<Problem>,
    /// Why it is not copied, although a table that is followed already goes on.
    pub inexact: Vec<Problem>,
}

/// The catalogs that polls and snapshots saw, for the log to catch up with.
#[derive(Default)]
pub(super) struct Catalogs {
    polled: VecDeque<(u64, Arc<Catalog>)>,
    /// The newest snapshot's, with its position.
    pub of_snapshot: Option<(u64, Arc<Catalog>)>,
}

impl Catalog {
    pub fn selected(&self) -> impl Iterator<Item = &Table> {
        let tables = self.tables.values().map(Arc::as_ref);
        tables.filter(|table| table.is_selected)
    }

    pub fn named(&self, name: &str) -> Option<&Table> {
        self.selected().find(|table| table.name == name)
    }

    /// The table whose rows this relation holds.
    pub fn holder(&self, part: u32) -> Option<&Table> {
        let holds = |table: &&Arc<Table>| table.layout.parts.contains_key(&part);
        let table = self.tables.get(&part);
        Some(table.or_else(|| self.tables.values().find(holds))?)
    }
}

impl Table {
    /// What the publication lacks, as a list in SQL.
    pub fn to_publish(&self) -> String {
        let paths = self.unpublished.values().map(|path| format!("ONLY {path}"));
        paths.collect::<Vec<_>>().join(", ")
    }
}

impl Catalogs {
    /// Gives the catalog a number, the same as the previous one's if nothing differs.
    pub fn remember(&mut self, mut catalog: Catalog) -> (u64, Arc<Catalog>) {
        let mut number = 1;
        if let Some((last_number, last)) = self.polled.back() {
            if **last == catalog {
                return (*last_number, last.clone());
            }
            number += last_number;
            for (id, table) in &mut catalog.tables {
                if let Some(same) = last.tables.get(id).filter(|known| *known == table) {
                    *table = same.clone();
                }
            }
        }
        if self.polled.len() == MAX_REMEMBERED {
            self.polled.pop_front();
        }
        let entry = (number, Arc::new(catalog));
        self.polled.push_back(entry.clone());
        entry
    }

    pub fn get(&self, number: u64) -> Option<Arc<Catalog>> {
        let entry = self.polled.iter().rfind(|entry| entry.0 == number)?;
        Some(entry.1.clone())
    }
}
