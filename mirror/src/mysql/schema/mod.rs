//! A table's definition on the source, and the mirrored table that follows from it.

mod column;
mod partitioning;

use serde::{Deserialize, Serialize};
use upfuse_storage::ColumnType;

pub(super) use self::column::{Column, DefaultValue, Kind, Size};
pub(super) use self::partitioning::{Function, Partition, Partitioning, Value, parse_time};
use super::client::quoted;
use crate::source::{
    Action, ForeignKey, Message, Problem, Result, Selection, SourceColumn, SourceTable,
};
pub(super) use crate::source::{invalid, is_same_name};

pub(super) const PRIMARY: &str = "PRIMARY";
/// The column that `sql_generate_invisible_primary_key` adds.
pub(super) const ROW_ID: &str = "my_row_id";

/// What is mirrored, and how the server treats names.
#[derive(Debug, Default)]
pub(super) struct Scope {
    pub selection: Selection,
    /// Of databases and tables. The case of other names never counts.
    pub ignores_case: bool,
    pub stores_lowercase: bool,
    pub is_mariadb: bool,
    pub version: (u32, u32),
}

impl Scope {
    /// The same for all ways to write the name of one table or database.
    pub fn fold(&self, name: &str) -> String {
        match self.ignores_case {
            true => name.to_lowercase(),
            false => name.into(),
        }
    }

    pub fn is_same(&self, left: &str, right: &str) -> bool {
        left == right || (self.ignores_case && is_same_name(left, right))
    }

    pub fn is_same_table(&self, left: &TableName, right: &TableName) -> bool {
        self.is_same(&left.database, &right.database) && self.is_same(&left.table, &right.table)
    }

    pub fn databases(&self) -> impl Iterator<Item = &str> {
        self.selection.schemas.sources()
    }

    pub fn is_ours(&self, database: &str) -> bool {
        self.databases().any(|ours| self.is_same(database, ours))
    }

    pub fn selects(&self, name: &TableName) -> bool {
        self.is_ours(&name.database) && self.selection.has_table(&self.name_of(name))
    }

    /// The one string that the mirror knows a table by.
    pub fn name_of(&self, name: &TableName) -> String {
        self.selection.schemas.name_of(&name.database, &name.table)
    }

    pub fn locate(&self, name: &str) -> TableName {
        let (database, table) = self.selection.schemas.split(name);
        TableName {
            database: database.into(),
            table: table.into(),
        }
    }

    /// The same for all ways to write a table's name.
    pub fn key(&self, name: &TableName) -> TableName {
        TableName {
            database: self.fold(&name.database),
            table: self.fold(&name.table),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    /// As SQL.
    pub fn path(&self) -> String {
        format!("{}.{}", quoted(&self.database), quoted(&self.table))
    }
}

/// It is stored as the `detail` of a [`SourceTable`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Definition {
    /// All of them, excluded ones too, in the order of the log's rows.
    pub columns: Vec<Column>,
    pub uniques: Vec<Unique>,
    pub references: Vec<Reference>,
    /// What a new column takes if it names none.
    pub charset: String,
    /// Whether an index may have added columns of its own, which the log has after the others.
    pub may_hide_columns: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitioning: Option<Partitioning>,
}

/// The primary key or a unique index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Unique {
    pub name: String,
    pub columns: Vec<String>,
    /// How many leading columns it sorts by their whole value, in one direction.
    pub sorted_columns: usize,
}

/// A foreign key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reference {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

impl Reference {
    pub fn has_action(&self) -> bool {
        self.on_delete != Action::Nothing || self.on_update != Action::Nothing
    }
}

