//! The followed tables at one position in the log, and what each logged statement does to them.

mod alter;
mod introspect;
mod origins;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::introspect::{complete_labels, list_tables, read_definitions};
use self::origins::trace_columns;
use super::ddl::{Body, Clause, Constraint, Dialect, Statement};
use super::schema::{Definition, Kind, Reference, Scope, TableName};
use crate::source::{ColumnOrigin, Message, Result, SchemaChange, SourceTable, invalid};

const UNCLEAR: &str = "a statement changed it in a way that the log does not spell out";

#[derive(Clone)]
pub(super) struct Followed {
    pub table: Arc<SourceTable>,
    pub definition: Definition,
}

pub(super) struct Catalog {
    scope: Arc<Scope>,
    /// By folded name.
    tables: BTreeMap<String, Followed>,
    /// The database's default character set.
    pub charset: String,
    /// Changes that are not yet passed on to the mirror.
    pub changes: std::collections::VecDeque<SchemaChange>,
}

impl Catalog {
    pub fn new(scope: Arc<Scope>, tables: &[Arc<SourceTable>], charset: String) -> Result<Self> {
        let follow = |table: &Arc<SourceTable>| {
            let (table, definition) = (table.clone(), Definition::of(table)?);
            Ok((scope.fold(&table.name), Followed { table, definition }))
        };
        Ok(Self {
            tables: tables.iter().map(follow).collect::<Result<_>>()?,
            scope,
            charset,
            changes: Default::default(),
        })
    }

    pub fn get(&self, name: &TableName) -> Option<&Followed> {
        let is_ours = self.scope.is_ours(&name.database);
        (self.tables.get(&self.scope.fold(&name.table))).filter(|_| is_ours)
    }

    pub fn apply(&mut self, statement: Statement, dialect: &Dialect) -> Result<()> {
        match statement {
            Statement::Harmless => {}
            Statement::Create {
                name,
                body,
                may_exist,
            } => self.create(&name, body, may_exist, dialect),
            Statement::Drop(names) => names.iter().for_each(|name| self.drop(name)),
            Statement::Rename(pairs) => pairs.iter().for_each(|(old, new)| self.rename(old, new)),
            Statement::Truncate(name) => {
                let table = self.get(&name).map(|it| it.table.name.clone());
                self.changes.extend(table.map(SchemaChange::Truncate));
            }
            Statement::Rebuild(names) => names
                .iter()
                .for_each(|name| self.invalidate_timestamps(name)),
            Statement::Alter { name, clauses } => {
                if clauses.iter().any(|it| matches!(it, Clause::MixedRename)) {
                    self.handle_mixed_rename(&name, &clauses)?;
                }
                if dialect.may_shift_timestamps {
                    self.invalidate_timestamps(&name);
                }
                self.alter(&name, &clauses, dialect);
            }
            Statement::Unclear { old, new } => {
                old.iter()
                    .for_each(|name| self.invalidate_followed(name, UNCLEAR));
                new.iter().for_each(|name| self.invalidate(name, UNCLEAR));
            }
            Statement::Database { name, .. } if !self.scope.is_ours(&name) => {}
            Statement::Database {
                drops,
                charset,
                may_exist,
                ..
            } => {
                if drops {
                    let tables = std::mem::take(&mut self.tables).into_values();
                    (self.changes)
                        .extend(tables.map(|it| SchemaChange::Drop(it.table.name.clone())));
                }
                if let Some(charset) = charset.filter(|_| !may_exist || self.charset.is_empty()) {
                    self.charset = charset;
                }
            }
            // Through a trigger, view or function it can have changed any table.
            Statement::Write => {
                self.invalidate_all("a client logged a statement in place of its rows")
            }
        }
        Ok(())
    }

    fn invalidate_timestamps(&mut self, name: &TableName) {
        let has_timestamp = |Followed { table, definition }: &Followed| {
            let mut mirrored = (table.columns.iter()).filter_map(|it| definition.column(&it.name));
            mirrored.any(|column| matches!(column.kind, Kind::Timestamp(_)))
        };
        if self.get(name).is_some_and(has_timestamp) {
            let reason = "it was altered in a time zone that may have shifted its TIMESTAMP values";
            self.invalidate(name, reason);
        }
    }

