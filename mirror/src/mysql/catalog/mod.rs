//! The followed tables at one position in the log, and what each logged statement does to them.

mod alter;
mod exclusions;
mod introspect;
mod origins;
mod partitions;
mod references;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::introspect::{complete_labels, list_tables, read_definitions};
use self::origins::trace_columns;
use super::ddl::{Body, Clause, Dialect, Statement};
use super::schema::{Definition, Kind, Reference, Scope, TableName};
use crate::source::{Block, ColumnOrigin, Result, SchemaChange, SourceTable};

const UNCLEAR: &str = "a statement changed it in a way that the log does not spell out";

#[derive(Clone)]
pub(super) struct Followed {
    pub table: Arc<SourceTable>,
    pub definition: Definition,
    /// The partitions that got rows which the log does not hold.
    pub unread: Vec<String>,
}

pub(super) struct Catalog {
    scope: Arc<Scope>,
    /// By `Scope::key`.
    tables: BTreeMap<TableName, Followed>,
    /// Each database's default character set, by its folded name.
    pub charsets: BTreeMap<String, String>,
    /// False only if no table has a partition to read.
    may_have_unread: bool,
    /// Changes that are not yet passed on to the mirror.
    pub changes: std::collections::VecDeque<SchemaChange>,
}

impl Catalog {
    pub fn new(
        scope: Arc<Scope>,
        tables: &[Arc<SourceTable>],
        charsets: BTreeMap<String, String>,
    ) -> Result<Self> {
        let follow = |table: &Arc<SourceTable>| {
            let followed = Followed {
                table: table.clone(),
                definition: Definition::of(table)?,
                unread: Vec::new(),
            };
            Ok((scope.key(&scope.locate(&table.name)), followed))
        };
        Ok(Self {
            tables: tables.iter().map(follow).collect::<Result<_>>()?,
            scope,
            charsets,
            may_have_unread: false,
            changes: Default::default(),
        })
    }

    pub fn get(&self, name: &TableName) -> Option<&Followed> {
        self.tables.get(&self.scope.key(name))
    }

    pub fn all(&self) -> impl Iterator<Item = &Followed> {
        self.tables.values()
    }