impl Definition {
    pub fn of(table: &SourceTable) -> Result<Self> {
        Self::deserialize(&table.detail).map_err(|error| {
            let name = &table.name;
            invalid(Message::from(format!(
                "cannot read the stored definition of table {name} ({error}): copy it again with "
)).with_option("resync", name))
        })
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        (self.columns.iter()).position(|other| is_same_name(&other.name, column))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.position(name)?)
    }

    /// The primary key and the unique indexes that hold no NULL, best first. One whose different
    /// values can be mirrored as the same is no key here.
    pub fn keys(&self) -> impl Iterator<Item = &Unique> {
        let is_filled = |name: &String| {
            (self.column(name)).is_some_and(|it| !it.nullable && !it.kind.has_equal_labels())
        };
        let mut keys: Vec<_> = self.uniques.iter().collect();
        keys.retain(|unique| unique.columns.iter().all(is_filled));
        keys.sort_by_key(|unique| unique.name != PRIMARY);
        keys.into_iter()
    }

    /// The table as the mirror holds it, or all problems that prevent it. There are none if its
    /// columns show that it must be left out.
    pub fn describe(&self, name: &str, scope: &Scope) -> Result<SourceTable, Vec<Problem>> {
        let names = self.columns.iter().map(|column| (&*column.name, None));
        scope.selection.notice(name, None, names);
        if !scope.selection.has_table(name) {
            return Err(Vec::new());
        }
        let mut problems = Vec::new();
        let mut columns = Vec::new();
        for column in &self.columns {
            if !scope.selection.has_column(name, &column.name) {
                continue;
            }
            if let Some(cause) = column.depends_on.as_ref().filter(|_| column.is_virtual) {
                let path = format!("{name}.{}", column.name);
                let what =
                    format!("the virtual column {path} has no one value: it depends on {cause}");
                let fix = Message::from("make it STORED, or ").then(Message::exclude(&path));
                problems.push(problem(name, what, fix));
                continue;
            }
            let is_text = scope.selection.is_text(name, &column.name);
            match column.kind.column_type() {
                Ok(_) if is_text && column.kind.has_zero_dates() => columns.push(SourceColumn {
                    name: column.name.clone(),
                    column_type: ColumnType::String,
                    nullable: column.nullable,
                }),
                Ok(column_type) if is_text && column_type != ColumnType::String => {
                    problems.push(problem(
                        name,
                        format!(
                            "column {name}.{} is no date, and only dates can be mirrored as text",
                            column.name
                        ),
                        Message::from("leave it out of ").then(Message::option_name("as_text")),
                    ))
                }
                Ok(column_type) => columns.push(SourceColumn {
                    name: column.name.clone(),
                    column_type,
                    nullable: column.nullable || column.kind.has_zero_dates(),
                }),
                Err(what) => problems.push(problem(
                    name,
                    format!("column {name}.{} has {what}", column.name),
                    Message::exclude(&format!("{name}.{}", column.name)),
                )),
            }
        }
        if columns.is_empty() && problems.is_empty() {
            let what = format!("all columns of table {name} are excluded");
            problems.push(problem(name, what, Message::exclude(name)));
        }
        let position = |name: &String| columns.iter().position(|it| is_same_name(&it.name, name));
        let positions = |unique: &Unique| unique.columns.iter().map(position).collect();
        let key: Vec<usize> = self.keys().find_map(positions).unwrap_or_default();
        key.iter().for_each(|&key| columns[key].nullable = false);

        let mut foreign_keys = Vec::new();
        for reference in self.references.iter().filter(|it| it.has_action()) {
            match self.foreign_key(name, reference, scope) {
                Ok(foreign_key) => foreign_keys.extend(foreign_key),
                Err(problem) => problems.push(problem),
            }
        }
        let traits = |mirrored: &SourceColumn| {
            let is_printed = mirrored.column_type == ColumnType::String;
            Some(self.column(&mirrored.name)?.traits(is_printed))
        };
        match problems.is_empty() {
            false => Err(problems),
            true => Ok(SourceTable {
                name: name.into(),
                traits: columns.iter().map(traits).collect(),
                columns,
                key,
                foreign_keys,
                detail: serde_json::json!(self),
            }),
        }
    }

    /// `None` if the key's actions change only excluded columns.
    fn foreign_key(
        &self,
        name: &str,
        reference: &Reference,
        scope: &Scope,
    ) -> Result<Option<ForeignKey>, Problem> {
        let (parent, selection) = (&reference.parent, &scope.selection);
        let has_own = |column: &String| selection.has_column(name, column);
        if reference.on_delete != Action::Cascade && !reference.columns.iter().any(has_own) {
            return Ok(None);
        }
        let has_parents = |column: &String| selection.has_column(&scope.name_of(parent), column);
        if !scope.selects(parent)
            || !reference.columns.iter().all(has_own)
            || !reference.parent_columns.iter().all(has_parents)
        {
            let what = format!(
                "the foreign key {} changes rows of table {name} without logging them, and the \
                 mirror lacks its columns or those of {}.{}",
                quoted(&reference.name),
                parent.database,
                parent.table,
            );
            let fix = match scope.is_ours(&parent.database) {
                true => Message::from("mirror both tables with the key's columns, or ")
                    .then(Message::exclude(name)),
                false => Message::from(format!("add database {} to the URL, or ", parent.database))
                    .then(Message::exclude(name)),
            };
            return Err(problem(name, what, fix));
        }
        let columns = || {
            reference
                .columns
                .iter()
                .filter_map(|name| self.column(name))
        };
        Ok(Some(ForeignKey {
            columns: columns().map(|column| column.name.clone()).collect(),
            parent: scope.name_of(parent),
            parent_columns: reference.parent_columns.clone(),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
            // Even the binary collations mostly ignore spaces at the end.
            compares_bytes: !columns().any(|column| matches!(column.kind, Kind::Text { .. })),
        }))
    }
}

pub(super) fn problem(table: &str, what: String, fix: Message) -> Problem {
    Problem {
        table: Some(table.into()),
        what,
        fix,
    }
}