    /// When one ALTER renames and rebuilds a table, MariaDB drops its foreign keys and leaves its
    /// children with the old name. MySQL shows the children's keys, but ceases to act on them, so
    /// that not even a new copy would tell.
    fn handle_mixed_rename(&mut self, name: &TableName, clauses: &[Clause]) -> Result<()> {
        let mut children = self.children(name);
        children.retain(|child| !self.scope.is_same(&child.table, &name.table));
        if !self.scope.is_mariadb && !children.is_empty() {
            let children: Vec<_> = children.into_iter().map(|child| child.table).collect();
            let (parent, children) = (&name.table, children.join(","));
            return Err(invalid(Message::from(format!(
                "one ALTER TABLE renamed and changed table {parent}, after which MySQL may skip the \
                 actions of the foreign keys that refer to it: drop those keys of {children} and \
                 add them again, then use "
)).with_option("resync", &children)));
        }
        self.invalidate_children(name);
        let adds = |clause: &Clause| matches!(clause, Clause::Constrain(Constraint::Reference(_)));
        let has_references = |it: &Followed| !it.definition.references.is_empty();
        if self.get(name).is_some_and(has_references) || clauses.iter().any(adds) {
            self.invalidate_followed(name, "renaming it may have changed its foreign keys");
        }
        Ok(())
    }

    /// Stops following a table, and those whose rows it changes through foreign keys.
    pub fn invalidate(&mut self, name: &TableName, reason: &str) {
        if self.scope.selects(name) {
            let known = self.tables.remove(&self.scope.fold(&name.table));
            self.changes.push_back(SchemaChange::Invalidated {
                table: known.map_or(name.table.clone(), |it| it.table.name.clone()),
                reason: reason.into(),
            });
            self.invalidate_children(name);
        }
    }

    pub fn invalidate_followed(&mut self, name: &TableName, reason: &str) {
        if self.get(name).is_some() {
            self.invalidate(name, reason);
        }
    }

    pub fn invalidate_children(&mut self, parent: &TableName) {
        let reason = format!("its foreign key depends on table {}", parent.table);
        for child in self.children(parent) {
            self.invalidate_followed(&child, &reason);
        }
    }

    pub fn invalidate_all(&mut self, reason: &str) {
        for followed in std::mem::take(&mut self.tables).into_values() {
            let (table, reason) = (followed.table.name.clone(), reason.into());
            self.changes
                .push_back(SchemaChange::Invalidated { table, reason });
        }
    }

    /// The followed tables whose mirrored rows a change to `parent` can change.
    pub fn children(&self, parent: &TableName) -> Vec<TableName> {
        let is_child = |followed: &&Followed| {
            let mut keys = followed.table.foreign_keys.iter();
            self.scope.is_ours(&parent.database)
                && keys.any(|key| self.scope.is_same(&key.parent, &parent.table))
        };
        let children = self.tables.values().filter(is_child);
        children.map(|child| self.name_of(child)).collect()
    }

    fn name_of(&self, followed: &Followed) -> TableName {
        TableName {
            database: self.scope.database.clone(),
            table: followed.table.name.clone(),
        }
    }

    fn create(&mut self, name: &TableName, body: Body, may_exist: bool, dialect: &Dialect) {
        if !self.scope.selects(name) || (may_exist && self.get(name).is_some()) {
            return;
        }
        // CREATE OR REPLACE.
        self.drop(name);
        let definition = match body {
            // The table may be one that this log does not follow, with rows in it.
            _ if may_exist => None,
            Body::Defined(draft) if draft.obstacle().is_some() => None,
            Body::Defined(draft) => Some(Definition::create(
                &name.table,
                draft,
                &self.charset,
                dialect,
            )),
            Body::Like(model) => self.get(&model).map(|model| Definition {
                references: Vec::new(),
                ..model.definition.clone()
            }),
            Body::Unclear => None,
        };
        let followed = definition.and_then(|it| self.describe(&name.table, it).ok());
        let Some(followed) = followed else {
            return self.invalidate(name, "it is new");
        };
        (self.changes).push_back(SchemaChange::Create(followed.table.clone()));
        self.tables.insert(self.scope.fold(&name.table), followed);
    }

    fn drop(&mut self, name: &TableName) {
        if let Some(table) = self.get(name).map(|it| it.table.name.clone()) {
            self.tables.remove(&self.scope.fold(&table));
            self.changes.push_back(SchemaChange::Drop(table));
        }
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        match self.get(old).cloned() {
            Some(followed) if self.scope.selects(new) => {
                let mut definition = followed.definition.clone();
                definition.rename(&followed.table.name, &new.table);
                for reference in &mut definition.references {
                    if self.refers(reference, old) {
                        reference.parent = new.clone();
                    }
                }
                if let Err(reason) = self.replace(&followed, &new.table, definition, None) {
                    self.drop(old);
                    self.invalidate(new, &reason);
                }
            }
            Some(_) => self.drop(old),
            None => self.invalidate(new, &format!("it was renamed from {}", old.table)),
        }
        let is_followed = self.get(new).is_some();
        self.edit_references(old, |reference| reference.parent = new.clone());
        if !is_followed {
            self.invalidate_children(new);
        }
    }