    /// What a `Statement::Write` reached is for the caller to find out.
    pub fn apply(&mut self, statement: Statement, dialect: &Dialect) {
        self.trace_exclusions(&statement);
        match statement {
            Statement::Harmless | Statement::DropsCode | Statement::Write(_) => {}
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
            Statement::Rebuild(names) => names.iter().for_each(|name| self.rebuild(name, dialect)),
            Statement::Alter { name, clauses } => {
                if clauses.iter().any(|it| matches!(it, Clause::MixedRename)) {
                    self.handle_mixed_rename(&name, &clauses);
                }
                if !matches!(clauses[..], [Clause::RenameTable(_)]) {
                    self.rebuild(&name, dialect);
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
                name,
                drops,
                charset,
                may_exist,
            } => {
                let database = self.scope.fold(&name);
                let inside = self
                    .tables
                    .keys()
                    .filter(|it| drops && it.database == database);
                for table in inside.cloned().collect::<Vec<_>>() {
                    self.drop(&table);
                }
                let known = self.charsets.entry(database).or_default();
                if let Some(charset) = charset.filter(|_| !may_exist || known.is_empty()) {
                    *known = charset;
                }
            }
        }
    }

    /// A statement may have written every row anew, under its own session's settings.
    fn rebuild(&mut self, name: &TableName, dialect: &Dialect) {
        let Some(Followed {
            table, definition, ..
        }) = self.get(name)
        else {
            return;
        };
        let mut mirrored = (table.columns.iter()).filter_map(|it| definition.column(&it.name));
        let reason = mirrored.find_map(|column| match (&column.kind, &column.depends_on) {
            (_, Some(cause)) => Some(format!(
                "it was altered, which may have computed its column {} again, from {cause}",
                column.name
            )),
            (Kind::Timestamp(_), _) if dialect.may_shift_timestamps => Some(
                "it was altered in a time zone that may have shifted its TIMESTAMP values".into(),
            ),
            _ => None,
        });
        if let Some(reason) = reason {
            self.invalidate(name, &reason);
        }
    }

    /// Stops following a table, and those whose rows it changes through foreign keys.
    pub fn invalidate(&mut self, name: &TableName, reason: &str) {
        let known = self.tables.remove(&self.scope.key(name));
        if known.is_some() || self.scope.selects(name) {
            self.changes.push_back(SchemaChange::Invalidated {
                table: known.map_or_else(|| self.scope.name_of(name), |it| it.table.name.clone()),
                reason: reason.into(),
            });
            self.invalidate_children(name);
        }
    }

    pub fn block(&mut self, name: &TableName, block: Block) {
        self.tables.remove(&self.scope.key(name));
        self.changes.push_back(SchemaChange::Block(block));
        self.invalidate_children(name);
    }

    pub fn invalidate_followed(&mut self, name: &TableName, reason: &str) {
        if self.get(name).is_some() {
            self.invalidate(name, reason);
        }
    }

    pub fn invalidate_all(&mut self, reason: &str) {
        for followed in std::mem::take(&mut self.tables).into_values() {
            let (table, reason) = (followed.table.name.clone(), reason.into());
            self.changes
                .push_back(SchemaChange::Invalidated { table, reason });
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
                (self.charsets.get(&self.scope.fold(&name.database))).map_or("", |it| it),
                dialect,
            )),
            Body::Like(model) => self.get(&model).map(|model| Definition {
                references: Vec::new(),
                ..model.definition.clone()
            }),
            Body::Filled(_) | Body::Unclear => None,
        };
        let followed = definition.and_then(|it| self.describe(name, it).ok());
        let Some(followed) = followed else {
            return self.invalidate(name, "it is new");
        };
        (self.changes).push_back(SchemaChange::Create(followed.table.clone()));
        self.tables.insert(self.scope.key(name), followed);
    }

    fn drop(&mut self, name: &TableName) {
        let dropped = self.tables.remove(&self.scope.key(name));
        (self.changes).extend(dropped.map(|it| SchemaChange::Drop(it.table.name.clone())));
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        match self.get(old).cloned() {
            Some(followed) if self.scope.selects(new) => {
                let mut definition = followed.definition.clone();
                definition.rename(&self.scope.locate(&followed.table.name).table, &new.table);
                for reference in &mut definition.references {
                    if self.scope.is_same_table(&reference.parent, old) {
                        reference.parent = new.clone();
                    }
                }
                if let Err(reason) = self.replace(&followed, new, definition, None) {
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
            let (table, mut old) = (
                self.scope.locate(&followed.table.name),
                followed.definition.clone(),
            );
            let references = old.references.iter_mut();
            let to_itself = references.filter(|it| self.scope.is_same_table(&it.parent, name));
            to_itself.for_each(rename_parent_columns);
            let outcome = match old.alter(&table.table, clauses, dialect) {
                Some((new, origins)) => self.replace(&followed, &table, new, Some(&origins)),
                None => Err(UNCLEAR.into()),
            };
            if let Err(reason) = outcome {
                self.invalidate(name, &reason);
            }
        }
        for clause in clauses {
            if let Clause::Partitions(change) = clause {
                self.change_partitions(name, change);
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

    fn describe(&self, name: &TableName, mut definition: Definition) -> Result<Followed, String> {
        // A statement may write a parent's columns in another case than the parent has them.
        for index in 0..definition.references.len() {
            let mut reference = definition.references[index].clone();
            let parent = match self.scope.is_same_table(&reference.parent, name) {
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
        match definition.describe(&self.scope.name_of(name), &self.scope) {
            Ok(table) => Ok(Followed {
                table: Arc::new(table),
                definition,
                unread: Vec::new(),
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
        name: &TableName,
        definition: Definition,
        origins: Option<&[Option<usize>]>,
    ) -> Result<(), String> {
        let mut new = self.describe(name, definition)?;
        new.unread.clone_from(&old.unread);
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
        self.tables
            .remove(&self.scope.key(&self.scope.locate(&old.table.name)));
        self.changes.push_back(SchemaChange::Alter {
            from: old.table.name.clone(),
            to: new.table.clone(),
            origins,
        });
        self.tables.insert(self.scope.key(name), new);
        Ok(())
    }
}
