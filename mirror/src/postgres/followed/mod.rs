//! The tables whose log is being read, as of the place it has reached.

mod partitions;
mod regions;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(super) use self::partitions::Repartitioning;
use super::catalog::{Catalog, Table};
use super::codec::Codec;
use super::compare::{check_history, layout_at};
use super::layout::{Column, Layout};
use super::lsn::{Visibility, precedes};
use super::malformed;
use super::pgoutput::{Decoder, Relation, RowChange};
use crate::source::{
    Changes, ColumnBuilder, ColumnOrigin, Fault, Result, SchemaChange, SourceTable,
};

#[derive(Default)]
pub(super) struct Followed {
    /// By id.
    tables: BTreeMap<u32, Entry>,
    /// By the id of the table or partition that rows name.
    routes: HashMap<u32, Route>,
    /// The ids and names of the tables that the mirror has been told to copy.
    reported: BTreeSet<(u32, String)>,
    /// Changes that are not yet passed on to the mirror.
    pub changes: Vec<SchemaChange>,
    /// Set when a table gets rows that are exact only once the log has passed the last catalog.
    pub is_ahead: bool,
    repartitioning: Repartitioning,
    checks_text: bool,
    /// For each partition that was read just now, the transactions that its rows reflect.
    read_as_of: BTreeMap<u32, Visibility>,
}

struct Entry {
    table: Arc<SourceTable>,
    layout: Layout,
    /// The last transaction from which the layout was learnt. A catalog that misses it is older.
    described_by: Option<u32>,
    /// The partitions that the layout lacks until their rows have been read.
    arriving: BTreeSet<u32>,
}

struct Route {
    table_id: u32,
    numbers: Vec<i16>,
    decoder: Option<Decoder>,
}

pub(super) enum RowOutcome {
    Added,
    Skipped,
    /// Nothing was added, because this column of this table has an enum label that is not known.
    NewLabel(u32, i16, String),
}

impl Followed {
    pub fn new(
        tables: &[Arc<SourceTable>],
        repartitioning: Repartitioning,
        checks_text: bool,
    ) -> Result<Self> {
        let mut followed = Self {
            repartitioning,
            checks_text,
            ..Self::default()
        };
        for table in tables {
            let entry = Entry {
                table: table.clone(),
                layout: Layout::of(table)?,
                described_by: None,
                arriving: BTreeSet::new(),
            };
            followed.tables.insert(entry.layout.id, entry);
        }
        Ok(followed)
    }

    /// Takes in a Relation message. `catalog` has seen the `transaction` that it is part of.
    pub fn describe(&mut self, relation: &Relation, transaction: u32, catalog: &Catalog) {
        self.routes.remove(&relation.id);
        let holds = |entry: &&Entry| entry.layout.parts.contains_key(&relation.id);
        let known = self.tables.get(&relation.id);
        let known = known.or_else(|| self.tables.values().find(holds));
        let known = known.map(|entry| entry.layout.id);
        let holder = catalog.holder(relation.id).map(|table| table.layout.id);
        // It may have left one table for another.
        for id in BTreeSet::from_iter(known.into_iter().chain(holder)) {
            self.describe_in(id, relation, transaction, catalog);
        }
        if !self.routes.contains_key(&relation.id) {
            self.note_unrouted(relation);
        }
    }

    fn describe_in(&mut self, id: u32, relation: &Relation, transaction: u32, catalog: &Catalog) {
        let Some(table) = catalog.tables.get(&id).filter(|table| table.is_selected) else {
            return self.drop_table(id);
        };
        self.is_ahead |= self.repartition(table);
        let Some(entry) = self.tables.get_mut(&id) else {
            return;
        };
        entry.described_by = Some(transaction);
        if !table.layout.parts.contains_key(&relation.id) || entry.arriving.contains(&relation.id) {
            return;
        }
        let name = entry.table.name.clone();
        match layout_at(&entry.layout, table, relation, transaction) {
            Ok((layout, numbers)) => {
                self.route(relation.id, id, numbers);
                self.alter(id, &name, layout, table);
            }
            Err(reason) => self.invalidate(id, reason),
        }
    }

    fn route(&mut self, relation: u32, table_id: u32, numbers: Vec<i16>) {
        let route = Route {
            table_id,
            numbers,
            decoder: None,
        };
        self.routes.insert(relation, route);
    }

