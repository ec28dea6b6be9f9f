//! A foreign key while changes are coalesced: which of the child's rows hold which value.

use std::collections::{BTreeMap, BTreeSet};

use super::Followed;
use super::cells::{Cells, Row};
use super::log::TableLog;
use super::table::{Extent, State, Table};
use super::values::{Dictionary, Zeros};
use crate::source::{Action, ColumnTraits, ForeignKey, SourceTable};

pub(super) struct Link {
    pub parent: usize,
    pub child: usize,
    /// Empty if one of them is not mirrored.
    pub parent_columns: Vec<usize>,
    pub columns: Vec<usize>,
    on_delete: Action,
    on_update: Action,
    pub compares_bytes: bool,
    /// Whether no two rows of the parent have values that the source calls equal.
    pub is_to_key: bool,
    /// Whether another foreign key, from or to the child, uses one of `columns`.
    pub shares_columns: bool,
    /// Why no action can be carried out.
    pub obstacle: Option<String>,
    /// Those of `parent_columns` in which a NULL may stand for a value.
    pub false_nulls: Vec<usize>,
    /// Whether the child has columns that may change along with `columns`.
    pub has_computed_columns: bool,
    pub numbers: Dictionary,
    /// By number.
    pub values: Vec<Value>,
    /// Lists of the child's identities: each entry, and the next one.
    entries: Vec<(usize, Option<usize>)>,
    /// The values whose stored children this pass needed and lacked, each with a parent row.
    pub missing: Vec<(usize, Row)>,
    pub missing_extent: Extent,
    pub scratch: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Value {
    /// How much has been read of the stored children that hold it. The rest is of one pass.
    pub extent: Extent,
    /// Starts a list of all rows that hold it, and perhaps some that no longer do.
    pub first_entry: Option<usize>,
    /// A parent row that held it and caused an action.
    pub acting_parent: Option<Row>,
    /// The last change that did so.
    pub acted_in: Option<usize>,
    /// What that parent became; `None` if it was deleted.
    pub acted_to: Option<Row>,
    /// A child row that was given it.
    pub new_child: Option<Row>,
    /// Whether a child was given it while its parent, if any, was a stored one.
    pub needs_stored_parent: bool,
    /// Whether a child may have held it while no parent had these very bytes.
    pub may_be_orphaned: bool,
}

/// The followed tables that an action for one of these changes could start from or change.
pub(super) fn reached_tables(logs: &[TableLog], followed: &Followed) -> Vec<String> {
    let mut children: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for (name, child) in &followed.tables {
        for key in &child.table.foreign_keys {
            children.entry(&key.parent).or_default().push(name);
        }
    }
    let acts = |log: &&TableLog| children.contains_key(&log.table.name) && log.may_cascade();
    let mut due: Vec<_> = logs
        .iter()
        .filter(acts)
        .map(|log| &log.table.name)
        .collect();
    let mut reached = BTreeSet::new();
    while let Some(name) = due.pop() {
        if reached.insert(name) {
            due.extend(children.get(name).into_iter().flatten());
        }
    }
    reached.into_iter().cloned().collect()
}

/// The foreign keys between `tables`, which are in the order of their names.
pub(super) fn between(tables: &mut [Table]) -> Vec<Link> {
    let mut links = Vec::new();
    for child in 0..tables.len() {
        for key in &tables[child].source.clone().foreign_keys {
            if let Ok(parent) = tables.binary_search_by(|table| table.source.name.cmp(&key.parent))
            {
                tables[child].to_parents.push(links.len());
                tables[parent].to_children.push(links.len());
                links.push(Link::new(key, parent, child, tables));
            }
        }
    }
    for number in 0..links.len() {
        let (link, child) = (&links[number], &tables[links[number].child]);
        let others = child.to_parents.iter().filter(|&&other| other != number);
        let held = others.flat_map(|&other| &links[other].columns);
        let referred_to = child.to_children.iter();
        let referred_to = referred_to.flat_map(|&other| &links[other].parent_columns);
        let mut used = held.chain(referred_to);
        let shares_columns = used.any(|column| link.columns.contains(column));
        links[number].shares_columns = shares_columns;
    }
    links
}

fn positions(table: &SourceTable, names: &[String]) -> Vec<usize> {
    let position = |name: &String| {
        let (name, mut columns) = (name.to_lowercase(), table.columns.iter());
        columns.position(|column| column.name.to_lowercase() == name)
    };
    let positions: Option<_> = names.iter().map(position).collect();
    positions.unwrap_or_default()
}

fn traits(table: &SourceTable, column: usize) -> Option<&ColumnTraits> {
    table.traits.as_ref()?.get(column)
}

impl Link {
    fn new(key: &ForeignKey, parent: usize, child: usize, tables: &[Table]) -> Self {
        let (from, to) = (&tables[child].source, &tables[parent].source);
        let columns = positions(from, &key.columns);
        let parent_columns = positions(to, &key.parent_columns);
        let is_comparable = |(&held, &referred_to): (&usize, &usize)| {
            let column_type = &from.columns[held].column_type;
            let [ours, theirs] = [traits(from, held), traits(to, referred_to)];
            *column_type == to.columns[referred_to].column_type
                && column_type.can_be_key()
                && ours.map(|it| &it.layout) == theirs.map(|it| &it.layout)
        };
        // In a key, a value that cannot be kept exactly stops the mirror.
        let lossy = |is_lossy: fn(&ColumnTraits) -> bool| {
            let mut columns = parent_columns.clone();
            columns.retain(|it| !to.key.contains(it) && traits(to, *it).is_some_and(is_lossy));
            columns
        };
        let obstacle = if columns.is_empty() || columns.len() != parent_columns.len() {
            Some("uses a column that is not mirrored")
        } else if !columns.iter().zip(&parent_columns).all(is_comparable) {
            Some("joins columns of different types")
        } else if !lossy(|traits| traits.merges_values).is_empty() {
            Some("may join values that the mirror cannot tell apart")
        } else if tables[child].is_replaying {
            Some("acted while the copy was being caught up")
        } else {
            None
        };
        Self {
            parent,
            child,
            on_delete: key.on_delete,
            on_update: key.on_update,
            compares_bytes: key.compares_bytes,
            is_to_key: parent_columns == to.key && !tables[parent].is_replaying,
            shares_columns: false,
            obstacle: obstacle.map(|what| format!("its foreign key to {} {what}", to.name)),
            false_nulls: lossy(|traits| traits.has_false_nulls),
            has_computed_columns: from
                .traits
                .iter()
                .flatten()
                .any(|traits| traits.is_computed),
            numbers: Dictionary::default(),
            values: Vec::new(),
            entries: Vec::new(),
            missing: Vec::new(),
            missing_extent: Extent::Nothing,
            scratch: Vec::new(),
            parent_columns,
            columns,
        }
    }

