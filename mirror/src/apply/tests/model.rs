//! A source that makes each change row by row, as InnoDB does, and logs what InnoDB would.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use upfuse_storage::{ColumnType, Error};

use crate::source::{
    Action, Changes, ColumnBuilder, ForeignKey, RowKind, SourceColumn, SourceTable,
};

/// Each number stands for one value of the column's type.
pub type Row = Vec<Option<i64>>;

/// The texts for the first numbers, each with its class under a collation that ignores case,
/// accents and trailing spaces.
const WORDS: [(&str, i64); 8] = [
    ("a", 0),
    ("a rather long text", 1),
    ("", 2),
    ("e", 3),
    ("A ", 0),
    ("é", 3),
    ("日本", 6),
    ("A RATHER LONG TEXT", 1),
];
const FLOATS: [f64; 4] = [0.0, f64::NAN, -0.0, f64::INFINITY];

/// How much of the rows the log holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Image {
    Full,
    /// The old key, and the new values that changed.
    Minimal,
    /// The old key only if it changed, and the new row without its unchanged text.
    Toast,
}

#[derive(Clone)]
pub struct ModelTable {
    pub table: Arc<SourceTable>,
    pub rows: Vec<Row>,
}

pub struct Model {
    pub tables: BTreeMap<String, ModelTable>,
    pub changes: Changes,
    pub image: Image,
    pub cascades: bool,
    pub ignores_case: bool,
    /// Rows that actions have changed.
    pub acted: usize,
    pub random: Rng,
}

/// A table from `id name:text x:float`, where `key` gives the key's positions.
pub fn table(name: &str, columns: &str, key: &[usize]) -> SourceTable {
    let column = |(position, column): (usize, &str)| {
        let (name, kind) = column.split_once(':').unwrap_or((column, ""));
        SourceColumn {
            name: name.into(),
            column_type: match kind {
                "text" => ColumnType::String,
                "float" => ColumnType::Float64,
                "json" => ColumnType::Json,
                _ => ColumnType::Int32,
            },
            nullable: !key.contains(&position) && kind != "required",
        }
    };
    SourceTable {
        name: name.into(),
        columns: columns.split(' ').enumerate().map(column).collect(),
        key: key.into(),
        foreign_keys: Vec::new(),
        detail: serde_json::Value::Null,
        traits: Some(Vec::new()),
    }
}

impl SourceTable {
    /// Adds a foreign key from `a b` to `parent.x y`.
    pub fn referring(
        mut self,
        columns: &str,
        to: &str,
        on_delete: Action,
        on_update: Action,
    ) -> Self {
        let names = |names: &str| names.split(' ').map(String::from).collect();
        let (parent, parent_columns) = to.split_once('.').unwrap();
        self.foreign_keys.push(ForeignKey {
            columns: names(columns),
            parent: parent.into(),
            parent_columns: names(parent_columns),
            on_delete,
            on_update,
            compares_bytes: true,
        });
        self
    }

    fn positions(&self, names: &[String]) -> Vec<usize> {
        let position = |name: &String| self.columns.iter().position(|column| column.name == *name);
        names.iter().map(|name| position(name).unwrap()).collect()
    }
}

pub fn append(builder: &mut ColumnBuilder, column_type: &ColumnType, value: Option<i64>) {
    let Some(value) = value else {
        return builder.append_null();
    };
    match column_type {
        ColumnType::String => match WORDS.get(value as usize) {
            Some((word, _)) => builder.append_bytes(word.as_bytes()),
            None => builder.append_bytes(format!("{value:0200}").as_bytes()),
        },
        ColumnType::Json => builder.append_bytes(format!("[{value}]").as_bytes()),
        ColumnType::Float64 => {
            builder.append_float(FLOATS.get(value as usize).copied().unwrap_or(value as f64));
        }
        _ => builder.append_integer(value),
    }
}

impl Model {
    pub fn new(tables: Vec<SourceTable>, seed: u64) -> Self {
        let empty = |table: SourceTable| {
            let (name, table, rows) = (table.name.clone(), Arc::new(table), Vec::new());
            (name, ModelTable { table, rows })
        };
        Self {
            tables: tables.into_iter().map(empty).collect(),
            changes: Changes::default(),
            image: Image::Full,
            cascades: true,
            ignores_case: false,
            acted: 0,
            random: Rng::with_seed(seed),
        }
    }

    /// Inserts, updates or deletes a row, unless a constraint forbids it.
    pub fn change_at_random(&mut self, values: i64) {
        let ModelTable { table, rows } = self.random.choice(self.tables.values()).unwrap().clone();
        let kind = self.random.u32(0..10);
        let old = self.random.choice(&rows).filter(|_| kind >= 5).cloned();
        let cells = table
            .columns
            .iter()
            .enumerate()
            .map(|(position, column)| match &old {
                Some(old) if self.random.u32(0..3) > 0 => old[position],
                _ if column.nullable && self.random.u32(0..6) == 0 => None,
                _ => Some(self.random.i64(0..values)),
            });
        let new = Some(cells.collect()).filter(|_| old.is_none() || kind < 9);
        let before = (self.tables.clone(), self.acted);
        match self.carry_out(&table.name, old.clone(), new.clone(), &[]) {
            Some(()) => self.log(&table.name, old, new),
            None => (self.tables, self.acted) = before,
        }
    }

    pub fn change(&mut self, table: &str, old: Option<Row>, new: Option<Row>) {
        self.carry_out(table, old.clone(), new.clone(), &[])
            .unwrap();
        self.log(table, old, new);
    }