    pub fn add_row(
        &mut self,
        (relation_id, transaction): (u32, u32),
        (tag, body): (u8, &[u8]),
        row: &mut RowChange,
        changes: &mut Changes,
    ) -> Result<RowOutcome> {
        if self.has_read(relation_id, transaction) {
            return Ok(RowOutcome::Skipped);
        }
        let Some(route) = self.routes.get_mut(&relation_id) else {
            return Ok(RowOutcome::Skipped);
        };
        let Some(Entry { table, layout, .. }) = self.tables.get(&route.table_id) else {
            return Ok(RowOutcome::Skipped);
        };
        if route.decoder.is_none() {
            route.decoder = Decoder::new(table, layout, &route.numbers, self.checks_text);
        }
        let decoder = route.decoder.as_ref().ok_or_else(|| malformed("row"))?;
        row.read(body)?;
        for (number, label) in decoder.labels(row, body) {
            let label = String::from_utf8_lossy(label);
            let labels = layout.column(number).and_then(|c| c.labels.as_ref());
            if labels.is_some_and(|labels| !labels.contains_key(&*label)) {
                return Ok(RowOutcome::NewLabel(layout.id, number, label.into()));
            }
        }
        let id = layout.id;
        match decoder.push(tag, row, body, changes) {
            Ok(()) => Ok(RowOutcome::Added),
            Err(fault) => self
                .give_up(id, fault, changes)
                .map(|()| RowOutcome::Skipped),
        }
    }

    /// Stops following a table after a fault that concerns it alone, and returns any other.
    #[cold]
    pub fn give_up(&mut self, id: u32, fault: Fault, changes: &mut Changes) -> Result<()> {
        if let Some(entry) = self.tables.get(&id) {
            changes.discard(&entry.table);
        }
        match fault {
            Fault::CopyAgain { reason, .. } => self.invalidate(id, reason),
            Fault::Block(block) => {
                self.forget(id);
                self.reported.insert((id, block.table.clone()));
                self.changes.push(SchemaChange::Block(block));
            }
            other => return Err(other),
        }
        Ok(())
    }

    /// Stores a label that a row uses, so that renaming it will be noticed.
    pub fn learn_label(
        &mut self,
        (id, number, label): (u32, i16, String),
        transaction: u32,
        catalog: &Catalog,
    ) {
        let (Some(entry), Some(table)) = (self.tables.get_mut(&id), catalog.tables.get(&id)) else {
            return self.drop_table(id);
        };
        let labels = table.layout.column(number).and_then(|c| c.labels.as_ref());
        // A label that is younger than the row is another one of the same name.
        let version = labels.and_then(|labels| labels.get(&label));
        let Some(&version) = version.filter(|&&version| !precedes(transaction, version)) else {
            return self.invalidate(id, "a label of one of its enums was renamed".into());
        };
        entry.described_by = Some(transaction);
        let (name, mut layout) = (entry.table.name.clone(), entry.layout.clone());
        if let Some(column) = layout.columns.iter_mut().find(|c| c.number == number) {
            column.labels.get_or_insert_default().insert(label, version);
        }
        self.alter(id, &name, layout, table);
    }

    pub fn truncate(&mut self, relations: &BTreeSet<u32>, transaction: u32) {
        let is_hit = |id: &u32| relations.contains(id);
        for id in self.ids(|entry| entry.layout.parts.keys().any(is_hit)) {
            match self.tables.get(&id) {
                Some(entry) if !entry.layout.is_partitioned => {
                    let name = entry.table.name.clone();
                    self.changes.push(SchemaChange::Truncate(name));
                }
                _ => self.truncate_partitions(id, relations, transaction),
            }
        }
    }

    /// Catches up with a catalog that the log has passed. `seen` is `None` if the log is exactly
    /// there. Returns whether doing so again would change nothing.
    pub fn reconcile(&mut self, catalog: &Catalog, seen: Option<&Visibility>) -> bool {
        let (mut is_complete, mut renames) = (true, Vec::new());
        for id in self.ids(|_| true) {
            let table = catalog.tables.get(&id).filter(|table| table.is_selected);
            let (Some(entry), Some(table)) = (self.tables.get_mut(&id), table) else {
                self.drop_table(id);
                continue;
            };
            let name = entry.table.name.clone();
            if name != table.name {
                renames.push((id, table));
            }
            if (entry.described_by.zip(seen)).is_some_and(|(by, seen)| !seen.sees(by)) {
                is_complete = false;
                continue;
            }
            entry.described_by = None;
            self.repartition(table);
            let Some(entry) = self.tables.get(&id) else {
                continue;
            };
            match check_history(&entry.layout, table) {
                Err(reason) => self.invalidate(id, reason),
                Ok(()) => {
                    let layout = partitions::without(&table.layout, &entry.arriving);
                    self.alter(id, &name, layout, table);
                }
            }
        }
        self.rename(renames);
        is_complete
    }