    pub fn action(&self, is_delete: bool) -> Action {
        match is_delete {
            true => self.on_delete,
            false => self.on_update,
        }
    }

    pub fn start_pass(&mut self, cells: &Cells, child: &Table) {
        for value in &mut self.values {
            *value = Value {
                extent: value.extent,
                ..Value::default()
            };
        }
        self.entries.clear();
        self.missing.clear();
        self.missing_extent = Extent::Nothing;
        for (identity, stored) in child.stored.iter().enumerate() {
            if let Some(row) = stored.row {
                self.add_child(cells, identity, row);
            }
        }
    }

    /// The number of the value in `scratch`.
    pub fn number(&mut self) -> usize {
        let number = self.numbers.add(&self.scratch);
        if number == self.values.len() {
            self.values.push(Value::default());
        }
        number
    }

    fn add_child(&mut self, cells: &Cells, identity: usize, row: Row) -> Option<usize> {
        if self.obstacle.is_some() || cells.has_null(row, &self.columns) {
            return None;
        }
        cells.encode(row, &self.columns, Zeros::Equal, &mut self.scratch);
        let number = self.number();
        let next = self.values[number].first_entry.replace(self.entries.len());
        self.entries.push((identity, next));
        Some(number)
    }

    /// Lists a row that the log or an action has just written.
    pub fn add_new_child(&mut self, cells: &Cells, identity: usize, row: Row, parent: &Table) {
        let number = self.add_child(cells, identity, row);
        let Some(number) = number.filter(|_| !self.compares_bytes) else {
            return;
        };
        let value = &mut self.values[number];
        value.new_child = Some(row);
        let of_parent = parent.identities.find(&self.scratch);
        match of_parent.map(|identity| parent.states[identity]) {
            Some(State::Live(_)) => {}
            None | Some(State::Untouched) => value.needs_stored_parent = true,
            Some(_) => value.may_be_orphaned = true,
        }
    }

    /// Whether this link has already acted, for that change, on the value that `child` holds.
    pub fn has_acted_on(&mut self, cells: &Cells, child: Row, change: usize) -> bool {
        cells.encode(child, &self.columns, Zeros::Equal, &mut self.scratch);
        let number = self.numbers.find(&self.scratch);
        number.is_some_and(|number| self.values[number].acted_in == Some(change))
    }

    /// Takes the next identity off a value's list.
    pub fn next_child(&mut self, number: usize) -> Option<usize> {
        let first = &mut self.values[number].first_entry;
        let identity;
        (identity, *first) = self.entries[(*first)?];
        Some(identity)
    }
}