    /// Whether the source calls some cells of two rows equal.
    fn matches(&self, table: &SourceTable, row: &Row, columns: &[usize], values: &Row) -> bool {
        columns.iter().zip(values).all(|(&column, value)| {
            let is_loose =
                self.ignores_case && table.columns[column].column_type == ColumnType::String;
            let class = |value: i64| match WORDS.get(value as usize) {
                Some((_, class)) if is_loose => *class,
                _ => value,
            };
            value.is_some() && value.map(class) == row[column].map(class)
        })
    }

    /// `updating` has a table for each level of actions above, if that level was an update.
    fn carry_out(
        &mut self,
        name: &str,
        old: Option<Row>,
        new: Option<Row>,
        updating: &[Option<&str>],
    ) -> Option<()> {
        let pick =
            |row: &Row, columns: &[usize]| columns.iter().map(|&at| row[at]).collect::<Row>();
        let table = self.tables[name].table.clone();
        if updating.len() > 15 || (new.is_some() && updating.contains(&Some(name))) {
            return None;
        }
        if let Some(old) = &old {
            let rows = &mut self.tables.get_mut(name)?.rows;
            rows.swap_remove(rows.iter().position(|row| row == old)?);
        }
        if let Some(new) = &new {
            let key = pick(new, &table.key);
            let has_key = |row| !key.is_empty() && self.matches(&table, row, &table.key, &key);
            let mut cells = table.columns.iter().zip(new);
            if self.tables[name].rows.iter().any(has_key)
                || cells.any(|(column, cell)| !column.nullable && cell.is_none())
            {
                return None;
            }
            self.tables.get_mut(name)?.rows.push(new.clone());
        }
        let Some(old) = old.filter(|_| self.cascades) else {
            return Some(());
        };
        let mut references = Vec::new();
        for child in self.tables.values() {
            let keys = child
                .table
                .foreign_keys
                .iter()
                .filter(|key| key.parent == name);
            references.extend(keys.map(|key| (child.table.clone(), key.clone())));
        }
        self.random.shuffle(&mut references);
        let updating = [updating, &[new.is_some().then_some(name)]].concat();
        for (child, key) in references {
            let (from, columns) = (
                table.positions(&key.parent_columns),
                child.positions(&key.columns),
            );
            let (value, next) = (pick(&old, &from), new.as_ref().map(|new| pick(new, &from)));
            let action = if new.is_some() {
                key.on_update
            } else {
                key.on_delete
            };
            if next.as_ref() == Some(&value) {
                continue;
            }
            let refers = |row: &&Row| self.matches(&child, row, &columns, &value);
            let rows: Vec<_> = self.tables[&child.name]
                .rows
                .iter()
                .filter(refers)
                .cloned()
                .collect();
            for row in rows {
                let values = match action {
                    Action::Nothing => return None,
                    Action::SetNull => Some(vec![None; columns.len()]),
                    Action::Cascade => next.clone(),
                };
                let changed = values.map(|values| {
                    let mut changed = row.clone();
                    columns
                        .iter()
                        .zip(values)
                        .for_each(|(&at, value)| changed[at] = value);
                    changed
                });
                // An action on an earlier one may have reached this row too.
                let rows = &self.tables[&child.name].rows;
                if changed.is_none()
                    && !rows.contains(&row)
                    && !self.has_changed(&child, &columns, &value)
                {
                    continue;
                }
                self.acted += 1;
                self.carry_out(&child.name, Some(row), changed, &updating)?;
            }
        }
        Some(())
    }

    /// Whether a row of `child` still holds `value`, so that one which is missing was perhaps
    /// changed.
    fn has_changed(&self, child: &SourceTable, columns: &[usize], value: &Row) -> bool {
        let mut rows = self.tables[&child.name].rows.iter();
        rows.any(|row| self.matches(child, row, columns, value))
    }

    pub fn log(&mut self, name: &str, old: Option<Row>, new: Option<Row>) {
        let table = self.tables[name].table.clone();
        let (image, has_key) = (self.image, !table.key.is_empty());
        let mut push = |kind, row: &Row, is_left_out: &dyn Fn(usize) -> bool| {
            let pushed = self
                .changes
                .push::<Error>(&table, kind, self.cascades, |changes| {
                    for (at, column) in table.columns.iter().enumerate() {
                        match is_left_out(at) {
                            true if kind == RowKind::After => changes.append_unchanged(at),
                            true => changes.append_unknown(at),
                            false => {
                                append(&mut changes.rows.columns[at], &column.column_type, row[at])
                            }
                        }
                    }
                    Ok(())
                });
            pushed.unwrap();
        };
        let is_unknown = |at| has_key && image != Image::Full && !table.key.contains(&at);
        match (&old, &new) {
            (Some(old), Some(new)) => {
                let keeps_key = has_key && table.key.iter().all(|&at| old[at] == new[at]);
                if !(image == Image::Toast && keeps_key) {
                    push(RowKind::Before, old, &is_unknown);
                }
                push(RowKind::After, new, &|at| {
                    let is_text = table.columns[at].column_type == ColumnType::String;
                    let is_toast = image == Image::Toast && is_text && !table.key.contains(&at);
                    old[at] == new[at] && (image == Image::Minimal || is_toast)
                });
            }
            (Some(old), None) => push(RowKind::Delete, old, &is_unknown),
            (None, Some(new)) => push(RowKind::Insert, new, &|_| false),
            (None, None) => {}
        }
    }
}