    /// For a catalog that may be older than the layouts. Neither says what lies between, so a
    /// table is invalidated unless it is as in `past`, or as in `present`.
    pub fn reconcile_conservatively(&mut self, past: Option<&Catalog>, present: &Catalog) {
        let is_in = |catalog: &Catalog, entry: &Entry| {
            let table = catalog.named(&entry.table.name);
            table.is_some_and(|table| table.layout == entry.layout && table.unpublished.is_empty())
        };
        let is_same =
            |entry: &Entry| is_in(present, entry) || past.is_some_and(|past| is_in(past, entry));
        for id in self.ids(|entry| !is_same(entry)) {
            self.invalidate(id, "its definition changed".into());
        }
    }

    /// Reports the selected tables that are not followed. One may have had rows before it was
    /// published, so it has to be copied even if it is new.
    pub fn report_others(&mut self, catalog: &Catalog) {
        let is_there = |(id, name): &(u32, String)| {
            (catalog.tables.get(id)).is_some_and(|table| table.name == *name)
        };
        self.reported.retain(is_there);
        for table in catalog.selected() {
            let (id, name) = (table.layout.id, &table.name);
            if !self.tables.contains_key(&id) && self.reported.insert((id, name.clone())) {
                self.changes.push(SchemaChange::Invalidated {
                    table: name.clone(),
                    reason: "it is new to the mirror".into(),
                });
            }
        }
    }

    /// Renames in an order in which each name is free. Tables that swapped names have none.
    fn rename(&mut self, mut renames: Vec<(u32, &Arc<Table>)>) {
        renames.retain(|(id, _)| self.tables.contains_key(id));
        while !renames.is_empty() {
            let is_free = |name: &str| self.tables.values().all(|entry| entry.table.name != name);
            let next = renames.iter().position(|(_, table)| is_free(&table.name));
            let (id, table) = renames.swap_remove(next.unwrap_or(0));
            match self.tables.get(&id).filter(|_| next.is_some()) {
                Some(entry) => self.alter(id, &table.name, entry.layout.clone(), table),
                None => self.drop_table(id),
            }
        }
    }

    fn alter(&mut self, id: u32, name: &str, layout: Layout, catalog_table: &Table) {
        let is_changed = |entry: &&mut Entry| entry.layout != layout || entry.table.name != name;
        let Some(entry) = self.tables.get_mut(&id).filter(is_changed) else {
            return;
        };
        let origin = |(column, codec): (&Column, Codec)| {
            if let Some(position) = entry.layout.position(column.number) {
                return Some(ColumnOrigin::Kept(position));
            }
            let mut value = ColumnBuilder::new(&codec.column_type()).ok()?;
            let missing = catalog_table
                .missing
                .get(&column.number)
                .into_iter()
                .flatten();
            let mut missing = missing.filter(|(part, _)| layout.parts.contains_key(part));
            match missing.next().map(|(_, text)| text) {
                Some(text) => codec.append_text(text.as_bytes(), &mut value)?,
                None => value.append_null(),
            }
            value.finish().ok().map(ColumnOrigin::Added)
        };
        let Some(origins) = layout.mirrored().map(origin).collect() else {
            return self.invalidate(id, "a new column's default does not fit its type".into());
        };
        let to = Arc::new(layout.to_table(name));
        let from = std::mem::replace(&mut entry.table, to.clone()).name.clone();
        entry.layout = layout;
        for route in self.routes.values_mut().filter(|r| r.table_id == id) {
            route.decoder = None;
        }
        self.changes.push(SchemaChange::Alter { from, to, origins });
    }

    fn invalidate(&mut self, id: u32, reason: String) {
        if let Some(table) = self.forget(id) {
            self.reported.insert((id, table.clone()));
            self.changes
                .push(SchemaChange::Invalidated { table, reason });
        }
    }

    fn drop_table(&mut self, id: u32) {
        let dropped = self.forget(id).map(SchemaChange::Drop);
        self.changes.extend(dropped);
    }

    fn forget(&mut self, id: u32) -> Option<String> {
        self.routes.retain(|_, route| route.table_id != id);
        Some(self.tables.remove(&id)?.table.name.clone())
    }

    fn ids(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<u32> {
        let wanted = self.tables.values().filter(|entry| is_wanted(entry));
        wanted.map(|entry| entry.layout.id).collect()
    }
}