    fn alter(&mut self, name: &TableName, clauses: &[Clause], dialect: &Dialect) {
        let rename_parent_columns = |reference: &mut Reference| {
            for column in &mut reference.parent_columns {
                if let Some(new) = clauses.iter().find_map(|it| it.new_name_of(column)) {
                    *column = new.into();
                }
            }
        };
        if let Some(followed) = self.get(name).cloned() {
            let (table, mut old) = (&followed.table.name, followed.definition.clone());
            let to_itself = old.references.iter_mut().filter(|it| self.refers(it, name));
            to_itself.for_each(rename_parent_columns);
            let outcome = match old.alter(table, clauses, dialect) {
                Some((new, origins)) => self.replace(&followed, table, new, Some(&origins)),
                None => Err(UNCLEAR.into()),
            };
            if let Err(reason) = outcome {
                self.invalidate(name, &reason);
            }
        }
        self.edit_references(name, rename_parent_columns);
        let new_name = clauses.iter().rev().find_map(|clause| match clause {
            Clause::RenameTable(new) => Some(new),
            _ => None,
        });
        if let Some(new) = new_name.filter(|new| *new != name) {
            self.rename(name, new);
        }
    }

    fn refers(&self, reference: &Reference, parent: &TableName) -> bool {
        self.scope
            .is_same(&reference.parent.database, &parent.database)
            && self.scope.is_same(&reference.parent.table, &parent.table)
    }

    /// Changes the foreign keys with which other tables refer to `parent`.
    fn edit_references(&mut self, parent: &TableName, edit: impl Fn(&mut Reference)) {
        let own = self.get(parent).map(|it| it.table.name.clone());
        let refers = |it: &&Followed| {
            let mut references = it.definition.references.iter();
            own.as_ref() != Some(&it.table.name) && references.any(|it| self.refers(it, parent))
        };
        let children = self.tables.values().filter(refers);
        for name in children.map(|it| self.name_of(it)).collect::<Vec<_>>() {
            let Some(child) = self.get(&name).cloned() else {
                continue;
            };
            let mut definition = child.definition.clone();
            let references = definition.references.iter_mut();
            references
                .filter(|it| self.refers(it, parent))
                .for_each(&edit);
            if let Err(reason) = self.replace(&child, &name.table, definition, None) {
                self.invalidate(&name, &reason);
            }
        }
    }

    fn describe(&self, name: &str, mut definition: Definition) -> Result<Followed, String> {
        // A statement may write a parent's columns in another case than the parent has them.
        for index in 0..definition.references.len() {
            let mut reference = definition.references[index].clone();
            let parent = match self.scope.is_same(&reference.parent.table, name) {
                true => Some(&definition),
                false => self.get(&reference.parent).map(|it| &it.definition),
            };
            for column in &mut reference.parent_columns {
                if let Some(known) = parent.and_then(|parent| parent.column(column)) {
                    column.clone_from(&known.name);
                }
            }
            definition.references[index] = reference;
        }
        match definition.describe(name, &self.scope) {
            Ok(table) => Ok(Followed {
                table: Arc::new(table),
                definition,
            }),
            Err(problems) => Err(problems
                .into_iter()
                .map(|it| it.what)
                .next()
                .unwrap_or_default()),
        }
    }

    /// Gives a table a new name and definition, or says why its rows would not be right.
    /// Without `origins` each column stays where it is.
    fn replace(
        &mut self,
        old: &Followed,
        name: &str,
        definition: Definition,
        origins: Option<&[Option<usize>]>,
    ) -> Result<(), String> {
        let new = self.describe(name, definition)?;
        if new.table == old.table {
            return Ok(());
        }
        let origins = trace_columns(old, &new, origins)?;
        let kept = |&column: &usize| match origins[column] {
            ColumnOrigin::Kept(origin) => Some(origin),
            ColumnOrigin::Added(_) => None,
        };
        if !(new.table.key.iter().map(kept)).eq(old.table.key.iter().copied().map(Some)) {
            return Err("its key changed".into());
        }
        self.tables.remove(&self.scope.fold(&old.table.name));
        self.changes.push_back(SchemaChange::Alter {
            from: old.table.name.clone(),
            to: new.table.clone(),
            origins,
        });
        self.tables.insert(self.scope.fold(name), new);
        Ok(())
    }
}
